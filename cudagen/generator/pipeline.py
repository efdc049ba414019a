"""The generator's entry points, which take one package from sources to output.

A run has these steps:

1. Read what the existing output records of its last build.
2. Find the package's modules, and choose the targets of each.
3. Take each wanted module from the cache, or else compile and render it.
4. Write the files that changed, and the manifest last.

`generate` asks for every module, and compiles those that the cache lacks. `check` and
`refresh` go by the manifest instead, so they need no compiler for a fresh output.
"""

import json
import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from .cuda import language as cuda
from .output import folder, history, staleness
from .output import manifest as manifests
from .output.cache import RUNTIME, Cache, Rendered, cache_key, code_digest, key_of_job
from .output.folder import Changes
from .output.history import History
from .output.manifest import INIT, Functions, Manifest, Receipt, digest_around_listing
from .project.discovery import exclusions, find_recipes
from .project.inputs import Files, digest
from .project.packages import Package
from .project.recipes import Compiler, Job, Language, Recipe, Targets
from .project.settings import Settings
from .project.targets import Chooser
from .report import DETAIL, ERROR, NOTE, WARNING, BuildError, Report, counted, shown

if TYPE_CHECKING:
    from .builder.scheduler import Result

# The first real error in a diagnostic, by which failed modules are grouped.
_CAUSE = re.compile(r"\b(?:error|fatal)(?: #[\w-]+)? *: (?!it does not build for)(.+)")


class Options(NamedTuple):
    """How a run builds.

    Attributes:
        processes: The most compilers to run at once. The default is one for each core.
        force: Whether to ignore the cache, and to replace another source's output.
        remembered: The manifest that a watcher last saw, in case the output loses it.
    """

    processes: int | None = None
    force: bool = False
    remembered: Manifest | None = None


def generate(package: Package, options: Options, report: Report) -> Changes:
    """Build every module, for this machine's GPUs unless the settings name targets.

    Returns:
        The files that were written and removed.

    Raises:
        BuildError: A module did not build. The output is unchanged.
        UsageError: The settings, the toolchain or the output folder are unusable.
    """
    past = history.read(package.output, options.remembered)
    if not past.intact:
        package = history.carried_over(package, past, report)
    # When repairing a manifest, keep its targets unless the settings name others.
    follow_machine = past.intact or not past.sides or bool(package.settings.arch)
    run = _Run(package, past, Files(), report, follow_machine)
    return run.write(run.recipes, options)


def check(package: Package, report: Report, files: Files | None = None) -> list[str]:
    """Return the reasons why the output is stale, or [] if it is fresh.

    Pass `files` to learn afterwards which files the check looked at.
    """
    past = history.read(package.output)
    run = _Run(package, past, files or Files(), report, follow_machine=False)
    _, problems = run.judge()
    return problems


def refresh(package: Package, options: Options, report: Report) -> Changes:
    """Rebuild only what `check` calls stale, keeping the output's targets.

    It returns and raises as `generate` does.
    """
    past = history.read(package.output, options.remembered)
    history.refuse_unknown(package, past)
    run = _Run(package, past, Files(), report, follow_machine=False)
    stale, problems = run.judge()
    if not problems and not options.force:
        return Changes([], [])
    return run.write(run.recipes if options.force else stale, options)


def languages_of(settings: Settings) -> tuple[Language, ...]:
    """Return the languages that the settings enable, CUDA first."""
    if not settings.wgsl:
        return (cuda,)
    from .wgsl import language as wgsl

    return cuda, wgsl


