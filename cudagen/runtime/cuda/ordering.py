"""Orders a launch with the streams of arrays that other libraries own."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from .device import Device
from .driver import check, is_capturing

_DOING = "ordering the arrays' streams"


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
def ordered(device: Device, stream: int, others: Sequence[int]) -> Iterator[None]:
    """Work on `stream` inside this waits for `others`, and they wait for it."""
    cuda = device.cuda
    if is_capturing(cuda, stream):  # A graph cannot depend on work outside itself.
        others = [other for other in others if cuda.cuStreamIsCapturing(other)[1]]
    for other in others:
        _make_wait(cuda, [stream], other)
    yield
    _make_wait(cuda, others, stream)


def record(cuda: Any, stream: int, flags: int = 0) -> Any:
    """A new event, which happens once the work that `stream` has now is done."""
    flags |= int(cuda.CUevent_flags.CU_EVENT_DISABLE_TIMING)
    event = check(cuda.cuEventCreate(flags), _DOING)
    check(cuda.cuEventRecord(event, stream), _DOING)
    return event


def _make_wait(cuda: Any, waiters: Sequence[int], producer: int) -> None:
    if not waiters:
        return
    event = record(cuda, producer)
    try:
        for waiter in waiters:
            check(cuda.cuStreamWaitEvent(waiter, event, 0), _DOING)
    finally:
        cuda.cuEventDestroy(event)
