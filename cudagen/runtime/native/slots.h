/* Slots, as slots.py makes them: each checks and packs one argument, or one part of one. */

enum { MOST_PARAMS = 64, MOST_SLOTS = 256, MOST_BYTES = 4096 };
typedef enum { INTEGER, FLOAT, ENCODED, SAME, WHOLE, SEQUENCE, BYTES, TENSOR, CUPY } Kind;

typedef struct {
  Kind kind;
  PyTypeObject* type;
  int offset, size; /* of its bytes. A SEQUENCE's size is its length. */
  /* The registers of an array: its address, and then its axes unless `rank` is -1. */
  int first, rank;
  int parent; /* -1 for an argument. A part is the attribute `name`, or else the item `index`. */
  PyObject* name;
  Py_ssize_t index;
  double limit;      /* FLOAT: a finite number overflows from here up */
  PyObject* payload; /* ENCODED: Python checks the value and returns its bytes. SAME: the value */
  Checks checks;
  Reader reader; /* TENSOR, CUPY */
} Slot;

static PyObject* part_of(PyObject* whole, const Slot* slot) {
  if (slot->name) return PyObject_GenericGetAttr(whole, slot->name);
  return PyList_Check(whole) ? item_of(whole, slot->index) : Py_NewRef(PyTuple_GET_ITEM(whole, slot->index));
}

STEP bool pack_integer(const Slot* slot, PyObject* value, char* out) {
  int overflow;
  long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
  store_integer(out, slot->size, number);
  return !overflow && holds(&slot->checks, FACT_real, number);
}

STEP bool pack_float(const Slot* slot, PyObject* value, char* out) {
  double wide = PyFloat_AsDouble(value);
  if (wide == -1 && PyErr_Occurred()) return false;
  float narrow = (float)wide;
  if (slot->size == sizeof wide) memcpy(out, &wide, sizeof wide);
  else memcpy(out, &narrow, sizeof narrow);
  return fabs(wide) < slot->limit || !isfinite(wide);
}

static bool pack_encoded(const Slot* slot, PyObject* value, char* out) {
  PyObject* bytes = PyObject_CallOneArg(slot->payload, value);
  bool fits = bytes && PyBytes_Check(bytes) && PyBytes_GET_SIZE(bytes) == slot->size;
  if (fits) memcpy(out, PyBytes_AS_STRING(bytes), slot->size);
  Py_XDECREF(bytes);
  return fits;
}

/* With a rank, they are a tensor map: first come the registers of the array that it is for. */
static bool pack_bytes(const Slot* slot, PyObject* value, char* out, const Register* registers) {
  Py_ssize_t known = slot->rank < 0 ? 0 : (1 + 2 * slot->rank) * sizeof(Register);
  const char* bytes = PyBytes_AS_STRING(value);
  if (PyBytes_GET_SIZE(value) != known + slot->size || memcmp(bytes, registers + slot->first, known))
    return false;
  memcpy(out, bytes + known, slot->size);
  return true;
}

STEP bool check_array(const Slot* slot, PyObject* value, long long* facts, Register* registers) {
  Register* own = registers + slot->first;
  if (!read_array(&slot->reader, value, slot->checks.asked, facts, slot->rank, &own[1].i)) return false;
  if (slot->rank >= 0) own->i = facts[FACT_address];
  const Checks* checks = &slot->checks;
  return ARRAY_FACTS(HOLDS) HOLDS(device) !(facts[FACT_address] & checks->misaligned);
}

/* An array's size goes to `size`. The buffer starts as zeros. */
STEP bool pack_slot(const Slot* slot, PyObject* value, char* buffer, Register* registers,
                    Register* size) {
  long long facts[FACT_COUNT];
  char* out = buffer + slot->offset;
  switch (slot->kind) {
    case INTEGER: return pack_integer(slot, value, out);
    case FLOAT: return pack_float(slot, value, out);
    case ENCODED: return pack_encoded(slot, value, out);
    case SAME: return value == slot->payload;
    case WHOLE: return true;
    case SEQUENCE: return (PyList_Check(value) ? PyList_GET_SIZE(value) : PyTuple_GET_SIZE(value)) == slot->size;
    case BYTES: return pack_bytes(slot, value, out, registers);
    default:
      if (!check_array(slot, value, facts, registers)) return false;
      if (slot->size) memcpy(out, &facts[FACT_address], sizeof(void*));
      size->i = facts[FACT_size];
      return true;
  }
}

/* ---- Making them ---- */

/* `row` is as native_plan.py's `row_of` gives it. */
static bool read_slot(PyObject* row, Slot* slot) {
  static const char* const kinds[] = {"integer",  "float", "encoded", "same", "whole",
                                      "sequence", "bytes", "torch",   "cupy", NULL};
  const char* kind;
  PyObject *sample, *checks, *helpers, *key;
  if (!PyArg_ParseTuple(row, "sOOO!iiiiiO", &kind, &sample, &checks, &PyTuple_Type, &helpers, &slot->offset,
                        &slot->size, &slot->first, &slot->rank, &slot->parent, &key) ||
      slot->offset + slot->size > MOST_BYTES)
    return false;
  slot->type = Py_TYPE(sample);
  if (PyUnicode_Check(key)) slot->name = key;
  else slot->index = PyLong_AsSsize_t(key);
  switch (slot->kind = (Kind)index_of(kind, kinds)) {
    case INTEGER: return read_checks(checks, FACT_real, FACT_real, &slot->checks);
    case FLOAT: return PyArg_ParseTuple(helpers, "d", &slot->limit);
    case SAME:
    case ENCODED: return PyArg_ParseTuple(helpers, "O", &slot->payload);
    case WHOLE:
    case SEQUENCE:
    case BYTES: return true;
    case TENSOR:
    case CUPY:
      return read_checks(checks, FACT_address, FACT_device, &slot->checks) &&
             (slot->kind == TENSOR ? tensor_reader : cupy_reader)(&slot->reader, sample, helpers);
  }
  return false;
}

static bool read_slots(PyObject* rows, Slot** slots, PyObject** keep) {
  Py_ssize_t count = PyTuple_GET_SIZE(rows);
  *slots = PyMem_Calloc(count, sizeof(Slot));
  *keep = PyTuple_New(count);
  if (!*slots || !*keep || count > MOST_SLOTS) return false;
  for (Py_ssize_t i = 0; i < count; i++) {
    PyObject* row = PyTuple_GET_ITEM(rows, i);
    if (!read_slot(row, &(*slots)[i])) return false;
    /* Not the sample: a plan must not keep an array's memory alive. */
    PyObject* kept = PyTuple_Pack(3, (*slots)[i].type, PyTuple_GET_ITEM(row, 3), PyTuple_GET_ITEM(row, 9));
    if (!kept) return false;
    PyTuple_SET_ITEM(*keep, i, kept);
  }
  return true;
}
