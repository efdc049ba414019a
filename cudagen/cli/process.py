"""Signals and garbage collection, in a process that is cudagen's alone."""

import gc
import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

_STOPS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


@contextmanager
def starting() -> Iterator[None]:
    """Holds signals back: an import may swallow an interrupt, or raise it as a bug."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _STOPS)
    for number in signal.SIGTERM, signal.SIGHUP:  # These must clean up as Ctrl-C does.
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _interrupt)
    # A short run would spend its time collecting, in imports and at exit.
    gc.set_threshold(100_000)
    # Or the next compiler would wait while another thread renders.
    sys.setswitchinterval(0.0005)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def finish() -> None:
    """Nothing is left to interrupt but Python's own exit."""
    for number in _STOPS:
        signal.signal(number, signal.SIG_IGN)
    gc.freeze()


def _interrupt(number: int, frame: object) -> None:
    handler = signal.getsignal(signal.SIGINT)  # asyncio's, while compilers run
    (handler if callable(handler) else signal.default_int_handler)(number, None)
