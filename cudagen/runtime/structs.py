"""The path at which generated code and pickles find the base class of structs."""

from .api.structs import Struct
from .api.structs import restore as _restore

__all__ = ["Struct", "_restore"]
