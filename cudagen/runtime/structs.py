"""The base of generated classes, and what their pickles name."""

from .api.structs import Struct
from .api.structs import restore as _restore

__all__ = ["Struct", "_restore"]
