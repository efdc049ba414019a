"""Child processes that no Ctrl-C reaches, and that end when their parent says."""

import os
import sys
import time
from typing import Any

if sys.platform == "win32":
    import msvcrt
    import subprocess

    from . import kernel32

    # For Popen. A program that has only windows would otherwise flash a console.
    APART: dict[str, Any] = {
        "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP
        | subprocess.CREATE_NO_WINDOW
    }
    killer_of, await_parent = kernel32.job_of, kernel32.await_process

    def bequeath(descriptor: int) -> tuple[int, dict[str, Any]]:
        handle = msvcrt.get_osfhandle(descriptor)
        os.set_handle_inheritable(handle, True)
        start = subprocess.STARTUPINFO(lpAttributeList={"handle_list": [handle]})
        return handle, {"startupinfo": start}

    def inherit(token: int) -> int:
        return msvcrt.open_osfhandle(token, 0)

    def becomes_readable(pipe: int, seconds: float | None) -> bool:
        started = time.monotonic()
        while kernel32.would_block(msvcrt.get_osfhandle(pipe)):
            if seconds is not None and time.monotonic() - started > seconds:
                return False
            time.sleep(0.001)
        return True

else:
    import select
    import signal
    from collections.abc import Callable, Iterator
    from contextlib import contextmanager

    APART: dict[str, Any] = {"start_new_session": True}

    @contextmanager
    def killer_of(process_id: int) -> Iterator[Callable[[], object]]:
        """What kills a process that was started `APART`, and all that it starts."""
        yield lambda: os.killpg(process_id, signal.SIGKILL)

    def await_parent(process_id: int) -> None:
        while os.getppid() == process_id:
            time.sleep(0.2)

    def bequeath(descriptor: int) -> tuple[int, dict[str, Any]]:
        """What the child passes to `inherit`, and options for Popen."""
        return descriptor, {"pass_fds": [descriptor]}

    def inherit(token: int) -> int:
        return token

    def becomes_readable(pipe: int, seconds: float | None) -> bool:
        waiting = select.poll()
        waiting.register(pipe, select.POLLIN)
        return bool(waiting.poll(seconds and seconds * 1e3))


# What writing to a child that has ended raises. Windows calls it an invalid argument.
ENDED = OSError if sys.platform == "win32" else BrokenPipeError
