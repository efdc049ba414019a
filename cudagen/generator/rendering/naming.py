"""The Python name of everything that a module offers."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import BuildError
from ..model import Kernel, ModuleModel, Origin, Type
from ..names import distinct, identifier
from ..produce import SOURCE_ROOT

_RESERVED = "PTX", "FUNCTIONS"


class Naming(NamedTuple):
    # Of kernels, variables and constants, by kind and C++ name. The first name is the
    # full one; a second is the same without its namespace.
    objects: dict[tuple[str, str], list[str]]
    classes: dict[Type, str]
    classes_by_origin: dict[Origin | None, str]
    classes_by_body: dict[object, str]

    def taken(self) -> set[str]:
        names = {name for both in self.objects.values() for name in both}
        fields = {name for type_ in self.classes for name in field_names(type_)}
        return {*_RESERVED, *names, *self.classes.values(), *fields}

    def class_of(self, type_: Type) -> str:
        """The class of a struct or enum, whatever typedef it goes by here."""
        return self.classes_by_body[_body(type_)]


def _body(type_: Type) -> object:
    return type_.origin, type_.size, type_.fields, type_.enumerators


def name_everything(model: ModuleModel) -> Naming:
    keys = [
        *dict.fromkeys(("kernel", kernel.family) for kernel in model.kernels),
        *dict.fromkeys(("variable", variable.name) for variable in model.variables),
        *(("constant", name) for name in model.constants),
    ]
    qualified = [name.removeprefix("::") for _, name in keys]
    # In C++, `::` is one token. The "\0" marks a name as changed, so it gives way.
    full = distinct((name.replace("::", "\0") for name in qualified), _RESERVED)
    tags = [type_.origin.tag for type_ in model.definitions if type_.origin]
    class_names = distinct(tags, _RESERVED, taken=full)

    short = [identifier(_without_namespace(name), _RESERVED) for name in qualified]
    claims = Counter(short) + Counter({*full, *class_names})
    objects = {
        key: [long, brief] if claims[brief] == 1 else [long]
        for key, long, brief in zip(keys, full, short, strict=True)
    }
    classes = dict(zip(model.definitions, class_names, strict=True))
    by_origin = {type_.origin: name for type_, name in reversed(classes.items())}
    by_body = {_body(type_): name for type_, name in reversed(classes.items())}
    if clashes := {*full, *short, *class_names}.intersection(model.submodules):
        name = min(clashes)
        raise BuildError(
            f"{SOURCE_ROOT}{model.sources[0]}: error: {model.name}.{name} would be "
            "both a name in this file and a module of the folder beside it; rename one"
        )
    return Naming(objects, classes, by_origin, by_body)


def _without_namespace(name: str) -> str:
    return name if "<" in name else name.rpartition("::")[2]


def field_names(struct: Type) -> list[str]:
    return distinct(name for name, _, _ in struct.fields)


def enumerator_names(enum: Type) -> list[str]:
    names = [name for name, _ in enum.enumerators]
    # Enum keeps `mro` and `_sunder_` names for itself, and skips `__private` ones.
    reserved = [n for n in names if n == "mro" or (n[0] == "_" == n[-1])]
    safe = distinct(names, reserved)
    return [f"{name}___" if name.startswith("__") else name for name in safe]


def param_names(kernel: Kernel) -> Sequence[str]:
    declared = [name for name, _ in kernel.params or ()] or [""] * len(
        kernel.entry.params
    )
    named = iter(distinct(filter(None, declared)))
    real = [next(named) if name else "" for name in declared]
    made_up = iter(
        distinct((f"arg{i}" for i, n in enumerate(real) if not n), taken=real)
    )
    return [name or next(made_up) for name in real]
