"""Lists the files of a source tree, and matches them against globs."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

HEADERS = ".cuh", ".h", ".hpp", ".hh", ".hxx", ".inl"

_WILDCARDS = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}


@cache
def _pattern(glob: str) -> re.Pattern[str]:
    def translate(match: re.Match[str]) -> str:
        token = match[0]
        if token[0] == "[" and len(token) > 1:
            inside = re.escape(token[1:-1]).replace("\\-", "-")
            return f"[{re.sub('^!', '^', inside)}]"
        return _WILDCARDS.get(token) or re.escape(token)

    glob = glob.removeprefix("./").rstrip("/")
    try:
        wild = re.sub(r"\*\*/?|\[!?[^\]/!]+\]|.", translate, glob)
        # A glob also matches literally, for names such as `conv[1].cu`. A glob that
        # matches a folder matches everything in it.
        return re.compile(f"(?:{wild}|{re.escape(glob)})(?:/.*)?")
    except re.error:
        return re.compile(re.escape(glob))


def matches(glob: str, path: str) -> bool:
    """Return whether a relative path matches a glob, ignoring its suffix's case."""
    pairs = (glob, path), (_lower_suffix(glob), _lower_suffix(path))
    return any(_pattern(pattern).fullmatch(name) for pattern, name in pairs)


def _lower_suffix(path: str) -> str:
    stem, dot, suffix = path.rpartition(".")
    return f"{stem}.{suffix.lower()}" if dot and "/" not in suffix else path


def has_suffix(path: str, suffix: str) -> bool:
    """Return whether a path ends in `suffix`, in any letter case."""
    return path.lower().endswith(suffix.lower())


def is_header(path: str) -> bool:
    """Return whether a path has the suffix of a C++ header."""
    return path.lower().endswith(HEADERS)


def walk(folder: Path, prefix: str = "", above: Sequence[Path] = ()) -> Iterator[str]:
    """Yield every relative path under a folder, sorted, skipping hidden names.

    A folder's path ends in `/`. Symlinks are followed unless they form a cycle.
    """
    real = folder.resolve()
    if any(earlier.is_relative_to(real) for earlier in above):
        return  # This is a symlink to a folder that is already being walked.
    with os.scandir(folder) as found:
        entries = sorted(found, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith("."):
            continue
        if os.path.isdir(entry):  # noqa: PTH112 (false for a link to itself)
            yield f"{prefix}{entry.name}/"
            yield from walk(Path(entry), f"{prefix}{entry.name}/", (*above, real))
        else:
            yield prefix + entry.name


def find(source: Path) -> list[str]:
    """Return every file under `source` as a relative path, or just that one file."""
    if source.is_dir():
        return [path for path in walk(source) if not path.endswith("/")]
    return [source.name]
