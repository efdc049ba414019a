// Packs: neighbouring elements that move to or from memory in one instruction.
//
// Kernels are written once, for packs of N. N = 1 takes what lies outside whole packs.
// An operand is an array, or a scalar that stands for an array filled with it.
#pragma once

#include <initializer_list>

#include "types.cuh"

template <class T, int N>
struct Pack {
  T at[N];

  __device__ Wide<T> widened(int j) const { return at[j]; }
};

// A pack as memory has it. Narrow elements that were held apart would be shuffled
// between registers at every branch.
template <class T, int N>
struct Stored {
  Bits<sizeof(T) * N> bits;

  __device__ Pack<T, N> unpacked() const { return bit_cast<Pack<T, N>>(bits); }

  __device__ Wide<T> widened(int j) const {
    if constexpr (std::is_same_v<T, bf16> && N > 1) {
      const unsigned pair = bit_cast<Pack<unsigned, N / 2>>(bits).at[j / 2];
      return __uint_as_float(j % 2 ? pair & 0xffff0000 : pair << 16);
    } else {
      return unpacked().widened(j);
    }
  }
};

template <class Operand>
using Element = std::remove_const_t<std::remove_pointer_t<Operand>>;

// The N at which the widest array takes 16 bytes, the most that one access moves.
template <class... Operands>
__host__ __device__ constexpr int pack_size() {
  size_t widest = 1;
  for (size_t size : {std::is_pointer_v<Operands> ? sizeof(Element<Operands>) : 1 ...})
    widest = size > widest ? size : widest;
  return 16 / widest;
}

// x + start, in global memory. The compiler would work the sum out again at each access.
template <class T>
__device__ T* advanced(T* x, int64_t start) {
  x += start;
  asm("" : "+l"(x));
  __builtin_assume(__isGlobal(x));
  return x;
}

// Whether every array starts on the boundary of a pack.
template <int N, class... Operands>
__device__ bool aligned(Operands... operands) {
  auto excess = [](auto x) -> unsigned {
    if constexpr (std::is_pointer_v<decltype(x)>)
      return reinterpret_cast<uintptr_t>(x) % (N * sizeof(*x));
    else
      return 0;
  };
  return (excess(operands) | ... | 0) == 0;
}

template <class Narrow>
__device__ auto round_pair(float a, float b) {
  if constexpr (std::is_same_v<Narrow, half>)
    return __floats2half2_rn(a, b);
  else
    return __floats2bfloat162_rn(a, b);
}

template <class To, class From, int N>
__device__ Pack<To, N> convert(const Pack<From, N>& from) {
  Pack<To, N> to;
  if constexpr (is_narrow<To> && std::is_same_v<From, float> && N % 2 == 0) {
    // From sm_80 on, one instruction rounds two floats.
#pragma unroll
    for (int j = 0; j < N; j += 2) {
      const auto pair = round_pair<To>(from.at[j], from.at[j + 1]);
      to.at[j] = pair.x;
      to.at[j + 1] = pair.y;
    }
  } else {
#pragma unroll
    for (int j = 0; j < N; ++j) to.at[j] = static_cast<To>(from.at[j]);
  }
  return to;
}

// The n elements of an array, as whole packs and the loose elements at both ends.
template <int N, class Length = int64_t>
struct Split {
  int head, loose;  // those before the first pack, and those at both ends
  Length packs;

  template <class T>
  __device__ Split(Length n, const T* array) {
    n = greater<Length>(n, 0);
    head = lesser<Length>(n, -unsigned(reinterpret_cast<uintptr_t>(array)) / sizeof(T) % N);
    packs = std::make_unsigned_t<Length>(n - head) / N;
    loose = n - packs * N;
  }

  __device__ Length pack_at(Length i) const { return head + i * N; }
  __device__ Length loose_at(int i) const { return i < head ? i : i + packs * N; }

  // Whether the packs of these operands are aligned too.
  template <class... Operands>
  __device__ bool suits(Operands... operands) const {
    auto from_head = [&](auto x) {
      if constexpr (std::is_pointer_v<decltype(x)>)
        return x + head;
      else
        return x;
    };
    return aligned<N>(from_head(operands)...);
  }
};

// The pack that starts at element `at` of an operand. If it is not aligned it takes a
// load for each element, and the L1 cache still reads memory once.
template <int N, class T>
__device__ Stored<T, N> load(const T* x, int64_t at, bool is_aligned = true) {
  if (N > 1 && !is_aligned) {
    Pack<T, N> pack;
#pragma unroll
    for (int j = 0; j < N; ++j) pack.at[j] = x[at + j];
    return bit_cast<Stored<T, N>>(pack);
  }
  return *reinterpret_cast<const Stored<T, N>*>(x + at);
}

template <int N, class T, class = std::enable_if_t<!std::is_pointer_v<T>>>
__device__ Pack<T, N> load(T scalar, int64_t = 0, bool = true) {
  Pack<T, N> pack;
#pragma unroll
  for (int j = 0; j < N; ++j) pack.at[j] = scalar;
  return pack;
}

// The 16 bytes at x, which is `excess` bytes past a boundary, cut from the two aligned
// packs that it lies across. Both must be within the array, and no thread may write them.
template <class T>
__device__ auto load_across(const T* x, unsigned excess) {
  const auto* const from = reinterpret_cast<const uint4*>(x - excess / sizeof(T));
  auto words = bit_cast<Pack<unsigned, 8>>(Pack<uint4, 2>{__ldg(from), __ldg(from + 1)});
#pragma unroll
  for (int j = 0; j < 6; ++j) words.at[j] = excess & 8 ? words.at[j + 2] : words.at[j];
#pragma unroll
  for (int j = 0; j < 5; ++j) words.at[j] = excess & 4 ? words.at[j + 1] : words.at[j];
  const unsigned bits = sizeof(T) < 4 ? excess * 8 : 0;
  Pack<unsigned, 4> pack;
#pragma unroll
  for (int j = 0; j < 4; ++j)
    pack.at[j] = __funnelshift_r(words.at[j], words.at[j + 1], bits);
  return bit_cast<Stored<T, pack_size<T*>()>>(pack);
}

// Rounds a pack to T, and writes it from element `at`, which is aligned.
template <class T, class From, int N>
__device__ void store(T* out, int64_t at, const Pack<From, N>& pack) {
  using Word = Bits<sizeof(T) * N>;
  const auto word = bit_cast<Word>(convert<T>(pack));
  if constexpr (sizeof(Word) < 16) {
    *reinterpret_cast<Word*>(out + at) = word;
  } else {  // An assignment is sometimes split into four stores.
    asm volatile("st.global.v4.u32 [%0], {%1, %2, %3, %4};"
                 :
                 : "l"(__cvta_generic_to_global(out + at)), "r"(word.x), "r"(word.y),
                   "r"(word.z), "r"(word.w)
                 : "memory");
  }
}

// f, element by element, on widened values.
template <class F, int N, template <class, int> class... Packs, class... T>
__device__ auto apply(F f, const Packs<T, N>&... packs) {
  Pack<decltype(f(Wide<T>()...)), N> result;
#pragma unroll
  for (int j = 0; j < N; ++j) result.at[j] = f(packs.widened(j)...);
  return result;
}

// op over the elements of a pack.
template <class T, int N, class Op>
__device__ T fold_pack(const Pack<T, N>& pack, Op op) {
  T total = pack.at[0];
#pragma unroll
  for (int j = 1; j < N; ++j) total = op(total, pack.at[j]);
  return total;
}
