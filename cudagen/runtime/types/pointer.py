"""Pointers, and the arrays that may stand for them."""

import ctypes
from collections.abc import Hashable
from typing import Any

from ..arrays.array import TRACKED, Array
from ..arrays.readers import readers
from ..arrays.views import is_view
from ..errors import Refusal, describe, with_article
from .base import ACCEPTED, EXACT, CType


def is_address(value: object) -> bool:
    return isinstance(value, ctypes.c_void_p) or type(value).__name__ == "CUdeviceptr"


def _fitting(dtype: str) -> frozenset[str]:
    if dtype == "bool":
        return frozenset({"bool", "int8", "uint8"})
    if dtype.startswith(("int", "uint")):
        signed = dtype.removeprefix("u")
        return frozenset({signed, f"u{signed}"})
    return frozenset({dtype})


class Pointer(CType):
    holds_pointers = True

    def __init__(
        self, name: str, dtype: str | None, align: int, const: bool, vector: bool
    ) -> None:
        super().__init__(name, "Q")
        self.dtype, self.align, self.const = dtype, align, const
        self._vector = vector
        # A raw view's dtype is None.
        self._fits = {*_fitting(dtype), None} if dtype else None

    def convert(self, value: Any, arrays: list[Array]) -> int:
        array = readers[type(value)](value)
        if array is None:
            return self._aligned(self._address(value))
        if self._fits is not None and array.dtype not in self._fits:
            raise Refusal(
                TypeError,
                with_article(f"{array.dtype} array"),
                f"convert it to {self.dtype}, or reinterpret it with cudagen.raw()",
            )
        if not array.contiguous:
            raise Refusal(
                ValueError,
                "an array that is not contiguous in C order",
                "pass a contiguous copy, or cudagen.strided() if the kernel takes "
                "strides",
            )
        if array.locked and not self.const:
            first = (
                "launch under torch.no_grad(), pass .detach()"
                if array.locked == TRACKED
                else "pass a writable array"
            )
            way_out = f"{first}, make the pointer const, or use cudagen.raw()"
            raise Refusal(ValueError, array.locked, way_out)
        arrays.append(array)
        address = array.address
        return self._aligned(address) if address % self.align else address

    def _address(self, value: Any) -> int:
        if is_view(type(value)):
            return self._address(value.array)
        if value is None:
            return 0
        if is_address(value):
            return value.value or 0 if hasattr(value, "value") else int(value)
        if isinstance(value, int):
            way_out = "wrap a device address in ctypes.c_void_p"
            raise Refusal(TypeError, "a bare int", way_out)
        raise Refusal(TypeError, describe(value), "pass a device array or None")

    def _aligned(self, address: int) -> int:
        if address % self.align:
            got = f"the misaligned address {address:#x}"
            way_out = f"it must be a multiple of {self.align} bytes, so pass a copy"
            raise Refusal(ValueError, got, way_out)
        return address

    def decode(self, data: bytes) -> ctypes.c_void_p:
        return ctypes.c_void_p(super().decode(data))

    def closeness(self, value: Any) -> int:
        if is_view(type(value)):  # Even a raw view prefers the member of its dtype.
            return self.closeness(value.array)
        array = readers[type(value)](value)
        exact = array and array.dtype == self.dtype and not self._vector
        return EXACT if exact else ACCEPTED

    def layout(self) -> Hashable:
        return "*", self.dtype, self.align, self.const
