"""Atomic operations, and the barriers in shared memory that are built on them.

Lanes that update one address do so one after another, in the order of their threads.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..buffers import REGION_BITS, SHARED, Values
from ..faults import ALIGNMENT, LaneFault
from ..memory import Access
from ..operation import DTYPES, Operation, bits_in, instruction, packed, unpacked
from ..parser import SINK
from ..rounding import F32, FORMATS, sum_to_odd
from ..threads import Reader, Step, Threads
from .floating import format_of, select
from .movement import SCOPES, land_copies

Combine = Callable[
    ..., Values
]  # computes the new value from the one in memory and the operands


class _Update(NamedTuple):
    """How an atomic operation changes memory. All values are raw bits."""

    combine: Combine
    # A shortcut for one address. Given its first value and the operands of the lanes
    # queued on it, this returns every later value at once, or None if the operands must
    # be applied one at a time.
    accumulate: Callable[[Values], Values | None] | None = None
    seldom_changes: bool = False  # as with compare-and-swap, which most lanes lose


def _in_turn(
    update: _Update, memory: Values, indices: Values, operands: Sequence[Values]
) -> Values:
    """Apply an update for each lane, and return the value that each one found."""
    order = np.argsort(indices, kind="stable")
    indices, operands = indices[order], [each[order] for each in operands]
    starts = np.flatnonzero(np.diff(indices, prepend=-1))  # of each address's queue
    lengths = np.diff(starts, append=len(indices))
    found = np.empty(len(indices), memory.dtype)
    if update.seldom_changes and lengths.max() > 1:
        _by_changes(update.combine, memory, indices, operands, found)
        starts = lengths = starts[:0]
    elif update.accumulate:
        for queue in np.flatnonzero(lengths > max(len(starts), 8)):  # only long queues
            lanes = slice(starts[queue], starts[queue] + lengths[queue])
            index = indices[starts[queue]]
            values = update.accumulate(
                np.concatenate([memory[[index]], operands[0][lanes]])
            )
            if values is not None:
                found[lanes], memory[index], lengths[queue] = values[:-1], values[-1], 0
    # Serve the first lane of every queue, then the second, and so on.
    for turn in range(lengths.max(initial=0)):
        starts, lengths = starts[lengths > turn], lengths[lengths > turn]
        heads = starts + turn
        old = found[heads] = memory[indices[heads]]
        memory[indices[heads]] = update.combine(
            old, *(each[heads] for each in operands)
        )
    result = np.empty_like(found)
    result[order] = found
    return result


def _by_changes(
    combine: Combine,
    memory: Values,
    indices: Values,
    operands: Sequence[Values],
    found: Values,
) -> None:
    """Serve each address's lanes up to the first that changes its value, and repeat."""
    waiting = np.arange(len(indices))
    while len(waiting):
        own = indices[waiting]
        old = found[waiting] = memory[own]
        new = combine(old, *(each[waiting] for each in operands))
        changers = np.flatnonzero(new != old)
        if not len(changers):
            return
        winners = changers[np.diff(own[changers], prepend=-1) != 0]
        memory[own[winners]] = new[winners]
        places = np.arange(len(waiting))
        winner = winners[np.maximum(winners.searchsorted(places, side="right") - 1, 0)]
        waiting = waiting[(own[winner] == own) & (places > winner)]


def _atomically(
    threads: Threads,
    access: Access,
    addresses: Values,
    update: _Update,
    *operands: Values,
) -> Values:
    every = [threads.each(each) for each in operands]
    return threads.memory.update(
        access,
        threads.lanes,
        addresses,
        lambda memory, indices, chosen: _in_turn(
            update, memory, indices, [each[chosen] for each in every]
        ),
    )


_SIMPLE = {
    "add": np.add,
    "min": np.minimum,
    "max": np.maximum,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
}
_OTHERS = {
    "exch": _Update(lambda old, a: a, lambda values: values),
    "cas": _Update(lambda old, a, b: select(b, old, old == a), seldom_changes=True),
    "inc": _Update(lambda old, a: np.where(old >= a, 0 * old, old + 1)),
    "dec": _Update(lambda old, a: np.where((old == 0) | (old > a), a, old - 1)),
}


def _integer_update(name: str, type: str) -> _Update:
    function, dtype = _SIMPLE[name], DTYPES[type]
    return _Update(
        lambda old, a: function(old.view(dtype), a.view(dtype)).view(old.dtype),
        lambda raw: function.accumulate(raw.view(dtype), dtype=dtype).view(raw.dtype),
    )


def _least(a: Values, b: Values) -> Values:
    """Return the lesser number, where -0.0 is less than 0.0."""
    return np.where((a == b) & np.signbit(a), a, np.where(a == b, b, np.fmin(a, b)))


