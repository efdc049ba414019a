"""Content hashes, and whether the files that a module read are still the same."""

import codecs
import hashlib
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from .places import Places

_INCLUDE = re.compile(
    rb'^[ \t]*#[ \t]*include(?:_next)?[ \t]*(?:"([^"\n]+)"|<([^>\n]+)>|(\w))',
    re.MULTILINE,
)


def read_bytes(path: str) -> bytes:
    """Without a Path, which costs more to make than a small file does to read."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.readall()


def normalised(data: bytes) -> bytes:
    """Without what editors and checkouts add: a BOM, and CR before LF."""
    data = data.removeprefix(codecs.BOM_UTF8)
    # Looking for one byte is far faster than a replace that finds nothing.
    return data.replace(b"\r\n", b"\n") if b"\r" in data else data


def digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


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

    def digest(self, path: Path | str) -> str | None:
        """None if there is no such file."""
        key = str(path)
        if key not in self._digests:
            try:
                self._digests[key] = digest(normalised(read_bytes(key)))
            except OSError:
                self._digests[key] = None
        return self._digests[key]

    def changed(self, inputs: Inputs, places: "Places") -> str | None:
        """The label of a file that has changed, gone, or come to shadow another."""
        for label, expected in inputs.tracked.items():
            if self.digest(places.path(label)) != expected:
                return label
        # Most modules read the same few hundred headers of the toolkit.
        key = (*inputs.machine.items(), places.includes, *places.marked.values())
        if key not in self._verdicts:
            self._verdicts[key] = self._machine_change(inputs.machine, places)
        known = {*inputs.tracked, *inputs.unread}
        reachable = self.reachable(inputs.tracked, places)
        return self._verdicts[key] or next(
            (h for h in reachable if h not in known), None
        )

    def _machine_change(
        self, machine: Mapping[str, str], places: "Places"
    ) -> str | None:
        for label, expected in machine.items():
            path = os.path.join(places.root, places.argument(label))  # noqa: PTH118
            if (self.digest(path) or "") != expected:
                return label
        return None

    def reachable(self, tracked: Iterable[str], places: "Places") -> Iterator[str]:
        """Where each #include line of these files leads today, within the project.

        A compiler lists what it read, but not where it looked first. Looking again is
        the only way to notice a new header that shadows an old one.
        """
        labels = list(tracked)
        for label in labels:
            yield from (found for _, found in self.includes(label, places, labels))

    def includes(
        self, label: str, places: "Places", read: Sequence[str] = ()
    ) -> Iterator[tuple[str, str]]:
        """Each name that a file includes, and its label. A macro may be any `read`."""
        folders = [each for each in places.includes if not each.startswith("{cuda}")]
        beside = label.rpartition("/")[0] or "."
        for quoted, angled, macro in self._include_lines(places.path(label)):
            names = (
                _names_under(folders, read)
                if macro
                else [os.fsdecode(quoted or angled)]
            )
            search = folders if angled else [beside, *folders]
            for name in names:
                candidates = (f"{folder}/{name}" for folder in search)
                hit = next((c for c in candidates if places.path(c).is_file()), None)
                if hit and not Path(name).is_absolute():
                    yield name, places.label(places.argument(hit))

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
