"""Converts between a kernel's tuned values and the names of its template instances.

A *member* is an instance that the source or the settings ask for, such as `gemm<float,
64, 64>`. Tuning substitutes other values for the arguments that its `@tune` line names.
"""

import re
from collections.abc import Mapping, Sequence

from ...runtime.schema.contracts import Contract, Value
from ...runtime.schema.instance_names import canonical
from ..project.recipes import Recipe


def arguments_of(name: str) -> list[str]:
    """Return the template arguments in a kernel's name."""
    arguments, depth = [""], 0
    for character in name.partition("<")[2][:-1]:
        depth += (character in "<([{") - (character in ">)]}")
        if character == "," and not depth:
            arguments.append("")
        else:
            arguments[-1] += character
    return [each.strip() for each in arguments if each.strip()]


def instance_of(member: str, contract: Contract, values: Mapping[str, Value]) -> str:
    """Return a member's name with `values` substituted for its template arguments."""
    own = arguments_of(member)
    arguments = list(own)
    for index, name in enumerate(contract.template[: len(own)]):
        if name in values and not is_same(own[index], values[name]):
            arguments[index] = _spelled(values[name])
    family = member.partition("<")[0]
    return member if arguments == own else f"{family}<{', '.join(arguments)}>"


def pattern_of(member: str, contract: Contract) -> str:
    """Return a member's name with each tuned value replaced by its parameter's name.

    An example is `gemm<float, BM>`. A tuned file's records use this pattern, so that
    they survive a change of the default values.
    """
    return instance_of(member, contract, {name: name for name in contract.tunes})


def fits(pattern: str, member: str, contract: Contract) -> bool:
    """Return whether a member matches a record's pattern."""
    wanted, own = arguments_of(pattern), arguments_of(member)
    names = [*contract.template, *[""] * len(own)]
    return len(wanted) == len(own) and all(
        each == name or is_same(argument, each)
        for each, argument, name in zip(wanted, own, names, strict=False)
    )


def defaults_of(member: str, contract: Contract) -> dict[str, Value]:
    """Return the value that each tuned name has in the untuned member."""
    own = dict(zip(contract.template, arguments_of(member), strict=False))
    defaults = {}
    for name, values in contract.tunes.items():
        argument = own.get(name, _spelled(values[0]))
        number = re.fullmatch(r"(-?\d+)[ul]*", argument)
        unlisted = int(number[1]) if number else argument
        defaults[name] = next((v for v in values if is_same(argument, v)), unlisted)
    return defaults


def is_same(argument: str, value: Value) -> bool:
    """Return whether a template argument spells `value`."""
    return canonical(f"<{argument}>") == canonical(f"<{_spelled(value)}>")


def _spelled(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def module_of(recipe: Recipe) -> str:
    """Return the `module` field for a record. It tells one source's builds apart."""
    if recipe.is_open:
        defines = (f"-D{each}" for each in recipe.settings.define)
        return " ".join([*defines, *recipe.settings.flags])
    return recipe.name if recipe.is_variant else ""


def with_instances(recipe: Recipe, added: Sequence[tuple[int, str]]) -> Recipe:
    """Return a recipe that also instantiates each (source index, name) in `added`."""

    def listed(own: Sequence[str], source: int | None) -> tuple[str, ...]:
        new = (name for index, name in added if source in (index, None))
        return tuple(dict.fromkeys([*own, *new]))

    merged = recipe.settings
    return recipe._replace(
        settings=merged._replace(instantiate=listed(merged.instantiate, None)),
        per_source=tuple(
            own._replace(instantiate=listed(own.instantiate, index))
            for index, own in enumerate(recipe.per_source)
        ),
    )
