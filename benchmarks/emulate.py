"""The emulator's speed and memory, with every check on.

    python benchmarks/emulate.py

Needs Numba, whose simulator is the peer, and no GPU. Times are CPU seconds of this
process. Ours are the median of several calls, once the kernel is loaded.
"""

import os
import statistics
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

import cudagen

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
sys.path.insert(0, str(Path(__file__).parents[1]))

from numba import cuda, float32

from generated import rows

SOURCE = """
__global__ void saxpy(int n, float a, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}

__global__ void product(int n, const float* a, const float* b, float* c) {
  __shared__ float left[16][16], right[16][16];
  int x = threadIdx.x, y = threadIdx.y;
  int row = blockIdx.y * 16 + y, col = blockIdx.x * 16 + x;
  float sum = 0;
  for (int start = 0; start < n; start += 16) {
    left[y][x] = a[row * n + start + x];
    right[y][x] = b[(start + y) * n + col];
    __syncthreads();
    for (int k = 0; k < 16; k++) sum += left[y][k] * right[k][x];
    __syncthreads();
  }
  c[row * n + col] = sum;
}

__global__ void reduction(const float* x, float* sums) {
  __shared__ float tile[256];
  int t = threadIdx.x;
  tile[t] = x[blockIdx.x * 256 + t];
  __syncthreads();
  for (int step = 128; step; step /= 2) {
    if (t < step) tile[t] += tile[t + step];
    __syncthreads();
  }
  if (!t) sums[blockIdx.x] = tile[0];
}
"""

FIRST_CALL = """
import time
start = time.process_time()
import numpy as np, cudagen
from generated import rows
with cudagen.emulate():
    rows.softmax(np.ones((4, 77), "float32"))
print(time.process_time() - start)
"""


@cuda.jit
def saxpy(n: int, a: float, x: Any, y: Any) -> None:
    i = cuda.grid(1)
    if i < n:
        y[i] += a * x[i]


@cuda.jit
def product(n: int, a: Any, b: Any, c: Any) -> None:
    left = cuda.shared.array((16, 16), float32)
    right = cuda.shared.array((16, 16), float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    col, row = cuda.grid(2)
    total = float32(0)
    for start in range(0, n, 16):
        left[y, x], right[y, x] = a[row, start + x], b[start + y, col]
        cuda.syncthreads()
        for k in range(16):
            total += left[y, k] * right[k, x]
        cuda.syncthreads()
    c[row, col] = total


@cuda.jit
def reduction(x: Any, sums: Any) -> None:
    tile, t, step = cuda.shared.array(256, float32), cuda.threadIdx.x, 128
    tile[t] = x[cuda.grid(1)]
    cuda.syncthreads()
    while step:
        if t < step:
            tile[t] += tile[t + step]
        cuda.syncthreads()
        step //= 2
    if t == 0:
        sums[cuda.blockIdx.x] = tile[0]


def seconds(call: Callable[..., object], *args: object, repeats: int = 1) -> float:
    def once() -> float:
        start = time.process_time()
        call(*args)
        return time.process_time() - start

    return statistics.median(once() for _ in range(repeats))


def random(*shape: int) -> Any:
    return np.random.default_rng(shape).random(shape, np.float32)


def beside_numba(ours: Any) -> None:
    cases = {
        "saxpy": ((256, 256), (65536, 2.0, random(65536), random(65536))),
        "product": (
            ((4, 4), (16, 16)),
            (64, random(64, 64), random(64, 64), random(64, 64)),
        ),
        "reduction": ((64, 256), (random(16384), random(64))),
    }
    print(f"{'':12}{'cudagen':>10}{'Numba':>10}{'ratio':>8}")
    for name, (shape, (*inputs, out)) in cases.items():
        launch, own, theirs = getattr(ours, name)[shape], out.copy(), out.copy()
        launch(*inputs, own)
        slow = seconds(globals()[name][shape], *inputs, theirs)
        np.testing.assert_allclose(own, theirs, rtol=1e-5)
        fast = seconds(lambda: launch(*inputs, out.copy()), repeats=9)  # noqa: B023
        print(f"{name:12}{fast * 1e3:7.1f} ms{slow * 1e3:7.0f} ms{slow / fast:8.0f}")


def growth(ours: Any) -> None:
    """Time saxpy, and find its peak of memory beside the arrays."""
    for n in 1_000_000, 10_000_000:
        launch, x, y = ours.saxpy.forall(n), random(n), random(n)
        taken, peaks = seconds(launch, n, 2.0, x, y), []
        for allowed in [], ["race"]:
            with cudagen.emulate(allow=allowed):
                tracemalloc.start()
                launch(n, 2.0, x, y)
                peaks.append(tracemalloc.get_traced_memory()[1] / 1e6)
                tracemalloc.stop()
        print(
            f"saxpy of {n:,}: {taken:.2f} s, and {peaks[0]:.0f} MB at its peak; "
            f"{peaks[1]:.0f} MB without the record of accesses"
        )


def main() -> None:
    ours, x = cudagen.compile(SOURCE, cubin=False), random(64, 1024)
    with cudagen.emulate():
        beside_numba(ours)
        rows.softmax(x)
        print(
            "softmax of (64, 1024):"
            f" {seconds(rows.softmax, x, repeats=21) * 1e3:.1f} ms"
        )
        growth(ours)
    command, root = [sys.executable, "-c", FIRST_CALL], Path(__file__).parents[1]
    firsts = [float(subprocess.check_output(command, cwd=root)) for _ in range(5)]
    print(f"first call, from import: {statistics.median(firsts):.2f} s")


if __name__ == "__main__":
    main()
