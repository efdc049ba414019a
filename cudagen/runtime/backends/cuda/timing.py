"""GPU time per kernel, measured with events on each launch's own stream."""

import ctypes
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from ...frozen import frozen
from .device import Gpu
from .driver import call_directly, check, is_capturing
from .streams import beside_capture

_DOING = "timing a launch"
_BATCH = 256  # launches between two looks for finished ones


@frozen("profiling.Timing")
class Timing(NamedTuple):
    """Times are in seconds."""

    count: int  # type: ignore[assignment]
    total: float
    worst: float

    @property
    def mean(self) -> float:
        return self.total / self.count


Totals = dict[str, Timing]


@frozen("profiling.Timings")
class Timings(Mapping[str, Timing]):
    """A `Timing` by kernel name. Reading it waits for the launches that it counts."""

    def __init__(self, totals: Totals) -> None:
        self._totals = totals

    def _finished(self) -> Totals:
        for stopwatch in list(_stopwatches.values()):
            stopwatch.collect(wait_for=self._totals)
        return dict(self._totals)

    def __getitem__(self, display_name: str) -> Timing:
        return self._finished()[display_name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._finished())

    def __len__(self) -> int:
        return len(self._finished())

    def __repr__(self) -> str:
        rows = [("kernel", "count", "total ms", "mean us", "worst us")]
        for display_name, t in sorted(
            self._finished().items(), key=lambda i: -i[1].total
        ):
            times = t.total * 1e3, t.mean * 1e6, t.worst * 1e6
            total, mean, worst = (f"{time:.2f}" for time in times)
            rows.append((display_name, str(t.count), total, mean, worst))
        width = max(len(row[0]) for row in rows)
        return "\n".join(
            name.ljust(width) + "".join(cell.rjust(11) for cell in cells)
            for name, *cells in rows
        )


@contextmanager
def timed(
    into: tuple[Totals, ...], display_name: str, device: Gpu, stream: int
) -> Iterator[None]:
    """With its first argument bound, a `Timer`."""
    if is_capturing(device.cuda, stream):  # Nothing runs, and events would be nodes.
        yield
        return
    watch = _stopwatches.setdefault(device, _Stopwatch(device))
    start, stop = watch.event(), watch.event()
    try:
        check(device.cuda.cuEventRecord(start, stream), _DOING)
        yield
        check(device.cuda.cuEventRecord(stop, stream), _DOING)
    except BaseException:
        watch.spare += start, stop
        raise
    watch.add(_Pending(display_name, start, stop, into))


class _Pending(NamedTuple):
    display_name: str
    start: Any
    stop: Any
    into: tuple[Totals, ...]


class _Stopwatch:
    """Its events are reused, so it holds about as many as there are launches queued."""

    def __init__(self, device: Gpu) -> None:
        self._device, self._next_look = device, _BATCH
        self._pending: list[_Pending] = []
        self.spare: list[Any] = []

    def event(self) -> Any:
        try:
            return self.spare.pop()
        except IndexError:
            with self._device.current() as cuda:  # A green context may not last.
                return check(cuda.cuEventCreate(0), _DOING)

    def add(self, pending: _Pending) -> None:
        with _lock:
            self._pending.append(pending)
            if len(self._pending) >= self._next_look:
                self._collect(None)

    def collect(self, wait_for: Totals) -> None:
        with _lock:
            if any(each is wait_for for p in self._pending for each in p.into):
                self._collect(wait_for)

    def _collect(self, wait_for: Totals | None) -> None:
        with self._device.current() as cuda, beside_capture(cuda):
            self._pending = [p for p in self._pending if not self._read(p, wait_for)]
        self._next_look = 2 * len(self._pending) + _BATCH

    def _read(self, pending: _Pending, wait_for: Totals | None) -> bool:
        (display_name, start, stop, into), cuda = pending, self._device.cuda
        if any(totals is wait_for for totals in into):
            check(cuda.cuEventSynchronize(stop), _DOING)
        elif cuda.cuEventQuery(stop)[0]:
            return False
        # The bindings call a version of this that came with CUDA 12.8.
        milliseconds = ctypes.c_float()
        events = (ctypes.c_void_p(int(event)) for event in (start, stop))
        call_directly("cuEventElapsedTime", _DOING, ctypes.byref(milliseconds), *events)
        seconds = milliseconds.value / 1e3
        for totals in into:
            count, total, worst = totals.get(display_name, (0, 0.0, 0.0))
            totals[display_name] = Timing(
                count + 1, total + seconds, max(worst, seconds)
            )
        self.spare += start, stop
        return True


_stopwatches: dict[Gpu, _Stopwatch] = {}
_lock = threading.RLock()
