"""Every setting, declared once as a field of `Settings`.

A setting's key in pyproject.toml, its flag, its validation and its help all come from
that declaration.
"""

import argparse
import os
import re
from collections.abc import Callable, Mapping
from itertools import product
from math import prod
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from ...runtime.schema.targets import Target

MOST_COMBINATIONS = 10_000  # the limit for one table of `instantiate`
_EXAMPLE_TABLE = '{ name = "fill<T, N>", T = ["half", "float"], N = [4, 8] }'
_WORD = re.compile(r"(?<![\w:])\w+")
_NAMED_CONSTANT = re.compile(r"([^\W\d]\w*) := (.+)")

NATIVE = "native"  # the target that stands for the installed GPUs

# The scopes of a setting:
#   PACKAGE  applies to a whole package, and cannot differ by file.
#   COMPILE  shapes the generated code, and may differ by file.
#   MACHINE  locates a tool on this machine, and is never recorded in the output.
#   FILE     is given only for particular files, and has no flag.
PACKAGE, COMPILE, MACHINE, FILE = "package", "compile", "machine", "file"


class Folder(NamedTuple):
    """A folder as the user wrote it, and the folder that it is relative to."""

    text: str
    base: Path


# Each parser takes a value from TOML or a flag, and the folder that a relative path
# starts from. It returns the setting's value or raises ValueError.


def _text(value: object, base: Path) -> str:
    if not isinstance(value, str) or not value:
        raise ValueError(f"expected some text but got {value!r}")
    if re.search(r"[\0\r\n]", value):
        raise ValueError(f"{value!r} must be on one line")
    return value


def _path(value: object, base: Path) -> Path:
    return base / os.path.expanduser(_text(value, base))  # noqa: PTH111 (never raises)


def _folder(value: object, base: Path) -> Folder:
    return Folder(_text(value, base), base)


def _program(value: object, base: Path) -> str:
    """Parse a path, or a bare name that is later looked up on PATH."""
    text = _text(value, base)
    return str(_path(text, base)) if "/" in text or os.sep in text else text


def _switch(value: object, base: Path) -> bool:
    if not isinstance(value, bool):
        raise ValueError(f"expected true or false but got {value!r}")
    return value


def _texts_by_name(value: object, base: Path) -> dict[str, str]:
    if isinstance(value, dict) and all(isinstance(v, str) for v in value.values()):
        return dict(value)
    raise ValueError(f"expected a string for each kernel's name but got {value!r}")


def _matching(pattern: str, wanted: str) -> Callable[[object, Path], str]:
    def parse(value: object, base: Path) -> str:
        text = _text(str(value) if type(value) in (int, float) else value, base)
        if not re.fullmatch(pattern, text):
            raise ValueError(f"expected {wanted} but got {value!r}")
        return text

    return parse


def _one_of(*choices: str) -> Callable[[object, Path], str]:
    return _matching("|".join(map(re.escape, choices)), " or ".join(choices))


def _target(value: object, base: Path) -> str:
    return str(Target.parse(str(value)))


def _targets(value: object, base: Path) -> tuple[str, ...]:
    items = value if isinstance(value, list) else [value]
    words = [word for item in items for word in re.findall(r"[^,;\s]+", str(item))]
    if not words:
        raise ValueError("expected at least one target")
    return tuple(word if word == NATIVE else _target(word, base) for word in words)


_define = _matching(r"[A-Za-z_]\w*(\([^()]*\))?(=.*)?(?<!\\)", "NAME or NAME=VALUE")
# `TILE=64` and `A, B` are refused: both are valid C++, but not what the user meant.
_constant = _matching(
    r"(?!\w+\s*=(?!=)|[\w\s:]+,)[^;]*\w[^;]*",
    "one expression, such as cfg::TILE (to set a macro, use `define`)",
)


def expand_instances(table: Mapping[str, object]) -> list[str]:
    """Expand a table of `instantiate` into every combination of its values.

    The order is that of nested loops, with the first key outermost.

    Raises:
        ValueError: The table is malformed, or has too many combinations.
    """
    name = table.get("name")
    if not (isinstance(name, str) and "<" in name):
        raise ValueError(
            f"a table needs a name with template arguments, as in {_EXAMPLE_TABLE}"
        )
    family, _, arguments = name.partition("<")
    choices = {key: _spelled(key, table[key]) for key in table if key != "name"}
    if unused := [key for key in choices if key not in _WORD.findall(arguments)]:
        raise ValueError(
            f"{unused[0]} is not among the template arguments of {name}. Write it"
            " there, or remove it"
        )
    if (count := prod(map(len, choices.values()))) > MOST_COMBINATIONS:
        raise ValueError(
            f"{name} has {count:,} combinations, and a table may have "
            f"{MOST_COMBINATIONS:,}. List fewer values"
        )

    def instance(combination: tuple[str, ...]) -> str:
        values = dict(zip(choices, combination, strict=True))
        return f"{family}<{_WORD.sub(lambda w: values.get(w[0], w[0]), arguments)}"

    return list(dict.fromkeys(map(instance, product(*choices.values()))))


