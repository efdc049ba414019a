"""Notices a full disk, at which the compilers crash or write half of a file."""

import errno
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..reporting.errors import UsageError
from ..system.paths import TEMPORARY_VARIABLES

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
