"""Turns a function's instructions into basic blocks, ordered for the scheduler.

Of the lanes that can run, the scheduler always runs those at the earliest block. Three
rules make lanes that diverge at a branch reconverge as soon as they can:

1. Blocks are sorted so that each comes after those that lead to it, however the
   compiler placed them.
2. The blocks of a loop stand together, and its exits come after all of them.
3. Each loop ends with an empty *latch*, where all lanes gather before the next
   iteration.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from math import inf

import numpy as np

from .controls import Control, Jump, Leave
from .faults import PtxError, Site
from .operation import Linker, Operation
from .parser import Function
from .threads import Reader, Step, Threads

# Dead registers are freed only between blocks, so a long block would hold much memory.
_MOST_STEPS = 48
_COST_OF_AN_ACCESS = 10


@dataclass(eq=False)
class Block:
    """A basic block: steps that run in turn, and a control that picks what follows."""

    steps: list[Step] = field(default_factory=list)
    # The operation behind each step, and then the one behind the control.
    operations: list[Operation] = field(default_factory=list)
    control: Control | None = None
    successors: list["Block"] = field(default_factory=list)
    loop: "Loop | None" = None  # the loop that this block ends, if it is a latch
    order: int = 0
    writes: frozenset[str] = frozenset()
    live: frozenset[str] = frozenset()  # registers that it or a later block may read

    @cached_property
    def cost(self) -> int:
        """The block's running time, in units of about one addition."""
        return 1 + sum(
            1 if each.is_pure else _COST_OF_AN_ACCESS for each in self.operations
        )

    @property
    def site(self) -> Site | None:
        """Where its last instruction is."""
        return self.operations[-1].site if self.operations else None


class Loop:
    """The basic blocks that can lead back to one header.

    A loop *polls* if it can observe other threads or the clock, and so may be waiting.
    """

    def __init__(
        self, latch: Block, body: Collection[Block], site: Site | None
    ) -> None:
        self._latch, self._body, self.site = latch, body, site
        self.polls = any(each.polls for block in body for each in block.operations)

    @cached_property
    def polls_for_others(self) -> bool:
        """Whether it may wait for another thread block, by a flag in global memory."""
        operations = (each for block in self._body for each in block.operations)
        return any(
            each.polls
            and each.name in ("ld", "atom")
            and ".shared" not in each.parsed.opcode
            and not self._needed.isdisjoint(each.writes)
            for each in operations
        )

    @cached_property
    def _needed(self) -> set[str]:
        return _needed_in(self._body)

    @cached_property
    def deciding(self) -> list[str]:
        """The registers that carry the loop's state from one iteration to the next."""
        return sorted(self._needed & self._latch.live)


class Routine:
    """A function that is ready to run."""

    def __init__(self, function: Function, linker: Linker) -> None:
        """Translate a function. Raise UnsupportedError for an unknown instruction."""
        self.function = function
        operations = [
            Operation(each, function, linker) for each in function.instructions
        ]
        self.entry = _Splitter(function).split(operations)
        self.blocks = _ordered(self.entry)
        self.register_bits: dict[str, int] = {}
        for each in operations:
            self.register_bits |= each.reads
            self.register_bits |= each.writes
        _find_live_registers(self.blocks)
        self._deciding: dict[Block, list[str]] = {}

    def deciding_at(self, block: Block) -> list[str]:
        """Return the registers that steer lanes while they loop through `block`."""
        if block not in self._deciding:
            ahead = _reachable([block], lambda each: each.successors)
            behind = _reachable([block], _predecessors(self.blocks).__getitem__)
            self._deciding[block] = sorted(_needed_in(ahead & behind) & block.live)
        return self._deciding[block]


class _Splitter:
    """Builds the steps, and cuts them into blocks at labels and controls."""

    def __init__(self, function: Function) -> None:
        self._labels = function.labels
        self._targets: dict[int, Block] = {}
        self._current = Block()

    def split(self, operations: Sequence[Operation]) -> Block:
        built = [each.build() for each in operations]
        for operation, each in zip(operations, built, strict=True):
            for label in each.labels if isinstance(each, Jump) else ():
                if label not in self._labels:
                    raise PtxError(operation.site.line, f"there is no label {label}")
                self._targets.setdefault(self._labels[label], Block())
        entry = self._current
        for index, (operation, each) in enumerate(zip(operations, built, strict=True)):
            if index in self._targets or len(self._current.steps) >= _MOST_STEPS:
                self._continue_in(self._targets.get(index) or Block())
            self._add(operation, each)
        self._continue_in(self._targets.get(len(operations)) or Block())
        self._current.control = Leave(ends_thread=False)
        return entry

    def _add(self, operation: Operation, built: Step | Control) -> None:
        register = operation.parsed.guard
        guard = operation.source(register, "pred") if register else None
        if guard and callable(built) and operation.is_pure:
            # Lanes that the guard skips keep their values.
            operation.reads |= operation.writes
            built, guard = _masked(built, guard, list(operation.writes)), None
        after = Block()
        if guard and isinstance(built, Jump) and not built.choice:
            self._branch(operation, guard, after, self._target(built.labels[0]))
            self._current = after
            return
        if guard:
            self._branch(operation, guard, after, guarded := Block(), is_own=False)
            self._current = guarded
        if callable(built):
            self._current.steps.append(built)
            self._current.operations.append(operation)
            if guard:
                self._continue_in(after)
            return
        if not isinstance(built, Jump):  # Lanes may wait here, so start a new block.
            self._continue_in(Block())
        block, self._current = self._current, after
        block.control = built
        block.operations.append(operation)
        if isinstance(built, Jump):
            block.successors = list(map(self._target, built.labels))
        elif not isinstance(built, Leave):
            block.successors = [after]

    def _branch(
        self,
        operation: Operation,
        guard: Reader,
        skipped: Block,
        taken: Block,
        is_own: bool = True,
    ) -> None:
        """End the block with a branch to `taken` or `skipped`.

        If `is_own`, the operation is the branch itself. Otherwise the branch only tests
        the operation's guard, and the operation goes in `taken`.
        """
        if not is_own:
            test = Operation(operation.parsed, operation.function, operation.linker)
            assert operation.parsed.guard
            test.source(operation.parsed.guard, "pred")
            test.is_pure, operation = False, test
        self._current.operations.append(operation)
        self._current.control = Jump((), guard)
        self._current.successors = [skipped, taken]

    def _target(self, label: str) -> Block:
        return self._targets[self._labels[label]]

    def _continue_in(self, block: Block) -> None:
        self._current.successors, self._current = [block], block