class _Run:
    """One pass over a package."""

    def __init__(
        self,
        package: Package,
        past: History,
        files: Files,
        report: Report,
        follow_machine: bool,
    ) -> None:
        self.package, self.past, self.files, self.report = package, past, files, report
        self.recipes = find_recipes(package, languages_of(package.settings), report)
        self.previous = past.merged()
        recorded = self.previous.targets_by_module() if self.previous else {}
        self.chooser = Chooser(package, recorded, follow_machine, report)
        self._compilers: dict[object, Compiler] = {}

    def judge(self) -> tuple[list[Recipe], list[str]]:
        """Return the stale modules, and a message for each problem with the output."""
        package, previous = self.package, self.previous
        history.refuse_lacking(package, self.past)
        if previous and self.past.intact:
            others = staleness.other_problems(
                package, self.recipes, previous, self.files
            )
        else:
            others = [f"{shown(package.output / manifests.NAME)} {self.past.fault}"]
        stale, problems = [], []
        for recipe in self.recipes:
            if reason := self._why_stale(recipe):
                stale.append(recipe)
                problems.append(f"{recipe.name} is stale: {reason}")
        return stale, problems + others

    def write(self, wanted: list[Recipe], options: Options) -> Changes:
        """Build the `wanted` modules, keep the others as they are, and write."""
        package, cache = self.package, Cache(self.report)
        if self.previous and not options.force:
            folder.refuse_other_source(package, self.previous, self.files)
        folder.refuse_foreign(package.output, [INIT, manifests.NAME], self.past.listed)
        jobs = [
            Job.of(each, self._targets(each), self._compiler(each)) for each in wanted
        ]
        texts: dict[str, str] = {}
        receipts: dict[str, Receipt] = {}
        try:
            modules = self._modules(jobs, cache, options)
            for job in jobs:
                name = job.recipe.name
                module = modules[name]
                if not options.force and (old := self._receipt(job.recipe)):
                    module = staleness.in_existing_style(package.output, old, module)
                receipts[name] = _receipt_of(job, module)
                texts |= dict.fromkeys(receipts[name].output, module.text)
            for recipe in self.recipes:
                if recipe.name not in receipts and (old := self._receipt(recipe)):
                    receipts[recipe.name] = old
                    for path in old.output:
                        texts[path] = folder.read(package.output / path)
            return self._write_package(texts, dict(sorted(receipts.items())), cache)
        finally:
            cache.trim()

    def _compiler(self, recipe: Recipe) -> Compiler:
        """Find a recipe's compiler. Recipes with equal settings share one search."""
        language, settings = recipe.language, recipe.settings
        choice = language, *(getattr(settings, n) for n in language.COMPILER_SETTINGS)
        if choice not in self._compilers:
            self._compilers[choice] = language.find_compiler(settings)
        return self._compilers[choice]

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

    def _modules(
        self, jobs: list[Job[Compiler]], cache: Cache, options: Options
    ) -> dict[str, Rendered]:
        """Return each job's module by name, compiling those that are not cached."""
        modules, missing = {}, []
        for job in jobs:
            if not options.force and (module := self._cached(job, cache)):
                modules[job.recipe.name] = module
                self._show(WARNING, job, module.warnings)
            else:
                missing.append(job._replace(is_forced=options.force))
                self._explain(job.recipe)
        if missing:
            modules |= self._compile(missing, cache, options.processes)
        return modules

    def _cached(self, job: Job[Compiler], cache: Cache) -> Rendered | None:
        files, labels = self.files, job.labels
        sources = [files.digest(labels.path(each)) for each in job.recipe.sources]
        key = key_of_job(job, sources)
        return cache.find(key, lambda inputs: not files.changed(inputs, labels))

    def _compile(
        self, jobs: list[Job[Compiler]], cache: Cache, processes: int | None
    ) -> dict[str, Rendered]:
        """Compile, render and cache the jobs. Show every failure before raising."""
        from .builder.scheduler import build_all
        from .output.rendering import render_module

        modules, failed, diagnostics = {}, [], {}

        def finished(job: Job[Compiler], result: "Result") -> None:
            self.report.compiled(job.recipe.name)
            if isinstance(result, BuildError):
                failed.append(job.recipe)
                diagnostics[_title(job)] = job.labels.expanded(str(result))
                self._show(ERROR, job, str(result))
                return
            module = render_module(*result, job.recipe.language)
            modules[job.recipe.name] = module
            # Use the hashes of what was compiled; a source may have been saved since.
            sources = list(map(module.inputs.tracked.get, job.recipe.sources))
            cache.store(key_of_job(job, sources), module)
            self._show(WARNING, job, module.warnings)

        with self.report.compiling(len(jobs)):
            build_all(jobs, processes, self.files, self.report, finished)
        if failed:
            exclude = exclusions(self.package, self.recipes, failed)
            raise BuildError(_summary(diagnostics, exclude))
        return modules

    def _support(self, functions: Functions, cache: Cache) -> dict[str, str]:
        """Return the files that are not modules. The cache avoids importing jinja2."""
        runtime = self.recipes[0].runtime
        needed = {name for each in self.recipes for name in each.language.RUNTIME}
        copy = [runtime, sorted(needed), code_digest(RUNTIME)] if runtime else None
        key = cache_key("support", functions, copy)
        if cached := cache.find(key, lambda inputs: True):
            return dict(json.loads(cached.text))
        from .output.rendering import render_support

        files = render_support(functions, runtime, needed)
        cache.store(key, Rendered(json.dumps(files)))
        return files

    def _write_package(
        self, texts: dict[str, str], receipts: dict[str, Receipt], cache: Cache
    ) -> Changes:
        """Write the modules' `texts`, with the support files and the manifest."""
        package, previous = self.package, self.previous
        functions = {name: receipt.listed for name, receipt in receipts.items()}
        support = self._support(functions, cache)
        support = {path: text for path, text in support.items() if path not in texts}
        hashes = _digests(support)
        hashes[INIT] = digest_around_listing(support[INIT].encode(), functions)
        # Keep the recorded path, which may lead through a symlink on this machine.
        if previous and previous.source and previous.is_of(package):
            source = previous.source
        else:
            source = manifests.source_label(package)
        targets = list(map(str, self.chooser.default))
        flags = manifests.portable(package, package.flags)
        manifest = Manifest(source, targets, flags, receipts, hashes)
        # The manifest goes last, so that `--check` reports a killed run's output as
        # stale.
        files = texts | support | {manifests.NAME: manifest.text()}
        changes = folder.write(package.output, files, self.past.listed)

        kernels = sum(len(each.functions) - each.unlisted for each in receipts.values())
        self.report.say(
            NOTE,
            f"cudagen: {shown(package.output)} has {counted(len(texts), 'module')} "
            f"and {counted(kernels, 'kernel')}; {_in_words(changes)}",
        )
        return changes

    def _explain(self, recipe: Recipe) -> None:
        """In verbose mode, say why a module is being compiled."""
        if self.report.least <= DETAIL:
            reason = self._why_stale(recipe) or (
                "--force was given, or the cache has no build of it by this compiler, "
                "host compiler and environment"
            )
            self.report.say(DETAIL, f"cudagen: compiling {recipe.name}: {reason}")

    def _show(self, level: int, job: Job[Compiler], diagnostics: str) -> None:
        if diagnostics:
            self.report.say(level, job.labels.expanded(diagnostics))


