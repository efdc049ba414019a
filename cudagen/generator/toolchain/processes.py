"""Runs compilers: a bounded number at once, and none after an interrupt."""

import asyncio
import os
import shlex
import signal
from collections.abc import Awaitable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple, TypeVar

from ..errors import BuildError, UsageError
from ..report import DETAIL, Report

T = TypeVar("T")


class Outcome(NamedTuple):
    failed: bool
    log: str  # stdout and stderr, as they came


async def together(work: Iterable[Awaitable[T]]) -> list[T]:
    """Like `gather`, but all of it ends first, and every build error is kept."""
    results = await asyncio.gather(*work, return_exceptions=True)
    failures = [result for result in results if isinstance(result, BaseException)]
    for failure in failures:
        if not isinstance(failure, BuildError):
            raise failure
    if failures:
        # After its first line, an error is the same for each target that it breaks.
        distinct: dict[str, str] = {}
        for text in map(str, failures):
            distinct.setdefault(text.partition("\n")[2] or text, text)
        raise type(failures[0])("\n".join(distinct.values()))
    return [result for result in results if not isinstance(result, BaseException)]


class Runner:
    def __init__(self, processes: int, report: Report) -> None:
        self._slots, self._report = asyncio.Semaphore(processes), report

    async def run(
        self, command: Sequence[object], cwd: Path, variables: Mapping[str, str]
    ) -> Outcome:
        words = list(map(str, command))
        async with self._slots:
            self._report.say(DETAIL, f"$ {shlex.join(words)}")
            try:
                process = await asyncio.create_subprocess_exec(
                    *words,
                    cwd=cwd,
                    env={**os.environ, **variables},
                    stdin=asyncio.subprocess.DEVNULL,
                    stdout=asyncio.subprocess.PIPE,
                    stderr=asyncio.subprocess.STDOUT,
                    start_new_session=True,  # So that nvcc's stages can be killed too.
                )
            except OSError as error:
                raise UsageError(
                    f"cannot run {words[0]}: {error.strerror}. Install it, or mend the "
                    "setting that names it"
                ) from None
            try:
                output, _ = await process.communicate()
            except asyncio.CancelledError:
                with suppress(ProcessLookupError):
                    if hasattr(os, "killpg"):
                        os.killpg(process.pid, signal.SIGKILL)
                    else:
                        process.kill()
                await process.communicate()
                raise
        log = os.fsdecode(output).strip()
        if process.returncode and not log:
            log = f"{words[0]} said nothing, and ended with status {process.returncode}"
        return Outcome(process.returncode != 0, log)
