"""Writes the Python that checks and packs arguments, as `slots.h` and `arrays.h` do."""

import operator
import struct
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..arrays.array import contiguous_strides, in_elements
from ..contracts.tracer import LEAST, MOST
from .python_source import Number, Registers, Source, as_int, tuple_of
from .slots import ANY_RANK, BYTES, ENCODED, FLOAT, INTEGER, SAME, SEQUENCE, WHOLE
from .specs import Checks, PlanSpec, ProgramSpec, SlotSpec

# A tensor with no storage reports its byte offset as its address. No offset is this
# large, so a tensor at a higher address can skip `_has_storage`.
_PAST_ANY_OFFSET = 2**40
_NEAR_FLOAT32_LIMIT = 2.0**127
_SIGNED_CODES = {1: "b", 2: "h", 4: "i", 8: "q"}


class _Reading(NamedTuple):
    """The expressions that read one array."""

    facts: dict[str, Number]  # by the name that a check has for each
    size: str  # in elements
    strides: str  # in elements


def _read_torch(source: Source, slot: SlotSpec, array: str) -> _Reading:
    dtype, _, _, is_grad_enabled = slot.helpers
    source.require(f"{array}.dtype is {source.constant(dtype)}")
    if slot.rank != ANY_RANK:  # Reading the shape of a nested tensor raises.
        source.assume(f"not {array}.is_nested")
    source.require(f"not {array}.is_nested")
    address = source.let(f"{array}.data_ptr()")
    has_storage = source.call(_has_storage, array, address)
    source.require(f"{address} >= {_PAST_ANY_OFFSET} or {has_storage}")
    is_tracked = f"{array}.requires_grad and {source.call(is_grad_enabled)}"
    facts = {
        "address": Number(address, 1),
        "device": Number(f"{array}.get_device()", -1),  # It is -1 on the host.
        "contiguous": Number.truth(f"{array}.is_contiguous()"),
        "writable": Number.truth(f"not ({is_tracked})"),
        "negated": Number.truth(f"{array}.is_neg()"),
    }
    return _Reading(facts, f"{array}.numel()", f"{array}.stride()")


def _has_storage(tensor: Any, address: int) -> bool:
    return address not in (0, tensor.storage_offset() * tensor.element_size())


def _read_cupy(source: Source, slot: SlotSpec, array: str) -> _Reading:
    source.require(f"{array}.dtype == {source.constant(slot.helpers[0])}")
    memory = source.let(f"{array}.data")
    address = source.let(f"{memory}.ptr")
    source.require(address)
    facts = {
        "address": Number(address, 1),
        "device": Number(f"{memory}.device_id"),
        "contiguous": Number.truth(f"{array}._c_contiguous"),
        "writable": Number.of(1),
        "negated": Number.of(0),
    }
    strides = source.call(in_elements, f"{array}.strides", f"{array}.itemsize")
    return _Reading(facts, f"{array}.size", strides)


_READERS: dict[str, Callable[[Source, SlotSpec, str], _Reading]] = {
    "torch": _read_torch,
    "cupy": _read_cupy,
}


def is_array(slot: SlotSpec) -> bool:
    """Return whether a slot is for an array that a plan can read."""
    return slot.kind in _READERS


def _extent(shape: Sequence[int], strides: Sequence[int]) -> int:
    """Return the number of elements from an array's first to its last, with gaps."""
    return 1 + sum((n - 1) * abs(step) for n, step in zip(shape, strides, strict=True))


def enforce(source: Source, checks: Checks, facts: dict[str, Number]) -> None:
    """Write checks, and narrow `facts` to what passes them."""
    for fact, low, high, step in checks:
        if fact not in facts or low % step:
            raise NotImplementedError(f"this check of {fact}")
        facts[fact] = source.within(facts[fact], low, high)
        if step != 1:
            source.require(f"not {facts[fact].text} % {step:d}")


