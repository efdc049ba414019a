// Slots. Each checks and packs one argument, or one part of one, such as a field of a struct.
// slots.py decides which slots a launch needs.
#ifndef CUDAGEN_SLOTS_H
#define CUDAGEN_SLOTS_H

#include "objects.h"
#include "arrays.h"
#include "checks.h"
#include "program.h"
#include "specs.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <string.h>

enum { MOST_SLOTS = 256, NO_PARENT = -1 };

// The names are prefixed because Windows's headers define FLOAT.
typedef enum {
  SLOT_INTEGER,
  SLOT_FLOAT,
  SLOT_ENCODED,   // A Python function checks the value, and returns its bytes.
  SLOT_BYTES,     // The value is its own bytes.
  SLOT_WHOLE,     // Only the type is checked. Its parts have slots of their own.
  SLOT_SEQUENCE,  // Only the type and length are checked. Its items have slots of their own.
  SLOT_SAME,      // The value must be the same object as when the plan was recorded.
  SLOT_TORCH,
  SLOT_CUPY,
} SlotKind;

// A slot holds borrowed references. Its plan's list `keep` owns the objects.
typedef struct {
  SlotKind kind;
  PyTypeObject* type;  // The value must have exactly this type.
  int offset, size;    // of its bytes among the packed arguments
  // Unless `rank` is ANY_RANK, an array's address, shape and strides go to consecutive registers.
  int rank, first_register;
  // A part is the attribute `name` of its parent slot's value, or else the item at `index`.
  int parent, index;
  PyObject* name;
  int length;         // SEQUENCE
  double limit;       // FLOAT: the least magnitude at which a finite number overflows
  PyObject* payload;  // ENCODED: the function. SAME: the object.
  Checks checks;      // INTEGER, TORCH, CUPY
  Reader reader;      // TORCH, CUPY
} Slot;

static inline bool is_array(const Slot* slot) {
  return slot->kind == SLOT_TORCH || slot->kind == SLOT_CUPY;
}

// Returns how many registers hold the address, shape and strides of a slot's array.
static inline int layout_registers(const Slot* slot) {
  return slot->rank == ANY_RANK ? 0 : 1 + 2 * slot->rank;
}

// Returns a new reference to the part of `whole` that `slot` is for, or NULL.
static PyObject* part_of(PyObject* whole, const Slot* slot) {
  if (slot->name) return PyObject_GenericGetAttr(whole, slot->name);
  if (PyList_Check(whole)) return item_of(whole, slot->index);
  return Py_NewRef(PyTuple_GET_ITEM(whole, slot->index));
}

// ---- Packing. Each function returns false if the value fails a check. ----

HOT bool pack_integer(const Slot* slot, PyObject* value, char* out) {
  int overflow;
  long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
  store_integer(out, slot->size, number);
  return !overflow && holds(&slot->checks, FACT_REAL, number);
}

HOT bool pack_float(const Slot* slot, PyObject* value, char* out) {
  double wide = PyFloat_AsDouble(value);
  if (wide == -1 && PyErr_Occurred()) return false;
  if (slot->size == sizeof wide) {
    memcpy(out, &wide, sizeof wide);
  } else {
    float narrow = (float)wide;
    memcpy(out, &narrow, sizeof narrow);
  }
  return fabs(wide) < slot->limit || !isfinite(wide);
}

static bool pack_encoded(const Slot* slot, PyObject* value, char* out) {
  PyObject* bytes = PyObject_CallOneArg(slot->payload, value);
  bool fits = bytes && PyBytes_Check(bytes) && PyBytes_GET_SIZE(bytes) == slot->size;
  if (fits) memcpy(out, PyBytes_AS_STRING(bytes), slot->size);
  Py_XDECREF(bytes);
  return fits;
}

// Copies a bytes value. If this slot has a rank, the value is an encoded tensor map, preceded by
// the address, shape and strides that it was encoded for. The array must still have those.
static bool pack_bytes(const Slot* slot, PyObject* value, char* out, const Register* registers) {
  Py_ssize_t prefix = layout_registers(slot) * sizeof(Register);
  const char* bytes = PyBytes_AS_STRING(value);
  if (PyBytes_GET_SIZE(value) != prefix + slot->size) return false;
  if (prefix && memcmp(bytes, registers + slot->first_register, prefix)) return false;
  memcpy(out, bytes + prefix, slot->size);
  return true;
}

// Reads an array's facts, and fills its registers if the slot has a rank.
HOT bool read_array_slot(const Slot* slot, PyObject* value, Register* registers,
                         ArrayFacts* array) {
  Register* own = slot->rank == ANY_RANK ? NULL : registers + slot->first_register;
  if (!read_array(&slot->reader, value, slot->checks.asked, slot->rank, own ? &own[1].i : NULL,
                  array))
    return false;
  if (own) own->i = array->address;
  return true;
}

HOT bool pack_array(const Slot* slot, const ArrayFacts* array, char* buffer) {
  // The array of a tensor map is only checked, so its slot has no bytes.
  if (slot->size) memcpy(buffer + slot->offset, &array->address, sizeof array->address);
  return array_passes(&slot->checks, array);
}

