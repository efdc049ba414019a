"""`cudagen inspect`: what a generated package holds. It is read, and never run."""

import argparse
import ast
import json
from pathlib import Path
from typing import Any

from ..generator import manifest
from ..generator.errors import UsageError
from ..generator.report import shown
from ..runtime import images
from ..runtime.targets import show_version


def inspect(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="cudagen inspect", description="Lists the kernels of a generated package."
    )
    parser.add_argument("output", metavar="OUTPUT", type=Path)
    parser.add_argument("--json", action="store_true", help="Print JSON, not a table.")
    arguments = parser.parse_args(words)
    output = arguments.output.resolve()
    recorded = manifest.read(output)
    if recorded is None:
        raise UsageError(
            f"{shown(output)} has no readable {manifest.NAME}; name a folder that "
            "cudagen generated"
        )
    modules = [
        {"name": name, "sources": record.sources, "targets": record.targets}
        | _contents(output / path)
        for name, record in recorded.modules.items()
        for path in record.output
    ]
    if arguments.json:
        print(json.dumps({"modules": modules}, indent=2))
    else:
        _print_tables(modules)
    return 0


def _contents(path: Path) -> dict[str, Any]:
    try:
        description, held = _read_definition(ast.parse(path.read_bytes()))
        kernels = list(map(_kernel, description["kernels"]))
    except (SyntaxError, ValueError, LookupError, AttributeError, TypeError):
        raise UsageError(
            f"{shown(path)} is damaged; run cudagen to regenerate it"
        ) from None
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
        "variables": [
            {"name": row["name"], "ctype": _ctype(row["type"])}
            for row in description["variables"]
        ],
    }


def _read_definition(tree: Any) -> tuple[Any, list[images.Image]]:
    """The arguments of `define`, which is a module's last statement."""
    assigned = {s.targets[0].id: s.value for s in tree.body if hasattr(s, "targets")}
    _, description, *calls = tree.body[-1].value.args
    held = []
    for call in calls:
        options = {each.arg: each.value.value for each in call.keywords}
        make: Any = images.cubin if "toolkit" in options else images.ptx
        held.append(make(call.args[0].value, "", **options))
    return json.loads(ast.literal_eval(assigned[description.id])), held


def _ctype(key: str) -> str:
    return key.partition("#")[0]


def _kernel(row: dict[str, Any]) -> dict[str, Any]:
    zeros = {"registers": 0, "shared": 0, "spills": 0}
    return {
        "name": row["name"],
        "symbol": row.get("symbol", row["name"]),
        "params": [
            {"name": name, "ctype": _ctype(key)} for name, key, _ in row["params"]
        ],
        "dynamic_shared": row.get("dynamic_shared", False),
        "targets": {target: zeros | usage for target, usage in row["targets"].items()},
    }


def _print_tables(modules: list[dict[str, Any]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    console = Console(markup=False, highlight=False, emoji=False)
    if not console.is_terminal:
        console.width = 1000  # One line for each row, as grep would like.
    for module in modules:
        held = (
            f"{i['kind']} {i['target']} (driver {i['oldest_driver']})"
            for i in module["images"]
        )
        console.print(
            f"{module['name']}, from {', '.join(module['sources'])}", style="bold"
        )
        console.print(
            f"oldest driver {module['oldest_driver']}; holds {', '.join(held)}"
        )
        table = Table(box=box.SIMPLE_HEAD)
        table.add_column("kernel", overflow="fold")
        for heading in "target", "registers", "shared bytes", "spilled bytes":
            table.add_column(heading, justify="right")
        for kernel in module["kernels"]:
            params = ", ".join(f"{p['ctype']} {p['name']}" for p in kernel["params"])
            signature = f"{kernel['name']}({params})"
            for target, usage in kernel["targets"].items():
                shared = f"{usage['shared']}{' + dynamic' * kernel['dynamic_shared']}"
                table.add_row(
                    signature,
                    target,
                    str(usage["registers"]),
                    shared,
                    str(usage["spills"]),
                )
                signature = ""
        console.print(table)