def _receipt_of(job: Job[Compiler], module: Rendered) -> Receipt:
    recipe, inputs = job.recipe, dict(module.inputs.tracked)
    if recipe.tuned:
        label, content = recipe.tuned
        inputs[label] = digest(content)
    return Receipt(
        sources=list(recipe.sources),
        settings=recipe.settings_digest(),
        targets=list(map(str, job.targets)),
        inputs=inputs,
        unread=list(module.inputs.unread),
        output=_digests({recipe.output: module.text} if module.text else {}),
        functions=list(module.functions),
        unformatted=module.unformatted,
        unlisted=module.unlisted,
        probed=list(module.inputs.probed),
        searched=list(module.inputs.searched),
    )


def _digests(texts: dict[str, str]) -> dict[str, str]:
    return {path: digest(text.encode()) for path, text in texts.items()}


def _in_words(changes: Changes) -> str:
    done = [
        f"{verb} {counted(len(paths), 'file')}"
        for verb, paths in (("wrote", changes.written), ("removed", changes.removed))
        if paths
    ]
    return ", ".join(done) or "nothing changed"


def _title(job: Job[Compiler]) -> str:
    """Name a failed module by its first source, and by its own name if that differs."""
    source = shown(job.labels.path(job.recipe.sources[0]))
    return f"{source} (as {job.recipe.name})" if job.recipe.is_variant else source


def _summary(diagnostics: Mapping[str, str], exclude: Sequence[str]) -> str:
    """Sum up the failed modules, and say which `exclude` would build the rest."""
    lines = [
        f"{counted(len(diagnostics), 'module')} failed, so the output is as it was"
    ]
    if len(diagnostics) == 1:  # Its errors were printed just above.
        lines[0] += f": {min(diagnostics)}"
    else:
        lines += _by_cause(diagnostics)
    if exclude:
        lines.append("To build the rest, set this under [tool.cudagen]:")
        lines.append(f"  exclude = {json.dumps(exclude, ensure_ascii=False)}")
    return "\n".join(lines)


def _by_cause(diagnostics: Mapping[str, str]) -> Iterator[str]:
    """Yield each distinct first error, commonest first, with the files that have it."""
    files = defaultdict(list)
    for file, text in sorted(diagnostics.items()):
        cause = _CAUSE.search(text)
        first = cause[1] if cause else text.partition("\n")[0]
        files[re.sub(r" \(\d+ times\)$", "", first)].append(file)
    for text in sorted(files, key=lambda text: -len(files[text])):
        yield f"  {text}"
        yield from (f"    {file}" for file in files[text])
