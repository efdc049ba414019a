"""Content hashes, and whether the files that a module read are still the same."""

import codecs
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ..system.paths import IS_WINDOWS, text_of
from .labels import INSTALLED, Labels

_INCLUDE = re.compile(
    rb'^[ \t]*#[ \t]*include(?:_next)?[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>|(\w))',
    re.MULTILINE,
)


def read_bytes(path: str) -> bytes:
    """Without a Path, which costs more to make than a small file does to read."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.readall()


def normalised(data: bytes) -> bytes:
    """Without what editors and checkouts add: a BOM, and other line ends than LF."""
    data = data.removeprefix(codecs.BOM_UTF8)
    # Looking for one byte is far faster than a replace that finds nothing.
    if b"\r" not in data:
        return data
    return data.replace(b"\r" if ends_lines_in_cr(data) else b"\r\n", b"\n")


def ends_lines_in_cr(data: bytes) -> bool:
    """Among lines that end in LF, a lone CR is rather a stray character."""
    return b"\r" in data and b"\n" not in data


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def stamp(path: Path | str) -> tuple[int, ...]:
    """It changes with the file, and starts with the time of that; empty for no file."""
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path would cost more than the call)
    except OSError:
        return ()
    changed = status.st_ctime_ns
    if IS_WINDOWS:  # That is when it was made.
        changed = max(changed, status.st_mtime_ns)
    return changed, status.st_mtime_ns, status.st_size, status.st_ino


class Inputs(NamedTuple):
    """What a module was compiled from. All names are labels."""

    tracked: Mapping[str, str]  # the project's files, with their hashes
    unread: tuple[str, ...]  # headers that an #include names, in a branch not taken
    machine: Mapping[str, str]  # the toolkit's and the system's; never in a manifest


class Files:
    """The file system as one run sees it: each file is read once."""

    def __init__(self) -> None:
        self._digests: dict[str, str | None] = {}
        self._includes: dict[str, list[tuple[bytes, bytes, bytes]]] = {}
        self._verdicts: dict[object, str | None] = {}
        self._absent: set[str] = set()

    def seen(self) -> dict[str, str | None]:
        """The hash of every file that was read, and None for those sought in vain."""
        return dict.fromkeys(self._absent) | self._digests

    def assume(self, path: Path, data: bytes) -> None:
        """Take `data` for the content of a file that does not exist."""
        self._digests[str(path)] = digest(normalised(data))
        self._includes[str(path)] = _INCLUDE.findall(normalised(data))

    def digest(self, path: Path | str) -> str | None:
        """None if there is no such file."""
        key = str(path)
        if key not in self._digests:
            try:
                self._digests[key] = digest(normalised(read_bytes(key)))
            except OSError:
                self._digests[key] = None
        return self._digests[key]

    def changed(self, inputs: Inputs, labels: Labels) -> str | None:
        """The label of a file that has changed, gone, or come to shadow another."""
        for label, expected in inputs.tracked.items():
            if self.digest(labels.path(label)) != expected:
                return label
        # Most modules read the same few hundred headers of the toolkit.
        machine, marked = inputs.machine, labels.marked
        key = *machine, *machine.values(), labels.includes, *marked.values()
        if key not in self._verdicts:
            self._verdicts[key] = self._machine_change(machine, labels)
        known = {*inputs.tracked, *inputs.unread}
        reachable = self.reachable(inputs.tracked, labels)
        new = (header for header in reachable if header not in known)
        return self._verdicts[key] or next(new, None)

    def _machine_change(self, machine: Mapping[str, str], labels: Labels) -> str | None:
        now = self.of_machine(machine, labels)
        return next((label for label in machine if now[label] != machine[label]), None)

    def of_machine(self, watched: Iterable[str], labels: Labels) -> dict[str, str]:
        """Each label's hash, or "" for no file. Hundreds of Paths would be slow."""
        in_root = partial(os.path.join, str(labels.root))
        return {it: self.digest(in_root(labels.argument(it))) or "" for it in watched}

    def reachable(self, tracked: Iterable[str], labels: Labels) -> Iterator[str]:
        """Where each #include line of these files leads today, within the project.

        A compiler lists what it read, but not where it looked first. Looking again is
        the only way to notice a new header that shadows an old one.
        """
        read = list(tracked)
        for label in read:
            yield from (found for _, found in self.includes(label, labels, read))

    def included(
        self, sources: Iterable[str], labels: Labels
    ) -> Iterator[tuple[str, str]]:
        """The name and label of each source, and of each header that it may reach."""
        pending, seen = [(source, source) for source in sources], set()
        while pending:
            name, label = pending.pop()
            yield name, label
            path = labels.path(label)
            place = os.path.realpath(path.parent), path.name  # Links may form a circle.
            if place not in seen and self.digest(path):
                seen.add(place)
                pending += self.includes(label, labels)

    def includes(
        self, label: str, labels: Labels, read: Sequence[str] = ()
    ) -> Iterator[tuple[str, str]]:
        """Each name that a file includes, and its label. A macro may be any `read`."""
        folders = [each for each in labels.includes if not each.startswith(INSTALLED)]
        beside = label.rpartition("/")[0] or "."
        for quoted, angled, macro in self._include_lines(labels.path(label)):
            names = (
                _names_under(folders, read) if macro else [text_of(quoted or angled)]
            )
            search = folders if angled else [beside, *folders]
            for name in names:
                candidates = (f"{folder}/{name}" for folder in search)
                hit = next(
                    (c for c in candidates if self._exists(labels.path(c))), None
                )
                if hit and not Path(name).is_absolute():
                    yield name, labels.label(labels.argument(hit))

    def _exists(self, path: Path) -> bool:
        if not (found := path.is_file()):
            self._absent.add(str(path))
        return found

    def _include_lines(self, path: Path) -> list[tuple[bytes, bytes, bytes]]:
        key = str(path)
        if key not in self._includes:
            self._includes[key] = _INCLUDE.findall(normalised(path.read_bytes()))
        return self._includes[key]


def _names_under(folders: list[str], labels: Sequence[str]) -> list[str]:
    """What `#include MACRO` may have spelled."""
    prefixes = ["" if folder == "." else f"{folder}/" for folder in folders]
    return [
        label.removeprefix(prefix)
        for prefix in prefixes
        for label in labels
        if label.startswith(prefix)
    ]
