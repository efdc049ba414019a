"""Talks to the worker process, and replaces it after a fault or a hang."""

import os
import pickle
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
from ..compile.artifact import Artifact
from .inputs import Case
from .worker import BASELINE, Candidate, Reply

_PROGRAM = (
    "import sys; parent, replies, *sys.path[:] = sys.argv[1:]; "
    f"from {__package__}.worker import serve; serve(int(parent), int(replies))"
)
# An editable install may be found through an import hook, and not through `sys.path`.
_INSTALL_FOLDER = Path(__file__).parents[3]

# By default, a candidate has hung if it takes this many times as long as the baseline.
_TIMEOUT_FACTOR = 50
_LEAST_TIMEOUT_SECONDS = 5.0


class Bench:
    """Checks and times candidates, by their numbers, in a worker process."""

    def __init__(self, case: Case, timeout: float | None) -> None:
        """Start the worker, which opens the GPU while the candidates compile."""
        self._case, self._timeout = case, timeout
        self._process = _Process()
        self._loaded: set[int] = set()
        self._background = ThreadPoolExecutor(1)
        self._begun = self._background.submit(self._process.call, "begin", case)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()  # This ends any call that the background thread waits in.
        self._background.shutdown()
        self._process.stop()

    def accept(
        self, candidates: Sequence[Candidate], comparison_kernels: Artifact
    ) -> None:
        """Take the compiled candidates, and run the baseline. Raise if that fails."""
        self._candidates, self._comparison_kernels = candidates, comparison_kernels
        self._begun.result()
        seconds = self._run_baseline()
        if self._timeout is None:
            self._timeout = max(_TIMEOUT_FACTOR * seconds, _LEAST_TIMEOUT_SECONDS)

    def prepare(self) -> None:
        """Replace the worker if it was lost. Call this before `check` and `time`.

        It is a separate step so that its errors are not blamed on the next candidate.
        """
        if self._process.is_lost:
            self._process.stop()
            self._process, self._loaded = _Process(), set()
            self._process.call("begin", self._case)
            self._run_baseline()

    def discard_worker(self) -> None:
        """Have `prepare` start a new worker, with fresh copies of the arguments."""
        self._process.is_lost = True

    def check(self, number: int) -> str | None:
        """Run a candidate, and say what is wrong with its results, if anything."""
        self._load(number)
        problem: str | None = self._process.call("check", number, seconds=self._timeout)
        return problem

    def time(self, number: int) -> float:
        """Return the seconds of one launch of a candidate."""
        self._load(number)
        return float(self._process.call("time", number, seconds=self._timeout))

    def _run_baseline(self) -> float:
        self._load(BASELINE)
        kernels = self._comparison_kernels
        return float(self._process.call("run_baseline", kernels, seconds=self._timeout))

    def _load(self, number: int) -> None:
        if number not in self._loaded:
            self._process.call("load", number, self._candidates[number])
            self._loaded.add(number)


class _Process:
    """One worker process."""

    def __init__(self) -> None:
        # Replies have a pipe of their own, because a kernel's printf goes to stdout.
        reading_end, writing_end = os.pipe()
        self._replies = os.fdopen(reading_end, "rb")
        self._stderr = tempfile.TemporaryFile()  # noqa: SIM115 (`stop` closes it)
        token, inheriting = children.bequeath(writing_end)
        arguments = os.getpid(), token, *sys.path, _INSTALL_FOLDER
        self._child = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *map(str, arguments)],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=self._stderr,
            **inheriting,
            **children.APART,  # Ctrl-C reaches only the caller, which then stops it.
        )
        os.close(writing_end)
        self.is_lost = False

    def call(self, method: str, *args: object, seconds: float | None = None) -> Any:
        """Call a method of the worker, and return or raise what it does.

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
        last_words = self._stderr.read()[-2000:].decode(errors="replace").strip()
        return CudaError(f"its process ended with {status}. {last_words}")

    def kill(self) -> None:
        self._child.kill()

    def stop(self) -> None:
        """Kill the process, wait for it, and close its files."""
        self.kill()
        with suppress(children.ENDED), self._child, self._replies, self._stderr:
            pass