def _spelled(key: str, given: object) -> list[str]:
    """Return the C++ spelling of each value that a table lists for `key`."""
    values = given if isinstance(given, (list, tuple, range)) else [given]
    if not values or not all(isinstance(v, (str, int)) and v != "" for v in values):
        raise ValueError(
            f"{key} takes a list of C++ texts, integers or booleans but got {given!r}"
        )
    return [str(v).lower() if isinstance(v, bool) else str(v) for v in values]


def _expand_constants(table: Mapping[str, object]) -> list[str]:
    """Expand a table of `constants` into items of the form `NAME := expression`."""
    for name, expression in table.items():
        if not (name.isidentifier() and isinstance(expression, str) and expression):
            raise ValueError(
                'expected a name and its C++, as in { TILE_BYTES = "sizeof(Tile)" }, '
                f"but got {name} = {expression!r}"
            )
    return [f"{name} := {expression}" for name, expression in table.items()]


def name_and_expression(item: str) -> tuple[str, str]:
    """Split an item of `constants` into its Python name and its C++ expression.

    An item with no name is named after its words: `sizeof(Tile)` gives `sizeof_Tile`.
    """
    if named := _NAMED_CONSTANT.fullmatch(item):
        return named[1], named[2]
    if re.fullmatch(r"[\w:]+", item):
        return item, item
    return "_".join(re.findall(r"\w+", item)), item


class Setting(NamedTuple):
    """The declaration of one setting."""

    scope: str
    parse: Callable[[object, Path], object]
    help: str
    metavar: str = ""
    flag: str = ""  # a short flag to add to `--key`, or a long one to replace it
    # Whether it is a list that a later table or flag extends, rather than replaces.
    adds_up: bool = False
    # For a list setting: turns an item that is a TOML table into plain items.
    expand: Callable[[Mapping[str, object]], list[str]] | None = None


