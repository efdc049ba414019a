"""Re-exports launches, functions and torch operators at the path that pickles name."""

# ruff: noqa: F401

from .api.launch import restore as _restore
from .api.torch_operator import restore as _restore_operator
from .frameworks.torch.pickling import restore_function as _restore_function
