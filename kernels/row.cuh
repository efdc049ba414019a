// One thread's share of a row of a matrix.
#pragma once

#include "pack.cuh"
#include "team.cuh"

// Where a thread is in its row: at a pack that it holds, or at N elements in memory.
struct Slot {
  int index, column;
};
template <int N>
struct InMemory {
  int64_t column;
};

// A row has packs of N elements. Each thread holds up to SLOTS of them in registers, so
// that several passes read global memory once, and the team must have room for all. With
// no SLOTS, each pass reads the row again, and it may have any length.
//
// A RAGGED row may start and end anywhere; its packs are those that are aligned in the
// output. Otherwise every array is aligned, and the length is a multiple of N.
//
// An operand is a function from a place in the row to the pack that is there.
template <class T, int N, int SLOTS, bool RAGGED>
class Row {
  using W = Wide<T>;
  using Length = std::conditional_t<SLOTS == 0, int64_t, int>;

  template <bool MAY_BE_NULL>
  struct Array {
    const T* values;
    bool is_aligned;
    float otherwise;

    __device__ auto operator()(Slot slot) const {
      return (*this)(InMemory<N>{slot.column});
    }
    template <int M>
    __device__ Stored<T, M> operator()(InMemory<M> place) const {
      if (MAY_BE_NULL && !values) return bit_cast<Stored<T, M>>(load<M>(T(otherwise)));
      return load<M>(values, place.column, is_aligned);
    }
  };

  template <class Packed, class Source>
  struct Held {
    Source source;
    Packed packs[SLOTS ? SLOTS : 1];

    __device__ auto operator()(Slot slot) const { return packs[slot.index]; }
    template <int M>
    __device__ auto operator()(InMemory<M> place) const { return source(place); }
  };

 public:
  __device__ Row(Team& team, Length length, T* out)
      : team(team), length(length), out(out), split(length, RAGGED ? out : nullptr) {
    // Threads that read together hold a run of packs, so that their offsets are small.
    const int lane = team.rank() & (team.width() - 1);
    first = (team.rank() - lane) * SLOTS + lane;
  }

  // A weight or a bias, which is filled with `otherwise` if it is null.
  __device__ auto optional(const T* values, float otherwise) const {
    return Array<true>{values, !RAGGED || split.suits(values), otherwise};
  }

  __device__ auto hold(const T* values) const {
    return hold(Array<false>{values, !RAGGED || split.suits(values)});
  }

  template <bool MAY_BE_NULL>
  __device__ auto hold(Array<MAY_BE_NULL> array) const {
    Held<Stored<T, N>, decltype(array)> held{array};
    auto read = [&](bool is_aligned) {
      array.is_aligned = is_aligned;
      each_slot([&](Slot slot) { held.packs[slot.index] = array(slot); });
    };
    // No test stands between the loads, so all of them are in flight together.
    array.is_aligned ? read(true) : read(false);
    return held;
  }

  // f of operands that are held, worked out once for all later passes.
  template <class F, class... Operands>
  __device__ auto derive(F f, const Operands&... operands) const {
    auto source = [f, &operands...](auto place) { return apply(f, operands(place)...); };
    Held<Pack<W, N>, decltype(source)> held{source};
#pragma unroll
    for (int index = 0; index != SLOTS; ++index) held.packs[index] = source(Slot{index});
    return held;
  }

  // op over term(operands...) for the whole row, in every thread.
  template <class Total, class Op, class F, class... Operands>
  __device__ Total reduce(Total identity, Op op, F term,
                          const Operands&... operands) const {
    Total total = identity;
    each([&](auto place) {
      total = op(total, fold_pack(apply(term, operands(place)...), op));
    });
    return team.reduce(total, identity, op);
  }

  template <class F, class... Operands>
  __device__ auto sum(F term, const Operands&... operands) const {
    using Total = decltype(term((sizeof(operands), W())...));
    return reduce(Total{}, [](Total a, Total b) { return a + b; }, term, operands...);
  }

  template <class F, class Operand>
  __device__ W mean(F term, const Operand& operand) const {
    return sum(term, operand) / W(length);
  }

  // out = f(operands...)
  template <class F, class... Operands>
  __device__ void write(F f, const Operands&... operands) const {
    each([&](auto place) { store(out, place.column, apply(f, operands(place)...)); });
  }

  // Calls visit(place) for this thread's share.
  template <class F>
  __device__ void each(F visit) const {
    if (SLOTS == 0 && !team.has_this_thread()) return;
    // These come first, so that their loads go out while the slots are on their way.
    if constexpr (RAGGED) {
#pragma unroll 1
      for (int i = team.rank(); i < split.loose; i += team.size())
        visit(InMemory<1>{split.loose_at(i)});
    }
    if constexpr (SLOTS == 0) {
#pragma unroll 1
      for (int64_t i = team.rank(); i < split.packs; i += team.size())
        visit(InMemory<N>{split.pack_at(i)});
    }
    each_slot(visit);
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
  Team& team;
  Length length;
  T* out;
  Split<N, Length> split;
  int first;  // of this thread's packs
};

// Calls body(row, where it starts) for the one row of this thread's team, of which each
// thread holds up to HELD elements.
template <int N, int HELD, class T, class Body>
__device__ void held_row(Team team, int64_t rows, unsigned cols, T* out, Body body) {
  const int64_t start = team.number() * cols;
  const int length = team.number() < rows ? cols : 0;  // as in Team::for_each_row
  body(Row<T, N, HELD / N, (N > 1)>(team, length, out + start), start);
}

// The same for each row of the team, in any launch. Holding rows within a loop would take
// more registers than a full block has.
template <int HELD, class T, class Body>
__device__ void each_row(Team team, int64_t rows, int64_t cols, T* out, Body body) {
  constexpr int N = pack_size<T*>();
  if (cols <= 0) return;
  if (rows <= team.count() && cols <= team.size() * HELD && team.has_every_thread())
    return held_row<N, HELD>(team, rows, cols, out, body);
  team.for_each_row(rows, cols, [&](int64_t start, int64_t length) {
    body(Row<T, N, 0, true>(team, length, out + start), start);
  });
}

// Asks the L2 cache for a row that is held later. With narrow elements, what the threads
// hold is too little to keep memory busy while they compute.
template <int HELD, class T>
__device__ void prefetch_row(const Team& team, const T* x, int64_t row, int64_t rows,
                             int64_t cols) {
  const int column = team.rank() * HELD;
  if (is_narrow<T> && HELD && row < rows && column < cols)
    asm volatile("prefetch.global.L2 [%0];" : : "l"(x + row * cols + column));
}
