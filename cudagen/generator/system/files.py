"""Changing files that another process may be using."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from ..report import UsageError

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


# MERGED: Paths as compilers read and write them, which on Windows is not as Python does.
IS_WINDOWS = sys.platform == "win32"
# That of the file names which NVIDIA's compilers are given.
CODE_PAGE = "mbcs" if IS_WINDOWS else sys.getfilesystemencoding()
# Where programs look for the temporary folder.
TEMPORARY_VARIABLES = ("TMP", "TEMP", "TMPDIR") if IS_WINDOWS else ("TMPDIR",)

_DEVICE = r"(?i)con|prn|aux|nul|(?:com|lpt)[1-9]"


def text_of(data: bytes) -> str:
    """Like `os.fsdecode`, which on Windows refuses what is not UTF-8."""
    return data.decode(sys.getfilesystemencoding(), "surrogateescape")


def bytes_of(text: str) -> bytes:
    return text.encode(sys.getfilesystemencoding(), "surrogateescape")


def is_device(name: str) -> bool:
    """Whether Windows lets no file have this name, whatever its suffix."""
    return len(name) < 5 and re.fullmatch(_DEVICE, name) is not None


def shortened(
    path: str, base: Path = Path(), is_plain: Callable[[str], bool] = str.isascii
) -> str:
    """On Windows, with the 8.3 name of each part that is not plain, if it has one."""
    if sys.platform == "win32" and not is_plain(path):
        from .kernel32 import short_path

        parts = path.split("/")
        for index, part in enumerate(parts):
            if not is_plain(part):
                so_far = base / "/".join(parts[: index + 1])
                parts[index] = Path(short_path(str(so_far))).name
        return "/".join(parts)
    return path


def temporary_variables(folder: Path) -> dict[str, str]:
    """Those that make it a compiler's temporary folder."""
    path = Path(shortened(folder.as_posix(), is_plain=_is_one_word))
    return dict.fromkeys(TEMPORARY_VARIABLES, str(path))


def _is_one_word(path: str) -> bool:
    """To cmd.exe, which nvcc gives its temporary folder as if with no quotes."""
    return path.isascii() and not re.search("[ ;=]", path)


def for_compiler(path: str, base: Path = Path()) -> str:
    """A path with forward slashes, in a spelling that a compiler can open."""
    if not IS_WINDOWS or (path := shortened(path, base)).isascii():
        return path
    # The codec puts a similar letter for one that it lacks, if it is not strict.
    if path.encode(CODE_PAGE, "replace").decode(CODE_PAGE) != path:
        raise UsageError(
            f"NVIDIA's compilers cannot open {base / path}: the system's code page "
            "lacks some of its letters, and it has no short name. Rename or move it; "
            "if it is in the temporary folder, set TMP to another"
        )
    return path


def as_stored(folder: Path, relative: str) -> str:
    """On Windows, with each name as its folder lists it: long, and in its own case."""
    if sys.platform == "win32":
        from .kernel32 import stored_name

        parts = relative.split("/")
        for index, part in enumerate(parts):
            folder /= part
            if part not in ("", ".", "..") and not re.search('[*?<>"]', part):
                parts[index] = stored_name(str(folder)) or part
        return "/".join(parts)
    return relative
