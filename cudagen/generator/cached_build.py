"""Gets rendered text: from the cache where it is there, and else by building it."""

import json
from collections.abc import Callable, Collection, Sequence
from typing import Any

from .project.fingerprints import Files, digest
from .project.jobs import Job
from .project.language import Compiler
from .project.recipes import Recipe
from .reporting.errors import BuildError
from .reporting.report import ERROR, WARNING, Report, shown
from .store.cache import Cache, Rendered, cache_key
from .store.listing import Functions
from .store.own_files import RUNTIME, code_digest


def key_of_job(job: Job[Compiler], source_digests: Sequence[str | None]) -> str:
    recipe, targets = job.recipe, list(map(str, job.targets))
    settings, identity = recipe.settings_digest(), job.compiler.identity
    identity += repr(job.torch[2:]) if job.torch else ""  # Its headers are inputs.
    tuned = recipe.tuned and digest(recipe.tuned[1])
    return cache_key(recipe.name, settings, targets, identity, source_digests, tuned)


def _title(job: Job[Compiler]) -> str:
    """Its first source, and its name too if it is a variant of that."""
    name, source = job.recipe.name, job.labels.path(job.recipe.sources[0])
    return shown(source) + (f" (as {name})" if job.recipe.is_variant else "")


class CachedBuilder:
    def __init__(self, files: Files, report: Report) -> None:
        self._files, self.cache, self._report = files, Cache(report), report

    def modules(
        self,
        jobs: list[Job[Compiler]],
        processes: int | None,
        force: bool,
        explain: Callable[[Recipe], None],
        exclusions: Callable[[list[Recipe]], list[str]],
    ) -> dict[str, Rendered]:
        """Every job's module, by name. All failures are shown before one is raised."""
        results: dict[str, Rendered] = {}
        missing, failed, diagnostics = [], [], {}
        for job in jobs:
            if rendered := None if force else self._cached(job):
                results[job.recipe.name] = rendered
                self._show(WARNING, job, rendered.warnings)
            else:
                missing.append(job)
                explain(job.recipe)

        def finished(job: Job[Compiler], result: Any) -> None:
            self._report.compiled(job.recipe.name)
            if isinstance(result, BuildError):
                failed.append(job.recipe)
                diagnostics[_title(job)] = job.labels.expanded(str(result))
                return self._show(ERROR, job, str(result))
            from .rendering.module import render_module

            described, inputs = result
            rendered = render_module(described, inputs, job.recipe.language.dialect())
            results[job.recipe.name] = rendered
            sources = list(map(rendered.inputs.tracked.get, job.recipe.sources))
            self.cache.store(key_of_job(job, sources), rendered)
            self._show(WARNING, job, rendered.warnings)

        if missing:
            from .building.builder import build_all

            with self._report.compiling(len(missing)):
                build_all(missing, processes, self._files, self._report, finished)
        if failed:
            from .reporting.failures import summary

            raise BuildError(summary(diagnostics, exclusions(failed)))
        return results

    def support(
        self,
        functions: Functions,
        format_: int,
        runtime: str | None,
        needed: Collection[str],
    ) -> dict[str, str]:
        """The files that are no module. They are cached as jinja2 is slow to import."""
        copy = runtime and [runtime, sorted(needed), code_digest(RUNTIME)]
        key = cache_key("support", functions, format_, copy)
        rendered = self.cache.find(key, lambda inputs: True)
        if rendered is None:
            from .rendering.package import render_support

            files = render_support(functions, format_, runtime, needed)
            rendered = Rendered(json.dumps(files))
            self.cache.store(key, rendered)
        return dict(json.loads(rendered.text))

    def _cached(self, job: Job[Compiler]) -> Rendered | None:
        files, labels = self._files, job.labels
        sources = [files.digest(labels.path(each)) for each in job.recipe.sources]
        key = key_of_job(job, sources)
        return self.cache.find(key, lambda inputs: not files.changed(inputs, labels))

    def _show(self, level: int, job: Job[Compiler], text: str) -> None:
        if text:
            self._report.say(level, job.labels.expanded(text))
