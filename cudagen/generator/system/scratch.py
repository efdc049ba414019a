"""A run's temporary folder, and the sweeping of those that killed runs left.

A run holds a lock in its folder, which the system releases however the run ends.
"""

import errno
import os
import re
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from ..report import UsageError
from .files import TEMPORARY_VARIABLES, for_compiler

_LOCK, _CLAIMED = "lock", "claimed"
_DAY_NS = 24 * 3600 * 10**9
# Until it is claimed, a folder has no lock, and so counts as live for a day.
_OF_A_RUN = re.compile(r"cudagen-\w{8}(\.run)?")
_OF_A_LAUNCHER = re.compile(r"cudagen-[0-9a-f]{32}")


if sys.platform == "win32":
    # An open file is its own lock, and so its folder cannot be renamed.

    def _claim(folder: Path, lock: IO[str]) -> Path:
        (folder / _CLAIMED).touch()
        return folder

    def _is_claimed(run: Path) -> bool:
        return (run / _CLAIMED).exists()

    def _take_over(lock: Path) -> None:
        lock.unlink(missing_ok=True)

    def _is_own(status: os.stat_result) -> bool:
        return True  # Each user has a temporary folder.

else:
    import fcntl

    def _claim(folder: Path, lock: IO[str]) -> Path:
        fcntl.flock(lock, fcntl.LOCK_EX)
        return folder.rename(f"{folder}.run")

    def _is_claimed(run: Path) -> bool:
        return bool(run.suffix)

    def _take_over(lock: Path) -> None:
        with lock.open("a") as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def _is_own(status: os.stat_result) -> bool:
        return status.st_uid == os.getuid()


@contextmanager
def run_folder() -> Iterator[Path]:
    folder = Path(tempfile.mkdtemp(prefix="cudagen-")).resolve()
    try:
        with (folder / _LOCK).open("w") as lock:
            with suppress(OSError):  # Some file systems have no locks.
                folder = _claim(folder, lock)
                _sweep(folder)
            yield Path(for_compiler(folder.as_posix()))
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def folder_in(run: Path) -> "tempfile.TemporaryDirectory[str]":
    """What a virus scanner keeps from being removed is left to a later sweep."""
    return tempfile.TemporaryDirectory(dir=run, ignore_cleanup_errors=True)


def _sweep(own: Path) -> None:
    launchers = _folders(own.parent, _OF_A_LAUNCHER)
    others = [
        run
        for run, changed in _folders(own.parent, _OF_A_RUN).items()
        if run != own and (_is_claimed(run) or time.time_ns() - changed < _DAY_NS)
    ]
    if all([_remove_if_dead(run) for run in others]):  # noqa: C419 (try each)
        # These have no lock. One that was there while no other run lived is nobody's.
        now = _folders(own.parent, _OF_A_LAUNCHER)
        for folder, _ in launchers.items() & now.items():
            shutil.rmtree(folder, ignore_errors=True)


def _folders(parent: Path, pattern: re.Pattern[str]) -> dict[Path, int]:
    """This user's folders of such a name, and when each last changed."""
    found = {}
    for path in parent.glob("cudagen-*"):
        with suppress(FileNotFoundError):
            status = path.lstat()
            is_own = stat.S_ISDIR(status.st_mode) and _is_own(status)
            if is_own and pattern.fullmatch(path.name):
                found[path] = status.st_ctime_ns
    return found


def _remove_if_dead(run: Path) -> bool:
    if not _is_claimed(run):
        return False
    try:
        _take_over(run / _LOCK)
    except OSError:
        return False
    shutil.rmtree(run, ignore_errors=True)
    return True


# MERGED: Notices a full disk, at which the compilers crash or write half of a file.
_COMPLAINT = re.compile(
    "No space left on device|not enough space on the disk|Disk quota exceeded"
)


def full() -> UsageError:
    return UsageError(
        f"{tempfile.gettempdir()}: No space left for the compiler's files. Free some, "
        f"or set {TEMPORARY_VARIABLES[0]} to a folder on another disk"
    )


@contextmanager
def named_if_full() -> Iterator[None]:
    """A failed write does not say which file it was."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise full() from None
        raise


def check_log(log: str) -> None:
    if _COMPLAINT.search(log):
        raise full()


def check_room(folder: Path, size: int) -> None:
    """By writing, since a count of free blocks knows nothing of quotas."""
    with named_if_full(), tempfile.TemporaryFile(dir=folder) as file:
        file.write(bytes(size))
