// The passes that a kernel makes over a row of a matrix, wherever the row is kept.
//
// An operand is a function from a place in the row to the elements that are there.
#pragma once

#include "pack.cuh"
#include "team.cuh"

// The places in a row. A Slot is a pack that the thread holds, and a LooseSlot is a single
// element that it holds. `index` says where it keeps them. InMemory is N elements that it
// must load.
struct Slot {
  int index, column;
};
struct LooseSlot {
  int index, column;
};
template <int N>
struct InMemory {
  int64_t column;
};

// A weight or a bias, which stands for `otherwise` in every column if it is null.
template <class T, bool MAY_BE_NULL = true>
struct Vector {
  const T* values;
  float otherwise;

  __device__ bool is_null() const { return MAY_BE_NULL && !values; }

  template <int N>
  __device__ Stored<T, N> filling() const {
    return bit_cast<Stored<T, N>>(load<N>(T(otherwise)));
  }
};

// The base of Row, StagedRow and TiledRow. `Kept` is the derived class, and supplies:
//
// - each(visit), which calls visit(place) for each place of this thread;
// - read(vector), which makes an operand of a weight or a bias.
template <class Kept, class T, class Length>
class Passes {
  using W = Wide<T>;

 public:
  // The operand f(operands...), computed again in each pass. It refers to `operands`, so it
  // must not outlive them. Row has its own version, which keeps the values in registers.
  template <class F, class... Operands>
  __device__ auto derive(F f, const Operands&... operands) const {
    return [f, &operands...](auto place) { return apply(f, operands(place)...); };
  }

  // op over term(operands...) for the whole row, in every thread.
  template <class Total, class Op, class F, class... Operands>
  __device__ Total reduce(Total identity, Op op, F term,
                          const Operands&... operands) const {
    Total total = identity;
    kept().each([&](auto place) {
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

  // What rounding left out of a row's mean, given the operand x - mean. It shows in a norm
  // only if the mean is far larger than the deviation, so other rows skip this pass.
  template <class Operand>
  __device__ W error_of_mean(W rounded, W variance, const Operand& centred) const {
    const bool shows = rounded * rounded > 64 * 64 * variance;
    if (!team.must_join(shows)) return 0;
    const W error = mean([](W c) { return c; }, centred);
    return shows ? error : 0;
  }

  // out = f(operands...)
  template <class F, class... Operands>
  __device__ void write(F f, const Operands&... operands) const {
    kept().each(
        [&](auto place) { store(out, place.column, apply(f, operands(place)...)); });
  }

  // out = f(operand, vectors...). A test for null before each load would stop the loads
  // from overlapping, so there is a pass without tests for when no vector is null.
  template <class F, class Operand, class... Vectors>
  __device__ void write_with(F f, const Operand& operand, Vectors... vectors) const {
    if ((vectors.values && ...))
      write(f, operand, kept().read(Vector<T, false>{vectors.values})...);
    else
      write(f, operand, kept().read(vectors)...);
  }

 protected:
  __device__ Passes(Team& team, Length length, T* out)
      : team(team), length(length), out(out) {}

  Team& team;
  Length length;
  T* out;

 private:
  __device__ const Kept& kept() const { return static_cast<const Kept&>(*this); }
};
