"""Hashes what a compile read, and notices a file that was saved meanwhile."""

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
    """Taken before a compile, of the files that it is known to read.

    A hash taken afterwards may be of text that the compiler never saw. Time stamps
    can only veto such a hash; they never make anything count as unchanged.
    """

    def __init__(self, labels: Labels, known: Iterable[str], scratch: Path) -> None:
        self._labels = labels
        self._before = {label: stamp(labels.path(label)) for label in known}
        self._started = scratch.stat().st_ctime_ns  # by the file system's own clock
        self.own: list[str] = []  # the user's files among the inputs

    def inputs(self, read: Iterable[str], search: Search, shared: Files) -> Inputs:
        """Return all that a compile depended on.

        `shared` is trusted for the toolkit's headers, but not for the user's.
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
    """The part of a compile that a check cannot repeat from the repository alone."""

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
        # An absolute path stays so, since another checkout shares the cache's item.
        self._options_files = [p for p in search.options_files if not is_tracked(p)]
        self._users = own_folders(labels, sorted(search.named))
        users = set(map(labels.folder_label, map(labels.argument, self._users)))
        others = set(map(labels.folder_label, search.all_folders)) - users
        self._standard = sorted(f for f in others if not is_tracked(f))
        self._folders = users | others
        prefixes = *INSTALLED, *(f"{folder}/" for folder in self._standard)
        outside = [label for label in read if not is_tracked(label)]
        self.installed_files = [f for f in outside if f.startswith(prefixes)]
        self.users_files = [f for f in outside if not f.startswith(prefixes)]

    def places(self) -> Iterator[str]:
        """Yield the labels where a header that comes or goes would change the code.

        1. Whatever a file outside the project looks for, in each of the user's folders.
        2. Whatever any file looks for, in those of them that have absolute paths.
        3. Whatever the user's files look for and do not find in the user's folders,
           in the toolkit's and the system's.
        4. Any header in a folder outside the project, if a macro names what is probed.
        """
        yield from self._options_files
        own = [*filter(is_tracked, self._read), *self.users_files]
        own_names = self._names(own, self._fresh)
        if self._users:
            outside = [*self.installed_files, *self.users_files]
            names = self._names(self.installed_files, self._shared)
            names |= self._names(self.users_files, self._fresh)
            names.update(names_under(self._folders, outside))
            every = {*names, *own_names, *names_under(self._folders, self._read)}
            for folder in self._users:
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
                folders = folder_of(label), *self._users, *self._standard
                yield from (f"{each}/" for each in folders if not is_tracked(each))

    def _standard_places(self, lookup: Lookup, asker: str) -> list[str]:
        """Return where a lookup goes on to if none of the user's folders has it."""
        if not lookup.name:
            return []
        if (path := Path(lookup.name)).is_absolute():
            is_device = stamp(path) and not os.path.isfile(path)  # noqa: PTH113
            return [] if is_device else [lookup.name]  # Reading one may never end.
        earlier = [folder_of(asker)] * lookup.is_quoted + self._users
        paths = (self._labels.path(folder) / lookup.name for folder in earlier)
        if any(map(stamp, paths)) and not lookup.is_next:
            return []
        return [f"{folder}/{lookup.name}" for folder in self._standard]

    def _names(self, files: Iterable[str], reader: Files) -> set[str]:
        """Return the names that these files include or probe for."""
        found = (reader.directives(self._labels.path(label)) for label in files)
        lookups = (it for each in found for it in (*each.includes, *each.probes))
        return {lookup.name for lookup in lookups if lookup.name}

    def _within(self, folder: str, names: Iterable[str]) -> Iterator[str]:
        for name in names:
            yield self._labels.tidy(posixpath.join(folder, name))
