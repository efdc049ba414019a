"""Runs the threads of one wave to their end.

1. Lanes at the same basic block run together. The earliest block runs first, so that
   lanes which diverged at a branch reconverge (`flow.py` orders the blocks for that).
2. Lanes at a barrier, or at a shuffle whose partners are missing, *wait*.
3. Lanes *sleep* if they go round a loop that changes nothing, so that the owner of a
   lock can run.
4. When nothing else can run, waiting lanes are matched up and sleeping ones are woken.
   If the wave is then in a state that it has been in before, it hangs.

Nothing here depends on time or chance, so a launch always gives the same bits.
"""

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, NoReturn

import numpy as np

from .barriers import Barriers
from .buffers import Values
from .controls import LANE, Call, Collective, Jump, Leave, Wait, Warps, bits_of
from .faults import BOUNDS, HANG, Culprit, Fault, LaneFault, Site
from .flow import Block, Loop, Routine
from .memory import FIRST_LOCAL
from .threads import WARP, Launch, Registers, Threads, Wave, unravelled

_DEEPEST = 2000  # the deepest nesting of calls
_MOST_VALUES = 96  # Once running lanes hold more registers, dead ones are freed.
_PATIENCE = 64  # A loop may yield after this many iterations that change no memory.
_LONGEST_RUN = 4096  # Any loop yields after this many iterations.
# Work is counted in steps. One step is about the time of one addition over this many
# lanes.
_LANES_IN_A_STEP = 2048
_STEPS_BETWEEN_REPORTS = 2000

Key = tuple[int, ...]  # orders places in the program, also within calls


@dataclass
class _Turns:
    """What is known of the latest iterations of one loop."""

    count: int = 0
    idle: int = 0  # iterations since memory last changed
    version: int = -1  # of the memory
    state: object = None


@dataclass(eq=False)
class _Frame:
    """One call of a function. Lanes that call from the same place share a frame."""

    routine: Routine
    registers: Registers
    start: int  # its local address
    path: Key = ()
    caller: "_Frame | None" = None
    call: Block | None = None  # the block that called it
    occupants: int = 0
    callees: dict[Key, "_Frame"] = field(default_factory=dict)
    loops: dict[Loop, _Turns] = field(default_factory=dict)

    @property
    def end(self) -> int:
        return self.start + self.routine.function.frame_size


class _Group(NamedTuple):
    """Lanes that are not running, and where they are."""

    frame: _Frame
    block: Block
    lanes: Values


