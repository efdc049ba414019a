"""A kernel's parameters: binding a call to them, checking it and packing it."""

from __future__ import annotations

import struct
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from ..arrays.array import Array
from ..common.errors import Refusal, counted, suggest
from ..common.frozen import frozen
from ..common.tuples import NamedTuple
from .base import Field


@frozen("signature.Param")
class Param(NamedTuple):
    name: str
    ctype: str


def by_device(arrays: list[Array]) -> dict[int, Array]:
    """The first array of each device. Memory that every device reaches has none."""
    found: dict[int, Array] = {}
    for array in arrays:
        if array.device is not None:
            found.setdefault(array.device, array)
    return found


class Signature:
    def __init__(
        self, title: str, fields: list[Field], renamed: Mapping[str, str], size: int = 0
    ) -> None:
        """`size` is the least that its layout has, with any padding at the end."""
        self._renamed = renamed
        self.title = title  # how messages name the kernel
        self.fields = fields
        self._converters = [field.ctype.convert for field in fields]
        layout, end = "<", 0
        for _, ctype, offset in fields:
            layout += f"{offset - end}x{ctype.code}"
            end = offset + ctype.size
        self.layout = struct.Struct(f"{layout}{max(size - end, 0)}x")

    @cached_property
    def params(self) -> tuple[Param, ...]:
        return tuple(Param(field.name, field.ctype.name) for field in self.fields)

    def __str__(self) -> str:
        return f"({', '.join(f'{ctype} {name}' for name, ctype in self.params)})"

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """The arguments in the order of the parameters."""
        if not kwargs and len(args) == len(self.fields):
            return args
        names = [field.name for field in self.fields]
        spelled = {self._renamed.get(name, name): v for name, v in kwargs.items()}
        kwargs = spelled if len(spelled) == len(kwargs) else kwargs
        given, rest = names[: len(args)], names[len(args) :]
        takes = f"takes {counted(len(names), 'argument')}"
        if len(args) > len(names):
            problem = f"{takes} but got {len(args)}"
        elif unknown := [name for name in kwargs if name not in names]:
            problem = f"has no parameter {unknown[0]}{suggest(unknown[0], names)}"
        elif twice := [name for name in kwargs if name in given]:
            problem = f"got {twice[0]} both by position and by name"
        elif missing := [name for name in rest if name not in kwargs]:
            problem = (
                f"{takes} but got {len(args) + len(kwargs)}; "
                f"missing {', '.join(missing)}"
            )
        else:
            return (*args, *(kwargs[name] for name in rest))
        raise TypeError(f"{self.title}{self} {problem}")

    def check(self, args: tuple[Any, ...], arrays: list[Array]) -> list[Any]:
        """Values for `layout`. The arrays among the arguments are added to `arrays`."""
        values: list[Any] = []
        try:
            for convert, value in zip(self._converters, args):  # noqa: B905 (bound)
                values.append(convert(value, arrays))
        except Refusal as refusal:
            name, ctype = self.params[len(values)]
            raise refusal.within(name, ctype).error(self.title) from None
        return values

    def refuse_two_devices(self, args: tuple[Any, ...], arrays: list[Array]) -> None:
        if len(found := by_device(arrays)) > 1:
            one, other, *_ = found.values()
            raise ValueError(
                f"{self.title}: {self.param_holding(args, one)} is on device "
                f"{one.device} but {self.param_holding(args, other)} is on "
                f"device {other.device}; copy them to one device"
            )

    def param_holding(self, args: tuple[Any, ...], array: Array) -> str:
        """The start of a message about the parameter that `array` came from."""
        for (name, ctype, _), value in zip(self.fields, args, strict=True):
            inside: list[Array] = []
            ctype.convert(value, inside)
            if any(
                other.address == array.address and other.device in (None, array.device)
                for other in inside
            ):
                return f"{name} (`{ctype.name}`)"
        return "an argument"
