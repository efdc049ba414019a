"""Picks the reader for a value by its type, and imports only the readers in use."""

import copy
import sys
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from .array import Array, Library, is_tracer, is_view, refuse_tracer
from .protocols import read_any, read_jax
from .views import unwrapped

Reader = Callable[[Any], Array | None]

# The module and name of each library's array class. Its `Adapter` is in this folder,
# in a file named after the library.
_LIBRARIES = {
    "torch": ("torch", "Tensor"),
    "cupy": ("cupy", "ndarray"),
    "numba": ("numba.cuda.cudadrv.devicearray", "DeviceNDArray"),
}


@cache
def _adapter(name: str, array_class: type) -> Library:
    adapter: Library = import_module(f".{name}", __package__).Adapter(sys.modules[name])
    adapter.array_class = array_class
    return adapter


def _find_library(kind: type) -> Library | None:
    for name, (module, class_name) in _LIBRARIES.items():
        array_class = getattr(sys.modules.get(module), class_name, None)
        if array_class and issubclass(kind, array_class):
            return _adapter(name, array_class)
    return None


_libraries = cache(_find_library)
library_of: Callable[[type], Library | None] = _libraries


def is_array(value: object) -> bool:
    """Return whether a value is an array of any library, on a GPU or not."""
    return (
        hasattr(value, "__dlpack__")
        or hasattr(value, "__cuda_array_interface__")
        or is_view(type(value))
    )


def is_dynamo_tracing() -> bool:
    """Return whether torch.compile is tracing the caller, and not running it.

    Dynamo calls this function instead of tracing it, and treats the result as a
    constant. So the calling frame shows whether Dynamo is the caller.
    `torch.compiler.is_compiling` is not used, as we would have to find torch through
    `sys.modules`. Dynamo would iterate over that dict, and fail if another thread
    imported a module meanwhile.
    """
    caller: str = sys._getframe(1).f_globals.get("__name__", "")
    return caller.startswith("torch._dynamo")


def is_dynamo_watching() -> bool:
    """Return whether torch.compile is tracing the caller, or may trace its callees.

    After a graph break, Dynamo does not compile a function that has no tensors. It
    still compiles that function's callees if they use NumPy, as the emulator does.
    """
    caller: str = sys._getframe(1).f_globals.get("__name__", "")
    frames = sys.modules.get("torch._C._dynamo.eval_frame")
    callback = getattr(frames, "get_eval_frame_callback", None)
    return caller.startswith("torch._dynamo") or bool(callback and callback())


# This is all that `torch.compiler.assume_constant_result` does.
is_dynamo_tracing._dynamo_marked_constant = True  # type: ignore[attr-defined]
is_dynamo_watching._dynamo_marked_constant = True  # type: ignore[attr-defined]


def _read_view(view: Any) -> Array | None:
    """Describe the array in `raw` or `strided`, so that it passes the waived checks."""
    array = readers[type(view.array)](view.array)
    if array is not None:
        array.footprint = array.footprint or copy.copy(array)
        array.contiguous = True
        if view.raw:
            array.dtype = array.locked = array.record = None
    return array


def _as_it_is(array: Array | None) -> Array | None:
    return array


class _Readers(dict[type, Reader]):
    """The reader for each type of value. A reader returns None for a non-array."""

    def __missing__(self, kind: type) -> Reader:
        reader: Reader
        if library := library_of(kind):
            reader = library.read
        elif kind in (Array, type(None)):  # A contract's call has read it already.
            reader = _as_it_is
        elif is_view(kind):
            reader = _read_view
        elif is_tracer(kind):
            reader = refuse_tracer
        else:
            reader = read_jax if kind.__module__.startswith("jaxlib") else read_any
        self[kind] = reader
        return reader


readers = _Readers()


def read(value: object) -> Array:
    """Read what is known to be an array, and note it as the `source`."""
    array = readers[type(value)](value)
    assert array
    return array.of(value)


def note_write(value: object) -> None:
    """Tell an array's library that a kernel changes it, so that autograd can notice."""
    array = unwrapped(value)
    if (library := library_of(type(array))) and library.note_write:
        library.note_write([array])


def forget_types() -> None:
    """Clear the per-type caches, so that a struct's class and module can be freed."""
    _libraries.cache_clear()
    readers.clear()
