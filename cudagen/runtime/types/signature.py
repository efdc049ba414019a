"""A kernel's parameters: how arguments are bound to them, checked and packed.

`arrays_in` also finds the arrays that are nested in structs, tuples and tensor maps.
"""

import struct
from collections.abc import Collection, Iterator
from functools import cached_property
from typing import Any, NamedTuple

from ..arrays.array import Array, is_view
from ..arrays.readers import is_array
from ..arrays.views import unwrapped
from ..errors import Refusal, counted, suggest
from ..frozen import frozen
from .base import Field
from .pointer import Pointer

Args = tuple[Any, ...]
Kwargs = dict[str, Any]


@frozen("signature.Param")
class Param(NamedTuple):
    """One parameter of a kernel, as `kernel.params` lists it.

    Attributes:
        name: The name by which its argument can be passed.
        ctype: Its type, as the source spells it.

    Example:
        ```python
        for name, ctype in ops.scale.params:
            print(ctype, name)  # int n, float by, const float* x, float* y
        ```
    """

    name: str
    ctype: str


class Arguments(NamedTuple):
    """The arguments of one launch, once its signature has accepted them."""

    signature: "Signature"
    given: Args  # as the caller passed them, in the order of the parameters
    values: list[Any]  # the numbers and bytes that they become
    arrays: list[Array]  # every array among the arguments, or nested within them
    # The offsets of the pointers that a launch's contract calls `const`.
    const_offsets: Collection[int] = ()

    def packed(self) -> bytes:
        """Return the bytes of the kernel's parameters."""
        return self.signature.layout.pack(*self.values)

    def require_one_device(self) -> None:
        """Raise ValueError, naming both parameters, if arrays are on two devices."""
        if len(found := by_device(self.arrays)) > 1:
            one, other, *_ = found.values()
            raise ValueError(
                f"{self.signature.display_name}: {self.holder_of(one)} is on device "
                f"{one.device} but {self.holder_of(other)} is on device "
                f"{other.device}; copy them to one device"
            )

    def holder_of(self, array: Array) -> str:
        """Name the parameter that an array came from, for a message."""
        pairs = zip(self.signature.fields, self.given, strict=True)
        for (name, ctype, _), value in pairs:
            inside: list[Array] = []
            ctype.convert(value, inside)
            if any(
                other.address == array.address and other.device in (None, array.device)
                for other in inside
            ):
                return f"{name} (`{ctype.name}`)"
        return "an argument"


class Signature:
    """A kernel's parameters, and how they are laid out."""

    def __init__(
        self,
        display_name: str,
        fields: list[Field],
        declared: "Signature | None" = None,
    ) -> None:
        """Lay out the fields at their offsets.

        A function fills a struct field by field, and so has a flattened signature.
        `declared` is then the kernel's own signature, which gives the total size.
        """
        self.display_name, self.fields = display_name, fields
        self.declared = declared.fields if declared else fields
        size = declared.layout.size if declared else 0
        layout, end = "<", 0
        for _, ctype, offset in fields:
            layout += f"{offset - end}x{ctype.code}"
            end = offset + ctype.size
        self.layout: struct.Struct = struct.Struct(f"{layout}{max(size - end, 0)}x")

    @cached_property
    def params(self) -> tuple[Param, ...]:
        return tuple(Param(field.name, field.ctype.name) for field in self.fields)

    def __str__(self) -> str:
        return f"({', '.join(f'{ctype} {name}' for name, ctype in self.params)})"

    def bind(self, args: Args, kwargs: Kwargs) -> Args:
        """Return the arguments in the order of the parameters, or raise TypeError."""
        if not kwargs and len(args) == len(self.fields):
            return args
        names = [field.name for field in self.fields]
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
        raise TypeError(f"{self.display_name}{self} {problem}")

    def check(self, args: Args) -> Arguments:
        """Convert one argument for each parameter, or raise for the first wrong one."""
        values: list[Any] = []
        arrays: list[Array] = []
        try:
            for (_, ctype, _), value in zip(self.fields, args, strict=True):
                values.append(ctype.convert(value, arrays))
        except Refusal as refusal:
            name, spelling = self.params[len(values)]
            raise refusal.within(name, spelling).error(self.display_name) from None
        return Arguments(self, args, values, arrays)


class Held(NamedTuple):
    """An array that is an argument, or is nested in one."""

    name: str  # as in `blend.source`
    value: Any  # as it was passed, perhaps in `raw` or `strided`
    offset: int  # of its pointer or tensor map, among the kernel's parameters
    pointer: Pointer | None  # None for a tensor map, and where no C++ type is known
    is_const: bool
    is_mapped: bool = False  # The kernel gets a tensor map of it.

    @property
    def is_raw(self) -> bool:
        return is_view(type(self.value)) and self.value.raw


def arrays_in(field: Field, value: Any) -> Iterator[Held]:
    """Yield the arrays in `value`. The type of `field` must have accepted `value`."""
    name, ctype, offset = field
    if latest := getattr(value, "__cudagen_latest__", None):
        yield Held(name, value.array, offset, None, not latest.written, is_mapped=True)
        return
    if built_as := getattr(value, "__cudagen_type__", None):
        parts = [vars(value)[each.name] for each in built_as.fields]
    else:
        ctype = ctype.like or ctype
        parts = value if type(value) in (tuple, list) and not ctype.numbers else []
    if isinstance(ctype.for_value(value), Pointer) and is_array(unwrapped(value)):
        pointer = ctype if isinstance(ctype, Pointer) else None
        yield Held(name, value, offset, pointer, bool(pointer and pointer.const))
    for index, part in enumerate(parts):
        step, inner, at = ctype.part(index)
        yield from arrays_in(Field(name + step, inner, offset + at), part)


def by_device(arrays: list[Array]) -> dict[int, Array]:
    """Return the first array on each device, skipping memory that all GPUs reach."""
    found: dict[int, Array] = {}
    for array in arrays:
        if array.device is not None:
            found.setdefault(array.device, array)
    return found