class Settings(NamedTuple):
    """The value of every setting, with its declaration as an annotation."""

    source: Annotated[
        Path | None,
        Setting(PACKAGE, _path, "A folder, searched recursively, or one file."),
    ] = None
    output: Annotated[
        Path | None,
        Setting(PACKAGE, _path, "The package folder to write.", "OUTPUT", "-o"),
    ] = None
    arch: Annotated[
        tuple[str, ...],
        Setting(COMPILE, _targets, "Targets, such as 80,90a or native.", "LIST"),
    ] = ()
    cubin: Annotated[
        bool, Setting(COMPILE, _switch, "Put machine code beside the PTX.")
    ] = True
    include: Annotated[
        tuple[Folder, ...],
        Setting(COMPILE, _folder, "A folder to search for headers.", "DIR", "-I", True),
    ] = ()
    define: Annotated[
        tuple[str, ...],
        Setting(COMPILE, _define, "A macro to define.", "NAME[=VALUE]", "-D", True),
    ] = ()
    std: Annotated[
        str,
        Setting(
            COMPILE,
            _matching(r"c\+\+\d\d", "a standard, such as c++20"),
            "The C++ standard.",
            "STD",
        ),
    ] = "c++17"
    math: Annotated[
        str,
        Setting(
            COMPILE,
            _one_of("fused", "precise", "fast"),
            "fused is nvcc's default; precise has no fused multiply-add; fast is "
            "--use_fast_math.",
            "MODE",
        ),
    ] = "fused"
    debug: Annotated[
        bool,
        Setting(COMPILE, _switch, "Line information for profilers and the sanitizer."),
    ] = False
    flags: Annotated[
        tuple[str, ...],
        Setting(COMPILE, _text, "A flag for the compiler.", "FLAG", "--flag", True),
    ] = ()
    exclude: Annotated[
        tuple[str, ...],
        Setting(PACKAGE, _text, "Files or folders to leave out.", "GLOB", adds_up=True),
    ] = ()
    headers: Annotated[
        tuple[str, ...],
        Setting(
            PACKAGE, _text, "Headers that each get a module.", "GLOB", adds_up=True
        ),
    ] = ()
    compiler: Annotated[
        str, Setting(COMPILE, _one_of("nvcc", "nvrtc"), "nvcc or nvrtc.", "NAME")
    ] = "nvcc"
    cuda_home: Annotated[
        Path | None, Setting(MACHINE, _path, "The toolkit to use.", "DIR")
    ] = None
    cuda_version: Annotated[
        str | None,
        Setting(
            COMPILE,
            _matching(r"\d+(\.\d+)?", "a version, such as 13 or 13.0"),
            "Use the installed toolkit of this version.",
            "X.Y",
        ),
    ] = None
    ccbin: Annotated[
        str | None, Setting(MACHINE, _program, "The host compiler for nvcc.", "PATH")
    ] = None
    launcher: Annotated[
        str | None,
        Setting(MACHINE, _program, "A wrapper for nvcc, such as sccache.", "PATH"),
    ] = None
    min_driver: Annotated[
        str | None,
        Setting(
            COMPILE,
            _matching(r"(1[2-9]|[2-9]\d)(\.\d)?", "a CUDA version from 12.0 up"),
            "The oldest driver, by CUDA version, that must load the PTX.",
            "X.Y",
        ),
    ] = None
    standalone: Annotated[
        bool, Setting(PACKAGE, _switch, "The output carries its own runtime.")
    ] = False
    wgsl: Annotated[
        bool, Setting(PACKAGE, _switch, "Each .wgsl file becomes a module too.")
    ] = False
    naga: Annotated[
        str | None,
        Setting(MACHINE, _program, "The WGSL compiler, if not on PATH.", "PATH"),
    ] = None
    min_arch: Annotated[
        str | None, Setting(FILE, _target, "Lower targets are raised to this one.")
    ] = None
    instantiate: Annotated[
        tuple[str, ...],
        Setting(
            FILE,
            _text,
            "Template kernels to emit, by name or as a table.",
            adds_up=True,
            expand=expand_instances,
        ),
    ] = ()
    constants: Annotated[
        tuple[str, ...],
        Setting(
            FILE,
            _constant,
            "Constant expressions to expose, bare or named in a table.",
            adds_up=True,
            expand=_expand_constants,
        ),
    ] = ()
    contracts: Annotated[
        Mapping[str, str],
        Setting(FILE, _texts_by_name, "A table of contracts, by kernel name."),
    ] = {}

    def overlaid(self, layer: Mapping[str, Any]) -> "Settings":
        """Return these settings with a more specific layer applied on top."""
        changes = {
            name: getattr(self, name) + value if DECLARED[name].adds_up else value
            for name, value in layer.items()
        }
        if "contracts" in layer:
            changes["contracts"] = {**self.contracts, **layer["contracts"]}
        return self._replace(**changes)


DECLARED: dict[str, Setting] = {
    name: hint.__metadata__[0] for name, hint in Settings.__annotations__.items()
}


def key_of(name: str) -> str:
    """Return a setting's key in pyproject.toml, given its field's name."""
    return name.replace("_", "-")


NAME_OF = {key_of(name): name for name in DECLARED}


def parse_value(name: str, value: object, base: Path) -> Any:
    """Validate and convert a setting's value, as given in TOML or by a flag.

    Args:
        name: The setting's field in `Settings`.
        value: The raw value.
        base: The folder that a relative path starts from.

    Raises:
        ValueError: The value does not suit the setting.
    """
    setting = DECLARED[name]
    if not setting.adds_up:
        return setting.parse(value, base)
    items: list[object] = []
    for item in value if isinstance(value, list) else [value]:
        if setting.expand and isinstance(item, dict):
            items += setting.expand(item)
        else:
            items.append(item)
    return tuple(setting.parse(item, base) for item in items)


def flags_of(name: str) -> list[str]:
    """Return a setting's command-line flags, shortest first."""
    setting, long = DECLARED[name], f"--{key_of(name)}"
    if setting.flag.startswith("--"):
        return [setting.flag]
    return [setting.flag, long] if setting.flag else [long]


def add_flag(parser: "argparse._ActionsContainer", name: str) -> None:
    """Add a setting's flag to an argparse parser, or to a group of arguments."""
    setting = DECLARED[name]
    options: dict[str, Any] = {"dest": name, "help": setting.help}
    if isinstance(Settings._field_defaults[name], bool):
        options["action"] = argparse.BooleanOptionalAction
    else:
        repeats = setting.adds_up or name == "arch"
        options["metavar"] = setting.metavar or "NAME"
        options["action"] = "append" if repeats else "store"
    parser.add_argument(*flags_of(name), **options)
