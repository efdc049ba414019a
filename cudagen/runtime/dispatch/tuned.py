"""Replaces a member with a tuned variant, where `cudagen.tune` has recorded one.

1. Keep the records that were made on this model of GPU, with the call's dtypes. A
   record that is marked `is_exact` must have the call's sizes too.
2. Order them by how near their sizes are to the call's.
3. Take the first whose contract holds and whose launch the GPU can start. If there is
   none, the untuned member runs.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, partial
from math import prod, sqrt
from typing import Any

from ..backends.protocol import Device
from ..contracts.binding import Binding
from ..contracts.member import Given, Member
from ..contracts.sizes import Sizes
from ..contracts.tracer import nearest, pinned
from ..errors import CudaError
from ..modules.build import Build, Key
from ..schema.description import TunedRecord


def sizes_of(sizes: Sizes) -> dict[str, Any]:
    """Return the sizes that key a record, including arguments used as an axis."""
    operands = sizes.member.operands
    names = (name for operand in operands.values() for name in operand.axis_names())
    given = {name: sizes.lookup(name) for name in names if name in operands}
    return sizes.sizes | given


class Tuned:
    """The tuned records of one function."""

    def __init__(self, build: Build, records: Sequence[TunedRecord]) -> None:
        self._build = build
        self._records: dict[str, list[TunedRecord]] = defaultdict(list)
        for record in records:
            self._records[record.symbol].append(record)
        self._on_device = cache(self._variants)

    def _variants(
        self, member: Member, device: Device
    ) -> list[tuple[TunedRecord, Member]]:
        """Return each record for this GPU, with the member that runs for it."""
        made, found = dict[str, Member](), []
        for record in self._records[member.overload.info.symbol]:
            if record.gpu != device.name:
                continue
            key = repr((record.winner, record.lets))
            if key not in made:
                made[key] = self._variant(member, record, device)
            found.append((record, made[key]))
        return found

    def _variant(self, member: Member, record: TunedRecord, device: Device) -> Member:
        if record.winner == record.member:
            return Member(member.overload, record.lets)
        loaded = self._build.load(device, member.display_name)
        for overload in self._build.find(("name", record.winner)):
            if loaded.holds(overload.info.usage):
                return Member(overload, record.lets)
        return member

    def bind(
        self,
        member: Member,
        given: Given,
        dtype: str | None,
        device: Callable[[], Device],
    ) -> Binding | None:
        """Bind the best variant for a call, or return None to leave it to `member`."""
        try:
            variants = self._on_device(member, device())
        except CudaError:  # There is no driver.
            return None
        suited = [
            (record, variant)
            for record, variant in variants
            if _has_dtypes_of(record, given)
        ]
        call = member, given, dtype, device
        if any(record.is_exact for record, _ in suited):
            sizes = Sizes(*call)
            suited = [each for each in suited if _holds_for(each[0], sizes)]
        # A variant must not accept a call that the untuned member would refuse.
        if suited and member.contract.requires:
            Sizes.required(*call)
        for variant in _nearest_first(suited, partial(Sizes, *call)):
            with suppress(TypeError, ValueError, OverflowError):
                bound = Binding(variant, given, dtype, device)
                if can_start(bound, member, device()):
                    return bound
        return None


def tuned_records(build: Build, key: Key) -> Tuned | None:
    """Return a function's records, if any. A member chosen by hand is never tuned."""
    kind, name = key
    records = [r for r in build.description.tuned if r.member.partition("<")[0] == name]
    return Tuned(build, records) if records and kind != "symbol" else None


def _has_dtypes_of(record: TunedRecord, given: Given) -> bool:
    """Return whether each array that was passed has the dtype that the record names."""
    return all(
        getattr(given.get(name), "dtype", dtype) == dtype
        for name, dtype in record.dtypes.items()
    )


def _holds_for(record: TunedRecord, sizes: Sizes) -> bool:
    own = record.sizes.items() if record.is_exact else ()
    return all(sizes.value_if_known(name) == size for name, size in own)


def _nearest_first(
    suited: list[tuple[TunedRecord, Member]], bind: Callable[[], Sizes]
) -> Iterator[Member]:
    """Yield the variants, starting with the one tuned nearest to the call's sizes.

    The distance between a call's size a and a record's size b is their ratio,
    max(a, b)^2 / (a * b), and the distances of several sizes multiply. The factor 1 / a
    is the same for every record, so it is enough to compare max(a, b) / sqrt(b), which
    `nearest` can replay.
    """
    variants = list(dict.fromkeys(variant for _, variant in suited))
    if len(variants) < 2:
        yield from variants
        return
    sizes = {}  # the sizes that every record has, and that tell records apart
    for name, size in sizes_of(bind()).items():
        recorded = {record.sizes.get(name) for record, _ in suited}
        if len(recorded) > 1 and None not in recorded:
            sizes[name] = size
    labels, rows = {variant: index for index, variant in enumerate(variants)}, []
    for place, (record, variant) in enumerate(suited):
        own = [float(record.sizes[name] or 1) for name in sizes]
        # The small bias gives a tie to the earlier record, whatever the rounding.
        scale = (1 + place * 1e-9) / sqrt(prod(own))
        rows.append((labels[variant], scale, *own))
    while rows:
        label = pinned(nearest(list(sizes.values()), rows))
        rows = [row for row in rows if row[0] != label]
        yield variants[label]


def can_start(binding: Binding, untuned: Member, device: Device) -> bool:
    """Return whether the GPU can launch a variant at these sizes and addresses.

    Away from the size that it was tuned at, a variant may exceed a limit. It may also
    need more alignment than the untuned member.
    """
    config, member = binding.config, binding.member
    info = member.overload.info
    static = max((use.shared for use in info.usage.values()), default=0)
    wanted = [*config.grid, prod(config.block), config.shared or 0]
    limits = [
        *device.max_grid,
        info.needs.max_threads or 1024,
        device.max_shared - static,
    ]
    if any(number > most for number, most in zip(wanted, limits, strict=True)):
        return False
    return not any(
        array.address % own.align
        for name, array in binding.arrays.items()
        for own, other in zip(member.ctypes[name], untuned.ctypes[name], strict=False)
        if getattr(own, "align", 0) > getattr(other, "align", 0)
        and name not in binding.copied
    )
