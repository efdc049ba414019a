"""The three things that can be done with a package: generate, check and refresh."""

from typing import NamedTuple

from . import manifest as manifests
from . import output, staleness
from .cache import Built, Cache
from .errors import UsageError
from .fingerprints import Files, digest, normalised
from .manifest import Manifest, Record
from .output import Changes
from .plan import ModulePlan, plan_modules
from .produce import Job, Producer, support_files
from .project import Package
from .report import DETAIL, NOTE, Report, counted, shown
from .targets import Chooser, Targets


class Options(NamedTuple):
    jobs: int | None = None  # by default, one for each core
    force: bool = False


def generate(package: Package, options: Options, report: Report) -> Changes:
    """Build for this machine. The cache, not the output, says what can be skipped."""
    run = _Run(package, report, follow_machine=True)
    return run.write(run.plans, options)


def check(package: Package, report: Report) -> list[str]:
    """Why the output is stale; nothing if it is fresh."""
    return _Run(package, report, follow_machine=False).judge()[1]


def refresh(package: Package, options: Options, report: Report) -> Changes:
    """Build only what `check` calls stale."""
    run = _Run(package, report, follow_machine=False)
    stale, problems = run.judge()
    if not problems and not options.force:
        return Changes([], [])
    return run.write(run.plans if options.force else stale, options)


class _Run:
    def __init__(self, package: Package, report: Report, follow_machine: bool) -> None:
        self.package, self.report = package, report
        self.plans = plan_modules(package, report)
        self.previous = manifests.read(package.output)
        self.files, self.cache = Files(), Cache(report)
        self.producer = Producer(self.files, self.cache, report)
        self.chooser = Chooser(package, self.previous, follow_machine, report)

    def _record(self, plan: ModulePlan) -> Record | None:
        return self.previous.modules.get(plan.name) if self.previous else None

    def _targets(self, plan: ModulePlan) -> Targets:
        return self.chooser.for_module(plan, lambda: self.producer.toolkit(plan))

    def _why_stale(self, plan: ModulePlan) -> str | None:
        record = self._record(plan)
        targets = self._targets(plan) if record else ()
        return staleness.why_stale(self.package, plan, targets, record, self.files)

    def judge(self) -> tuple[list[ModulePlan], list[str]]:
        """The stale modules, and every problem with the output."""
        package, previous = self.package, self.previous
        problems = []
        if previous:
            staleness.refuse_lacking_flags(package, previous)
            problems += staleness.other_problems(
                package, self.plans, previous, self.files
            )
        else:
            path = package.output / manifests.NAME
            problems.append(
                f"{shown(path)} is {'damaged' if path.exists() else 'missing'}"
            )
        reasons = [(plan, self._why_stale(plan)) for plan in self.plans]
        stale = [(plan, reason) for plan, reason in reasons if reason]
        listed = [f"{plan.name} is stale: {reason}" for plan, reason in stale]
        return [plan for plan, _ in stale], listed + problems

    def write(self, wanted: list[ModulePlan], options: Options) -> Changes:
        """Produce the `wanted` modules, keep the others as they are, and write."""
        package, producer = self.package, self.producer
        self._refuse_other_source(options)
        output.refuse_foreign(package.output, ["__init__.py", manifests.NAME])
        jobs = [producer.job(plan, self._targets(plan)) for plan in wanted]
        try:
            built = producer.produce(jobs, options.jobs, options.force, self._explain)
            texts: dict[str, str] = {}
            records = {}
            for job in jobs:
                result = built[job.plan.name]
                records[job.plan.name] = _record_of(job, result)
                texts |= dict.fromkeys(records[job.plan.name].output, result.text)
            for plan in self.plans:
                if plan.name not in records and (record := self._record(plan)):
                    records[plan.name] = record
                    texts |= {path: self._existing(path) for path in record.output}
            return self._finish(texts, dict(sorted(records.items())))
        finally:
            self.cache.trim()

    def _finish(self, texts: dict[str, str], records: dict[str, Record]) -> Changes:
        package = self.package
        functions = {name: r.functions for name, r in records.items() if r.output}
        support = support_files(functions, self.plans[0].runtime, self.cache)
        support = {path: text for path, text in support.items() if path not in texts}
        manifest = Manifest(
            manifests.source_label(package),
            list(map(str, self.chooser.default)),
            manifests.portable(package, package.flags),
            records,
            _digests(support),
        )
        # The manifest goes last: if we are killed before it, the output reads as stale.
        files = texts | support | {manifests.NAME: manifest.text()}
        changes = output.write(package.output, files)
        done = [
            f"{verb} {counted(len(paths), 'file')}"
            for verb, paths in zip(("wrote", "removed"), changes, strict=True)
            if paths
        ]
        self.report.say(
            NOTE,
            f"cudagen: {shown(package.output)} has {counted(len(functions), 'module')} "
            f"and {counted(sum(map(len, functions.values())), 'kernel')}; "
            f"{', '.join(done) or 'nothing changed'}",
        )
        return changes

    def _existing(self, path: str) -> str:
        return normalised((self.package.output / path).read_bytes()).decode()

    def _explain(self, plan: ModulePlan) -> None:
        if self.report.least <= DETAIL:
            reason = self._why_stale(plan) or (
                "--force was given, or the cache has no build of it by this compiler, "
                "host compiler and environment"
            )
            self.report.say(DETAIL, f"cudagen: compiling {plan.name}: {reason}")

    def _refuse_other_source(self, options: Options) -> None:
        package, previous = self.package, self.previous
        if options.force or not previous:
            return
        recorded = (package.output / previous.source).resolve()
        if previous.source == manifests.source_label(package):
            return
        # If that source is gone and its files are here, one of the two was only moved.
        moved = not recorded.exists() and any(
            self.files.digest(package.root / source) == record.inputs.get(source, "")
            for record in previous.modules.values()
            for source in record.sources
        )
        if not moved:
            raise UsageError(
                f"{shown(package.output)} was built from {shown(recorded)}, not from "
                f"{shown(package.source)}. Pass --force to replace it"
            )


def _record_of(job: Job, built: Built) -> Record:
    return Record(
        sources=list(job.plan.sources),
        settings=job.plan.settings_digest(),
        targets=list(map(str, job.targets)),
        inputs=dict(built.inputs.tracked),
        unread=list(built.inputs.unread),
        output=_digests({job.plan.output: built.text} if built.text else {}),
        functions=list(built.functions),
    )


def _digests(texts: dict[str, str]) -> dict[str, str]:
    return {path: digest(text.encode()) for path, text in texts.items()}
