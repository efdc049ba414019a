"""The toolkit, the command line and the synthetic kernels that benchmarks share."""

import subprocess
import sys
from pathlib import Path
from typing import Any

from cudagen.generator.cuda.installations import find_toolkit
from cudagen.generator.cuda.toolkit import Toolkit
from cudagen.generator.project.settings import Settings
from cudagen.runtime import native


def toolkit() -> Toolkit:
    """Return the toolkit that cudagen would pick, so that its peers can use it too."""
    return find_toolkit(Settings())


def cudagen_command(*arguments: object) -> list[str]:
    """Return the command that runs cudagen quietly, in this Python."""
    return [sys.executable, "-m", "cudagen", "--quiet", *map(str, arguments)]


def with_and_without_extension(folder: Path) -> tuple[Any, Any]:
    """Generate and import a folder's package, and a standalone one, which has no C."""
    if not native.extension:
        sys.exit("the C extension is not built")
    for name, flags in ("fast", []), ("pure", ["--standalone"]):
        subprocess.run(cudagen_command(folder, "-o", folder / name, *flags), check=True)
    sys.path.insert(0, str(folder))
    return __import__("fast"), __import__("pure")


def small_kernels(count: int, prefix: str = "k") -> str:
    """Return the source of `count` distinct one-line kernels."""
    return "".join(f"""
/// y = a * x + {index}
extern "C" __global__ void {prefix}{index}(int n, float a, const float* x, float* y) {{
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + {index};
}}
""" for index in range(count))


def long_kernels(count: int, prefix: str = "k") -> str:
    """Return the source of `count` unrolled filters, of about 10 KB of PTX each."""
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
