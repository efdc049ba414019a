"""Renders modules, and the files that hold a package together, from `templates/`.

black and jinja2 are imported on first use, since `cudagen.compile` needs neither.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ...runtime.schema import formats
from ...runtime.schema.formats import FORMAT
from ..model.description import Described
from ..model.identifiers import ascii_name
from ..model.module import Kernel, ModuleModel, Type, by_family, doc_of, is_family
from ..model.naming import Naming, enumerator_names, field_names
from ..project.inputs import Inputs, digest
from ..project.recipes import Language
from . import syntax
from .cache import RUNTIME, Rendered, template_folder
from .folder import HEADER
from .manifest import INIT, Functions, import_listing, listing
from .stubs import Annotator, function_signatures
from .syntax import Imports

if TYPE_CHECKING:
    import jinja2

# black's time and memory grow faster than its input, so a long module is formatted in
# parts. The template marks the cuts with this character, which no literal holds.
_CUT = "\0"

# The runtime's folders that a standalone package gets only if a language needs them.
_OF_A_LANGUAGE = {"backends/wgpu", "wgpu"}


class Dialect(NamedTuple):
    """What one language adds to the text that all modules share."""

    template: str  # the name of a template that extends `module.py.jinja`
    code: Callable[[ModuleModel, Imports], dict[str, object]]  # that template's values
    declare: str  # the runtime function that the module calls first
    annotator: type[Annotator] = Annotator


def render_module(described: Described, inputs: Inputs, language: Language) -> Rendered:
    """Return a module's formatted text, ready for the cache and the output."""
    model, text = described.model, language.render(described)
    unlisted = described.description.unlisted_symbols().intersection(model.functions)
    return Rendered(
        text=_formatted(text) if text else "",
        functions=model.functions,
        inputs=inputs,
        warnings="\n".join(model.warnings),
        unformatted=digest(text.encode()) if text else "",
        unlisted=len(unlisted),
    )


def module_text(described: Described, dialect: Dialect) -> str:
    """Return a module's unformatted text: the stubs first, and the code last."""
    description, model, naming = described
    depth = model.name.count(".") + bool(model.submodules)
    use = Imports({*naming.taken(), *model.submodules}, model.runtime, depth)
    annotator = dialect.annotator(naming, use)
    use("annotations")
    module = use.local("_module")
    values = {
        "sources": syntax.comment(", ".join(model.sources)),
        "name": repr(model.name),
        "format": FORMAT,
        "module": module,
        "declare_module": use(dialect.declare),
        "globals": use("globals"),
        "constants": [
            {
                "names": naming.objects["constant", name],
                "type": use("Final"),
                "value": syntax.constant(value),
            }
            for name, value in model.constants.items()
        ],
        "classes": _classes(model, naming, annotator, use),
        "variables": _variables(model, naming, annotator, use),
        "kernels": [
            _kernel(members, naming.objects[kind, name], annotator, use, module)
            for kind, each in (
                ("kernel", model.kernels),
                ("composite", model.composites),
            )
            for name, members in by_family(each).items()
            if naming.objects[kind, name][0] not in naming.unlisted
        ],
        "str": use("str"),
        "tuple": use("tuple"),
        "functions": repr(model.functions),
        "description": syntax.multiline(formats.write(description)),
        **dialect.code(model, use),
        "description_name": use.local("_DESCRIPTION"),
    }
    return _fill(dialect.template, imports=use.statements(), **values)


def _classes(
    model: ModuleModel, naming: Naming, annotator: Annotator, use: Imports
) -> list[dict[str, object]]:
    classes: list[dict[str, object]] = []
    for type_, name in naming.classes.items():
        if name in naming.unlisted:
            continue
        if type_.kind == "enum":
            pairs = zip(enumerator_names(type_), type_.enumerators, strict=True)
            lines = [_enumerator(item, value) for item, (_, value) in pairs]
            # Python 3.11.2 pickles an enum member by name, and packages of format 1
            # escaped non-ASCII names. Keep those names, so that old pickles load.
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
                "doc": doc and syntax.docstring(doc),
                "lines": lines,
            }
        )
    return classes


