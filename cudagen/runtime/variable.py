"""A `__device__` or `__constant__` variable."""

import warnings
from collections.abc import Hashable
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

from . import device as devices
from .arrays.array import Array
from .code import Code, Row
from .config import device_ordinal
from .driver import check
from .errors import CudaError, Refusal

if TYPE_CHECKING:
    from .module import Module

Value = TypeVar("Value")


class _Assigned(NamedTuple):
    value: object  # keeps alive the arrays that `data` points to
    data: bytes
    layout: Hashable


class Variable(Generic[Value]):
    """Each device has its own copy. Both methods wait until the device is idle."""

    def __init__(self, module: "Module", name: str) -> None:
        self.name = name
        self._module, self._label = module, f"{module._label}.{name}"
        self._assigned: dict[int, _Assigned] = {}

    def __repr__(self) -> str:
        return f"<variable {self._label}>"

    def get(self, device: object = None) -> Any:
        code, ordinal = self._module._code, device_ordinal(self._label, device)
        if ordinal is None:
            ordinal = devices.current_ordinal()
        row = self._rows_on(code, ordinal)[0]
        ctype = code.types[row["type"]]
        data = bytearray(ctype.size)
        address = self._address(code, row, ordinal)
        with devices.get(ordinal).current() as cuda:
            doing = f"reading {self._label}"
            check(cuda.cuCtxSynchronize(), doing)
            check(cuda.cuMemcpyDtoH(data, address, len(data)), doing)
        return ctype.decode(bytes(data))

    def set(self, value: Value, device: object = None) -> None:
        """Takes what a parameter of this type takes."""
        code, ordinal = self._module._code, device_ordinal(self._label, device)
        rows = self._rows(code)
        arrays: list[Array] = []
        if len(rows) == 1:  # Refuse a wrong value before the driver is needed.
            self._encode(code, rows[0], value, arrays)
        places = {array.device for array in arrays} | {ordinal}
        known = sorted(place for place in places if place is not None)
        if len(known) > 1:
            raise ValueError(f"{self._label}: the value spans the devices {known}")
        ordinal = known[0] if known else devices.current_ordinal()
        self._assign(code, ordinal, value, None)

    def _restore(self, code: Code, ordinal: int) -> None:
        """Give newly loaded code the value that the code before it was given."""
        if earlier := self._assigned.pop(ordinal, None):
            try:
                self._assign(code, ordinal, earlier.value, earlier)
            except (TypeError, ValueError, OverflowError, CudaError) as error:
                warnings.warn(f"a value was lost in the reload: {error}", stacklevel=1)

    def _assign(
        self, code: Code, ordinal: int, value: Any, earlier: _Assigned | None
    ) -> None:
        # Linked files that include one `static` variable have a copy each.
        rows = self._rows_on(code, ordinal)
        encoded = [self._encode(code, row, value, []) for row in rows]
        for row, data in zip(rows, encoded, strict=True):
            layout = code.types[row["type"]].layout()
            if earlier and earlier.layout == layout:  # `value` may have changed since.
                data = earlier.data
            self._write(code, row, ordinal, data)
            self._assigned[ordinal] = _Assigned(value, data, layout)

    def _rows(self, code: Code) -> list[Row]:
        rows = [r for r in code.description["variables"] if r["name"] == self.name]
        if not rows:
            raise CudaError(f"{self._label} is no longer in its reloaded module")
        return rows

    def _rows_on(self, code: Code, ordinal: int) -> list[Row]:
        rows, loaded = self._rows(code), code.load(self._label, ordinal)
        return list(filter(loaded.holds, rows)) or rows[:1]

    def _encode(self, code: Code, row: Row, value: Any, arrays: list[Array]) -> bytes:
        if row.get("const"):
            raise TypeError(
                f"{self._label} is const, so kernels may have its value compiled in; "
                "remove the const to set it"
            )
        ctype = code.types[row["type"]]
        try:
            return ctype.encode(value, arrays)
        except Refusal as refusal:
            raise refusal.within("value", ctype.name).error(self._label) from None

    def _address(self, code: Code, row: Row, ordinal: int) -> Any:
        module = code.handle_for(row, self._label, ordinal)
        with devices.get(ordinal).current() as cuda:
            result = cuda.cuModuleGetGlobal(
                module, row.get("symbol", self.name).encode()
            )
        return check(result, f"finding {self._label}")[0]

    def _write(self, code: Code, row: Row, ordinal: int, data: bytes) -> None:
        address = self._address(code, row, ordinal)
        with devices.get(ordinal).current() as cuda:
            doing = f"writing {self._label}"
            # Side streams do not wait for a plain copy, nor it for them.
            check(cuda.cuCtxSynchronize(), doing)
            check(cuda.cuMemcpyHtoD(address, data, len(data)), doing)
            check(cuda.cuCtxSynchronize(), doing)
