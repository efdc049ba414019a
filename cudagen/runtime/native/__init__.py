"""Plans, and their two executors: the optional C extension, and generated Python.

`slots` works out what a plan must check of each argument, `specs` holds a plan as data,
`encoding` hands that to an executor, and `target` says what a back end must provide.
`_native.c` gives an overview of the C, and `python_plans` of the Python. These files
import `contracts` and the layers below it.
"""

from __future__ import annotations

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any, TypeVar

from ..modules.module import lock

_Class = TypeVar("_Class", bound=type)


def _import_extension() -> Any:
    if os.environ.get("CUDAGEN_PURE_PYTHON"):
        return None
    try:
        return import_module("._native", __package__)
    except ImportError:
        return None


extension = _import_extension()  # None if it was not built, or is turned off

DECLINED = object()  # what a plan in Python returns for a call that it does not take


def call_in_python(self: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Try the plans in a function's `_calls`, and then its `_call`, as C would."""
    is_first = True
    for plan in () if extension else self._calls:
        result = plan(args, kwargs)
        if result is not DECLINED:
            if not is_first:
                _move_to_front(self._calls, plan)
            return result
        is_first = False
    return self._call(*args, **kwargs)


def _move_to_front(plans: list[object], plan: object) -> None:
    with lock:
        if plan in plans:  # A reload or a profile may have dropped it.
            plans[plans.index(plan)], plans[0] = plans[0], plan


class PythonBase:
    """The base class of kernels and functions, where there is no extension.

    The extension's `NativeBase` implements `k[...]`, `k.forall(n)` and `k(...)` in C.
    """

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return call_in_python(self, args, kwargs)


if TYPE_CHECKING or not extension:  # noqa: SIM108 (type checkers need a statement)
    NativeBase = PythonBase
else:
    NativeBase = extension.NativeBase


def call_natively(cls: _Class) -> _Class:
    """Make calls of a class's instances go straight to the extension.

    The class keeps its `__call__`, which Dynamo reads when it traces a call.
    """
    if extension:
        extension.call_natively(cls)
    return cls
