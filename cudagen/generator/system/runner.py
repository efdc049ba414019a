"""Runs compiler processes: a bounded number at once, all killed on an interrupt."""

import asyncio
import os
import shlex
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypeVar

from ..report import DETAIL, BuildError, Report, UsageError
from . import children, workers
from .files import text_of

T = TypeVar("T")


class Outcome(NamedTuple):
    """The result of running a command."""

    failed: bool
    log: str  # stdout and stderr, interleaved


async def together(work: Iterable[Awaitable[T]]) -> list[T]:
    """Await all of `work` concurrently, and return the results in order.

    Unlike `asyncio.gather`, this lets every task finish before it raises, and merges
    all `BuildError`s into one.
    """
    results = await asyncio.gather(*work, return_exceptions=True)
    failures = [result for result in results if isinstance(result, BaseException)]
    for failure in failures:
        if not isinstance(failure, BuildError):
            raise failure
    if failures:
        # One mistake fails every target, with errors that differ only in the first
        # line.
        distinct: dict[str, str] = {}
        for text in map(str, failures):
            distinct.setdefault(text.partition("\n")[2] or text, text)
        raise type(failures[0])("\n".join(distinct.values()))
    return [result for result in results if not isinstance(result, BaseException)]


class Runner:
    """Runs commands, at most `processes` at a time, and echoes them in verbose mode."""

    def __init__(self, processes: int, report: Report) -> None:
        self._slots, self._report = asyncio.Semaphore(processes), report
        self._started: dict[Path, asyncio.Future[str]] = {}

    async def once(self, folder: Path, work: Callable[[], Awaitable[str]]) -> str:
        """Start `work` at most once for each `folder`, and share its result."""
        if folder not in self._started:
            self._started[folder] = asyncio.ensure_future(work())
        return await self._started[folder]

    async def run(
        self,
        command: Sequence[object],
        cwd: Path,
        variables: Mapping[str, str],
        worker: Sequence[str] = (),
    ) -> Outcome:
        """Run a command to its end.

        Args:
            command: The program and its arguments; only the arguments if `worker` is
                given.
            cwd: The working folder.
            variables: Environment variables to add.
            worker: The command line of a persistent worker that should do the work.

        Raises:
            UsageError: The program could not be started.
        """
        arguments = list(map(str, command))
        words = [*worker, *arguments]
        async with self._slots:
            self._report.say(DETAIL, f"$ {shlex.join(words)}")
            try:
                status, output = await (
                    workers.run(worker, arguments, cwd, variables)
                    if worker
                    else _run_once(words, cwd, variables)
                )
            except OSError as error:
                raise UsageError(
                    f"cannot run {words[0]}: {error.strerror}. Install it, or correct"
                    " the setting that names it"
                ) from None
        log = text_of(output).replace(os.linesep, "\n").strip()
        if status and not log:
            log = f"{words[0]} printed nothing, and exited with status {status}"
        elif status < 0:  # A signal killed it, which its log would not show.
            log += f"\nthe compiler was killed by signal {-status}"
        return Outcome(status != 0, log)


async def _run_once(
    words: Sequence[str], cwd: Path, variables: Mapping[str, str]
) -> tuple[int, bytes]:
    starting = asyncio.ensure_future(
        asyncio.create_subprocess_exec(
            *words,
            cwd=cwd,
            env={**os.environ, **variables},
            stdin=asyncio.subprocess.DEVNULL,
            stdout=asyncio.subprocess.PIPE,
            stderr=asyncio.subprocess.STDOUT,
            **children.APART,  # so that nvcc's subprocesses can be killed with it
        )
    )
    with children.Family() as family:
        try:
            # If cancelled here, asyncio would kill nvcc but not its subprocesses.
            process = await asyncio.shield(starting)
            family.adopt(process.pid)
            output, _ = await process.communicate()
        except asyncio.CancelledError:
            process = await starting
            family.adopt(process.pid)
            family.kill()
            await process.communicate()
            raise
    return await process.wait(), output
