"""The path at which pickles find launches, functions and torch operators."""

# ruff: noqa: F401

from .api.launch import restore as _restore
from .api.torch_operator import restore as _restore_operator
from .frameworks.torch.pickling import restore_function as _restore_function
