"""Turns a description into the JSON that a generated module holds, and back.

Earlier runtimes ignore a new JSON key, but fail on one in a contract or tuned record.
Increase `FORMAT` for such a key, and for any key that they must not ignore.
"""

import json
from collections.abc import Iterable, Mapping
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

# The format in which generated code and manifests are written. Earlier formats can
# still be read.
FORMAT = 3

# The JSON key of each field of a `TypeInfo`
_TYPE_KEYS = [
    {"class_": "class", "length": "count"}.get(name, name) for name in TypeInfo._fields
]
# The keys that each kind of type has even when they are empty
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
        list(map(_read_kernel, document.get("composites", ()))),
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
    """Return the JSON. Each kernel, variable and type has a line, for small diffs."""

    def section(name: str, brackets: str, lines: list[str]) -> str:
        body = f"\n{_INDENT}" + f",\n{_INDENT}".join(lines) + "\n" if lines else ""
        return f'"{name}": {brackets[0]}{body}{brackets[1]}'

    def array(name: str, rows: Iterable[object]) -> str:
        return section(name, "[]", [json.dumps(row) for row in rows])

    def mapping(name: str, rows: Mapping[str, object]) -> str:
        lines = [f"{json.dumps(key)}: {json.dumps(row)}" for key, row in rows.items()]
        return section(name, "{}", lines)

    types = {key: _type_row(info) for key, info in description.types.items()}
    sections = [
        array("kernels", map(_kernel_row, description.kernels)),
        array("variables", map(_named_row, description.variables)),
        mapping("types", types),
    ]
    if description.composites:
        sections.append(array("composites", map(_kernel_row, description.composites)))
    if description.contracts:
        sections.append(array("contracts", map(contract_row, description.contracts)))
    if description.winners:
        sections.append(array("winners", map(_kernel_row, description.winners)))
    if description.tuned:
        sections.append(array("tuned", (each._asdict() for each in description.tuned)))
    if description.unlisted:
        sections.append(mapping("unlisted", description.unlisted))
    if description.renamed:
        sections.append(f'"renamed": {json.dumps(description.renamed)}')
    if description.int64 != "long":
        sections.append(f'"int64": {json.dumps(description.int64)}')
    return "{" + ",\n".join(sections) + "}\n"


def _present(values: dict[str, Any], *always: str) -> dict[str, Any]:
    """Drop the empty values, except those whose keys are in `always`."""
    return {key: value for key, value in values.items() if value or key in always}


def _named_row(info: KernelInfo | VariableInfo) -> dict[str, Any]:
    symbol = None if info.symbol == info.name else info.symbol
    return _present(info._asdict() | {"symbol": symbol}, "params")


def _type_row(info: TypeInfo) -> dict[str, Any]:
    row = dict(zip(_TYPE_KEYS, info, strict=True))
    return _present(row, *_ALWAYS.get(info.kind, ()))


def _kernel_row(info: KernelInfo) -> dict[str, Any]:
    row, needs = _named_row(info), info.needs
    del row["needs"]
    row.pop("usage", None)  # A shader has none.
    if info.contract is not None:  # An index of 0 is not empty.
        row["contract"] = info.contract
    stated = ["grid_of_clusters"] if needs.block and needs.cluster else []
    usage = {target: _present(use._asdict()) for target, use in info.usage.items()}
    return row | _present(needs._asdict(), *stated) | {"targets": usage}
