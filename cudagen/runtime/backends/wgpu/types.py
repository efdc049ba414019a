"""The types that only shaders have. They share numbers and structs with CUDA."""

import copy
import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from enum import Enum, auto
from typing import Any

from ...arrays.array import HOST, Array, records
from ...arrays.dtypes import item_size
from ...errors import Refusal, describe, refusals_of, suggest
from ...schema.contracts import SCRATCH, Operand
from ...schema.description import KernelInfo, Placed, TypeInfo, read_entry
from ...types.aggregates import FixedArray, Opaque, StructType
from ...types.base import CType, Field, Numbers, fitting_dtypes, launch_dtypes
from ...types.numbers import Bool, Floating, Integer, plain_number
from ...types.pointer import Pointer
from ...types.table import TypeTable

# The type of `arrays.describe_array`. That function is passed in, since importing it
# needs wgpu and NumPy.
Reader = Callable[[Any], Array | None]


class Signs(Enum):
    """Which integers a buffer takes, besides those of its own sign."""

    OWN = auto()  # Only its own sign. This is the rule for a contract's call.
    SIGNED_TOO = auto()  # Also signed for unsigned, as in a plain dispatch.
    EITHER = auto()  # Either sign, since the contract has stated the dtype.

    def admits(self, given: Any, scalar: str) -> bool:
        """Return whether numbers of a dtype may stand for the shader's `scalar`."""
        fitting = fitting_dtypes if self is Signs.EITHER else launch_dtypes
        names = {scalar} if self is Signs.OWN else fitting(scalar)
        return given.isnative and given.name in names


class Strided(FixedArray):
    """A vector, matrix or array. With a count of 0, it is as long as its buffer."""

    def __init__(self, name: str, element: CType, count: int, stride: int) -> None:
        super().__init__(name, element, count)
        self.stride, self.size = stride, count * stride
        self.code = f"{self.size}s"
        self.shape: tuple[int, ...] = (count, *getattr(element, "shape", ()))

    def part(self, index: int) -> Field:
        return Field(f"[{index}]", self.element, index * self.stride)

    def convert(self, value: Any, arrays: list[Array]) -> bytes:
        # Go item by item if the shape differs or there is padding, so that each number
        # is checked and lands in its own place.
        is_numeric = getattr(getattr(value, "dtype", None), "kind", "V") != "V"
        if (
            is_numeric
            and getattr(value, "ndim", 0)
            and (value.shape != self.shape or not self.numbers)
        ):
            value = value.tolist()
        return super().convert(value, arrays)

    @property
    def identity(self) -> Hashable:
        return super().identity, self.stride

    @property
    def numbers(self) -> Numbers | None:
        return self.element.numbers if self.stride == self.element.size else None


