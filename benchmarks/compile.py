"""The time of `cudagen.compile`, beside CuPy's RawModule, or for many instances.

    python benchmarks/compile.py [--instances] [--no-gpu]

By default it needs a GPU and CuPy, and times from a source's text to its first launch.
With --no-gpu nothing is launched, and the peer is one bare call of NVRTC. --instances
times one module of 108 template instances, and needs no GPU.
"""

import argparse
import gc
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest import mock

from support import small_kernels

import cudagen
from cudagen.generator.cuda import parts
from cudagen.runtime.dispatch import plans
from cudagen.tools.compile import module as modules

SOURCES, ROUNDS_FROM_DISK = 40, 9
GEMM = """
template <int BM, int BN, int BK, int TM>
__global__ void gemm(int m, int n, int k, const float* a, const float* b, float* c) {
  __shared__ float as[BK][BM], bs[BK][BN];
  constexpr int THREADS = BM * BN / (TM * TM);
  int row = threadIdx.x / (BN / TM) * TM, col = threadIdx.x % (BN / TM) * TM;
  int top = blockIdx.y * BM, left = blockIdx.x * BN;
  float sum[TM][TM] = {};
  for (int at = 0; at < k; at += BK) {
    for (int i = threadIdx.x; i < BM * BK; i += THREADS)
      as[i % BK][i / BK] = a[(top + i / BK) * k + at + i % BK];
    for (int i = threadIdx.x; i < BN * BK; i += THREADS)
      bs[i / BN][i % BN] = b[(at + i / BN) * n + left + i % BN];
    __syncthreads();
#pragma unroll
    for (int d = 0; d < BK; d++)
      for (int i = 0; i < TM; i++)
        for (int j = 0; j < TM; j++) sum[i][j] += as[d][row + i] * bs[d][col + j];
    __syncthreads();
  }
  for (int i = 0; i < TM; i++)
    for (int j = 0; j < TM; j++) c[(top + row + i) * n + left + col + j] = sum[i][j];
}
"""
TILES = {
    "name": "gemm<BM, BN, BK, TM>",
    "BM": [32, 64, 128],
    "BN": [32, 64, 128],
    "BK": [4, 8, 16, 32],
    "TM": [2, 4, 8],
}

IN_A_NEW_PROCESS = """
import time, cupy
text = 'extern "C" __global__ void k(float* y) {{ *y = 1; }}'
y = cupy.empty(1, "float32")
start = time.perf_counter()
{}
print(time.perf_counter() - start)
"""
FIRST_USES = {
    "cudagen": "import cudagen; cudagen.compile(text).k[1, 1](y)",
    "CuPy": 'cupy.RawModule(code=text).get_function("k")((1,), (1,), (y,))',
}

Compile = Callable[[str, str], object]  # takes a text, and its kernel's name


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def on_a_gpu() -> tuple[dict[str, Compile], Callable[[], None]]:
    """Return the contenders, and a function that empties the peer's cache in memory."""
    import cupy

    x, y = cupy.zeros(1, "float32"), cupy.zeros(1, "float32")
    n, a = cupy.int32(1), cupy.float32(1)  # CuPy cannot tell a parameter's type.

    def ours(text: str, kernel: str) -> None:
        getattr(cudagen.compile(text), kernel)[1, 1](1, 1.0, x, y)

    def theirs(text: str, kernel: str) -> None:
        cupy.RawModule(code=text).get_function(kernel)((1,), (1,), (n, a, x, y))

    return {"cudagen": ours, "CuPy": theirs}, cupy.clear_memo


def without_a_gpu() -> tuple[dict[str, Compile], Callable[[], None]]:
    """Return the same as `on_a_gpu`, for contenders that only compile."""
    from cuda.bindings import nvrtc

    def bare(text: str, kernel: str) -> None:
        _, program = nvrtc.nvrtcCreateProgram(text.encode(), b"a.cu", 0, [], [])
        assert not nvrtc.nvrtcCompileProgram(program, 1, [b"-arch=sm_90"])[0]
        nvrtc.nvrtcDestroyProgram(program)

    def ours(text: str, kernel: str) -> None:
        cudagen.compile(text, arch=90)

    return {"cudagen": ours, "NVRTC": bare}, lambda: None


