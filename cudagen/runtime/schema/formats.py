"""A description as the JSON that generated modules hold. Only this file knows its keys.

A key may be added freely. One that no runtime may ignore needs a higher `FORMAT`.
"""

from __future__ import annotations

import json
from typing import Any

from .contracts import contract_row, read_contract
from .description import (
    Description,
    KernelInfo,
    Needs,
    TunedRecord,
    TypeInfo,
    Usage,
    VariableInfo,
)

# The latest format of generated code and manifests. Code with no contract, shader or
# struct that stands for a simpler type is still of format 1.
FORMAT = 3

_TYPE_KEYS = [
    {"class_": "class", "length": "count"}.get(name, name) for name in TypeInfo._fields
]
# Other keys are left out when they are empty.
_ALWAYS = {
    "int": ("signed",),
    "enum": ("signed",),
    "struct": ("fields",),
    "array": ("count",),
    "bytes": ("size",),
}


_INDENT = "  "
_NO_TYPE, _NO_USAGE = TypeInfo(""), Usage()


def read(text: str) -> Description:
    """Parse the description that a generated module holds, of any format so far."""
    document = json.loads(text)
    return Description(
        list(map(_read_kernel, document["kernels"])),
        list(map(_read_variable, document["variables"])),
        {key: _read_type(row) for key, row in document["types"].items()},
        document.get("renamed", {}),
        list(map(read_contract, document.get("contracts", ()))),
        list(map(_read_kernel, document.get("winners", ()))),
        [TunedRecord(**row) for row in document.get("tuned", ())],
        document.get("unlisted", {}),
        document.get("int64", "long"),
    )


def _read_type(row: dict[str, Any]) -> TypeInfo:
    return TypeInfo._make(map(row.get, _TYPE_KEYS, _NO_TYPE))


def _read_usage(row: dict[str, int]) -> Usage:
    return Usage._make(map(row.get, Usage._fields, _NO_USAGE))


def _read_variable(row: dict[str, Any]) -> VariableInfo:
    symbol, const = row.get("symbol", row["name"]), row.get("const", False)
    return VariableInfo(row["name"], symbol, const, row["type"], row["targets"])


def _read_kernel(row: dict[str, Any]) -> KernelInfo:
    block, cluster = row.get("block"), row.get("cluster")
    needs = Needs(
        row.get("max_threads"),
        block and tuple(block),
        cluster and tuple(cluster),
        row.get("dynamic_shared", False),
        row.get("grid_sync", False),
        # Format 1 may omit it. Only `__block_size__` gives a block and a cluster.
        row.get("grid_of_clusters", bool(block and cluster)),
    )
    name, usage = row["name"], {t: _read_usage(u) for t, u in row["targets"].items()}
    symbol, aliases = row.get("symbol", name), row.get("aliases", ())
    function = row.get("contract"), row.get("constants", {}), row.get("rank", 0)
    params, shader = row["params"], row.get("shader", {})
    return KernelInfo(name, symbol, aliases, params, needs, usage, *function, shader)


def write(description: Description) -> str:
    """One line for each kernel, variable and type, so that a diff stays small."""

    def section(name: str, brackets: str, lines: list[str]) -> str:
        body = f"\n{_INDENT}" + f",\n{_INDENT}".join(lines) + "\n" if lines else ""
        return f'"{name}": {brackets[0]}{body}{brackets[1]}'

    kernels, variables, types, renamed, contracts, winners, tuned, unlisted, int64 = (
        description
    )
    optional = {
        "winners": [json.dumps(_kernel_row(each)) for each in winners],
        "tuned": [json.dumps(each._asdict()) for each in tuned],
    }
    hidden = [f"{json.dumps(name)}: {json.dumps(it)}" for name, it in unlisted.items()]
    functions = [json.dumps(contract_row(each)) for each in contracts]
    rows = [f"{json.dumps(k)}: {json.dumps(_type_row(t))}" for k, t in types.items()]
    sections = [
        section("kernels", "[]", [json.dumps(_kernel_row(k)) for k in kernels]),
        section("variables", "[]", [json.dumps(_named_row(v)) for v in variables]),
        section("types", "{}", rows),
        *[section("contracts", "[]", functions)] * bool(functions),
        *(section(name, "[]", lines) for name, lines in optional.items() if lines),
        *[section("unlisted", "{}", hidden)] * bool(hidden),
        *[f'"renamed": {json.dumps(renamed)}'] * bool(renamed),
        *[f'"int64": {json.dumps(int64)}'] * (int64 != "long"),
    ]
    return "{" + ",\n".join(sections) + "}\n"


def _present(values: dict[str, Any], *always: str) -> dict[str, Any]:
    return {key: value for key, value in values.items() if value or key in always}


def _named_row(info: KernelInfo | VariableInfo) -> dict[str, Any]:
    symbol = info.symbol != info.name and info.symbol
    return _present(info._asdict() | {"symbol": symbol}, "params")


def _type_row(info: TypeInfo) -> dict[str, Any]:
    row = dict(zip(_TYPE_KEYS, info, strict=True))
    return _present(row, *_ALWAYS.get(info.kind, ()))


def _kernel_row(info: KernelInfo) -> dict[str, Any]:
    row, needs = _named_row(info), info.needs
    del row["needs"]
    row.pop("usage", None)  # A shader has none.
    row |= {} if info.contract is None else {"contract": info.contract}
    stated = ["grid_of_clusters"] if needs.block and needs.cluster else []
    usage = {target: _present(use._asdict()) for target, use in info.usage.items()}
    return row | _present(needs._asdict(), *stated) | {"targets": usage}
