"""Gets builds: from the cache where they are there, and else on every core."""

import warnings
from collections.abc import Sequence
from functools import cache
from pathlib import Path
from typing import Any, Protocol

from ...generator.output.cache import (
    Cache,
    Rendered,
    cache_key,
    code_digest,
    key_of_job,
)
from ...generator.project.inputs import Files, digest
from ...generator.project.labels import Labels
from ...generator.project.recipes import Compiler, Job
from ...generator.report import WARNING, BuildError, Report, UsageError
from .built import Built, for_cache, from_cache
from .errors import CompileError
from .requests import Request


class Buildable(Protocol):
    """As a `Request` is."""

    def job(self, report: Report) -> Job[Compiler]: ...

    def files(self) -> Files: ...

    def expanded(self, diagnostics: str, labels: Labels) -> str: ...


class _Warnings(Report):
    def show(self, text: str) -> None:
        warnings.warn(text, stacklevel=1)


@cache
def _own_digest() -> str:
    return code_digest(Path(__file__).parent)


class _Task:
    def __init__(self, request: Buildable, report: Report) -> None:
        self.request, self.job = request, request.job(report)
        self._files = request.files()
        paths = map(self.job.labels.path, self.job.recipe.sources)
        self.digests = list(map(self._files.digest, paths))

    def key(self, is_tuned: bool = True) -> str:
        job = self.job
        job = job if is_tuned else job._replace(recipe=job.recipe._replace(tuned=None))
        return cache_key(_own_digest(), key_of_job(job, self.digests))

    def find(self, store: Cache) -> Built | None:
        files, labels = self._files, self.job.labels
        key = self.key()
        stored = store.find(key, lambda inputs: not files.changed(inputs, labels))
        return stored and self.built(stored, key)

    def built(self, stored: Rendered, key: str) -> Built:
        labels = self.job.labels
        said = stored.warnings and self.request.expanded(stored.warnings, labels)
        # Graphs know a module by its identity, which tuning must not change.
        tuned = self.job.recipe.tuned
        origin = self.key(False) if tuned else key, str(labels.root), labels.marked
        built = from_cache(stored._replace(warnings=said), origin)
        built = built._replace(marked=labels.marked)
        return built._replace(tuned=digest(tuned[1])) if tuned else built


def build_one(request: Request) -> Built:
    """Return the build of one request, or raise `CompileError`."""
    (result,) = build_each([request])
    if isinstance(result, CompileError):
        raise result
    return result


def build_each(
    requests: Sequence[Buildable], report: Report | None = None
) -> list[Built | CompileError]:
    """One that fails costs only itself. A fault of the toolchain is raised.

    `report` is told of the progress.
    """
    report = report or _Warnings(WARNING)
    try:
        store = Cache(report)
        tasks = [_Task(request, report) for request in requests]
        found = {task: built for task in tasks if (built := task.find(store))}
        missing = [task for task in tasks if task not in found]
        compiled = _compile(missing, store, report) if missing else {}
    except UsageError as error:
        raise CompileError(str(error)) from None
    return [found.get(task) or compiled[task] for task in tasks]


def _compile(
    tasks: list[_Task], store: Cache, report: Report
) -> dict[_Task, Built | CompileError]:
    from ...generator.builder.scheduler import build_all

    results: dict[_Task, Built | CompileError] = {}
    by_job = {id(task.job): task for task in tasks}

    def finished(job: Job[Compiler], result: Any) -> None:
        task = by_job[id(job)]
        report.compiled(job.recipe.name)
        if isinstance(result, BuildError):
            results[task] = CompileError(task.request.expanded(str(result), job.labels))
            return
        stored = for_cache(*result)
        # A file may have been saved since it was looked up.
        task.digests = list(map(stored.inputs.tracked.get, job.recipe.sources))
        key = task.key()
        store.store(key, stored)
        results[task] = task.built(stored, key)

    try:
        with report.compiling(len(tasks)):
            build_all([task.job for task in tasks], None, Files(), report, finished)
    finally:
        store.trim()
    return results
