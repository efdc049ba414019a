"""`torch_op`, and how its operators are pickled."""

import marshal
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import MAGIC_NUMBER
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from ..frozen import frozen
from .kernel import Launchable


def torch_op(kernel: Launchable[Any], launch: Callable[..., tuple[Any, ...]]) -> Any:
    """Make a `torch.library` operator that takes the kernel's arguments.

    `launch` takes the same arguments, and returns `(grid, block)` or
    `(grid, block, shared)`. An empty grid launches nothing. Non-const pointers are
    the operator's mutated arguments, and it returns None.
    """
    if not isinstance(kernel, Launchable):
        raise TypeError(
            f"torch_op takes a kernel but got {kernel!r}; for one of a standalone "
            "package, use that package's own cudagen.torch_op"
        )
    return _operator(kernel, launch, is_copy=False)


def _operator(kernel: Launchable[Any], launch: Any, is_copy: bool) -> Any:
    from ..frameworks.torch.plain_operator import PlainOperator

    return PlainOperator(kernel, kernel._module, launch, _reduce, is_copy)


def _reduce(kernel: Launchable[Any], launch: Any) -> tuple[Any, ...]:
    return restore, (kernel, _picklable(launch))


@frozen("launch._restore_operator")
def restore(kernel: Launchable[Any], launch: Any) -> Any:
    return _operator(kernel, launch, is_copy=True)


def _picklable(value: Any) -> Any:
    """Return a stand-in for what pickle cannot find by name, and else the value."""
    if type(value) is ModuleType:
        return _Reduced(import_module, value.__name__)
    if type(value) is not FunctionType or "<" not in value.__qualname__:
        return value
    # A lambda or a local function goes by its code, with the globals of its module.
    cells = [_picklable(cell.cell_contents) for cell in value.__closure__ or ()]
    code = MAGIC_NUMBER, sys.version_info[:2], marshal.dumps(value.__code__)
    defaults = value.__defaults__, value.__kwdefaults__
    # Another script has another `__main__`, so the globals that it uses go with it.
    used = _names_in(value.__code__) if value.__module__ == "__main__" else set()
    own = {n: _picklable(v) for n, v in value.__globals__.items() if n in used}
    return _Reduced(restore_function, code, value.__module__, cells, *defaults, own)


def _names_in(code: CodeType) -> set[str]:
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*map(_names_in, inner))


class _Reduced:
    """Unpickles as `function(*args)`."""

    def __init__(self, function: Callable[..., Any], *args: Any) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


@frozen("launch._restore_function")
def restore_function(
    code: tuple[bytes, tuple[int, int], bytes],
    module: str,
    cells: list[Any],
    defaults: Any,
    keyword_defaults: Any,
    own_globals: dict[str, Any],
) -> Any:
    magic, (major, minor), data = code
    if magic != MAGIC_NUMBER:
        raise RuntimeError(
            f"this torch_op was saved with a lambda or local function of Python "
            f"{major}.{minor}; load it there, or save it with a module's own function"
        )
    namespace = own_globals if module == "__main__" else vars(import_module(module))
    closure = tuple(map(CellType, cells))
    function = FunctionType(marshal.loads(data), namespace, None, defaults, closure)
    function.__kwdefaults__ = keyword_defaults
    return function