def _enumerator(name: str, value: int) -> str:
    # Python allows a member to be called `name` or `real`; checkers do not.
    if name in ("name", "value") or hasattr(int, name):
        return f"{name} = {value}  # type: ignore[assignment, unused-ignore]"
    return f"{name} = {value}"


def _variables(
    model: ModuleModel, naming: Naming, annotator: Annotator, use: Imports
) -> list[dict[str, object]]:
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
) -> dict[str, object]:
    """Return the template's values for the stub of a kernel, family or composite."""
    lists = annotator.parameter_lists(members)
    doc = doc_of(members)
    stub: dict[str, object] = {
        "names": names,
        "declare": "family" if is_family(members) else "kernel",
        "key": repr(members[0].family),
        "doc": doc and syntax.docstring(doc),
        "parameter_lists": lists,
    }
    signatures = []
    if any(member.contract for member in members):
        signatures = function_signatures(members, annotator, use, module)
        function = use.local(f"_{names[0]}_call")
        stub["declare"] = "function_family" if is_family(members) else "function"
        stub["key"] = f"{stub['key']}, {function}"
        stub |= {"function": function, "unwritten": use("NotImplementedError")}
        if members[0].contract and members[0].contract.steps:
            stub |= {"declare": "composite", "parameter_lists": [""]}
    stub["signatures"] = signatures
    if len(lists) > 1:
        stub["stub"] = use.local(f"_{names[0]}")
    if len(lists) > 1 or len(signatures) > 1:
        stub |= {"overload": use("overload"), "object": use("object")}
    return stub


def render_support(
    functions: Functions, runtime: str | None, needed: Collection[str]
) -> dict[str, str]:
    """Return the text of each file that is not a module, by its path.

    These skip black, as their templates are already formatted.

    Args:
        functions: Each module's kernel symbols.
        runtime: The subpackage for a copy of the runtime, if the package is standalone.
        needed: The language-specific folders of the runtime that the copy must have.
    """
    files = _runtime_copy(runtime, _OF_A_LANGUAGE - {*needed}) if runtime else {}
    modules = [name for name, symbols in functions.items() if symbols is not None]
    parts = {part for name in modules for part in name.split(".")}
    folders = {folder for name in modules for folder in Path(*name.split(".")).parents}
    for folder in sorted(folders - {Path()}, key=lambda path: path.parts):
        use = Imports(parts, runtime, len(folder.parts))
        names = {"declare_folder": use("declare_folder"), "globals": use("globals")}
        text = _fill("folder.py.jinja", imports=use.statements(), **names)
        files[f"{folder.as_posix()}/{INIT}"] = text
    use = Imports(parts, runtime, depth=0)
    values = {
        "declare_package": use("declare_package"),
        "globals": use("globals"),
        "format": FORMAT,
        "listing": listing(functions),
        "import_listing": import_listing(functions),
    }
    files[INIT] = _fill("package.py.jinja", imports=use.statements(), **values)
    return files


def _runtime_copy(subpackage: str, left_out: set[str]) -> dict[str, str]:
    return {
        f"{subpackage}/{path.relative_to(RUNTIME).as_posix()}": (
            f"{HEADER}. Do not edit.\n{path.read_text(encoding='utf-8')}"
        )
        for path in sorted(RUNTIME.rglob("*.py"), key=lambda path: path.parts)
        if path.parent.relative_to(RUNTIME).as_posix() not in left_out
    }


@cache
def _environment() -> "jinja2.Environment":
    import jinja2

    return jinja2.Environment(
        loader=jinja2.FileSystemLoader(template_folder()),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
    )


def _fill(name: str, /, **values: object) -> str:
    """Fill in a template."""
    template = _environment().get_template(name)
    return template.render(header=HEADER, cut=_CUT, **values)


def _formatted(text: str) -> str:
    """Format a rendered module with black, one part at a time."""
    import black
    from black.mode import TargetVersion

    mode = black.Mode(target_versions={TargetVersion.PY311})
    return "\n\n".join(black.format_str(part, mode=mode) for part in text.split(_CUT))
