"""Tracks the files that a module was compiled from, and notices when they change.

Hashing the files that the compiler read is not enough, because a *new* header can
shadow an old one or satisfy a `__has_include`. No compiler lists the files that it
failed to find, so this module reads the directives and repeats the search. It follows
every `#if` branch, which can cause a needless compile but cannot miss one.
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


def read_bytes(path: str) -> bytes:
    """Read a file without making a `Path`, which costs more than a small read."""
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.readall()


def normalised(data: bytes) -> bytes:
    """Remove what editors and checkouts add: a BOM, and line ends other than LF."""
    data = data.removeprefix(codecs.BOM_UTF8)
    # Searching for one byte is far faster than a two-byte replace that finds nothing.
    if b"\r" not in data:
        return data
    return data.replace(b"\r" if ends_lines_in_cr(data) else b"\r\n", b"\n")


def ends_lines_in_cr(data: bytes) -> bool:
    """Return whether a text's lines end in a lone CR, as on classic Mac OS."""
    return b"\r" in data and b"\n" not in data


def digest(data: bytes) -> str:
    """Return the content hash that manifests and the cache use."""
    return hashlib.sha256(data).hexdigest()[:32]


def stamp(path: Path | str) -> tuple[int, ...]:
    """Return a value that changes whenever a file does, or () if it is missing.

    The first item is the time of the last change, in nanoseconds.
    """
    try:
        status = os.stat(path)  # noqa: PTH116 (a Path would cost more than the call)
    except OSError:
        return ()
    changed = status.st_ctime_ns
    if IS_WINDOWS:  # There, ctime is the time of creation.
        changed = max(changed, status.st_mtime_ns)
    return changed, status.st_mtime_ns, status.st_size, status.st_ino


class Lookup(NamedTuple):
    """One search for a header."""

    name: str | None  # None if the name comes from a macro
    is_quoted: bool = True  # if so, the search starts beside the including file
    is_next: bool = False  # from `#include_next`, which may skip a match


class Directives(NamedTuple):
    """The header searches that one file makes."""

    includes: list[Lookup]
    probes: list[Lookup]  # by `__has_include`, or through a macro that wraps it
    wrappers: set[bytes]  # the macros that it defines with `__has_include`
    # The function-like macros that its `#if`s call with another macro as the argument.
    given_macros: set[bytes]


class Search(NamedTuple):
    """Where a compile looked for headers and flags, beyond the `include` setting.

    Each path is absolute, or relative to the source root.
    """

    named: frozenset[str] = frozenset()  # folders that flags and variables name
    all_folders: frozenset[str] = frozenset()  # includes the toolkit's and system's
    options_files: frozenset[str] = frozenset()

    def joined(self, other: "Search") -> "Search":
        """Return the union of two searches."""
        return Search(*(a | b for a, b in zip(self, other, strict=True)))


def directives_of(text: bytes) -> Directives:
    """Find the header searches in a source text whose lines end in LF."""
    text = text.replace(b"\\\n", b"").replace(b"\0", b"")  # A NUL would break a path.
    includes = [_lookup(name, bool(next_)) for next_, name in _INCLUDE.findall(text)]
    found = Directives(includes, [], set(), set())
    conditions = [(b"", b"", condition) for condition in _CONDITION.findall(text)]
    for macro, parameters, body in *conditions, *_PROBING_MACRO.findall(text):
        # A header's name in a condition can only be an argument of `__has_include`.
        found.probes.extend(map(_lookup, _NAMED_ARGUMENT.findall(body)))
        own = re.findall(rb"\w+", parameters.replace(b"...", b" __VA_ARGS__"))
        calls = _MACRO_ARGUMENT.findall(body)
        found.given_macros.update(name for name, given in calls if given not in own)
        if macro:
            found.wrappers.add(macro)
    return found


def probes_by_macro(file: Directives, others: Collection[Directives]) -> bool:
    """Return whether a file passes a macro, not a header name, to `__has_include`."""
    return any(
        b"has_include" in name.lower() or any(name in each.wrappers for each in others)
        for name in file.given_macros
    )


def _lookup(delimited: bytes, is_next: bool = False) -> Lookup:
    name = text_of(delimited[1:-1]) or None
    return Lookup(name, not delimited.startswith(b"<"), is_next)


class Inputs(NamedTuple):
    """The files that a module was compiled from, each named by its label."""

    tracked: Mapping[str, str]  # the project's files, with their hashes
    unread: tuple[str, ...]  # headers included only in an `#if` branch not taken
    machine: Mapping[str, str]  # toolkit and system files; only the cache has these
    probed: tuple[str, ...] = ()  # unread headers that `__has_include` may have found
    searched: tuple[str, ...] = ()  # the project's folders that flags or variables add


