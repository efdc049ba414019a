"""The schemas of an operator that takes a kernel's own parameters."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from ...launching.dispatcher import Dispatcher
from ...types.aggregates import StructType
from ...types.base import CType, Field
from ...types.numbers import Bool, Floating, Integer
from ...types.pointer import Pointer

_READ, _WRITTEN = "Tensor?", "Tensor(!)?"

# The fields at each position of the members that one schema stands for.
_Columns = Sequence[Sequence[Field]]


class Schema(NamedTuple):
    parameters: tuple[str, ...]  # as torch declares them
    written: dict[int, Field]  # by position

    def __str__(self) -> str:
        return f"({', '.join(self.parameters)}) -> ()"

    def mutated_names(self) -> list[str]:
        return [_ascii(field.name) for field in self.written.values()]


def schemas_of(dispatcher: Dispatcher) -> list[Schema]:
    """Return one for each way in which members and targets take tensors and lists."""
    groups: dict[object, list[list[Field]]] = {}
    for prototype in dispatcher.prototypes():
        fields = prototype.signature.fields
        form = tuple(
            (isinstance(ctype, Pointer), isinstance(ctype, StructType))
            for _, ctype, _ in fields
        )
        groups.setdefault(form, []).append(fields)
    columns = (list(zip(*lists, strict=True)) for lists in groups.values())
    return [_schema(dispatcher.title, each) for each in columns]


def _schema(title: str, columns: _Columns) -> Schema:
    declared, written = [], {}
    for index, same in enumerate(columns):
        kinds = {_schema_type(title, field) for field in same}
        if _WRITTEN in kinds:
            kind, written[index] = _WRITTEN.replace("!", f"a{index}!"), same[0]
        elif len(kinds) == 1:
            (kind,) = kinds
        else:
            kind = "Scalar[]" if isinstance(same[0].ctype, StructType) else "Scalar"
        declared.append(f"{kind} {_ascii(same[0].name)}")
    return Schema(tuple(declared), written)


def _ascii(name: str) -> str:
    return re.sub(r"[^\0-\x7f]", lambda letter: f"_u{ord(letter[0]):04x}", name)


def _schema_type(title: str, field: Field) -> str:
    ctype = field.ctype
    if isinstance(ctype, Pointer):
        return _READ if ctype.const else _WRITTEN
    if isinstance(ctype, StructType) and ctype.vector:
        return f"{_number_type(ctype.fields[0].ctype)}[]"
    if number := _number_type(ctype):
        return number
    raise TypeError(
        f"{title}: {field.name} is `{ctype.name}`, which a torch operator "
        "cannot take; it needs C++ pointers, numbers and vectors"
    )


def _number_type(ctype: CType) -> str | None:
    if isinstance(ctype, Bool):
        return "bool"
    if isinstance(ctype, Integer):  # A SymInt is signed, and has 64 bits.
        return "SymInt" if ctype.high < 2**63 else "Scalar"
    return "float" if isinstance(ctype, Floating) else None
