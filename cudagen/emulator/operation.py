"""Turns a parsed instruction into a function, by a table of what each opcode does.

To add an instruction, write a function in `instructions/` that takes an `Operation`:

    @instruction("popc")
    def _count_ones(op: Operation) -> Step:
        return op.compute(np.bitwise_count, "u32", op.type)

It runs once, when a kernel is first used, and must `take` every modifier that it
implements. Any modifier that is left over makes the instruction unsupported.
"""

import re
import struct
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, Protocol

import numpy as np

from .buffers import Values
from .controls import Control
from .faults import PtxError, Site, UnsupportedError
from .memory import GENERIC, Access
from .parser import (
    SINK,
    Address,
    Function,
    Group,
    Instruction,
    Number,
    Operand,
    Register,
    Symbol,
)
from .threads import SPECIAL_REGISTERS, Reader, Step, Threads, Writer, raw_dtype

# What each of PTX's types is read as. Floats narrower than 32 bits stay raw.
DTYPES: dict[str, np.dtype[Any]] = {
    "pred": np.dtype(bool),
    **{
        f"{kind}{8 * size}": np.dtype(f"u{size}")
        for kind in "bu"
        for size in (1, 2, 4, 8)
    },
    **{f"s{8 * size}": np.dtype(f"i{size}") for size in (1, 2, 4, 8)},
    "f32": np.dtype("f4"),
    "f64": np.dtype("f8"),
    **dict.fromkeys(["f16", "bf16", "e4m3x2", "e5m2x2"], np.dtype("u2")),
    **dict.fromkeys(["f16x2", "bf16x2", "s16x2", "u16x2", "tf32"], np.dtype("u4")),
}
_NARROW_TYPES = "e4m3", "e5m2", "s4", "u4", "s2", "u2", "b1"  # only ever packed
_CLOCKS = {"%clock": 32, "%clock64": 64, "%globaltimer": 64, "%globaltimer_lo": 32}
_CYCLES_PER_READING = 10_000  # So that a loop which waits for the clock soon ends.
_SPACES = {
    "global": "global",
    "const": "global",
    "local": "local",
    **dict.fromkeys(["shared", "shared::cta", "shared::cluster"], "shared"),
}

Builder = Callable[["Operation"], Step | Control]
INSTRUCTIONS: dict[str, Builder] = {}


def instruction(*names: str) -> Callable[[Builder], Builder]:
    """Register a function in the table, for opcodes that start with these names."""

    def enter(builder: Builder) -> Builder:
        INSTRUCTIONS.update(dict.fromkeys(names, builder))
        return builder

    return enter


class Linker(Protocol):
    """What an instruction needs from the kernel that it is a part of."""

    def address_of(self, function: Function, name: str) -> Reader | None:
        """Return a reader of a symbol's address, or None for an unknown symbol."""

    def defines(self, name: str) -> bool:
        """Return whether the module has a function's body."""

    def number_of(self, site: Site) -> int:
        """Give a memory instruction a number."""


