"""Host time of the less common launches, each beside a C loop that makes the same one.

    python benchmarks/launch_corners.py

Needs a GPU of compute capability 9.0 or later, nvcc, a C compiler, torch and CuPy.
"""

import ctypes
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import cupy
import timing
import torch
from cuda.bindings import driver
from timing import BURST, Burst

import cudagen
from cudagen.runtime.arrays.readers import library_of

N, GRID, BLOCK = 1024, 4, 256
SOURCE = """
#include <cooperative_groups.h>
#include <cuda.h>
#include <cuda/std/mdspan>
#define AXPY(n, a, b) { int i = blockIdx.x * 256 + threadIdx.x; if (i < n) b += a; }
#define PLAIN int n, float a, const float* x, float* y
struct Args { int n; float a; const float* x; float* y; };
struct Wide { int n; float a; const double* x; double* y; };
template <class T> using Line = cuda::std::mdspan<T, cuda::std::dextents<int, 1>>;

__global__ void plain(PLAIN) AXPY(n, a * x[i], y[i])
__global__ void older(PLAIN) AXPY(n, a * x[i], y[i])
__global__ void family(Args s) AXPY(s.n, s.a * s.x[i], s.y[i])
__global__ void family(Wide s) AXPY(s.n, s.a * s.x[i], s.y[i])
__global__ void spans(float a, Line<const float> x, Line<float> y)
  AXPY(x.extent(0), a * x(i), y(i))
__global__ void mapped(const __grid_constant__ CUtensorMap x, float* y)
  AXPY(1024, 2, y[i])
__global__ void together(PLAIN) {
  cooperative_groups::this_grid().sync();
  AXPY(n, a * x[i], y[i])
}
"""
C_LOOP = """
typedef int Plain(void*, int, int, int, int, int, int, int, void*, void**, void**);
typedef int Extended(void*, void*, void**, void**);
void plain(Plain* launch, int* c, void* function, void** params, int count) {
  while (count--) launch(function, c[0], 1, 1, c[3], 1, 1, 0, 0, params, 0);
}
void extended(Extended* launch, void* config, void* function, void** params, int n) {
  while (n--) launch(config, function, params, 0);
}
"""


class Case(NamedTuple):
    kernel: Any
    call: str  # an expression that uses `launch`, and the `names` in `main`
    offsets: tuple[int, ...] = (0, 4, 8, 16)  # of the kernel's parameters, in bytes
    cluster: int | None = None
    attribute: str = ""  # the launch attribute that the C loop must set


def c_loops(folder: Path) -> ctypes.CDLL:
    """Compile the C loops in a folder, and load them."""
    (folder / "loop.c").write_text(C_LOOP)
    command = "cc -O2 -shared -fPIC loop.c -o loop.so"
    subprocess.run(command.split(), cwd=folder, check=True)
    return ctypes.CDLL(str(folder / "loop.so"))


def in_c(loops: ctypes.CDLL, case: Case, names: dict[str, Any]) -> Burst:
    """Return a C loop that launches the same kernel with the same bytes."""
    data = ctypes.create_string_buffer(
        eval(case.call, names | {"launch": case.kernel.pack})
    )
    addresses = (ctypes.addressof(data) + offset for offset in case.offsets)
    params = (ctypes.c_void_p * len(case.offsets))(*addresses)
    config = driver.CUlaunchConfig()
    config.gridDimX, config.gridDimY, config.gridDimZ = GRID, 1, 1
    config.blockDimX, config.blockDimY, config.blockDimZ = BLOCK, 1, 1
    loop, name = loops.plain, b"cuLaunchKernel"
    if case.attribute:
        attribute, ids = driver.CUlaunchAttribute(), driver.CUlaunchAttributeID
        attribute.id = getattr(ids, f"CU_LAUNCH_ATTRIBUTE_{case.attribute}")
        size = attribute.value.clusterDim  # In this union, `x` also sets a flag.
        size.x, size.y, size.z = case.cluster or 1, 1, 1
        config.attrs, config.numAttrs = [attribute], 1
        loop, name = loops.extended, b"cuLaunchKernelEx"
    members = getattr(case.kernel, "members", [case.kernel])
    (kernel,) = (each for each in members if each.params[0].ctype != "Wide")
    launch = int(driver.cuGetProcAddress(name, 12000, 0)[1])
    pointers = [*map(ctypes.c_void_p, (launch, config.getPtr(), kernel.handle()))]
    # The default argument keeps alive the memory that the pointers lead to.
    return lambda kept=(data, config): loop(*pointers, params, BURST)


def plan_as_for_older_releases(kernel: Any, *arrays: Any) -> None:
    """Make a kernel's plan as it would be with torch before 2.10, or CuPy before 14.

    Those releases export no C interface for their arrays and streams.
    """
    library = library_of(type(arrays[0]))
    dtype, stream, _, last = library.native_helpers(arrays[0])
    with mock.patch.object(
        library, "native_helpers", lambda _: (dtype, stream, None, last)
    ):
        kernel[GRID, BLOCK](N, 2.0, *arrays)  # The first launch makes the plan.


def main(folder: Path) -> None:
    loops, module = c_loops(folder), cudagen.compile(SOURCE)
    x, y = torch.ones(N, device="cuda"), torch.zeros(N, device="cuda")
    cx, cy = map(cupy.from_dlpack, (x, y))
    names = {"n": N, "x": x, "y": y, "cx": cx, "cy": cy}
    names |= {
        "args": module.Args(n=N, a=2.0, x=x, y=y),
        "map": cudagen.tensor_map(x, 32),
    }
    names |= {"sx": cudagen.strided(x), "ry": cudagen.raw(y), "cudagen": cudagen}
    plan_as_for_older_releases(module.older, x, y)
    plan_as_for_older_releases(module.older, cx, cy)

    usual = "launch(n, 2.0, x, y)"
    cases = {
        "Keywords": Case(module.plain, "launch(n=n, a=2.0, x=x, y=y)"),
        "A family that takes a struct of pointers": Case(
            module.family, "launch(args)", (0,)
        ),
        "`strided` and `raw`": Case(module.plain, "launch(n, 2.0, sx, ry)"),
        "Two mdspans": Case(module.spans, "launch(2.0, x, y)", (0, 8, 24)),
        "A tensor map": Case(module.mapped, "launch(map, y)", (0, 128)),
        "Clusters": Case(module.plain, usual, cluster=2, attribute="CLUSTER_DIMENSION"),
        "Cooperative": Case(module.together, usual, attribute="COOPERATIVE"),
        "`strided` and `raw`, made in the loop": Case(
            module.plain, "launch(n, 2.0, cudagen.strided(x), cudagen.raw(y))"
        ),
        "Tensors, read as before torch 2.10": Case(module.older, usual),
        "Arrays, read as in CuPy 13": Case(module.older, "launch(n, 2.0, cx, cy)"),
    }
    contenders = {}
    for name, case in cases.items():
        launch = case.kernel.configure(GRID, BLOCK, cluster=case.cluster)
        contenders[name] = timing.looped(case.call, launch=launch, **names)
        contenders[f"{name} in C"] = in_c(loops, case, names)
    for name, burst in contenders.items():
        y.zero_()
        burst()
        if not (y == 2 * BURST).all():
            sys.exit(f"{name} computed a wrong result")

    medians = timing.microseconds(contenders)
    print(f"{torch.cuda.get_device_name()}, Python {sys.version.split()[0]}")
    for name in cases:
        ours, loop = medians[name], medians[f"{name} in C"]
        print(f"| {name} | {ours:.2f} | {loop:.2f} | {ours / loop:.2f} |")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
