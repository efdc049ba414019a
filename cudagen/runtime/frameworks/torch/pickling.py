"""Pickles the `launch` function of a `torch_op`.

That function is usually a lambda, which pickle cannot find by name. So a lambda or a
local function is saved by its code, its closure and its defaults.
"""

import marshal
import sys
from collections.abc import Callable
from importlib import import_module
from importlib.util import MAGIC_NUMBER
from types import CellType, CodeType, FunctionType, ModuleType
from typing import Any

from ...frozen import frozen


class _Deferred:
    """An object that unpickles as `function(*args)`."""

    def __init__(self, function: Callable[..., object], *args: object) -> None:
        self._call = function, args

    def __reduce__(self) -> tuple[Any, ...]:
        return self._call


def picklable(value: object) -> object:
    """Wrap a module, lambda or local function for pickle. Return others as they are."""
    if type(value) is ModuleType:
        return _Deferred(import_module, value.__name__)
    if type(value) is not FunctionType or "<" not in value.__qualname__:
        return value
    code = MAGIC_NUMBER, sys.version_info[:2], marshal.dumps(value.__code__)
    cells = [picklable(cell.cell_contents) for cell in value.__closure__ or ()]
    defaults = value.__defaults__, value.__kwdefaults__
    # A module's globals can be imported again, but a script's must be saved.
    used = _names_in(value.__code__) if value.__module__ == "__main__" else set()
    script_globals = {
        name: picklable(each)
        for name, each in value.__globals__.items()
        if name in used
    }
    return _Deferred(
        restore_function, code, value.__module__, cells, *defaults, script_globals
    )


def _names_in(code: CodeType) -> set[str]:
    nested = (each for each in code.co_consts if isinstance(each, CodeType))
    return set(code.co_names).union(*map(_names_in, nested))


@frozen("launch._restore_function")
def restore_function(
    code: tuple[bytes, tuple[int, int], bytes],
    module: str,
    cells: list[object],
    defaults: tuple[object, ...] | None,
    keyword_defaults: dict[str, object] | None,
    script_globals: dict[str, object],
) -> FunctionType:
    """Unpickle a function that `picklable` saved by its code."""
    magic, (major, minor), data = code
    if magic != MAGIC_NUMBER:
        raise RuntimeError(
            "this torch_op was saved with a lambda or local function of Python"
            f" {major}.{minor}, which only that release can load; load it there, or"
            " save it with a function that is defined at the top of a module"
        )
    namespace = script_globals if module == "__main__" else vars(import_module(module))
    closure = tuple(map(CellType, cells))
    function = FunctionType(marshal.loads(data), namespace, None, defaults, closure)
    function.__kwdefaults__ = keyword_defaults
    return function
