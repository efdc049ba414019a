import os
from types import SimpleNamespace

import numpy as np
import pytest
from support import fake_driver, host_gpu
from support.fake_arrays import CupyArray
from support.trees import REPOSITORY

from cudagen.tools.tune import race

SOURCE = """
/// @call x[n] -> y[n]
/// @tune WAY in (0, 1, 2, 3, 4, 5, 6, 7), BLOCK in (8, 32, 2048)
/// @require BLOCK == 32 or WAY == 0
/// @grid cdiv(n, BLOCK * (1 + WAY))
/// @block BLOCK
template <class T, int WAY> __global__ void twice(int n, const T* x, T* y) {
  static_assert(WAY != 2, "not this way");
  if (WAY == 3) __trap();
  for (volatile bool hangs = WAY == 4; hangs;) {}
  if (WAY == 5) ((T*)x)[0] = -5;
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n + (WAY == 6); i += gridDim.x * blockDim.x)
    if (WAY != 7 || i != 9) y[i] = 2 * x[i];
}

__device__ float gain = 1;
struct Shift { const float* by; float more; };

/// @call x[n], shift -> total[] = 0
/// @tune BLOCK in (4, 64)
/// @grid cdiv(n, BLOCK)
/// @block BLOCK
__global__ void in_place(int n, float* x, Shift shift, double* total) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) atomicAdd(total, double(x[i] = gain * x[i] + shift.by[i] + shift.more));
}

/// @call x[n] -> y[n]
/// @tune BLOCK in (4, 64)
/// @grid cdiv(n, BLOCK)
/// @block BLOCK
__global__ void nearly(int n, const float* x, float* y) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = x[i] + (blockDim.x == 64 ? 0.01f : 0);
}

/// @call x[n] -> y[n]
/// @scratch slope[n], spare[n * (3 - way % 2)]
/// @tune way in (0, 1, 2)
/// @grid cdiv(n, 8 + 8 * way)
/// @block 8
/// @backward slopes
__global__ void square(int n, const float* x, float* y, float* slope, float* spare, int way) {
  for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
    if (way != 1) slope[i] = 2 * x[i];
    if (way != 2) spare[i] = x[i];
    y[i] = x[i] * spare[i];
  }
}

/// @call dy[n], slope[n] -> dx[n]
/// @threads n
__global__ void slopes(int n, const float* dy, const float* slope, float* dx) {}
"""


@pytest.fixture(scope="session")
def host_build(tmp_path_factory):
    folder = tmp_path_factory.mktemp("host")
    (folder / "sitecustomize.py").write_text(host_gpu.SITE)
    return SimpleNamespace(folder=folder, source=SOURCE)


@pytest.fixture
def host(host_build, here, libraries, monkeypatch):
    """Make this process and the tuning worker run kernels in the emulator."""
    paths = host_build.folder, REPOSITORY / "tests", REPOSITORY
    monkeypatch.setenv("PYTHONPATH", ":".join(map(str, paths)), prepend=os.pathsep)
    monkeypatch.setattr(race, "_WARM_UP_SECONDS", 0)
    yield host_gpu.install()
    fake_driver.uninstall()


class Resident(CupyArray):
    def __init__(self, values, dtype="float32"):
        super().__init__(np.array(values, dtype))
        self.address = self.like.ctypes.data

    def copy(self, order):
        return Resident(self.like, self.dtype)


@pytest.fixture
def resident():
    """Return a class of fake GPU arrays, whose memory `host_gpu` can reach."""
    return Resident
