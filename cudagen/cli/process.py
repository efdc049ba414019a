"""Handles the signals that stop the command line's process."""

import io
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

if sys.platform == "win32":
    _STOPS = signal.SIGINT, signal.SIGTERM, signal.SIGBREAK

    @contextmanager
    def _held_back() -> Iterator[None]:
        came: list[int] = []
        before = [signal.signal(each, lambda n, _: came.append(n)) for each in _STOPS]
        try:
            yield
        finally:
            for number, handler in zip(_STOPS, before, strict=True):
                signal.signal(number, handler)
        if came:
            signal.raise_signal(came[0])

else:
    _STOPS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP

    @contextmanager
    def _held_back() -> Iterator[None]:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
        try:
            yield
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)


@contextmanager
def starting() -> Iterator[None]:
    """Holds signals back: an import may swallow an interrupt, or raise it as a bug."""
    for number in _STOPS[1:]:  # These must clean up as Ctrl-C does.
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _interrupt)
    with _held_back():
        if isinstance(sys.stdout, io.TextIOWrapper) and sys.platform == "win32":
            sys.stdout.reconfigure(errors="backslashreplace")  # A code page is small.
        yield


def finish() -> None:
    """Ignore further signals, which could only interrupt Python's own exit."""
    for number in _STOPS:
        signal.signal(number, signal.SIG_IGN)


def _interrupt(number: int, frame: object) -> None:
    handler = signal.getsignal(signal.SIGINT)  # asyncio's, while compilers run
    (handler if callable(handler) else signal.default_int_handler)(number, None)