class Buffer(Pointer):
    """A storage buffer, which a contract treats as a pointer.

    Its arguments are checked in `bindings.py`, since that needs NumPy.

    Attributes:
        held: The type that the shader declares for the whole buffer.
        each: The type of one item, if `held` is an array, and else `held` itself.
        stride: The bytes from one item to the next.
        least: The fewest bytes that WebGPU will bind to it.
    """

    signs, is_scratch = Signs.SIGNED_TOO, False
    # Set if the operand's shape counts whole structs.
    counts_structs: Operand | None = None

    def __init__(
        self, name: str, info: TypeInfo, held: CType, declared: int, reader: Reader
    ) -> None:
        """Make a buffer. `declared` is the size of the struct that it names, or 0."""
        CType.__init__(self, name, "Q")
        self.dtype, self.const, self.is_written = info.dtype, info.const, not info.const
        self.held, self._reader, self.checks = held, reader, []
        self.each, self.stride = held, held.size
        if isinstance(held, Strided) and held.name.startswith("array<"):
            self.each, self.stride = held.element, held.stride
        self.stores = None if self.dtype else records(self.stride)
        self.least = max(self.stride, held.size, declared)

    def in_function(self, operands: Sequence[Operand]) -> "Buffer":
        buffer = copy.copy(self)
        is_stated = all(each.dtype for each in operands)
        buffer.signs = Signs.EITHER if is_stated else Signs.OWN
        buffer.is_written &= not all(each.const for each in operands)
        buffer.is_scratch = all(each.role == SCRATCH for each in operands)
        if self.stores and not is_stated:
            buffer.counts_structs = next((o for o in operands if o.shape), None)
        return buffer

    def can_share(self, array: Array, other: Pointer) -> bool:
        """Return False if one is `read` and one `read_write`, which WebGPU forbids."""
        return array.memory is HOST or self.const == other.const

    def read(self, value: Any) -> Array | None:
        array = self._reader(value)
        if array and array.record is not None:  # Size records as the shader does.
            array.dtype = records(self.stride)
        elif array and is_buffer(value) and self.dtype:
            array.dtype = self.dtype
            array.shape = (value.size // item_size(self.dtype),)
        return array

    def convert(self, value: object, arrays: list[Array]) -> int:
        if array := self._reader(value):
            arrays.append(array)
        return 0

    @property
    def open_end(self) -> tuple[int, int] | None:
        """The offset and stride of the buffer's runtime-sized array, if it has one."""
        last, offset = self.held, 0
        if isinstance(last, StructType):
            _, last, offset = last.fields[-1]
        if isinstance(last, Strided) and not last.count:
            return offset, last.stride
        return None


class Handle(Opaque):
    """A texture or a sampler, which is bound as it is and packs to no bytes."""

    def convert(self, value: object, arrays: list[Array]) -> bytes:
        if device := getattr(value, "_device", None):  # The dispatch must run there.
            arrays.append(Array(0, None, (), device, True, None, None))
        return b""


class Value(CType):
    """A parameter that takes a value. A plain dispatch may also give it a buffer."""

    like: CType

    def __init__(self, like: CType, reader: Reader) -> None:
        super().__init__(like.name, f"{like.size}s")
        self.like, self._reader = like, reader

    def hides(self, value: object) -> bool:
        return is_on_device(value)

    def convert(self, value: object, arrays: list[Array]) -> bytes:
        if is_on_device(value) and (array := self._reader(value)):
            arrays.append(array)
            return bytes(self.size)
        return self.like.encode(value, arrays)


def is_buffer(value: object) -> bool:
    """Return whether a value is a `wgpu.GPUBuffer`, without importing wgpu."""
    return type(value).__name__ == "GPUBuffer"


def is_on_device(value: object) -> bool:
    """Return whether a value is a `GPUBuffer` or a device array.

    The array may come from a standalone package's copy of the runtime.
    """
    return hasattr(type(value), "__cudagen_buffer__") or is_buffer(value)


class ShaderTypes(TypeTable):
    """The types of a shader."""

    def __init__(
        self, infos: Mapping[str, TypeInfo], classes: Mapping[str, Any], reader: Reader
    ) -> None:
        super().__init__(infos, classes, lambda array: None)
        self._reader = reader

    def parameter(self, placed: Placed) -> Field:
        field = self.field(placed)
        if isinstance(field.ctype, (Buffer, Handle)):
            return field
        return field._replace(ctype=Value(field.ctype, self._reader))

    def _build(self, name: str, info: TypeInfo) -> CType:
        match info.kind:
            case "array":
                return Strided(name, self[info.element], info.length, info.stride)
            case "pointer":
                held, declared = self[info.element], self._struct_size(name)
                return Buffer(name, info, held, declared, self._reader)
            case "handle":
                return Handle(name, 0)
        return super()._build(name, info)

    def _struct_size(self, name: str) -> int:
        """Return the size of the struct of this name, with any `@size`; else 0."""
        structs = (each for each in self._infos.values() if each.kind == "struct")
        return next((each.size for each in structs if each.tag == name), 0)


def checked_overrides(
    display_name: str, info: KernelInfo, overrides: Mapping[Any, Any]
) -> tuple[tuple[str, float], ...]:
    """Check overrides that are given by name or `@id`, and sort them by name."""
    if not isinstance(overrides, Mapping):
        problem = f"overrides takes a dict but got {describe(overrides)}"
        raise TypeError(f"{display_name}: {problem}")
    known, values = read_entry(info.shader).overrides, {}
    by_id = {each.key: name for name, each in known.items()}
    for key, value in overrides.items():
        name = by_id.get(str(key), str(key))
        if name not in known:
            cure = suggest(name, known) or f"; it has {', '.join(known) or 'none'}"
            raise ValueError(f"{display_name} has no override {name}{cure}")
        with refusals_of(display_name, name, known[name].dtype):
            values[name] = override_value(known[name].dtype, value)
    return tuple(sorted(values.items()))


def override_value(dtype: str, value: object) -> float:
    """Return an override's value, or raise a Refusal where WebGPU would truncate it."""
    ctype: CType = Bool(dtype)
    if dtype.startswith("float"):
        ctype = Floating(dtype, dtype)
    elif dtype != "bool":
        ctype = Integer(dtype, int(dtype[-2:]) // 8, signed=dtype[0] == "i")
    ctype.convert(value, [])
    number = plain_number(value)
    assert number is not None
    if not math.isfinite(number):
        raise Refusal(ValueError, str(number), "pass a finite number")
    return number
