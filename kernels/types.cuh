// The element types, and the types in which their arithmetic is done.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include <cstdint>
#include <tuple>
#include <type_traits>

using bf16 = __nv_bfloat16;

template <class T>
constexpr bool is_narrow = std::is_same_v<T, half> || std::is_same_v<T, bf16>;

// half and bf16 are for storage: they are computed on as float, and rounded once.
template <class T>
using Wide = std::conditional_t<is_narrow<T>, float, T>;

// The unsigned type of so many bytes.
template <int BYTES>
using Bits = std::tuple_element_t<
    (BYTES > 1) + (BYTES > 2) + (BYTES > 4) + (BYTES > 8),
    std::tuple<uint8_t, uint16_t, uint32_t, unsigned long long, uint4>>;

template <class To, class From>
__device__ To bit_cast(const From& from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof(To));
  return to;
}

// Each calls EACH(T, name) for its types. They instantiate the families that have too
// many members to list in pyproject.toml.
#define FLOATS(EACH, name) \
  EACH(half, name) EACH(bf16, name) EACH(float, name) EACH(double, name)
#define NUMBERS(EACH, name) FLOATS(EACH, name) EACH(int32_t, name) EACH(int64_t, name)
#define ALL_TYPES(EACH, name) \
  NUMBERS(EACH, name) EACH(int8_t, name) EACH(uint8_t, name) EACH(bool, name)

// Unlike fmin and fmax, these pass a NaN on.
template <class T>
__device__ T lesser(T a, T b) {
  return a < b || a != a ? a : b;
}

template <class T>
__device__ T greater(T a, T b) {
  return a > b || a != a ? a : b;
}
