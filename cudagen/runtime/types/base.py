"""`CType`, the interface of every C++ type, and `Check`, a rule for its values."""

import struct
from abc import abstractmethod
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from ..arrays.array import Array

# How closely a value matches a type that accepts it, from worst to best.
WIDENED, ACCEPTED, SAME_KIND, EXACT = range(-1, 3)

# The `Check.allowed` for a fact that must be true, and for one that must be false
YES, NO = range(1, 2), range(1)


class Check(NamedTuple):
    """A rule as data: one fact about a number, array or launch, and its allowed values.

    The slow path runs checks with `enforce`. A plan turns the same checks into bounds.
    No plan is made if one of the facts is beyond what a plan can read.
    """

    fact: str  # an attribute of the subject
    # Plans need a range here, unless the dtype alone decides the fact.
    allowed: Container[Any]
    refusal: Callable[[Any], Exception]  # makes the error, given the subject


def enforce(checks: Iterable[Check], subject: object) -> None:
    """Raise the refusal of the first check that `subject` fails."""
    for check in checks:
        if getattr(subject, check.fact) not in check.allowed:
            raise check.refusal(subject)


class Score(NamedTuple):
    """How closely arguments match an overload. Its arrays count first."""

    arrays: int = 0
    scalars: int = 0


class Numbers(NamedTuple):
    """The one type of number that a vector, array or struct is made of."""

    each: "CType"
    paired: bool = False  # They are the real and imaginary parts of complex numbers.


class Field(NamedTuple):
    """A parameter, a struct's field or an array's item, at its offset in bytes."""

    name: str
    ctype: "CType"
    offset: int


class CType:
    """A C++ type, which checks Python values and converts them to its bytes."""

    holds_pointers = False
    checks: Sequence[Check] = ()  # for a value, once it is read as a number or array
    dtype: str | None = None  # of a number, or of what a pointer points to
    # For a pointer to packed or raw bits, the dtype of those bits.
    stores: str | None = None
    like: "CType | None" = None  # the simpler type that a struct stands for

    def __init__(self, name: str, code: str) -> None:
        self.name = name  # as the source spells it
        self.code = code  # the struct module's format for what `convert` returns
        self.size = struct.calcsize("<" + code)

    @abstractmethod
    def convert(self, value: Any, arrays: list[Array]) -> int | float | bytes:
        """Return a value as `code` packs it, or raise a Refusal.

        Each array that is found in the value is added to `arrays`.
        """

    def encode(self, value: Any, arrays: list[Array]) -> bytes:
        """Convert a value with `convert`, and pack the result."""
        return struct.pack("<" + self.code, self.convert(value, arrays))

    def decode(self, data: bytes) -> Any:
        """Return the Python value of bytes that were read from a device."""
        return struct.unpack("<" + self.code, data)[0]

    def closeness(self, value: Any) -> int:
        """Rate how well a value matches this type, for ranking overloads."""
        return ACCEPTED

    @property
    def identity(self) -> Hashable:
        """A key that two types share if they interpret bytes in the same way."""
        return self.code

    @property
    def numbers(self) -> Numbers | None:
        """What the type is made of, if that is one kind of number with no padding."""
        return None

    def part(self, index: int) -> Field:
        """Return a field or item, named as a message spells it: `.x` or `[2]`."""
        raise NotImplementedError

    def hides(self, value: Any) -> bool:
        """Return whether a value lies on a device, so that the host cannot read it."""
        return False

    def for_value(self, value: Any) -> "CType":
        """Return the type whose rules apply to a value, which is usually this one."""
        return self


def fitting_dtypes(dtype: str) -> frozenset[str]:
    """Return the dtypes that a contract may state for a pointer to `dtype`."""
    if dtype == "bool":
        return frozenset({"bool", "int8", "uint8"})
    if dtype.startswith(("int", "uint")):
        signed = dtype.removeprefix("u")
        return frozenset({signed, f"u{signed}"})
    return frozenset({dtype})


def launch_dtypes(dtype: str) -> frozenset[str]:
    """Return the dtypes that a launch takes for a pointer to `dtype`.

    torch has few unsigned operations, so a signed array may stand for an unsigned one.
    """
    return frozenset({dtype}) if dtype.startswith("int") else fitting_dtypes(dtype)
