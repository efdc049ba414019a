"""Moves, loads, stores, addresses and asynchronous copies."""

import numpy as np

from ..buffers import LOCAL, PARAMETERS, REGION_BITS, SHARED, Values
from ..memory import GENERIC, LOCAL_WINDOW, RANK_SHIFT, SHARED_WINDOW
from ..operation import DTYPES, Operation, bits_in, instruction, packed, unpacked
from ..parser import Address, Group, Symbol
from ..threads import PendingCopy, Reader, Step, Threads

SCOPES = "cta", "cluster", "gpu", "sys"
_CACHE_HINTS = "ca", "cg", "cs", "lu", "wb", "wt", "nc"
_WINDOWS = {"shared": SHARED_WINDOW, "local": LOCAL_WINDOW}


def do_nothing(threads: Threads) -> None:
    """Do nothing. This is the step of an instruction that changes no result."""


@instruction("mov")
def _move(op: Operation) -> Step:
    into, out_of = op.operand(0), op.operand(1)
    if not (isinstance(into, Group) or isinstance(out_of, Group)):
        return op.compute(lambda a: a)
    parts = op.items(0 if isinstance(into, Group) else 1)
    whole, part = f"b{bits_in(op.type)}", f"b{bits_in(op.type) // max(len(parts), 1)}"
    if isinstance(into, Group):
        read, writers = op.source(1, whole), [op.target(each, part) for each in parts]

        def split(threads: Threads) -> None:
            columns = unpacked(read(threads), DTYPES[part]).T
            for write, column in zip(writers, columns, strict=False):
                write(threads, column)

        return split
    row = _row_reader([op.source(each, part) for each in parts])
    write = op.target(0, whole)
    return lambda threads: write(threads, packed(row(threads)))


def _row_reader(readers: list[Reader]) -> Reader:
    """Return a function that reads several operands as a (lanes, operands) array."""
    if len(readers) == 1:
        return lambda threads: readers[0](threads)[:, None]
    return lambda threads: np.stack(
        np.broadcast_arrays(*[read(threads) for read in readers]), axis=1
    )


# Loads and stores


def _space(op: Operation, address: int) -> str:
    """Return the memory space that an access uses.

    A kernel's parameters are in a global buffer, and a callee's are in local memory.
    """
    if not op.take("param", "param::entry", "param::func"):
        return op.space()
    operand, function = op.operand(address), op.function
    base = operand.base if isinstance(operand, Address) else None
    is_own = isinstance(base, Symbol) and base.name in function.variables
    return "local" if is_own or not function.is_kernel else "global"


def _is_strong(op: Operation) -> bool:
    """Take a load's or store's modifiers; return whether it is atomic or volatile."""
    op.take(*_CACHE_HINTS), op.take(*_CACHE_HINTS), op.take("weak"), op.take("mmio")
    op.ignore("L1::", "L2::")
    return bool(op.take("volatile", "relaxed", "acquire", "release", "cv"))


def _vector_length(op: Operation) -> int:
    return int((op.take("v2", "v4", "v8") or "v1")[1])


@instruction("ld", "ldu")
def _load(op: Operation) -> Step:
    dtype, count, _ = DTYPES[op.type], _vector_length(op), op.take(*SCOPES)
    access = op.access(_space(op, 1), dtype.itemsize, count, _is_strong(op))
    address = op.address(1)
    writers = [op.target(each, op.type) for each in op.items(0, count)]

    def load(threads: Threads) -> None:
        memory = threads.memory
        columns = memory.load(access, threads.lanes, address(threads)).view(dtype).T
        for write, column in zip(writers, columns, strict=True):
            write(threads, column)
        if access.is_strong and memory.order:
            memory.order.acquire(threads.lanes)

    return load


@instruction("st")
def _store(op: Operation) -> Step:
    dtype, count, scope = DTYPES[op.type], _vector_length(op), op.take(*SCOPES)
    access = op.access(_space(op, 0), dtype.itemsize, count, _is_strong(op))
    op.polls, releases = False, ".release" in op.parsed.opcode
    address = op.address(0)
    row = _row_reader([op.source(each, op.type) for each in op.items(1, count)])

    def store(threads: Threads) -> None:
        memory, lanes = threads.memory, threads.lanes
        memory.store(
            access, lanes, address(threads), row(threads).view(f"u{access.size}")
        )
        if memory.order and releases:
            memory.order.fence(lanes, reaches_other_blocks=scope != "cta")
        elif memory.order and access.is_strong:
            memory.order.signal(lanes)

    return store


@instruction("membar", "fence")
def _fence(op: Operation) -> Step:
    """Build a fence. Memory is never reordered here, so only the race check sees it."""
    scope, is_for_proxy = op.take(*SCOPES, "gl"), op.take("proxy")
    op.ignore("sc", "acq_rel", "acquire", "release", "mbarrier_init", "sync_restrict")
    if is_for_proxy:
        op.ignore("alias", "async", "global", "shared")
        return do_nothing
    op.is_pure = False

    def fence(threads: Threads) -> None:
        if order := threads.memory.order:
            order.fence(threads.lanes, reaches_other_blocks=scope != "cta")

    return fence


@instruction("prefetch", "prefetchu", "applypriority", "discard")
@instruction("nanosleep", "griddepcontrol", "setmaxnreg", "pmevent")
def _hint(op: Operation) -> Step:
    op.ignore("")
    return do_nothing


@instruction("createpolicy")
def _create_policy(op: Operation) -> Step:
    op.ignore("")
    write = op.target(0, "b64")
    return lambda threads: write(threads, np.zeros(1, np.uint64))


# Addresses. Global, constant and parameter addresses are already generic.


