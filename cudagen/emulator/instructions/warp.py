"""Instructions that threads run together: barriers, shuffles, votes and reductions."""

from collections.abc import Callable, Sequence

import numpy as np

from ..barriers import Barriers
from ..buffers import Values
from ..controls import ALL_LANES, LANE, Collective, Wait, Warps, bits_of
from ..operation import DTYPES, Operation, instruction
from ..threads import WARP, Reader, Step, Threads, Writer


def collective(
    op: Operation,
    compute: Callable[..., Sequence[Values]],
    sources: Sequence[Reader],
    targets: Sequence[Writer],
    has_mask: bool = True,
) -> Collective:
    """Build a warp's instruction. With `has_mask`, the last operand names its lanes."""
    mask = op.source(len(op.operands) - 1, "b32") if has_mask else lambda _: ALL_LANES
    wanted = len(targets)  # A second result may be left out.
    return Collective(
        op.parsed.opcode, mask, sources, targets, lambda *each: compute(*each)[:wanted]
    )


def _targets(op: Operation, *types: str) -> list[Writer]:
    return [
        op.target(each, type) for each, type in zip(op.items(0), types, strict=False)
    ]


@instruction("bar.warp.sync")
def _synchronise_warp(op: Operation) -> Collective:
    return collective(op, lambda warps: (), (), ())


@instruction("shfl")
def _shuffle(op: Operation) -> Collective:
    """Build `shfl`. Reading from a lane that has exited or does not exist gives 0."""
    mode, _ = op.need("up", "down", "bfly", "idx"), op.need("sync")

    def shuffle(
        warps: Warps, values: Values, step: Values, limits: Values
    ) -> Sequence[Values]:
        if not (step.strides[0] or limits.strides[0]):  # All warps are alike.
            step, limits = step[:1], limits[:1]
        lane, step = LANE.view(np.int32), step & 31
        segment = limits >> 8 & 31
        first = lane & segment
        last = first | limits & 31 & ~segment
        if mode == "up":
            source = lane - step
        elif mode == "down":
            source = lane + step
        else:
            source = lane ^ step if mode == "bfly" else first | step & ~segment
        is_valid = source >= last if mode == "up" else source <= last
        source = np.where(is_valid, source, lane)
        if len(source) == 1:
            return values[:, source[0]], is_valid
        return np.take_along_axis(values, source, axis=1), is_valid

    sources = op.source(1, "b32"), op.source(2, "s32"), op.source(3, "s32")
    return collective(op, shuffle, sources, _targets(op, "b32", "pred"))


@instruction("vote")
def _vote(op: Operation) -> Collective:
    mode, _ = op.need("all", "any", "uni", "ballot"), op.need("sync")

    def vote(warps: Warps, votes: Values) -> Sequence[Values]:
        ballot = bits_of(votes) & warps.members
        are_all, are_none = ballot == warps.members, ballot == 0
        return [
            {"all": are_all, "any": ~are_none, "uni": are_all | are_none}.get(
                mode, ballot
            )
        ]

    return collective(op, vote, [op.source(1, "pred")], _targets(op, op.type))


@instruction("match")
def _match(op: Operation) -> Collective:
    mode, _ = op.need("any", "all"), op.need("sync")

    def match(warps: Warps, values: Values) -> Sequence[Values]:
        alike = (
            bits_of(values[:, :, None] == values[:, None, :])[..., 0] & warps.members
        )
        are_all = alike == warps.members
        return [alike] if mode == "any" else [alike * are_all, are_all]

    return collective(op, match, [op.source(1, op.type)], _targets(op, "b32", "pred"))


_REDUCTIONS = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}


@instruction("redux")
def _reduce(op: Operation) -> Collective:
    name, _, dtype = op.need(*_REDUCTIONS), op.need("sync"), DTYPES[op.type]
    if dtype.kind == "f":
        op.refuse()
    limits = np.iinfo(dtype)
    identity = {"min": limits.max, "max": limits.min, "and": limits.max}.get(name, 0)

    def reduce(warps: Warps, values: Values) -> Sequence[Values]:
        function, rows = _REDUCTIONS[name], values[:, None, :]
        if not (warps.members == ALL_LANES).all():
            rows = np.where(warps.is_member(), rows, np.array(identity, dtype))
        return [function.reduce(rows, axis=2, dtype=dtype)]

    return collective(op, reduce, [op.source(1, op.type)], _targets(op, op.type))


@instruction("elect.sync")
def _elect(op: Operation) -> Collective:
    def elect(warps: Warps) -> Sequence[Values]:
        leader = np.bitwise_count(~warps.members & warps.members - 1)
        return leader, leader == LANE

    return collective(op, elect, (), _targets(op, "b32", "pred"))


@instruction("activemask")
def _active_mask(op: Operation) -> Step:
    write, op.is_pure = op.target(0, "b32"), False

    def step(threads: Threads) -> None:
        is_active = np.zeros(len(threads.wave.lanes), bool)
        is_active[threads.lanes] = True
        write(threads, bits_of(is_active.reshape(-1, WARP))[threads.lanes // WARP, 0])

    return step


# Barriers


@instruction("bar", "barrier")
def _barrier(op: Operation) -> Wait:
    op.take("cta"), op.take("aligned")
    kind = op.need("sync", "arrive", "red")
    reduction = op.need("popc", "and", "or") if kind == "red" else None
    first, last = (1, len(op.operands) - 1) if reduction else (0, len(op.operands))
    number = op.source(first, "u32")
    expected = op.source(first + 1, "u32") if last - first > 1 else None
    vote = op.source(last, "pred") if reduction else None
    write = op.target(0, op.type) if reduction else None

    def arrive(threads: Threads, barriers: Barriers) -> None:
        counts, votes = (read(threads) if read else None for read in (expected, vote))
        barriers.arrive(threads.lanes, number(threads), counts, kind != "arrive", votes)

    def finish(threads: Threads, barriers: Barriers) -> None:
        if write:
            ayes, noes = barriers.ayes[threads.lanes], barriers.noes[threads.lanes]
            write(threads, {"and": noes == 0, "or": ayes > 0}.get(str(reduction), ayes))

    return Wait(arrive, lambda lanes, barriers: ~barriers.is_blocked[lanes], finish)


@instruction("barrier.cluster.arrive")
def _arrive_at_cluster(op: Operation) -> Wait:
    op.take("release", "relaxed"), op.take("aligned")
    return Wait(
        lambda threads, barriers: barriers.arrive_at_cluster(threads.lanes),
        lambda lanes, barriers: np.ones(len(lanes), bool),
        lambda threads, barriers: None,
    )


@instruction("barrier.cluster.wait")
def _wait_for_cluster(op: Operation) -> Wait:
    op.take("acquire"), op.take("aligned")

    def finish(threads: Threads, barriers: Barriers) -> None:
        if threads.memory.order:
            threads.memory.order.meet_in_clusters(threads.lanes)

    return Wait(
        lambda threads, barriers: None,
        lambda lanes, barriers: barriers.has_cluster_arrived(lanes),
        finish,
    )
