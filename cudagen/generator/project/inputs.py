"""Finds the headers that a file asks the preprocessor to look for.

A compiler lists the files that it read, but not those that it sought in vain. A new
file in such a place changes the next compile, so names are read from the directives.
Every branch counts, which can cause a needless compile but cannot miss one.
"""

import codecs
import hashlib
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..system.files import IS_WINDOWS, text_of
from . import sources as source_files
from .labels import INSTALLED, Labels

_INCLUDE = re.compile(
    rb'^[ \t]*#[ \t]*include(_next)?[ \t]*(?:("[^"\n]+"|<[^>\n]+>)|\w)', re.MULTILINE
)
_CONDITION = re.compile(rb"^[ \t]*#[ \t]*(?:el)?if\b(.*)", re.MULTILINE)
_PROBING_MACRO = re.compile(
    rb"^[ \t]*#[ \t]*define[ \t]+(\w+)\b(\([^)\n]*\))?(.*(?i:has_include).*)",
    re.MULTILINE,
)
_NAMED_ARGUMENT = re.compile(rb'\(\s*("[^"\n]+"|<[^>\n]+>)\s*\)')
_MACRO_ARGUMENT = re.compile(rb"(\w+)\s*\(\s*(?=(\w+))")


class Lookup(NamedTuple):
    """One search for a header."""

    name: str | None  # None if a macro spells it
    is_quoted: bool = True  # so that it starts beside the file that asks
    is_next: bool = False  # from `#include_next`, which may pass over a match


class Directives(NamedTuple):
    """The lookups of one file."""

    includes: list[Lookup]
    probes: list[Lookup]  # by `__has_include`, or through a macro that wraps it
    wrappers: set[bytes]  # the macros that it defines with `__has_include`
    given_macros: set[bytes]  # what its conditions call with a macro as the argument


class Search(NamedTuple):
    """Where a compile looked for headers and for flags, beside the `include` setting.

    A path is absolute, or relative to the source root.
    """

    named: frozenset[str] = frozenset()  # folders, from flags and variables
    all_folders: frozenset[str] = frozenset()  # with the toolkit's and the system's
    options_files: frozenset[str] = frozenset()

    def joined(self, other: "Search") -> "Search":
        return Search(*(a | b for a, b in zip(self, other, strict=True)))


def directives_of(text: bytes) -> Directives:
    """Read the lookups in a source whose lines end in LF."""
    text = text.replace(b"\\\n", b"").replace(b"\0", b"")  # No path holds a zero.
    includes = [_lookup(name, bool(next_)) for next_, name in _INCLUDE.findall(text)]
    found = Directives(includes, [], set(), set())
    conditions = [(b"", b"", condition) for condition in _CONDITION.findall(text)]
    for macro, parameters, body in *conditions, *_PROBING_MACRO.findall(text):
        # In a condition, a header's name can only be meant for `__has_include`.
        found.probes.extend(map(_lookup, _NAMED_ARGUMENT.findall(body)))
        own = re.findall(rb"\w+", parameters.replace(b"...", b" __VA_ARGS__"))
        calls = _MACRO_ARGUMENT.findall(body)
        found.given_macros.update(name for name, given in calls if given not in own)
        if macro:
            found.wrappers.add(macro)
    return found


def probes_by_macro(file: Directives, others: Collection[Directives]) -> bool:
    """Say whether a file asks `__has_include` for a name that a macro spells."""
    return any(
        b"has_include" in name.lower() or any(name in each.wrappers for each in others)
        for name in file.given_macros
    )


def _lookup(delimited: bytes, is_next: bool = False) -> Lookup:
    name = text_of(delimited[1:-1]) or None
    return Lookup(name, not delimited.startswith(b"<"), is_next)


# MERGED: Content hashes, and whether the files that a module read are still the same.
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
    probed: tuple[str, ...] = ()  # unread headers that `__has_include` may have found
    searched: tuple[str, ...] = ()  # the project's folders that flags or variables add


