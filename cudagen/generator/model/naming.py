"""Chooses the Python name of every kernel, variable, constant and class of a module.

Some names are *unlisted*: the module has no statement or stub for them, and the runtime
resolves them on first use. That serves the kernels that CUB and Thrust instantiate for
host code, the structs that no stub mentions, and the class names that only old pickles
hold.
"""

import builtins
from collections import Counter
from collections.abc import Iterable
from typing import NamedTuple
from zlib import crc32

from ..report import SOURCE_ROOT, BuildError
from .identifiers import ascii_name, distinct, identifier
from .module import Fields, Kernel, ModuleModel, Origin, Type, by_family, is_family

# A class name that spells out template arguments is used only up to this length.
_LONGEST_CLASS_NAME = 32


class Naming(NamedTuple):
    """The Python names of one module."""

    # Functions, variables and constants, by kind and C++ name. Each has its full name,
    # and also its name without the namespace if that is unambiguous.
    objects: dict[tuple[str, str], list[str]]
    classes: dict[Type, str]
    classes_by_origin: dict[Origin | None, str]
    classes_by_body: dict[object, str]
    # Further names of a class, such as `Pair_float_` for `Pair`.
    class_aliases: dict[Type, list[str]]
    unlisted: dict[str, tuple[str, str]]  # as in `Description.unlisted`
    reserved: tuple[str, ...]

    def taken(self) -> set[str]:
        """Return every name that the module's own imports must avoid."""
        names = {name for both in self.objects.values() for name in both}
        fields = {name for type_ in self.classes for name in field_names(type_.fields)}
        names.update(*self.class_aliases.values())
        return {*self.reserved, *names, *self.classes.values(), *fields}

    def class_of(self, type_: Type) -> str:
        """Return the class name of a struct or enum, seeing through typedefs."""
        return self.classes_by_body[_body(type_)]


def _body(type_: Type) -> object:
    """Return what identifies a struct or enum under any typedef."""
    return type_.origin, type_.size, type_.fields, type_.enumerators


def name_everything(model: ModuleModel) -> Naming:
    """Name all that a module offers. In a clash, the earlier step wins.

    1. Kernels, variables and constants get their full names, such as `geo_fill`.
    2. Structs and enums get theirs, such as `Pair_float_`.
    3. Short names, such as `fill` and `Pair`, are given where they are free.

    Raises:
        BuildError: A name is also that of a submodule.
    """
    reserved = *model.code_names, "FUNCTIONS"
    keys = [
        *dict.fromkeys(("kernel", kernel.family) for kernel in model.kernels),
        *(("composite", each.name) for each in model.composites),
        *dict.fromkeys(("variable", variable.name) for variable in model.variables),
        *(("constant", name) for name in model.constants),
    ]
    qualified = [name.removeprefix("::") for _, name in keys]
    # "\0" becomes a single `_`, and makes `a::b` give way to a kernel named `a_b`.
    full = distinct((name.replace("::", "\0") for name in qualified), reserved)
    tags = [type_.origin.tag for type_ in model.definitions if type_.origin]
    full_classes = distinct(tags, reserved, taken=full)

    short = [identifier(_without_namespace(name), reserved) for name in qualified]
    _refuse_submodule_names({*full, *short, *full_classes}, model)
    claims = Counter(short) + Counter({*full, *full_classes})
    objects = {
        key: [long, brief] if claims[brief] == 1 else [long]
        for key, long, brief in zip(keys, full, short, strict=True)
    }
    escaped = full_classes
    if model.escapes_names:
        escaped = distinct(map(ascii_name, tags), reserved, taken=full)
    fields = (name for type_ in model.definitions for name in field_names(type_.fields))
    taken = {*full, *short, *full_classes, *escaped, *model.submodules, *fields}
    short_classes = _short_class_names(tags, full_classes, reserved, taken)
    classes = dict(zip(model.definitions, short_classes, strict=True))

    # A pickle holds the name that its class had when it was written. In a package of
    # format 1 that was the full name, with nvcc's escapes, so both must still resolve.
    aliases: dict[Type, list[str]] = {type_: [] for type_ in classes}
    unlisted = _unlisted(model, objects, classes)
    for type_, tag, long, old in zip(classes, tags, full_classes, escaped, strict=True):
        name = classes[type_]
        if long != name:
            if name in unlisted or len(long) > _LONGEST_CLASS_NAME:
                unlisted[long] = "class", name
            else:
                aliases[type_].append(long)
        if not tag.isascii() and old not in (name, long):
            unlisted[old] = "class", name
    by_origin = {type_.origin: name for type_, name in reversed(classes.items())}
    by_body = {_body(type_): name for type_, name in reversed(classes.items())}
    return Naming(objects, classes, by_origin, by_body, aliases, unlisted, reserved)