def _float_update(name: str, type: str, flushes: bool) -> _Update:
    format = FORMATS[type.removesuffix("x2")]
    add = np.add if type == "f64" else sum_to_odd
    function: Combine = {
        "add": add,
        "min": _least,
        "max": lambda a, b: -_least(-a, -b),
    }[name]

    def combine(*raws: Values) -> Values:
        raws = tuple(map(format.flush, raws)) if flushes else raws
        result = format.encode(function(*map(format.decode, raws)))
        return format.flush(result) if flushes else result

    def accumulate(raw: Values) -> Values | None:
        sums = np.add.accumulate(raw.view(DTYPES[type]))
        result = sums.view(raw.dtype)
        is_tiny = flushes and any(
            (F32.flush(each) != each).any() for each in (raw, result)
        )
        return None if is_tiny or np.isnan(sums[-1]) else result

    if type.endswith("x2"):
        return _Update(
            lambda old, a: packed(combine(unpacked(old, "u2"), unpacked(a, "u2")))
        )
    return _Update(combine, accumulate if type in ("f32", "f64") else None)


def _synchroniser(op: Operation, default: str = "relaxed") -> Step:
    """Take an atomic's ordering and scope. Return a step that records them."""
    order = op.take("relaxed", "acquire", "release", "acq_rel") or default
    is_narrow = (
        op.take(*SCOPES) or ("cta" if default != "relaxed" else "gpu")
    ) == "cta"
    is_narrow &= "::cluster" not in op.parsed.opcode

    def note(threads: Threads) -> None:
        if known := threads.memory.order:
            if order in ("release", "acq_rel"):
                known.fence(threads.lanes, reaches_other_blocks=not is_narrow)
            known.signal(threads.lanes)
            if op.name != "red":
                known.acquire(threads.lanes)

    return note


@instruction("atom", "red")
def _atomic(op: Operation) -> Step:
    name, space, raw = op.need(*_SIMPLE, *_OTHERS), op.space(), f"b{bits_in(op.type)}"
    op.ignore("noftz", "L2::cache_hint")
    count, first = int((op.take("v2", "v4", "v8") or "v1")[1]), int(op.name == "atom")
    access = op.access(space, DTYPES[raw].itemsize, is_strong=True)
    op.polls, note, address = op.name == "atom", _synchroniser(op), op.address(first)
    targets = [
        op.target(each, raw)
        for each in (op.items(0, count) if first else [SINK] * count)
    ]
    positions = range(first + 1, first + (3 if name == "cas" else 2))
    sources = [
        [op.source(each, raw) for each in op.items(at, count)] for at in positions
    ]
    if name in _OTHERS:
        in_shared = in_global = _OTHERS[name]
    elif format_of(op.type):  # Only in global memory does float32 lose its subnormals.
        in_shared = _float_update(name, op.type, flushes=False)
        in_global = _float_update(name, op.type, flushes=op.type == "f32")
    else:
        in_shared = in_global = _integer_update(name, op.type)

    def step(threads: Threads) -> None:
        addresses = address(threads)
        is_shared = space == "shared" or int(addresses[0]) >> REGION_BITS == SHARED
        update = in_shared if is_shared else in_global
        operands = [
            [read(threads) for read in each] for each in zip(*sources, strict=True)
        ]
        for index, write in enumerate(targets):
            own = addresses + index * access.size
            write(threads, _atomically(threads, access, own, update, *operands[index]))
        note(threads)

    return step


# An mbarrier is one word. Its phase ends once all expected arrivals and bytes have
# come.

_FIELD = 2**20 - 1
_EXPECTED, _PENDING, _BYTES, _PHASE = 0, 20, 40, 63  # the lowest bit of each field


def _field(state: Values, shift: int) -> Values:
    return (state >> shift & _FIELD).astype(np.int64)


def _advanced(
    state: Values, arrivals: Values, dropped: Values, new_bytes: Values
) -> Values:
    expected = _field(state, _EXPECTED) - dropped
    pending = _field(state, _PENDING) - arrivals & _FIELD
    awaited = _field(state, _BYTES) + new_bytes & _FIELD
    is_complete = (pending == 0) & (awaited == 0)
    fields = (
        expected & _FIELD
        | np.where(is_complete, expected & _FIELD, pending) << _PENDING
    )
    phase = state >> _PHASE ^ is_complete
    return (fields | awaited << _BYTES).astype(np.uint64) | phase << _PHASE


def _constant(value: int) -> Reader:
    return lambda threads: np.array([value])


def _mbarrier(op: Operation, address: int) -> tuple[Access, Reader]:
    return op.access(op.space(), 8, is_strong=True), op.address(address)


@instruction("mbarrier.init", "mbarrier.inval")
def _initialise(op: Operation) -> Step:
    access, address = _mbarrier(op, 0)
    count = op.source(1, "u32") if op.name.endswith("init") else _constant(0)
    access = access._replace(is_strong=op.name.endswith("inval"))

    def initialise(threads: Threads) -> None:
        state = (count(threads).astype(np.uint64) & _FIELD) * (1 << _PENDING | 1)
        threads.memory.store(access, threads.lanes, address(threads), state[:, None])

    return initialise


