"""Measures each kernel's time on the GPU, with events on the launch's own stream."""

import ctypes
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

from ...frozen import frozen
from .device import Gpu
from .driver import call_directly, check, is_capturing
from .streams import beside_capture

_DOING = "timing a launch"
_BATCH = 256  # launches that may queue up before the finished ones are collected


@frozen("profiling.Timing")
class Timing(NamedTuple):
    """The time that the launches of one kernel took on the GPU.

    Attributes:
        count: How many launches were timed.
        total: Their time in all, in seconds.
        worst: The time of the slowest, in seconds.

    Example:
        ```python
        timing = timings["ops.scale"]
        print(f"{timing.count} launches of {timing.mean * 1e6:.1f} us")
        ```
    """

    count: int  # type: ignore[assignment]
    total: float
    worst: float

    @property
    def mean(self) -> float:
        """The average time of a launch, in seconds."""
        return self.total / self.count


Totals = dict[str, Timing]


@frozen("profiling.Timings")
class Timings(Mapping[str, Timing]):
    """The result of `cudagen.profile`: a `Timing` for each kernel, by its name.

    It is a read-only mapping, and prints as a table with the costliest kernel first.
    Reading it waits for the launches that it counts.

    Example:
        ```python
        with cudagen.profile() as timings:
            ops.scale.forall(n)(n, 2.0, x, y)

        print(timings)
        assert timings["ops.scale"].count == 1
        ```
    """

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
        costliest_first = sorted(self._finished().items(), key=lambda i: -i[1].total)
        for name, timing in costliest_first:
            times = timing.total * 1e3, timing.mean * 1e6, timing.worst * 1e6
            total, mean, worst = (f"{time:.2f}" for time in times)
            rows.append((name, str(timing.count), total, mean, worst))
        width = max(len(row[0]) for row in rows)
        return "\n".join(
            name.ljust(width) + "".join(cell.rjust(11) for cell in cells)
            for name, *cells in rows
        )


@contextmanager
def timed(
    into: tuple[Totals, ...], display_name: str, device: Gpu | None, stream: int
) -> Iterator[None]:
    """Time the launch in this block, and add the result to each of `into`.

    With `into` bound, this is a `Timer`.
    """
    if not device:  # It is emulated.
        began = time.perf_counter()
        yield
        with _lock:
            _count(into, display_name, time.perf_counter() - began)
        return
    if is_capturing(device.cuda, stream):  # Nothing runs, so there is nothing to time.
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


def _count(into: tuple[Totals, ...], display_name: str, seconds: float) -> None:
    for totals in into:
        count, total, worst = totals.get(display_name, (0, 0.0, 0.0))
        totals[display_name] = Timing(count + 1, total + seconds, max(worst, seconds))


class _Pending(NamedTuple):
    """A timed launch whose events have not been read yet."""

    display_name: str
    start: Any
    stop: Any
    into: tuple[Totals, ...]


class _Stopwatch:
    """The timed launches of one GPU.

    Events are reused, so it holds only about as many as there are launches in flight.
    """

    def __init__(self, device: Gpu) -> None:
        self._device, self._next_look = device, _BATCH
        self._pending: list[_Pending] = []
        self.spare: list[Any] = []

    def event(self) -> Any:
        try:
            return self.spare.pop()
        except IndexError:
            # Use the primary context, since a green one may be destroyed.
            with self._device.current() as cuda:
                return check(cuda.cuEventCreate(0), _DOING)

    def add(self, pending: _Pending) -> None:
        with _lock:
            self._pending.append(pending)
            if len(self._pending) >= self._next_look:
                self._collect(None)

    def collect(self, wait_for: Totals) -> None:
        """Read the finished launches, waiting for those that count in `wait_for`."""
        with _lock:
            if any(each is wait_for for p in self._pending for each in p.into):
                self._collect(wait_for)

    def _collect(self, wait_for: Totals | None) -> None:
        with self._device.current() as cuda, beside_capture(cuda):
            self._pending = [p for p in self._pending if not self._read(p, wait_for)]
        self._next_look = 2 * len(self._pending) + _BATCH

    def _read(self, pending: _Pending, wait_for: Totals | None) -> bool:
        """Add one launch to its totals, or return False if it is still running."""
        (display_name, start, stop, into), cuda = pending, self._device.cuda
        if any(totals is wait_for for totals in into):
            check(cuda.cuEventSynchronize(stop), _DOING)
        elif cuda.cuEventQuery(stop)[0]:
            return False
        # The bindings would call a version of this function that needs CUDA 12.8.
        milliseconds = ctypes.c_float()
        events = (ctypes.c_void_p(int(event)) for event in (start, stop))
        call_directly("cuEventElapsedTime", _DOING, ctypes.byref(milliseconds), *events)
        _count(into, display_name, milliseconds.value / 1e3)
        self.spare += start, stop
        return True


_stopwatches: dict[Gpu, _Stopwatch] = {}
_lock = threading.RLock()
