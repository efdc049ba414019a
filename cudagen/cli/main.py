"""The entry point, which delays its imports so that an early Ctrl-C ends quietly."""

import sys

_INTERRUPTED = 130


def program() -> int:
    """Run the command line as a whole process, and return the exit status.

    It installs signal handlers. To run a command within a program, use `commands.run`.
    """
    try:
        from . import signals

        signals.treat_as_interrupts()
        with signals.deferred():
            from .commands import run
        try:
            return run(sys.argv[1:])
        finally:
            signals.ignore()
    except KeyboardInterrupt:
        print("cudagen: interrupted", file=sys.stderr)
        return _INTERRUPTED
