"""An event loop that can start processes, and read the pipes of any."""

import asyncio
import os
import sys
from collections.abc import Callable

_CHUNK = 1 << 16

if sys.platform == "win32":
    new_loop = asyncio.ProactorEventLoop  # Jupyter makes another kind the default.

    async def read(descriptor: int, is_whole: Callable[[bytearray], bool]) -> bytearray:
        """Until what was read is whole, or the pipe ends."""

        def gather() -> bytearray:
            data = bytearray()
            while not is_whole(data) and (chunk := os.read(descriptor, _CHUNK)):
                data += chunk
            return data

        reading = asyncio.get_running_loop().run_in_executor(None, gather)
        try:
            while not reading.done():  # Under Wine, a thread may fail to wake the loop.
                await asyncio.wait([reading], timeout=0.1)
            return reading.result()
        finally:
            reading.cancel()

else:
    new_loop = asyncio.new_event_loop

    async def read(descriptor: int, is_whole: Callable[[bytearray], bool]) -> bytearray:
        """Until what was read is whole, or the pipe ends."""
        data = bytearray()
        while not is_whole(data) and (chunk := await _chunk(descriptor)):
            data += chunk
        return data

    async def _chunk(descriptor: int) -> bytes:
        loop, ready = asyncio.get_running_loop(), asyncio.Event()
        loop.add_reader(descriptor, ready.set)
        try:
            await ready.wait()
        finally:
            loop.remove_reader(descriptor)
        return os.read(descriptor, _CHUNK)
