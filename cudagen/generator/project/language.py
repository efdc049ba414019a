"""What a source language does: find a compiler, compile a job, and reflect on it."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol

from ...runtime.schema.targets import Target
from .includes import Search
from .labels import Labels
from .settings import Settings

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
