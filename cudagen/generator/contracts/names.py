"""Resolves the names in a draft against one kernel.

A name is an operand, a `@let`, a constant that the compiler knows, or a property of the
device, such as `SMS`. Any other name that stands alone in a shape of `@call` is a
*size*, which each call binds to the length of that axis.
"""

import re
from collections.abc import Collection, Iterator
from typing import NamedTuple

from ...runtime.errors import suggest
from ...runtime.schema.contracts import (
    DEVICE_NAMES,
    INPUT,
    OUTPUT,
    SCRATCH,
    Expression,
    passed_on,
)
from ..model.module import Fields, Kernel, Type
from ..model.naming import field_names
from .expressions import names_in
from .mistakes import COMMENT_HINT, Line, Mistakes, meant_dtype
from .parser import Draft


class Leaf(NamedTuple):
    """A kernel parameter, or a field of one, and the contract's name that fills it."""

    path: tuple[int, ...]  # the parameter's index, then the index of each nested field
    name: str
    type: Type


def axis_name(axis: Expression) -> str | None:
    """Return an axis's name if it is a bare name, as in `x[n]` or `x[*n]`."""
    match axis:
        case str(name) | ["star", str(name)] if name.isidentifier():
            return name
    return None


def axis_names(draft: Draft, *roles: str) -> list[str]:
    """Return the bare names in the shapes of the operands that have these roles."""
    shapes = (o.shape or () for o in draft.operands.values() if o.role in roles)
    return [name for shape in shapes for axis in shape if (name := axis_name(axis))]


def source_names(params: Fields) -> list[str]:
    """Return each parameter's name as a contract must spell it.

    This is its C++ name, or its Python name if it is unnamed or comes from a pack.
    """
    names = [name for name, _, _ in params]
    pairs = zip(names, field_names(params), strict=True)
    return [own if own and names.count(own) == 1 else made for own, made in pairs]


def parameter_names(params: Fields) -> set[str]:
    """Return the names of the parameters, and of the fields of their structs."""
    found = set(source_names(params))
    pending, seen = [type_ for _, type_, _ in params], set()
    while pending:
        type_ = pending.pop()
        if not (type_.vector or type_.like) and type_ not in seen:
            seen.add(type_)
            for name, inner, _ in type_.fields:
                found.add(name)
                pending.append(inner)
    return found


def pointers_to(array: str, kernel: Kernel) -> list[Type]:
    """Return the type of each pointer that an array of the contract may fill."""
    return [
        type_
        for name, types in kernel.operand_types().items()
        for type_ in types
        if type_.kind == "pointer"
        and array in passed_on(name, kernel.known_contract.lets)
    ]


def for_compiler(draft: Draft, params: Fields) -> dict[str, bool]:
    """Map each name that may be a C++ constant to whether it may be a size instead."""
    own = {*draft.operands, *draft.lets, *parameter_names(params)}
    sizes = {*axis_names(draft, INPUT, OUTPUT), *DEVICE_NAMES}
    used = (name for _, expression in draft.uses for name in names_in(expression))
    return {name: name in sizes for name in used if name not in own}


def sizes_of(draft: Draft, constants: Collection[str]) -> set[str]:
    """Return the names that each call binds to the length of an axis."""
    defined = {*draft.operands, *draft.lets, *constants, *DEVICE_NAMES}
    return set(axis_names(draft, INPUT, OUTPUT)) - defined


