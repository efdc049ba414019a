"""The Python name of everything that a module offers."""

import builtins
import keyword
import unicodedata
from collections import Counter
from collections.abc import Collection, Iterable
from typing import NamedTuple
from zlib import crc32

from ..report import SOURCE_ROOT, BuildError
from .module import Fields, Kernel, ModuleModel, Origin, Type, by_family, is_family

_LONGEST_TYPED = 32  # of a class name with template arguments


class Naming(NamedTuple):
    # Of kernels, variables and constants, by kind and C++ name. The first name is the
    # full one; a second is the same without its namespace.
    objects: dict[tuple[str, str], list[str]]
    classes: dict[Type, str]
    classes_by_origin: dict[Origin | None, str]
    classes_by_body: dict[object, str]
    # With template arguments; in nvcc's spelling of letters outside ASCII.
    class_aliases: dict[Type, list[str]]
    unlisted: dict[str, tuple[str, str]]  # as the description has them
    reserved: tuple[str, ...]

    def taken(self) -> set[str]:
        names = {name for both in self.objects.values() for name in both}
        fields = {name for type_ in self.classes for name in field_names(type_.fields)}
        names.update(*self.class_aliases.values())
        return {*self.reserved, *names, *self.classes.values(), *fields}

    def class_of(self, type_: Type) -> str:
        """The class of a struct or enum, whatever typedef it goes by here."""
        return self.classes_by_body[_body(type_)]


def _body(type_: Type) -> object:
    return type_.origin, type_.size, type_.fields, type_.enumerators


def name_everything(model: ModuleModel) -> Naming:
    reserved = *model.code_names, "FUNCTIONS"
    keys = [
        *dict.fromkeys(("kernel", kernel.family) for kernel in model.kernels),
        *dict.fromkeys(("variable", variable.name) for variable in model.variables),
        *(("constant", name) for name in model.constants),
    ]
    qualified = [name.removeprefix("::") for _, name in keys]
    # In C++, `::` is one token. The "\0" marks a name as changed, so it gives way.
    full = distinct((name.replace("::", "\0") for name in qualified), reserved)
    tags = [type_.origin.tag for type_ in model.definitions if type_.origin]
    class_names = distinct(tags, reserved, taken=full)

    short = [identifier(_without_namespace(name), reserved) for name in qualified]
    claims = Counter(short) + Counter({*full, *class_names})
    objects = {
        key: [long, brief] if claims[brief] == 1 else [long]
        for key, long, brief in zip(keys, full, short, strict=True)
    }
    escaped = distinct(map(ascii_name, tags), reserved, taken=full)
    fields = (name for type_ in model.definitions for name in field_names(type_.fields))
    taken = {*full, *short, *class_names, *escaped, *model.submodules, *fields}
    own_names = _without_arguments(tags, class_names, reserved, taken)
    classes = dict(zip(model.definitions, own_names, strict=True))
    aliases: dict[Type, list[str]] = {type_: [] for type_ in classes}
    unlisted = _unlisted(model, objects, classes)
    for type_, tag, *others in zip(classes, tags, class_names, escaped, strict=True):
        is_escaped = model.has_ascii_names and not tag.isascii()
        for other in dict.fromkeys(others[: 2 if is_escaped else 1]):
            if other != classes[type_] and classes[type_] in unlisted:
                unlisted[other] = "class", classes[type_]
            elif other != classes[type_]:
                aliases[type_].append(other)
    by_origin = {type_.origin: name for type_, name in reversed(classes.items())}
    by_body = {_body(type_): name for type_, name in reversed(classes.items())}
    if clashes := {*full, *short, *class_names}.intersection(model.submodules):
        name = min(clashes)
        raise BuildError(
            f"{SOURCE_ROOT}{model.sources[0]}: error: {model.name}.{name} would be "
            "both a name in this file and a module of the folder beside it; rename one"
        )
    return Naming(objects, classes, by_origin, by_body, aliases, unlisted, reserved)


def _without_arguments(
    tags: list[str], names: list[str], reserved: tuple[str, ...], taken: set[str]
) -> list[str]:
    """A template's own name; for one of several, one that no new sibling changes."""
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
        elif len(names[index]) > _LONGEST_TYPED:
            brief[index] = f"{template}_{crc32(tag.encode()) & 0xFFFF:04x}"
    chosen = dict(zip(brief, distinct(brief.values(), reserved, taken), strict=True))
    return [chosen.get(index, name) for index, name in enumerate(names)]


