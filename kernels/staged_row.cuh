// A row of a matrix that is kept in shared memory.
//
// More rows fit on a multiprocessor this way than in registers. So it runs several blocks
// at once, and some compute while the others wait for memory.
#pragma once

#include "early_loads.cuh"
#include "passes.cuh"

// Each thread reads only the packs that it copied, so no barrier guards them.
//
// The packs of a RAGGED row are aligned in the output. The first and last of them count as
// loose elements, so that `load_across` stays within the row. That makes at most 30 loose
// elements, and a team has at least 32 threads, so no thread holds more than one.
template <class T, bool RAGGED>
class StagedRow : public Passes<StagedRow<T, RAGGED>, T, int> {
  using Base = Passes<StagedRow, T, int>;
  using Base::team;
  static constexpr int N = pack_size<T*>();

 public:
  __device__ StagedRow(Team& team, int length, T* out)
      : Base(team, length, out), split(length, RAGGED ? out : nullptr) {
    if (RAGGED) split.head += N, split.packs -= 2, split.loose += 2 * N;
    // Pack 0 goes to the thread of rank `skew`, so that warps store whole cache lines.
    const int skew = reinterpret_cast<uintptr_t>(out + split.head) / 16 % 8;
    first = split.pack_at(team.rank() - skew + (team.rank() < skew ? team.size() : 0));
  }

  template <bool MAY_BE_NULL>
  __device__ auto read(Vector<T, MAY_BE_NULL> vector) const {
    const unsigned excess = excess_of(vector.values);
    return [=](auto place) {
      if constexpr (std::is_same_v<decltype(place), LooseSlot>) {
        if (vector.is_null()) return vector.template filling<1>();
        return load<1>(vector.values, place.column);
      } else {
        if (vector.is_null()) return vector.template filling<N>();
        const T* const at = vector.values + place.column;
        if (RAGGED) return load_across(at, excess);
        return Stored<T, N>{__ldg(reinterpret_cast<const uint4*>(at))};
      }
    };
  }

  // Copies the row to shared memory, and returns it as an operand. Calls meanwhile()
  // before it waits for the copy.
  template <class Meanwhile>
  __device__ auto hold(const T* values, Meanwhile meanwhile) const {
    const auto source = read(Vector<T, false>{values});
    if (excess_of(values) == 0)
      each_slot([&](Slot at) { start_copy(staged() + at.index, values + at.column); });
    else
      each_slot([&](Slot at) { staged()[at.index] = source(at).bits; });
    Stored<T, 1> loose;
    each_loose_slot([&](LooseSlot slot) { loose = source(slot); });
    meanwhile();
    finish_copies();
    return [loose](auto place) {
      if constexpr (std::is_same_v<decltype(place), LooseSlot>)
        return loose;
      else
        return Stored<T, N>{staged()[place.index]};
    };
  }

  // Calls visit(place) for this thread's share.
  template <class F>
  __device__ void each(F visit) const {
    each_loose_slot(visit);
    each_slot(visit);
  }

 private:
  __device__ static uint4* staged() {
    extern __shared__ uint4 memory[];
    return memory;
  }

  // How many bytes past a 16-byte boundary each pack of `values` starts.
  __device__ unsigned excess_of(const T* values) const {
    return RAGGED ? reinterpret_cast<uintptr_t>(values + split.head) % 16 : 0;
  }

  template <class F>
  __device__ void each_slot(F visit) const {
    const int end = split.pack_at(split.packs), step = team.size() * N;
    Slot slot{int(threadIdx.x), first};
#pragma unroll 1
    for (; slot.column < end; slot.index += blockDim.x, slot.column += step) visit(slot);
  }

  template <class F>
  __device__ void each_loose_slot(F visit) const {
    if (RAGGED && team.rank() < split.loose)
      visit(LooseSlot{0, split.loose_at(team.rank())});
  }

  Split<N, int> split;
  int first;  // the column of this thread's first pack
};

// Calls body(row, the operand x) for the one row of this block or cluster. A block must be
// whole warps. It prefetches one row's length of x, from `ahead` bytes further on.
template <class T, class Body, class... Vectors>
__device__ void staged_rows(int64_t rows, int cols, int ahead, const T* x, T* out,
                            Body body, Vectors... vectors) {
  constexpr int N = pack_size<T*>();
  __builtin_assume(blockDim.x >= WARP && blockDim.x % WARP == 0);
  __builtin_assume(threadIdx.x < blockDim.x && threadIdx.y == 0 && threadIdx.z == 0);
  Team team = Team::of_blocks();
  const int64_t start = team.number() * cols;
  auto look_ahead = [&] {
    prefetch_run(x, rows * cols, start + ahead / sizeof(T), cols, team.rank(), team.size());
  };
  auto work = [&](const auto& row) { body(row, row.hold(advanced(x, start), look_ahead)); };
  if (cols % N == 0 && aligned<N>(x, out, vectors...))
    work(StagedRow<T, false>(team, cols, advanced(out, start)));
  else
    work(StagedRow<T, true>(team, cols, advanced(out, start)));
}
