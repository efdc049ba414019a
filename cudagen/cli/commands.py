"""Dispatches a command line, and turns its outcome into an exit status.

Generating and `--check` run on every build and mostly find nothing to do, so imports
are most of their time. Every other command is therefore imported only when it is used.
"""

import errno
import io
import os
import sys
from argparse import Namespace
from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from pathlib import Path

from ..generator.pipeline import Options, check, generate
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
from .arguments import main_parser, settings_from
from .console import Console
from .version import __version__


def run(words: Sequence[str]) -> int:
    """Run the command that these arguments name, and return its exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        # The stream's encoding may lack the characters of a name or a line of source.
        sys.stdout.reconfigure(errors="backslashreplace")
    return _exit_status(Report(), partial(_dispatch, list(words)))


def _exit_status(report: Report, action: Callable[[], int]) -> int:
    """Run an action, and turn an expected error into a message and a status."""
    try:
        return action()
    except BuildError as error:
        report.error(str(error))
        return 1
    except UsageError as error:
        report.error(str(error))
        return 2
    except OSError as error:
        if _is_broken_pipe(error):  # As in `cudagen inspect generated | head`.
            # Python flushes stdout at exit, which would fail again.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            return 0
        report.error(message_of(error))
        return 2


def _is_broken_pipe(error: OSError) -> bool:
    if sys.platform == "win32" and error.errno == errno.EINVAL:
        return not (error.filename or error.winerror)
    return isinstance(error, BrokenPipeError)


def _dispatch(words: list[str]) -> int:
    match words:
        case ["doctor", *rest]:
            from .doctor import doctor

            return doctor(rest)
        case ["inspect", *rest]:
            from .inspect import inspect

            return inspect(rest)
        case ["sanitize", *rest]:
            from .sanitize import sanitize

            return sanitize(rest)
        case ["verify", *rest]:
            from .verify import verify

            return verify(rest)

    arguments = main_parser().parse_args(words)
    if arguments.version:
        print(f"cudagen {__version__}")
        return 0
    with closing(Console(_verbosity(arguments), arguments.log)) as console:
        status = _exit_status(console, partial(_main_command, arguments, console))
    return 2 if console.log_failed else status


def _verbosity(arguments: Namespace) -> int:
    if arguments.verbose:
        return DETAIL
    return WARNING if arguments.quiet else NOTE


def _main_command(arguments: Namespace, report: Report) -> int:
    flags, options = settings_from(arguments), Options(arguments.jobs, arguments.force)
    if arguments.watch:
        from ..tools.watch import Watcher

        load = partial(project.load, flags, start=Path.cwd())
        Watcher(load, generate, options, report).run()
        return 0
    if arguments.check:
        mode = _check
    elif arguments.hook:
        from .hook import hook

        mode = hook
    else:
        mode = _generate
    # One package's failure does not stop the others.
    return max(
        _exit_status(report, partial(mode, package, options, report))
        for package in project.load(flags)
    )


def _generate(package: Package, options: Options, report: Report) -> int:
    generate(package, options, report)
    return 0


def _check(package: Package, options: Options, report: Report) -> int:
    problems = check(package, report)
    if not problems:
        report.say(NOTE, f"cudagen: {shown(package.output)} is up to date")
        return 0
    for problem in problems:
        report.say(ERROR, f"cudagen: {problem}")
    report.error(f"{shown(package.output)} is stale; run cudagen to regenerate it")
    return 1
