"""The hooks into torch that work without importing it.

Every package with a function imports this file, whether or not its user has torch.
"""

import re
import sys
from functools import cache
from importlib import import_module
from typing import Any

from .. import NAMESPACE

# How the name of a call's operator ends. `operators` explains the three parts.
OPERATOR_SUFFIX = r"__(o?)([twinf]*)_(\d+)$"

# Our other operators, and the file that defines each when it is imported.
_HELPER_OPERATORS = {
    "begin_ordered": ".library",
    "end_ordered": ".library",
    "require_apart": ".mutation",
    "opaque_copy": ".mutation",
    "no_gradient": ".autograd",
}

# By the time that torch imports the module named here, `torch.ops` exists.
_LATE_MODULE = "torch.export"


def before_access(display_name: str, method: str) -> None:
    """Refuse a variable's `get` or `set` while torch is recording a graph."""
    if _is_recording():
        raise RuntimeError(
            f"{display_name}.{method}() cannot be part of a graph that torch exports or"
            " traces; call it outside that function"
        )


def _is_recording() -> bool:
    """Return whether torch.export, `make_fx` or `torch.jit.trace` is recording."""
    proxies = sys.modules.get("torch.fx.experimental.proxy_tensor")
    get_proxy_mode = getattr(proxies, "get_proxy_mode", None)
    if get_proxy_mode and get_proxy_mode():
        return True
    is_jit_tracing = getattr(sys.modules.get("torch._C"), "_is_tracing", None)
    return bool(is_jit_tracing and is_jit_tracing())


@cache
def offer_operators() -> None:
    """Let `torch.export.load` find operators that this process has not called yet.

    Operators are defined on first use, so our namespace in `torch.ops` is taught to
    define one when it is looked up. If torch is not imported yet, that waits until it
    is.
    """
    if _LATE_MODULE in sys.modules:
        _define_on_lookup()
    else:
        sys.meta_path.insert(0, _ImportWatcher())


class _ImportWatcher:
    """An import finder that finds nothing, and only notices when torch is imported."""

    def find_spec(self, name: str, *rest: object) -> None:
        if name == _LATE_MODULE:
            _define_on_lookup()


@cache
def _define_on_lookup() -> None:
    namespace = getattr(sys.modules["torch"].ops, NAMESPACE)
    base = type(namespace)

    def look_up(self: object, name: str) -> Any:
        try:
            return base.__getattr__(self, name)
        except AttributeError:
            if name not in _HELPER_OPERATORS and not re.search(OPERATOR_SUFFIX, name):
                raise
        if name in _HELPER_OPERATORS:
            import_module(_HELPER_OPERATORS[name], __package__)
        else:
            import_module(".operators", __package__).operator_named(name)
        return base.__getattr__(self, name)

    # torch names an operator after the module of its namespace's class, so keep that.
    members = {"__getattr__": look_up, "__module__": base.__module__}
    namespace.__class__ = type(base.__name__, (base,), members)
