"""Writes the straight-line Python that replays a plan, and the arithmetic within it.

The text holds only cudagen's own fragments, and integers. Whatever comes from a kernel
or a caller, even a name, reaches the code as a global variable.

Python's integers never overflow, but a contract's have 64 bits. So each integer carries
the bounds that it is known to lie in, and is tested only if those allow an overflow.
"""

import struct
from collections.abc import Callable, Iterable, Sequence
from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

from ..contracts import tracer
from ..contracts.tracer import LEAST, MOST, OPERATIONS
from .specs import ProgramSpec

_COMPARISONS = "<", "<=", "==", "!="
# The operations that are written out. Any other is a call of `tracer.compute`.
_ON_FLOATS = "+", "-", "*", "/"
_ON_INTEGERS = {
    "+": "{0} + {1}",
    "-": "{0} - {1}",
    "*": "{0} * {1}",
    "min": "{1} if {1} < {0} else {0}",
    "max": "{1} if {1} > {0} else {0}",
}
_ON_A_POSITIVE_DIVISOR = {
    "/": "{0} // {1} if {0} >= 0 else -(-{0} // {1})",
    "//": "{0} // {1}",
    "%": "{0} % {1}",
    "cdiv": "({0} - 1) // {1} + 1",
}
# The second operand for which an operation returns its first unchanged.
_NEUTRAL = {"+": 0, "-": 0, "*": 1, "/": 1, "//": 1, "cdiv": 1}

_bits_of = struct.Struct("d").pack


class Number(NamedTuple):
    """An expression that needs no brackets. If it is an integer, it has bounds."""

    text: str
    low: int = LEAST
    high: int = MOST
    is_bool: bool = False

    @classmethod
    def of(cls, value: int) -> "Number":
        """Return the literal for an integer."""
        return cls(f"({value:d})" if value < 0 else f"{value:d}", value, value)

    @classmethod
    def truth(cls, condition: str) -> "Number":
        """Return a condition as the number 0 or 1."""
        return cls(f"({condition})", 0, 1, is_bool=True)

    def equals(self, value: int | None) -> bool:
        """Return whether it has this value in every replay."""
        return self.low == self.high == value


class Source:
    """The body of one function, which is written from top to bottom.

    A condition or a value that is asked for twice is written once. So a call and its
    launch can each check an array in full, and the array is still read only once.
    """

    def __init__(self, give_up: str) -> None:
        """Start a body, which runs the statement `give_up` if a condition fails."""
        self._give_up = give_up
        self._lines: list[str] = []
        self._globals: dict[str, Any] = {}
        self._constants: dict[int, str] = {}  # the name of each global, by its `id`
        self._locals: dict[str, str] = {}  # the name of each expression
        self._holding: set[str] = set()
        self._serial = 0

    def name(self, prefix: str = "v") -> str:
        """Return a name that is not in use."""
        self._serial += 1
        return f"{prefix}{self._serial}"

    def constant(self, value: object) -> str:
        """Return the name of a global variable that holds `value`."""
        if id(value) not in self._constants:
            name = self._constants[id(value)] = self.name("c")
            self._globals[name] = value
        return self._constants[id(value)]

    def call(self, function: object, *arguments: str) -> str:
        """Return the expression that calls a function."""
        return f"{self.constant(function)}({', '.join(arguments)})"

    def add(self, *lines: str) -> None:
        """Add statements."""
        self._lines += lines

    def assign(self, expression: str) -> str:
        """Evaluate an expression here, and return the name of its value."""
        name = self.name()
        self.add(f"{name} = {expression}")
        return name

    def let(self, expression: str) -> str:
        """Like `assign`, but reuse the value if it has been evaluated before."""
        if expression not in self._locals:
            self._locals[expression] = self.assign(expression)
        return self._locals[expression]

    def unpack(self, expression: str, count: int) -> list[str]:
        """Unpack a sequence into `count` names. Any other length raises in a replay."""
        names = [self.name() for _ in range(count)]
        self.add(f"{tuple_of(names)} = {expression}")
        return names

    def assume(self, condition: str) -> None:
        """Note that a condition holds, so that it is never tested."""
        self._holding.add(condition)

    def require(self, condition: str) -> None:
        """Give up unless a condition holds."""
        if condition not in self._holding:
            self.assume(condition)
            self.add(f"if not ({condition}): {self._give_up}")

    def within(self, number: Number, low: int, high: int) -> Number:
        """Give up unless `low <= number <= high`, and return it with those bounds."""
        low, high, text = max(low, number.low), min(high, number.high), number.text
        narrowed = number._replace(low=low, high=high)
        if narrowed == number:
            return number
        if low == high and number.is_bool:
            self.require(text if low else f"not {text}")
        elif low == high:
            self.require(f"{text} == {low:d}")
        else:
            above = f"{low:d} <= " if low > number.low else ""
            below = f" <= {high:d}" if high < number.high else ""
            self.require(f"{above}{text}{below}")
        return narrowed

    def take(self, depth: int) -> str:
        """Remove the statements so far, and return them indented to `depth` levels."""
        lines, self._lines = self._lines or ["pass"], []
        return "\n".join("    " * depth + line for line in lines)

    def define(self, text: str, **names: object) -> Callable[..., Any]:
        """Run the definition of `replay`, and return it. Its `__doc__` is its text."""
        namespace: dict[str, Any] = self._globals | names
        exec(compile(text, "<cudagen plan>", "exec"), namespace)
        replay: Callable[..., Any] = namespace["replay"]
        replay.__doc__ = text
        return replay


