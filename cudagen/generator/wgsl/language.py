"""Implements `recipes.Language` for WGSL. That protocol documents each function.

`--check` imports this module, so it imports the front end only when that is needed.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ..project.inputs import Files
from ..project.labels import Labels
from ..project.recipes import Compilation, Job
from ..project.settings import Settings
from ..report import UsageError
from .naga import Naga, find_naga

if TYPE_CHECKING:
    from ..model.description import Described
    from ..system.runner import Runner

SUFFIX = ".wgsl"
HAS_TARGETS = False
RUNTIME: tuple[str, ...] = "backends/wgpu", "wgpu"
COMPILER_SETTINGS: tuple[str, ...] = ("naga",)

find_compiler = find_naga


def own_settings(settings: Settings) -> Settings:
    return Settings(
        naga=settings.naga, define=settings.define, contracts=settings.contracts
    )


def check_paths(sources: Sequence[str], labels: Labels) -> None:
    if len(sources) > 1:
        raise UsageError(
            f"{sources[0]} and {sources[1]} cannot be linked, as a shader is one file. "
            "Give each a module of its own"
        )


async def compile(
    job: Job[Naga], runner: "Runner", scratch: Path, files: Files
) -> Compilation:
    from .frontend import compile_module

    return await compile_module(job, runner, scratch)


def render(described: "Described") -> str:
    from .frontend import render_module

    return render_module(described)
