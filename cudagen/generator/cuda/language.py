"""Implements `recipes.Language` for CUDA C++. That protocol documents each function.

Every run imports this module, so it imports the toolchain and the front end only when
they are needed.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..project.inputs import Files
from ..project.labels import Labels
from ..project.recipes import Compilation
from ..project.settings import Settings
from .shell import refuse_unsafe

if TYPE_CHECKING:
    from ..model.description import Described
    from ..system.runner import Runner
    from .toolkit import CudaJob, Toolkit

SUFFIX = ".cu"
HAS_TARGETS = True
RUNTIME: tuple[str, ...] = ()
COMPILER_SETTINGS: tuple[str, ...] = "compiler", "cuda_home", "cuda_version", "ccbin"


def own_settings(settings: Settings) -> Settings:
    return settings


def check_paths(sources: Sequence[str], labels: Labels) -> None:
    for source in sources:
        refuse_unsafe(labels.root / source, "the source")
    for label in labels.includes:
        refuse_unsafe(labels.argument(label), "the include path", is_listed=True)


def find_compiler(settings: Settings) -> "Toolkit":
    from .installations import find_toolkit

    return find_toolkit(settings)


async def compile(
    job: "CudaJob", runner: "Runner", scratch: Path, files: Files
) -> Compilation:
    from .frontend import compile_module

    return await compile_module(job, runner, scratch, files)


def render(described: "Described") -> str:
    from .frontend import render_module

    return render_module(described)
