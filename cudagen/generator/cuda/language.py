"""CUDA C++ as a `Language`. What only a compile needs is imported then."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..project.labels import Labels
from ..project.settings import Settings
from .flags import refuse_unsafe

if TYPE_CHECKING:
    from .toolkit import CudaJob, Toolkit

SUFFIX = ".cu"
HAS_TARGETS = True
RUNTIME: tuple[str, ...] = ()
COMPILER_SETTINGS: tuple[str, ...] = "compiler", "cuda_home", "cuda_version", "ccbin"


def find_compiler(settings: Settings) -> "Toolkit":
    from .installations import find_toolkit

    return find_toolkit(settings)


def own_settings(settings: Settings) -> Settings:
    return settings


def dialect() -> Any:
    from .frontend import DIALECT

    return DIALECT


def check_paths(sources: Sequence[str], labels: Labels) -> None:
    for source in sources:
        refuse_unsafe(labels.root / source, "the source")
    for label in labels.includes:
        refuse_unsafe(labels.argument(label), "the include path", is_listed=True)


async def compile(job: "CudaJob", runner: Any, scratch: Path) -> Sequence[Any]:
    from .compilation import compile_targets

    return await compile_targets(job, runner, scratch)


async def reflect(
    job: "CudaJob", compiled: Sequence[Any], runner: Any, scratch: Path
) -> Any:
    from ..contracts.tags import ANY_TAG
    from .reflection import reflect

    model, texts = reflect(job, compiled)
    if not (any(map(ANY_TAG.search, texts.values())) or job.recipe.settings.contracts):
        return model
    from .contracts import attach

    return await attach(job, model, compiled, texts, runner, scratch)
