"""GPU time per kernel."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

from . import launch, plans
from .config import Config
from .device import Device
from .driver import check
from .function import Function
from .ordering import beside_capture, is_capturing
from .stdlib import registry

_DOING = "timing a launch"
_BATCH = 256  # launches between two looks for finished ones

_active: tuple["Timings", ...] = ()


class Timing(NamedTuple):
    """Times are in seconds."""

    count: int  # type: ignore[assignment]
    total: float
    worst: float

    @property
    def mean(self) -> float:
        return self.total / self.count


class Timings(Mapping[str, Timing]):
    """A `Timing` by kernel name. Reading it waits for the launches that it counts."""

    def __init__(self) -> None:
        self._totals: dict[str, Timing] = {}

    def _add(self, label: str, seconds: float) -> None:
        count, total, worst = self._totals.get(label, (0, 0.0, 0.0))
        self._totals[label] = Timing(count + 1, total + seconds, max(worst, seconds))

    def _finished(self) -> dict[str, Timing]:
        _stopwatch.collect(wait_for=self)
        return dict(self._totals)

    def __getitem__(self, label: str) -> Timing:
        return self._finished()[label]

    def __iter__(self) -> Iterator[str]:
        return iter(self._finished())

    def __len__(self) -> int:
        return len(self._finished())

    def __repr__(self) -> str:
        rows = [("kernel", "count", "total ms", "mean us", "worst us")]
        for label, t in sorted(self._finished().items(), key=lambda i: -i[1].total):
            times = t.total * 1e3, t.mean * 1e6, t.worst * 1e6
            total, mean, worst = (f"{time:.2f}" for time in times)
            rows.append((label, str(t.count), total, mean, worst))
        width = max(len(row[0]) for row in rows)
        return "\n".join(
            name.ljust(width) + "".join(cell.rjust(11) for cell in cells)
            for name, *cells in rows
        )


class _Pending(NamedTuple):
    function: Function
    start: Any
    stop: Any
    readers: tuple[Timings, ...]


class _Stopwatch:
    """Its events are reused, so it holds about as many as there are launches queued."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._pending: list[_Pending] = []
        self._spare: dict[Device, list[Any]] = defaultdict(list)
        self._next_look = _BATCH

    def submit(
        self, function: Function, config: Config, stream: int, values: Sequence[Any]
    ) -> None:
        cuda, readers = function.cuda, _active
        if is_capturing(cuda, stream):  # Nothing runs now, and events would be nodes.
            return function.submit(config, stream, values)
        start, stop = self._event(function.device), self._event(function.device)
        try:
            check(cuda.cuEventRecord(start, stream), _DOING)
            function.submit(config, stream, values)
            check(cuda.cuEventRecord(stop, stream), _DOING)
        except BaseException:
            self._spare[function.device] += start, stop
            raise
        with self._lock:
            self._pending.append(_Pending(function, start, stop, readers))
            if len(self._pending) >= self._next_look:
                self.collect(wait_for=None)

    def _event(self, device: Device) -> Any:
        try:
            return self._spare[device].pop()
        except IndexError:
            return check(device.cuda.cuEventCreate(0), _DOING)

    def collect(self, wait_for: Timings | None) -> None:
        with self._lock:
            if self._pending:
                with beside_capture(self._pending[0].function.cuda):
                    pending = self._pending
                    self._pending = [p for p in pending if not self._read(p, wait_for)]
            self._next_look = 2 * len(self._pending) + _BATCH

    def _read(self, pending: _Pending, wait_for: Timings | None) -> bool:
        function, start, stop, readers = pending
        with function.device.current() as cuda:
            if any(reader is wait_for for reader in readers):
                check(cuda.cuEventSynchronize(stop), _DOING)
            elif cuda.cuEventQuery(stop)[0]:
                return False
            milliseconds = check(cuda.cuEventElapsedTime(start, stop), _DOING)
        for reader in readers:
            reader._add(function.label, milliseconds / 1e3)
        self._spare[function.device] += start, stop
        return True


_stopwatch = _Stopwatch()


def _set_active(timings: tuple[Timings, ...]) -> None:
    global _active
    _active = timings
    plans.suspended = bool(timings)
    launch.submit = _stopwatch.submit if timings else Function.submit
    for module in list(registry.values()):
        module._forget()


@contextmanager
def profile() -> Iterator[Timings]:
    """Time every launch of every thread, with events on the launch's own stream."""
    timings = Timings()
    with plans.lock:
        _set_active((*_active, timings))
    try:
        yield timings
    finally:
        with plans.lock:
            _set_active(tuple(other for other in _active if other is not timings))
