"""A plan as the data that the C extension follows."""

from functools import partial
from math import inf
from typing import Any

from ...launching.config import NOTHING, Config
from .. import driver
from ..loaded_kernel import CudaKernel, has_carveout
from . import native
from .slots import ENCODED, FLOAT, NO_ARRAYS, SAME, SEQUENCE, Ranges, Slot

_DRIVER_CALLS = (
    *("cuLaunchKernel", "cuLaunchKernelEx"),
    *("cuCtxGetCurrent", "cuCtxGetDevice", "cuCtxPushCurrent", "cuCtxPopCurrent"),
)


def plan(loaded: CudaKernel, slots: list[Slot], program: Any, config: Config) -> Any:
    """None if the extension cannot read an argument, or does not know a fact.

    `program` is from launch_program.py, and `config` a launch that was accepted.
    """
    needs, signature = loaded.needs, loaded.signature
    written: dict[int, Any] = {i: s for i, s in enumerate(slots) if s.is_written}
    return native.extension.plan(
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
        driver.address_of("cuStreamIsCapturing") if loaded.when_captured else 0,
        tuple(written),
        next((slot.library.note_write for slot in written.values()), None),
    )


def row_of(slot: Slot) -> tuple[Any, ...]:
    """As the extension takes it."""
    kind, sample, rules, offset, ranges, library, rank, first, _, parent, key, _ = slot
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
    bounds = _bounds(ranges)
    return kind, sample, bounds, helpers, offset, size, first, rank, parent, key


def _bounds(ranges: Ranges) -> tuple[tuple[str, int, int, int], ...]:
    return tuple([(f, r.start, min(r.stop - 1, 2**63 - 1), r.step) for f, r in ranges])
