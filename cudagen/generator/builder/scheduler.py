"""Takes jobs through compile, reflect and describe, several at a time."""

import asyncio
import os
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import reduce
from pathlib import Path
from typing import Any

from ..model.description import Described, describe
from ..model.module import ModuleModel
from ..project.inputs import Files, Inputs, Search
from ..project.labels import is_tracked
from ..project.recipes import Compiler, Job
from ..report import SOURCE_ROOT, BuildError, Report
from ..system.runner import Runner, together
from ..system.scratch import folder_in, named_if_full, run_folder
from ..system.workers import new_loop
from .snapshot import Snapshot

_ATTEMPTS = 3

Result = tuple[Described, Inputs] | BuildError


def build_or_raise(
    jobs: Sequence[Job[Compiler]], report: Report
) -> dict[str, Described]:
    """By the names of their modules. One BuildError tells of every failure."""
    built, errors = {}, []

    def finished(job: Job[Compiler], result: Result) -> None:
        if isinstance(result, BuildError):
            errors.append(job.labels.expanded(str(result)))
        else:
            built[job.recipe.name] = result[0]

    build_all(jobs, None, Files(), report, finished)
    if errors:
        raise BuildError("\n".join(errors))
    return built


def build_all(
    jobs: Sequence[Job[Compiler]],
    processes: int | None,
    files: Files,
    report: Report,
    finished: Callable[[Job[Compiler], Result], None],
) -> None:
    """Build the jobs, and pass each result to `finished` as soon as it is ready.

    `finished` runs on one separate thread, so that it holds up no compiler.
    """
    processes = processes or _cores()

    async def build_each() -> None:
        runner, loop = Runner(processes, report), asyncio.get_running_loop()
        # Enough to keep every process busy, without every module in memory at once.
        in_progress = asyncio.Semaphore(processes + 1)

        async def build(job: Job[Compiler]) -> None:
            async with in_progress:
                try:
                    result: Result = await _build(job, runner, files, parent)
                except BuildError as error:
                    result = error
                await loop.run_in_executor(user, finished, job, result)

        await together(map(build, jobs))

    with named_if_full(), run_folder() as parent, ThreadPoolExecutor(1) as user:
        _run(build_each())


def _run(work: Coroutine[Any, Any, None]) -> None:
    """A thread that runs a loop, as a notebook's does, cannot run a second."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        loop = new_loop()
        task = loop.create_task(work)
        with closing(loop), ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(loop.run_until_complete, task).result()
            finally:  # After an interrupt, this stops the compilers.
                loop.call_soon_threadsafe(task.cancel)
    with asyncio.Runner(loop_factory=new_loop) as runner:
        runner.run(work)


def _cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


async def _compile(
    job: Job[Compiler], runner: Runner, scratch: Path
) -> tuple[Sequence[Any], ModuleModel]:
    language = job.recipe.language
    compiled = await language.compile(job, runner, scratch)
    return compiled, await language.reflect(job, compiled, runner, scratch)


async def _with_winners(
    job: Job[Compiler], model: ModuleModel, runner: Runner, scratch: Path
) -> ModuleModel:
    from .winners import Winners

    winners = Winners(job.recipe, model)
    if winners.recipe:
        scratch.mkdir()
        try:
            _, model = await _compile(
                job._replace(recipe=winners.recipe), runner, scratch
            )
        except BuildError as error:
            raise winners.failure(error) from None
    return winners.added_to(model)


async def _build(
    job: Job[Compiler], runner: Runner, files: Files, parent: Path
) -> Result:
    if job.recipe.text is not None:
        with folder_in(parent) as folder:
            Path(folder, job.recipe.sources[0]).write_bytes(job.recipe.text)
            labels = job.labels._replace(root=Path(folder))
            recipe = job.recipe._replace(text=None, was_text=True)
            job = job._replace(recipe=recipe, labels=labels)
            return await _build(job, runner, files, parent)
    known = set(job.recipe.sources)
    for _ in range(_ATTEMPTS):
        with folder_in(parent) as folder:
            snapshot = Snapshot(job.labels, known, Path(folder))
            compiled, model = await _compile(job, runner, Path(folder))
            if job.recipe.tuned:
                model = await _with_winners(job, model, runner, Path(folder, "tuned"))
        read = {label for each in compiled for label in each.read}
        search = reduce(Search.joined, (each.search for each in compiled))
        inputs = snapshot.inputs(read, search, files)
        unsettled = snapshot.unsettled()
        if not unsettled:
            return describe(model), inputs
        known.update(snapshot.own)
    raise BuildError(
        f"{SOURCE_ROOT * is_tracked(unsettled[0])}{unsettled[0]}: error: it kept "
        "changing while it was compiled; run again"
    )
