"""Host time of one four-argument launch, beside a C loop and other Python libraries.

    python benchmarks/launch.py

Needs a GPU, nvcc, torch, CuPy, Triton, cuda.core and apache-tvm-ffi.
"""

import ctypes
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import Any

import cupy
import numpy as np
import timing
import torch
import triton
import triton.language as tl
from cuda import core
from cuda.bindings import driver
from support import cudagen_command, toolkit
from timing import BURST, Burst

N, GRID, BLOCK = 1024, 4, 256

SAXPY = """
extern "C" __global__ void saxpy(int n, float a, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] += a * x[i];
}
"""
C_LOOP = """
typedef int Launch(void*, int, int, int, int, int, int, int, void*, void**, void**);
void burst(Launch* launch, void* function, int count, int n, void* x, void* y) {
  float a = 2;
  void* params[] = {&n, &a, &x, &y};
  while (count--) launch(function, n / 256, 1, 1, 256, 1, 1, 0, 0, params, 0);
}
"""
TVM_WRAPPER = """
void run(int n, float a, tvm::ffi::TensorView x, tvm::ffi::TensorView y) {
  auto stream = (cudaStream_t)TVMFFIEnvGetStream(kDLCUDA, x.device().device_id);
  saxpy<<<n / 256, 256, 0, stream>>>(n, a, (float*)x.data_ptr(), (float*)y.data_ptr());
}
"""


@triton.jit
def triton_saxpy(n, a, x, y, block: tl.constexpr):  # type: ignore[no-untyped-def]
    i = tl.program_id(0) * block + tl.arange(0, block)
    total = tl.load(y + i, i < n) + a * tl.load(x + i, i < n)
    tl.store(y + i, total, i < n)


looped = partial(timing.looped, n=N, grid=GRID, block=BLOCK, np=np, core=core)


def ours(
    folder: Path, tensors: dict[str, Any], arrays: dict[str, Any]
) -> dict[str, Burst]:
    (folder / "blas.cu").write_text(SAXPY)
    command = cudagen_command(folder / "blas.cu", "-o", folder / "fast")
    subprocess.run(command, check=True)
    sys.path.insert(0, str(folder))
    fast = __import__("fast").blas.saxpy
    if "native" not in type(fast[1, 1]).__module__:
        sys.exit("the C extension is not built")
    configured = "launch(n, 2.0, x, y)"
    return {
        "cudagen, configured, torch": looped(
            configured, launch=fast[GRID, BLOCK], **tensors
        ),
        "cudagen, k[grid, block], torch": looped(
            "k[grid, block](n, 2.0, x, y)", k=fast, **tensors
        ),
        "cudagen, k.forall(n), torch": looped(
            "k.forall(n)(n, 2.0, x, y)", k=fast, **tensors
        ),
        "cudagen, configured, CuPy": looped(
            configured, launch=fast[GRID, BLOCK], **arrays
        ),
    }


def peers(
    folder: Path, tensors: dict[str, Any], arrays: dict[str, Any]
) -> dict[str, Burst]:
    import tvm_ffi.cpp

    raw = cupy.RawKernel(SAXPY, "saxpy")
    (folder / "loop.c").write_text(C_LOOP)
    subprocess.run(
        ["cc", "-O2", "-shared", "-fPIC", "loop.c", "-o", "loop.so"],
        cwd=folder,
        check=True,
    )
    loop = ctypes.CDLL(str(folder / "loop.so")).burst
    launch = driver.cuGetProcAddress(b"cuLaunchKernel", 12000, 0)[1]
    addresses = [tensors[name].data_ptr() for name in "xy"]
    entry, function, x, y = map(
        ctypes.c_void_p, (int(launch), raw.kernel.ptr, *addresses)
    )

    device = core.Device()
    device.set_current()
    options = core.ProgramOptions(arch=f"sm_{device.arch}")
    kernel = core.Program(SAXPY, "c++", options).compile("cubin").get_kernel("saxpy")
    core_names = {"kernel": kernel, "stream": device.default_stream}
    scalars = np.int32(N), np.float32(2)

    os.environ.setdefault("CUDA_HOME", str(toolkit().root))
    wrapped = tvm_ffi.cpp.load_inline(
        "saxpy", cuda_sources=SAXPY + TVM_WRAPPER, functions="run"
    )
    compiled = triton_saxpy[(GRID,)](N, 2.0, *tensors.values(), BLOCK)
    return {
        "C loop": lambda: loop(entry, function, BURST, N, x, y),
        "tvm-ffi, torch": looped("run(n, 2.0, x, y)", run=wrapped.run, **tensors),
        "cuda.core, all prebuilt": looped(
            "launch(stream, config, kernel, *args)",
            launch=core.launch,
            config=core.LaunchConfig(grid=GRID, block=BLOCK),
            args=(*scalars, *addresses),
            **core_names,
        ),
        "cuda.core, as usually written": looped(
            "core.launch(stream, core.LaunchConfig(grid=grid, block=block), kernel, "
            "np.int32(n), np.float32(2), x.data_ptr(), y.data_ptr())",
            **core_names,
            **tensors,
        ),
        "CuPy RawKernel, all prebuilt": looped(
            "raw(*args)",
            raw=raw,
            args=((GRID,), (BLOCK,), (*scalars, *arrays.values())),
        ),
        "CuPy RawKernel, as usually written": looped(
            "raw((grid,), (block,), (np.int32(n), np.float32(2), x, y))",
            raw=raw,
            **arrays,
        ),
        "Triton, compiled kernel": looped(
            "run(n, 2.0, x, y, block)", run=compiled[(GRID, 1, 1)], **tensors
        ),
        "Triton, as usually written": looped(
            "k[(grid,)](n, 2.0, x, y, block)", k=triton_saxpy, **tensors
        ),
    }


def main(folder: Path) -> None:
    tensors = {"x": torch.ones(N, device="cuda"), "y": torch.zeros(N, device="cuda")}
    arrays = {name: cupy.from_dlpack(tensor) for name, tensor in tensors.items()}
    contenders = peers(folder, tensors, arrays) | ours(folder, tensors, arrays)
    for name, burst in contenders.items():
        tensors["y"].zero_()
        burst()
        if not (tensors["y"] == 2 * BURST).all():
            sys.exit(f"{name} computed a wrong result")

    medians = timing.microseconds(contenders)
    print(f"{torch.cuda.get_device_name()}, Python {sys.version.split()[0]}")
    for name, median in sorted(medians.items(), key=lambda item: item[1]):
        print(f"{name:36}{median:7.2f} us{median / medians['C loop']:7.2f} x C")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(scratch))
