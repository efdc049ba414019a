"""Runs a command, and turns its end into an exit status."""

import gc
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from functools import partial

from .. import __version__
from ..generator import project
from ..generator.errors import BuildError, UsageError
from ..generator.generate import Options, check, generate, refresh
from ..generator.project import Package
from ..generator.report import DETAIL, ERROR, NOTE, WARNING, Report, shown
from .arguments import generate_parser, settings_from
from .console import Console

_INTERRUPTED = 130


def program() -> int:
    """`main`, for a process that does nothing else."""
    for name in "SIGTERM", "SIGHUP":  # These must clean up as Ctrl-C does.
        number = getattr(signal, name, signal.SIGTERM)
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _interrupt)
    # A short run would spend its time collecting, in imports and at exit.
    gc.set_threshold(100_000)
    try:
        return main(sys.argv[1:])
    finally:
        gc.freeze()


def main(words: Sequence[str]) -> int:
    try:
        return _guarded(Report(), partial(_dispatch, list(words)))
    except KeyboardInterrupt:
        Report().say(ERROR, "cudagen: interrupted")
        return _INTERRUPTED


def _interrupt(number: int, frame: object) -> None:
    handler = signal.getsignal(signal.SIGINT)  # asyncio's, while compilers run
    (handler if callable(handler) else signal.default_int_handler)(number, None)


def _guarded(report: Report, action: Callable[[], int]) -> int:
    try:
        return action()
    except BuildError as error:
        report.error(str(error))
        return 1
    except UsageError as error:
        report.error(str(error))
    except BrokenPipeError:  # As in `cudagen inspect generated | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 0
    except OSError as error:
        report.error(
            f"{error.filename}: {error.strerror}" if error.filename else str(error)
        )
    return 2


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["inspect"]:
        from .inspect import inspect

        return inspect(words[1:])
    if words[:1] == ["doctor"]:
        from .doctor import doctor

        return doctor(words[1:])
    arguments = generate_parser().parse_args(words)
    if arguments.version:
        print(f"cudagen {__version__}")
        return 0
    visible = DETAIL if arguments.verbose else WARNING if arguments.quiet else NOTE
    with ExitStack() as stack:
        log = arguments.log and stack.enter_context(
            arguments.log.open("w", encoding="utf-8", errors="backslashreplace")
        )
        report = Console(visible, log)
        return _guarded(report, partial(_run, arguments, report))


def _run(arguments: Namespace, report: Report) -> int:
    flags, options = settings_from(arguments), Options(arguments.jobs, arguments.force)
    if arguments.watch:
        from ..generator.watching import Watcher

        watcher = Watcher(partial(project.load, flags), generate, options, report)
        watcher.run(ignored=[arguments.log] if arguments.log else [])
        return 0
    action = _check if arguments.check else _hook if arguments.hook else _generate
    return max(
        _guarded(report, partial(action, package, options, report))
        for package in project.load(flags)
    )


def _generate(package: Package, options: Options, report: Report) -> int:
    generate(package, options, report)
    return 0


def _check(package: Package, options: Options, report: Report) -> int:
    problems = check(package, report)
    for problem in problems:
        report.say(ERROR, f"cudagen: {problem}")
    if problems:
        report.error(f"{shown(package.output)} is stale; run cudagen to regenerate it")
    else:
        report.say(NOTE, f"cudagen: {shown(package.output)} is up to date")
    return 1 if problems else 0


def _hook(package: Package, options: Options, report: Report) -> int:
    from .git import untracked_outputs

    written, removed = refresh(package, options, report)
    states = dict.fromkeys(untracked_outputs(package.output), "untracked")
    states |= dict.fromkeys(written, "wrote") | dict.fromkeys(removed, "removed")
    for path, state in sorted(states.items()):
        report.say(ERROR, f"cudagen: {state} {shown(package.output / path)}")
    if states:
        report.error(f"run `git add {shown(package.output)}`, and commit again")
    return 1 if states else 0
