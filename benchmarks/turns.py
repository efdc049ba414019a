"""Times calls that take turns, so that a change of clock speed falls on all alike."""

import os
import random
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import torch

BURST, ROUNDS = 200, 300

Burst = Callable[[], Any]


def looped(call: str, over: str = f"_ in range({BURST})", **names: Any) -> Burst:
    """The call as written in a loop, with no wrapper. It gives the last result."""
    source = f"def burst({', '.join(f'{n}={n}' for n in names)}):\n"
    exec(f"{source}    for {over}: last = {call}\n    return last", names)
    burst: Burst = names["burst"]
    return burst


def microseconds(contenders: dict[str, Burst]) -> dict[str, float]:
    """The median host time for one call of each, in a pinned process.

    A burst is too short to fill the stream's queue, so the GPU's pace is not in it.
    """
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    samples: dict[str, list[float]] = {name: [] for name in contenders}
    turns, order = list(contenders.items()), random.Random(0)
    for _ in range(ROUNDS):
        order.shuffle(turns)  # What ran before a turn decides how warm its caches are.
        for name, burst in turns:
            torch.cuda.synchronize()
            start = time.perf_counter()
            last = burst()
            samples[name].append((time.perf_counter() - start) / BURST * 1e6)
            if hasattr(last, "block_until_ready"):  # JAX may not have launched it yet.
                last.block_until_ready()
    return {name: statistics.median(times) for name, times in samples.items()}


def device_seconds(
    calls: Sequence[Burst], rounds: int = 7, each: int = 5
) -> list[float]:
    """The median for one call of each, between CUDA events."""

    def seconds(call: Burst) -> float:
        start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
        call()  # Warms up, and keeps the GPU busy while the timed calls are queued.
        start.record()
        for _ in range(each):
            call()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3 / each

    samples = [list(map(seconds, calls)) for _ in range(rounds)]
    return list(map(statistics.median, zip(*samples, strict=True)))
