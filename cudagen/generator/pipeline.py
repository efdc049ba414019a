"""A whole run: find the recipes, judge the output, build what is wanted, and write."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

from .cuda import language as cuda
from .output import folder as output
from .output import history, staleness
from .output import manifest as manifests
from .output.cache import RUNTIME, Cache, Rendered, cache_key, code_digest, key_of_job
from .output.folder import Changes
from .output.history import History
from .output.manifest import INIT, Functions, Manifest, Receipt, digest_around_listing
from .output.staleness import in_existing_style
from .project.discovery import exclusions, find_recipes
from .project.inputs import Files, digest
from .project.packages import Package
from .project.recipes import Compiler, Job, Language, Recipe, Targets
from .project.settings import Settings
from .project.targets import Chooser
from .report import DETAIL, ERROR, NOTE, WARNING, BuildError, Report, counted, shown

if TYPE_CHECKING:
    from .model.description import Described


def languages_of(settings: Settings) -> tuple[Language, ...]:
    if not settings.wgsl:
        return (cuda,)
    from .wgsl import language as wgsl

    return cuda, wgsl


class Options(NamedTuple):
    processes: int | None = None  # by default, one for each core
    force: bool = False
    remembered: Manifest | None = None  # by a watcher, should the output lose its own


def generate(package: Package, options: Options, report: Report) -> Changes:
    """Build for this machine. The cache, not the output, says what can be skipped."""
    past = history.read(package.output, options.remembered)
    if not past.intact:
        package = history.carried_over(package, past, report)
    # A run that mends a manifest keeps its targets too, unless it names others.
    follow_machine = past.intact or not past.sides or bool(package.settings.arch)
    run = _Run(package, past, Files(), report, follow_machine)
    return run.write(run.recipes, options)


def check(package: Package, report: Report, files: Files | None = None) -> list[str]:
    """Why the output is stale; nothing if it is fresh."""
    past = history.read(package.output)
    run = _Run(package, past, files or Files(), report, follow_machine=False)
    return run.judge()[1]


def refresh(package: Package, options: Options, report: Report) -> Changes:
    """Build only what `check` calls stale."""
    past = history.read(package.output, options.remembered)
    history.refuse_unknown(package, past)
    run = _Run(package, past, Files(), report, follow_machine=False)
    stale, problems = run.judge()
    if not problems and not options.force:
        return Changes([], [])
    return run.write(run.recipes if options.force else stale, options)


def build(package: Package, report: Report) -> "dict[str, Described]":
    """Each module's description and images, with no text, cache or output."""
    from .builder.scheduler import build_or_raise

    no_past = History(False, [], frozenset())
    run = _Run(package, no_past, Files(), report, follow_machine=True)
    return build_or_raise(list(map(run.job, run.recipes)), report)


class _Run:
    def __init__(
        self,
        package: Package,
        past: History,
        files: Files,
        report: Report,
        follow_machine: bool,
    ) -> None:
        self.package, self.past, self.report = package, past, report
        self.recipes = find_recipes(package, languages_of(package.settings), report)
        self.previous = past.merged()
        self.files = files
        recorded = self.previous.targets_by_module() if self.previous else {}
        self.chooser = Chooser(package, recorded, follow_machine, report)
        self._compilers: dict[object, Compiler] = {}

    def _compiler(self, recipe: Recipe) -> Compiler:
        language, settings = recipe.language, recipe.settings
        choice = language, *(getattr(settings, n) for n in language.COMPILER_SETTINGS)
        if choice not in self._compilers:
            self._compilers[choice] = language.find_compiler(settings)
        return self._compilers[choice]

    def job(self, recipe: Recipe) -> Job[Compiler]:
        return Job.of(recipe, self._targets(recipe), self._compiler(recipe))

    def _receipt(self, recipe: Recipe) -> Receipt | None:
        return self.previous.modules.get(recipe.name) if self.previous else None

    def _targets(self, recipe: Recipe) -> Targets:
        return self.chooser.for_module(recipe, lambda: self._compiler(recipe))

    def _why_stale(self, recipe: Recipe) -> str | None:
        receipt = self._receipt(recipe)
        if receipt and not receipt.settings:
            return "its part of the manifest has a merge conflict"
        targets = self._targets(recipe) if receipt else ()
        return staleness.why_stale(self.package, recipe, targets, receipt, self.files)

    def judge(self) -> tuple[list[Recipe], list[str]]:
        """The stale modules, and every problem with the output."""
        package, previous = self.package, self.previous
        problems = []
        history.refuse_lacking(package, self.past)
        if previous and self.past.intact:
            problems += staleness.other_problems(
                package, self.recipes, previous, self.files
            )
        else:
            path = package.output / manifests.NAME
            problems.append(f"{shown(path)} {self.past.fault}")
        reasons = [(recipe, self._why_stale(recipe)) for recipe in self.recipes]
        stale = [(recipe, reason) for recipe, reason in reasons if reason]
        listed = [f"{recipe.name} is stale: {reason}" for recipe, reason in stale]
        return [recipe for recipe, _ in stale], listed + problems

    def write(self, wanted: list[Recipe], options: Options) -> Changes:
        """Produce the `wanted` modules, keep the others as they are, and write."""
        package, force = self.package, options.force
        builder = CachedBuilder(self.files, self.report)
        if self.previous and not force:
            output.refuse_other_source(package, self.previous, self.files)
        output.refuse_foreign(package.output, [INIT, manifests.NAME], self.past.listed)
        jobs = list(map(self.job, wanted))
        to_exclude = partial(exclusions, package, self.recipes)
        try:
            built = builder.modules(
                jobs, options.processes, force, self._explain, to_exclude
            )
            texts: dict[str, str] = {}
            receipts = {}
            for job in jobs:
                result = built[job.recipe.name]
                if not force and (receipt := self._receipt(job.recipe)):
                    result = in_existing_style(package.output, receipt, result)
                receipts[job.recipe.name] = _receipt_of(job, result)
                texts |= dict.fromkeys(receipts[job.recipe.name].output, result.text)
            for recipe in self.recipes:
                if recipe.name not in receipts and (receipt := self._receipt(recipe)):
                    receipts[recipe.name] = receipt
                    texts |= {
                        p: output.read(package.output / p) for p in receipt.output
                    }
            return self._finish(builder, texts, dict(sorted(receipts.items())))
        finally:
            builder.cache.trim()

    def _finish(
        self,
        builder: "CachedBuilder",
        texts: dict[str, str],
        receipts: dict[str, Receipt],
    ) -> Changes:
        package, previous = self.package, self.previous
        functions = {name: receipt.listed for name, receipt in receipts.items()}
        needed = {folder for each in self.recipes for folder in each.language.RUNTIME}
        format_ = manifests.format_of(receipts)
        needed |= {"calls", "frameworks"} if format_ >= 2 else set()
        runtime = self.recipes[0].runtime
        support = builder.support(functions, format_, runtime, needed)
        support = {path: text for path, text in support.items() if path not in texts}
        # A link in the source's place may be on this machine alone.
        same_source = previous and previous.is_of(package) and previous.source
        manifest = Manifest(
            same_source or manifests.source_label(package),
            list(map(str, self.chooser.default)),
            manifests.portable(package, package.flags),
            receipts,
            _digests(support)
            | {INIT: digest_around_listing(support[INIT].encode(), functions)},
        )
        # The manifest goes last: if we are killed before it, the output reads as stale.
        files = texts | support | {manifests.NAME: manifest.text()}
        changes = output.write(package.output, files, self.past.listed)
        done = [
            f"{verb} {counted(len(paths), 'file')}"
            for verb, paths in zip(("wrote", "removed"), changes, strict=True)
            if paths
        ]
        kernels = sum(len(each.functions) - each.unlisted for each in receipts.values())
        self.report.say(
            NOTE,
            f"cudagen: {shown(package.output)} has {counted(len(texts), 'module')} "
            f"and {counted(kernels, 'kernel')}; "
            f"{', '.join(done) or 'nothing changed'}",
        )
        return changes

    def _explain(self, recipe: Recipe) -> None:
        if self.report.least <= DETAIL:
            reason = self._why_stale(recipe) or (
                "--force was given, or the cache has no build of it by this compiler, "
                "host compiler and environment"
            )
            self.report.say(DETAIL, f"cudagen: compiling {recipe.name}: {reason}")