class Checker:
    """Checks the values of slots, and gives their numbers to one program."""

    def __init__(self, source: Source, program: ProgramSpec) -> None:
        self.source, self.registers = source, Registers(source, program)

    def type_check(self, value: str, kind: type) -> str:
        """Return the condition that a value has exactly this type."""
        return f"type({value}) is {self.source.constant(kind)}"

    def check_input(self, slot: SlotSpec, value: str) -> None:
        """Check an argument of a call, whose type has been checked."""
        source, kind = self.source, type(slot.sample)
        if slot.kind == INTEGER:
            if kind is not int:
                value = source.let(source.call(operator.index, value))
            number = source.within(_any_integer(value), LEAST, MOST)
            self.registers[slot.first_register] = number
        elif slot.kind == FLOAT:
            real = value if kind is float else source.let(f"float({value})")
            self.registers[slot.first_register] = Number(real)
        else:
            self._check(slot, value)

    def _check(self, slot: SlotSpec, value: str) -> tuple[Number, Number] | None:
        """Check a value that is not a number. Return an array's address and size."""
        if is_array(slot):
            return self._check_array(slot, value)
        if slot.kind == SAME:
            self.source.require(f"{value} is {self.source.constant(slot.helpers[0])}")
        elif slot.kind == SEQUENCE:
            sample: Any = slot.sample
            self.source.require(f"len({value}) == {len(sample)}")
        elif slot.kind != WHOLE:
            raise NotImplementedError("the arrays of this library")
        return None

    def _check_array(self, slot: SlotSpec, array: str) -> tuple[Number, Number]:
        source = self.source
        facts, size, strides = _READERS[slot.kind](source, slot, array)
        enforce(source, (*slot.checks, ("device", 0, MOST, 1)), facts)
        contiguous = facts["contiguous"]
        if slot.rank != ANY_RANK:
            layout = [
                facts["address"],
                *self._axes(slot.rank, array, strides, contiguous),
            ]
            self.registers.update(enumerate(layout, slot.first_register))
        if not contiguous.equals(1):
            extent = source.call(_extent, f"{array}.shape", strides)
            size = f"({size} if {contiguous.text} else {extent})"
        return facts["address"], Number(size, 0)

    def _axes(
        self, rank: int, array: str, strides: str, contiguous: Number
    ) -> list[Number]:
        """Return the shape and then the strides of an array that is not empty."""
        source = self.source
        shape = source.unpack(f"{array}.shape", rank)
        if shape:
            source.require(" and ".join(shape))
        if contiguous.equals(1):  # Each stride is computed only where it is used.
            after = (shape[axis + 1 :] for axis in range(rank))
            steps = [
                Number(f"({' * '.join(n)})", 1) if n else Number.of(1) for n in after
            ]
        else:
            if not contiguous.equals(0):  # An axis of length 1 may have any stride.
                usual = source.call(contiguous_strides, tuple_of(shape))
                strides = f"{usual} if {contiguous.text} else {strides}"
            steps = list(map(Number, source.unpack(strides, rank)))
        return [*(Number(length, 1) for length in shape), *steps]


class _Field(NamedTuple):
    """A value among the packed arguments."""

    code: str  # its format in the `struct` module
    text: str
    number: Number | None = None  # the integer that its bytes stand for


