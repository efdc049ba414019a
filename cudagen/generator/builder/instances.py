"""From a member and tuned values to the name of an instance, and back."""

import re
from collections.abc import Mapping, Sequence

from ...runtime.schema.contracts import Contract, Value
from ...runtime.schema.instance_names import canonical
from ..project.recipes import Recipe


def arguments_of(name: str) -> list[str]:
    """Those between the angle brackets, if it has any."""
    arguments, depth = [""], 0
    for character in name.partition("<")[2][:-1]:
        depth += (character in "<([{") - (character in ">)]}")
        if character == "," and not depth:
            arguments.append("")
        else:
            arguments[-1] += character
    return [each.strip() for each in arguments if each.strip()]


def instance_of(member: str, contract: Contract, values: Mapping[str, Value]) -> str:
    """The member's own name, if `values` change none of its arguments."""
    arguments = own = arguments_of(member)
    for index, name in enumerate(contract.template[: len(own)]):
        if name in values and not is_same(own[index], values[name]):
            arguments = [*arguments]
            arguments[index] = _spelled(values[name])
    family = member.partition("<")[0]
    return member if arguments is own else f"{family}<{', '.join(arguments)}>"


def pattern_of(member: str, contract: Contract) -> str:
    """How a record names it, so that it outlives a change of the default."""
    return instance_of(member, contract, {name: name for name in contract.tunes})


def fits(pattern: str, member: str, contract: Contract) -> bool:
    wanted, own = arguments_of(pattern), arguments_of(member)
    names = [*contract.template, *[""] * len(own)]
    return len(wanted) == len(own) and all(
        each == name or is_same(argument, each)
        for each, argument, name in zip(wanted, own, names, strict=False)
    )


def defaults_of(member: str, contract: Contract) -> dict[str, Value]:
    """The values that the untuned member has."""
    own = dict(zip(contract.template, arguments_of(member), strict=False))
    defaults = {}
    for name, values in contract.tunes.items():
        argument = own.get(name, _spelled(values[0]))
        number = re.fullmatch(r"(-?\d+)[ul]*", argument)
        unlisted = int(number[1]) if number else argument
        defaults[name] = next((v for v in values if is_same(argument, v)), unlisted)
    return defaults


def is_same(argument: str, value: Value) -> bool:
    return canonical(f"<{argument}>") == canonical(f"<{_spelled(value)}>")


def _spelled(value: Value) -> str:
    return str(value).lower() if isinstance(value, bool) else str(value)


def module_of(recipe: Recipe) -> str:
    """A record's `module`, which keeps the builds of one source apart."""
    if recipe.is_open:
        defines = (f"-D{each}" for each in recipe.settings.define)
        return " ".join([*defines, *recipe.settings.flags])
    return recipe.name if recipe.is_variant else ""


def with_instances(recipe: Recipe, added: Sequence[tuple[int, str]]) -> Recipe:
    """Each of `added` is the index of a source, and an instance for that to emit."""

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