@instruction("cvta")
def _convert_address(op: Operation) -> Step:
    is_to_space = op.take("to")
    window = _WINDOWS.get(GENERIC if op.take("param", "param::entry") else op.space())
    if not window:
        return op.compute(lambda a: a)
    if is_to_space:
        return op.compute(lambda a: a & 0xFFFFFFFF)
    return op.compute(lambda a: a & 0xFFFFFFFF | window, "u64", "u64")


@instruction("isspacep")
def _is_in_space(op: Operation) -> Step:
    name = op.need(
        "global", "const", "local", "param", "shared", "shared::cta", "shared::cluster"
    )
    read, write = op.source(1, "u64"), op.target(0, "pred")

    def step(threads: Threads) -> None:
        addresses = read(threads)
        regions = addresses >> REGION_BITS
        if name in ("global", "const"):  # On a GPU, constants are in global memory too.
            holds = (regions != SHARED) & (regions != LOCAL)
            if name == "const":
                holds = np.isin(regions, threads.memory.constant_regions())
        else:
            holds = regions == {"local": LOCAL, "param": PARAMETERS}.get(name, SHARED)
        if name in ("shared", "shared::cta"):
            holds = holds & (_rank_in(threads, addresses) == _own_rank(threads))
        write(threads, holds)

    return step


def _own_rank(threads: Threads) -> Values:
    ranks = threads.wave.special("%cluster_ctarank")
    return ranks[threads.lanes] if len(ranks) > 1 else ranks


def _rank_in(threads: Threads, addresses: Values) -> Values:
    """Return the rank of the block whose shared memory an address is in."""
    field = addresses >> RANK_SHIFT & 0xFF
    return np.where(field, field - 1, _own_rank(threads))


@instruction("mapa")
def _map_to_block(op: Operation) -> Step:
    op.take("shared::cluster")

    def mapped(address: Values, rank: Values) -> Values:
        field = np.array(0xFF << RANK_SHIFT, address.dtype)
        return address & ~field | (rank + 1).astype(address.dtype) << RANK_SHIFT

    return op.compute(mapped, op.type, op.type, "u32")


@instruction("getctarank")
def _rank_of_address(op: Operation) -> Step:
    op.take("shared::cluster")
    read, write = op.source(1, op.type), op.target(0, "u32")
    return lambda threads: write(threads, _rank_in(threads, read(threads)))


# Asynchronous copies. A copy *lands*, or reaches memory, only when it is waited for. A
# missing wait therefore shows in the results.


@instruction("cp.async")
def _copy_async(op: Operation) -> Step:
    op.need("ca", "cg"), op.need("shared", "shared::cta"), op.need("global")
    has_policy, size = op.take("L2::cache_hint"), op.integer(2)
    op.ignore("L2::")
    if size not in (4, 8, 16):
        op.malformed("copies 4, 8 or 16 bytes")
    whole, into = op.access("global", 4, size // 4), op.access("shared", 4, size // 4)
    target, source = op.address(0), op.address(1)
    lengths = _source_lengths(op, size, len(op.operands) - bool(has_policy) > 3)

    def copy(threads: Threads) -> None:
        memory, lanes, wave = threads.memory, threads.lanes, threads.wave
        addresses = threads.each(source(threads))
        counts = threads.each(lengths(threads))
        values = np.zeros((len(lanes), size), np.uint8)  # What is not read is zero.
        if (chosen := counts >= size).any():
            values[chosen] = memory.load(whole, lanes[chosen], addresses[chosen]).view(
                np.uint8
            )
        for byte in range(int(counts[~chosen].max(initial=0))):
            part, one = (counts > byte) & ~chosen, whole._replace(size=1, count=1)
            values[part, byte] = memory.load(one, lanes[part], addresses[part] + byte)[
                :, 0
            ]
        places, words = threads.each(target(threads)), values.view(np.uint32)
        memory.store(into, lanes, places, words, is_announcement=True)
        wave.copies.append(
            PendingCopy(into, lanes, places, words, wave.committed[lanes])
        )

    return copy


def _source_lengths(op: Operation, size: int, is_given: bool) -> Reader:
    """Return a reader of how many bytes `cp.async` reads from its source.

    The optional fourth operand is either that count, or a predicate to read none.
    """
    if not is_given:
        return lambda threads: np.array([size])
    if getattr(op.operand(3), "bits", 0) != 1:
        return op.source(3, "u32")
    is_skipped = op.source(3, "pred")
    return lambda threads: np.where(is_skipped(threads), 0, size)


def commit_copies(threads: Threads) -> None:
    threads.wave.committed[threads.lanes] += 1


def land_copies(threads: Threads, latest_groups: int) -> None:
    """Finish these threads' pending copies, but not the last `latest_groups` groups."""
    wave = threads.wave
    due_before = np.zeros(len(wave.lanes), np.int64)
    due_before[threads.lanes] = wave.committed[threads.lanes] - latest_groups
    pending, wave.copies = wave.copies, []
    for copy in pending:
        is_due = copy.groups < due_before[copy.lanes]
        parts = copy.lanes, copy.addresses, copy.values
        if is_due.any():
            lanes, addresses, values = (each[is_due] for each in parts)
            threads.memory.store(copy.access, lanes, addresses, values)
        if not is_due.all():
            rest = (each[~is_due] for each in (*parts, copy.groups))
            wave.copies.append(PendingCopy(copy.access, *rest))


@instruction("cp.async.commit_group")
def _commit_group(op: Operation) -> Step:
    op.is_pure = False
    return commit_copies


@instruction("cp.async.wait_group", "cp.async.wait_all")
def _wait_for_copies(op: Operation) -> Step:
    op.is_pure = False
    # -1 also finishes the copies that have not been committed to a group.
    latest_groups = op.integer(0) if op.name.endswith("group") else -1
    return lambda threads: land_copies(threads, latest_groups)
