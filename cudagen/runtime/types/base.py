"""What every C++ type can do."""

from __future__ import annotations

import struct
from abc import abstractmethod
from collections.abc import Callable, Container, Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from ..arrays.array import Array

# How closely a value matches a type that accepts it. A family prefers the closest.
WIDENED, ACCEPTED, SAME_KIND, EXACT = range(-1, 3)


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


class Score(NamedTuple):
    """How closely arguments match an overload. Its arrays count first."""

    arrays: int = 0
    scalars: int = 0


class Numbers(NamedTuple):
    each: CType
    paired: bool = False  # as the parts of complex numbers


class Field(NamedTuple):
    name: str
    ctype: CType
    offset: int


class CType:
    holds_pointers = False
    checks: Sequence[Check] = ()  # of a value that has been read as a number or array
    dtype: str | None = None  # of a number, or of what a pointer points to
    stores: str | None = None  # the dtype whose bits a pointer points to
    like: CType | None = None  # the simpler type that a struct stands for

    def __init__(self, name: str, code: str) -> None:
        self.name = name  # as the source spells it
        self.code = code  # the struct module's format for what `convert` returns
        self.size = struct.calcsize("<" + code)

    @abstractmethod
    def convert(self, value: Any, arrays: list[Array]) -> int | float | bytes:
        """Check a value, or raise a Refusal. Arrays in it are added to `arrays`."""

    def encode(self, value: Any, arrays: list[Array]) -> bytes:
        return struct.pack("<" + self.code, self.convert(value, arrays))

    def decode(self, data: bytes) -> Any:
        return struct.unpack("<" + self.code, data)[0]

    def closeness(self, value: Any) -> int:
        return ACCEPTED

    @property
    def identity(self) -> Hashable:
        """Equal for two types if bytes packed for one mean the same to the other."""
        return self.code

    @property
    def numbers(self) -> Numbers | None:
        """What it is made of, if that is one kind of number with no gaps."""
        return None

    def part(self, index: int) -> tuple[str, CType, int]:
        """A field or item: how a message steps to it, its type and its offset."""
        raise NotImplementedError

    def hides(self, value: Any) -> bool:
        """Return whether a value lies on a device, so that the host cannot read it."""
        return False

    def for_value(self, value: Any) -> CType:
        """The type whose rules apply to this value."""
        return self


# MERGED: A check is data: a fact about a number, an array or a launch, and its allowed values.
# MERGED:
# MERGED: The slow path follows checks here. The Python plan turns them into source, and the C
# MERGED: plan into bounds. A plan that cannot learn one of the facts is not made.
YES, NO = range(1, 2), range(1)


class Check(NamedTuple):
    fact: str  # an attribute of the subject
    allowed: Container[Any]  # Plans follow only ranges, and what a dtype settles.
    refusal: Callable[[Any], Exception]  # of the subject


def enforce(checks: Iterable[Check], subject: object) -> None:
    for check in checks:
        if getattr(subject, check.fact) not in check.allowed:
            raise check.refusal(subject)
