"""What each instruction does. Importing this fills the table in `operation.py`."""

from . import atomic, control, conversion, floating, integer, matrix, movement, warp

__all__ = [
    "atomic",
    "control",
    "conversion",
    "floating",
    "integer",
    "matrix",
    "movement",
    "warp",
]
