"""The entry point, which delays its imports so that an early Ctrl-C ends quietly."""

import sys

_INTERRUPTED = 130


def program() -> int:
    """Run the command line in a process of its own, and return the exit status."""
    try:
        from . import process

        with process.starting():
            from .commands import run
        try:
            return run(sys.argv[1:])
        finally:
            process.finish()
    except KeyboardInterrupt:
        print("cudagen: interrupted", file=sys.stderr)
        return _INTERRUPTED
