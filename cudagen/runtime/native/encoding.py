"""A plan as the data that the C extension follows."""

from functools import partial
from math import inf
from typing import Any

from .. import native
from ..config import NOTHING, Config
from .slots import ENCODED, FLOAT, NO_ARRAYS, SAME, SEQUENCE, Ranges, Slot
from .target import Target


def plan(target: Target, slots: list[Slot], program: Any, config: Config) -> Any:
    """Make a plan in C, or return None if the extension cannot check such a launch.

    `program` checks the arrays' sizes, and `config` is a launch that was accepted.
    """
    needs, signature, driver = target.needs, target.signature, target.driver_fields()
    written: dict[int, Any] = {i: s for i, s in enumerate(slots) if s.is_written}
    return native.extension.plan(
        tuple(map(row_of, slots)),
        len(signature.fields),
        signature.layout.size,
        target.offsets,
        program,
        tuple(map(_bounds, target.allowed_shapes(config))),
        (
            needs.cluster or NOTHING,
            needs.grid_sync,
            driver["can_wait"],
            driver["has_carveout"],
        ),
        driver["calls"],
        driver["function"],
        driver["context"],
        target.ordinal,
        driver["is_capturing"],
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
