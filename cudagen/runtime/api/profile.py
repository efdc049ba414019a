"""`cudagen.profile`, which times kernels on the GPU."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from ..backends.cuda.timing import Timings, Totals, timed
from ..dispatch import plans
from ..modules.module import lock

_active: dict[int, Totals] = {}  # the totals of each open profile, by the profile's id


@contextmanager
def profile() -> Iterator[Timings]:
    """Time each CUDA kernel that any thread launches within a `with` block.

    Each launch is timed by a pair of events on its own stream, and nothing waits until
    you read the result. Launches that a graph captures, and JAX's, are not timed.

    Yields:
        The `Timings`, which can be read within the block or after it.

    Example:
        ```python
        with cudagen.profile() as timings:
            ops.scale.forall(n)(n, 2.0, x, y)

        print(timings)
        ```
    """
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
    """Have the slow path time launches for the profiles that are now open."""
    plans.profiler = partial(timed, tuple(_active.values())) if _active else None
    plans.forget_all()  # A plan cannot time a launch.
