"""The time of `cudagen.tune`, beside Kernel Tuner, or the host time of a tuned call.

    python benchmarks/tune.py [--calls]

Needs a GPU and torch and, without --calls, CuPy and kernel-tuner. Both tuners get the
kernel of examples/tuned_gemm, NVRTC, empty caches, and the results to check against.
"""

import argparse
import os
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
from importlib import import_module
from pathlib import Path
from typing import Any

import torch
from support import cudagen_command
from timing import looped, microseconds

import cudagen
from cudagen.generator.builder import records

EXAMPLE = Path(__file__).parents[1] / "examples/tuned_gemm"
SIZE = 2048
SPACE = {
    "BM": [32, 64, 128],
    "BN": [64, 128, 256],
    "BK": [8, 16, 32],
    "TM": [4, 8],
    "TN": [4, 8],
}


def with_kernel_tuner(source: str, a: Any, b: Any, c: Any) -> dict[str, int]:
    """Tune with Kernel Tuner, and return the winner."""
    import numpy
    from kernel_tuner import tune_kernel

    # Kernel Tuner passes parameters as macros, so the template's header must go.
    header = f"template <{', '.join(f'int {name}' for name in SPACE)}>"
    arrays = [each.cpu().numpy() for each in (a, b, torch.zeros_like(c))]
    results, _ = tune_kernel(
        "gemm",
        source.replace(header, 'extern "C"'),
        (SIZE, SIZE),
        [*[numpy.int32(SIZE)] * 3, *arrays],
        SPACE | {"block_size_x": [64, 128, 256, 512]},
        grid_div_x=["BN"],
        grid_div_y=["BM"],
        restrictions=[
            "block_size_x * TM * TN == BM * BN",
            "8 * BK * (BM + 4 + BN) <= 48 * 1024",
        ],
        answer=[*[None] * 5, c.cpu().numpy()],
        atol=1e-2,
        lang="cupy",
        compiler_options=["--std=c++17"],
        quiet=True,
    )
    print(f"Kernel Tuner tried {len(results)}")
    best = min(results, key=lambda result: result["time"])
    return {name: int(best[name]) for name in SPACE}


def with_cudagen(function: Any, a: Any, b: Any, c: Any) -> dict[str, Any]:
    report = cudagen.tune(function, a, b, reference=c)
    print(f"cudagen tried {sum(not each.problem for each in report.candidates)}")
    return report.best


def beside_kernel_tuner(folder: Path) -> None:
    shutil.copytree(
        EXAMPLE, folder, ignore=shutil.ignore_patterns("*.json", "generated")
    )
    subprocess.run(cudagen_command(), cwd=folder, check=True)
    sys.path.insert(0, str(folder))
    gemm, source = import_module("generated.blas").gemm, folder / "kernels/blas.cu"
    a, b = torch.randn(2, SIZE, SIZE, device="cuda")
    for peer in "kernel_tuner", "cupy":  # Keep their imports out of the timing.
        import_module(peer)
    tuners = {
        "cudagen": lambda: with_cudagen(gemm, a, b, a @ b),
        "Kernel Tuner": lambda: with_kernel_tuner(source.read_text(), a, b, a @ b),
    }
    found = {}
    for name, tuner in tuners.items():
        start = time.perf_counter()
        found[name] = tuner(), time.perf_counter() - start
    family = cudagen.compile(source).gemm
    winners = {name: family.of(*best.values()) for name, (best, _) in found.items()}
    times = runpy.run_path(str(folder / "tune.py"))["microseconds"](winners, a, b)
    print(f"{SIZE} cubed, on {len(os.sched_getaffinity(0))} cores")
    for name, (best, seconds) in found.items():
        print(f"{name:13} tunes in {seconds:5.1f} s; {times[name]:.1f} us with {best}")


EMPTY = """
/// @call a[m, k], b[k, n] -> c[m, n]
/// @tune BLOCK in (32, 64, 128, 256)
/// @threads m * n
/// @block BLOCK
__global__ void f(int m, int n, int k, const float* a, const float* b, float* c) {}
"""
MAPPED = """
#include <cuda.h>
/// @call a[m, k], b[k, n] -> c[m, n]
/// @let a_map = tensor_map(a, (8, 8))
/// @let b_map = tensor_map(b, (8, 8))
/// @threads m * n
__global__ void f(int m, int n, int k, const __grid_constant__ CUtensorMap a_map,
                  const __grid_constant__ CUtensorMap b_map, float* c) {}
"""


def calls(folder: Path) -> None:
    """Time a call that must choose among more and more tuned records."""
    folder.mkdir()
    functions, gpu = {}, torch.cuda.get_device_name()
    for count in 0, 1, 4, 16, 64:
        (source := folder / f"with_{count}.cu").write_text(EMPTY)
        sizes = (
            {n: 8 + i * (j + 1) for j, n in enumerate("mkn")} for i in range(count)
        )
        tuned = [
            records.Record("f", gpu, {}, each, {"BLOCK": 32 << i % 4})
            for i, each in enumerate(sizes)
        ]
        source.with_suffix(".tuned.json").write_text(records.write(tuned))
        functions[f"{count} records"] = cudagen.compile(source).f
    if torch.cuda.get_device_capability() >= (9, 0):
        functions["2 tensor maps"] = cudagen.compile(MAPPED).f
    a = torch.zeros(16, 16, device="cuda")
    times = microseconds({n: looped("f(a, a)", f=f, a=a) for n, f in functions.items()})
    for name, each in times.items():
        print(f"{name:14} {each:5.2f} us   {each / times['0 records']:.3f} times")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--calls", action="store_true")
    measure = calls if parser.parse_args().calls else beside_kernel_tuner
    with tempfile.TemporaryDirectory() as folder:
        for name in "CUDAGEN_CACHE_DIR", "CUPY_CACHE_DIR", "CUDA_CACHE_PATH":
            os.environ[name] = f"{folder}/{name}"
        measure(Path(folder, "project"))


if __name__ == "__main__":
    main()
