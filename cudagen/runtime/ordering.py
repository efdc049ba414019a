"""Orders a launch with the streams of arrays that other libraries own."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .arrays.array import Array, Borrowed
from .driver import check

_DOING = "ordering the arrays' streams"

_leases: list[tuple[Any, list[object]]] = []  # an event, and what it keeps alive
_lock = threading.Lock()


def is_capturing(cuda: Any, stream: int) -> bool:
    status, state = cuda.cuStreamIsCapturing(stream)
    # The default stream reports an error while a blocking stream is captured.
    return bool(status or state)


@contextmanager
def beside_capture(cuda: Any) -> Iterator[None]:
    """Allow calls that would otherwise spoil a graph capture on another stream."""
    relaxed = cuda.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_RELAXED
    before = check(cuda.cuThreadExchangeStreamCaptureMode(relaxed), _DOING)
    try:
        yield
    finally:
        cuda.cuThreadExchangeStreamCaptureMode(before)


@contextmanager
def ordered(
    cuda: Any, stream: int, others: Sequence[int], arrays: Sequence[Array]
) -> Iterator[None]:
    """Work on `stream` inside this waits for `others`, and they wait for it."""
    capturing = is_capturing(cuda, stream)
    if capturing:  # A graph cannot depend on work outside itself.
        others = [other for other in others if cuda.cuStreamIsCapturing(other)[1]]
    for other in others:
        _make_wait(cuda, [stream], other)
    yield
    _make_wait(cuda, others, stream)
    leases = [array.lease for array in arrays if isinstance(array, Borrowed)]
    if leases and not capturing:
        _hold_until_done(cuda, stream, leases)


def _record(cuda: Any, stream: int) -> Any:
    event = check(
        cuda.cuEventCreate(cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING), _DOING
    )
    check(cuda.cuEventRecord(event, stream), _DOING)
    return event


def _make_wait(cuda: Any, waiters: Sequence[int], producer: int) -> None:
    if not waiters:
        return
    event = _record(cuda, producer)
    try:
        for waiter in waiters:
            check(cuda.cuStreamWaitEvent(waiter, event, 0), _DOING)
    finally:
        cuda.cuEventDestroy(event)


def _hold_until_done(cuda: Any, stream: int, leases: list[object]) -> None:
    event = _record(cuda, stream)
    with _lock, beside_capture(cuda):
        while _leases and not cuda.cuEventQuery(_leases[0][0])[0]:
            cuda.cuEventDestroy(_leases.pop(0)[0])
        _leases.append((event, leases))
