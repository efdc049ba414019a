"""Chooses a launch's stream, and keeps the launch in order with its arrays' owners.

Two things could let an array change under a running kernel:

1. Its library works on another stream. `ordered` makes each stream wait for the other.
2. Its owner cannot be made to wait, as with DLPack or pinned memory, and may free it.
   `hold` then keeps the array's *lease* alive until the kernel is done.
"""

import ctypes
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from queue import SimpleQueue
from typing import Any

from ...arrays.array import DEFAULT_STREAM, Array
from ...errors import CudaError
from .device import Gpu
from .driver import call_directly, check, is_capturing

_DOING = "ordering the arrays' streams"
_HOLDING = "holding the arrays until the kernel is done"

# For each kernel with leases: its GPU, the event after it, and those leases.
_held: SimpleQueue[tuple[Gpu, Any, list[object]]] = SimpleQueue()
_starting = threading.Lock()


def streams_of(arrays: Sequence[Array], device: int) -> list[int]:
    """Return the distinct streams of these arrays. A launch runs on the first.

    A library's current stream comes before a stream that an array names for itself.
    """
    current, fixed = [], []
    asked = None
    for array in arrays:
        if array.stream is not None:
            fixed.append(array.stream or DEFAULT_STREAM)
        elif array.library and array.library.raw_stream and array.library is not asked:
            asked = array.library
            current.append(array.library.raw_stream(device) or DEFAULT_STREAM)
    streams = current + fixed or [DEFAULT_STREAM]
    return streams if len(streams) == 1 else list(dict.fromkeys(streams))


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
def ordered(device: Gpu, stream: int, others: Sequence[int]) -> Iterator[None]:
    """Make this block's work on `stream` wait for `others`, and them wait for it."""
    cuda = device.cuda
    if is_capturing(cuda, stream):  # A graph cannot depend on work outside itself.
        others = [other for other in others if cuda.cuStreamIsCapturing(other)[1]]
    for other in others:
        _make_wait(cuda, [stream], other)
    yield
    _make_wait(cuda, others, stream)


def record(cuda: Any, stream: int, flags: int = 0) -> Any:
    """Return a new event that fires once the work now on `stream` is done."""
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


def hold(device: Gpu, stream: int, leases: list[object]) -> None:
    """Keep leases alive until the work now on `stream` is done, and no longer.

    A library cannot reuse memory that is held, nor can JAX donate it, so a background
    thread waits for each kernel and then drops its leases. It waits in launch order, so
    a long kernel delays the release of later kernels' leases, even on other streams.

    The GPU's context must be current.
    """
    cuda = device.cuda
    if is_capturing(cuda, stream):  # Nothing runs now.
        return
    sleeping = int(cuda.CUevent_flags.CU_EVENT_BLOCKING_SYNC)
    _held.put((device, record(cuda, stream, sleeping), leases))
    with _starting:
        _start_waiting()


@cache
def _start_waiting() -> None:
    def wait_forever() -> None:
        while True:
            try:
                _wait_for(*_held.get())
            # Keep the thread alive, since later leases still need it.
            except Exception:
                sys.excepthook(*sys.exc_info())

    threading.Thread(target=wait_forever, name="cudagen.leases", daemon=True).start()


def _wait_for(device: Gpu, event: Any, leases: list[object]) -> None:
    # Ignore a fault: no kernel runs after it, and the next launch reports it.
    with suppress(CudaError), device.current() as cuda, beside_capture(cuda):
        call_directly("cuEventSynchronize", _HOLDING, ctypes.c_void_p(int(event)))
        leases.clear()
        cuda.cuEventDestroy(event)
