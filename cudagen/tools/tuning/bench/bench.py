"""The caller's end of the bench. It starts a new process when one is lost."""

import os
import pickle
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Any, Self

from ....generator.system import children
from ....runtime.errors import CudaError
from ...compiling.built import Built
from .case import Candidate, Case

_PROGRAM = (
    "import sys; parent, replies, *sys.path[:] = sys.argv[1:]; "
    f"from {__package__}.worker import serve; serve(int(parent), int(replies))"
)
# Without a `timeout`, one is given up at this many times the untuned call's time.
_PATIENCE, _LEAST_SECONDS = 50, 5.0


class _Process:
    def __init__(self) -> None:
        replies, theirs = os.pipe()
        self._replies = os.fdopen(replies, "rb")
        self._log = tempfile.TemporaryFile()  # noqa: SIM115 (`stop` closes it)
        # An editable install may be found by other means than `sys.path`.
        path = [*map(str, sys.path), __file__.rsplit(os.sep, 5)[0]]
        token, inheriting = children.bequeath(theirs)
        self._child = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, str(os.getpid()), str(token), *path],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=self._log,
            **inheriting,
            **children.APART,  # Ctrl-C is for the caller, which then stops it.
        )
        os.close(theirs)
        self.is_lost = False

    def call(self, method: str, *args: object, seconds: float | None = None) -> Any:
        assert self._child.stdin
        self.is_lost = True
        try:
            pickle.dump((method, args), self._child.stdin, protocol=5)
            self._child.stdin.flush()
            is_answered = children.becomes_readable(self._replies.fileno(), seconds)
            if is_answered:
                result, error, self.is_lost = pickle.load(self._replies)
        except (EOFError, children.ENDED):
            status = self._child.wait()
            self._log.seek(0)
            said = self._log.read()[-2000:].decode(errors="replace").strip()
            raise CudaError(f"its process ended with {status}. {said}") from None
        if not is_answered:
            raise TimeoutError(f"it did not end within {seconds:.3g} s")
        if error:
            raise error
        return result

    def kill(self) -> None:
        self._child.kill()

    def stop(self) -> None:
        self.kill()
        with suppress(children.ENDED), self._child, self._replies, self._log:
            pass


class Bench:
    """Candidates go by their places in a list, where the untuned one is first."""

    def __init__(self, case: Case, timeout: float | None) -> None:
        """It starts at once, so that it is ready when the candidates are built."""
        self._case, self._timeout = case, timeout
        self._process, self._loaded = _Process(), set[int]()
        self._thread = ThreadPoolExecutor(1)
        self._begun = self._thread.submit(self._process.call, "begin", case)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._process.kill()
        self._thread.shutdown()
        self._process.stop()

    def take(self, candidates: Sequence[Candidate], comparing: Built) -> None:
        """Raises if the untuned one cannot run."""
        self._candidates, self._comparing = candidates, comparing
        self._begun.result()
        taken = self._expect()
        self._timeout = self._timeout or max(_PATIENCE * taken, _LEAST_SECONDS)

    def _expect(self) -> float:
        self._load(0)
        return float(
            self._process.call("expect", 0, self._comparing, seconds=self._timeout)
        )

    def _load(self, number: int) -> None:
        if number not in self._loaded:
            self._process.call("load", number, self._candidates[number])
            self._loaded.add(number)

    def discard(self) -> None:
        """What follows starts from new copies, in a new process."""
        self._process.is_lost = True

    def prepare(self) -> None:
        """Call it before `check` and `time`. What it raises is no candidate's fault."""
        if self._process.is_lost:
            self._process.stop()
            self._process, self._loaded = _Process(), set()
            self._process.call("begin", self._case)
            self._expect()

    def check(self, number: int) -> str | None:
        self._load(number)
        wrong: str | None = self._process.call("check", number, seconds=self._timeout)
        return wrong

    def time(self, number: int) -> float:
        self._load(number)
        return float(self._process.call("time", number, seconds=self._timeout))
