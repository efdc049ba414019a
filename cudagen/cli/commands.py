"""Runs a command, and turns its end into an exit status."""

import errno
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from ..generator.pipeline import Options, check, generate, refresh
from ..generator.project import packages as project
from ..generator.project.packages import Package
from ..generator.report import (
    DETAIL,
    ERROR,
    NOTE,
    WARNING,
    BuildError,
    Report,
    UsageError,
    message_of,
    shown,
)
from .arguments import generate_parser, settings_from
from .console import Console
from .version import __version__


def run(words: Sequence[str]) -> int:
    """Run the command that these arguments name, and return its exit status."""
    return _guarded(Report(), partial(_dispatch, list(words)))


def _guarded(report: Report, action: Callable[[], int]) -> int:
    try:
        return action()
    except BuildError as error:
        report.error(str(error))
        return 1
    except UsageError as error:
        report.error(str(error))
    except OSError as error:
        if _is_broken_pipe(error):  # As in `cudagen inspect generated | head`.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        report.error(message_of(error))
    return 2


def _is_broken_pipe(error: OSError) -> bool:
    if sys.platform == "win32" and error.errno == errno.EINVAL:
        return not (error.filename or error.winerror)
    return isinstance(error, BrokenPipeError)


def _dispatch(words: list[str]) -> int:
    if words[:1] == ["inspect"]:
        from .inspect import inspect

        return inspect(words[1:])
    if words[:1] == ["doctor"]:
        from .doctor import doctor

        return doctor(words[1:])
    if words[:1] == ["sanitize"]:
        from .sanitize import sanitize

        return sanitize(words[1:])
    arguments = generate_parser().parse_args(words)
    if arguments.version:
        print(f"cudagen {__version__}")
        return 0
    visible = DETAIL if arguments.verbose else WARNING if arguments.quiet else NOTE
    with closing(Console(visible, arguments.log)) as report:
        status = _guarded(report, partial(_run, arguments, report))
    return 2 if report.log_failed else status


def _run(arguments: Namespace, report: Report) -> int:
    flags, options = settings_from(arguments), Options(arguments.jobs, arguments.force)
    if arguments.watch:
        from ..tools.watching import Watcher

        load = partial(project.load, flags, start=Path.cwd())
        Watcher(load, generate, options, report).run()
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
