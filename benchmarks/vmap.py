"""GPU time of `vmap(rows.softmax)` over 1,000 items, beside one call on the whole.

    python benchmarks/vmap.py

Needs a GPU, torch and JAX. Exits 1 on a missed target.
"""

import os
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import torch

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from generated import rows

SHAPE, MOST = (1000, 64, 1024), 1.1


def in_torch(function: Callable[..., Any], x: torch.Tensor) -> float:
    """Return the GPU's time in all kernels of one call, by torch's profiler."""
    function(x)
    with torch.profiler.profile(
        activities=[torch.profiler.ProfilerActivity.CUDA]
    ) as run:
        for _ in range(20):
            function(x)
        torch.cuda.synchronize()
    return float(sum(each.device_time_total for each in run.key_averages()) / 20)


def in_jax(function: Callable[..., Any], x: jax.Array) -> float:
    """Return the time of one call, in a queue that is long enough to hide the host."""
    jitted, samples = jax.jit(function), []
    for _ in range(7):
        x = jitted(x).block_until_ready()
        start = time.perf_counter()
        for _ in range(50):
            x = jitted(x)
        x.block_until_ready()
        samples.append((time.perf_counter() - start) / 50 * 1e6)
    return statistics.median(samples)


def main() -> bool:
    """Check and time both frameworks, and return whether both meet the target."""
    x = torch.randn(SHAPE, device="cuda")
    torch.testing.assert_close(torch.vmap(rows.softmax)(x), x.softmax(-1))
    ratios = []
    print(f"{torch.cuda.get_device_name()}, float32 of shape {SHAPE}")
    for name, timed, vmap, array in (
        ("torch", in_torch, torch.vmap, x),
        ("JAX", in_jax, jax.vmap, jax.numpy.asarray(x.cpu().numpy())),
    ):
        mapped, whole = timed(vmap(rows.softmax), array), timed(rows.softmax, array)
        ratios.append(mapped / whole)
        print(f"{name}: {mapped:.1f} us, {ratios[-1]:.3f} x one call; at most {MOST}")
    return max(ratios) <= MOST


if __name__ == "__main__":
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    sys.exit(not main())