def _unlisted(
    model: ModuleModel,
    objects: dict[tuple[str, str], list[str]],
    classes: dict[Type, str],
) -> dict[str, tuple[str, str]]:
    found = {
        classes[each]: ("struct", classes[each]) for each in unlisted_structs(model)
    }
    families = by_family(model.kernels)
    for family in sorted(unlisted_families(model)):
        key = "family" if is_family(families[family]) else "name", family
        found |= dict.fromkeys(objects["kernel", family], key)
    return found


def _without_namespace(name: str) -> str:
    return name if "<" in name else name.rpartition("::")[2]


def enumerator_names(enum: Type) -> list[str]:
    names = [name for name, _ in enum.enumerators]
    # Enum keeps `mro` and `_sunder_` names for itself, and skips `__private` ones.
    reserved = [n for n in names if n == "mro" or (n[0] == "_" == n[-1])]
    safe = distinct(names, reserved)
    return [f"{name}___" if name.startswith("__") else name for name in safe]


def field_names(fields: Fields) -> list[str]:
    """One that has no name is called after its place."""
    named = iter(distinct(name for name, _, _ in fields if name))
    real = [next(named) if name else "" for name, _, _ in fields]
    made_up = iter(
        distinct((f"arg{i}" for i, n in enumerate(real) if not n), taken=real)
    )
    return [name or next(made_up) for name in real]


# MERGED: Python names for C++ and file names.
def identifier(text: str, reserved: Collection[str] = ()) -> str:
    # Python normalises the names in its source, so a file must be named that way too.
    text = unicodedata.normalize("NFKC", text)
    name = "".join(char if f"a{char}".isidentifier() else "_" for char in text)
    if not name[:1].isidentifier():
        name = f"_{name}"
    special = len(name) > 4 and name.startswith("__") and name.endswith("__")
    return (
        f"{name}_" if keyword.iskeyword(name) or special or name in reserved else name
    )


def ascii_name(name: str) -> str:
    """As nvcc spells it in symbols and debug information."""

    def escape(point: int) -> str:
        return f"_u{point:04x}" if point <= 0xFFFF else f"_U{point:08x}"

    return "".join(char if char.isascii() else escape(ord(char)) for char in name)


def unused(name: str, taken: Collection[str]) -> str:
    """One of cudagen's own names, which gives way to the user's."""
    while name in taken:
        name += "_"
    return name


def distinct(
    texts: Iterable[str], reserved: Collection[str] = (), taken: Iterable[str] = ()
) -> list[str]:
    """An identifier for each. One that needs no change is never the one numbered."""
    pairs = [(text, identifier(text, reserved)) for text in texts]
    used, names = set(taken), {}
    for index in sorted(range(len(pairs)), key=lambda i: pairs[i][0] != pairs[i][1]):
        if pairs[index][1] not in used:
            names[index] = pairs[index][1]
            used.add(names[index])
    for index, (_, stem) in enumerate(pairs):
        serial = 2
        while index not in names:
            if f"{stem}_{serial}" not in used:
                names[index] = f"{stem}_{serial}"
                used.add(names[index])
            serial += 1
    return [names[index] for index in range(len(pairs))]


# MERGED: What a module holds but does not show: it has no stub, and is not in `dir()`.
def is_incidental(kernel: Kernel) -> bool:
    """Made by CUB or Thrust for host code, and asked for by nobody."""
    asked = kernel.listed is not None or kernel.contract
    return not (asked or {"cub", "thrust"}.isdisjoint(kernel.family.split("::")[:-1]))


def unlisted_families(model: ModuleModel) -> set[str]:
    shown = {kernel.family for kernel in model.kernels if not is_incidental(kernel)}
    return {kernel.family for kernel in model.kernels} - shown


def unlisted_structs(model: ModuleModel) -> list[Type]:
    """Those that no stub names: of such kernels, or that stand for a simpler type."""
    families = unlisted_families(model)
    spare = [type_ for type_ in model.definitions if type_.like]
    wanted = [variable.type for variable in model.variables]
    for kernel in model.kernels:
        group = spare if kernel.family in families else wanted
        group += [type_ for _, type_, _ in kernel.params]
    if not spare:
        return []
    origins = _origins(spare, model, as_stubs=False)
    wanted += [type_ for type_ in model.definitions if type_.origin not in origins]
    origins -= _origins(wanted, model, as_stubs=True)
    structs = (type_ for type_ in model.definitions if type_.kind == "struct")
    return [type_ for type_ in structs if type_.origin in origins]


def _origins(types: Iterable[Type], model: ModuleModel, as_stubs: bool) -> set[object]:
    """Of every class that these lead to."""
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
