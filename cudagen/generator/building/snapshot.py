"""Hashes what a compile read, and notices a file that was saved meanwhile."""

from collections.abc import Iterable
from pathlib import Path

from ..project.fingerprints import Files, Inputs, stamp
from ..project.labels import Labels, is_tracked


class Snapshot:
    """Taken before a compile, of the files that it is known to read.

    A hash taken afterwards may be of text that the compiler never saw. Time stamps
    can only veto such a hash; they never make anything count as unchanged.
    """

    def __init__(self, labels: Labels, known: Iterable[str], scratch: Path) -> None:
        self._labels = labels
        self._before = {label: stamp(labels.path(label)) for label in known}
        self._started = scratch.stat().st_ctime_ns  # by the file system's own clock

    def inputs(self, read: Iterable[str], shared: Files) -> Inputs:
        """`shared` is trusted for the toolkit's headers, but not for the user's."""
        labels, fresh, read = self._labels, Files(), sorted(read)
        tracked = {
            label: fresh.digest(labels.path(label)) or ""
            for label in read
            if is_tracked(label)
        }
        present = [label for label, found in tracked.items() if found]
        unread = sorted(set(fresh.reachable(present, labels)).difference(tracked))
        others = [label for label in read if not is_tracked(label)]
        watched = [*others, *(c for c in self._shadows_of(others) if c not in tracked)]
        machine = shared.of_machine(watched, labels)
        return Inputs(tracked, tuple(filter(is_tracked, unread)), machine)

    def _shadows_of(self, others: list[str]) -> list[str]:
        """Where a new file would stand in for one of the toolkit or the system."""
        names = {label.rpartition("/")[2] for label in others}
        names |= {label.rpartition("/include/")[2] for label in others}
        return [
            self._labels.tidy(f"{folder}/{name}")
            for folder in filter(is_tracked, self._labels.includes)
            for name in sorted(filter(is_tracked, names))
        ]

    def unsettled(self, inputs: Inputs) -> list[str]:
        """The files that may have changed since the snapshot."""
        found = []
        for label in *inputs.tracked, *inputs.unread:
            now = stamp(self._labels.path(label))
            if label in self._before:
                settled = now and now == self._before[label]
            else:
                settled = now and now[0] < self._started
            if not settled:
                found.append(label)
        return found
