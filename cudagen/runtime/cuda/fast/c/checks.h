/* Checks, as types/checks.py declares them: a fact, and the range that it must be in. */

#define FACTS(X) \
  X(real) X(size) X(address) X(contiguous) X(writable) X(negated) X(device) \
  X(grid_x) X(grid_y) X(grid_z) X(block_x) X(block_y) X(block_z) X(threads) X(shared) \
  X(cluster_x) X(cluster_y) X(cluster_z) X(cluster_blocks) X(uneven) X(cooperative) X(blocks)
#define AS_CONSTANT(name) FACT_##name,
#define AS_TEXT(name) #name,

enum { FACTS(AS_CONSTANT) FACT_COUNT, MOST_CHECKS = 16 };

typedef struct {
  int count;
  unsigned asked; /* a bit for each fact, so that a reader can skip the costly ones */
  struct {
    int fact;
    long long low, high, step;
  } each[MOST_CHECKS];
} Checks;

static inline bool pass(const Checks* checks, const long long* facts) {
  for (int i = 0; i < checks->count; i++) {
    long long value = facts[checks->each[i].fact];
    if (value < checks->each[i].low || value > checks->each[i].high ||
        value & (checks->each[i].step - 1))
      return false;
  }
  return true;
}

/* False unless each fact is among those from `first` to `last`, which the caller learns. */
static bool read_checks(PyObject* rows, int first, int last, Checks* checks) {
  static const char* const facts[] = {FACTS(AS_TEXT) NULL};
  checks->count = (int)PyTuple_Size(rows);
  for (int i = 0; i < checks->count && i < MOST_CHECKS; i++) {
    const char* name;
    long long low, high, step;
    if (!PyArg_ParseTuple(PyTuple_GET_ITEM(rows, i), "sLLL", &name, &low, &high, &step)) return false;
    int fact = index_of(name, facts);
    if (fact < first || fact > last || step & (step - 1) || low % step) return false;
    checks->each[i].fact = fact, checks->asked |= 1u << fact;
    checks->each[i].low = low, checks->each[i].high = high, checks->each[i].step = step;
  }
  return checks->count <= MOST_CHECKS;
}
