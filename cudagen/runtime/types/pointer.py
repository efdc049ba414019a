"""Pointers, and the checks on the arrays that are passed for them."""

import copy
import ctypes
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, Self

from ..arrays.array import COPIED, HOST, TRACKED, Array, is_view, records
from ..arrays.dtypes import item_size
from ..arrays.readers import readers
from ..errors import Refusal, describe, with_article
from ..schema.contracts import Operand
from ..schema.description import STRIDED, TypeInfo
from .base import (
    ACCEPTED,
    EXACT,
    NO,
    YES,
    Check,
    CType,
    enforce,
    fitting_dtypes,
    launch_dtypes,
)

# A back end's function that gives a kernel access to a host array, or refuses the
# array.
Reach = Callable[[Array], None]

DTYPE_FACTS = "dtype", "record_size", "record"  # facts that the dtype decides

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_COMPLEX = {"float32": "complex64", "float64": "complex128"}

_WIDE_FLOATS = "float32", "float64"

_WAYS_TO_WRITE = {
    TRACKED: "launch under torch.no_grad(), pass .detach()",
    COPIED: "pass an array that its library can share",
}


def is_address(value: object) -> bool:
    """Return whether a value is a bare device address, with no array behind it."""
    return isinstance(value, ctypes.c_void_p) or type(value).__name__ == "CUdeviceptr"


class StructFields(NamedTuple):
    """The layout of a struct that is pointed to, which a record dtype must agree with.

    It serves as the `allowed` of a `Check`: a dtype is `in` it if the two agree.
    """

    offsets: Mapping[str, int]  # of the struct's own fields, by name
    dtypes: Mapping[int, str]  # of each number in it, by offset

    def __contains__(self, record: object) -> bool:
        return self.difference(record) is None

    def difference(self, record: Any) -> str | None:
        """Describe the first field that the kernel would misread, if there is one.

        An integer field of the record may stand for bytes, padding, a pointer or the
        bits of a narrow float.
        """
        for name, (_, offset, *_) in (getattr(record, "fields", None) or {}).items():
            if (own := self.offsets.get(name, offset)) != offset:
                return f"have {name} at byte {offset}, not {own}"
        for offset, number in _numbers_in(record, 0):
            if not (wanted := self.dtypes.get(offset)) or number.itemsize == 1:
                continue
            if number.kind == "f":
                is_misread = number.name != wanted
            else:
                is_misread = wanted in _WIDE_FLOATS
            if is_misread or not number.isnative:
                return f"have {number} at byte {offset}, not {wanted}"
        return None


def _numbers_in(dtype: Any, start: int) -> Iterator[tuple[int, Any]]:
    """Yield each number's offset and dtype. For an array, yield only the first item."""
    base = getattr(dtype, "base", None)
    if getattr(base, "kind", "") in ("i", "u", "f"):
        yield start, base
    for inner, offset, *_ in (getattr(base, "fields", None) or {}).values():
        yield from _numbers_in(inner, start + offset)


