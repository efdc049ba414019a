// Checks, as Python declares them: a fact about a number, an array or a launch, and the range that
// it must lie in. See `Check` in runtime/types.
#ifndef CUDAGEN_CHECKS_H
#define CUDAGEN_CHECKS_H

#include "objects.h"
#include "specs.h"

#include <assert.h>
#include <limits.h>
#include <stdbool.h>

// The order matters. Numbers, arrays and launches each have a consecutive run of facts, and the
// runs overlap.
// clang-format off
enum {
  FACT_REAL,  // the value of a number
  // Of an array:
  FACT_SIZE, FACT_ADDRESS, FACT_CONTIGUOUS, FACT_WRITABLE, FACT_NEGATED,
  FACT_DEVICE,  // of an array, or of a launch
  // Of any launch:
  FACT_GRID_X, FACT_GRID_Y, FACT_GRID_Z, FACT_BLOCK_X, FACT_BLOCK_Y, FACT_BLOCK_Z,
  FACT_THREADS, FACT_SHARED,
  // Of a clustered or cooperative launch:
  FACT_CLUSTER_X, FACT_CLUSTER_Y, FACT_CLUSTER_Z, FACT_CLUSTER_BLOCKS,
  FACT_UNEVEN, FACT_COOPERATIVE, FACT_BLOCKS,
  FACT_COUNT
};

static const char* const FACT_NAMES[] = {
  "real",
  "size", "address", "contiguous", "writable", "negated",
  "device",
  "grid_x", "grid_y", "grid_z", "block_x", "block_y", "block_z",
  "threads", "shared",
  "cluster_x", "cluster_y", "cluster_z", "cluster_blocks",
  "uneven", "cooperative", "blocks",
};
// clang-format on
static_assert(sizeof FACT_NAMES / sizeof *FACT_NAMES == FACT_COUNT, "a name for each fact");

#define FACT_BIT(fact) (1u << (fact))

// All the checks of one number, array or launch. The checks of each fact are intersected into one
// range, so a replay makes one comparison for each fact, with no loop.
typedef struct {
  unsigned asked;        // a bit for each fact to check; a costly fact is read only if it is set
  long long misaligned;  // the bits that must be clear in an address
  struct {
    unsigned long long low, span;
  } ranges[FACT_COUNT];
} Checks;

// Tests `low <= value <= low + span`. A value below `low` wraps around to a large difference.
static inline bool holds(const Checks* checks, int fact, long long value) {
  return (unsigned long long)value - checks->ranges[fact].low <= checks->ranges[fact].span;
}

// Reads a tuple of (fact, low, high, step), whose facts must lie from `first` to `last`.
static bool read_checks(PyObject* spec, const char* field, int first, int last, Checks* checks) {
  PyObject* rows;
  if (!tuple_field(spec, field, &rows)) return false;
  for (int fact = 0; fact < FACT_COUNT; fact++) {
    checks->ranges[fact].low = (unsigned long long)LLONG_MIN;
    checks->ranges[fact].span = ULLONG_MAX;
  }
  for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(rows); i++) {
    const char* name;
    long long low, high, step;
    if (!unpack(PyTuple_GET_ITEM(rows, i), "sLLL", &name, &low, &high, &step)) return false;
    int fact = index_of(name, FACT_NAMES, FACT_COUNT);
    if (fact < first || fact > last) return unsupported("a check of this fact");
    bool is_alignment = fact == FACT_ADDRESS && step > 0 && !(step & (step - 1)) && low % step == 0;
    if (step != 1 && !is_alignment) return unsupported("a range with gaps");

    low = Py_MAX(low, (long long)checks->ranges[fact].low);
    high = Py_MIN(high, (long long)(checks->ranges[fact].low + checks->ranges[fact].span));
    if (low > high) return unsupported("an empty range");
    checks->ranges[fact].low = low;
    checks->ranges[fact].span = (unsigned long long)high - low;
    checks->misaligned |= step - 1;
    checks->asked |= FACT_BIT(fact);
  }
  return true;
}

#endif
