"""Compares two arrays on the GPU, whatever their dtypes, with no array library."""

import struct
from math import prod
from types import ModuleType
from typing import NamedTuple

from ...runtime.arrays.array import Array
from ...runtime.arrays.dtypes import item_size
from ..harness.tolerances import DEFAULT_RTOL, mask_level
from ..sandbox.memory import Buffer

SOURCE = """
// An array of any dtype, with `size` bytes to an element. `mantissa` is the number of
// fraction bits of a float, 0 for an unsigned integer, and -1 for a signed one.
// It is contiguous if `rank` is 0. Otherwise its innermost axis comes first.
struct Numbers {
  unsigned long long address;
  int size, mantissa, rank;
  long long shape[16], strides[16];
};
struct Found {
  double log_sum, log_count;
  unsigned long long mismatches, first;
  double actual, expected, largest;
};

__device__ unsigned long long bits_at(const Numbers& array, size_t i) {
  long long at = array.rank ? 0 : i;
  for (int axis = 0; axis < array.rank; i /= array.shape[axis++])
    at += (long long)(i % array.shape[axis]) * array.strides[axis];
  if (array.size == 8) return ((const unsigned long long*)array.address)[at];
  if (array.size == 4) return ((const unsigned*)array.address)[at];
  if (array.size == 2) return ((const unsigned short*)array.address)[at];
  return ((const unsigned char*)array.address)[at];
}

__device__ double value_at(const Numbers& array, size_t i) {
  const int width = 8 * array.size, m = array.mantissa;
  const unsigned long long bits = bits_at(array, i);
  if (m == 0) return bits;
  if (m < 0) return (long long)(bits << (64 - width)) >> (64 - width);
  if (width == 64) return __longlong_as_double(bits);
  if (width == 32) return __uint_as_float(bits);

  // Narrow floats are decoded by hand, so that no header is needed.
  const int max_exponent = (1 << (width - 1 - m)) - 1, bias = max_exponent / 2;
  const int exponent = (bits >> m) & max_exponent, fraction = bits & ((1 << m) - 1);
  const int sign = bits >> (width - 1) ? -1 : 1;
  const bool is_e4m3 = m == 3;  // That format has no infinity, and only one NaN.
  if (exponent == max_exponent && (!is_e4m3 || fraction == 7))
    return fraction ? nan("") : sign * ldexp(1.0, 2000);  // It overflows to infinity.
  const int significand = exponent ? (1 << m) + fraction : 2 * fraction;
  return sign * ldexp(double(significand), exponent - bias - m);
}

#define GRID_STRIDE(i, n) \\
  for (size_t i = blockIdx.x * 256 + threadIdx.x; i < n; i += gridDim.x * 256)

__global__ void find_largest(size_t n, Numbers array, Found* found) {
  double largest = 0;
  GRID_STRIDE(i, n) {
    const double magnitude = fabs(value_at(array, i));
    if (isfinite(magnitude)) largest = fmax(largest, magnitude);
  }
  // Doubles that are not negative have the same order as their bits.
  atomicMax((long long*)&found->largest, __double_as_longlong(largest));
}

// For the geometric mean. It skips zeros, and masks.
__global__ void sum_logs(size_t n, Numbers array, double mask_level, Found* found) {
  double sum = 0, count = 0;
  GRID_STRIDE(i, n) {
    const double magnitude = fabs(value_at(array, i));
    if (magnitude > 0 && magnitude < mask_level) {
      sum += log2(magnitude);
      count++;
    }
  }
  if (count == 0) return;
  atomicAdd(&found->log_sum, sum);
  atomicAdd(&found->log_count, count);
}

__global__ void count_mismatches(size_t n, Numbers actual, Numbers expected,
                                 double rtol, double atol, Found* found) {
  const bool same_type =
      actual.size == expected.size && actual.mantissa == expected.mantissa;
  // Two 64-bit integers may differ, and yet convert to the same double.
  const bool bits_decide = same_type && actual.mantissa <= 0;
  unsigned long long mismatches = 0, first = 0;
  GRID_STRIDE(i, n) {
    if (same_type && bits_at(actual, i) == bits_at(expected, i)) continue;
    const double a = value_at(actual, i), b = value_at(expected, i);
    const bool both_nan = a != a && b != b, is_finite = b - b == 0;
    const bool is_close = is_finite && fabs(a - b) <= atol + rtol * fabs(b);
    if (!bits_decide && (a == b || both_nan || is_close)) continue;
    if (mismatches == 0) first = i;
    mismatches++;
  }
  if (mismatches == 0) return;
  atomicAdd(&found->mismatches, mismatches);
  atomicMin(&found->first, first);
}

__global__ void read_first_mismatch(Numbers actual, Numbers expected, Found* found) {
  found->actual = value_at(actual, found->first);
  found->expected = value_at(expected, found->first);
}
"""
_BLOCK, _MOST_BLOCKS, _MOST_AXES = 256, 512, 16


