"""The entry point. It imports nothing until Ctrl-C would end it quietly."""

import sys

_INTERRUPTED = 130
_KEEPS_RUNS = sys.platform == "linux"  # Elsewhere, Python has ways round `Observer`.


def program() -> int:
    """Runs the command line, in a process that does nothing else."""
    try:
        words = sys.argv[1:]
        return 0 if _KEEPS_RUNS and _replay(words) else _run(words)
    except KeyboardInterrupt:
        print("cudagen: interrupted", file=sys.stderr)
        return _INTERRUPTED


def _replay(words: list[str]) -> bool:
    from ..generator.store.last_run import replayed

    said = replayed(words)
    for text in said or ():
        print(text, file=sys.stderr)
    return said is not None


def _run(words: list[str]) -> int:
    from ..generator.store.last_run import can_store
    from . import process

    with process.starting():
        succeeded = None
        if _KEEPS_RUNS and can_store():
            from .observing import Observer

            succeeded = Observer(words).succeeded
        from .commands import run
    try:
        return run(words, succeeded)
    finally:
        process.finish()
