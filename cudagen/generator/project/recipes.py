"""What a source language does: find a compiler, compile a job, and reflect on it."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar, cast

from ...runtime.schema.targets import Target
from ..model.naming import identifier
from .inputs import Search, digest, normalised, read_bytes
from .labels import TORCH, Labels, TorchHeaders, find_torch
from .settings import COMPILE, DECLARED, FILE, Settings

if TYPE_CHECKING:
    from ..model.module import ModuleModel


class Compiler(Protocol):
    @property
    def identity(self) -> str: ...  # equal for two that write the same code
    @property
    def folders(self) -> Mapping[str, str]: ...  # of its own files, by their markers


class TargetCompiler(Compiler, Protocol):
    """That of a language which `HAS_TARGETS`."""

    @property
    def capabilities(self) -> list[int]: ...  # of the GPUs that it can compile for
    @property
    def for_older_gpus(self) -> str: ...  # advice, for a GPU that is none of those
    def require(self, target: Target) -> None: ...


class Compiled(Protocol):
    @property
    def read(self) -> frozenset[str]: ...  # the labels of the files that went into it
    @property
    def search(self) -> Search: ...


class Language(Protocol):
    """`job` is a `Job` and `runner` a `Runner`; to name them would make a circle."""

    SUFFIX: str  # of its sources, in any letter case
    HAS_TARGETS: bool  # Or else one build runs on every GPU.
    RUNTIME: tuple[str, ...]  # the folders of the runtime that only its modules need
    COMPILER_SETTINGS: tuple[str, ...]  # all that `find_compiler` reads

    def own_settings(self, settings: Settings) -> Settings:
        """With those that it ignores at their defaults, so they make nothing stale."""

    def check_paths(self, sources: Sequence[str], labels: Labels) -> None:
        """Raise if its compilers could not be given these files and includes."""

    def find_compiler(self, settings: Settings) -> Compiler: ...

    def dialect(self) -> Any:
        """The `Dialect` in which its modules are rendered."""

    async def compile(
        self, job: Any, runner: Any, scratch: Path
    ) -> Sequence[Compiled]: ...

    async def reflect(
        self, job: Any, compiled: Sequence[Any], runner: Any, scratch: Path
    ) -> "ModuleModel":
        """From what its own `compile` gave. A contract may take a further compile."""


_SHAPING = [
    name
    for name, setting in DECLARED.items()
    if setting.scope in (COMPILE, FILE) and name not in ("arch", "min_arch")
]


_PER_SOURCE = "define", "flags", "std", "instantiate", "constants"


MAY_BE_ABSENT = "?"


class Recipe(NamedTuple):
    name: str  # dotted, within the package
    sources: tuple[str, ...]  # labels; several are linked
    settings: Settings  # with those of every source
    per_source: tuple[Settings, ...]
    labels: Labels
    language: Language
    settings_file: Path | None
    submodules: tuple[str, ...] = ()  # as when `nn.cu` lies beside `nn/`
    runtime: str | None = None  # the subpackage that a standalone output carries
    text: bytes | None = None  # of its one source, if that is no file
    was_text: bool = False  # whether its source is a temporary copy of such a text
    is_open: bool = False  # from `compile`: in no package, and open to more instances
    tuned: tuple[str, bytes] | None = None  # its tuned file, if any: a label, the text

    @property
    def output(self) -> str:
        stem = self.name.replace(".", "/")
        return f"{stem}/__init__.py" if self.submodules else f"{stem}.py"

    @property
    def is_variant(self) -> bool:
        """Whether the settings named it, and not its first source."""
        parts = self.sources[0].rpartition(".")[0].split("/")
        return self.name != ".".join(map(identifier, parts))

    def settings_digest(self) -> str:
        """Covers all that shapes the module but its files, targets and compiler."""
        values: dict[str, Any] = {n: getattr(self.settings, n) for n in _SHAPING}
        values["include"] = self.labels.includes
        # Defaults are left out, so that a new setting makes no output stale.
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
    """That of the file in which `tune` records the winners of a source's module."""
    return f"{source.removesuffix(Path(source).suffix)}.tuned.json"


def read_tuned(label: str, labels: Labels) -> tuple[str, bytes] | None:
    try:
        path = os.path.join(labels.root, label)  # noqa: PTH118 (a Path is slow)
        return label, normalised(read_bytes(path))
    except (FileNotFoundError, NotADirectoryError):
        return None


# MERGED: A job: a recipe with its targets and its compiler.
Targets = tuple[Target, ...]


AnyCompiler = TypeVar("AnyCompiler", bound=Compiler, covariant=True)


class Job(NamedTuple, Generic[AnyCompiler]):
    recipe: Recipe
    targets: Targets
    compiler: AnyCompiler
    labels: Labels  # the recipe's, and the compiler's
    torch: TorchHeaders | None = None  # if `include` has it

    @staticmethod
    def of(recipe: Recipe, targets: Targets, compiler: Compiler) -> "Job[Compiler]":
        for target in targets:
            cast(TargetCompiler, compiler).require(target)
        labels = recipe.labels.with_toolkit(compiler.folders)
        if torch := find_torch(labels.includes):
            labels = labels.with_toolkit({TORCH: torch.folder.as_posix()})
        return Job(recipe, targets, compiler, labels, torch)
