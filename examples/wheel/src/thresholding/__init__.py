"""A package that ships a CUDA kernel in a pure-Python wheel."""

import math
from typing import Any

from ._kernels.threshold import threshold as _kernel


def threshold(values: Any, level: float) -> None:
    """Zero the values below `level`, in a float32 array from torch, CuPy or Numba."""
    n = math.prod(values.shape)
    _kernel.forall(n)(n, level, values)