class Files:
    """The file system as one run sees it: each file is read once."""

    def __init__(self) -> None:
        self._digests: dict[str, str | None] = {}
        self._directives: dict[str, Directives] = {}
        self._verdicts: dict[object, str | None] = {}
        self._is_file: dict[str, bool] = {}

    def seen(self) -> dict[str, str | None]:
        """The hash of every file that was read, and None for those sought in vain."""
        absent = (path for path, found in self._is_file.items() if not found)
        return dict.fromkeys(absent) | self._digests

    def assume(self, path: Path, data: bytes) -> None:
        """Take `data` for the content of a file that does not exist."""
        self._digests[str(path)] = digest(normalised(data))
        self._directives[str(path)] = directives_of(normalised(data))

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
        """Return the label of a file that is changed, gone, or new and sought."""
        for label, expected in inputs.tracked.items():
            if self.digest(labels.path(label)) != expected:
                return label
        # Most modules read the same few hundred headers of the toolkit.
        machine, marked = inputs.machine, labels.marked
        key = *machine, *machine.values(), labels.includes, *marked.values()
        if key not in self._verdicts:
            self._verdicts[key] = self._machine_change(machine, labels)
        known = {*inputs.tracked, *inputs.unread}
        reachable = self.reachable(inputs.tracked, labels, inputs.searched)
        new = (header for header in reachable if header not in known)
        probed = self.probed(inputs.tracked, labels, inputs.searched)
        differing = sorted(probed.symmetric_difference(inputs.probed))
        return self._verdicts[key] or next(new, None) or next(iter(differing), None)

    def _machine_change(self, machine: Mapping[str, str], labels: Labels) -> str | None:
        now = self.of_machine(machine, labels)
        return next((label for label in machine if now[label] != machine[label]), None)

    def of_machine(self, watched: Iterable[str], labels: Labels) -> dict[str, str]:
        """Return each label's hash, or "" for no file.

        A label that ends in a slash stands for the names of a folder's headers.
        """
        hashes = {}
        for label in watched:  # Hundreds of Paths would be slow.
            path = os.path.join(labels.root, labels.argument(label))  # noqa: PTH118
            if label.endswith("/"):
                hashes[label] = digest(ascii(sorted(headers_in([Path(path)]))).encode())
            else:
                hashes[label] = self.digest(path) or ""
        return hashes

    def reachable(
        self, tracked: Iterable[str], labels: Labels, searched: Sequence[str]
    ) -> Iterator[str]:
        """Yield where each #include of these files leads today, within the project.

        Looking again is the only way to notice a new header that shadows an old one.
        The place of `searched` in the compiler's order is unknown, so with any such
        folder every match counts.
        """
        read, folders = list(tracked), own_folders(labels, searched)
        if not searched:
            for label in read:
                yield from (found for _, found in self.includes(label, labels, read))
            return
        # A flag or a macro may have named any of the files.
        any_file = [Lookup(name, False) for name in names_under(folders, read)]
        for lookup in any_file:
            yield from self._matches(lookup, ".", folders, labels)
        for label in read:
            for lookup in self.directives(labels.path(label)).includes:
                yield from self._matches(lookup, label, folders, labels)

    def probed(
        self, tracked: Iterable[str], labels: Labels, searched: Sequence[str]
    ) -> set[str]:
        """Return the other files that a `__has_include` in these would find today."""
        folders, found = own_folders(labels, searched), set[str]()
        files = {label: self.directives(labels.path(label)) for label in tracked}
        for label, directives in files.items():
            lookups = directives.probes
            if probes_by_macro(directives, files.values()):
                places = map(labels.path, [folder_of(label), *folders])
                lookups = [*lookups, *map(Lookup, headers_in(places))]
            for lookup in lookups:
                # A macro is expanded where it is used, which may be in any of them.
                for user in files if directives.wrappers else [label]:
                    found.update(self._matches(lookup, user, folders, labels))
        return found.difference(files)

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
        """Yield each name that a file includes, and its label.

        A macro is taken to name each of the files in `read`.
        """
        folders = own_folders(labels)
        for lookup in self.directives(labels.path(label)).includes:
            for name in [lookup.name] if lookup.name else names_under(folders, read):
                named = lookup._replace(name=name)
                for match in self._matches(named, label, folders, labels):
                    yield name, match
                    if not lookup.is_next:
                        break

    def directives(self, path: Path) -> Directives:
        """Return the lookups of a file. One that cannot be read has none."""
        key = str(path)
        if key not in self._directives:
            text = b""
            with suppress(OSError):
                text = normalised(path.read_bytes())
            self._directives[key] = directives_of(text)
        return self._directives[key]

    def _matches(
        self, lookup: Lookup, asker: str, folders: Sequence[str], labels: Labels
    ) -> Iterator[str]:
        """Yield the label of each file that fits a lookup, in the order of search."""
        if not lookup.name or Path(lookup.name).is_absolute():
            return
        for folder in [folder_of(asker)] * lookup.is_quoted + list(folders):
            place = f"{folder}/{lookup.name}"
            path = str(labels.path(place))
            if path not in self._is_file:
                self._is_file[path] = os.path.isfile(path)  # noqa: PTH113
            if self._is_file[path]:
                yield labels.label(labels.argument(place))


def folder_of(label: str) -> str:
    return label.rpartition("/")[0] or "."


def own_folders(labels: Labels, searched: Sequence[str] = ()) -> list[str]:
    """Return the labels of the include folders that need no toolkit to be found."""
    return [*(f for f in labels.includes if not f.startswith(INSTALLED)), *searched]


def names_under(folders: Iterable[str], labels: Sequence[str]) -> list[str]:
    """Return each name by which one of these files is found in one of these folders."""
    prefixes = ["" if folder == "." else f"{folder}/" for folder in folders]
    return [
        label.removeprefix(prefix)
        for prefix in prefixes
        for label in labels
        if label.startswith(prefix)
    ]


def headers_in(folders: Iterable[Path]) -> set[str]:
    """Return the name of every header in or below these folders."""
    names: set[str] = set()
    for folder in folders:
        with suppress(OSError):
            names.update(filter(source_files.is_header, source_files.walk(folder)))
    return names
