"""What every C++ type can do."""

import struct
from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

from ..arrays.array import Array

# How closely a value matches a type that accepts it. A family prefers the closest.
ACCEPTED, SAME_KIND, EXACT = range(3)


class CType(ABC):
    holds_pointers = False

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

    def layout(self) -> Hashable:
        """Equal for two types if bytes packed for one mean the same to the other."""
        return self.code

    def for_value(self, value: Any) -> "CType":
        """The type whose rules apply to this value."""
        return self
