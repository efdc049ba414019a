"""Times contenders in turns, so that a change of clock speed affects all alike."""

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
    """Return a function that evaluates `call` in a loop, and returns the last result.

    The loop is compiled from text, so that no wrapper's cost is timed. `names` are the
    variables of `call`, and become locals, as they would be in a user's loop.
    """
    parameters = ", ".join(f"{name}={name}" for name in names)
    source = f"def burst({parameters}):\n for {over}: last = {call}\n return last"
    exec(source, names)
    burst: Burst = names["burst"]
    return burst


def microseconds(contenders: dict[str, Burst]) -> dict[str, float]:
    """Return each contender's median host time for one call, on one pinned core.

    A burst is too short to fill the stream's queue, so the GPU's speed does not count.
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
    """Return each call's median GPU time, measured between CUDA events."""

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
