"""Keeps what a kernel borrows alive until it is done, and no longer.

A library cannot reuse memory that is held, nor can JAX donate it. So a thread of ours
waits for each such kernel and then lets go. It takes them in the order of their launch,
so a long kernel delays the release of later ones on other streams.
"""

import ctypes
import sys
import threading
from contextlib import suppress
from functools import cache
from queue import SimpleQueue
from typing import Any

from ..common.errors import CudaError
from .device import Device
from .driver import call_directly, is_capturing
from .ordering import beside_capture, record

_DOING = "holding the arrays until the kernel is done"

_held: SimpleQueue[tuple[Device, Any, list[object]]] = SimpleQueue()
_starting = threading.Lock()


def hold(device: Device, stream: int, leases: list[object]) -> None:
    """Until the work that `stream` has now is done. The device's context is current."""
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
            except Exception:  # Later leases still need this thread.
                sys.excepthook(*sys.exc_info())

    threading.Thread(target=wait_forever, name="cudagen.leases", daemon=True).start()


def _wait_for(device: Device, event: Any, leases: list[object]) -> None:
    # After a fault no kernel runs, and the next launch reports it.
    with suppress(CudaError), device.current() as cuda, beside_capture(cuda):
        call_directly("cuEventSynchronize", _DOING, ctypes.c_void_p(int(event)))
        leases.clear()
        cuda.cuEventDestroy(event)