class Operation:
    """One instruction: its modifiers, and readers and writers for its operands."""

    def __init__(self, parsed: Instruction, function: Function, linker: Linker) -> None:
        self.parsed, self.function, self.linker = parsed, function, linker
        self.operands, self.site = parsed.operands, parsed.site
        words = parsed.opcode.split(".")
        lengths = range(len(words), 0, -1)
        length = next((n for n in lengths if ".".join(words[:n]) in INSTRUCTIONS), 0)
        if not length:
            self.refuse()
        self.name, rest = ".".join(words[:length]), words[length:]
        self.types = [word for word in rest if word in DTYPES or word in _NARROW_TYPES]
        self._modifiers = [word for word in rest if word not in self.types]
        # The registers that it reads and writes, each with its width in bits.
        self.reads: dict[str, int] = {}
        self.writes: dict[str, int] = {}
        self.is_pure = True  # It only computes registers from registers.
        # It can observe what other threads do, so a loop may wait on it.
        self.polls = False

    def build(self) -> Step | Control:
        try:
            built = INSTRUCTIONS[self.name](self)
        except LookupError:  # Its types are not among those that the builder lists.
            self.refuse()
        if self._modifiers:
            self.refuse()
        self.is_pure &= callable(built)
        return built

    def refuse(self) -> NoReturn:
        raise UnsupportedError(self.parsed.opcode)

    def malformed(self, problem: str) -> NoReturn:
        raise PtxError(self.site.line, f"{self.parsed.opcode} {problem}")

    # Modifiers

    @property
    def type(self) -> str:
        """Its last type, which is that of its sources."""
        if not self.types:
            self.malformed("lacks a type")
        return self.types[-1]

    def take(self, *options: str) -> str | None:
        """Return the first of these modifiers that is present, marking it handled."""
        for index, word in enumerate(self._modifiers):
            if word in options:
                return self._modifiers.pop(index)
        return None

    def need(self, *options: str) -> str:
        """Take one of these modifiers, or refuse the instruction if it has none."""
        return self.take(*options) or self.refuse()

    def ignore(self, *prefixes: str) -> None:
        """Take modifiers that change no result, such as hints for caches."""
        self._modifiers = [m for m in self._modifiers if not m.startswith(prefixes)]

    def space(self) -> str:
        """Take the modifier that names its kind of memory."""
        return _SPACES.get(self.take(*_SPACES) or "", GENERIC)

    def access(
        self, space: str, size: int, count: int = 1, is_strong: bool = False
    ) -> Access:
        """Describe what it does to memory."""
        self.is_pure, self.polls = False, self.polls or is_strong
        return Access(space, size, count, self.linker.number_of(self.site), is_strong)

    # Operands

    def operand(self, which: int | Operand) -> Operand:
        if not isinstance(which, int):
            return which
        if which >= len(self.operands):
            self.malformed("has too few operands")
        return self.operands[which]

    def items(self, which: int, count: int | None = None) -> Sequence[Operand]:
        """Return the operands within braces, or the one that stands alone."""
        operand = self.operand(which)
        items = operand.items if isinstance(operand, Group) else [operand]
        if count is not None and len(items) != count:
            self.malformed(f"needs {count} items in operand {which + 1}")
        return items

    def integer(self, which: int) -> int:
        """Return an operand that must be a literal."""
        operand = self.operand(which)
        if not (isinstance(operand, Number) and isinstance(operand.value, int)):
            self.malformed(f"needs an integer as operand {which + 1}")
        return operand.value

    def source(self, which: int | Operand, type: str) -> Reader:
        """Return a function that reads an operand as an array of `type`."""
        operand, dtype = self.operand(which), DTYPES[type]
        match operand:
            case Number():
                constant = self._constant(operand, dtype)
                return lambda threads: constant
            case Register(key, bits, is_negated):
                if (bits == 1) != (type == "pred"):
                    self.malformed(f"cannot read {key} as .{type}")
                if bits > 64:
                    self.refuse()
                self.reads[key] = bits
                return _register_reader(key, bits, dtype, is_negated)
            case Symbol(name) if name in SPECIAL_REGISTERS:
                return self.source(Register(name, SPECIAL_REGISTERS[name][0]), type)
            case Symbol(name):
                return _converted(self._symbol(name), dtype)
            case Address():
                return _converted(self.address(operand), dtype)
        self.malformed("has a list where one value belongs")

    def address(self, which: int | Operand) -> Reader:
        """Return a function that reads an operand in brackets, as uint64."""
        operand = self.operand(which)
        if not isinstance(operand, Address):
            self.malformed("needs an address in brackets")
        base = self.source(operand.base, "u64")
        offset = np.uint64(operand.offset % 2**64)
        return (lambda threads: base(threads) + offset) if offset else base

    def target(self, which: int | Operand, type: str) -> Writer:
        """Return a writer of an operand, which extends values to fit its register."""
        operand, dtype = self.operand(which), DTYPES[type]
        if operand == SINK:
            return lambda threads, values: None
        if not isinstance(operand, Register) or (operand.bits == 1) != (type == "pred"):
            self.malformed(f"cannot write .{type} to its first operand")
        if operand.bits > 64:
            self.refuse()
        key, raw = operand.key, raw_dtype(operand.bits)
        self.writes[key] = operand.bits

        def write(threads: Threads, values: Values) -> None:
            values = values if values.dtype is dtype else values.astype(dtype)
            threads[key] = values if dtype is raw else reinterpret(values, raw)

        return write

    def compute(
        self, function: Callable[..., Values], result: str | None = None, *sources: str
    ) -> Step:
        """Return a step that sets the first operand to a function of the others.

        Each has the instruction's own type, unless `result` or `sources` give another.
        """
        sources = sources or (self.type,) * _parameter_count(function)
        if len(self.operands) != len(sources) + 1:
            self.malformed(f"takes {len(sources) + 1} operands")
        readers = [self.source(index, each) for index, each in enumerate(sources, 1)]
        write = self.target(0, result or self.type)
        if len(readers) == 2:  # This is the commonest case, so avoid building a list.
            a, b = readers
            return lambda threads: write(threads, function(a(threads), b(threads)))
        return lambda threads: write(
            threads, function(*[read(threads) for read in readers])
        )

    def _constant(self, number: Number, dtype: np.dtype[Any]) -> Values:
        value, raw = number
        if len(raw) == dtype.itemsize:  # Keep the exact bits, even a NaN's payload.
            return np.frombuffer(raw, dtype)
        if dtype.kind in "fb":
            with np.errstate(over="ignore"):
                return np.array([float(value)]).astype(dtype)
        if isinstance(value, float):
            if dtype.itemsize < 4:
                self.malformed(f"cannot take {value} in {8 * dtype.itemsize} bits")
            return (
                np.frombuffer(struct.pack("<d", value), "f8")
                .astype(f"f{dtype.itemsize}")
                .view(dtype)
            )
        return np.array([value % 2**64], np.uint64).astype(dtype)

    def _symbol(self, name: str) -> Reader:
        if read := self._clock(name) or self.linker.address_of(self.function, name):
            return read
        # Assume that a long name is a special register, since compilers give short
        # names to ordinary registers.
        if re.match(r"%[a-z_]{5}", name):
            raise UnsupportedError(f"the register {name}")
        self.malformed(f"uses {name}, which is not declared")

    def _clock(self, name: str) -> Reader | None:
        def read(threads: Threads) -> Values:
            threads.wave.cycles += _CYCLES_PER_READING
            return np.array([threads.wave.cycles], np.uint64)

        self.polls |= name in _CLOCKS
        return read if name in _CLOCKS else None