def enumerator_names(enum: Type) -> list[str]:
    """Return the Python name of each of an enum's members."""
    names = [name for name, _ in enum.enumerators]
    # Enum keeps `mro` and `_sunder_` names for itself, and skips `__private` ones.
    reserved = [n for n in names if n == "mro" or (n[0] == "_" == n[-1])]
    safe = distinct(names, reserved)
    return [f"{name}___" if name.startswith("__") else name for name in safe]


def field_names(fields: Fields) -> list[str]:
    """Return the Python name of each field or parameter; `arg2` if it has none."""
    named = iter(distinct(name for name, _, _ in fields if name))
    real = [next(named) if name else "" for name, _, _ in fields]
    made_up = iter(
        distinct((f"arg{i}" for i, n in enumerate(real) if not n), taken=real)
    )
    return [name or next(made_up) for name in real]


def _refuse_submodule_names(names: set[str], model: ModuleModel) -> None:
    if clashes := names.intersection(model.submodules):
        raise BuildError(
            f"{SOURCE_ROOT}{model.sources[0]}: error: {model.name}.{min(clashes)} would"
            " be both a name in this file and a module of the folder beside it;"
            " rename one"
        )


def _short_class_names(
    tags: list[str], names: list[str], reserved: tuple[str, ...], taken: set[str]
) -> list[str]:
    """Shorten the class names of template instances.

    A template's only instance takes the template's name. Otherwise a name that is too
    long gets a hash of its arguments, which stays the same when instances are added.
    """
    templates = [tag.partition("<")[0] for tag in tags]
    counts = Counter(templates)
    brief = {}
    for index, (tag, template) in enumerate(zip(tags, templates, strict=True)):
        if template == tag:
            continue
        # `import *` must not hide Python's own `tuple` or `complex`.
        is_free = not (template in taken or hasattr(builtins, template))
        if counts[template] == 1 and is_free:
            brief[index] = template
        elif len(names[index]) > _LONGEST_CLASS_NAME:
            brief[index] = f"{template}_{crc32(tag.encode()) & 0xFFFF:04x}"
    chosen = dict(zip(brief, distinct(brief.values(), reserved, taken), strict=True))
    return [chosen.get(index, name) for index, name in enumerate(names)]


def _without_namespace(name: str) -> str:
    return name if "<" in name else name.rpartition("::")[2]


def _unlisted(
    model: ModuleModel,
    objects: dict[tuple[str, str], list[str]],
    classes: dict[Type, str],
) -> dict[str, tuple[str, str]]:
    found = {
        classes[each]: ("struct", classes[each]) for each in _unlisted_structs(model)
    }
    families = by_family(model.kernels)
    for family in sorted(_unlisted_families(model)):
        key = "family" if is_family(families[family]) else "name", family
        found |= dict.fromkeys(objects["kernel", family], key)
    return found


def is_incidental(kernel: Kernel) -> bool:
    """Return whether CUB or Thrust made a kernel that the user did not ask for."""
    asked = kernel.listed is not None or kernel.contract
    return not (asked or {"cub", "thrust"}.isdisjoint(kernel.family.split("::")[:-1]))


def _unlisted_families(model: ModuleModel) -> set[str]:
    """Return the families that have only incidental kernels."""
    shown = {kernel.family for kernel in model.kernels if not is_incidental(kernel)}
    return {kernel.family for kernel in model.kernels} - shown


def _unlisted_structs(model: ModuleModel) -> list[Type]:
    """Return the structs that no stub mentions.

    These are reachable only from unlisted kernels, or from a struct such as `std::span`
    that stubs show as a simpler type.
    """
    families = _unlisted_families(model)
    spare = [type_ for type_ in model.definitions if type_.like]
    wanted = [variable.type for variable in model.variables]
    for kernel in model.kernels:
        group = spare if kernel.family in families else wanted
        group += [type_ for _, type_, _ in kernel.params]
    if not spare:
        return []
    origins = _reachable(spare, model, as_stubs=False)
    wanted += [type_ for type_ in model.definitions if type_.origin not in origins]
    origins -= _reachable(wanted, model, as_stubs=True)
    structs = (type_ for type_ in model.definitions if type_.kind == "struct")
    return [type_ for type_ in structs if type_.origin in origins]


def _reachable(
    types: Iterable[Type], model: ModuleModel, as_stubs: bool
) -> set[object]:
    """Return the origin of every class that is reachable from `types`."""
    defined: dict[object, list[Type]] = {}
    for type_ in model.definitions:
        defined.setdefault(type_.origin, []).append(type_)
    found: set[object] = set()
    pending = list(types)
    while pending:
        type_ = pending.pop()
        type_ = type_.plain if as_stubs else type_
        if type_.element:
            pending.append(type_.element)
        elif type_.origin and type_.origin not in found:
            found.add(type_.origin)
            for each in defined.get(type_.origin, ()):
                pending += [field for _, field, _ in each.fields]
    return found
