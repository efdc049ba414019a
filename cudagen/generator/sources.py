"""Finds the source files of a tree."""

import os
import re
from collections.abc import Iterator, Sequence
from functools import cache
from pathlib import Path

from .errors import UsageError
from .report import shown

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
        # A name such as `conv[1].cu` matches itself, and a folder all that is in it.
        return re.compile(f"(?:{wild}|{re.escape(glob)})(?:/.*)?")
    except re.error:
        return re.compile(re.escape(glob))


def matches(glob: str, path: str) -> bool:
    return _pattern(glob).fullmatch(path) is not None


def walk(folder: Path, prefix: str = "", above: Sequence[Path] = ()) -> Iterator[str]:
    """Every file that is not hidden, as a sorted relative path with `/`."""
    real = folder.resolve()
    if any(earlier.is_relative_to(real) for earlier in above):
        return  # A link back to where we came from.
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.name.startswith("."):
            continue
        if os.path.isdir(entry):  # noqa: PTH112 (false for a link to itself)
            yield from walk(Path(entry), f"{prefix}{entry.name}/", (*above, real))
        else:
            yield prefix + entry.name


def find(source: Path) -> list[str]:
    """The files of SOURCE, headers and all."""
    if source.is_dir():
        return list(walk(source))
    if source.suffix != ".cu":
        raise UsageError(
            f"the source {shown(source)} is neither a folder nor a .cu file"
        )
    return [source.name]
