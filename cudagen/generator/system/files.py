"""Replacing and locking files, and spelling paths so that compilers can open them.

Nearly all of this is for Windows, where an open file cannot be replaced, one file has
several spellings, and NVIDIA's compilers read paths in the legacy code page.
"""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..report import UsageError

if sys.platform == "win32":
    from .kernel32 import mutex, short_path, stored_name
else:
    import fcntl

# Seconds between attempts to change a file. On Windows, any reader blocks a change: a
# virus scanner, an editor or an import.
PAUSES = (0.01, 0.05, 0.1, 0.2, 0.5, 1, 1) if sys.platform == "win32" else ()

IS_WINDOWS = sys.platform == "win32"
# The encoding in which NVIDIA's compilers read file names.
CODE_PAGE = "mbcs" if IS_WINDOWS else sys.getfilesystemencoding()
# Where programs look for the temporary folder.
TEMPORARY_VARIABLES = ("TMP", "TEMP", "TMPDIR") if IS_WINDOWS else ("TMPDIR",)

_DEVICE = r"(?i)con|prn|aux|nul|(?:com|lpt)[1-9]"


def replace(new: Path, target: Path) -> None:
    """Atomically replace `target` with `new`, waiting briefly if it is open."""
    _retry_while_open(target, lambda: new.replace(target))


def remove(path: Path) -> None:
    """Delete a file if it exists, waiting briefly if it is open."""
    _retry_while_open(path, lambda: path.unlink(missing_ok=True))


def _retry_while_open(path: Path, change: Callable[[], object]) -> None:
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
    """Hold an advisory lock on a folder. It is released if the process dies."""
    if sys.platform == "win32":
        status = folder.stat()
        with mutex(f"cudagen-{status.st_dev}-{status.st_ino}"):
            yield
    else:
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX)
            yield
        finally:
            os.close(descriptor)


def text_of(data: bytes) -> str:
    """Decode like `os.fsdecode`, but accept invalid UTF-8 on Windows too."""
    return data.decode(sys.getfilesystemencoding(), "surrogateescape")


def bytes_of(text: str) -> bytes:
    """Encode text as the inverse of `text_of`."""
    return text.encode(sys.getfilesystemencoding(), "surrogateescape")


def is_device(name: str) -> bool:
    """Return whether Windows reserves a name for a device, as it does `nul`."""
    return re.fullmatch(_DEVICE, name) is not None


def shortened(
    path: str, base: Path = Path(), is_plain: Callable[[str], bool] = str.isascii
) -> str:
    """On Windows, replace each component that fails `is_plain` with its 8.3 name."""
    if sys.platform == "win32" and not is_plain(path):
        parts = path.split("/")
        for index, part in enumerate(parts):
            if not is_plain(part):
                so_far = base / "/".join(parts[: index + 1])
                parts[index] = Path(short_path(str(so_far))).name
        return "/".join(parts)
    return path


def temporary_variables(folder: Path) -> dict[str, str]:
    """Return the environment variables that make `folder` the temporary folder."""
    path = Path(shortened(folder.as_posix(), is_plain=_is_one_word))
    return dict.fromkeys(TEMPORARY_VARIABLES, str(path))


def _is_one_word(path: str) -> bool:
    """Return whether cmd.exe keeps a path whole if unquoted, as nvcc passes it."""
    return path.isascii() and not re.search("[ ;=]", path)


def for_compiler(path: str, base: Path = Path()) -> str:
    """Return a spelling of a path that NVIDIA's compilers can open.

    Args:
        path: A path with forward slashes.
        base: The folder that a relative path starts from.

    Raises:
        UsageError: Neither the path nor its 8.3 form fits the Windows code page.
    """
    if not IS_WINDOWS or (path := shortened(path, base)).isascii():
        return path
    # Compare after a round trip, since the codec may substitute a similar letter.
    if path.encode(CODE_PAGE, "replace").decode(CODE_PAGE) != path:
        raise UsageError(
            f"NVIDIA's compilers cannot open {base / path}: the system's code page "
            "lacks some of its letters, and it has no short name. Rename or move it; "
            "if it is in the temporary folder, point TMP at another folder"
        )
    return path


def as_stored(folder: Path, relative: str) -> str:
    """On Windows, respell a relative path with long names in their true case."""
    if sys.platform == "win32":
        parts = relative.split("/")
        for index, part in enumerate(parts):
            folder /= part
            if part not in ("", ".", "..") and not re.search('[*?<>"]', part):
                parts[index] = stored_name(str(folder)) or part
        return "/".join(parts)
    return relative
