"""Recipes and jobs, which say how to build a module, and the `Language` that does it.

A `Recipe` follows from the repository alone, so `--check` needs nothing more. A `Job`
adds what depends on the machine: the targets and the compiler.
"""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar, cast

from ...runtime.schema.targets import Target
from ..model.identifiers import identifier
from .inputs import Files, Search, digest, normalised
from .labels import TORCH, Labels, TorchHeaders, find_torch
from .settings import COMPILE, DECLARED, FILE, Settings

if TYPE_CHECKING:
    from ..model.description import Described
    from ..model.module import ModuleModel
    from ..system.runner import Runner

# This prefix marks a key of the setting `contracts` if its table's glob may cover
# several files. It is then not an error if a module lacks that kernel.
MAY_BE_ABSENT = "?"

# The settings that affect a module's code. Its targets are recorded separately.
_SHAPING = [
    name
    for name, setting in DECLARED.items()
    if setting.scope in (COMPILE, FILE) and name not in ("arch", "min_arch")
]
# The sources of a linked module may differ in these settings, and share the rest.
_PER_SOURCE = "define", "flags", "std", "instantiate", "constants"

Targets = tuple[Target, ...]


class Recipe(NamedTuple):
    """The sources and settings of one module."""

    name: str  # dotted, within the package
    sources: tuple[str, ...]  # labels; if there are several, they are linked
    settings: Settings  # merged over all sources
    per_source: tuple[Settings, ...]
    labels: Labels
    language: "Language"
    settings_file: Path | None
    submodules: tuple[str, ...] = ()  # as when `nn.cu` lies beside `nn/`
    runtime: str | None = None  # the subpackage that holds a standalone runtime
    text: bytes | None = None  # the source itself, if it was given as a string
    was_text: bool = False  # whether the source is a temporary copy of such a string
    is_open: bool = False  # made by `cudagen.compile`, so instances can be added later
    tuned: tuple[str, bytes] | None = None  # the tuned file's label and content

    @property
    def output(self) -> str:
        """The path of the module's file within the package."""
        stem = self.name.replace(".", "/")
        return f"{stem}/__init__.py" if self.submodules else f"{stem}.py"

    @property
    def is_variant(self) -> bool:
        """Whether the module is named by the settings, and not after its source."""
        parts = self.sources[0].rpartition(".")[0].split("/")
        return self.name != ".".join(map(identifier, parts))

    def settings_digest(self) -> str:
        """Hash all that shapes the module, except its files, targets and compiler."""
        values: dict[str, object] = {n: getattr(self.settings, n) for n in _SHAPING}
        values["include"] = self.labels.includes
        # Defaults are left out, so that adding a setting makes no output stale.
        defaults = Settings._field_defaults
        chosen = {name: v for name, v in values.items() if v != defaults[name]}
        if len(self.sources) > 1:
            own = ([getattr(s, name) for name in _PER_SOURCE] for s in self.per_source)
            chosen["per source"] = list(own)
            if self.settings.contracts:
                chosen["contracts"] = [each.contracts for each in self.per_source]
        parts = [chosen, self.sources, self.submodules, self.runtime]
        return digest(json.dumps(parts, sort_keys=True).encode())


def tuned_label(source: str) -> str:
    """Return the label of the file in which `tune` records a source's best values."""
    return f"{source.removesuffix(Path(source).suffix)}.tuned.json"


def read_tuned(label: str, labels: Labels) -> tuple[str, bytes] | None:
    """Return a tuned file's label and content, or None if it does not exist."""
    try:
        return label, normalised((labels.root / label).read_bytes())
    except (FileNotFoundError, NotADirectoryError):
        return None


class Compiler(Protocol):
    """An installed compiler of any language."""

    @property
    def identity(self) -> str:
        """A string that is equal for two compilers only if their output is."""

    @property
    def folders(self) -> Mapping[str, str]:
        """The folders of the compiler's own headers, by their markers in labels."""


class TargetCompiler(Compiler, Protocol):
    """The compiler of a language that is built separately for each kind of GPU."""

    @property
    def capabilities(self) -> list[int]:
        """The compute capabilities that it supports, such as 80."""

    @property
    def for_older_gpus(self) -> str:
        """Advice to append to an error about a GPU that is too old for it."""

    def require(self, target: Target) -> None:
        """Raise `UsageError` unless it supports `target`."""


CompilerT = TypeVar("CompilerT", bound=Compiler, covariant=True)


class Job(NamedTuple, Generic[CompilerT]):
    """A recipe with its targets and compiler, ready to be built."""

    recipe: Recipe
    targets: Targets
    compiler: CompilerT
    labels: Labels  # the recipe's labels, with the compiler's and torch's markers added
    torch: TorchHeaders | None = None  # if `include` has `{torch}`
    is_forced: bool = False  # whether to compile even what the cache has

    @staticmethod
    def of(recipe: Recipe, targets: Targets, compiler: Compiler) -> "Job[Compiler]":
        """Make a job, after checking that the compiler supports the targets."""
        for target in targets:
            cast(TargetCompiler, compiler).require(target)
        labels = recipe.labels.with_toolkit(compiler.folders)
        if torch := find_torch(labels.includes):
            labels = labels.with_toolkit({TORCH: torch.folder.as_posix()})
        return Job(recipe, targets, compiler, labels, torch)


class Compilation(NamedTuple):
    """The result of compiling a job."""

    model: "ModuleModel"
    read: frozenset[str]  # the label of every file that the compiler read
    search: Search


class Language(Protocol):
    """A source language, as `cuda/language.py` and `wgsl/language.py` implement it."""

    SUFFIX: str  # of its source files, matched in any letter case
    HAS_TARGETS: bool  # False if one build runs on every GPU
    RUNTIME: tuple[str, ...]  # the runtime's folders that only this language needs
    COMPILER_SETTINGS: tuple[str, ...]  # the settings that `find_compiler` reads

    def own_settings(self, settings: Settings) -> Settings:
        """Reset the settings that the language ignores, so they make nothing stale."""

    def check_paths(self, sources: Sequence[str], labels: Labels) -> None:
        """Raise `UsageError` if the compiler cannot take these sources or includes."""

    def find_compiler(self, settings: Settings) -> Compiler:
        """Return the compiler that the settings choose, or raise `UsageError`."""

    async def compile(
        self, job: Job[Any], runner: "Runner", scratch: Path, files: Files
    ) -> Compilation:
        """Compile a job in the folder `scratch`, or raise `BuildError`.

        The job's compiler is one that this language's `find_compiler` returned.
        `files` is the run's view of the file system, for hashing the toolkit's headers.
        """

    def render(self, described: "Described") -> str:
        """Return a module's unformatted Python source, or "" if it gets no file."""
