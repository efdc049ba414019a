"""Typed, checked Python packages from plain CUDA C++."""

from importlib import import_module as _import_module

__version__ = "0.1.0"

# Not typing's: the command line starts here, and imports as little as it can.
TYPE_CHECKING = False
if TYPE_CHECKING:
    from . import stdlib
    from .integrations.hot_reload import watch
    from .runtime import CudaError, profile, raw, strided, torch_op
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        if name == "stdlib":
            return _import_module(".stdlib", __name__)
        home = ".integrations.hot_reload" if name == "watch" else ".runtime"
        globals()[name] = getattr(_import_module(home, __name__), name)
        return globals()[name]

    def __dir__() -> list[str]:
        return __all__


__all__ = ["CudaError", "profile", "raw", "stdlib", "strided", "torch_op", "watch"]
