"""Pickles of `torch_op`'s operators name these."""

from .objects.torch_operator import restore as _restore
from .objects.torch_operator import restore_function as _restore_function

__all__ = ["_restore", "_restore_function"]
