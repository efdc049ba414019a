"""WGSL as a `Language`. What only a compile needs is imported then."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from ..project.labels import Labels
from ..project.recipes import Job
from ..project.settings import Settings
from ..report import UsageError
from .naga import Naga, find_naga

SUFFIX = ".wgsl"
HAS_TARGETS = False
# `objects` and `calls`, which shaders share, import `cuda`.
RUNTIME: tuple[str, ...] = "backends/wgpu", "wgpu"
COMPILER_SETTINGS: tuple[str, ...] = ("naga",)

find_compiler = find_naga


def own_settings(settings: Settings) -> Settings:
    return Settings(
        naga=settings.naga, define=settings.define, contracts=settings.contracts
    )


def dialect() -> Any:
    from .frontend import DIALECT

    return DIALECT


def check_paths(sources: Sequence[str], labels: Labels) -> None:
    if len(sources) > 1:
        raise UsageError(
            f"{sources[0]} and {sources[1]} cannot be linked, as a shader is one file. "
            "Give each a module of its own"
        )


async def compile(job: Job[Naga], runner: Any, scratch: Path) -> Sequence[Any]:
    from .shader import compile_shader

    return [await compile_shader(job, runner, scratch)]


async def reflect(
    job: Job[Naga], compiled: Sequence[Any], runner: Any, scratch: Path
) -> Any:
    from .contracts import attach
    from .reflection import reflect

    return await attach(job, reflect(job, compiled[0]), compiled[0])
