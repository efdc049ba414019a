"""Fills in templates, and formats the result with black."""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import black
import jinja2
from black.mode import TargetVersion

from ...runtime.schema import formats
from ..model.description import Described
from ..model.module import Kernel, ModuleModel, Type, by_family, doc_of, is_family
from ..model.naming import Naming, ascii_name, enumerator_names, field_names
from ..project.inputs import Inputs, digest
from . import syntax as literals
from .cache import RUNTIME, Rendered, template_folder
from .folder import HEADER
from .manifest import INIT, Functions, import_listing, listing
from .stubs import Annotator, function_signatures
from .syntax import Imports

# Where a template lets a long file be formatted in parts, two empty lines apart.
# black's time and memory grow faster than its input. No literal holds this character.
_CUT = "\0"


@cache
def _environment() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(template_folder()),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )


def render(name: str, /, **values: object) -> str:
    """Fill in a template. Pass the text of a module through `formatted` next."""
    template = _environment().get_template(name)
    return template.render(header=HEADER, cut=_CUT, **values)


def formatted(text: str) -> str:
    """Format a rendered module with black, one part at a time."""
    mode = black.Mode(target_versions={TargetVersion.PY311})
    return "\n\n".join(black.format_str(part, mode=mode) for part in text.split(_CUT))


# MERGED: Renders one module: what a reader wants first, and the code last.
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


# MERGED: Renders the files that hold a package's modules together.
# MERGED:
# MERGED: Their templates are already as black would leave them, so no release of it shapes them.
# The folders of the runtime that only the modules of one language need.
_OF_A_LANGUAGE = {"backends/wgpu", "wgpu"}


def render_support(
    functions: Functions, format_: int, runtime: str | None, needed: Collection[str]
) -> dict[str, str]:
    """Text by path. `runtime` is the subpackage, if any, for the folders `needed`."""
    files = _runtime_copy(runtime, _OF_A_LANGUAGE - {*needed}) if runtime else {}
    modules = [name for name, symbols in functions.items() if symbols is not None]
    parts = {part for name in modules for part in name.split(".")}
    folders = {folder for name in modules for folder in Path(*name.split(".")).parents}
    for folder in sorted(folders - {Path()}, key=lambda path: path.parts):
        use = Imports(parts, runtime, len(folder.parts))
        names = {"declare_folder": use("declare_folder"), "globals": use("globals")}
        text = render("folder.py.jinja", imports=use.statements(), **names)
        files[f"{folder.as_posix()}/{INIT}"] = text
    use = Imports(parts, runtime, depth=0)
    values = {
        "declare_package": use("declare_package"),
        "globals": use("globals"),
        "format": format_,
        "listing": listing(functions),
        "import_listing": import_listing(functions),
    }
    files[INIT] = render("package.py.jinja", imports=use.statements(), **values)
    return files


def _runtime_copy(subpackage: str, left_out: set[str]) -> dict[str, str]:
    return {
        f"{subpackage}/{path.relative_to(RUNTIME).as_posix()}": (
            f"{HEADER}. Do not edit.\n{path.read_text(encoding='utf-8')}"
        )
        for path in sorted(RUNTIME.rglob("*.py"), key=lambda path: path.parts)
        if path.parent.relative_to(RUNTIME).as_posix() not in left_out
    }
