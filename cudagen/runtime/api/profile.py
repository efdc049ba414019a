"""`cudagen.profile`."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from ..backends.cuda.timing import Timings, Totals, timed
from ..dispatch import plans
from ..modules.module import lock

_active: dict[int, Totals] = {}


@contextmanager
def profile() -> Iterator[Timings]:
    """Time every launch of every thread, with events on the launch's own stream."""
    totals: Totals = {}
    with lock:
        _active[id(totals)] = totals
        _follow_active()
    try:
        yield Timings(totals)
    finally:
        with lock:
            del _active[id(totals)]
            _follow_active()


def _follow_active() -> None:
    plans.profiler = partial(timed, tuple(_active.values())) if _active else None
    plans.forget_all()  # They take no timer, and so have no branch for one.
