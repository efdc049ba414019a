"""`cudagen inspect`, which lists what a generated package holds without running it."""

import argparse
import ast
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from ..generator.output import manifest
from ..generator.report import UsageError, shown
from ..runtime.schema import formats, images
from ..runtime.schema.contracts import show_function
from ..runtime.schema.description import (
    IMMEDIATE,
    Description,
    KernelInfo,
    read_entry,
    spelling_of,
)
from ..runtime.schema.targets import show_version

_Json = dict[str, Any]  # a piece of the `--json` output, which also feeds the tables


def inspect(words: list[str]) -> int:
    """Print a table for each module, or JSON."""
    parser = argparse.ArgumentParser(
        prog="cudagen inspect", description="Lists the kernels of a generated package."
    )
    parser.add_argument("output", metavar="OUTPUT", type=Path)
    parser.add_argument("--json", action="store_true", help="Print JSON, not a table.")
    arguments = parser.parse_args(words)
    output = arguments.output.resolve()
    recorded = manifest.require(output)
    modules = [
        {"name": name, "sources": entry.sources, "targets": entry.targets}
        | _contents(output / path)
        for name, entry in recorded.modules.items()
        for path in entry.output
    ]
    if arguments.json:
        print(json.dumps({"modules": modules}, indent=2))
    else:
        _print_tables(modules)
    return 0


def _contents(path: Path) -> _Json:
    try:
        description, held = _parse_module(path)
        unlisted = description.unlisted_symbols()
        listed = (info for info in description.kernels if info.symbol not in unlisted)
        kernels = [_kernel(info, description) for info in listed]
        composites = [_composite(info, description) for info in description.composites]
    except (SyntaxError, ValueError, LookupError, AttributeError, TypeError):
        raise UsageError(
            f"{shown(path)} is damaged; run cudagen to regenerate it"
        ) from None
    if not held:  # It is a shader.
        return {"kernels": kernels, "composites": composites}
    return {
        "oldest_driver": show_version(min(image.driver for image in held)),
        "images": [
            {
                "kind": i.kind,
                "target": str(i.target),
                "oldest_driver": show_version(i.driver),
            }
            for i in held
        ],
        "kernels": kernels,
        "composites": composites,
        "variables": [
            {"name": info.name, "ctype": spelling_of(info.type)}
            for info in description.variables
        ],
    }


def _parse_module(path: Path) -> tuple[Description, list[images.Image]]:
    """Read a generated module's description, and its images without their code.

    Its last statement is `define(FUNCTIONS, DESCRIPTION, cubin(...), ptx(...), ...)`,
    where DESCRIPTION names a variable that holds a literal. Any other layout raises.
    """
    statements: list[Any] = ast.parse(path.read_bytes()).body
    assigned = {s.targets[0].id: s.value for s in statements if hasattr(s, "targets")}
    _, description, *rest = statements[-1].value.args
    held = []
    for call in (each for each in rest if hasattr(each, "keywords")):
        target = call.args[0].value
        options = {keyword.arg: keyword.value.value for keyword in call.keywords}
        if "toolkit" in options:
            held.append(images.cubin(target, "", **options))
        else:
            held.append(images.ptx(target, "", **options))
    return formats.read(ast.literal_eval(assigned[description.id])), held


def _kernel(info: KernelInfo, description: Description) -> _Json:
    contract = None if info.contract is None else description.contracts[info.contract]
    return {
        "name": info.name,
        "function": info.name + show_function(contract) if contract else None,
        "symbol": info.symbol,
        "params": [{"name": n, "ctype": spelling_of(key)} for n, key, _ in info.params],
        "dynamic_shared": info.needs.dynamic_shared,
        "targets": {target: usage._asdict() for target, usage in info.usage.items()},
    } | (_shader_details(info) if info.shader else {})


def _composite(info: KernelInfo, description: Description) -> _Json:
    contract = description.contracts[info.contract or 0]
    return {
        "name": info.name,
        "function": info.name + show_function(contract),
        "steps": [step.text for step in contract.steps],
    }


def _shader_details(info: KernelInfo) -> _Json:
    entry = read_entry(info.shader)
    return {
        "workgroup_size": info.needs.block,
        "bindings": [
            space if space == IMMEDIATE else f"{group}.{binding}"
            for space, group, binding, _ in entry.resources
        ],
        "overrides": list(entry.overrides),
        "features": entry.features,
    }


def _print_tables(modules: list[_Json]) -> None:
    from rich import box  # It is slow to import, and `--json` does not need it.
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000  # Keep each row on one line, for grep.
    for module in modules:
        console.print(
            f"{module['name']}, from {', '.join(module['sources'])}", style="bold"
        )
        table = Table(box=box.SIMPLE_HEAD)
        table.add_column("kernel", overflow="fold")
        if "images" in module:
            held = (
                f"{i['kind']} {i['target']} (driver {i['oldest_driver']})"
                for i in module["images"]
            )
            console.print(
                f"oldest driver {module['oldest_driver']}; holds {', '.join(held)}"
            )
            headings = "target", "registers", "shared bytes", "spilled bytes"
        else:
            console.print("holds SPIR-V and WGSL")
            headings = "workgroup", "bindings", "overrides", "features"
        for heading in headings:
            table.add_column(heading, justify="right")
        for kernel in module["kernels"]:
            params = ", ".join(f"{p['ctype']} {p['name']}" for p in kernel["params"])
            signature = f"{kernel['name']}({params})"
            if kernel["function"]:
                table.add_row(kernel["function"])
                signature = f"  {signature}"
            for cells in _rows(kernel):
                table.add_row(signature, *cells)
                signature = ""
        for composite in module["composites"]:
            table.add_row(composite["function"])
            for step in composite["steps"]:
                table.add_row(f"  {step}")
        console.print(table)


def _rows(kernel: _Json) -> Iterator[list[str]]:
    for target, usage in kernel["targets"].items():
        shared = str(usage["shared"])
        if kernel["dynamic_shared"]:
            shared += " + dynamic"
        yield [target, str(usage["registers"]), shared, str(usage["spills"])]
    if size := kernel.get("workgroup_size"):
        lists = (kernel[key] for key in ("bindings", "overrides", "features"))
        yield ["x".join(map(str, size)), *map(", ".join, lists)]
