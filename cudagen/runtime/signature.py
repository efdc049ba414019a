"""A kernel's parameters: binding a call to them, checking it and packing it."""

import struct
from collections.abc import Sequence
from typing import Any, NamedTuple

from .arrays.array import Array
from .errors import Refusal, suggest
from .stage import Stage
from .types.aggregates import Field


class Param(NamedTuple):
    name: str
    ctype: str


class Signature:
    def __init__(self, label: str, fields: list[Field]) -> None:
        self.label = label  # how messages name the kernel
        self.fields = fields
        self.params = tuple(Param(field.name, field.ctype.name) for field in fields)
        self._converters = [field.ctype.convert for field in fields]
        layout, end = "<", 0
        for _, ctype, offset in fields:
            layout += f"{offset - end}x{ctype.code}"
            end = offset + ctype.size
        self.layout = struct.Struct(layout)
        self._stage = Stage(end, [field.offset for field in fields])

    def __str__(self) -> str:
        return f"({', '.join(f'{ctype} {name}' for name, ctype in self.params)})"

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """The arguments in the order of the parameters."""
        if not kwargs and len(args) == len(self.fields):
            return args
        names = [field.name for field in self.fields]
        given, rest = names[: len(args)], names[len(args) :]
        if len(args) > len(names):
            problem = f"takes {len(names)} arguments but got {len(args)}"
        elif unknown := [name for name in kwargs if name not in names]:
            problem = f"has no parameter {unknown[0]}{suggest(unknown[0], names)}"
        elif twice := [name for name in kwargs if name in given]:
            problem = f"got {twice[0]} both by position and by name"
        elif missing := [name for name in rest if name not in kwargs]:
            problem = (
                f"takes {len(names)} arguments but got {len(args) + len(kwargs)}; "
                f"missing {', '.join(missing)}"
            )
        else:
            return (*args, *(kwargs[name] for name in rest))
        raise TypeError(f"{self.label}{self} {problem}")

    def check(self, args: tuple[Any, ...], arrays: list[Array]) -> list[Any]:
        """Values for `layout`. The arrays among the arguments are added to `arrays`."""
        values: list[Any] = []
        try:
            for convert, value in zip(self._converters, args):  # noqa: B905 (bound)
                values.append(convert(value, arrays))
        except Refusal as refusal:
            name, ctype = self.params[len(values)]
            raise refusal.within(name, ctype).error(self.label) from None
        return values

    def stage(self, values: Sequence[Any]) -> int:
        """Pack for a launch from this thread; the driver's `kernelParams`."""
        buffer, address = self._stage.for_bindings
        self.layout.pack_into(buffer, 0, *values)
        return address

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