class Packer(Checker):
    """Checks the arguments of a launch, and lays out their bytes.

    `struct` refuses a number that does not fit its type, so packing is itself a check.
    It must come before anything that the caller can see.
    """

    def __init__(self, source: Source, spec: PlanSpec) -> None:
        super().__init__(source, spec.program)
        self._spec = spec
        self._fields: dict[int, _Field] = {}  # by offset

    def pack(self, arguments: Sequence[str], known: dict[str, Number]) -> list[str]:
        """Check the arguments and their parts, and return the value of each slot.

        `known` has the bounds of the integer arguments that a call computed.
        """
        source, slots, values = self.source, self._spec.slots, list(arguments)
        for slot, value in zip(slots, arguments, strict=False):
            source.require(self.type_check(value, type(slot.sample)))
        for index, slot in enumerate(slots):
            if index >= len(arguments):
                values.append(source.let(self._part(values[slot.parent], slot.key)))
                source.require(self.type_check(values[index], type(slot.sample)))
            self._pack_slot(index, slot, values[index], known)
        for name, target, a, b in self._spec.program.instructions:
            if name == "load":
                self.registers[target] = self._load(a, abs(b), is_signed=b < 0)
            elif name == "store":
                self._store(a, b, as_int(source, self.registers[target]))
            else:
                self.registers.run(name, target, a, b)
        return values

    def layout(self) -> tuple[str, list[str]]:
        """Return the `struct` format of the packed arguments, and their values."""
        layout, values, end = "", [], 0
        for offset, (code, text, _) in sorted(self._fields.items()):
            layout += f"{offset - end}x{code}"
            values.append(text)
            end = offset + struct.calcsize(f"<{code}")
        return f"{layout}{self._spec.size - end}x", values

    def _part(self, whole: str, key: str | int) -> str:
        if isinstance(key, str):
            return f"getattr({whole}, {self.source.constant(key)})"
        return f"{whole}[{key:d}]"

    def _pack_slot(
        self, index: int, slot: SlotSpec, value: str, known: dict[str, Number]
    ) -> None:
        if slot.kind == INTEGER:
            self._pack_integer(slot, known.get(value, _any_integer(value)))
        elif slot.kind == FLOAT:
            limit: Any = slot.helpers[0]
            if limit < _NEAR_FLOAT32_LIMIT:  # `struct` checks the type's own limit.
                self.source.require(f"abs({value}) < {self.source.constant(limit)}")
            self._fields[slot.offset] = _Field("f" if slot.size == 4 else "d", value)
        elif slot.kind == ENCODED:
            encoded = self.source.let(self.source.call(slot.helpers[0], value))
            self._fields[slot.offset] = _Field(f"{slot.size}s", encoded)
        elif slot.kind == BYTES:
            self._pack_bytes(slot, value)
        elif array := self._check(slot, value):
            address, self.registers[index] = array
            if slot.size:  # The array of a tensor map is only checked.
                self._fields[slot.offset] = _Field("Q", address.text)

    def _pack_integer(self, slot: SlotSpec, number: Number) -> None:
        facts = {"real": number}
        for low, high in _ranges_of(slot.size):
            if slot.checks == (("real", low, high, 1),):  # `struct` checks this range.
                bounded = Number(number.text, low, high)
                self._fields[slot.offset] = _integer_field(slot.size, bounded)
                return
        enforce(self.source, slot.checks, facts)
        self._store(slot.offset, slot.size, facts["real"])

    def _pack_bytes(self, slot: SlotSpec, value: str) -> None:
        """Pack bytes. For a tensor map, they start with its array's layout."""
        count = 0 if slot.rank == ANY_RANK else 1 + 2 * slot.rank
        source, prefix = self.source, struct.Struct(f"{count}q")
        source.require(f"len({value}) == {prefix.size + slot.size}")
        if count:
            layout = (
                self.registers[slot.first_register + i].text for i in range(count)
            )
            source.require(f"{value}.startswith({source.call(prefix.pack, *layout)})")
            value = f"{value}[{prefix.size}:]"
        self._fields[slot.offset] = _Field(f"{slot.size}s", value)

    def _store(self, offset: int, size: int, number: Number) -> None:
        """Pack the lowest `size` bytes of an integer."""
        if size not in _SIGNED_CODES:
            raise NotImplementedError("an integer of this size")
        if not any(_lies_in(number, *each) for each in _ranges_of(size)):
            mask = 256**size - 1
            number = Number(f"({number.text} & {mask})", 0, mask)
        self._fields[offset] = _integer_field(size, number)

    def _load(self, offset: int, size: int, is_signed: bool) -> Number:
        """Return the integer at an offset among the packed arguments."""
        source, (low, high) = self.source, _ranges_of(size)[not is_signed]
        code, _, number = self._fields.get(offset, _Field("", ""))
        is_whole_field = struct.calcsize(f"<{code}") == size
        if not (number and is_whole_field and _lies_in(number, low, high)):
            layout, values = self.layout()
            data = source.let(source.call(struct.Struct(f"<{layout}").pack, *values))
            piece = f"{data}[{offset:d}:{offset + size:d}]"
            text = f"int.from_bytes({piece}, 'little', signed={is_signed})"
            number = Number(source.let(text), low, high)
        return source.within(number, LEAST, MOST)


def _any_integer(text: str) -> Number:
    """Return a caller's integer, with bounds so wide that every check tests it."""
    return Number(text, -(2**64), 2**64)


def _ranges_of(size: int) -> tuple[tuple[int, int], tuple[int, int]]:
    """Return the bounds of the signed and the unsigned integer of `size` bytes."""
    half = 256**size // 2
    return (-half, half - 1), (0, 2 * half - 1)


def _lies_in(number: Number, low: int, high: int) -> bool:
    return low <= number.low and number.high <= high


def _integer_field(size: int, number: Number) -> _Field:
    code = _SIGNED_CODES[size]
    return _Field(code if number.low < 0 else code.upper(), number.text, number)
