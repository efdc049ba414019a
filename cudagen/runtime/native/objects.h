// Helpers for reading Python objects quickly, and safely where Python has no GIL.
//
// Include this header first: it brings in Python.h, which must precede the standard headers.
#ifndef CUDAGEN_OBJECTS_H
#define CUDAGEN_OBJECTS_H

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>

#if PY_VERSION_HEX < 0x030D0000  // Before 3.13, the GIL is the critical section.
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }
#endif

// Marks a function on the path of every launch, where a call would cost as much as its body.
#define HOT static inline Py_ALWAYS_INLINE

// The attribute names that are looked up at every launch, interned once as `names.shape` etc.
// clang-format off
#define NAMES(X) \
  /* of torch's tensors and CuPy's arrays */ \
  X(dtype) X(shape) X(requires_grad) X(is_neg) X(data_ptr) X(get_device) X(is_contiguous) \
  X(numel) X(stride) X(storage_offset) X(element_size) X(strides) X(size) X(itemsize) \
  X(is_nested) X(_c_contiguous) X(data) X(ptr) X(device_id) \
  /* of a Config */ \
  X(grid) X(block) X(shared) X(stream) X(device) X(cluster) X(cooperative) X(items) \
  X(dependent) X(carveout) X(priority)
// clang-format on
#define AS_MEMBER(name) PyObject* name;
#define AS_INTERNED(name) (names.name = PyUnicode_InternFromString(#name)) &&

static struct {
  NAMES(AS_MEMBER)
} names;

static bool intern_names(void) { return NAMES(AS_INTERNED) true; }

// ---- References that another thread may drop ----

// Returns a new reference to an item of a list, or NULL past its end.
static inline PyObject* item_of(PyObject* list, Py_ssize_t index) {
  PyObject* item;
  Py_BEGIN_CRITICAL_SECTION(list);
  item = index < PyList_GET_SIZE(list) ? Py_NewRef(PyList_GET_ITEM(list, index)) : NULL;
  Py_END_CRITICAL_SECTION();
  return item;
}

// Returns a new reference to a list that is a member of `owner`, or NULL if it holds no list.
static inline PyObject* list_member(PyObject* owner, PyObject** member) {
  PyObject* list;
  Py_BEGIN_CRITICAL_SECTION(owner);
  list = *member && PyList_CheckExact(*member) ? Py_NewRef(*member) : NULL;
  Py_END_CRITICAL_SECTION();
  return list;
}

// ---- Results of calls ----
//
// Each `take_` function consumes a new reference, which is NULL if the call that made it failed.

static inline bool take_is(PyObject* value, PyObject* expected) {
  bool same = value == expected;
  Py_XDECREF(value);
  return same;
}

// Returns -1 on failure.
static inline long long take_number(PyObject* value) {
  long long number = value ? PyLong_AsLongLong(value) : -1;
  Py_XDECREF(value);
  return number;
}

// Divides a tuple of `count` integers by `unit`. Returns false if there is a remainder.
static bool take_numbers(PyObject* tuple, int count, long long unit, long long* out) {
  bool fits = tuple && PyTuple_Check(tuple) && PyTuple_GET_SIZE(tuple) == count && unit > 0;
  for (int i = 0; fits && i < count; i++) {
    long long number = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, i));
    out[i] = number / unit;
    fits = number % unit == 0 && !(number == -1 && PyErr_Occurred());
  }
  Py_XDECREF(tuple);
  return fits;
}

// ---- Attributes and methods that are looked up once ----
//
// Finding a getter or method that is written in C takes as long as calling it, so a plan finds it
// when the plan is made. An object of any other type gets the ordinary lookup.

typedef struct {
  PyObject* name;
  PyTypeObject* type;  // NULL if there is no getter in C. The plan keeps it alive.
  const PyGetSetDef* getter;
} Attribute;

static Attribute find_attribute(PyTypeObject* type, PyObject* name) {
  Attribute attribute = {.name = name};
  PyObject* found = PyObject_GetAttr((PyObject*)type, name);
  if (found && Py_IS_TYPE(found, &PyGetSetDescr_Type) &&
      type->tp_getattro == PyObject_GenericGetAttr && PyType_IsSubtype(type, PyDescr_TYPE(found)) &&
      ((PyGetSetDescrObject*)found)->d_getset->get) {
    attribute.type = type;
    attribute.getter = ((PyGetSetDescrObject*)found)->d_getset;
  }
  Py_XDECREF(found);
  PyErr_Clear();
  return attribute;
}

static inline PyObject* get_attribute(const Attribute* attribute, PyObject* object) {
  if (!Py_IS_TYPE(object, attribute->type)) return PyObject_GetAttr(object, attribute->name);
  return attribute->getter->get(object, attribute->getter->closure);
}

// A method that takes no arguments.
typedef struct {
  PyObject* name;
  PyTypeObject* type;  // NULL if the method is not in C. The plan keeps it alive.
  PyCFunction function;
} Method;

static Method find_method(PyTypeObject* type, PyObject* name) {
  Method method = {.name = name};
  PyObject* found = PyObject_GetAttr((PyObject*)type, name);
  if (found && Py_IS_TYPE(found, &PyMethodDescr_Type) &&
      PyType_IsSubtype(type, PyDescr_TYPE(found)) &&
      ((PyMethodDescrObject*)found)->d_method->ml_flags == METH_NOARGS) {
    method.type = type;
    method.function = ((PyMethodDescrObject*)found)->d_method->ml_meth;
  }
  Py_XDECREF(found);
  PyErr_Clear();
  return method;
}

static inline PyObject* call_method(const Method* method, PyObject* object) {
  if (!Py_IS_TYPE(object, method->type)) return PyObject_CallMethodNoArgs(object, method->name);
  return method->function(object, NULL);
}

// Clears the exception that made a plan give up, so that the slow path can raise its own.
// Returns false for one that must propagate, such as KeyboardInterrupt.
static inline bool dismiss_error(void) {
  if (!PyErr_Occurred()) return true;
  if (!PyErr_ExceptionMatches(PyExc_Exception)) return false;
  PyErr_Clear();
  return true;
}

#endif
