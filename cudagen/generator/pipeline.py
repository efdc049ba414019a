"""A whole run: find the recipes, judge the output, build what is wanted, and write."""

from functools import partial
from typing import TYPE_CHECKING, NamedTuple

from .cuda import language as cuda
from .project.fingerprints import Files, digest
from .project.jobs import Job, Targets
from .project.language import Compiler, Language
from .project.packages import Package
from .project.recipes import Recipe, exclusions, find_recipes
from .project.settings import Settings
from .project.target_choice import Chooser
from .reporting.report import DETAIL, NOTE, Report, counted, shown
from .store import history, output, recorded_flags, staleness
from .store import manifest as manifests
from .store.history import History
from .store.listing import INIT, digest_around_listing
from .store.manifest import Manifest, Receipt
from .store.output import Changes

if TYPE_CHECKING:
    from .cached_build import CachedBuilder
    from .model.describing import Described
    from .store.cache import Rendered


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
        package = recorded_flags.carried_over(package, past, report)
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
    recorded_flags.refuse_unknown(package, past)
    run = _Run(package, past, Files(), report, follow_machine=False)
    stale, problems = run.judge()
    if not problems and not options.force:
        return Changes([], [])
    return run.write(run.recipes if options.force else stale, options)


def build(package: Package, report: Report) -> "dict[str, Described]":
    """Each module's description and images, with no text, cache or output."""
    from .building.builder import build_or_raise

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
        recorded_flags.refuse_lacking(package, self.past)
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
        from .cached_build import CachedBuilder  # A check needs neither.
        from .store.style import in_existing_style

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
