"""`cudagen verify`, which verifies every function of a package, on every core.

As a hook it mostly finds that nothing has changed. So NumPy and the runtime are
imported only once a module has to be verified.
"""

import argparse
import json
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path
from typing import TYPE_CHECKING

from ..generator.output import manifest
from ..generator.pipeline import check
from ..generator.project import packages as project
from ..generator.project.inputs import digest
from ..generator.report import SILENT, Report, UsageError, shown
from ..generator.system.cores import core_count
from ..runtime.errors import counted
from ..tools.harness.progress import Progress
from ..tools.verify.verdicts import FAULT, OK, Verdict, key_of, recall, remember
from .arguments import positive

if TYPE_CHECKING:
    from ..tools.verify.packages import Task

_WIDEST_NAME = 32  # A longer name overflows the column instead of widening it.


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cudagen verify",
        description="Finds overruns, races and wrong gradients, with calls that each"
        " contract allows. Needs no GPU.",
        epilog="exit status: 0 all passed; 1 a function has a fault or is unverified,"
        " or there is no function to verify; 2 wrong usage",
        allow_abbrev=False,
    )
    add = parser.add_argument
    add(
        "output",
        metavar="OUTPUT",
        type=Path,
        nargs="?",
        help="A generated package. The default is every package in pyproject.toml.",
    )
    add(
        "-k",
        dest="only",
        metavar="GLOB",
        action="append",
        default=[],
        help="Verify only the functions that match, as in 'rows.*'.",
    )
    add(
        "--skip",
        metavar="GLOB",
        action="append",
        default=[],
        help="Leave out the functions that match.",
    )
    add(
        "--allow",
        choices=["race"],
        action="append",
        default=[],
        help="Do not report races, for kernels that race on purpose.",
    )
    add("--json", action="store_true", help="Print JSON, not a table.")
    add(
        "--hook",
        action="store_true",
        help="Skip unchanged functions that passed before, and show only failures.",
    )
    add("-j", "--jobs", type=positive, metavar="N", help="Functions to verify at once.")
    return parser


@dataclass
class _Plan:
    """The work that one run of the command has to do."""

    tasks: list["Task"] = field(default_factory=list)
    # For each module that has to be verified: its cache key, and its tasks.
    modules: dict[str, list["Task"]] = field(default_factory=dict)
    passed: list[Verdict] = field(default_factory=list)  # in modules that are unchanged
    shaders: list[str] = field(default_factory=list)
    bare_kernels: int = 0
    seen: list[str] = field(default_factory=list)  # all functions, before -k and --skip


def verify(words: list[str]) -> int:
    """Print a verdict on each function, and return the exit status."""
    options, plan = _parser().parse_args(words), _Plan()
    for output in _outputs(options.output):
        _add_package(plan, output, options)
    for pattern in () if options.hook else (*options.only, *options.skip):
        if plan.tasks and not any(_matches(each, [pattern]) for each in plan.seen):
            Report().warn(f"{pattern} matches no function")
    names = [each.function for each in plan.tasks] + plan.shaders
    width = min(max(map(len, names), default=0), _WIDEST_NAME)
    verdicts: dict[Task, Verdict] = {}
    with Progress("verifying") as progress:
        for task, verdict in _verdicts(
            plan.tasks, options.jobs or core_count(), progress
        ):
            verdicts[task] = verdict
            if not (options.json or (options.hook and verdict.verdict == OK)):
                progress.clear()
                word = "FAULT" if verdict.verdict == FAULT else verdict.verdict
                print(
                    f"{word:11} {verdict.function:{width}}  {verdict.message}",
                    flush=True,
                )
    for key, tasks in plan.modules.items():
        if all(verdicts[each].verdict == OK for each in tasks):
            remember(key, [verdicts[each] for each in tasks])

    every = [*plan.passed, *verdicts.values()]
    if options.json:
        rows = [
            {"function": f, "verdict": v, "message": m} | more
            for f, v, m, more in every
        ]
        print(json.dumps(rows, indent=2))
    for name in () if options.hook else plan.shaders:
        line = f"not covered {name:{width}}  it is a shader"
        print(line, file=sys.stderr if options.json else sys.stdout)
    has_passed = bool(every) and all(each.verdict == OK for each in every)
    if not (options.hook and has_passed):
        print(f"cudagen: {_summary(every, plan, options)}", file=sys.stderr)
    return 0 if has_passed else 1


