/* Checks, as types/checks.py declares them: a fact, and the range that it must be in. */

#define ARRAY_FACTS(X) X(address) X(contiguous) X(writable) X(negated)
#define PLAIN_FACTS(X) X(grid_x) X(grid_y) X(grid_z) X(block_x) X(block_y) X(block_z) X(threads) X(shared)
#define SPECIAL_FACTS(X) \
  X(cluster_x) X(cluster_y) X(cluster_z) X(cluster_blocks) X(uneven) X(cooperative) X(blocks)
#define FACTS(X) X(real) X(size) ARRAY_FACTS(X) X(device) PLAIN_FACTS(X) SPECIAL_FACTS(X)
#define AS_CONSTANT(name) FACT_##name,
#define AS_TEXT(name) #name,

enum { FACTS(AS_CONSTANT) FACT_COUNT };

/* All the checks of one fact make one range, so that following them takes no loop. */
typedef struct {
  unsigned asked;       /* a bit for each fact, so that a reader can skip the costly ones */
  long long misaligned; /* the bits that an address must not have */
  struct {
    unsigned long long low, span;
  } of[FACT_COUNT];
} Checks;

static inline bool holds(const Checks* checks, int fact, long long value) {
  return (unsigned long long)value - checks->of[fact].low <= checks->of[fact].span;
}

/* As in `PLAIN_FACTS(HOLDS) true`, where `checks` and `facts` are in scope. */
#define HOLDS(name) holds(checks, FACT_##name, facts[FACT_##name]) &&

/* False unless each fact is among those from `first` to `last`, which the caller learns. */
static bool read_checks(PyObject* rows, int first, int last, Checks* checks) {
  static const char* const facts[] = {FACTS(AS_TEXT) NULL};
  for (int fact = 0; fact < FACT_COUNT; fact++)
    checks->of[fact].low = (unsigned long long)LLONG_MIN, checks->of[fact].span = ULLONG_MAX;
  for (Py_ssize_t i = 0; i < PyTuple_Size(rows); i++) {
    const char* name;
    long long low, high, step;
    if (!PyArg_ParseTuple(PyTuple_GET_ITEM(rows, i), "sLLL", &name, &low, &high, &step)) return false;
    int fact = index_of(name, facts);
    if (fact < first || fact > last) return false;
    if (step != 1 && (fact != FACT_address || step & (step - 1) || low % step)) return false;
    low = Py_MAX(low, (long long)checks->of[fact].low);
    high = Py_MIN(high, (long long)(checks->of[fact].low + checks->of[fact].span));
    if (low > high) return false;
    checks->of[fact].low = low, checks->of[fact].span = (unsigned long long)high - low;
    checks->misaligned |= step - 1, checks->asked |= 1u << fact;
  }
  return true;
}