// Checks and packs a value into `buffer`, which starts as zeros. An array's size goes to `size`.
HOT bool pack_slot(const Slot* slot, PyObject* value, char* buffer, Register* registers,
                   Register* size) {
  if (!Py_IS_TYPE(value, slot->type)) return false;
  char* out = buffer + slot->offset;
  switch (slot->kind) {
    case SLOT_INTEGER: return pack_integer(slot, value, out);
    case SLOT_FLOAT: return pack_float(slot, value, out);
    case SLOT_ENCODED: return pack_encoded(slot, value, out);
    case SLOT_BYTES: return pack_bytes(slot, value, out, registers);
    case SLOT_WHOLE: return true;
    case SLOT_SEQUENCE: return PySequence_Fast_GET_SIZE(value) == slot->length;
    case SLOT_SAME: return value == slot->payload;
    default: {
      ArrayFacts array;
      if (!read_array_slot(slot, value, registers, &array)) return false;
      size->i = array.size;
      return pack_array(slot, &array, buffer);
    }
  }
}

// ---- Making slots ----

// Reads the fields of a SlotSpec that depend on its kind.
static bool read_kind_fields(PyObject* spec, PyObject* sample, PyObject* helpers, Slot* slot) {
  switch (slot->kind) {
    case SLOT_INTEGER: return read_checks(spec, "checks", FACT_REAL, FACT_REAL, &slot->checks);
    case SLOT_FLOAT: return unpack(helpers, "d", &slot->limit);
    case SLOT_ENCODED:
    case SLOT_SAME: return unpack(helpers, "O", &slot->payload);
    case SLOT_BYTES: return PyBytes_Check(sample) || malformed("a sample is not bytes");
    case SLOT_WHOLE: return true;
    case SLOT_SEQUENCE:
      if (!PyTuple_Check(sample) && !PyList_Check(sample))
        return malformed("a sample is neither a tuple nor a list");
      slot->length = (int)Py_MIN(PySequence_Fast_GET_SIZE(sample), INT_MAX);
      return true;
    default:
      if (!read_checks(spec, "checks", FACT_ADDRESS, FACT_DEVICE, &slot->checks)) return false;
      return slot->kind == SLOT_TORCH ? make_torch_reader(&slot->reader, sample, helpers)
                                      : make_cupy_reader(&slot->reader, sample, helpers);
  }
}

// Reads a SlotSpec. The objects that the slot borrows are appended to `keep`. The sample is not
// among them, because a plan must not keep an array's memory alive.
static bool read_slot(PyObject* spec, const Program* program, PyObject* keep, Slot* slot) {
  static const char* const kinds[] = {
      [SLOT_INTEGER] = "integer", [SLOT_FLOAT] = "float", [SLOT_ENCODED] = "encoded",
      [SLOT_BYTES] = "bytes",     [SLOT_WHOLE] = "whole", [SLOT_SEQUENCE] = "sequence",
      [SLOT_SAME] = "same",       [SLOT_TORCH] = "torch", [SLOT_CUPY] = "cupy"};
  const char* kind_name;
  PyObject *sample, *helpers, *key;
  if (!text_field(spec, "kind", &kind_name) || !object_field(spec, "sample", &sample) ||
      !tuple_field(spec, "helpers", &helpers) || !object_field(spec, "key", &key) ||
      !int_field(spec, "offset", 0, INT_MAX, &slot->offset) ||
      !int_field(spec, "size", 0, INT_MAX, &slot->size) ||
      !int_field(spec, "rank", ANY_RANK, MOST_REGISTERS, &slot->rank) ||
      !int_field(spec, "first_register", 0, MOST_REGISTERS, &slot->first_register) ||
      !int_field(spec, "parent", NO_PARENT, MOST_SLOTS - 1, &slot->parent))
    return false;

  int kind = index_of(kind_name, kinds, sizeof kinds / sizeof *kinds);
  if (kind < 0) return unsupported("the arrays of this library");
  slot->kind = (SlotKind)kind;
  slot->type = Py_TYPE(sample);
  if (PyUnicode_Check(key)) {
    slot->name = key;
  } else if (!to_int(key, "key", 0, INT_MAX, &slot->index)) {
    return false;
  }
  if (slot->rank != ANY_RANK && !check_range("the first register of an array", slot->first_register,
                                             0, program->register_count - layout_registers(slot)))
    return false;
  return !PyList_Append(keep, (PyObject*)slot->type) && !PyList_Append(keep, helpers) &&
         !PyList_Append(keep, key) && read_kind_fields(spec, sample, helpers, slot);
}

// Reads a tuple of SlotSpecs, whose registers belong to `program`, into a new array.
static bool read_slots(PyObject* specs, const Program* program, PyObject* keep, Slot** slots,
                       int* count) {
  if (PyTuple_GET_SIZE(specs) > MOST_SLOTS) return unsupported("so many arguments and parts");
  *count = (int)PyTuple_GET_SIZE(specs);
  *slots = allocate_array(*count, sizeof(Slot));
  if (!*slots) return false;
  for (int i = 0; i < *count; i++)
    if (!read_slot(PyTuple_GET_ITEM(specs, i), program, keep, &(*slots)[i])) return false;
  return true;
}

#endif