def find_leaves(draft: Draft, kernel: Kernel, mistakes: Mistakes) -> list[Leaf]:
    """Match each parameter to the name that fills it.

    A struct that no name fills is matched field by field. A parameter that nothing
    fills is an error, and so is a `@let p.w` that fills no field.
    """
    providers = {*draft.operands, *draft.lets, *sizes_of(draft, kernel.constants)}
    dotted = [name for name in draft.lets if "." in name]
    visited = []

    def is_filled_by_field(type_: Type, full_name: str) -> bool:
        if type_.kind != "struct":
            return False
        if any(name.startswith(f"{full_name}.") for name in dotted):
            return True
        if type_.vector:
            return False
        is_empty = type_.is_tag or not type_.fields
        return is_empty or bool(providers & parameter_names(type_.fields))

    def visit(path: tuple[int, ...], full_name: str, type_: Type) -> Iterator[Leaf]:
        name, type_ = full_name.rpartition(".")[2], type_.plain
        visited.append(full_name)
        if full_name in providers:
            yield Leaf(path, full_name, type_)
        elif name in providers:
            yield Leaf(path, name, type_)
        elif is_filled_by_field(type_, full_name):
            for index, (inner, field, _) in enumerate(type_.fields):
                yield from visit((*path, index), f"{full_name}.{inner}", field)
        else:
            spare = providers - parameter_names(kernel.params) - set(dotted)
            cure = suggest(name, spare) or f". Name {name} in @call, or give it a @let"
            problem = f"nothing fills the parameter `{type_.spelled} {full_name}`"
            mistakes.add(draft.call, problem + cure)

    leaves: list[Leaf] = []
    for index, name in enumerate(source_names(kernel.params)):
        leaves += visit((index,), name, kernel.params[index][1])
    for name in set(dotted).difference(visited):
        fields = (each for each in visited if "." in each)
        cure = suggest(name, fields) or ". Name one of a struct that nothing else fills"
        mistakes.add(draft.lines[name], f"there is no field {name} to fill{cure}")
    return leaves


def check_names(draft: Draft, kernel: Kernel, mistakes: Mistakes) -> None:
    """Report each name that is unknown, ambiguous, or used before its `@let`."""
    constants = kernel.constants
    known = {*draft.operands, *constants, *DEVICE_NAMES, *sizes_of(draft, constants)}
    for name in set(draft.lets).intersection(axis_names(draft, INPUT)):
        mistakes.add(
            draft.lines[name],
            f"{name} is filled by two things: this line, and an input's shape. Rename "
            "one, or use @require",
        )
    for line, expression in draft.uses:
        for name in names_in(expression):
            if name in draft.lets and not _is_in_scope(draft, name, line):
                mistakes.add(
                    line, f"{name} is not known yet; move its @let above this line"
                )
            elif name in DEVICE_NAMES and name in constants:
                mistakes.add(
                    line,
                    f"{name} is built into contracts, but the source defines it "
                    f'too. Write cpp("{name}") for the source\'s value, or rename it',
                )
            elif name not in known and name not in draft.lets:
                mistakes.add(line, _unknown(draft, name, kernel.params, known, line))


def _is_in_scope(draft: Draft, name: str, line: Line) -> bool:
    """Return whether a `@let` is visible on a line. Shapes see every `@let`."""
    shapes = line.text.startswith(("@call", "@scratch"))
    return shapes or name in draft.tunes or draft.lines[name].position < line.position


def _unknown(
    draft: Draft, name: str, params: Fields, known: set[str], line: Line
) -> str:
    """Return the most helpful message for a name that resolves to nothing."""
    nearest = suggest(name, {*known, *draft.lets})
    if ".dtype" in line.text and (dtype := meant_dtype(name)):
        return f'{name} is unknown. In an expression, write the dtype as "{dtype}"'
    if re.search(rf"//\s*{re.escape(name)}\b", line.text):
        return f"{name} is unknown, and {COMMENT_HINT.format('//')}{nearest}"
    is_size = name in parameter_names(params) or name in axis_names(draft, SCRATCH)
    if is_size or (line is draft.call and not nearest):
        return (
            f"no array or argument can bind {name}. Let it stand alone in a shape of "
            "@call, make it an argument, or give it a @let"
        )
    return (
        f"{name} is unknown: it is not a size, argument or @let, nor a constant that"
        f" the compiler knows here{nearest or '. Define it above the kernel'}"
    )
