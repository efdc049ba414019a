"""Compares two arrays on the GPU, whatever their dtypes, with no array library."""

import struct
from types import ModuleType
from typing import NamedTuple

from ...runtime.arrays.dtypes import item_size
from .memory import Buffer

SOURCE = """
// An array of any dtype, with `size` bytes to an element. `mantissa` is the number of
// fraction bits of a float, 0 for an unsigned integer, and -1 for a signed one.
struct Numbers { unsigned long long address; int size, mantissa; };
struct Found {
  double log_sum, log_count;
  unsigned long long mismatches, first;
  double actual, expected;
};

__device__ unsigned long long bits_at(Numbers array, size_t i) {
  if (array.size == 8) return ((const unsigned long long*)array.address)[i];
  if (array.size == 4) return ((const unsigned*)array.address)[i];
  if (array.size == 2) return ((const unsigned short*)array.address)[i];
  return ((const unsigned char*)array.address)[i];
}

__device__ double value_at(Numbers array, size_t i) {
  const int width = 8 * array.size, m = array.mantissa;
  const unsigned long long bits = bits_at(array, i);
  if (m == 0) return bits;
  if (m < 0) return (long long)(bits << (64 - width)) >> (64 - width);
  if (width == 64) return ((const double*)array.address)[i];
  if (width == 32) return ((const float*)array.address)[i];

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

// For the geometric mean. It skips zeros, and the huge values that masks are made of.
__global__ void sum_logs(size_t n, Numbers array, Found* found) {
  double sum = 0, count = 0;
  GRID_STRIDE(i, n) {
    const double magnitude = fabs(value_at(array, i));
    if (magnitude > 0 && magnitude < 1e30) {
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
_BLOCK, _MOST_BLOCKS = 256, 512


class _Found(NamedTuple):
    """The kernels' `Found`, with the values that it starts from."""

    log_sum: float = 0
    log_count: float = 0
    mismatches: int = 0
    first: int = 2**64 - 1
    actual: float = 0
    expected: float = 0


_FOUND_LAYOUT = struct.Struct("<ddQQdd")


class _Float(NamedTuple):
    mantissa_bits: int
    default_rtol: float


_FLOATS = {
    "float64": _Float(52, 1e-9),
    "float32": _Float(23, 1e-4),
    "float16": _Float(10, 4e-3),
    "bfloat16": _Float(7, 2e-2),
    "float8_e4m3fn": _Float(3, 0.13),
    "float8_e5m2": _Float(2, 0.26),
}
_COMPLEX_PARTS = {"complex64": "float32", "complex128": "float64"}


class Comparison:
    """Compares one result with its expected values, as often as it is asked."""

    def __init__(
        self,
        kernels: ModuleType,
        actual: tuple[int, str | None],
        expected: tuple[int, str | None],
        size: int,
        rtol: float | None,
        atol: float | None,
    ) -> None:
        """Settle the tolerances. Integers get none.

        Args:
            kernels: The module that was compiled from `SOURCE`.
            actual: The address and dtype of the result.
            expected: The address and dtype of the right values.
            size: The size of the result, in bytes.
            rtol: The relative tolerance. Its default depends on the dtype.
            atol: The absolute tolerance. Its default is `rtol` times the geometric mean
                of the expected magnitudes: a sum that ends near zero is as inexact as
                its neighbours, and an outlier hardly moves that mean.
        """
        self._kernels, self._found = kernels, Buffer(_FOUND_LAYOUT.size)
        self._actual, self._expected = self._numbers(*actual), self._numbers(*expected)
        dtype = _compared_as(actual[1])
        self._count = size // item_size(dtype)
        self._rtol = self._atol = 0.0
        if dtype in _FLOATS:
            self._rtol = _FLOATS[dtype].default_rtol if rtol is None else rtol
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
        found = self._reduce("sum_logs", self._expected)
        return 2.0 ** (found.log_sum / found.log_count) if found.log_count else 0.0

    def _numbers(self, address: int, dtype: str | None) -> object:
        dtype = _compared_as(dtype)
        if dtype in _FLOATS:
            mantissa = _FLOATS[dtype].mantissa_bits
        else:
            mantissa = -1 if dtype.startswith("int") else 0
        size = item_size(dtype)
        return self._kernels.Numbers(address=address, size=size, mantissa=mantissa)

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
    if dtype in _FLOATS or dtype.startswith(("int", "uint")):
        return dtype
    return _COMPLEX_PARTS.get(dtype, "uint8")