class _Found(NamedTuple):
    """The kernels' `Found`, with the values that it starts from."""

    log_sum: float = 0
    log_count: float = 0
    mismatches: int = 0
    first: int = 2**64 - 1
    actual: float = 0
    expected: float = 0
    largest: float = 0


_FOUND_LAYOUT = struct.Struct("<ddQQddd")


_MANTISSA_BITS = {
    "float64": 52,
    "float32": 23,
    "float16": 10,
    "bfloat16": 7,
    "float8_e4m3fn": 3,
    "float8_e5m2": 2,
}
_COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64"}


class Comparison:
    """Compares one result with its expected values. It can be reused after each run."""

    def __init__(
        self,
        kernels: ModuleType,
        actual: Array,
        expected: Array,
        rtol: float | None,
        atol: float | None,
    ) -> None:
        """Choose the tolerances. Integers must match exactly.

        Args:
            kernels: The module that was compiled from `SOURCE`.
            actual: The result.
            expected: The expected values, in the same shape.
            rtol: The relative tolerance. Its default depends on the dtype.
            atol: The absolute tolerance. Its default is `rtol` times the geometric mean
                of the expected magnitudes. A sum that ends near zero has as large an
                error as its neighbours, so `rtol` alone would be too strict for it. An
                outlier hardly moves a geometric mean.
        """
        self._kernels, self._found = kernels, Buffer(_FOUND_LAYOUT.size)
        self._actual, self._expected = self._numbers(actual), self._numbers(expected)
        dtype = _compared_as(actual.dtype)
        self._count = prod(actual.shape) * _parts_of(actual.dtype)
        self._rtol = self._atol = 0.0
        if dtype in _MANTISSA_BITS:
            self._rtol = DEFAULT_RTOL[dtype] if rtol is None else rtol
            self._atol = self._rtol * self._mean_magnitude() if atol is None else atol

    def difference(self) -> str | None:
        """Describe how the result now differs, or return None if it is right."""
        arrays = self._actual, self._expected
        found = self._reduce("count_mismatches", *arrays, self._rtol, self._atol)
        if not found.mismatches:
            return None
        self._kernels.read_first_mismatch[1, 1](*arrays, self._found.pointer)
        found = self._read_found()
        return (
            f"differs in {found.mismatches} of {self._count} numbers; number "
            f"{found.first} is {found.actual:.7g}, but should be {found.expected:.7g}"
        )

    def _mean_magnitude(self) -> float:
        largest = self._reduce("find_largest", self._expected).largest
        found = self._reduce("sum_logs", self._expected, mask_level(largest))
        return 2.0 ** (found.log_sum / found.log_count) if found.log_count else 0.0

    def _numbers(self, array: Array) -> object:
        dtype, parts = _compared_as(array.dtype), _parts_of(array.dtype)
        axes = []
        if array.strides:
            pairs = zip(array.shape[::-1], array.strides[::-1], strict=True)
            axes = [(parts, 1), *((n, parts * step) for n, step in pairs if n > 1)]
        shape, strides = zip(*axes, *[(1, 0)] * (_MOST_AXES - len(axes)), strict=True)
        return self._kernels.Numbers(
            address=array.address,
            size=item_size(dtype),
            mantissa=_MANTISSA_BITS.get(dtype, -1 if dtype.startswith("int") else 0),
            rank=len(axes),
            shape=shape,
            strides=strides,
        )

    def _reduce(self, kernel: str, *args: object) -> _Found:
        self._found.write(_FOUND_LAYOUT.pack(*_Found()))
        grid = min(self._count // _BLOCK + 1, _MOST_BLOCKS)
        launch = getattr(self._kernels, kernel)[grid, _BLOCK]
        launch(self._count, *args, self._found.pointer)
        return self._read_found()

    def _read_found(self) -> _Found:
        return _Found(*_FOUND_LAYOUT.unpack(self._found.read()))


def _compared_as(dtype: str | None) -> str:
    """Return the dtype to compare: a complex number's part, or a record's byte."""
    dtype = dtype or ""
    if dtype in _MANTISSA_BITS or dtype.startswith(("int", "uint")):
        return dtype
    return _COMPLEX_PARTS.get(dtype, "uint8")


def _parts_of(dtype: str | None) -> int:
    """Return how many numbers are compared for each element."""
    return item_size(dtype or "uint8") // item_size(_compared_as(dtype))
