"""Makes every signal that stops the command line end it as cleanly as Ctrl-C does."""

import signal
import sys
from collections.abc import Iterator
from contextlib import contextmanager

if sys.platform == "win32":
    _TERMINATIONS = signal.SIGTERM, signal.SIGBREAK
else:
    _TERMINATIONS = signal.SIGTERM, signal.SIGHUP
_STOPS = signal.SIGINT, *_TERMINATIONS


def treat_as_interrupts() -> None:
    """Turn termination signals into `KeyboardInterrupt`, unless they are ignored."""
    for number in _TERMINATIONS:
        if signal.getsignal(number) == signal.SIG_DFL:
            signal.signal(number, _interrupt)


def _interrupt(number: int, frame: object) -> None:
    # Call SIGINT's current handler, since asyncio installs its own while compilers run.
    handler = signal.getsignal(signal.SIGINT)
    if not callable(handler):
        handler = signal.default_int_handler
    handler(number, None)


@contextmanager
def deferred() -> Iterator[None]:
    """Delay any signal until the block ends.

    An import that is interrupted may swallow the interrupt, or raise some other error.
    """
    received: list[int] = []

    def note(number: int, frame: object) -> None:
        received.append(number)

    handlers = {number: signal.signal(number, note) for number in _STOPS}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    for received_number in received:
        signal.raise_signal(received_number)


def ignore() -> None:
    """Ignore further signals, which could only interrupt Python's own exit."""
    for number in _STOPS:
        signal.signal(number, signal.SIG_IGN)