def reinterpret(values: Values, dtype: np.dtype[Any]) -> Values:
    """Return the same bits as another dtype, cut short or extended to its size."""
    if values.dtype.itemsize == dtype.itemsize:
        return values.view(dtype)
    if values.dtype.kind == "f":
        values = values.view(f"u{values.dtype.itemsize}")
    return values.astype(f"u{dtype.itemsize}").view(dtype)


def bits_in(type: str) -> int:
    return 8 * DTYPES[type].itemsize


def unpacked(values: Values, dtype: str | np.dtype[Any]) -> Values:
    """Split each lane's value into narrower ones along a new axis, lowest first."""
    return np.ascontiguousarray(values)[..., None].view(dtype)


def packed(parts: Values) -> Values:
    """Undo `unpacked`."""
    size = parts.dtype.itemsize * parts.shape[-1]
    return np.ascontiguousarray(parts).view(f"u{size}")[..., 0]


def _converted(read: Reader, dtype: np.dtype[Any]) -> Reader:
    return lambda threads: reinterpret(read(threads), dtype)


def _register_reader(
    key: str, bits: int, dtype: np.dtype[Any], is_negated: bool
) -> Reader:
    if is_negated:
        return lambda threads: ~threads[key]
    if dtype == raw_dtype(bits):
        return lambda threads: threads[key]
    if 8 * dtype.itemsize == bits:
        return lambda threads: threads[key].view(dtype)
    return lambda threads: reinterpret(threads[key], dtype)


def _parameter_count(function: Callable[..., Values]) -> int:
    return (
        function.nin
        if isinstance(function, np.ufunc)
        else function.__code__.co_argcount
    )
