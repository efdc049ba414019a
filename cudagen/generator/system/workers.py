"""Persistent compiler processes, which spare each NVRTC compile a library load.

The protocol has one exchange for each command:

1. The worker reads a line of JSON: the arguments, a working folder and variables.
2. It prints its log, then `DONE`, an exit status and a newline.

A worker exits when its input closes, so it never outlives this process.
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
_MOST_COMMANDS = 200  # Replace a worker after this many, to bound its memory leaks.

_CHUNK = 1 << 16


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
            **children.APART,  # A notebook's interrupt must not kill an idle worker.
        )
        self.commands = 0

    async def answer(self, request: bytes) -> tuple[int | None, bytes]:
        """Send a request; return the status (None if the worker died) and log."""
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
        """Kill the worker, and return its exit status."""
        with self.process:
            self.process.kill()
        return self.process.returncode


# The key includes the process id, since a forked child must not use its parent's
# workers.
_idle: dict[tuple[int, tuple[str, ...]], list[_Worker]] = defaultdict(list)


async def run(
    program: Sequence[str],
    arguments: Sequence[str],
    cwd: Path,
    variables: Mapping[str, str],
) -> tuple[int, bytes]:
    """Run a command in an idle or new worker, and return its status and log."""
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
        exit_status = worker.stop()
        if status is not None:
            return status, log
        if worker.commands == 1:
            return exit_status or 1, log
        # A reused worker may have exited while it was idle, so try another.


@atexit.register
def _stop_idle() -> None:
    for (process, _), idle in list(_idle.items()):
        while idle and process == os.getpid():
            idle.pop().stop()


if sys.platform == "win32":

    async def _readable(descriptor: int) -> None:
        # Poll, since a thread blocked in `read` would keep the pipe from closing.
        while not children.becomes_readable(descriptor, 0):
            await asyncio.sleep(0.001)

else:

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
    """Read from a pipe until `is_whole` accepts the data, or the pipe closes."""
    data = bytearray()
    while not is_whole(data):
        await _readable(descriptor)
        if not (chunk := os.read(descriptor, _CHUNK)):
            break
        data += chunk
    return data
