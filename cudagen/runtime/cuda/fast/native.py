"""The optional C extension, which follows plans for a fraction of Python's cost."""

from __future__ import annotations

import os
from functools import partial
from importlib import import_module
from math import inf
from typing import TYPE_CHECKING, Any, TypeVar

from ...launching.config import NOTHING, Config
from .. import driver
from ..loaded_kernel import CudaKernel, has_carveout
from .slots import ENCODED, FLOAT, NO_ARRAYS, SAME, SEQUENCE, Ranges, Slot

_DRIVER_CALLS = (
    *("cuLaunchKernel", "cuLaunchKernelEx"),
    *("cuCtxGetCurrent", "cuCtxGetDevice", "cuCtxPushCurrent", "cuCtxPopCurrent"),
)
_Class = TypeVar("_Class", bound=type)


def _import_extension() -> Any:
    if os.environ.get("CUDAGEN_PURE_PYTHON"):
        return None
    try:
        return import_module("._native", __package__)
    except ImportError:
        return None


extension = _import_extension()

if TYPE_CHECKING or not extension:

    class NativeBase:
        """The extension's does `k[...]`, `k.forall(n)` and `k()` in C."""

        def __call__(self: Any, /, *args: Any, **kwargs: Any) -> Any:
            return self._call(*args, **kwargs)

else:
    NativeBase = extension.NativeBase


def call_natively(cls: _Class) -> _Class:
    """Calls of its instances skip its `__call__`, which is left for Dynamo to read."""
    if extension:
        extension.call_natively(cls)
    return cls


def plan(loaded: CudaKernel, slots: list[Slot], program: Any, config: Config) -> Any:
    """None if the extension cannot read an argument, or does not know a fact.

    `program` is from launch_program.py, and `config` a launch that was accepted.
    """
    needs, signature = loaded.needs, loaded.signature
    return extension.plan(
        tuple(map(row_of, slots)),
        len(signature.fields),
        signature.layout.size,
        loaded.offsets,
        program,
        tuple(map(_bounds, loaded.shapes_like(config))),
        (needs.cluster or NOTHING, needs.grid_sync, loaded.can_wait, has_carveout()),
        tuple(map(driver.address_of, _DRIVER_CALLS)),
        int(loaded.handle),
        loaded.device.context,
        loaded.device.ordinal,
    )


def row_of(slot: Slot) -> tuple[Any, ...]:
    """As the extension takes it."""
    kind, sample, rules, offset, ranges, library, rank, first, _, parent, key = slot
    size = len(sample) if kind == SEQUENCE else rules.size if rules else 0
    helpers: tuple[object, ...] = ()
    if library:
        helpers = library.native_helpers(sample)
    elif kind == FLOAT:
        limit = rules.limit if rules else inf
        helpers = (min([limit, *(allowed.stop for _, allowed in ranges)]),)
    elif kind == ENCODED:
        helpers = (partial(rules.encode, arrays=NO_ARRAYS),)
    elif kind == SAME:
        helpers = (sample,)
    return (
        kind,
        sample,
        _bounds(ranges),
        helpers,
        offset,
        size,
        first,
        rank,
        parent,
        key,
    )


def _bounds(ranges: Ranges) -> tuple[tuple[str, int, int, int], ...]:
    return tuple([(f, r.start, min(r.stop - 1, 2**63 - 1), r.step) for f, r in ranges])
