"""A module of PTX with its variables, and the kernels in it."""

import re
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator
from math import prod
from typing import NamedTuple

import numpy as np

from . import instructions  # noqa: F401 (It fills the table.)
from .buffers import (
    FIRST_HELD,
    FIRST_VARIABLE,
    FUNCTIONS,
    GRID_BARRIER,
    PARAMETERS,
    REGION_BITS,
    Argument,
    Buffer,
    Values,
    middle_of,
)
from .faults import Culprit, PtxError, Site, UnsupportedError
from .flow import Block, Routine
from .memory import RANK_SHIFT, Memory, SharedLayout
from .operation import DTYPES
from .parser import Function, Source, Variable, parse_number
from .races import Order
from .scheduler import Scheduler, culprit_of
from .threads import Launch, Reader, Wave

# NumPy is quickest with about this many lanes at once.
_WAVE_LANES = 16_384
# Blocks that wait for one another must be in one wave. Such a wave may be as large as
# what a GPU of 132 multiprocessors holds at once.
MOST_RESIDENT_LANES = 132 * 2048
_WAVE_BYTES = 64 << 20  # the most shared and local memory in a wave
_LARGEST_VARIABLE = 1 << 36
# From compute capability 8.0, a GPU sets this much shared memory aside for each block.
_RESERVED, _RESERVED_BYTES = "%reserved_smem_offset_1", 288

# `name`, `generic(name)+4`, or one byte of either, as in `0xFF00(name)`
_POINTER = re.compile(
    r"(?:(?P<mask>0[xX]\w{1,16})\()?(?P<generic>generic\()?(?P<name>[A-Za-z_$%][\w$]*)\)?"
    r"(?:\s*\+\s*(?P<offset>\d{1,18}))?\)?"
)


_NAME = re.compile(r"(?<![\w.])[A-Za-z_$]")

Variables = dict[tuple[str, int], Values]  # by symbol and size


class Options(NamedTuple):
    """How to run a launch."""

    finds_races: bool = True
    # Repeated to fill shared and local memory. As a float it is large, and not NaN.
    poison: bytes = b"\x7b"
    # A callback that periodically gets the number of finished blocks, and the steps of
    # work so far. It may raise, to end the launch.
    report: Callable[[int, int], None] | None = None
    # Whether to track which bytes of new memory are stored, and which are read before
    # any store.
    tracks_stores: bool = False
    blocks: range | None = None  # Run only these blocks, which must be whole clusters.


class Trace(NamedTuple):
    """What a launch did besides its results."""

    steps: int  # of work
    # If stores are tracked: the first read of unwritten memory in an array (True), and
    # in shared or local memory (False).
    blind_reads: dict[bool, Culprit]


