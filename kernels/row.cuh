// A row of a matrix that is kept in registers, or read again in each pass.
#pragma once

#include "early_loads.cuh"
#include "passes.cuh"

// A row has packs of N elements. Each thread holds up to SLOTS of them in registers, so
// that several passes read global memory once, and the team must have room for all. With
// no SLOTS, each pass reads the row again, and it may have any length.
//
// A RAGGED row may start and end anywhere; its packs are those that are aligned in the
// output. Otherwise every array is aligned, and the length is a multiple of N. LOOSE is to
// the elements outside the packs what SLOTS is to the packs.
template <class T, int N, int SLOTS, bool RAGGED, int LOOSE = 0>
class Row : public Passes<Row<T, N, SLOTS, RAGGED, LOOSE>, T,
                          std::conditional_t<SLOTS == 0, int64_t, int>> {
  using W = Wide<T>;
  using Length = std::conditional_t<SLOTS == 0, int64_t, int>;
  using Base = Passes<Row, T, Length>;
  using Base::team;

  template <bool MAY_BE_NULL>
  struct Array {
    Vector<T, MAY_BE_NULL> vector;
    bool is_aligned;

    __device__ auto operator()(Slot slot) const {
      return (*this)(InMemory<N>{slot.column});
    }
    __device__ auto operator()(LooseSlot slot) const {
      return (*this)(InMemory<1>{slot.column});
    }
    template <int M>
    __device__ Stored<T, M> operator()(InMemory<M> place) const {
      if (vector.is_null()) return vector.template filling<M>();
      return load<M>(vector.values, place.column, is_aligned);
    }
  };

  template <class Source>
  struct Held {
    Source source;
    decltype(source(Slot{})) packs[SLOTS ? SLOTS : 1];
    decltype(source(LooseSlot{})) loose[LOOSE ? LOOSE : 1];

    __device__ void take(Slot slot) { packs[slot.index] = source(slot); }
    __device__ void take(LooseSlot slot) { loose[slot.index] = source(slot); }

    __device__ auto operator()(Slot slot) const { return packs[slot.index]; }
    __device__ auto operator()(LooseSlot slot) const { return loose[slot.index]; }
    template <int M>
    __device__ auto operator()(InMemory<M> place) const { return source(place); }
  };

 public:
  __device__ Row(Team& team, Length length, T* out)
      : Base(team, length, out), split(length, RAGGED ? out : nullptr) {
    // Threads that read together hold a run of packs, so that their offsets are small.
    const int lane = team.rank() & (team.width() - 1);
    first = (team.rank() - lane) * SLOTS + lane;
  }

  template <bool MAY_BE_NULL>
  __device__ auto read(Vector<T, MAY_BE_NULL> vector) const {
    if constexpr (LOOSE > 0 && !MAY_BE_NULL) {
      // A weight's packs are aligned for few ragged rows, and testing for that would make
      // the teams of a warp diverge. So this loads one element at a time.
      return [values = vector.values](auto place) {
        Pack<T, std::is_same_v<decltype(place), Slot> ? N : 1> pack;
#pragma unroll
        for (int j = 0; j < sizeof(pack) / sizeof(T); ++j)
          pack.at[j] = __ldg(values + place.column + j);
        return pack;
      };
    } else {
      return Array<MAY_BE_NULL>{vector, !RAGGED || split.suits(vector.values)};
    }
  }

  __device__ auto hold(const T* values) const { return hold(Vector<T, false>{values}); }

  template <bool MAY_BE_NULL>
  __device__ auto hold(Vector<T, MAY_BE_NULL> vector) const {
    const bool is_aligned = !RAGGED || split.suits(vector.values);
    Held<Array<MAY_BE_NULL>> held{{vector}};
    auto take_packs = [&](bool is_aligned) {
      held.source.is_aligned = is_aligned;
      each_slot([&](Slot slot) { held.take(slot); });
    };
    // No test stands between the loads, so all of them are in flight together.
    is_aligned ? take_packs(true) : take_packs(false);
    each_loose_slot([&](LooseSlot slot) { held.take(slot); });
    return held;
  }

  // f of operands that are held, worked out once for all later passes.
  template <class F, class... Operands>
  __device__ auto derive(F f, const Operands&... operands) const {
    auto source = [f, &operands...](auto place) { return apply(f, operands(place)...); };
    Held<decltype(source)> held{source};
#pragma unroll
    for (int index = 0; index != SLOTS; ++index) held.take(Slot{index});
#pragma unroll
    for (int index = 0; index != LOOSE; ++index) held.take(LooseSlot{index});
    return held;
  }

  // Calls visit(place) for this thread's share.
  template <class F>
  __device__ void each(F visit) const {
    if (SLOTS == 0 && !team.has_this_thread()) return;
    // These come first, so that their loads go out while the slots are on their way.
    if constexpr (RAGGED && LOOSE == 0) {
#pragma unroll 1
      for (int i = team.rank(); i < split.loose; i += team.size())
        visit(InMemory<1>{split.loose_at(i)});
    }
    if constexpr (SLOTS == 0) {
      // Single elements keep memory busy only if several loads are in flight.
      constexpr int DEPTH = N == 1 ? 4 : 1;
      int64_t i = team.rank();
#pragma unroll 1
      while (DEPTH > 1 && i + (DEPTH - 1) * team.size() < split.packs) {
#pragma unroll
        for (int k = 0; k < DEPTH; ++k, i += team.size())
          visit(InMemory<N>{split.pack_at(i)});
      }
#pragma unroll 1
      for (; i < split.packs; i += team.size()) visit(InMemory<N>{split.pack_at(i)});
    }
    each_slot(visit);
    each_loose_slot(visit);
  }

  template <class F>
  __device__ void each_slot(F visit) const {
    if constexpr (SLOTS > 0) {
#pragma unroll
      for (int index = 0; index < SLOTS; ++index) {
        const int offset = index * team.width();
        if (offset < split.packs - first)
          visit(Slot{index, split.pack_at(first) + offset * N});
      }
    }
  }

 private:
  template <class F>
  __device__ void each_loose_slot(F visit) const {
    if constexpr (LOOSE > 0) {
#pragma unroll
      for (int index = 0; index < LOOSE; ++index) {
        const int i = team.rank() + index * team.size();
        if (i < split.loose) visit(LooseSlot{index, split.loose_at(i)});
      }
    }
  }

  Split<N, Length> split;
  int first;  // of this thread's packs
};

