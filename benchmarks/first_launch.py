"""The time from import to the first result, for a module of 120 kernels.

    python benchmarks/first_launch.py

Needs a GPU, nvcc, CuPy and cuda.core. Each sample is a fresh process, timed after it
has made its context and arrays. Bytecode is cached, and the driver's cache is off.
"""

import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from support import cudagen_command, small_kernels, toolkit

KERNELS, SAMPLES = 120, 9

HARNESS = """
import ctypes, time
import cupy, numpy as np
from cuda.bindings import driver
x, y = cupy.asarray(np.ones(32, "f")), cupy.asarray(np.zeros(32, "f"))
source = open("many.cu").read()
start = time.perf_counter()
{}
result = y.get()[0]
print(time.perf_counter() - start)
assert result == 9
"""
OURS = """
from package import many
many.k7[1, 32](32, 2.0, x, y)
"""
CUPY = """
kernel = cupy.RawModule(code=source).get_function("k7")
kernel((1,), (32,), (np.int32(32), np.float32(2), x, y))
"""
CONTENDERS = {
    "bare cubin": """
_, module = driver.cuModuleLoadData(open("many.cubin", "rb").read())
_, function = driver.cuModuleGetFunction(module, b"k7")
types = ctypes.c_int, ctypes.c_float, ctypes.c_void_p, ctypes.c_void_p
args = (32, 2.0, x.data.ptr, y.data.ptr), types
driver.cuLaunchKernel(function, 1, 1, 1, 32, 1, 1, 0, 0, args, 0)
""",
    "cudagen": OURS,
    "cudagen, launching twice": OURS + "many.k7[1, 32](32, 2.0, x, y)",
    "CuPy, its cache warm": CUPY,
    "CuPy, its cache cold": CUPY.replace("code=source", 'code=f"{source}//{start}"'),
    "cuda.core": """
from cuda import core
device = core.Device()
device.set_current()
program = core.Program(source, "c++", core.ProgramOptions(arch=f"sm_{device.arch}"))
kernel = program.compile("cubin").get_kernel("k7")
args = np.int32(32), np.float32(2), x.data.ptr, y.data.ptr
core.launch(device.default_stream, core.LaunchConfig(grid=1, block=32), kernel, *args)
""",
}


def sample(folder: str, body: str) -> float:
    """Run a contender in a new process, and return its milliseconds."""
    variables = {"CUDA_CACHE_DISABLE": "1", "PYTHONDONTWRITEBYTECODE": ""}
    printed = subprocess.check_output(
        [sys.executable, "-c", HARNESS.format(body)],
        cwd=folder,
        env=os.environ | variables | {"CUPY_CACHE_DIR": folder},
    )
    return float(printed) * 1e3


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "many.cu").write_text(small_kernels(KERNELS))
        subprocess.run(
            cudagen_command("many.cu", "-o", "package"), cwd=folder, check=True
        )
        assemble = [str(toolkit().program), "-cubin", "-arch=native", "many.cu"]
        subprocess.run(assemble, cwd=folder, check=True)
        # The first round only fills the caches.
        rounds = [
            [sample(folder, body) for body in CONTENDERS.values()]
            for _ in range(1 + SAMPLES)
        ]
    medians = [statistics.median(times) for times in zip(*rounds[1:], strict=True)]
    for name, median in zip(CONTENDERS, medians, strict=True):
        print(f"{name:26}{median:8.1f} ms{median - medians[0]:+9.1f} ms")


if __name__ == "__main__":
    main()
