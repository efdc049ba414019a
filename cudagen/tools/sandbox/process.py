"""Talks to the worker process, and replaces it after a fault or a hang."""

import os
import pickle
import re
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, Self

from ...generator.system import children
from ...runtime.errors import CudaError
from .calls import CopiedCall, Observation
from .code import Runnable
from .memory import Filler
from .worker import Reply, Worker

_PROGRAM = (
    "import sys; parent, replies, *sys.path[:] = sys.argv[1:]; "
    f"from {__package__}.worker import serve; from {{0}} import {{1}}; "
    "serve({1}(), int(parent), int(replies))"
)
# An editable install may be found through an import hook, and not through `sys.path`.
_INSTALL_FOLDER = Path(__file__).parents[3]


class Sandbox:
    """A worker on one GPU.

    Attributes:
        runnables: The kernels that it can run, by their numbers.
        timeout: The seconds after which a kernel counts as hung, or None.
        generation: How many workers have been replaced.
    """

    def __init__(self, ordinal: int, kind: type[Worker] = Worker) -> None:
        """Start the worker, which opens the GPU while the caller goes on."""
        self.runnables: Sequence[Runnable] = ()
        self.timeout: float | None = None
        self._ordinal, self._kind, self.generation = ordinal, kind, 0
        self._background = ThreadPoolExecutor(1)
        self._start()

    def _start(self) -> None:
        self._process, self._loaded = _Process(self._kind), set[int]()
        self._ready = self._background.submit(self._process.call, "open", self._ordinal)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()  # This ends any call that the background thread waits in.
        self._background.shutdown()
        self._process.stop()

    def revive(self) -> None:
        """Wait for the worker, and replace it if it was lost."""
        self._ready.result()
        if self._process.is_lost:
            self._process.stop()
            self.generation += 1
            self._start()
            self._ready.result()

    def discard_worker(self) -> None:
        """Have `revive` start a new worker."""
        self._process.is_lost = True

    def call(self, method: str, *args: object) -> Any:
        """Call a method of the worker that runs no kernel."""
        return self._process.call(method, *args)

    def run(self, method: str, number: int, *args: object) -> Any:
        """Call a worker method that runs kernel `number`, loading the kernel first."""
        if number not in self._loaded:
            self._process.call("load", number, self.runnables[number])
            self._loaded.add(number)
        return self._process.call(method, number, *args, seconds=self.timeout)

    def observe(self, number: int, call: CopiedCall, filler: Filler) -> Observation:
        """Run a call once, on freshly allocated memory."""
        self.revive()
        observation: Observation = self.run("observe", number, call, filler)
        return observation


def fault_in(error: Exception) -> str | None:
    """Return the driver's name for a kernel's fault, if an error reports one."""
    found = re.match(r"running it failed with (\w+)", str(error))
    return found[1] if found else None


class _Process:
    """One worker process."""

    def __init__(self, kind: type[Worker]) -> None:
        # Replies have a pipe of their own, because a kernel's printf goes to stdout.
        reading_end, writing_end = os.pipe()
        self._replies = os.fdopen(reading_end, "rb")
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (`stop` closes it)
        token, inheriting = children.bequeath(writing_end)
        arguments = os.getpid(), token, *sys.path, _INSTALL_FOLDER
        program = _PROGRAM.format(kind.__module__, kind.__name__)
        self._child = subprocess.Popen(
            [sys.executable, "-c", program, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=self._stderr,
            **inheriting,
            **children.APART,  # Ctrl-C reaches only the caller, which then stops it.
        )
        os.close(writing_end)
        self.is_lost = False

    def call(self, method: str, *args: object, seconds: float | None = None) -> Any:
        """Call a method of the worker. Return its result, or raise its exception.

        Raises:
            TimeoutError: No reply came within `seconds`.
            CudaError: The process ended.
        """
        assert self._child.stdin
        self.is_lost = True  # until a reply says otherwise
        try:
            pickle.dump((method, args), self._child.stdin, protocol=5)
            self._child.stdin.flush()
            is_ready = children.becomes_readable(self._replies.fileno(), seconds)
            reply: Reply | None = pickle.load(self._replies) if is_ready else None
        except (EOFError, children.ENDED):
            raise self._crash() from None
        if reply is None:
            raise TimeoutError(f"it did not end within {seconds:.3g} s")
        self.is_lost = reply.is_context_lost
        if reply.error:
            raise reply.error
        return reply.result

    def _crash(self) -> CudaError:
        status = self._child.wait()
        self._stderr.seek(0)
        said = self._stderr.read()[-2000:].decode(errors="replace").strip()
        # Put stderr's last line first, since a report shows only one line.
        earlier, _, last = said.rpartition("\n")
        return CudaError(f"its process ended with {status}. {last}\n{earlier}".strip())

    def kill(self) -> None:
        self._child.kill()

    def stop(self) -> None:
        """Kill the process, wait for it, and close its files."""
        self.kill()
        with suppress(children.ENDED), self._child, self._replies, self._stderr:
            pass