class Files:
    """A view of the file system for one run, which reads each file at most once."""

    def __init__(self) -> None:
        self._digests: dict[str, str | None] = {}
        self._directives: dict[str, Directives] = {}
        self._verdicts: dict[object, str | None] = {}
        self._is_file: dict[str, bool] = {}

    def seen(self) -> dict[str, str | None]:
        """Return the hash of every file read so far, and None for each one missing."""
        absent = (path for path, found in self._is_file.items() if not found)
        return dict.fromkeys(absent) | self._digests

    def assume(self, path: Path, data: bytes) -> None:
        """Pretend that the file at `path` holds `data`."""
        self._digests[str(path)] = digest(normalised(data))
        self._directives[str(path)] = directives_of(normalised(data))

    def digest(self, path: Path | str) -> str | None:
        """Return the hash of a file's normalised content, or None if it is missing."""
        key = str(path)
        if key not in self._digests:
            try:
                self._digests[key] = digest(normalised(read_bytes(key)))
            except OSError:
                self._digests[key] = None
        return self._digests[key]

    def changed(self, inputs: Inputs, labels: Labels) -> str | None:
        """Return the label of an input that changed, vanished or appeared, if any."""
        for label, expected in inputs.tracked.items():
            if self.digest(labels.path(label)) != expected:
                return label
        # Most modules read the same few hundred toolkit headers, so judge those once.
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
        """Return the hash of each watched file, or "" if it is missing.

        A label that ends in a slash is a folder, and its hash covers the names of the
        headers in it.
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
        """Yield the project file that each `#include` in `tracked` would find now.

        The compiler's search order is unknown for the `searched` folders, which flags
        add. So if there are any, every match is yielded, and not only the first.
        """
        read, folders = list(tracked), own_folders(labels, searched)
        if not searched:
            for label in read:
                yield from (found for _, found in self.includes(label, labels, read))
            return
        # A flag or a macro may have included any of the files that were read.
        any_file = [Lookup(name, False) for name in names_under(folders, read)]
        for lookup in any_file:
            yield from self._matches(lookup, ".", folders, labels)
        for label in read:
            for lookup in self.directives(labels.path(label)).includes:
                yield from self._matches(lookup, label, folders, labels)

    def probed(
        self, tracked: Iterable[str], labels: Labels, searched: Sequence[str]
    ) -> set[str]:
        """Return the other files that a `__has_include` in `tracked` would now find."""
        folders, found = own_folders(labels, searched), set[str]()
        files = {label: self.directives(labels.path(label)) for label in tracked}
        for label, directives in files.items():
            lookups = directives.probes
            if probes_by_macro(directives, files.values()):
                places = map(labels.path, [folder_of(label), *folders])
                lookups = [*lookups, *map(Lookup, headers_in(places))]
            for lookup in lookups:
                # A macro that wraps `__has_include` searches from the file that uses
                # it, which may be any file.
                for user in files if directives.wrappers else [label]:
                    found.update(self._matches(lookup, user, folders, labels))
        return found.difference(files)

    def included(
        self, sources: Iterable[str], labels: Labels
    ) -> Iterator[tuple[str, str]]:
        """Yield the written name and label of each source and reachable header."""
        pending, seen = [(source, source) for source in sources], set()
        while pending:
            name, label = pending.pop()
            yield name, label
            path = labels.path(label)
            # Symlinks may form a cycle.
            place = os.path.realpath(path.parent), path.name
            if place not in seen and self.digest(path):
                seen.add(place)
                pending += self.includes(label, labels)

    def includes(
        self, label: str, labels: Labels, read: Sequence[str] = ()
    ) -> Iterator[tuple[str, str]]:
        """Yield the written name and label of each header that a file includes.

        An `#include` of a macro is assumed to name every file in `read`.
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
        """Return a file's header searches. An unreadable file has none."""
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
        """Yield the label of each file that fits a lookup, in search order."""
        if not lookup.name or Path(lookup.name).is_absolute():
            return
        beside = [folder_of(asker)] if lookup.is_quoted else []
        for folder in *beside, *folders:
            place = f"{folder}/{lookup.name}"
            path = str(labels.path(place))
            if path not in self._is_file:
                self._is_file[path] = os.path.isfile(path)  # noqa: PTH113
            if self._is_file[path]:
                yield labels.label(labels.argument(place))


def folder_of(label: str) -> str:
    """Return the label of the folder that holds a file."""
    return label.rpartition("/")[0] or "."


def own_folders(labels: Labels, searched: Sequence[str] = ()) -> list[str]:
    """Return the include folders that can be found without a toolkit or torch."""
    return [*(f for f in labels.includes if not f.startswith(INSTALLED)), *searched]


def names_under(folders: Iterable[str], labels: Sequence[str]) -> list[str]:
    """Return each file's path relative to each of the folders that holds it."""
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
