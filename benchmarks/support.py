"""What the benchmarks share."""

import sys

from cudagen.generator.cuda.installations import find_toolkit
from cudagen.generator.cuda.toolkit import Toolkit
from cudagen.generator.project.settings import Settings


def toolkit() -> Toolkit:
    """The one that cudagen will use, so that its peers use it too."""
    return find_toolkit(Settings())


def cudagen_command(*arguments: object) -> list[str]:
    return [sys.executable, "-m", "cudagen", "--quiet", *map(str, arguments)]


def small_kernels(count: int, prefix: str = "k") -> str:
    return "".join(f"""
/// y = a * x + {index}
extern "C" __global__ void {prefix}{index}(int n, float a, const float* x, float* y) {{
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + {index};
}}
""" for index in range(count))


def long_kernels(count: int, prefix: str = "k") -> str:
    """Each is about 10 KB of PTX, as an unrolled filter is."""
    return "".join(f"""
/// A filter of 120 taps, plus {index}
extern "C" __global__ void {prefix}{index}(int n, const float* x, float* y) {{
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  float sum = {index};
#pragma unroll
  for (int tap = 1; tap <= 120; tap++) sum += x[i + tap] * (1.0f / tap);
  if (i < n) y[i] = sum;
}}
""" for index in range(count))
