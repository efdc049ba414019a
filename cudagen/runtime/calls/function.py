"""A kernel or family that has a contract, in one build of its module."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

from ..launching.build import Key
from ..launching.dispatcher import Dispatcher
from ..launching.module import Module, lock
from .caller import Caller
from .choosing import Chooser


class Function:
    def __init__(self, module: Module, key: Key) -> None:
        build, (kind, name) = module.build(), key
        if kind == "symbol" and (found := build.find(key)):
            name = found[0].name
        self.module, self.key, self.title = module, key, f"{module.title}.{name}"
        self.dispatcher = Dispatcher(self.title, key, lambda: build)
        self.chooser = Chooser(self.dispatcher)
        self.call = Caller(self.chooser)
        self.returning: Callable[[tuple[str, ...]], Caller] = cache(
            partial(Caller, self.chooser)
        )
        self.router: Any = None  # These two are for `frameworks` to fill.
        self.forms: dict[object, Any] = {}

    def sibling(self, family: str) -> "Function":
        return function_of(self.module, ("family", family))


def function_of(module: Module, key: Key) -> Function:
    function: Function | None = module.functions.get(key)
    if not function:
        with lock:
            function = module.functions.setdefault(key, Function(module, key))
    return function