def _outputs(given: Path | None) -> list[Path]:
    if given:
        return [given.resolve()]
    try:
        return [package.output for package in project.load({})]
    except UsageError as error:
        raise UsageError(
            f"give OUTPUT, as in `cudagen verify generated`; without it, {error}"
        ) from None


def _add_package(plan: _Plan, output: Path, options: argparse.Namespace) -> None:
    recorded, count = manifest.require(output), len(plan.tasks)
    for name, receipt in recorded.modules.items():
        if any(source.lower().endswith(".wgsl") for source in receipt.sources):
            entries = [f"{name}.{each}" for each in receipt.functions]
            plan.seen += entries
            plan.shaders += (each for each in entries if _is_chosen(each, options))
            continue
        for path in receipt.output:
            text = (output / path).read_bytes()
            key = key_of(
                name, digest(text), repr((options.only, options.skip, options.allow))
            )
            if options.hook and (passed := recall(key)) is not None:
                plan.passed += (Verdict(*each) for each in passed)
            else:
                plan.modules[key] = _tasks_in(plan, output, name, options)
                plan.tasks += plan.modules[key]
    if len(plan.tasks) > count:
        _warn_if_stale(output, recorded)


def _warn_if_stale(output: Path, recorded: manifest.Manifest) -> None:
    from ..tools.watch import packages_of

    with suppress(UsageError, OSError):  # The package's sources are missing.
        if any(check(each, Report(SILENT)) for each in packages_of(output, recorded)):
            Report().warn(
                f"{shown(output)} is stale, so these verdicts are on old code; run"
                " cudagen to regenerate it"
            )


def _tasks_in(
    plan: _Plan, output: Path, module: str, options: argparse.Namespace
) -> list["Task"]:
    from ..tools.verify.packages import Task, families_of

    families, bare = families_of(output, module)
    plan.bare_kernels += bare
    tasks = [
        Task(output, module, each, tuple(options.allow), options.hook)
        for each in families
    ]
    plan.seen += (each.function for each in tasks)
    return [each for each in tasks if _is_chosen(each.function, options)]


def _is_chosen(function: str, options: argparse.Namespace) -> bool:
    is_kept = not options.only or _matches(function, options.only)
    return is_kept and not _matches(function, options.skip)


def _matches(function: str, patterns: Sequence[str]) -> bool:
    """Return whether a pattern matches a function, with or without its module."""
    names = function, function.rpartition(".")[2]
    return any(fnmatchcase(name, each) for name in names for each in patterns)


def _verdicts(
    tasks: Sequence["Task"], jobs: int, progress: Progress
) -> Iterator[tuple["Task", Verdict]]:
    """Yield each task with its verdict, in order."""
    if not tasks:
        return
    import multiprocessing
    from concurrent.futures import ProcessPoolExecutor, wait
    from concurrent.futures.process import BrokenProcessPool

    from ..tools.verify.packages import start_worker, verdict_on

    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(min(jobs, len(tasks)), context, start_worker) as pool:
        try:
            futures = [pool.submit(verdict_on, each) for each in tasks]
            for task, future in zip(tasks, futures, strict=True):
                while not wait([future], timeout=0.2).done:
                    done = sum(each.done() for each in futures)
                    progress.show(f"{task.function}; {done} of {len(tasks)} are done")
                yield task, future.result()
        except BrokenProcessPool:
            raise UsageError(
                "a worker was killed, perhaps for lack of memory; try a lower --jobs"
            ) from None
        finally:
            for worker in multiprocessing.active_children():
                worker.kill()


def _summary(
    verdicts: Sequence[Verdict], plan: _Plan, options: argparse.Namespace
) -> str:
    passed = sum(each.verdict == OK for each in verdicts)
    text = f"{passed} of {counted(len(verdicts), 'function')} passed"
    if not verdicts:
        is_filtered = options.only or options.skip
        text = (
            "no function matches"
            if is_filtered
            else "there is no function to verify; give a kernel a contract"
        )
    if plan.bare_kernels:
        text += f"; skipped {counted(plan.bare_kernels, 'kernel')} with no contract"
    return text