def _receipt_of(job: Job[Compiler], built: "Rendered") -> Receipt:
    tuned = {label: digest(data) for label, data in filter(None, [job.recipe.tuned])}
    return Receipt(
        sources=list(job.recipe.sources),
        settings=job.recipe.settings_digest(),
        targets=list(map(str, job.targets)),
        inputs={**built.inputs.tracked, **tuned},
        unread=list(built.inputs.unread),
        output=_digests({job.recipe.output: built.text} if built.text else {}),
        functions=list(built.functions),
        unformatted=built.unformatted,
        format=built.format,
        unlisted=built.unlisted,
        probed=list(built.inputs.probed),
        searched=list(built.inputs.searched),
    )


def _digests(texts: dict[str, str]) -> dict[str, str]:
    return {path: digest(text.encode()) for path, text in texts.items()}


# MERGED: Gets rendered text: from the cache where it is there, and else by building it.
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
            from .output.rendering import render_module

            described, inputs = result
            rendered = render_module(described, inputs, job.recipe.language.dialect())
            results[job.recipe.name] = rendered
            sources = list(map(rendered.inputs.tracked.get, job.recipe.sources))
            self.cache.store(key_of_job(job, sources), rendered)
            self._show(WARNING, job, rendered.warnings)

        if missing:
            from .builder.scheduler import build_all

            with self._report.compiling(len(missing)):
                build_all(missing, processes, self._files, self._report, finished)
        if failed:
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
            from .output.rendering import render_support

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


# MERGED: Sums up a run in which modules failed: their causes, and how to build the rest.
_CAUSE = re.compile(r"\b(?:error|fatal)(?: #[\w-]+)? *: (?!it does not build for)(.+)")


def summary(diagnostics: Mapping[str, str], exclude: Sequence[str]) -> str:
    """`diagnostics` are by file. `exclude` builds the rest, if there is a way to."""
    modules = counted(len(diagnostics), "module")
    lines = [f"{modules} failed, so the output is as it was"]
    if len(diagnostics) == 1:  # Its cause is just above.
        lines[0] += f": {min(diagnostics)}"
    else:
        lines += _by_cause(diagnostics)
    if exclude:
        listed = json.dumps(exclude, ensure_ascii=False)
        lines.append("To build the rest, set this under [tool.cudagen]:")
        lines.append(f"  exclude = {listed}")
    return "\n".join(lines)


def _by_cause(diagnostics: Mapping[str, str]) -> Iterator[str]:
    """The commonest first."""
    files = defaultdict(list)
    for file, text in sorted(diagnostics.items()):
        cause = _CAUSE.search(text)
        first = cause[1] if cause else text.partition("\n")[0]
        files[re.sub(r" \(\d+ times\)$", "", first)].append(file)
    for text in sorted(files, key=lambda text: -len(files[text])):
        yield f"  {text}"
        yield from (f"    {file}" for file in files[text])
