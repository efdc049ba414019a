"""Re-exports `Struct` at the path that generated code and pickles name."""

from .api.structs import Struct
from .api.structs import restore as _restore

__all__ = ["Struct", "_restore"]
