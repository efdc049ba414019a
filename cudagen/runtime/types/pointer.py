"""Pointers, and the arrays that may stand for them."""

from __future__ import annotations

import copy
import ctypes
from collections.abc import Callable, Hashable, Iterator
from typing import Any

from ..arrays.array import COPIED, HOST, TRACKED, Array, is_view, records
from ..arrays.dtypes import item_size
from ..arrays.readers import readers
from ..common.errors import Refusal, describe, with_article
from ..description.schema import STRIDED, TypeInfo
from .base import ACCEPTED, EXACT, CType, fitting_dtypes, launch_dtypes
from .checks import NO, YES, Check, enforce
from .records import StructFields

# A back end's way to make a host array fit for a kernel, or to refuse it.
Reach = Callable[[Array], None]

DTYPE_FACTS = "dtype", "record_size", "record"  # those that an array's dtype settles

_INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
_COMPLEX = {"float32": "complex64", "float64": "complex128"}
_WAYS_TO_WRITE = {
    TRACKED: "launch under torch.no_grad(), pass .detach()",
    COPIED: "pass an array that its library can share",
}


def is_address(value: object) -> bool:
    return isinstance(value, ctypes.c_void_p) or type(value).__name__ == "CUdeviceptr"


class Pointer(CType):
    holds_pointers = True

    def __init__(
        self,
        name: str,
        info: TypeInfo,
        reach: Reach,
        fields: StructFields | None = None,
    ) -> None:
        """`fields` are those of the struct that it points to, if that is known."""
        super().__init__(name, "Q")
        self._fields = fields
        self.dtype, self.stores, self.const = info.dtype, info.stores, info.const
        self.align, self._info, self._reach = info.align, info, reach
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
        if info.order not in (STRIDED, "F"):  # Such a view checks its own strides.
            yield Check("contiguous", YES, self._has_gaps)
        if not info.const:
            yield Check("writable", YES, _locked)
        yield Check("address", range(0, 2**64, info.align), self._misaligned)

    @property
    def dtype_checks(self) -> list[Check]:
        return [check for check in self.checks if check.fact in DTYPE_FACTS]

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

    def in_function(self, has_stated_dtype: bool) -> Pointer:
        """Return this pointer with the dtypes that a function takes for it.

        A shape counts elements, so only the contract may choose another dtype.
        """
        info = self._info
        if has_stated_dtype and info.dtype and info.stride:
            check = Check("record_size", {info.stride, None}, self._wrong_records)
        elif has_stated_dtype and info.dtype:
            check = self._dtype_check(*fitting_dtypes(info.dtype))
        elif has_stated_dtype or info.dtype == "bool" or info.signed is None:
            return self
        elif info.dtype:
            check = self._dtype_check(info.dtype)
        elif info.stores:
            wide = (n for n in _INTEGERS if item_size(n) >= item_size(info.stores))
            check = self._dtype_check(info.stores, *wide)
        elif info.stride:
            check = Check("dtype", {records(info.stride), None}, self._no_records)
        else:
            return self
        pointer = copy.copy(self)
        others = (c for c in self.checks if c.fact not in ("dtype", "record_size"))
        pointer.checks = [check, *others]
        return pointer

    def convert(self, value: Any, arrays: list[Array]) -> int:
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
            return value.value or 0 if hasattr(value, "value") else int(value)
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
        dtype = (
            None if self._info.stride else self.dtype
        )  # Old modules may not tell it.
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
            f"the struct has no one dtype, so pass records of {self._info.stride} "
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
        if not self._info.order:  # A view that cannot follow strides has one.
            way_out += ", or cudagen.strided() if the kernel takes strides"
        got = "an array that is not contiguous in C order"
        return Refusal(ValueError, got, way_out)

    def _misaligned(self, array: Array) -> Refusal:
        got = f"the misaligned address {array.address:#x}"
        way_out = f"it must be a multiple of {self._info.align} bytes, so pass a copy"
        return Refusal(ValueError, got, way_out)


def _negated(array: Array) -> Refusal:
    got = "a view that is negated or conjugated, unlike its memory"
    return Refusal(ValueError, got, "call .resolve_conj().resolve_neg() on it")


def _locked(array: Array) -> Refusal:
    first = _WAYS_TO_WRITE.get(str(array.locked), "pass a writable array")
    way_out = f"{first}, make the pointer const, or use cudagen.raw()"
    return Refusal(ValueError, str(array.locked), way_out)