def tuple_of(items: Iterable[str]) -> str:
    """Return the expression for a tuple."""
    return f"({''.join(f'{item}, ' for item in items)})"


class Registers(dict[int, Number]):
    """A program's registers, as expressions. In C, `program.h` does this job."""

    def __init__(self, source: Source, program: ProgramSpec) -> None:
        self._source, self._initial = source, program.registers

    def __missing__(self, register: int) -> Number:
        value = self._initial[register]
        if isinstance(value, float):
            return Number(self._source.constant(value))
        if not LEAST <= value <= MOST:
            raise OverflowError("a constant overflows 64 bits")
        return Number.of(value)

    def run(self, name: str, target: int, a: int, b: int) -> None:
        """Write one instruction, other than a load or a store."""
        if name == "guard":
            self._guard(self[a], self._initial[b])
        elif name == "nearest":
            self[target] = self._nearest(self._initial[a:])
        elif name == "float":
            self[target] = Number(self._source.let(f"float({self[a].text})"))
        elif name.startswith("float "):
            self[target] = _on_floats(self._source, name[6:], self[a], self[b])
        else:
            self[target] = on_integers(self._source, name, self[a], self[b])

    def _guard(self, number: Number, expected: float) -> None:
        source = self._source
        if isinstance(expected, float):  # Only the bits tell -0.0 from 0.0.
            bits = source.constant(_bits_of(expected))
            source.require(f"{source.call(_bits_of, number.text)} == {bits}")
        else:
            source.within(number, expected, expected)

    def _nearest(self, table: Sequence[Any]) -> Number:
        """Search a table that `tracer.nearest` has laid out, and remember results."""
        row_count, size_count = table[:2]
        first, width = 2 + size_count, 2 + size_count
        rows = [table[first + i * width :][:width] for i in range(row_count)]
        search = lru_cache(1024)(lambda *sizes: tracer.nearest(sizes, rows))
        sizes = (self[register].text for register in table[2:first])
        return Number(self._source.let(self._source.call(search, *sizes)))


def as_int(source: Source, number: Number) -> Number:
    """Return a number whose value is never a `bool`."""
    if not number.is_bool:
        return number
    return Number(source.let(f"+{number.text}"), number.low, number.high)


def on_integers(source: Source, name: str, a: Number, b: Number) -> Number:
    """Write an operation on integers, which gives up if it overflows 64 bits."""
    if name in _COMPARISONS:
        return _compared(name, a, b)
    a, b = as_int(source, a), as_int(source, b)
    if name in ("+", "*") and a.equals(_NEUTRAL[name]):
        return b
    if b.equals(_NEUTRAL.get(name)):
        return a
    form = _ON_INTEGERS.get(name) or (b.low > 0 and _ON_A_POSITIVE_DIVISOR.get(name))
    if not form:
        return _computed(source, name, a, b)
    results = [0, b.high - 1] if name == "%" else _at_the_bounds(name, a, b)
    low, high = min(results), max(results)
    is_constant = low == high
    text = f"({low:d})" if is_constant else source.let(form.format(a.text, b.text))
    return source.within(Number(text, low, high), LEAST, MOST)


def _at_the_bounds(name: str, a: Number, b: Number) -> list[int]:
    """Apply an operation to each pairing of the bounds of `a` and `b`.

    If it is monotonic in both operands, its least and greatest results are among these.
    """
    pairs = product((a.low, a.high), (b.low, b.high))
    return [OPERATIONS[name](*pair) for pair in pairs]


def _compared(name: str, a: Number, b: Number) -> Number:
    are_apart = a.high < b.low or b.high < a.low
    if name in ("<", "<=") or are_apart or (a.equals(a.low) and b.equals(b.low)):
        outcomes = set(_at_the_bounds(name, a, b))
        if len(outcomes) == 1:
            return Number.of(int(outcomes.pop()))
    return Number.truth(f"{a.text} {name} {b.text}")


def _on_floats(source: Source, name: str, a: Number, b: Number) -> Number:
    if name in _COMPARISONS:
        return Number.truth(f"{a.text} {name} {b.text}")
    if name in _ON_FLOATS:
        return Number(source.let(f"{a.text} {name} {b.text}"))
    return _computed(source, name, a, b)


def _computed(source: Source, name: str, a: Number, b: Number) -> Number:
    if name not in OPERATIONS:
        raise NotImplementedError(f"the operation {name}")
    call = source.call(tracer.compute, source.constant(name), a.text, b.text)
    return Number(source.let(call))
