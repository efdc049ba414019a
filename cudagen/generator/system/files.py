"""Changing files that another process may be using."""

import os
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

# On Windows, whatever reads a file holds it: a virus scanner, an editor, an import.
PAUSES = (0.01, 0.05, 0.1, 0.2, 0.5, 1, 1) if sys.platform == "win32" else ()


def replace(new: Path, target: Path) -> None:
    _once_free(target, lambda: new.replace(target))


def remove(path: Path) -> None:
    _once_free(path, lambda: path.unlink(missing_ok=True))


def _once_free(path: Path, change: Callable[[], object]) -> None:
    for pause in *PAUSES, None:
        try:
            change()
            return
        except PermissionError as error:
            if not PAUSES:
                raise
            if pause is None:
                cause = "it is read-only, or another program has it open; close that"
                raise PermissionError(error.errno, cause, str(path)) from None
            time.sleep(pause)


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Against other processes that ask the same. It ends with its holder."""
    if sys.platform == "win32":
        from .kernel32 import mutex

        status = folder.stat()
        with mutex(f"cudagen-{status.st_dev}-{status.st_ino}"):
            yield
    else:
        import fcntl

        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)
