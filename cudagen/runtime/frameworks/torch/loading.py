"""Lets `torch.export.load` find operators that this process has not yet called.

Every package with a function imports this file, so it imports nothing of weight.
"""

import re
import sys
from functools import cache
from importlib import import_module
from typing import Any

from .. import NAMESPACE

NAME = r"__(o?)([twif]*)_(\d+)$"
# The operators that stand for no call, and the files that define them.
HELPERS = {
    "begin_ordered": ".ordering",
    "end_ordered": ".ordering",
    "require_apart": ".aliasing",
    "opaque_copy": ".inductor",
    "no_gradient": ".missing_gradients",
}
_AFTER_OPERATORS = "torch.export"  # When torch imports this, `torch.ops` exists.


@cache
def offer_operators() -> None:
    if _AFTER_OPERATORS in sys.modules:
        _define_when_asked()
    else:
        sys.meta_path.insert(0, _Watcher())


class _Watcher:
    def find_spec(self, name: str, *rest: object) -> None:
        if name == _AFTER_OPERATORS:
            _define_when_asked()


@cache
def _define_when_asked() -> None:
    namespace = getattr(sys.modules["torch"].ops, NAMESPACE)
    base = type(namespace)

    def find(self: Any, name: str) -> Any:
        try:
            return base.__getattr__(self, name)
        except AttributeError:
            if not (name in HELPERS or re.search(NAME, name)):
                raise
        home = import_module(HELPERS.get(name, ".operators"), __package__)
        if name not in HELPERS:
            home.define(name)
        return base.__getattr__(self, name)

    # torch names an operator after the module of its namespace's class.
    members = {"__getattr__": find, "__module__": base.__module__}
    namespace.__class__ = type(base.__name__, (base,), members)