def _masked(step: Step, guard: Reader, keys: Sequence[str]) -> Step:
    def masked(threads: Threads) -> None:
        mask, before = guard(threads), [threads[key] for key in keys]
        step(threads)
        for key, old in zip(keys, before, strict=True):
            threads[key] = np.where(mask, threads[key], old)

    return masked


def _ordered(entry: Block) -> list[Block]:
    """Add the latches, and return the reachable blocks, sorted and numbered."""
    blocks = _reverse_postorder(entry)
    ranks = {block: rank for rank, block in enumerate(blocks)}
    predecessors = _predecessors(blocks)
    # A block sorts by the ranks of the headers of the loops around it, outermost first,
    # and then by its own rank.
    keys: dict[Block, list[float]] = {block: [] for block in blocks}
    for header in blocks:
        if not (
            tails := [b for b in predecessors[header] if ranks[b] >= ranks[header]]
        ):
            continue

        def within(block: Block, header: Block = header) -> Iterator[Block]:
            earlier = predecessors[block] if block is not header else ()
            return (each for each in earlier if ranks[each] >= ranks[header])

        body, latch = _reachable(tails, within) | {header}, Block(successors=[header])
        latch.loop = Loop(latch, body, tails[-1].site or header.site)
        for block in body:
            keys[block].append(ranks[header])
        keys[latch] = [*keys[header], inf]
        for tail in tails:
            tail.successors = [latch if b is header else b for b in tail.successors]
    ordered = sorted(keys, key=lambda block: (*keys[block], ranks.get(block, inf)))
    for order, block in enumerate(ordered):
        block.order = order
    return ordered


def _reverse_postorder(entry: Block) -> list[Block]:
    finished, seen = list[Block](), {entry}
    path = [(entry, reversed(entry.successors))]
    while path:
        block, successors = path[-1]
        if following := next((each for each in successors if each not in seen), None):
            seen.add(following)
            path.append((following, reversed(following.successors)))
        else:
            finished.append(block)
            path.pop()
    return finished[::-1]


def _predecessors(blocks: Sequence[Block]) -> dict[Block, list[Block]]:
    found: dict[Block, list[Block]] = {block: [] for block in blocks}
    for block in blocks:
        for successor in block.successors:
            found[successor].append(block)
    return found


def _reachable(
    starts: Iterable[Block], neighbours: Callable[[Block], Iterable[Block]]
) -> set[Block]:
    found, pending = set[Block](), list(starts)
    while pending:
        if (block := pending.pop()) not in found:
            found.add(block)
            pending += neighbours(block)
    return found


def _find_live_registers(blocks: Sequence[Block]) -> None:
    inputs: dict[Block, set[str]] = {}
    for block in blocks:
        read = inputs[block] = set()
        for operation in reversed(block.operations):
            read.difference_update(operation.writes)
            read.update(operation.reads)
        block.writes = frozenset(
            key for each in block.operations for key in each.writes
        )
    has_grown = True
    while has_grown:
        has_grown = False
        for block in reversed(blocks):
            later = frozenset[str]().union(*(each.live for each in block.successors))
            live = later - block.writes | inputs[block]
            has_grown |= len(live) > len(block.live)
            block.live = live


def _needed_in(region: Collection[Block]) -> set[str]:
    """Return the registers that some branch or memory access in a region depends on.

    Other registers, such as a count of attempts, can keep changing in a stuck loop.
    """
    operations = [each for block in region for each in block.operations]
    needed = {key for each in operations if not each.is_pure for key in each.reads}
    count = 0
    while count < len(needed):
        count = len(needed)
        for each in operations:
            if not needed.isdisjoint(each.writes):
                needed |= each.reads.keys()
    return needed
