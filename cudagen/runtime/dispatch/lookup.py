"""Finds the `Function` for a kernel, family or composite."""

from functools import partial

from ..modules.build import Key
from ..modules.module import Module, lock
from .dispatcher import Dispatcher, dispatcher_of
from .function import Function


def function_of(module: Module, key: Key) -> Function:
    """Return a kernel or family as a function, in its module's current build."""
    function: Function | None = module.functions.get(key)
    if not function:
        with lock:
            dispatcher = dispatcher_of(module, key)
            made = _class_for(dispatcher)(
                module, dispatcher, partial(function_of, module)
            )
            function = module.functions.setdefault(key, made)
    return function


def _class_for(dispatcher: Dispatcher) -> type[Function]:
    if not dispatcher.is_composite:
        return Function
    from .composite import Composite  # Only a function of steps needs it.

    return Composite
