"""Teaches the optional C extension the calls that Python has already accepted.

After a launch succeeds here, its argument types become a plan. The extension repeats
a plan's checks and launches; whatever it does not recognise or accept, it hands back
to Python, which alone explains.
"""

import os
import threading
from functools import cache, partial
from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import driver
from .arrays.cupy import CupyReader
from .arrays.readers import library_of
from .config import NOTHING, Config
from .overloads import kinds_of
from .types.base import CType
from .types.numbers import Floating, Integer
from .types.pointer import Pointer, is_address

if TYPE_CHECKING:
    from .function import Function
    from .launch import Launch
    from .launchable import Launchable

# In the order of `Kind` in _native.c.
_INTEGER, _FLOAT32, _FLOAT64, _ENCODED, _EXCHANGE, _CUPY = range(6)
_DRIVER_CALLS = (
    "cuLaunchKernel",
    "cuCtxGetCurrent",
    "cuCtxPushCurrent",
    "cuCtxPopCurrent",
)
_MOST_PLANS, _MOST_ATTEMPTS = 32, 256

# Held to add a plan, and to change anything that makes plans wrong.
lock = threading.RLock()
suspended = False


def _import_extension() -> Any:
    if os.environ.get("CUDAGEN_PURE_PYTHON"):
        return None
    try:
        return import_module("._native", __package__)
    except ImportError:
        return None


extension = _import_extension()
from_shape: Any = extension.from_shape if extension else lambda *args: None


def accelerate(launch: "Launch", kernel: "Launchable[Any]", config: Config) -> Any:
    plain = config.cluster is None and config.cooperative is None
    if not (extension and plain) or config.grid is NOTHING:
        return launch
    shape = config.grid, config.block, config.shared
    place = config.stream, config.device, launch
    return from_shape(kernel, kernel._plans, shape, *place) or launch


def learn(
    kernel: "Launchable[Any]", function: "Function", args: tuple[Any, ...]
) -> None:
    attempt = function, kinds_of(args)
    if suspended or attempt in kernel._planned:
        return
    with lock:
        current = function.entry.code is kernel._module._code
        room = (
            len(kernel._plans) < _MOST_PLANS and len(kernel._planned) < _MOST_ATTEMPTS
        )
        if current and room and not suspended:
            kernel._planned.add(attempt)
            if plan := _plan(function, args):
                kernel._plans.append(plan)


@cache
def _driver_calls() -> tuple[int, ...]:
    cuda = driver.api()
    results = (cuda.cuGetProcAddress(name.encode(), 12000, 0) for name in _DRIVER_CALLS)
    return tuple(int(driver.check(r, "finding the driver's calls")[0]) for r in results)


def _plan(function: "Function", args: tuple[Any, ...]) -> Any:
    entry, device = function.entry, function.device
    if entry.grid_sync or entry.cluster or entry.block:
        return None
    slots = []
    for (_, ctype, offset), value in zip(entry.signature.fields, args, strict=True):
        slot = _slot(ctype, value)
        if slot is None:
            return None
        slots.append((offset, ctype.size, value, *slot))
    if {_EXCHANGE, _CUPY} <= {slot[3] for slot in slots}:
        return None  # Two libraries, and maybe two streams.
    return extension.plan(
        tuple(slots),
        _driver_calls(),
        int(function.handle),
        device.context,
        device.ordinal,
        device.max_grid,
        device.max_block,
        function.max_threads,
        function.max_shared,
        entry.dynamic_shared,
    )


def _slot(ctype: CType, value: Any) -> tuple[int, int, int, Any, Any] | None:
    """Kind; lowest and highest value, or alignment and writes; two helpers."""
    rules, kind = ctype.for_value(value), type(value)
    if isinstance(rules, Integer) and kind is int and rules.size <= 8:
        return _INTEGER, rules.low, min(rules.high, 2**63 - 1), None, None
    if isinstance(rules, Floating) and kind in (int, float) and rules.code in "fd":
        return _FLOAT32 if rules.code == "f" else _FLOAT64, 0, 0, None, None
    if isinstance(rules, Pointer) and not (value is None or is_address(value)):
        return _array_slot(rules, value)
    if rules.holds_pointers and not isinstance(rules, Pointer):
        return None
    return _ENCODED, 0, 0, partial(ctype.encode, arrays=[]), None


def _array_slot(pointer: Pointer, array: Any) -> tuple[int, int, int, Any, Any] | None:
    library, writes = library_of(type(array)), int(not pointer.const)
    if library is None:
        return None
    if isinstance(library, CupyReader):
        return _CUPY, pointer.align, writes, array.dtype, library.stream
    torch = library.torch
    exchange = getattr(type(array), "__dlpack_c_exchange_api__", None)
    # DLPack shows neither a subclass's overrides nor a lazy conjugate.
    if type(array) not in (torch.Tensor, torch.nn.Parameter) or array.is_complex():
        return None
    return _EXCHANGE, pointer.align, writes, exchange, torch.is_grad_enabled
