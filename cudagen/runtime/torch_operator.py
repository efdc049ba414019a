"""A kernel as an operator that torch.compile traces."""

import re
from collections.abc import Callable
from importlib import import_module
from typing import Any

from .launchable import Launchable
from .types.aggregates import Field, Record
from .types.base import CType
from .types.numbers import Bool, Floating, Integer
from .types.pointer import Pointer


def torch_op(kernel: Launchable[Any], launch: Callable[..., tuple[Any, ...]]) -> Any:
    """A `torch.library` operator that takes the kernel's arguments, and returns None.

    `launch` takes the same arguments, and returns `(grid, block)` or
    `(grid, block, shared)`. An empty grid launches nothing. Non-const pointers are
    the operator's mutated arguments.
    """
    if not isinstance(kernel, Launchable):
        raise TypeError(
            f"torch_op takes a kernel but got {kernel!r}; for one of a standalone "
            "package, use that package's own cudagen.torch_op"
        )
    torch = import_module("torch")
    params = _params(kernel)
    declared = (
        f"{kind.replace('!', f'a{index}!')} {name}"
        for index, (name, kind) in enumerate(params)
    )

    def run(*args: Any) -> None:
        shape = tuple(launch(*args))
        grid = shape[0]
        if not (0 in grid if isinstance(grid, (tuple, list)) else grid == 0):
            kernel[shape](*args)

    name = stem = re.sub(
        r"\W+", "_", f"{kernel._module.name}.{kernel.name}", flags=re.A
    )
    serial = 1
    while hasattr(torch.ops.cudagen, name):  # The same kernel, launched another way.
        serial += 1
        name = f"{stem}_{serial}"
    operator = torch.library.custom_op(
        f"cudagen::{name}",
        run,
        mutates_args=[name for name, kind in params if "!" in kind],
        schema=f"({', '.join(declared)}) -> ()",
    )
    operator.register_fake(lambda *args: None)
    return operator


def _params(kernel: Launchable[Any]) -> list[tuple[str, str]]:
    """The name and schema type of each parameter, over all members and targets."""
    lists = [entry.signature.fields for entry in kernel._entries()]
    disagree = TypeError(
        f"{kernel._label}: its members take different arguments, so they cannot be one "
        "operator; pick one with .of() or .members"
    )
    if len(set(map(len, lists))) > 1:
        raise disagree
    params = []
    for same in zip(*lists, strict=True):
        kinds = {_schema_type(kernel, field) for field in same}
        if len(kinds) > 1 and not kinds <= {"SymInt", "float", "bool"}:
            raise disagree
        params.append((same[0].name, kinds.pop() if len(kinds) == 1 else "Scalar"))
    return params


def _schema_type(kernel: Launchable[Any], field: Field) -> str:
    ctype = field.ctype
    if isinstance(ctype, Pointer):
        return "Tensor?" if ctype.const else "Tensor(!)?"
    if isinstance(ctype, Record) and ctype.vector:
        return f"{_number_type(ctype.fields[0].ctype)}[]"
    if number := _number_type(ctype):
        return number
    raise TypeError(
        f"{kernel._label}: {field.name} is `{ctype.name}`, which a torch operator "
        "cannot take; it needs C++ pointers, numbers and vectors"
    )


def _number_type(ctype: CType) -> str | None:
    if isinstance(ctype, Integer):
        return "bool" if isinstance(ctype, Bool) else "SymInt"
    return "float" if isinstance(ctype, Floating) else None
