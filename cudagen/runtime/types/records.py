"""Compares the fields of a structured dtype with those of a C++ struct."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

_WIDE_FLOATS = "float32", "float64"


class StructFields(NamedTuple):
    """What a record must agree with. It contains the dtypes that do."""

    offsets: Mapping[str, int]  # of the struct's own fields, by name
    dtypes: Mapping[int, str]  # of each number in it, by offset

    def __contains__(self, record: object) -> bool:
        return self.difference(record) is None

    def difference(self, record: Any) -> str | None:
        """Describe the first field that the kernel would misread, if there is one.

        Integers may hold bytes, padding, pointers and the bits of narrow floats.
        """
        for name, (_, offset, *_) in (getattr(record, "fields", None) or {}).items():
            if (own := self.offsets.get(name, offset)) != offset:
                return f"have {name} at byte {offset}, not {own}"
        for offset, number in _numbers_in(record, 0):
            if not (wanted := self.dtypes.get(offset)) or number.itemsize == 1:
                continue
            is_float = number.kind == "f"
            if not number.isnative or (
                number.name != wanted if is_float else wanted in _WIDE_FLOATS
            ):
                return f"have {number} at byte {offset}, not {wanted}"
        return None


def _numbers_in(dtype: Any, start: int) -> Iterator[tuple[int, Any]]:
    """Yield each number's offset and dtype. An array's first item stands for all."""
    base = getattr(dtype, "base", None)
    if getattr(base, "kind", "") in ("i", "u", "f"):
        yield start, base
    for inner, offset, *_ in (getattr(base, "fields", None) or {}).values():
        yield from _numbers_in(inner, start + offset)