def forget_ours() -> None:
    """Free every compiled module, so that the next compile reads the disk."""
    modules.keep_alive.cache_clear()
    plans.forget_all()
    gc.collect()
    assert not any(
        isinstance(each, modules.CompiledSource) for each in gc.get_objects()
    )


def new_source(prefix: str) -> tuple[str, str]:
    """Return a text that no cache has seen, not even the driver's, and its kernel."""
    text = small_kernels(1, prefix).replace("+ 0;", f"+ {random.random()}f;")
    return text, f"{prefix}0"


def one_small_kernel(has_gpu: bool) -> None:
    contenders, forget = on_a_gpu() if has_gpu else without_a_gpu()
    sources = [
        (name, new_source(f"k{index}_"))
        for index in range(SOURCES)
        for name in contenders
    ]
    # The first launch makes the plan, so only the first case pays for that.
    for case in "A new source", "A second time", "A third", "From the cache on disk":
        samples: dict[str, list[float]] = {name: [] for name in contenders}
        is_from_disk = "disk" in case
        for _ in range(ROUNDS_FROM_DISK if is_from_disk else 1):
            if is_from_disk:
                forget()
                forget_ours()
            for name, source in sources:
                samples[name].append(seconds(partial(contenders[name], *source)))
        show(case, samples)


def in_new_processes() -> None:
    """Time a cached compile in a new process, including the import of cudagen."""
    samples: dict[str, list[float]] = {name: [] for name in FIRST_USES}
    with_bytecode = os.environ | {"PYTHONDONTWRITEBYTECODE": ""}
    for _ in range(1 + ROUNDS_FROM_DISK):  # The first round only fills the caches.
        for name, use in FIRST_USES.items():
            command = [sys.executable, "-c", IN_A_NEW_PROCESS.format(use)]
            printed = subprocess.check_output(command, env=with_bytecode)
            samples[name].append(float(printed))
    show("Cached, in a new process", {name: s[1:] for name, s in samples.items()})


def show(case: str, samples: dict[str, list[float]]) -> None:
    (_, ours), (peer, theirs) = (
        (name, statistics.median(times) * 1e3) for name, times in samples.items()
    )
    print(
        f"{case:24} cudagen {ours:8.3f} ms   {peer} {theirs:8.3f} ms   "
        f"{ours / theirs:.2f} times"
    )


def many_instances(folder: Path) -> None:
    """Time one module that is compiled in parallel parts, and then in one piece."""
    print(f"108 instances on {len(os.sched_getaffinity(0))} cores")
    for compiler in "nvcc", "nvrtc":
        taken = []
        for most in parts.MOST_IN_ONE_COMPILE, 1000:
            source = folder / f"gemm_{compiler}_{most}.cu"
            source.write_text(GEMM.replace("= {};", f"= {{{random.random()}f}};"))
            settings = {"instantiate": TILES, "compiler": compiler, "arch": 90}
            with mock.patch.object(parts, "MOST_IN_ONE_COMPILE", most):
                taken.append(seconds(partial(cudagen.compile, source, **settings)))
        print(f"{compiler:6} in parts {taken[0]:5.1f} s   in one {taken[1]:5.1f} s")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--instances", action="store_true")
    parser.add_argument("--no-gpu", action="store_true")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        os.environ["CUDAGEN_CACHE_DIR"] = f"{folder}/cudagen"
        os.environ["CUPY_CACHE_DIR"] = f"{folder}/cupy"
        if arguments.instances:
            many_instances(Path(folder))
        else:
            one_small_kernel(not arguments.no_gpu)
            if not arguments.no_gpu:
                in_new_processes()


if __name__ == "__main__":
    main()
