"""Notes all that a run asks of the machine, so that `last_run` can ask it again.

It listens where Python meets the system, so no part of the generator can be forgotten.
That takes a process which is cudagen's alone.
"""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..generator.store import last_run
from ..generator.store.last_run import Answers, Question, answer

_CHANGES = {"os.mkdir", "os.remove", "os.rename", "os.rmdir"}
_LISTINGS = {"os.listdir", "os.scandir"}
_OF_FILES = {"open", *_CHANGES, *_LISTINGS}
_UNREPEATABLE = {"ctypes.dlopen", "os.system", last_run.WILL_WRITE}
_ASKS_THE_DRIVER = "cudagen.runtime.cuda.driver"
# Two writes within one tick of a file system's clock leave the same stamp.
_SECOND, _FINE_TICK = 10**9, 10**7


class Observer:
    def __init__(self, words: list[str]) -> None:
        self._words, self._started = words, time.time_ns()
        self._is_listening = True
        self._statuses: Answers = {}
        self._stamps: Answers = {}  # of the files that were read, from before that
        self._outputs: dict[tuple[str, ...], bytes] = {}
        self._items: Answers = {}  # the contents of those that came from the cache
        # These have no audit events.
        self._wrap("stat", last_run.summary)
        self._wrap("lstat", last_run.summary)
        self._wrap("readlink", str)
        self._wrap("access", bool)
        sys.addaudithook(self._heard)

    def succeeded(self, said: list[str]) -> None:
        """Keep a record, unless the run changed something or cannot be repeated."""
        was_listening, self._is_listening = self._is_listening, False
        if was_listening and _ASKS_THE_DRIVER not in sys.modules:
            with suppress(OSError):
                self._store(said)

    def _store(self, said: list[str]) -> None:
        if not all(self._outputs.values()):
            return
        code: Answers = {("stamp", p): answer(("stamp", p)) for p in _imported()}
        stamps = code | self._stamps
        if not all(map(self._is_old, stamps.values())):
            return
        # A checkout or a stash stamps the project's files anew, and changes nothing.
        here = f"{os.getcwd()}/"  # noqa: PTH109
        own = {q: stamps.pop(q) for q in self._stamps if _is_within(here, q[1])}
        read = [("content", question[1]) for question in own]
        contents = self._items | {question: answer(question) for question in read}
        # A hash that is taken now is of what the run saw only if nothing has changed.
        if last_run.holds(own | self._statuses):
            used = [question[1] for question in self._items]
            record = said, self._statuses | stamps, contents, self._outputs, used
            last_run.store(self._words, record)

    def _is_old(self, stamp: object) -> bool:
        if not isinstance(stamp, tuple):
            return True
        changed: int = stamp[0]
        tick = _FINE_TICK if changed % _SECOND else 2 * _SECOND
        return changed < self._started - tick

    def _note(self, question: Question, found: object) -> None:
        if self._statuses.setdefault(question, found) != found:
            self._is_listening = False

    def _wrap(self, name: str, summary: Callable[[Any], object]) -> None:
        real = getattr(os, name)

        def observed(path: Any, *more: Any, **options: Any) -> Any:
            if not self._is_listening or isinstance(path, int):
                return real(path, *more, **options)
            kind = name
            if name == "stat" and not options.get("follow_symlinks", True):
                kind = "lstat"
            elif options.keys() - {"follow_symlinks"}:
                self._is_listening = False
            question: Any = kind, os.fsdecode(path), *more
            try:
                result = real(path, *more, **options)
            except OSError as error:
                self._note(question, error.errno)
                raise
            self._note(question, summary(result))
            return result

        setattr(os, name, observed)
        for able in os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks:
            if real in able:  # shutil looks there.
                able.add(observed)

    def _wrap_communicate(self) -> None:
        import subprocess

        real = subprocess.Popen.communicate

        def communicate(process: Any, *more: Any, **options: Any) -> Any:
            output, errors = real(process, *more, **options)
            has_answered = isinstance(output, str) and not process.returncode
            if self._is_listening and has_answered:
                command = tuple(map(os.fsdecode, process.args))
                self._outputs[command] = last_run.hash_of(os.fsencode(output))
            return output, errors

        subprocess.Popen.communicate = communicate  # type: ignore[assignment, method-assign]

    def _heard(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self._is_listening or (event in _OF_FILES and _is_an_import()):
            return
        if event == "open":
            self._opened(arguments[0], flags=arguments[2])
        elif event in _LISTINGS:
            self._listed(arguments[0])
        elif event == "os.utime":
            self._took_from_cache(os.fsdecode(arguments[0]))
        elif event == "subprocess.Popen":
            _, command, folder, variables = arguments
            if not self._outputs:
                self._wrap_communicate()
            self._outputs.setdefault(tuple(map(os.fsdecode, command)), b"")
            self._is_listening = folder is None and variables is None
        elif event in _UNREPEATABLE or event in _CHANGES:
            self._is_listening = False

    def _opened(self, path: Any, flags: int) -> None:
        if isinstance(path, int) or path == os.devnull:
            return
        question = "stamp", os.fsdecode(path)
        self._stamps.setdefault(question, answer(question))
        self._is_listening = flags & os.O_ACCMODE == os.O_RDONLY

    def _took_from_cache(self, path: str) -> None:
        """The cache is about to change its stamp."""
        self._items["content", path] = answer(("content", path))
        before = self._stamps.pop(("stamp", path), None)
        self._is_listening = before == answer(("stamp", path))

    def _listed(self, path: Any) -> None:
        self._is_listening = False  # The answer takes a listing too.
        if not isinstance(path, int):
            question = "listing", os.fsdecode(path or ".")
            found = answer(question)
            self._is_listening = True
            self._note(question, found)


def _is_an_import() -> bool:
    """Whether the event is from Python's loading of modules, as `_imported` covers."""
    caller = sys._getframe(1).f_back  # noqa: SLF001 (None as a traceback is printed)
    return bool(caller and caller.f_code.co_filename.startswith("<frozen importlib"))


def _is_within(project: str, path: str) -> bool:
    """Not counting a virtual environment, which has hundreds of headers."""
    is_installed = "/site-packages/" in path
    return (path.startswith(project) or not path.startswith("/")) and not is_installed


def _imported() -> list[str]:
    """cudagen's files, which Python judges by stamps too, and where packages lie."""
    own = (module for name, module in sys.modules.items() if name.startswith("cudagen"))
    return [*(each.__file__ or "" for each in own), *sys.path]
