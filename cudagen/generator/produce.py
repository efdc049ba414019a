"""Gets rendered text: from the cache where it is there, and else by building it."""

import json
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from .cache import Built, Cache, cache_key
from .errors import BuildError
from .fingerprints import Files
from .own_files import RUNTIME, code_digest
from .places import Places
from .plan import ModulePlan
from .report import ERROR, WARNING, Report, counted, shown
from .targets import Targets
from .toolchain.finding import find_toolkit
from .toolchain.toolkit import Toolkit

# Stands for the source root in a diagnostic, which other checkouts may replay.
SOURCE_ROOT = "{source}/"


class Job(NamedTuple):
    plan: ModulePlan
    targets: Targets
    toolkit: Toolkit
    places: Places  # the plan's, and the toolkit's

    def key(self, source_digests: Sequence[str | None]) -> str:
        plan, targets = self.plan, list(map(str, self.targets))
        settings = plan.settings_digest()
        return cache_key(
            plan.name, settings, targets, self.toolkit.identity, source_digests
        )


class Producer:
    def __init__(self, files: Files, cache: Cache, report: Report) -> None:
        self._files, self._cache, self._report = files, cache, report
        self._toolkits: dict[object, Toolkit] = {}

    def toolkit(self, plan: ModulePlan) -> Toolkit:
        s = plan.settings
        choice = s.compiler, s.cuda_home, s.cuda_version, s.ccbin
        if choice not in self._toolkits:
            self._toolkits[choice] = find_toolkit(s)
        return self._toolkits[choice]

    def job(self, plan: ModulePlan, targets: Targets) -> Job:
        toolkit = self.toolkit(plan)
        for target in targets:
            toolkit.require(target)
        return Job(plan, targets, toolkit, plan.places.with_toolkit(toolkit.folders))

    def produce(
        self,
        jobs: list[Job],
        processes: int | None,
        force: bool,
        explain: Callable[[ModulePlan], None],
    ) -> dict[str, Built]:
        """Every job's module, by name. All failures are shown before one is raised."""
        results: dict[str, Built] = {}
        missing, failed = [], []
        for job in jobs:
            if built := None if force else self._cached(job):
                results[job.plan.name] = built
                self._show(WARNING, job, built.warnings)
            else:
                missing.append(job)
                explain(job.plan)

        def finished(job: Job, result: Built | BuildError) -> None:
            self._report.compiled(job.plan.name)
            if isinstance(result, BuildError):
                failed.append(job)
                self._show(ERROR, job, str(result))
                return
            sources = [result.inputs.tracked.get(label) for label in job.plan.sources]
            self._cache.store(job.key(sources), result)
            results[job.plan.name] = result
            self._show(WARNING, job, result.warnings)

        if missing:
            from .build import build_all

            with self._report.compiling(len(missing)):
                build_all(missing, processes, self._files, self._report, finished)
        if failed:
            names = sorted(shown(j.places.path(j.plan.sources[0])) for j in failed)
            raise BuildError(
                f"{counted(len(failed), 'module')} failed, so the output is as it was: "
                f"{', '.join(names)}"
            )
        return results

    def _cached(self, job: Job) -> Built | None:
        files, places = self._files, job.places
        key = job.key([files.digest(places.path(label)) for label in job.plan.sources])
        return self._cache.find(key, lambda inputs: not files.changed(inputs, places))

    def _show(self, level: int, job: Job, text: str) -> None:
        if text:
            text = text.replace(SOURCE_ROOT, f"{shown(job.places.root)}/")
            for prefix, marker in job.places.prefixes():
                text = text.replace(marker, prefix) if marker else text
            self._report.say(level, text)


def support_files(
    functions: Mapping[str, Sequence[str]], runtime: str | None, cache: Cache
) -> dict[str, str]:
    """The files that are no module. They are cached as black is slow to import."""
    key = cache_key("support", functions, runtime, runtime and code_digest(RUNTIME))
    built = cache.find(key, lambda inputs: True)
    if built is None:
        from .rendering.package import render_support

        built = Built(json.dumps(render_support(functions, runtime)))
        cache.store(key, built)
    files: dict[str, str] = json.loads(built.text)
    return files
