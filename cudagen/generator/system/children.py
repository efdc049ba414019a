"""Child processes that Ctrl-C does not reach, so that the parent decides when they end.

Each name is defined for Windows and for POSIX. Only the POSIX versions are documented.
"""

import os
import sys
import time
from typing import Any

if sys.platform == "win32":
    import msvcrt
    import subprocess

    from . import kernel32

    # Without CREATE_NO_WINDOW, a child of a GUI program would flash a console.
    APART: dict[str, Any] = {
        "creationflags": subprocess.CREATE_NEW_PROCESS_GROUP
        | subprocess.CREATE_NO_WINDOW
    }
    Family, await_parent = kernel32.Job, kernel32.await_process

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
            if seconds is not None and time.monotonic() - started >= seconds:
                return False
            time.sleep(0.001)
        return True

else:
    import select
    import signal
    from contextlib import suppress
    from typing import Self

    # Options for Popen that start a child outside the terminal's process group.
    APART: dict[str, Any] = {"start_new_session": True}

    class Family:
        """A process that was started with `APART`, and all of its descendants."""

        def __enter__(self) -> Self:
            return self

        def __exit__(self, *exception: object) -> None:
            pass

        def adopt(self, process_id: int) -> None:
            self._group = process_id

        def kill(self) -> None:
            with suppress(ProcessLookupError):
                os.killpg(self._group, signal.SIGKILL)

    def await_parent(process_id: int) -> None:
        """Block until this process's parent, `process_id`, has ended."""
        while os.getppid() == process_id:
            time.sleep(0.2)

    def bequeath(descriptor: int) -> tuple[int, dict[str, Any]]:
        """Prepare to pass a file descriptor to a child.

        Returns:
            A token for the child to give to `inherit`, and options for Popen.
        """
        return descriptor, {"pass_fds": [descriptor]}

    def inherit(token: int) -> int:
        """Return the file descriptor for a token that `bequeath` made."""
        return token

    def becomes_readable(pipe: int, seconds: float | None) -> bool:
        """Wait until a pipe has data or is closed; return False on a timeout."""
        waiting = select.poll()
        waiting.register(pipe, select.POLLIN)
        return bool(waiting.poll(seconds and seconds * 1e3))


# Writing to a child that has ended raises this. Windows reports an invalid argument.
ENDED = OSError if sys.platform == "win32" else BrokenPipeError
