"""Renders one module: what a reader wants first, and the code last."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ...runtime.schema import formats
from ..model.describing import Described
from ..model.module import Kernel, ModuleModel, Type, by_family, doc_of, is_family
from ..model.names import ascii_name
from ..model.naming import Naming, enumerator_names, field_names
from ..project.fingerprints import Inputs, digest
from ..store.cache import Rendered
from . import literals
from .formatting import formatted, render
from .imports import Imports
from .stubs import Annotator


class Dialect(NamedTuple):
    """How the modules of one language differ from those of another."""

    template: str  # It extends `module.py.jinja`.
    code: Callable[[ModuleModel, Imports], dict[str, Any]]  # the values that it adds
    declare: str  # what the module calls first
    annotator: type[Annotator] = Annotator
    least_format: int = 1
    needs_kernels: bool = True  # Without any, a source makes no module.


def render_module(described: Described, inputs: Inputs, dialect: Dialect) -> Rendered:
    model = described.model
    is_module = model.kernels or not dialect.needs_kernels
    text = _unformatted(described, dialect) if is_module else ""
    warnings, before = "\n".join(model.warnings), text and digest(text.encode())
    text, format_ = text and formatted(text), _format_of(described, dialect)
    unlisted = described.description.unlisted_symbols().intersection(model.functions)
    return Rendered(
        text, model.functions, inputs, warnings, before, format_, len(unlisted)
    )


def _format_of(described: Described, dialect: Dialect) -> int:
    """The earliest that can hold it, so that a runtime refuses only what it must."""
    description = described.description
    has_stand_ins = any(info.like for info in description.types.values())
    return 3 if description.contracts or has_stand_ins else dialect.least_format


def _unformatted(described: Described, dialect: Dialect) -> str:
    description, model, naming = described
    depth = model.name.count(".") + bool(model.submodules)
    use = Imports({*naming.taken(), *model.submodules}, model.runtime, depth)
    annotator = dialect.annotator(naming, use)
    use("annotations")
    module = use.local("_module")
    values = {
        "sources": literals.comment(", ".join(model.sources)),
        "name": repr(model.name),
        "format": _format_of(described, dialect),
        "module": module,
        "declare_module": use(dialect.declare),
        "globals": use("globals"),
        "constants": [
            {
                "names": naming.objects["constant", name],
                "type": use("Final"),
                "value": literals.constant(value),
            }
            for name, value in model.constants.items()
        ],
        "classes": _classes(model, naming, annotator, use),
        "variables": _variables(model, naming, annotator, use),
        "kernels": [
            _kernel(members, naming.objects["kernel", name], annotator, use, module)
            for name, members in by_family(model.kernels).items()
            if naming.objects["kernel", name][0] not in naming.unlisted
        ],
        "str": use("str"),
        "tuple": use("tuple"),
        "functions": repr(model.functions),
        "description": literals.multiline(formats.write(description)),
        **dialect.code(model, use),
        "description_name": use.local("_DESCRIPTION"),
    }
    return render(dialect.template, imports=use.statements(), **values)


def _classes(
    model: ModuleModel, naming: Naming, annotator: Annotator, use: Imports
) -> list[dict[str, Any]]:
    classes = []
    for type_, name in naming.classes.items():
        if name in naming.unlisted:
            continue
        if type_.kind == "enum":
            pairs = zip(enumerator_names(type_), type_.enumerators, strict=True)
            lines = [_enumerator(item, value) for item, (_, value) in pairs]
            lines += [
                _enumerator(ascii_name(item), value)
                for item, value in type_.enumerators
                if not item.isascii()
            ]
        else:
            fields = zip(field_names(type_.fields), type_.fields, strict=True)
            lines = [f"{field}: {annotator.union([t])}" for field, (_, t, _) in fields]
        doc = model.definitions[type_]
        classes.append(
            {
                "names": [name, *naming.class_aliases[type_]],
                "is_enum": type_.kind == "enum",
                "base": use("IntEnum" if type_.kind == "enum" else "Struct"),
                "doc": doc and literals.docstring(doc),
                "lines": lines,
            }
        )
    return classes


def _enumerator(name: str, value: int) -> str:
    # Python allows a member to be called `name` or `real`; checkers do not.
    inherited = name in ("name", "value") or hasattr(int, name)
    return (
        f"{name} = {value}" + "  # type: ignore[assignment, unused-ignore]" * inherited
    )


def _variables(
    model: ModuleModel, naming: Naming, annotator: Annotator, use: Imports
) -> list[dict[str, Any]]:
    types: dict[str, list[Type]] = {}
    for variable in model.variables:
        types.setdefault(variable.name, []).append(variable.type)
    return [
        {
            "names": naming.objects["variable", name],
            "type": f"{use('Variable')}[{annotator.union(each)}]",
            "key": repr(name),
        }
        for name, each in types.items()
    ]


def _kernel(
    members: Sequence[Kernel],
    names: list[str],
    annotator: Annotator,
    use: Imports,
    module: str,
) -> dict[str, Any]:
    lists = annotator.parameter_lists(members)
    doc = doc_of(members)
    stub: dict[str, Any] = {
        "names": names,
        "declare": "family" if is_family(members) else "kernel",
        "key": repr(members[0].family),
        "doc": doc and literals.docstring(doc),
        "parameter_lists": lists,
    }
    signatures = []
    if any(member.contract for member in members):
        from .function_stubs import function_signatures

        signatures = function_signatures(members, annotator, use, module)
        function = use.local(f"_{names[0]}_call")
        stub["declare"] = "function_family" if is_family(members) else "function"
        stub["key"] = f"{stub['key']}, {function}"
        stub |= {"function": function, "unwritten": use("NotImplementedError")}
    stub["signatures"] = signatures
    if len(lists) > 1:
        stub["stub"] = use.local(f"_{names[0]}")
    if len(lists) > 1 or len(signatures) > 1:
        stub |= {"overload": use("overload"), "object": use("object")}
    return stub
