"""Tunes a matrix multiply at three shapes, and compares it with cuBLAS.

    cudagen && python tune.py

The winners are recorded in kernels/blas.tuned.json, and every later build uses them.
"""

import statistics

import torch

import cudagen
from generated import blas

SHAPES = (4096, 4096, 4096), (1024, 1024, 1024), (64, 4096, 8192)  # m, k, n


def microseconds(contenders, *args):
    """Return each contender's median time, alternating them, with a cold L2 cache."""
    flush = torch.empty(1 << 28, dtype=torch.uint8, device="cuda")
    samples = {name: [] for name in contenders}
    for _ in range(30):
        for name, function in contenders.items():
            start, stop = (torch.cuda.Event(enable_timing=True) for _ in range(2))
            flush.zero_()
            start.record()
            function(*args)
            stop.record()
            stop.synchronize()
            samples[name].append(start.elapsed_time(stop) * 1e3)
    return {name: statistics.median(times) for name, times in samples.items()}


if __name__ == "__main__":
    (default,) = blas.gemm.members
    for m, k, n in SHAPES:
        a, b = torch.randn(m, k, device="cuda"), torch.randn(k, n, device="cuda")
        print(cudagen.tune(blas.gemm, a, b, reference=a.double() @ b.double()))
        contenders = {"default": default, "tuned": blas.gemm, "cuBLAS": torch.matmul}
        times = microseconds(contenders, a, b)
        print(*(f"{name} {time:.1f} us" for name, time in times.items()), sep=", ")
        print()
