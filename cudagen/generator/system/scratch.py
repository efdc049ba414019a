"""The temporary folders in which compilers work.

Each run has one folder, in which it holds a lock. The system releases the lock however
the run ends, so the next run can recognise and delete what a killed run left.

A full disk makes compilers crash or truncate their output without saying why. The last
functions here detect that, so that the user is told the real cause.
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
# A run's folder is "claimed" once its lock is held. Until then nothing shows whether
# the run is alive, so an unclaimed folder is presumed alive for a day.
_RUN_FOLDER = re.compile(r"cudagen-\w{8}(\.run)?")
_LAUNCHER_FOLDER = re.compile(r"cudagen-[0-9a-f]{32}")


if sys.platform == "win32":
    # On Windows an open file cannot be deleted, which serves as the lock. But nor can
    # its folder be renamed to end in `.run`, as on POSIX. So a marker file shows the
    # claim instead.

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


_DISK_FULL = re.compile(
    "No space left on device|not enough space on the disk|Disk quota exceeded"
)


@contextmanager
def run_folder() -> Iterator[Path]:
    """Make a run's temporary folder, and delete those that killed runs left."""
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
    """Make a temporary subfolder. What cannot be deleted is left for a later sweep."""
    return tempfile.TemporaryDirectory(dir=run, ignore_cleanup_errors=True)


def _sweep(own: Path) -> None:
    """Delete the folders of dead runs, and then any orphaned launcher folders."""
    launchers = _folders(own.parent, _LAUNCHER_FOLDER)
    others = [
        run
        for run, changed in _folders(own.parent, _RUN_FOLDER).items()
        if run != own and (_is_claimed(run) or time.time_ns() - changed < _DAY_NS)
    ]
    removed = [_remove_if_dead(run) for run in others]
    if all(removed):
        # The working folder of a launcher such as sccache has no lock. It is an orphan
        # if it stayed unchanged while no other run was alive.
        now = _folders(own.parent, _LAUNCHER_FOLDER)
        for folder, _ in launchers.items() & now.items():
            shutil.rmtree(folder, ignore_errors=True)


def _folders(parent: Path, pattern: re.Pattern[str]) -> dict[Path, int]:
    """Return this user's folders that match `pattern`, with their change times."""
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


def disk_full_error() -> UsageError:
    """Return the error that reports a full temporary folder."""
    return UsageError(
        f"{tempfile.gettempdir()}: No space left for the compiler's files. Free some, "
        f"or set {TEMPORARY_VARIABLES[0]} to a folder on another disk"
    )


@contextmanager
def reporting_full_disk() -> Iterator[None]:
    """Turn an out-of-space `OSError`, which names no file, into a clear error."""
    try:
        yield
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            raise disk_full_error() from None
        raise


def check_log(log: str) -> None:
    """Raise if a compiler's log says that the disk is full."""
    if _DISK_FULL.search(log):
        raise disk_full_error()


def check_room(folder: Path, size: int) -> None:
    """Raise unless `size` bytes can be written in `folder`.

    It really writes them, because a count of free blocks ignores quotas.
    """
    with reporting_full_disk(), tempfile.TemporaryFile(dir=folder) as file:
        file.write(bytes(size))
