"""An event loop that can start processes, and read the pipes of any."""

import asyncio
import os
import sys

_CHUNK = 1 << 16

if sys.platform == "win32":
    new_loop = asyncio.ProactorEventLoop  # Jupyter makes another kind the default.

    async def read(descriptor: int) -> bytes:
        return await asyncio.to_thread(os.read, descriptor, _CHUNK)

else:
    new_loop = asyncio.new_event_loop

    async def read(descriptor: int) -> bytes:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(descriptor, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(descriptor)
        return os.read(descriptor, _CHUNK)
