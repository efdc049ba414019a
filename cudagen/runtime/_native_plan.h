/* A plan: how to check and pack arguments of known Python types, for one function. */

#include "_native_arrays.h"

enum { MOST_PARAMS = 64, MOST_BYTES = 1024 };
typedef enum { INTEGER, FLOAT, ENCODED, TENSOR, CUPY } Kind;

/* One parameter, as one Python type fills it. */
typedef struct {
  Kind kind;
  int offset, size;
  PyTypeObject* type;
  long long low, high; /* INTEGER */
  PyObject* encode;    /* ENCODED: Python checks the value and returns its bytes */
  ArrayRule array;     /* TENSOR, CUPY */
} Slot;

typedef struct {
  PyObject_HEAD
  PyObject* keep; /* owns every object that the slots point to */
  Slot* slots;
  Py_ssize_t count;
  const Slot* first_array;
  int (*launch)(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                unsigned, void*, void**, void**);
  int (*get_context)(void**);
  int (*push_context)(void*);
  int (*pop_context)(void**);
  void *function, *context;
  int device, needs_shared;
  unsigned max_grid[3], max_block[3], max_threads, max_shared;
} Plan;

static PyTypeObject PlanType;

/* ---- Check and pack ---- */

static bool pack_integer(const Slot* slot, PyObject* value, char* out) {
  int overflow;
  long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
  if (overflow || number < slot->low || number > slot->high) return false;
  memcpy(out, &number, slot->size); /* every CUDA host is little-endian */
  return true;
}

static bool pack_float(const Slot* slot, PyObject* value, char* out) {
  double wide = PyFloat_AsDouble(value);
  if (wide == -1 && PyErr_Occurred()) return false;
  if (slot->size == sizeof wide) {
    memcpy(out, &wide, sizeof wide);
    return true;
  }
  float narrow = (float)wide;
  memcpy(out, &narrow, sizeof narrow);
  return !isinf(narrow) || isinf(wide);
}

static bool pack_encoded(const Slot* slot, PyObject* value, char* out) {
  PyObject* bytes = PyObject_CallOneArg(slot->encode, value);
  bool fits = bytes && PyBytes_Check(bytes) && PyBytes_GET_SIZE(bytes) == slot->size;
  if (fits) memcpy(out, PyBytes_AS_STRING(bytes), slot->size);
  Py_XDECREF(bytes);
  return fits;
}

static bool pack_array(const Slot* slot, PyObject* value, int device, char* out) {
  uint64_t address = slot->kind == TENSOR ? tensor_address(&slot->array, value, device)
                                            : cupy_address(&slot->array, value, device);
  memcpy(out, &address, sizeof address);
  return address && !(address & (slot->array.align - 1));
}

static bool pack(const Plan* plan, PyObject* const* args, char* buffer, void** params) {
  for (Py_ssize_t i = 0; i < plan->count; i++)
    if (!Py_IS_TYPE(args[i], plan->slots[i].type)) return false;
  for (Py_ssize_t i = 0; i < plan->count; i++) {
    const Slot* slot = &plan->slots[i];
    char* out = params[i] = buffer + slot->offset;
    bool packed;
    switch (slot->kind) {
      case INTEGER: packed = pack_integer(slot, args[i], out); break;
      case FLOAT: packed = pack_float(slot, args[i], out); break;
      case ENCODED: packed = pack_encoded(slot, args[i], out); break;
      default: packed = pack_array(slot, args[i], plan->device, out);
    }
    if (!packed) return false;
  }
  return true;
}

/* ---- Making one ---- */

static bool read_slot(PyObject* row, Slot* slot) {
  PyObject *sample, *first, *second;
  int kind;
  if (!PyArg_ParseTuple(row, "iiOiLLOO", &slot->offset, &slot->size, &sample, &kind,
                        &slot->low, &slot->high, &first, &second))
    return false;
  slot->kind = (Kind)kind;
  slot->type = Py_TYPE(sample);
  slot->encode = first;
  slot->array = (ArrayRule){.align = (uint64_t)slot->low, .writes = slot->high != 0};
  if (kind == TENSOR && !tensor_rule(&slot->array, sample, first, second)) return false;
  if (kind == CUPY && !cupy_rule(&slot->array, first, second)) return false;
  return slot->offset + slot->size <= MOST_BYTES;
}

static bool read_slots(Plan* self, PyObject* rows) {
  self->count = PyTuple_GET_SIZE(rows);
  self->slots = PyMem_Calloc(self->count, sizeof(Slot));
  self->keep = PyTuple_New(self->count);
  if (!self->slots || !self->keep || self->count > MOST_PARAMS) return false;
  for (Py_ssize_t i = 0; i < self->count; i++) {
    PyObject* row = PyTuple_GET_ITEM(rows, i);
    Slot* slot = &self->slots[i];
    if (!read_slot(row, slot)) return false;
    /* Not the sample: a plan must not keep an array's memory alive. */
    PyObject* kept = PyTuple_Pack(3, slot->type, PyTuple_GET_ITEM(row, 6), PyTuple_GET_ITEM(row, 7));
    if (!kept) return false;
    PyTuple_SET_ITEM(self->keep, i, kept);
    if (slot->kind >= TENSOR && !self->first_array) self->first_array = slot;
  }
  return true;
}

static int read_address(PyObject* value, void* out) {
  void* address = PyLong_AsVoidPtr(value);
  memcpy(out, &address, sizeof address);
  return !PyErr_Occurred();
}

/* plan(...): see native.py. None if this file cannot follow it. */
static PyObject* make_plan(PyObject* module, PyObject* args) {
  Plan* self = (Plan*)PyType_GenericAlloc(&PlanType, 0);
  if (!self) return NULL;
  PyObject* rows;
  unsigned *grid = self->max_grid, *block = self->max_block;
  if (!PyArg_ParseTuple(args, "O!(O&O&O&O&)O&O&i(III)(III)IIp", &PyTuple_Type, &rows,
                        read_address, &self->launch, read_address, &self->get_context,
                        read_address, &self->push_context, read_address, &self->pop_context,
                        read_address, &self->function, read_address, &self->context,
                        &self->device, grid, grid + 1, grid + 2, block, block + 1, block + 2,
                        &self->max_threads, &self->max_shared, &self->needs_shared)) {
    Py_DECREF(self);
    return NULL;
  }
  if (read_slots(self, rows)) return (PyObject*)self;
  PyErr_Clear();
  Py_DECREF(self);
  Py_RETURN_NONE;
}

static void plan_free(PyObject* object) {
  Plan* self = (Plan*)object;
  Py_XDECREF(self->keep);
  PyMem_Free(self->slots);
  PyObject_Free(self);
}

static PyTypeObject PlanType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "cudagen.runtime._native.Plan",
    .tp_basicsize = sizeof(Plan),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = plan_free,
};
