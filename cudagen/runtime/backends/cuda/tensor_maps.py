"""Has the driver encode a `CUtensorMap`, whose 128 bytes are not documented."""

import ctypes
from functools import lru_cache

from ...arrays.dtypes import item_size
from ...arrays.tiling import ALIGNMENT, DATA_TYPES, Tiling
from ...errors import CudaError
from ...schema.contracts import TENSOR_MAP_BYTES
from . import device as devices
from .driver import check


@lru_cache(maxsize=1024)  # Allocators give the same addresses again and again.
def encoded(device: int, dtype: str, address: int, numbers: tuple[int, ...]) -> bytes:
    """Return the bytes of a tensor map, from the `numbers` of a valid `Tiling`."""
    _, shape, strides, box, steps, *options = Tiling.of_numbers(dtype, numbers)
    swizzle, l2_promotion, nan_fill = options
    gpu, size = devices.get(device), item_size(dtype)
    if gpu.capability < 90:
        raise CudaError(f"a tensor map needs compute capability 9.0, but got {gpu}")
    name = dtype.upper() if dtype in DATA_TYPES else f"UINT{8 * size}"
    # The driver checks the stride of a one-element axis too, so give that a valid one.
    pairs = zip(shape[:-1], strides, strict=False)
    between = [stride * size if n > 1 else ALIGNMENT for n, stride in pairs]
    with gpu.current() as cuda:
        result = cuda.cuTensorMapEncodeTiled(
            getattr(cuda.CUtensorMapDataType, f"CU_TENSOR_MAP_DATA_TYPE_{name}"),
            len(shape),
            address,
            list(map(cuda.cuuint64_t, reversed(shape))),
            list(map(cuda.cuuint64_t, reversed(between or [0]))),
            list(map(cuda.cuuint32_t, reversed(box))),
            list(map(cuda.cuuint32_t, reversed(steps))),
            cuda.CUtensorMapInterleave(0),
            cuda.CUtensorMapSwizzle((0, 32, 64, 128).index(swizzle)),
            cuda.CUtensorMapL2promotion((0, 64, 128, 256).index(l2_promotion)),
            cuda.CUtensorMapFloatOOBfill(int(bool(nan_fill))),
        )
    made = check(result, f"making a tensor map with the box {tuple(box)} of {dtype}")
    return ctypes.string_at(made.getPtr(), TENSOR_MAP_BYTES)