// Calls body(row, where it starts) for the one row of this thread's team.
template <class Row, class T, class Body>
__device__ void one_row(Team team, int64_t rows, unsigned cols, T* out, Body body) {
  const int64_t start = team.number() * cols;
  const int length = team.number() < rows ? cols : 0;  // as in Team::for_each_row
  body(Row(team, length, advanced(out, start)), start);
}

// The same for each row of the team, in any launch. Each thread holds up to HELD elements.
// Holding rows within a loop would take more registers than a full block has.
template <int HELD, class T, class Body>
__device__ void each_row(Team team, int64_t rows, int64_t cols, T* out, Body body) {
  constexpr int N = pack_size<T*>();
  if (cols <= 0) return;
  if (rows <= team.count() && cols <= team.size() * HELD && team.has_every_thread())
    return one_row<Row<T, N, HELD / N, true>>(team, rows, cols, out, body);
  team.for_each_row(rows, cols, [&](int64_t start, int64_t length) {
    body(Row<T, N, 0, true>(team, length, advanced(out, start)), start);
  });
}

// Asks the L2 cache for a row that is held later. With narrow or few elements, what the
// threads hold is too little to keep memory busy while they compute.
template <int HELD, class T>
__device__ void prefetch_row(const Team& team, const T* x, int64_t row, int64_t rows,
                             int64_t cols) {
  const int column = team.rank() * HELD;
  if (HELD > 0 && (is_narrow<T> || HELD <= 4) && row < rows && column < cols)
    prefetch(x + row * cols + column);
}