@instruction("mbarrier.arrive", "mbarrier.arrive_drop")
@instruction("mbarrier.expect_tx", "mbarrier.complete_tx")
def _arrive(op: Operation) -> Step:
    is_arrival, _ = "arrive" in op.name, op.take("noComplete")
    access, address = _mbarrier(op, int(is_arrival))
    note = _synchroniser(op, "release")
    counts_bytes, op.polls = op.take("expect_tx") or not is_arrival, False
    last = 1 + is_arrival
    amount = op.source(last, "s32") if len(op.operands) > last else _constant(1)
    write = op.target(0 if is_arrival else SINK, "b64")

    def arrive(threads: Threads) -> None:
        given, zero = amount(threads).astype(np.int64), np.zeros(1, np.int64)
        arrivals = zero + is_arrival if counts_bytes else given
        dropped = arrivals if op.name.endswith("drop") else zero
        new_bytes = (
            zero if not counts_bytes else -given if "complete" in op.name else given
        )
        update = _Update(_advanced)
        write(
            threads,
            _atomically(
                threads, access, address(threads), update, arrivals, dropped, new_bytes
            ),
        )
        note(threads)

    return arrive


@instruction("cp.async.mbarrier.arrive")
def _arrive_after_copies(op: Operation) -> Step:
    """Finish the pending copies, and arrive at an mbarrier if `.noinc` is given.

    Without `.noinc`, the instruction first adds one to the pending count. Its arrival
    would only undo that, so both are skipped.
    """
    arrives, (access, address) = op.take("noinc"), _mbarrier(op, 0)
    note, op.polls = _synchroniser(op, "release"), False

    def arrive(threads: Threads) -> None:
        land_copies(threads, latest_groups=-1)
        if arrives:
            one, zero = np.ones(1, np.int64), np.zeros(1, np.int64)
            _atomically(
                threads, access, address(threads), _Update(_advanced), one, zero, zero
            )
        note(threads)

    return arrive


_PIECE = 16  # A bulk copy's size and addresses are multiples of this.
_PIECES_AT_ONCE = 256  # per lane, so that an absurd size faults before it fills memory


@instruction("cp.async.bulk")
def _copy_in_bulk(op: Operation) -> Step:
    """Copy from global to shared memory, and report the copied bytes to an mbarrier.

    The data arrives only when a thread tests an mbarrier, so that a missing wait shows.
    """
    op.need("shared::cluster", "shared::cta"), op.need("global")
    op.need("mbarrier::complete_tx::bytes"), op.take("L2::cache_hint")
    if op.take("tensor"):
        op.refuse()
    out_of, into = (op.access(space, 4, _PIECE // 4) for space in ("global", "shared"))
    counter, op.polls = op.access("shared", 8, is_strong=True), False
    readers = op.address(0), op.address(1), op.source(2, "u32"), op.address(3)

    def copy(threads: Threads) -> None:
        memory, zero = threads.memory, np.zeros(1, np.int64)
        targets, sources, sizes, barriers = (threads.each(r(threads)) for r in readers)
        if len(odd := np.flatnonzero(sizes % _PIECE)):
            action = f"copies {sizes[odd[0]]} bytes in bulk"
            reason = f", which is not a multiple of {_PIECE}"
            raise LaneFault(ALIGNMENT, int(threads.lanes[odd[0]]), action, reason)
        stores, steps = [], np.arange(_PIECES_AT_ONCE, dtype=np.uint64) * _PIECE
        for start in range(0, int(sizes.max()), _PIECES_AT_ONCE * _PIECE):
            owners, pieces = np.nonzero(start + steps < sizes[:, None])
            lanes, offsets = threads.lanes[owners], start + steps[pieces]
            words = memory.load(out_of, lanes, sources[owners] + offsets)
            stores.append((into, lanes, targets[owners] + offsets, words))
            memory.store(*stores[-1], is_announcement=True)

        def land() -> None:
            for each in stores:
                memory.store(*each)
            if memory.order:  # The target may be another block of the cluster.
                memory.order.fence(threads.lanes, reaches_other_blocks=True)
            landed = -sizes.astype(np.int64)
            _atomically(
                threads, counter, barriers, _Update(_advanced), zero, zero, landed
            )

        threads.wave.bulk_copies.append(land)

    return copy


@instruction("mbarrier.test_wait", "mbarrier.try_wait")
def _test_phase(op: Operation) -> Step:
    by_parity, (access, address) = op.take("parity"), _mbarrier(op, 1)
    op.ignore("acquire", "relaxed", *SCOPES)
    awaited, write = op.source(2, "u32" if by_parity else "b64"), op.target(0, "pred")

    def test(threads: Threads) -> None:
        memory, lanes = threads.memory, threads.lanes
        while threads.wave.bulk_copies:
            threads.wave.bulk_copies.pop(0)()
        phase = memory.load(access, lanes, address(threads))[:, 0] >> _PHASE
        has_ended = phase != (
            awaited(threads) & 1 if by_parity else awaited(threads) >> _PHASE
        )
        write(threads, has_ended)
        if memory.order and has_ended.any():
            memory.order.acquire(lanes[threads.each(has_ended)])

    return test


@instruction("mbarrier.pending_count")
def _pending_count(op: Operation) -> Step:
    return op.compute(lambda state: _field(state, _PENDING), "u32", "b64")
