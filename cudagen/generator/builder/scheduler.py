"""Builds jobs concurrently, taking each from its sources to a description."""

import asyncio
import sys
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

from ..model.description import Described, describe
from ..model.module import ModuleModel
from ..project.inputs import Files, Inputs
from ..project.labels import is_tracked
from ..project.recipes import Compiler, Job
from ..report import SOURCE_ROOT, BuildError, Report
from ..system.cores import core_count
from ..system.runner import Runner, together
from ..system.scratch import folder_in, reporting_full_disk, run_folder
from .snapshot import Snapshot
from .winners import Winners

_ATTEMPTS = 3  # how often to compile a module whose files keep changing

if sys.platform == "win32":
    # Jupyter changes the default to a kind of loop that cannot start processes.
    _new_loop = asyncio.ProactorEventLoop
else:
    _new_loop = asyncio.new_event_loop

Result = tuple[Described, Inputs] | BuildError


def build_all(
    jobs: Sequence[Job[Compiler]],
    processes: int | None,
    files: Files,
    report: Report,
    finished: Callable[[Job[Compiler], Result], None],
) -> None:
    """Build the jobs, and pass each result to `finished` as soon as it is ready.

    Args:
        jobs: The jobs to build.
        processes: The most compilers to run at once. The default is one for each core.
        files: The run's view of the file system, for hashing the toolkit's headers.
        report: Receives each command, in verbose mode.
        finished: Takes a job and its result or `BuildError`. Calls are made one at a
            time on a separate thread, so that they delay no compiler.
    """
    processes = processes or core_count()

    async def build_each() -> None:
        runner, loop = Runner(processes, report), asyncio.get_running_loop()
        # Start enough jobs to keep every process busy, but not all, to bound memory.
        in_progress = asyncio.Semaphore(processes + 1)

        async def build(job: Job[Compiler]) -> None:
            async with in_progress:
                try:
                    result: Result = await _build(job, runner, files, parent)
                except BuildError as error:
                    result = error
                await loop.run_in_executor(callback_thread, finished, job, result)

        await together(map(build, jobs))

    with (
        reporting_full_disk(),
        run_folder() as parent,
        ThreadPoolExecutor(1) as callback_thread,
    ):
        _run(build_each())


async def _build(
    job: Job[Compiler], runner: Runner, files: Files, parent: Path
) -> Result:
    """Build one job, starting again if one of its files is saved meanwhile."""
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
            model, read, search = await job.recipe.language.compile(
                job, runner, Path(folder), files
            )
            if job.recipe.tuned:
                scratch = Path(folder, "tuned")
                model = await _with_winners(job, model, runner, scratch, files)
        inputs = snapshot.inputs(read, search, files)
        unsettled = snapshot.unsettled()
        if not unsettled:
            return describe(model), inputs
        known.update(snapshot.own)
    where = SOURCE_ROOT + unsettled[0] if is_tracked(unsettled[0]) else unsettled[0]
    raise BuildError(
        f"{where}: error: it kept changing while it was compiled; run again"
    )


async def _with_winners(
    job: Job[Compiler], model: ModuleModel, runner: Runner, scratch: Path, files: Files
) -> ModuleModel:
    """Add the instances that tuning chose, compiling again if any is new."""
    winners = Winners(job.recipe, model)
    if winners.recipe:
        scratch.mkdir()
        job = job._replace(recipe=winners.recipe)
        try:
            model, *_ = await job.recipe.language.compile(job, runner, scratch, files)
        except BuildError as error:
            raise winners.failure(error) from None
    return winners.added_to(model)


def _run(work: Coroutine[object, object, None]) -> None:
    """Run a coroutine, on a new thread if this one has a loop, as in a notebook."""
    try:
        asyncio.get_running_loop()
    except RuntimeError:
        pass
    else:
        loop = _new_loop()
        task = loop.create_task(work)
        with closing(loop), ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(loop.run_until_complete, task).result()
            finally:  # After an interrupt, this stops the compilers.
                loop.call_soon_threadsafe(task.cancel)
    with asyncio.Runner(loop_factory=_new_loop) as runner:
        runner.run(work)
