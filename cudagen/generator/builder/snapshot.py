"""Records what a compile depended on, and notices a file that was saved during it."""

import os
import posixpath
from collections.abc import Iterable, Iterator
from pathlib import Path

from ..project.inputs import (
    Files,
    Inputs,
    Lookup,
    Search,
    folder_of,
    names_under,
    own_folders,
    probes_by_macro,
    stamp,
)
from ..project.labels import INSTALLED, Labels, is_tracked


class Snapshot:
    """The state of a module's files just before a compile.

    Inputs can only be hashed after the compile, which reveals what they are. By then a
    file may hold text that the compiler never saw, so `unsettled` uses time stamps to
    reject such a hash. Time stamps only reject; they never take the place of a hash.

    Args:
        labels: The job's labels.
        known: The labels of the files that the compile is already known to read.
        scratch: A folder that was just made, whose time stamp marks the start.
    """

    def __init__(self, labels: Labels, known: Iterable[str], scratch: Path) -> None:
        self._labels = labels
        self._before = {label: stamp(labels.path(label)) for label in known}
        self._started = scratch.stat().st_ctime_ns  # by the file system's own clock
        self.own: list[str] = []  # the user's files among the inputs

    def inputs(self, read: Iterable[str], search: Search, shared: Files) -> Inputs:
        """Hash everything that the compile depended on.

        Hashes in `shared` are reused for the toolkit's headers. The user's files are
        always read again.
        """
        labels, fresh = self._labels, Files()
        read = sorted({*read, *map(labels.label, search.options_files)})
        tracked = {
            label: fresh.digest(labels.path(label)) or ""
            for label in sorted(filter(is_tracked, map(labels.in_project, read)))
        }
        folders = map(labels.folder_label, search.named | search.all_folders)
        added = set(filter(is_tracked, map(labels.in_project, folders)))
        searched = tuple(sorted(added.difference(labels.includes)))
        present = [label for label, found in tracked.items() if found]
        unread = set(fresh.reachable(present, labels, searched)).difference(tracked)
        unread = set(filter(is_tracked, unread))
        probed = fresh.probed(present, labels, searched)

        outside = _Outside(read, search, labels, fresh, shared)
        self.own = [*tracked, *sorted(unread), *outside.users_files]
        places = sorted(set(outside.places()).difference(tracked))
        machine = shared.of_machine(outside.installed_files, labels)
        machine |= fresh.of_machine([*outside.users_files, *places], labels)
        return Inputs(
            tracked, tuple(sorted(unread)), machine, tuple(sorted(probed)), searched
        )

    def unsettled(self) -> list[str]:
        """Return the user's files that may have changed since the snapshot."""
        found = []
        for label in self.own:
            now = stamp(self._labels.path(label))
            if label in self._before:
                settled = now and now == self._before[label]
            else:
                settled = now and now[0] < self._started
            if not settled:
                found.append(label)
        return found


class _Outside:
    """A compile's dependencies outside the project, which only the cache tracks."""

    def __init__(
        self,
        read: list[str],
        search: Search,
        labels: Labels,
        fresh: Files,
        shared: Files,
    ) -> None:
        self._read, self._labels = read, labels
        self._fresh, self._shared = fresh, shared
        # Absolute paths stay absolute, since other checkouts share the cache entry.
        self._options_files = [p for p in search.options_files if not is_tracked(p)]
        self._user_folders = own_folders(labels, sorted(search.named))
        users = set(map(labels.folder_label, map(labels.argument, self._user_folders)))
        others = set(map(labels.folder_label, search.all_folders)) - users
        self._standard_folders = sorted(f for f in others if not is_tracked(f))
        self._folders = users | others
        prefixes = *INSTALLED, *(f"{folder}/" for folder in self._standard_folders)
        outside = [label for label in read if not is_tracked(label)]
        self.installed_files = [f for f in outside if f.startswith(prefixes)]
        self.users_files = [f for f in outside if not f.startswith(prefixes)]

    def places(self) -> Iterator[str]:
        """Yield each label where adding or removing a header would change the code.

        1. Every name that a file outside the project searches for, in each of the
           user's include folders.
        2. Every name that any file searches for, in the user's absolute include
           folders.
        3. Every name that the user's files search for and the user's folders lack, in
           the toolkit's and system's folders.
        4. Whole folders outside the project, if `__has_include` is given a macro, since
           that could name any header.
        """
        yield from self._options_files
        own = [*filter(is_tracked, self._read), *self.users_files]
        own_names = self._names(own, self._fresh)
        if self._user_folders:
            outside = [*self.installed_files, *self.users_files]
            names = self._names(self.installed_files, self._shared)
            names |= self._names(self.users_files, self._fresh)
            names.update(names_under(self._folders, outside))
            every = {*names, *own_names, *names_under(self._folders, self._read)}
            for folder in self._user_folders:
                yield from self._within(folder, names if is_tracked(folder) else every)
        for label in self.users_files:
            yield from self._within(folder_of(label), self._names([label], self._fresh))
        files = {
            label: self._fresh.directives(self._labels.path(label)) for label in own
        }
        for label, directives in files.items():
            for lookup in *directives.includes, *directives.probes:
                yield from self._standard_places(lookup, label)
            if probes_by_macro(directives, files.values()):
                folders = folder_of(label), *self._user_folders, *self._standard_folders
                yield from (f"{each}/" for each in folders if not is_tracked(each))

    def _standard_places(self, lookup: Lookup, asker: str) -> list[str]:
        """Return where a search continues if none of the user's folders has a match."""
        if not lookup.name:
            return []
        if (path := Path(lookup.name)).is_absolute():
            is_device = stamp(path) and not os.path.isfile(path)  # noqa: PTH113
            return [] if is_device else [lookup.name]  # Reading a device may hang.
        beside = [folder_of(asker)] if lookup.is_quoted else []
        earlier = beside + self._user_folders
        paths = (self._labels.path(folder) / lookup.name for folder in earlier)
        if any(map(stamp, paths)) and not lookup.is_next:
            return []
        return [f"{folder}/{lookup.name}" for folder in self._standard_folders]

    def _names(self, files: Iterable[str], reader: Files) -> set[str]:
        """Return the names that these files include or probe for."""
        found = (reader.directives(self._labels.path(label)) for label in files)
        lookups = (it for each in found for it in (*each.includes, *each.probes))
        return {lookup.name for lookup in lookups if lookup.name}

    def _within(self, folder: str, names: Iterable[str]) -> Iterator[str]:
        for name in names:
            yield self._labels.tidy(posixpath.join(folder, name))
