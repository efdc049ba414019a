"""Names for files that are the same on every machine.

A label is a path relative to the source root. Files that do not travel with the
sources start with a marker instead: `{cuda}` for the toolkit, and `{include1}` for
the first include folder outside the project. Only the system's stay absolute.
"""

import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from .errors import UsageError
from .project import Package
from .settings import Folder

CUDA = "{cuda}"

# nvcc starts its stages through a shell, with paths in bare double quotes. It also
# reads an include path as a list.
_SHELL_SYNTAX = re.compile(r'[$`"\x00-\x1f]' + (r"|\\" if os.sep == "/" else ""))
_LIST_SYNTAX = re.compile("[,']")


def refuse_unsafe(path: object, what: str, is_listed: bool = False) -> None:
    text = str(path)
    found = _SHELL_SYNTAX.search(text) or (is_listed and _LIST_SYNTAX.search(text))
    if found:
        raise UsageError(
            f"{what} {text} has {found[0]!r} in it, which nvcc would take for syntax. "
            "Rename it"
        )


def is_tracked(label: str) -> bool:
    """Whether a file is the project's own, and so is recorded in the manifest."""
    return not (label.startswith(CUDA) or Path(label).is_absolute())


class Places(NamedTuple):
    root: Path
    includes: tuple[str, ...]  # labels, in search order
    marked: Mapping[str, str]  # the folder that each marker stands for

    @classmethod
    def of(cls, package: Package, folders: Iterable[Folder]) -> "Places":
        root, includes = package.root, []
        marked: dict[str, str] = {}
        for text, base in folders:
            if text.startswith(CUDA):
                includes.append(text.rstrip("/"))
                continue
            written = Path(os.path.expanduser(text))  # noqa: PTH111 (never raises)
            path = Path(os.path.realpath(base / written))
            if written.is_absolute() and not path.is_relative_to(
                package.project_folder
            ):
                includes.append(f"{{include{len(marked) + 1}}}")
                marked[includes[-1]] = path.as_posix()
            else:
                includes.append(
                    Path(os.path.relpath(base.resolve() / written, root)).as_posix()
                )
        return cls(root, tuple(includes), marked)

    def with_toolkit(self, folders: Mapping[str, str]) -> "Places":
        return self._replace(marked={**self.marked, **folders})

    def argument(self, label: str) -> str:
        """The path for a compiler that runs in the root."""
        if label.startswith("{"):
            for marker in sorted(self.marked, key=len, reverse=True):
                if label == marker or label.startswith(f"{marker}/"):
                    return self.marked[marker] + label[len(marker) :]
        return label

    def path(self, label: str) -> Path:
        return self.root / self.argument(label)

    def prefixes(self) -> list[tuple[str, str]]:
        """What to replace with what to turn a path into a label; innermost first."""
        pairs = [(f"{folder}/", f"{marker}/") for marker, folder in self.marked.items()]
        pairs.append((f"{self.root.as_posix()}/", ""))
        return sorted(pairs, key=lambda pair: -len(pair[0]))

    def label(self, path: str) -> str:
        """The label of a path that a compiler reported."""
        for prefix, marker in self.prefixes():
            if path.startswith(prefix):
                path = marker + path[len(prefix) :]
                break
        return self.tidy(path)

    def tidy(self, label: str) -> str:
        """Without `.` and `..`, unless a link makes that another file."""
        if "./" not in label and "//" not in label:
            return label
        short = Path(os.path.normpath(label)).as_posix()
        if label.startswith("{") and not short.startswith("{"):
            return label
        return (
            short if self.path(short).resolve() == self.path(label).resolve() else label
        )
