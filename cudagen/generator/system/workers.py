"""Compiler processes that are kept for the next command, as starting one is slow.

A worker reads a line of JSON: arguments, a working folder and variables. It prints its
log, and then `DONE` and a status. It ends with its input, and so with this process.
"""

import asyncio
import atexit
import json
import os
import subprocess
import sys
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from . import children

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
        output = await _read_until(self.process.stdout.fileno(), _is_answer)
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


# MERGED: An event loop that can start processes, and read the pipes of any.
_CHUNK = 1 << 16

if sys.platform == "win32":
    from .children import becomes_readable

    new_loop = asyncio.ProactorEventLoop  # Jupyter makes another kind the default.

    async def _readable(descriptor: int) -> None:
        # A thread that waited in `read` would keep the pipe from being closed.
        while not becomes_readable(descriptor, 0):
            await asyncio.sleep(0.001)

else:
    new_loop = asyncio.new_event_loop

    async def _readable(descriptor: int) -> None:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(descriptor, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(descriptor)


async def _read_until(
    descriptor: int, is_whole: Callable[[bytearray], bool]
) -> bytearray:
    """Until what was read is whole, or the pipe ends."""
    data = bytearray()
    while not is_whole(data):
        await _readable(descriptor)
        if not (chunk := os.read(descriptor, _CHUNK)):
            break
        data += chunk
    return data