class Module:
    """One loaded copy of a PTX text. Its variables last from launch to launch."""

    def __init__(self, ptx: str, variables: Variables | None = None) -> None:
        """Load PTX.

        Modules that get the same `variables` share each variable whose name and size
        are equal.
        """
        self.source = Source(ptx)
        self._variables = {} if variables is None else variables
        self.buffers: dict[int, Buffer] = {}  # of the variables in use, by region
        self._regions = {
            n: r for r, n in enumerate(self.source.variables, FIRST_VARIABLE)
        }
        self._functions = sorted(self.source.declared)
        self._numbers = {name: number for number, name in enumerate(self._functions)}
        self._kernels: dict[str, Kernel] = {}

    def kernel(self, symbol: str) -> "Kernel":
        """Translate a kernel, and all that it calls.

        Raises UnsupportedError if the emulator lacks one of their instructions.
        """
        if symbol not in self._kernels:
            if symbol not in self.source.kernels():
                raise KeyError(f"the PTX has no kernel {symbol}")
            self._kernels[symbol] = Kernel(self, symbol)
        return self._kernels[symbol]

    def variable(self, symbol: str) -> Buffer:
        """Return the memory of a global or constant variable."""
        region, variable = self._regions[symbol], self.source.variables[symbol]
        if region not in self.buffers:
            if variable.size > _LARGEST_VARIABLE:
                raise PtxError(
                    variable.line, f"{symbol} is larger than any GPU's memory"
                )
            size = max(variable.bits // 8, 1)
            items = new = np.zeros(variable.size // size, f"V{size}")
            # Each PTX text numbers its own literals, so equal names may hold different
            # data. Do not share those, nor a variable whose initialiser has an address.
            is_literal = symbol.startswith(("$", "__unnamed"))
            if not (is_literal or _NAME.search(variable.initialiser)):
                items = self._variables.setdefault((symbol, variable.size), new)
            argument = Argument(readable_name(symbol), items, variable.space != "const")
            # Register the buffer first, since its initialiser may point to it.
            buffer = self.buffers[region] = Buffer(region, [argument])
            if items is new:
                data = b"".join(self._initial_values(variable))[: variable.size]
                buffer.data[: len(data)] = np.frombuffer(data, np.uint8)
        return self.buffers[region]

    def hold(self, buffers: Iterable[Buffer]) -> None:
        """Set the arrays that variables point to, which every launch can reach."""
        for region in [each for each in self.buffers if each >= FIRST_HELD]:
            del self.buffers[region]
        self.buffers |= {each.address >> REGION_BITS: each for each in buffers}

    def function_address(self, name: str) -> int:
        return middle_of(FUNCTIONS) + 16 * self._numbers[name]

    def function_at(self, address: int) -> str | None:
        number, rest = divmod(address - middle_of(FUNCTIONS), 16)
        is_known = not rest and 0 <= number < len(self._functions)
        return self._functions[number] if is_known else None

    def _initial_values(self, variable: Variable) -> Iterator[bytes]:
        size = max(variable.bits // 8, 1)
        dtype = DTYPES.get(variable.type, np.dtype("u1"))
        for item in re.sub(r"[{}\s]", "", variable.initialiser).split(","):
            if not item:
                continue
            number = parse_number(item)
            if number and len(number.raw) == size:
                yield number.raw
            elif number and (dtype.kind == "f" or isinstance(number.value, float)):
                yield np.array(float(number.value), f"f{max(size, 2)}").tobytes()
            else:
                value = int(number.value) if number else self._pointer(item, variable)
                yield (value % 256**size).to_bytes(size, "little")

    def _pointer(self, item: str, variable: Variable) -> int:
        match = _POINTER.fullmatch(item)
        if match and match["name"] in self._numbers:
            address = self.function_address(match["name"])
        elif match and match["name"] in self._regions:
            address = self.variable(match["name"]).address + int(match["offset"] or 0)
        else:
            raise PtxError(
                variable.line, f"`{item[:60]}` cannot initialise {variable.name}"
            )
        mask = int(match["mask"], 16) if match["mask"] else 2**64 - 1
        return (address & mask) // (mask & -mask or 1)


class Kernel:
    """A kernel that is ready to run. It is also the `Linker` for its instructions."""

    def __init__(self, module: Module, symbol: str) -> None:
        self._module, self._source = module, module.source
        self._shared, self._sites = SharedLayout(), list[Site]()
        self.routines: dict[str, Routine] = {}
        self.visited: set[Block] = set()  # the blocks that any launch has run
        entry = self._source.function(symbol)
        self._parameters: dict[str, int] = {}  # their offsets
        self.parameter_size = 0
        for parameter in entry.params:
            offset = self.parameter_size + -self.parameter_size % parameter.align
            self._parameters[parameter.name] = offset
            self.parameter_size = offset + parameter.size
        self._pending: list[str] = []
        self._entry = self.routines[symbol] = Routine(entry, self)
        while self._pending:
            self._routine(self._pending.pop())
        if self._shared.dynamic_start >> RANK_SHIFT - 1:
            raise PtxError(1, f"{symbol} has more shared memory than any GPU")

    def site_of(self, number: int | None) -> Site | None:
        """Return the site of a memory instruction, or the kernel's start for None."""
        if number is not None:
            return self._sites[number]
        return next((each.site for each in self._entry.function.instructions), None)

    @property
    def static_shared(self) -> int:
        """The bytes of shared memory that it declares."""
        return self._shared.static_size

    def run(
        self,
        launch: Launch,
        parameters: bytes,
        buffers: Iterable[Buffer],
        options: Options | None = None,
    ) -> Trace:
        """Run the blocks of a launch, or raise a Fault.

        `parameters` are its packed arguments, which point into `buffers`.
        """
        options, total, order = options or Options(), prod(launch.grid), None
        if options.finds_races:
            order = Order(total, launch.block_lanes, launch.cluster_blocks, self._sites)
        by_region = self._launch_buffers(parameters)
        by_region |= {each.address >> REGION_BITS: each for each in buffers}
        memory = Memory(
            ChainMap(by_region, self._module.buffers),
            self._shared,
            launch.shared,
            order,
            options.poison,
            options.tracks_stores,
        )
        blocks, steps = options.blocks or range(total), 0
        size = self._blocks_in_a_wave(launch, memory)
        for done in range(0, len(blocks), size):

            def report(more: int, done: int = done) -> None:
                nonlocal steps
                steps += more
                if options.report:
                    options.report(done, steps)

            wave = Wave(launch, blocks[done : done + size], memory)
            memory.start_wave(wave.blocks, launch.block_lanes, launch.cluster_blocks)
            if order:
                order.start_wave(
                    wave.blocks.start * launch.block_lanes, len(wave.lanes)
                )
            with np.errstate(all="ignore"):
                Scheduler(wave, self._routine_at, report, self.visited).run(self._entry)
        blind_reads = {
            is_array: culprit_of(launch, action, self._sites[site], thread)
            for is_array, (action, site, thread) in memory.blind_reads.items()
        }
        return Trace(steps, blind_reads)

    def _launch_buffers(self, parameters: bytes) -> dict[int, Buffer]:
        data = np.frombuffer(
            parameters.ljust(self.parameter_size, b"\0"), np.uint8
        ).copy()
        barrier = np.zeros(16, np.uint32)
        return {
            PARAMETERS: Buffer.of_bytes(PARAMETERS, "its parameters", data, False),
            GRID_BARRIER: Buffer.of_bytes(
                GRID_BARRIER, "the grid's barrier", barrier, True
            ),
        }

    def _blocks_in_a_wave(self, launch: Launch, memory: Memory) -> int:
        if launch.is_cooperative:
            return prod(launch.grid)
        blocks = (block for each in self.routines.values() for block in each.blocks)
        if any(block.loop and block.loop.polls_for_others for block in blocks):
            count = MOST_RESIDENT_LANES // launch.block_lanes
        else:
            count = _WAVE_LANES // launch.block_lanes
        each = memory.shared_size + self._entry.function.frame_size * launch.block_lanes
        count = min(count, _WAVE_BYTES // max(each, 1))
        return max(count - count % launch.cluster_blocks, launch.cluster_blocks)

    def _routine(self, name: str) -> Routine:
        if name not in self.routines:
            self.routines[name] = Routine(self._source.function(name), self)
        return self.routines[name]

    def _routine_at(self, address: int) -> Routine | None:
        """Return the function at an address, translating it if it is new."""
        if not (name := self._module.function_at(address)):
            return None
        if not self.defines(name):
            raise UnsupportedError(f"the function {name}")
        shared = self._shared.static_size
        routine = self._routine(name)
        if self._shared.static_size != shared:
            raise UnsupportedError(
                f"the shared memory of {name}, called through a pointer,"
            )
        return routine

    # The protocol `Linker`

    def defines(self, name: str) -> bool:
        return self._source.defines(name)

    def number_of(self, site: Site) -> int:
        self._sites.append(site)
        return len(self._sites) - 1

    def address_of(self, function: Function, name: str) -> Reader | None:
        variable, offset = function.variables.get(
            name, (self._source.variables.get(name), 0)
        )
        if function.is_kernel and name in self._parameters:
            return _constant(middle_of(PARAMETERS) + self._parameters[name])
        if name == _RESERVED:
            self._shared.add(name, "memory of cooperative groups", _RESERVED_BYTES, 0)
            return _constant(self._shared.variables[name][1].start)
        if name in self._source.declared and not variable:
            # A kernel's address can be taken too, but only to launch it.
            if self.defines(name) and name not in self._source.kernels():
                self._pending.append(name)
            return _constant(self._module.function_address(name))
        if not variable:
            return None
        if variable.space == "shared":
            return self._shared_address(variable)
        if variable.space in ("local", "param"):
            return lambda threads: np.array([threads.frame_start + offset], np.uint64)
        return _constant(self._module.variable(name).address)

    def _shared_address(self, variable: Variable) -> Reader:
        name, layout = variable.name, self._shared
        layout.add(name, readable_name(name), variable.size, variable.align)
        if variable.size:
            return _constant(layout.variables[name][1].start)
        return lambda threads: np.array([layout.dynamic_start], np.uint64)


def _constant(address: int) -> Reader:
    values = np.array([address], np.uint64)
    return lambda threads: values


def readable_name(symbol: str) -> str:
    """Return a variable's own name in C++, without its function or namespace."""
    symbol = symbol.partition("@")[0]
    if not symbol.startswith("_Z"):
        return symbol
    # The name is the last identifier, which follows its length. A trailing number may
    # distinguish variables of the same name.
    bare = re.sub(r"(?:E|_\d|__\d+_)$", "", symbol)
    for each in symbol, bare:
        for match in reversed(list(re.finditer(r"\d(?=[A-Za-z_])", each))):
            name = each[match.end() :]
            if each[: match.end()].endswith(str(len(name))):
                return name
    return symbol
