"""Renders one module: what a reader wants first, and the code last."""

from collections.abc import Sequence
from typing import Any

from ...runtime.targets import show_version
from ..model import Kernel, ModuleModel, Type
from . import literals
from .description import describe
from .formatting import render
from .imports import FORMAT, Imports
from .naming import Naming, enumerator_names, field_names, name_everything
from .stubs import Annotator

LARGEST_PLAIN_PTX = 256 * 1024


def render_module(model: ModuleModel) -> str:
    naming = name_everything(model)
    depth = model.name.count(".") + bool(model.submodules)
    use = Imports({*naming.taken(), *model.submodules}, model.runtime, depth)
    annotator = Annotator(naming, use)
    use("annotations")
    families: dict[str, list[Kernel]] = {}
    for kernel in model.kernels:
        families.setdefault(kernel.family, []).append(kernel)
    values = {
        "sources": literals.comment(", ".join(model.sources)),
        "name": repr(model.name),
        "format": FORMAT,
        "module": use.local("_module"),
        "declare_module": use("declare_module"),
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
            _kernel(members, naming.objects["kernel", name], annotator, use)
            for name, members in families.items()
        ],
        "str": use("str"),
        "tuple": use("tuple"),
        "functions": repr(model.functions),
        "description": literals.multiline(describe(model, naming)),
        **_code(model, use),
    }
    return render("module.py.jinja", imports=use.statements(), **values)


def _classes(
    model: ModuleModel, naming: Naming, annotator: Annotator, use: Imports
) -> list[dict[str, Any]]:
    classes = []
    for type_, name in naming.classes.items():
        if type_.kind == "enum":
            pairs = zip(enumerator_names(type_), type_.enumerators, strict=True)
            lines = [_enumerator(item, value) for item, (_, value) in pairs]
        else:
            fields = zip(field_names(type_), type_.fields, strict=True)
            lines = [f"{field}: {annotator.union([t])}" for field, (_, t, _) in fields]
        doc = model.definitions[type_]
        classes.append(
            {
                "name": name,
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
    members: Sequence[Kernel], names: list[str], annotator: Annotator, use: Imports
) -> dict[str, Any]:
    targets = [target for member in members for target in member.targets]
    # One kernel whose signature differs by target is still no family.
    is_family = len(targets) > len(set(targets)) or any("<" in m.name for m in members)
    lists = annotator.parameter_lists(members)
    doc = "\n\n".join(dict.fromkeys(member.doc for member in members if member.doc))
    stub = {
        "names": names,
        "declare": "family" if is_family else "kernel",
        "key": repr(members[0].family),
        "doc": doc and literals.docstring(doc),
        "parameter_lists": lists,
    }
    if len(lists) > 1:
        stub["stub"] = use.local(f"_{names[0]}")
        stub |= {"overload": use("overload"), "object": use("object")}
    return stub


def _code(model: ModuleModel, use: Imports) -> dict[str, Any]:
    """The lowest target's PTX, and every image. Each blob stands once."""
    lowest = model.images[0].ptx
    packed = len(lowest) > LARGEST_PLAIN_PTX
    ptx_name = use.local("_PACKED_PTX") if packed else "PTX"
    blobs, images = {}, []
    for image in model.images:
        target = repr(str(image.target))
        if image.cubin:
            name = use.local(f"_CUBIN_{image.target}")
            blobs[name] = literals.blob(image.cubin)
            toolkit = show_version(model.toolkit)
            images.append(f"{use('cubin')}({target}, {name}, toolkit={toolkit!r})")
        if image.ships_ptx:
            name = ptx_name
            if image is not model.images[0]:
                name = use.local(f"_PTX_{image.target}")
                blobs[name] = literals.blob(image.ptx.encode())
            options = f"version={show_version(image.ptx_version)!r}"
            options += ", packed=True" * (name != "PTX")
            images.append(f"{use('ptx')}({target}, {name}, {options})")
    return {
        "ptx_name": ptx_name,
        "ptx": literals.blob(lowest.encode()) if packed else literals.multiline(lowest),
        "description_name": use.local("_DESCRIPTION"),
        "blobs": blobs,
        "images": images,
    }
