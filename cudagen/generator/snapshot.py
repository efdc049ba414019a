"""Records what a compile read, and notices a file that was saved meanwhile."""

from collections.abc import Iterable
from pathlib import Path

from .fingerprints import Files, Inputs
from .places import Places, is_tracked


class Snapshot:
    """Taken before a compile, of the files that it is known to read.

    A hash taken afterwards may be of text that the compiler never saw. Time stamps
    can only veto such a hash; they never make anything count as unchanged.
    """

    def __init__(self, places: Places, known: Iterable[str], scratch: Path) -> None:
        self._places = places
        self._before = {label: self._stamp(label) for label in known}
        self._started = scratch.stat().st_ctime_ns  # by the file system's own clock

    def _stamp(self, label: str) -> tuple[int, int, int] | None:
        try:
            status = self._places.path(label).stat()
        except OSError:
            return None
        return status.st_ctime_ns, status.st_mtime_ns, status.st_size

    def record(self, read: Iterable[str], shared: Files) -> Inputs:
        """`shared` is trusted for the toolkit's headers, but not for the user's."""
        places, fresh, labels = self._places, Files(), sorted(read)
        tracked = {
            label: fresh.digest(places.path(label)) or ""
            for label in labels
            if is_tracked(label)
        }
        present = [label for label, found in tracked.items() if found]
        unread = sorted(set(fresh.reachable(present, places)).difference(tracked))
        others = [label for label in labels if not is_tracked(label)]
        watched = [*others, *(c for c in self._shadows_of(others) if c not in tracked)]
        machine = {label: shared.digest(places.path(label)) or "" for label in watched}
        return Inputs(tracked, tuple(filter(is_tracked, unread)), machine)

    def _shadows_of(self, others: list[str]) -> list[str]:
        """Where a new file would stand in for one of the toolkit or the system."""
        names = {label.rpartition("/")[2] for label in others}
        names |= {label.rpartition("/include/")[2] for label in others}
        return [
            self._places.tidy(f"{folder}/{name}")
            for folder in filter(is_tracked, self._places.includes)
            for name in sorted(filter(is_tracked, names))
        ]

    def unsettled(self, inputs: Inputs) -> list[str]:
        """The files that may have changed since the snapshot."""
        found = []
        for label in *inputs.tracked, *inputs.unread:
            now = self._stamp(label)
            if label in self._before:
                settled = now is not None and now == self._before[label]
            else:
                settled = now is not None and now[0] < self._started
            if not settled:
                found.append(label)
        return found
