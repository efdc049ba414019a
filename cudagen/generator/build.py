"""Takes modules through compile, reflect and render, several at a time."""

import asyncio
import os
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from .cache import Built
from .errors import BuildError
from .fingerprints import Files
from .model import ModuleModel
from .places import refuse_unsafe
from .produce import SOURCE_ROOT, Job
from .reflection.reflect import reflect
from .report import Report
from .snapshot import Snapshot
from .toolchain.compile import compile_target
from .toolchain.processes import Runner, together

_ATTEMPTS = 3


def build_all(
    jobs: list[Job],
    processes: int | None,
    files: Files,
    report: Report,
    finished: Callable[[Job, Built | BuildError], None],
) -> None:
    refuse_unsafe(tempfile.gettempdir(), "the temporary folder", is_listed=True)
    processes = processes or _cores()

    async def build_each(renderer: ThreadPoolExecutor) -> None:
        runner = Runner(processes, report)
        # Enough to keep every process busy, without every module in memory at once.
        in_progress = asyncio.Semaphore(processes + 1)

        async def build(job: Job) -> None:
            async with in_progress:
                try:
                    finished(job, await _build(job, runner, files, renderer))
                except BuildError as error:
                    finished(job, error)

        await together(map(build, jobs))

    # Rendering has a thread, so that compilers are started while black works.
    with ThreadPoolExecutor(1) as renderer:
        renderer.submit(_warm_up)
        asyncio.run(build_each(renderer))


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


async def _build(
    job: Job, runner: Runner, files: Files, renderer: ThreadPoolExecutor
) -> Built:
    known = set(job.plan.sources)
    for _ in range(_ATTEMPTS):
        with tempfile.TemporaryDirectory(prefix="cudagen-") as folder:
            scratch = Path(folder).resolve()
            snapshot = Snapshot(job.places, known, scratch)
            compiled = await together(
                compile_target(job, target, runner, scratch / str(target))
                for target in job.targets
            )
        model = reflect(job, compiled)
        read = {label for each in compiled for label in each.read}
        inputs = snapshot.record(read, files)
        unsettled = snapshot.unsettled(inputs)
        if not unsettled:
            break
        known |= {*inputs.tracked, *inputs.unread}
    else:
        raise BuildError(
            f"{SOURCE_ROOT}{unsettled[0]}: error: it kept changing while it was "
            "compiled; run again"
        )
    text = await asyncio.get_running_loop().run_in_executor(renderer, _render, model)
    return Built(text, model.functions, inputs, "\n".join(model.warnings))


def _warm_up() -> None:
    """What rendering can do while the first source is still being compiled."""
    from .rendering.formatting import template

    template("module.py.jinja")


def _render(model: ModuleModel) -> str:
    from .rendering.module import render_module

    return render_module(model) if model.kernels else ""