class Pointer(CType):
    """A pointer or reference, which takes an array, a bare address or None."""

    holds_pointers = True
    pointee: Callable[[], CType] | None = None  # gives the struct that it points to

    def __init__(
        self,
        name: str,
        info: TypeInfo,
        reach: Reach,
        fields: StructFields | None = None,
    ) -> None:
        """Make a pointer. `fields` describe the struct that it points to, if known."""
        super().__init__(name, "Q")
        self._fields = fields
        self.dtype, self.stores, self.const = info.dtype, info.stores, info.const
        self.align, self._info, self._reach = info.align, info, reach
        self.stride = info.stride  # the bytes between the structs that it points to
        self.checks = list(self._checks())

    def _checks(self) -> Iterator[Check]:
        info = self._info
        yield Check("negated", NO, _negated)
        if info.dtype:
            fitting = fitting_dtypes if info.signed is None else launch_dtypes
            yield self._dtype_check(*fitting(info.dtype))
        elif info.stores:
            yield self._dtype_check(info.stores, *_INTEGERS)
        elif info.stride:
            yield Check("record_size", {info.stride, None}, self._wrong_records)
        if self._fields:
            yield Check("record", self._fields, self._wrong_fields)
        if info.order not in (STRIDED, "F"):  # An `ArrayView` checks those orders.
            yield Check("contiguous", YES, self._has_gaps)
        if not info.const:
            yield Check("writable", YES, _locked)
        yield Check("address", range(0, 2**64, info.align), self._misaligned)

    @property
    def dtype_checks(self) -> list[Check]:
        """The checks that depend only on an array's dtype."""
        return [check for check in self.checks if check.fact in DTYPE_FACTS]

    @property
    def is_only_read(self) -> bool:
        """Whether its type or its contract forbids the kernel to write there."""
        return all(check.fact != "writable" for check in self.checks)

    def _dtype_check(self, *dtypes: str) -> Check:
        """Check for these dtypes, or for whole structs as records or complex numbers.

        A raw view has no dtype, and so fits all.
        """
        info, fits = self._info, {*dtypes, None}
        if info.stride:
            fits.add(records(info.stride))
            pair = _COMPLEX.get(str(info.dtype))
            if pair and info.stride % item_size(pair) == 0:
                fits.add(pair)
        return Check("dtype", fits, self._wrong_dtype)

    def in_function(self, operands: Sequence[Operand]) -> Self:
        """Return this pointer with a function's checks, for the operands that fill it.

        The array need not be contiguous if the contract uses its strides, nor writable
        if the contract calls it `const`.
        """
        waived = {"dtype", "record_size"}
        if any(each.strides for each in operands):
            waived.add("contiguous")
        if operands and all(each.const for each in operands):
            waived.add("writable")
        is_stated = bool(operands) and all(each.dtype is not None for each in operands)
        pointer = copy.copy(self)
        others = (each for each in self.checks if each.fact not in waived)
        pointer.checks = [*self._function_dtypes(is_stated), *others]
        return pointer

    def _function_dtypes(self, is_stated: bool) -> list[Check]:
        """Return a function's checks of the dtype, which are stricter than a launch's.

        A contract's shapes count elements, so the array must have the pointer's own
        dtype, unless the contract states another.
        """
        info = self._info
        if is_stated and info.dtype and info.stride:
            return [Check("record_size", {info.stride, None}, self._wrong_records)]
        if is_stated and info.dtype:
            return [self._dtype_check(*fitting_dtypes(info.dtype))]
        if not (is_stated or info.dtype == "bool" or info.signed is None):
            if info.dtype:
                return [self._dtype_check(info.dtype)]
            if info.stores:
                wide = (n for n in _INTEGERS if item_size(n) >= item_size(info.stores))
                return [self._dtype_check(info.stores, *wide)]
            if info.stride:
                return [Check("dtype", {records(info.stride), None}, self._no_records)]
        return [each for each in self.dtype_checks if each.fact != "record"]

    def can_share(self, array: Array, other: "Pointer") -> bool:
        """Return whether one array's memory may be bound to both pointers at once."""
        return True

    def read(self, value: object) -> Array | None:
        """Return the `Array` for an accepted value, or None if it is not one."""
        return readers[type(value)](value)

    def convert(self, value: object, arrays: list[Array]) -> int:
        array = readers[type(value)](value)
        if array is None:
            array = Array(self._address(value), None, (), None, True, None, None)
            enforce(self.checks, array)
            return array.address
        if array.memory is HOST:
            self._reach(array)
        enforce(self.checks, array)
        arrays.append(array)
        return array.address

    def _address(self, value: Any) -> int:
        if is_view(type(value)):
            return self._address(value.array)
        if value is None:
            return 0
        if is_address(value):
            return (value.value or 0) if hasattr(value, "value") else int(value)
        if isinstance(value, int) and not isinstance(value, bool):
            way_out = "wrap a device address in ctypes.c_void_p"
            raise Refusal(TypeError, "a bare int", way_out)
        raise Refusal(TypeError, describe(value), "pass a device array or None")

    def decode(self, data: bytes) -> ctypes.c_void_p:
        return ctypes.c_void_p(super().decode(data))

    def closeness(self, value: Any) -> int:
        if is_view(type(value)):  # Even a raw view prefers the member of its dtype.
            return self.closeness(value.array)
        array = readers[type(value)](value)
        exact = array and array.dtype == self.dtype and not self._info.vector
        return EXACT if exact else ACCEPTED

    @property
    def identity(self) -> Hashable:
        # Modules of an old format do not give the dtype of a struct that is pointed to.
        dtype = None if self._info.stride else self.dtype
        return "*", dtype, self._info.align, self.const

    def _wrong_dtype(self, array: Array) -> Refusal:
        if array.record_size and self._info.stride and self.dtype:
            return self._wrong_records(array)
        wanted = self.dtype or self.stores
        way_out = f"convert it to {wanted}, or reinterpret it with cudagen.raw()"
        if self.dtype and array.dtype in fitting_dtypes(self.dtype):
            way_out += f". A contract may also state `: {array.dtype}` after its shape"
        return Refusal(TypeError, with_article(f"{array.dtype} array"), way_out)

    def _no_records(self, array: Array) -> Refusal:
        if array.record_size:
            return self._wrong_records(array)
        return Refusal(
            TypeError,
            with_article(f"{array.dtype} array"),
            f"the struct has no single dtype, so pass records of {self._info.stride} "
            f"bytes, or state the dtype in @call, as in `x[n, k]: {array.dtype}`",
        )

    def _wrong_records(self, array: Array) -> Refusal:
        return Refusal(
            TypeError,
            f"an array of {array.record_size}-byte records",
            f"it points to {self._info.stride} bytes each, so match the dtype's fields "
            "and padding, or reinterpret it with cudagen.raw()",
        )

    def _wrong_fields(self, array: Array) -> Refusal:
        assert self._fields
        return Refusal(
            TypeError,
            f"records that {self._fields.difference(array.record)}",
            "match the struct's fields, or reinterpret it with cudagen.raw()",
        )

    def _has_gaps(self, array: Array) -> Refusal:
        way_out = "pass a contiguous copy"
        if not self._info.order:  # `strided` does not help a span or an mdspan.
            way_out += ", or cudagen.strided() if the kernel takes strides"
        got = "an array that is not contiguous in C order"
        return Refusal(ValueError, got, way_out)

    def _misaligned(self, array: Array) -> Refusal:
        got = f"the misaligned address {array.address:#x}"
        way_out = f"it must be a multiple of {self._info.align} bytes, so pass a copy"
        return Refusal(ValueError, got, way_out)


def _negated(array: Array) -> Refusal:
    got = "a lazily negated or conjugated view"
    return Refusal(ValueError, got, "call .resolve_conj().resolve_neg() on it")


def _locked(array: Array) -> Refusal:
    first = _WAYS_TO_WRITE.get(str(array.locked), "pass a writable array")
    way_out = f"{first}, make the pointer const, or use cudagen.raw()"
    return Refusal(ValueError, str(array.locked), way_out)
