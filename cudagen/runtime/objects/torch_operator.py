"""A kernel as an operator that torch.compile traces."""

import re
from collections.abc import Callable, Sequence
from hashlib import sha256
from importlib import import_module
from typing import Any

from ..arrays.array import TRACKED
from ..common.errors import Refusal
from ..launching.dispatcher import Dispatcher
from ..types.aggregates import StructType
from ..types.base import CType, Field
from ..types.numbers import Bool, Floating, Integer
from ..types.pointer import Pointer
from .launchable import Launchable

_READ, _WRITTEN = "Tensor?", "Tensor(!)?"

# The fields at each position of the members that one schema stands for.
Columns = Sequence[Sequence[Field]]

_libraries: list[Any] = []  # torch drops what a library registered along with it.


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

    def run(*args: Any) -> None:
        shape = tuple(launch(*args))
        grid = shape[0]
        if not (0 in grid if isinstance(grid, (tuple, list)) else grid == 0):
            kernel[shape](*args)

    dispatcher = kernel.__cudagen_launcher__.dispatcher
    title = dispatcher.title
    overloads = {_schema(title, columns): columns for columns in _overloads(dispatcher)}
    name = _unused_name(torch, title, "".join(overloads))
    for index, (schema, columns) in enumerate(overloads.items()):
        suffix = f".form{index}" * (len(overloads) > 1)
        operator = _define(torch, title, name + suffix, schema, columns, run)
    return operator if len(overloads) == 1 else getattr(torch.ops.cudagen, name)


def _unused_name(torch: Any, title: str, schemas: str) -> str:
    # Inductor's disk cache knows an operator by its name alone.
    digest = sha256(schemas.encode()).hexdigest()[:8]
    name = stem = re.sub(r"\W+", "_", f"{title}.{digest}", flags=re.ASCII)
    serial = 1
    while hasattr(torch.ops.cudagen, name):  # The same kernel, launched another way.
        serial += 1
        name = f"{stem}_{serial}"
    return name


def _define(
    torch: Any,
    title: str,
    name: str,
    schema: str,
    columns: Columns,
    run: Callable[..., None],
) -> Any:
    written = {i: same[0] for i, same in enumerate(columns) if any(map(_writes, same))}
    operator = torch.library.custom_op(
        f"cudagen::{name}",
        run,
        mutates_args=[_ascii(field.name) for field in written.values()],
        schema=schema,
    )
    operator.register_fake(lambda *args: None)
    if not written:  # It prints or sets a variable, and would be dropped as dead code.
        effects = import_module("torch._higher_order_ops.effects")
        effects._register_effectful_op(
            operator._opoverload, effects._EffectType.ORDERED
        )

    # Grad mode is off within `run`, so this is the last that can see it.
    def refuse_tracked(*args: Any) -> None:
        for index, field in written.items() if torch.is_grad_enabled() else ():
            if args[index] is not None and args[index].requires_grad:
                way_out = (
                    "call it in a torch.autograd.Function or under torch.no_grad()"
                )
                refusal = Refusal(ValueError, TRACKED, way_out)
                raise refusal.within(field.name, field.ctype.name).error(title)
        with torch._C._AutoDispatchBelowAutograd():
            operator(*args)

    _libraries.append(torch.library.Library("cudagen", "FRAGMENT"))
    for key in "AutogradCUDA", "AutogradCPU":  # The latter, for pinned memory.
        _libraries[-1].impl(name, refuse_tracked, key)
    return operator


def _writes(field: Field) -> bool:
    return isinstance(field.ctype, Pointer) and not field.ctype.const


def _ascii(name: str) -> str:
    return re.sub(r"[^\0-\x7f]", lambda letter: f"_u{ord(letter[0]):04x}", name)


def _overloads(dispatcher: Dispatcher) -> list[Columns]:
    """The members and targets, grouped by where they take tensors and lists."""
    groups: dict[object, list[list[Field]]] = {}
    for prototype in dispatcher.prototypes():
        fields = prototype.signature.fields
        form = tuple(
            (isinstance(ctype, Pointer), isinstance(ctype, StructType))
            for _, ctype, _ in fields
        )
        groups.setdefault(form, []).append(fields)
    return [list(zip(*lists, strict=True)) for lists in groups.values()]


def _schema(title: str, columns: Columns) -> str:
    declared = []
    for index, same in enumerate(columns):
        kinds = {_schema_type(title, field) for field in same}
        if _WRITTEN in kinds:
            kind = _WRITTEN.replace("!", f"a{index}!")
        elif len(kinds) == 1:
            (kind,) = kinds
        else:
            kind = "Scalar[]" if isinstance(same[0].ctype, StructType) else "Scalar"
        declared.append(f"{kind} {_ascii(same[0].name)}")
    return f"({', '.join(declared)}) -> ()"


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