class Scheduler:
    """The state of one wave's run."""

    def __init__(
        self,
        wave: Wave,
        routine_at: Callable[[int], Routine | None],
        report: Callable[[int], None],
        visited: set[Block],
    ) -> None:
        """Prepare a wave. `routine_at` finds a function by its address.

        Each basic block that runs is added to `visited`. `report` is called
        periodically with the steps of work since its last call.
        """
        self._wave, self._memory, self._barriers = wave, wave.memory, Barriers(wave)
        self._routine_at, self._report, self._visited = routine_at, report, visited
        self._ready: dict[Key, list[_Group]] = {}
        self._at_barriers: list[_Group] = []
        self._at_collectives: list[_Group] = []
        self._asleep: list[_Group] = []
        # A hash of the state at each stall, which is when no lane can run.
        self._stalls: deque[int] = deque(maxlen=256)
        self._unreported = 0

    def run(self, kernel: Routine) -> None:
        """Run the wave, or raise a Fault."""
        wave = self._wave
        frame = _Frame(kernel, Registers(wave, kernel.register_bits), FIRST_LOCAL)
        self._memory.reserve_local(frame.end)
        self._park(frame, kernel.entry, np.flatnonzero(wave.is_live))
        while self._ready or self._wake():
            groups = self._ready.pop(min(self._ready))
            frame, block, lanes = groups[0]
            if len(groups) > 1:
                lanes = np.sort(
                    np.concatenate([g.lanes for g in groups]), kind="stable"
                )
            self._advance(frame, block, self._threads(frame, lanes))
        self._report(self._unreported)

    def _threads(self, frame: _Frame, lanes: Values) -> Threads:
        self._memory.local_end = frame.end
        return Threads(self._wave, frame.registers, frame.start, lanes)

    def _park(self, frame: _Frame, block: Block, lanes: Values) -> None:
        if len(lanes):
            key = (*frame.path, block.order)
            self._ready.setdefault(key, []).append(_Group(frame, block, lanes))

    def _advance(self, frame: _Frame, block: Block, threads: Threads) -> None:
        """Run lanes until they diverge, wait or end, or earlier ones are ready."""
        while True:
            step = None
            try:
                for step in block.steps:
                    step(threads)
                step = None
                self._visited.add(block)
                self._unreported += block.cost * (
                    1 + len(threads.lanes) // _LANES_IN_A_STEP
                )
                if block.steps:
                    threads.changed |= block.writes
                following = self._follow(frame, block, threads)
            except LaneFault as fault:
                site = (
                    block.operations[block.steps.index(step)].site
                    if step
                    else block.site
                )
                raise self._fault(fault, site) from None
            if not following:
                return
            block = following
            if self._ready and min(self._ready) <= (*frame.path, block.order):
                threads.save(block.live)
                return self._park(frame, block, threads.lanes)
            if len(threads) > _MOST_VALUES:
                threads.keep_only(block.live)

    def _follow(self, frame: _Frame, block: Block, threads: Threads) -> Block | None:
        """Run a block's control. Return the next block if all its lanes go there."""
        match block.control:
            case None if block.loop:
                return self._turn(frame, block, block.loop, threads)
            case Jump(choice=choice) if choice:
                return self._branch(frame, block, threads, choice(threads))
            case Collective() as collective:
                return self._meet(frame, block, collective, threads)
            case Wait() as wait:
                return self._arrive(frame, block, wait, threads)
            case Call() as call:
                self._call(frame, block, call, threads)
                return None
            case Leave(ends_thread=ends_thread):
                self._leave(frame, threads, ends_thread)
                return None
        return block.successors[0]

    # Branches and loops

    def _branch(
        self, frame: _Frame, block: Block, threads: Threads, choices: Values
    ) -> Block | None:
        if choices.dtype.kind == "b":
            taken = np.count_nonzero(choices)
            if taken in (0, len(choices)):
                return block.successors[bool(taken)]
            masks = [(block.successors[0], ~choices), (block.successors[1], choices)]
        else:
            choices = threads.each(choices)
            if choices.max() >= len(block.successors):
                lane = int(threads.lanes[choices.argmax()])
                raise LaneFault(
                    BOUNDS, lane, "jumps past the end of a table of branches"
                )
            masks = [(block.successors[i], choices == i) for i in np.unique(choices)]
        threads.save(frozenset[str]().union(*(target.live for target, _ in masks)))
        for target, mask in masks:
            self._park(frame, target, threads.lanes[mask])
        return None

    def _turn(
        self, frame: _Frame, latch: Block, loop: Loop, threads: Threads
    ) -> Block | None:
        """Start a loop's next iteration, unless its lanes should let others run."""
        if self._unreported >= _STEPS_BETWEEN_REPORTS:
            self._report(self._unreported)
            self._unreported = 0
        turns = frame.loops.get(loop) or frame.loops.setdefault(loop, _Turns())
        turns.count += 1
        turns.idle = turns.idle + 1 if turns.version == self._memory.version else 0
        turns.version = self._memory.version
        should_sleep = turns.count % _LONGEST_RUN == 0
        if turns.idle and (loop.polls or turns.idle % _PATIENCE == 0):
            state = _state_of(threads, loop.deciding)
            is_impatient = loop.polls and turns.idle % _PATIENCE == 0
            should_sleep |= state == turns.state or is_impatient
            turns.state = state
        if not should_sleep:
            return latch.successors[0]
        threads.save(latch.live)
        self._asleep.append(_Group(frame, latch, threads.lanes))
        return None

    # Calls

    def _call(self, frame: _Frame, block: Block, call: Call, threads: Threads) -> None:
        addresses = threads.each(call.address(threads))
        threads.save(block.successors[0].live)
        for address in np.unique(addresses).tolist():
            lanes = threads.lanes[addresses == address]
            callee = self._frame_for(frame, block, address, int(lanes[0]))
            callee.occupants += len(lanes)
            function = callee.routine.function
            for passed, parameter in zip(call.arguments, function.params, strict=False):
                target = callee.start + function.variables[parameter.name][1]
                size = min(len(passed), parameter.size)
                self._memory.copy_local(lanes, frame.start + passed.start, target, size)
            self._park(callee, callee.routine.entry, lanes)

    def _frame_for(
        self, caller: _Frame, block: Block, address: int, lane: int
    ) -> _Frame:
        if (key := (block.order, address)) not in caller.callees:
            if not (routine := self._routine_at(address)):
                raise LaneFault(
                    BOUNDS, lane, f"calls {address:#x}, which is not a function"
                )
            if len(caller.path) > 2 * _DEEPEST:
                raise LaneFault(
                    BOUNDS, lane, f"overflows its stack, {_DEEPEST} calls deep"
                )
            registers = Registers(self._wave, routine.register_bits)
            start, path = caller.end + -caller.end % 32, (*caller.path, *key)
            caller.callees[key] = _Frame(routine, registers, start, path, caller, block)
            self._memory.reserve_local(caller.callees[key].end)
        return caller.callees[key]

    def _leave(self, frame: _Frame, threads: Threads, ends_thread: bool) -> None:
        caller, block, lanes = frame.caller, frame.call, threads.lanes
        if ends_thread or not (caller and block):
            self._wave.is_live[lanes] = False
            self._wave.live_count -= len(lanes)
            return
        assert isinstance(block.control, Call)
        function = frame.routine.function
        for wanted, result in zip(
            block.control.results, function.results, strict=False
        ):
            source = frame.start + function.variables[result.name][1]
            size = min(len(wanted), result.size)
            self._memory.copy_local(lanes, source, caller.start + wanted.start, size)
        frame.occupants -= len(lanes)
        if not frame.occupants:
            del caller.callees[frame.path[-2:]]
        self._park(caller, block.successors[0], lanes)

    # Barriers

    def _arrive(
        self, frame: _Frame, block: Block, wait: Wait, threads: Threads
    ) -> Block | None:
        wait.arrive(threads, self._barriers)
        self._release_from_barriers()
        if wait.is_free(threads.lanes, self._barriers).all():
            wait.finish(threads, self._barriers)
            threads.changed |= block.writes
            return block.successors[0]
        threads.save(block.live)
        self._at_barriers.append(_Group(frame, block, threads.lanes))
        self._release_from_barriers()
        return None

    def _release_from_barriers(self) -> None:
        waiting, self._at_barriers = self._at_barriers, []
        for frame, block, lanes in waiting:
            assert isinstance(block.control, Wait)
            is_free = block.control.is_free(lanes, self._barriers)
            if is_free.any():
                threads = Threads(
                    self._wave, frame.registers, frame.start, lanes[is_free]
                )
                block.control.finish(threads, self._barriers)
                self._resume(frame, block, threads)
            if not is_free.all():
                self._at_barriers.append(_Group(frame, block, lanes[~is_free]))

    def _resume(self, frame: _Frame, block: Block, threads: Threads) -> None:
        threads.changed |= block.writes
        threads.save(block.successors[0].live)
        self._park(frame, block.successors[0], threads.lanes)

    # Shuffles, votes and the like

    def _meet(
        self, frame: _Frame, block: Block, collective: Collective, threads: Threads
    ) -> Block | None:
        masks = collective.mask(threads)
        is_ready = self._are_complete(threads.lanes, masks)
        if is_ready is None:
            self._exchange([(collective, threads)])
            threads.changed |= block.writes
            return block.successors[0]
        threads.save(block.live)
        self._at_collectives.append(_Group(frame, block, threads.lanes[~is_ready]))
        self._park(frame, block, threads.lanes[is_ready])
        return None

    def _are_complete(self, lanes: Values, masks: Values) -> Values | None:
        """Return which lanes have all their live partners here, or None if all do."""
        if len(lanes) == self._wave.live_count:
            return None
        is_ready = np.ones(len(lanes), bool)
        while True:  # A lane that must wait may hold up others, so repeat.
            is_missing = self._wave.is_live.copy()
            is_missing[lanes[is_ready]] = False
            missing = bits_of(is_missing.reshape(-1, WARP))[:, 0]
            still_ready = is_ready & (missing[lanes // WARP] & masks == 0)
            if (still_ready == is_ready).all():
                return None if is_ready.all() else is_ready
            is_ready = still_ready

    def _exchange(self, parties: Sequence[tuple[Collective, Threads]]) -> None:
        """Run a collective once, for lanes at one or several matching instructions."""
        collective, threads = parties[0]
        readers = [[each.mask, *each.sources] for each, _ in parties]
        lanes, order = threads.lanes, None
        if len(parties) == 1:
            masks, *sources = (read(threads) for read in readers[0])
        else:
            lanes = np.concatenate([t.lanes for _, t in parties])
            order = np.argsort(lanes)
            lanes = lanes[order]
            rows = [
                [t.each(read(t)) for read in own]
                for own, (_, t) in zip(readers, parties, strict=True)
            ]
            masks, *sources = (
                np.concatenate(c)[order] for c in zip(*rows, strict=True)
            )
        if self._memory.order:
            self._memory.order.meet_in_warps(lanes)
        warps = Warps(self._wave, lanes, masks)
        results = collective.compute(warps, *map(warps.spread, sources))
        for index, result in enumerate(results):
            values = warps.collect(result)
            for each, threads in parties:
                own = (
                    values
                    if order is None
                    else values[lanes.searchsorted(threads.lanes)]
                )
                each.targets[index](threads, own)

    def _release_from_collectives(self) -> None:
        """Release lanes whose partners have ended or are at a matching instruction."""
        kinds: dict[str, list[tuple[_Group, Collective]]] = {}
        for group in self._at_collectives:
            collective = group.block.control
            assert isinstance(collective, Collective)
            kinds.setdefault(collective.opcode, []).append((group, collective))
        self._at_collectives = []
        for waiting in kinds.values():
            every = [(c, self._threads(g.frame, g.lanes)) for g, c in waiting]
            lanes = np.concatenate([threads.lanes for _, threads in every])
            masks = np.concatenate([t.each(c.mask(t)) for c, t in every])
            is_ready = self._are_complete(lanes, masks)
            ready = lanes if is_ready is None else lanes[is_ready]
            parties = []
            for (frame, block, own), collective in waiting:
                goes_on = np.isin(own, ready)
                if not goes_on.all():
                    self._at_collectives.append(_Group(frame, block, own[~goes_on]))
                if goes_on.any():
                    parties.append(
                        (frame, block, collective, self._threads(frame, own[goes_on]))
                    )
            try:
                if parties:
                    self._exchange([party[2:] for party in parties])
            except LaneFault as fault:
                raise self._fault(fault, parties[0][1].site) from None
            for frame, block, _, threads in parties:
                self._resume(frame, block, threads)

    # Stalls

    def _wake(self) -> bool:
        """Make lanes ready, and return False if all have ended. Raise for a hang."""
        self._barriers.settle()
        self._release_from_barriers()
        self._release_from_collectives()
        if self._ready or not self._wave.live_count:
            return bool(self._ready)
        groups = [*self._asleep, *self._at_collectives, *self._at_barriers]
        state = hash((self._memory.version, self._wave.cycles, *self._states(groups)))
        if not self._asleep or state in self._stalls:
            self._hang(groups[0])
        self._stalls.append(state)
        for frame, latch, lanes in self._asleep:
            self._park(frame, latch.successors[0], lanes)
        self._asleep = []
        return True

    def _states(self, groups: Sequence[_Group]) -> Iterator[object]:
        """Yield the state that decides what these lanes will do, apart from memory."""
        for group in groups:
            frame: _Frame | None = group.frame
            block: Block | None = group.block
            while frame and block:
                threads = self._threads(frame, group.lanes)
                yield (
                    frame.path,
                    block,
                    _state_of(threads, frame.routine.deciding_at(block)),
                )
                block, frame = frame.call, frame.caller

    def _hang(self, group: _Group) -> NoReturn:
        _, block, lanes = group
        lane, control = int(lanes[0]), block.control
        action = "spins in a loop that no other thread will end"
        if isinstance(control, Wait):
            action = "waits at a barrier that the other threads never reach"
        elif isinstance(control, Collective):
            mask = control.mask(self._threads(group.frame, lanes[:1]))[0]
            first = lane - lane % WARP
            is_absent = self._wave.is_live[first : first + WARP] & (
                mask >> LANE & 1 != 0
            )
            is_absent[lanes[lanes // WARP == lane // WARP] % WARP] = False
            action = (
                f"waits at {control.opcode} for lane {is_absent.argmax()} of its warp, "
                f"which the mask {mask:#x} names but which never comes"
            )
        site = block.loop.site if block.loop else block.site
        raise self._fault(LaneFault(HANG, lane, action), site)

    def _fault(self, fault: LaneFault, site: Site | None) -> Fault:
        launch = self._wave.launch
        number = self._wave.blocks.start * launch.block_lanes + fault.lane
        culprits = [culprit_of(launch, fault.action, site, number)]
        if fault.earlier:
            culprits.append(culprit_of(launch, *fault.earlier))
        return Fault(fault.kind, str(fault), *culprits, array=fault.array)


def culprit_of(launch: Launch, action: str, site: Site | None, number: int) -> Culprit:
    """Describe the thread that has this number within a launch."""
    block, thread = divmod(number, launch.block_lanes)
    x, y, z = launch.indices(block)
    return Culprit(action, site, unravelled(thread, launch.block), (x, y, z))


def _state_of(threads: Threads, keys: Sequence[str]) -> int:
    values = (threads.each(threads[key]).tobytes() for key in keys)
    return hash((threads.lanes.tobytes(), *values))
