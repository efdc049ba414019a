"""The JSON from which the runtime checks and packs a module's calls."""

import json
from typing import Any

from ..model import Kernel, ModuleModel, Type, Variable
from .naming import Naming, field_names, param_names


def describe(model: ModuleModel, naming: Naming) -> str:
    """One line for each kernel, variable and type, so that a diff stays small."""
    types = _Types(naming)
    kernels = [json.dumps(_kernel_row(kernel, types)) for kernel in model.kernels]
    variables = [json.dumps(_variable_row(each, types)) for each in model.variables]
    for definition in model.definitions:
        types.key(definition)
    rows = [f"{json.dumps(key)}: {json.dumps(row)}" for key, row in types.rows.items()]

    def section(name: str, brackets: str, lines: list[str]) -> str:
        body = "\n  " + ",\n  ".join(lines) + "\n" if lines else ""
        return f'"{name}": {brackets[0]}{body}{brackets[1]}'

    sections = [
        section("kernels", "[]", kernels),
        section("variables", "[]", variables),
        section("types", "{}", rows),
    ]
    return "{" + ",\n".join(sections) + "}\n"


def _present(**values: Any) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value}


def _kernel_row(kernel: Kernel, types: "_Types") -> dict[str, Any]:
    entry = kernel.entry
    if kernel.params is None:
        keys = [types.add(param.spelling, param.type_row()) for param in entry.params]
    else:
        keys = [types.key(type_) for _, type_ in kernel.params]
    offsets = [param.offset for param in entry.params]
    return {
        "name": kernel.name,
        **_present(
            symbol=entry.symbol != kernel.name and entry.symbol, aliases=kernel.aliases
        ),
        "params": list(zip(param_names(kernel), keys, offsets, strict=True)),
        **entry.needs,
        "targets": {
            str(t): _present(**use._asdict()) for t, use in kernel.targets.items()
        },
    }


def _variable_row(variable: Variable, types: "_Types") -> dict[str, Any]:
    return {
        "name": variable.name,
        **_present(
            symbol=variable.symbol != variable.name and variable.symbol,
            const=variable.const,
        ),
        "type": types.key(variable.type),
        "targets": list(map(str, variable.targets)),
    }


class _Types:
    def __init__(self, naming: Naming) -> None:
        self._naming = naming
        self._keys: dict[Type, str] = {}
        self.rows: dict[str, dict[str, Any]] = {}

    def key(self, type_: Type) -> str:
        if type_ not in self._keys:
            self._keys[type_] = self.add(type_.spelled, self._row(type_))
        return self._keys[type_]

    def add(self, spelled: str, row: dict[str, Any]) -> str:
        key, serial = spelled, 1
        while self.rows.setdefault(key, row) != row:
            serial += 1
            key = f"{spelled}#{serial}"
        return key

    def _row(self, t: Type) -> dict[str, Any]:
        row: dict[str, Any] = {"kind": t.kind}
        if t.kind in ("int", "enum", "struct", "bytes"):
            row["size"] = t.size
        if t.kind in ("int", "enum"):
            row["signed"] = t.signed
        if t.kind in ("struct", "enum"):
            row["class"] = self._naming.class_of(t)
        if t.kind == "float":
            row["dtype"] = t.dtype
        if t.kind == "pointer":
            row |= _present(
                dtype=t.dtype, align=t.align, const=t.const, vector=t.vector
            )
        if t.element:
            row |= {"element": self.key(t.element), "count": t.count}
        if t.kind == "struct" and t.origin:
            fields = zip(field_names(t), t.fields, strict=True)
            row |= {"tag": t.origin.tag, **_present(vector=t.vector)}
            row["fields"] = [[name, self.key(f), at] for name, (_, f, at) in fields]
        return row
