"""Compiler processes that are kept for the next command, as starting one is slow.

A worker reads a line of JSON: arguments, a working folder and variables. It prints its
log, and then `DONE` and a status. It ends with its input, and so with this process.
"""

import atexit
import json
import os
import subprocess
from collections import defaultdict
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from ..system import children, loops

DONE = b"\0done "
_MOST_COMMANDS = 200  # for one worker, which bounds what a compiler can leak


def _is_answer(output: bytearray) -> bool:
    return output.endswith(b"\n") and DONE in output[-32:]


class _Worker:
    def __init__(self, program: Sequence[str]) -> None:
        self.process = subprocess.Popen(
            program,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            bufsize=0,
            cwd="/",
            **children.APART,  # A notebook's interrupt is not for an idle one.
        )
        self.commands = 0

    async def answer(self, request: bytes) -> tuple[int | None, bytes]:
        """The status and the log; no status if it ended instead."""
        assert self.process.stdin and self.process.stdout
        self.commands += 1
        with suppress(children.ENDED):
            while request:
                request = request[self.process.stdin.write(request) :]
        output = await loops.read(self.process.stdout.fileno(), _is_answer)
        if _is_answer(output):
            log, _, status = output.rpartition(DONE)
            return int(status), bytes(log)
        return None, bytes(output)

    def stop(self) -> int:
        with self.process:
            self.process.kill()
        return self.process.returncode


# By process too: after a fork, the parent's workers still answer the parent.
_idle: dict[tuple[int, tuple[str, ...]], list[_Worker]] = defaultdict(list)


async def run(
    program: Sequence[str],
    arguments: Sequence[str],
    cwd: Path,
    variables: Mapping[str, str],
) -> tuple[int, bytes]:
    """The status and the log, as of a process of its own."""
    idle = _idle[os.getpid(), tuple(program)]
    request = json.dumps([arguments, str(cwd), variables]).encode() + b"\n"
    while True:
        try:
            worker = idle.pop()
        except IndexError:
            worker = _Worker(program)
        try:
            status, log = await worker.answer(request)
        except BaseException:
            worker.stop()
            raise
        if status == 0 and worker.commands < _MOST_COMMANDS:
            idle.append(worker)
            return status, log
        ended = worker.stop()
        # One that was kept may have ended while idle; then another is tried.
        if status is not None or worker.commands == 1:
            return (ended or 1) if status is None else status, log


@atexit.register
def _stop_idle() -> None:
    for (process, _), idle in list(_idle.items()):
        while idle and process == os.getpid():
            idle.pop().stop()
