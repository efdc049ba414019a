"""An event loop that can start processes, and read the pipes of any."""

import asyncio
import os
import sys
from collections.abc import Callable

_CHUNK = 1 << 16

if sys.platform == "win32":
    from .children import becomes_readable

    new_loop = asyncio.ProactorEventLoop  # Jupyter makes another kind the default.

    async def _readable(descriptor: int) -> None:
        # A thread that waited in `read` would keep the pipe from being closed.
        while not becomes_readable(descriptor, 0):
            await asyncio.sleep(0.001)

else:
    new_loop = asyncio.new_event_loop

    async def _readable(descriptor: int) -> None:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(descriptor, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(descriptor)


async def read(descriptor: int, is_whole: Callable[[bytearray], bool]) -> bytearray:
    """Until what was read is whole, or the pipe ends."""
    data = bytearray()
    while not is_whole(data):
        await _readable(descriptor)
        if not (chunk := os.read(descriptor, _CHUNK)):
            break
        data += chunk
    return data
