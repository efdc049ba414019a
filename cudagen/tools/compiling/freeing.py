"""Lets Python free the modules that a program dropped, and takes their code off GPUs.

The latter needs an idle GPU, and waiting for one would spoil a graph capture. So it is
never done by the garbage collector, and only once many modules have been dropped.
"""

from contextlib import suppress
from typing import Any

from ...runtime.arrays.readers import forget_types
from ...runtime.backends.cuda.driver import check
from ...runtime.errors import CudaError

FEWEST_TO_UNLOAD = 256  # modules

_dropped: list[tuple[Any, Any]] = []  # a device, and the driver's module
_any_had_classes = False


class LoadedCode(list[tuple[Any, Any]]):
    """That of one module. It is unloaded some time after the module is freed."""

    def __init__(self) -> None:
        self._drop = _dropped.extend  # At exit, the global may be gone first.

    def __del__(self) -> None:
        self._drop(self)


def on_new_module(has_classes: bool) -> None:
    global _any_had_classes
    _any_had_classes |= has_classes
    if _any_had_classes:  # It slows the next launch, which must learn its types again.
        forget_types()
    if len(_dropped) >= FEWEST_TO_UNLOAD:
        _unload_dropped()


def _unload_dropped() -> None:
    handles: dict[Any, list[Any]] = {}
    with suppress(IndexError):
        while True:  # Another thread may be taking them too.
            device, handle = _dropped.pop()
            handles.setdefault(device, []).append(handle)
    for device, each in handles.items():
        # After a fault nothing can be unloaded, and the next launch reports it.
        with suppress(CudaError), device.current() as cuda:
            check(cuda.cuCtxSynchronize(), "unloading code")
            for handle in each:
                cuda.cuModuleUnload(handle)
