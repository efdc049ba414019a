// Reads the specs that plans are made from: the named tuples of specs.py.
//
// Every index, offset and size is checked here, once, so that replaying a plan need check none.
// A function that returns false or NULL has raised one of two kinds of exception:
//
//   - NotImplementedError or OverflowError: the spec is sound, but beyond this extension, as with
//     too many arguments. Python then does without the plan.
//   - ValueError, TypeError or AttributeError: the spec is malformed, which is a bug in cudagen.
#ifndef CUDAGEN_SPECS_H
#define CUDAGEN_SPECS_H

#include "objects.h"

#include <stdarg.h>
#include <stdbool.h>
#include <string.h>

static bool unsupported(const char* what) {
  PyErr_Format(PyExc_NotImplementedError, "the C extension does not support %s", what);
  return false;
}

static bool malformed(const char* problem) {
  PyErr_Format(PyExc_ValueError, "malformed plan: %s", problem);
  return false;
}

// Checks that `least <= value <= most`.
static bool check_range(const char* what, long long value, long long least, long long most) {
  if (least <= value && value <= most) return true;
  PyErr_Format(PyExc_ValueError, "malformed plan: %s is %lld, but must be from %lld to %lld", what,
               value, least, most);
  return false;
}

static bool check_index(const char* what, long long index, long long count) {
  return check_range(what, index, 0, count - 1);
}

// Returns a field of a named tuple as a borrowed reference, which the tuple keeps alive.
static PyObject* borrow_field(PyObject* spec, PyObject* name) {
  PyObject* value = PyObject_GetAttr(spec, name);
  if (!value) return NULL;
  bool is_item = false;
  for (Py_ssize_t i = 0; !is_item && PyTuple_Check(spec) && i < PyTuple_GET_SIZE(spec); i++)
    is_item = PyTuple_GET_ITEM(spec, i) == value;
  Py_DECREF(value);
  if (is_item) return value;
  return PyErr_Format(PyExc_TypeError, "malformed plan: %U is not a field of a named tuple", name);
}

// ---- Fields by type. Objects are borrowed. ----

static bool object_field(PyObject* spec, const char* name, PyObject** out) {
  PyObject* key = PyUnicode_InternFromString(name);
  *out = key ? borrow_field(spec, key) : NULL;
  Py_XDECREF(key);
  return *out != NULL;
}

static bool tuple_field(PyObject* spec, const char* name, PyObject** out) {
  if (!object_field(spec, name, out)) return false;
  if (PyTuple_Check(*out)) return true;
  PyErr_Format(PyExc_TypeError, "malformed plan: %s is not a tuple", name);
  return false;
}

static bool text_field(PyObject* spec, const char* name, const char** out) {
  PyObject* value;
  return object_field(spec, name, &value) && PyArg_Parse(value, "s", out);
}

static bool bool_field(PyObject* spec, const char* name, bool* out) {
  PyObject* value;
  int truth = object_field(spec, name, &value) ? PyObject_IsTrue(value) : -1;
  *out = truth > 0;
  return truth >= 0;
}

static bool to_int(PyObject* value, const char* what, int least, int most, int* out) {
  return PyArg_Parse(value, "i", out) && check_range(what, *out, least, most);
}

static bool int_field(PyObject* spec, const char* name, int least, int most, int* out) {
  PyObject* value;
  return object_field(spec, name, &value) && to_int(value, name, least, most, out);
}

// Reads a tuple of at most `capacity` integers, each from 0 to `most`.
static bool ints_field(PyObject* spec, const char* name, int most, int capacity, int* out,
                       int* count) {
  PyObject* tuple;
  if (!tuple_field(spec, name, &tuple)) return false;
  if (PyTuple_GET_SIZE(tuple) > capacity) return unsupported("so many operands or parameters");
  *count = (int)PyTuple_GET_SIZE(tuple);
  for (int i = 0; i < *count; i++)
    if (!to_int(PyTuple_GET_ITEM(tuple, i), name, 0, most, &out[i])) return false;
  return true;
}

// Converts an integer to a pointer of any type, at `out`. It also serves as an "O&" converter.
static int to_pointer(PyObject* value, void* out) {
  void* address = PyLong_AsVoidPtr(value);
  memcpy(out, &address, sizeof address);
  return !PyErr_Occurred();
}

// Reads a pointer that must not be null.
static bool pointer_field(PyObject* spec, const char* name, void* out) {
  PyObject* value;
  if (!object_field(spec, name, &value) || !to_pointer(value, out)) return false;
  if (PyObject_IsTrue(value)) return true;
  PyErr_Format(PyExc_ValueError, "malformed plan: %s is null", name);
  return false;
}

// Unpacks a short, plain tuple, as PyArg_ParseTuple does.
static bool unpack(PyObject* tuple, const char* format, ...) {
  if (!PyTuple_Check(tuple)) return malformed("a row is not a tuple");
  va_list outputs;
  va_start(outputs, format);
  bool fits = PyArg_VaParse(tuple, format, outputs);
  va_end(outputs);
  return fits;
}

// Returns the position of `name` among `count` choices, or -1.
static int index_of(const char* name, const char* const* choices, int count) {
  for (int i = 0; i < count; i++)
    if (!strcmp(name, choices[i])) return i;
  return -1;
}

// Turns the list of the objects that a plan borrows into a tuple. The collector may empty a list
// in a cycle while the plan still exists, but never a tuple.
static bool freeze(PyObject** list) {
  Py_SETREF(*list, PyList_AsTuple(*list));
  return *list != NULL;
}

// Allocates a zeroed array, or raises MemoryError.
static void* allocate_array(Py_ssize_t count, size_t item_size) {
  void* array = PyMem_Calloc(count, item_size);
  return array ? array : PyErr_NoMemory();
}

#endif
