"""The optional C extension, which follows plans for a fraction of Python's cost."""

import os
import sys
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import driver
from .slots import Kind, Slot

if TYPE_CHECKING:
    from .function import Function
    from .launch import Launch

_DRIVER_CALLS = (
    "cuLaunchKernel",
    "cuCtxGetCurrent",
    "cuCtxPushCurrent",
    "cuCtxPopCurrent",
)


def _import_extension() -> Any:
    if os.environ.get("CUDAGEN_PURE_PYTHON"):
        return None
    try:
        return import_module("._native", __package__)
    except ImportError:
        return None


extension = _import_extension()

if TYPE_CHECKING or not extension:

    class Shortcuts:
        """With the extension, a base that does `k[...]` and `k.forall(n)` in C."""

else:
    Shortcuts = extension.Shortcuts


def accelerate(launch: "Launch") -> Any:
    if not (extension and launch._config.is_plain):
        return launch
    return extension.configure(launch._kernel, launch, *launch._config[:5]) or launch


def plan(function: "Function", slots: list[Slot]) -> Any:
    """None if the extension cannot read one of the arguments."""
    device = function.device
    return extension.plan(
        tuple(
            (s.field.offset, s.rules.size, s.sample, s.kind, *_details(s))
            for s in slots
        ),
        tuple(map(driver.address_of, _DRIVER_CALLS)),
        int(function.handle),
        device.context,
        device.ordinal,
        device.max_grid,
        device.max_block,
        function.max_threads,
        function.max_shared,
        function.entry.dynamic_shared,
    )


def _details(slot: Slot) -> tuple[int, int, Any, Any]:
    """The lowest and highest value, or alignment and writing; then two helpers."""
    kind, field, rules, sample, library = slot
    if kind == Kind.INTEGER:
        return rules.low, min(rules.high, 2**63 - 1), None, None
    if kind == Kind.TENSOR:
        exchange = getattr(type(sample), "__dlpack_c_exchange_api__", None)
        return rules.align, not rules.const, exchange, library.torch.is_grad_enabled
    if kind == Kind.CUPY:
        # What CuPy exports to extensions. The capsule's name is the C signature.
        exports = getattr(
            sys.modules.get("cupy_backends.cuda.stream"), "__pyx_capi__", {}
        )
        return rules.align, not rules.const, sample.dtype, exports.get("get_stream_ptr")
    return 0, 0, partial(field.ctype.encode, arrays=[]), None
