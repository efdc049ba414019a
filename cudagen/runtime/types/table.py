"""Builds types from the rows of a module's description."""

from collections.abc import Mapping
from typing import Any

from .aggregates import Field, FixedArray, Opaque, Record
from .base import CType
from .numbers import Bool, Enumeration, Floating, Integer
from .pointer import Pointer


class TypeTable(dict[str, CType]):
    """Types by key: the C++ spelling, then `#2` where two types are spelled alike."""

    def __init__(self, rows: Mapping[str, Any], classes: Mapping[str, Any]) -> None:
        self._rows, self._classes = rows, classes

    def __missing__(self, key: str) -> CType:
        return self.setdefault(key, self._build(key.partition("#")[0], self._rows[key]))

    def of_class(self, name: str) -> CType | None:
        keys = (key for key, row in self._rows.items() if row.get("class") == name)
        return next((self[key] for key in keys), None)

    def _build(self, name: str, row: Mapping[str, Any]) -> CType:
        def class_() -> Any:
            return self._classes[row["class"]]

        vector = row.get("vector", False)
        match row["kind"]:
            case "int":
                return Integer(name, row["size"], row["signed"])
            case "bool":
                return Bool(name)
            case "enum":
                return Enumeration(name, row["size"], row["signed"], class_)
            case "float":
                return Floating(name, row["dtype"])
            case "pointer":
                const = row.get("const", False)
                return Pointer(name, row.get("dtype"), row["align"], const, vector)
            case "array":
                return FixedArray(name, self[row["element"]], row["count"])
            case "struct":
                fields = [Field(n, self[key], at) for n, key, at in row["fields"]]
                return Record(name, row["tag"], row["size"], fields, vector, class_)
            case "sized":
                from .sized import Sized

                return Sized(name, row["ptx"], row["size"])
        return Opaque(name, row["size"])
