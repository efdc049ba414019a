// Reads the address, device and layout of torch's tensors and CuPy's arrays.
//
// A reader is made from a sample array, and reads only arrays of that type and dtype. For any other
// it returns false, perhaps with an exception set.
#ifndef CUDAGEN_ARRAYS_H
#define CUDAGEN_ARRAYS_H

#include "objects.h"
#include "checks.h"
#include "driver.h"
#include "specs.h"

#include <assert.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

// ---- The parts of DLPack 1.x that are used here, copied from dlpack.h ----

enum { DL_CUDA = 2 };

typedef struct {
  void* data;
  int32_t device_type, device_id, ndim;
  uint32_t dtype;  // code, bits and lanes
  const int64_t *shape, *strides;
  uint64_t byte_offset;
} DLTensor;
static_assert(sizeof(DLTensor) == 48 && offsetof(DLTensor, device_type) == 8 &&
                  offsetof(DLTensor, ndim) == 16 && offsetof(DLTensor, dtype) == 20 &&
                  offsetof(DLTensor, shape) == 24 && offsetof(DLTensor, byte_offset) == 40,
              "DLTensor");

// DLPackExchangeAPI: functions that a library exports, to describe an array without Python.
typedef struct {
  uint32_t major, minor;
  void *older, *allocate, *export_owned, *import_owned;
  int (*view)(PyObject*, DLTensor*);
  int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
} DLExchange;
static_assert(sizeof(DLExchange) == 56 && offsetof(DLExchange, view) == 40 &&
                  offsetof(DLExchange, current_stream) == 48,
              "DLPackExchangeAPI");

// ---- What a reader finds ----

enum { ANY_RANK = -1, MOST_AXES = 64 };

// These facts take time to read, so each is valid only if it was asked for.
#define COSTLY_FACTS (FACT_BIT(FACT_SIZE) | FACT_BIT(FACT_WRITABLE) | FACT_BIT(FACT_NEGATED))

typedef struct {
  long long address, device;
  long long size;  // in elements, from the first to the last, with any gaps
  bool contiguous, writable, negated;
} ArrayFacts;

typedef struct {
  int rank;         // the required rank, or ANY_RANK; reading the shape sets the actual rank
  long long* axes;  // the shape, and then the strides in elements
} Layout;

// Its objects are borrowed from the slot's helpers, which the plan keeps alive.
typedef struct {
  bool is_torch;
  PyObject* dtype;
  PyObject* raw_stream;  // a function from a device to the handle of its current stream
  Attribute dtype_of;
  // For torch:
  const DLExchange* exchange;  // NULL before torch 2.10
  uint32_t dlpack_dtype;
  PyObject* is_grad_enabled;
  Attribute requires_grad;
  Method is_neg;
  // For CuPy:
  intptr_t (*cupy_stream)(int device);  // NULL before CuPy 14
  Attribute data, ptr, device_id, is_contiguous, size;
} Reader;

// Consumes a tuple, and makes it the shape of `layout`.
static bool take_shape(PyObject* shape, Layout* layout) {
  if (layout->rank == ANY_RANK && shape && PyTuple_Check(shape) &&
      PyTuple_GET_SIZE(shape) <= MOST_AXES)
    layout->rank = (int)PyTuple_GET_SIZE(shape);
  return take_numbers(shape, layout->rank, 1, layout->axes);
}

// Consumes a tuple of strides, and divides each by `unit` to get strides in elements.
static bool take_strides(PyObject* strides, long long unit, Layout* layout) {
  return take_numbers(strides, layout->rank, unit, layout->axes + layout->rank);
}

// ---- torch ----

// `helpers` comes from the torch adapter's `native_helpers`.
static bool make_torch_reader(Reader* reader, PyObject* sample, PyObject* helpers) {
  PyObject* capsule;
  if (!unpack(helpers, "OOOO", &reader->dtype, &reader->raw_stream, &capsule,
              &reader->is_grad_enabled))
    return false;
  reader->is_torch = true;
  reader->dtype_of = find_attribute(Py_TYPE(sample), names.dtype);
  reader->requires_grad = find_attribute(Py_TYPE(sample), names.requires_grad);
  reader->is_neg = find_method(Py_TYPE(sample), names.is_neg);

  if (!PyCapsule_IsValid(capsule, "dlpack_exchange_api")) return true;
  const DLExchange* exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
  if (exchange->major != 1 || !exchange->view) return true;
  DLTensor tensor;
  if (exchange->view(sample, &tensor))
    return dismiss_error() && unsupported("a tensor that DLPack cannot describe");
  reader->exchange = exchange;
  reader->dlpack_dtype = tensor.dtype;
  return true;
}

// Reads a tensor with one call into torch.
HOT bool read_by_dlpack(const Reader* reader, PyObject* value, ArrayFacts* array, Layout* layout) {
  bool wants_axes = layout->rank != ANY_RANK;
  DLTensor tensor;
  if (reader->exchange->view(value, &tensor) || tensor.dtype != reader->dlpack_dtype ||
      tensor.device_type != DL_CUDA || !tensor.data ||
      (wants_axes ? tensor.ndim != layout->rank : tensor.ndim > MOST_AXES))
    return false;
  array->address = (long long)((uintptr_t)tensor.data + tensor.byte_offset);
  array->device = tensor.device_id;

  int64_t size = 1;
  bool contiguous = true;
  for (int axis = tensor.ndim - 1; axis >= 0; axis--) {
    if (tensor.strides && tensor.shape[axis] != 1 && tensor.strides[axis] != size)
      contiguous = false;
    size *= tensor.shape[axis];
  }
  array->size = size;
  array->contiguous = contiguous;
  if (contiguous && !wants_axes) return true;

  layout->rank = tensor.ndim;
  for (int axis = 0; axis < tensor.ndim; axis++) {
    layout->axes[axis] = tensor.shape[axis];
    if (!contiguous) layout->axes[tensor.ndim + axis] = tensor.strides[axis];
  }
  return true;
}

// Calls a method that returns a number or a bool. Returns false unless that is `least` or more.
static bool ask(PyObject* value, PyObject* method, long long least, long long* out) {
  *out = take_number(PyObject_CallMethodNoArgs(value, method));
  return *out >= least;
}

// Reads a tensor through the methods that every release of torch has.
static bool read_by_methods(const Reader* reader, PyObject* value, ArrayFacts* array,
                            Layout* layout) {
  long long contiguous;
  if (!take_is(get_attribute(&reader->dtype_of, value), reader->dtype) ||
      !take_is(PyObject_GetAttr(value, names.is_nested), Py_False) ||
      !ask(value, names.data_ptr, 1, &array->address) ||
      !ask(value, names.get_device, 0, &array->device) ||
      !ask(value, names.numel, 0, &array->size) || !ask(value, names.is_contiguous, 0, &contiguous))
    return false;
  array->contiguous = contiguous;
  if (contiguous && layout->rank == ANY_RANK) return true;
  return take_shape(PyObject_GetAttr(value, names.shape), layout) &&
         (contiguous || take_strides(PyObject_CallMethodNoArgs(value, names.stride), 1, layout));
}

// A tensor with no storage reports its byte offset as its address. No offset is this large.
#define PAST_ANY_OFFSET (1LL << 40)

static bool has_storage(PyObject* tensor, long long address) {
  long long offset, element_size;
  return ask(tensor, names.storage_offset, 0, &offset) &&
         ask(tensor, names.element_size, 1, &element_size) && address != offset * element_size;
}

HOT bool read_torch(const Reader* reader, PyObject* value, unsigned asked, ArrayFacts* array,
                    Layout* layout) {
  if (!(reader->exchange ? read_by_dlpack(reader, value, array, layout)
                         : read_by_methods(reader, value, array, layout)))
    return false;
  if (array->size == 0) return false;  // The slow path gives an empty tensor a null address.
  if (array->address < PAST_ANY_OFFSET && !has_storage(value, array->address)) return false;

  // No kernel accepts a lazily negated view, so fail here instead of setting `array->negated`.
  if ((asked & FACT_BIT(FACT_NEGATED)) && !take_is(call_method(&reader->is_neg, value), Py_False))
    return false;
  // A kernel must not write to a tensor that autograd is tracking.
  if ((asked & FACT_BIT(FACT_WRITABLE)) &&
      !take_is(get_attribute(&reader->requires_grad, value), Py_False)) {
    if (PyErr_Occurred()) return false;
    array->writable = take_is(PyObject_CallNoArgs(reader->is_grad_enabled), Py_False);
    return !PyErr_Occurred();
  }
  return true;
}

// ---- CuPy ----

// `helpers` comes from the CuPy adapter's `native_helpers`.
static bool make_cupy_reader(Reader* reader, PyObject* sample, PyObject* helpers) {
  PyObject* capsule;
  PyTypeObject *array = Py_TYPE(sample), *memory_pointer;
  if (!unpack(helpers, "OOOO!", &reader->dtype, &reader->raw_stream, &capsule, &PyType_Type,
              &memory_pointer))
    return false;
  reader->dtype_of = find_attribute(array, names.dtype);
  reader->data = find_attribute(array, names.data);
  reader->is_contiguous = find_attribute(array, names._c_contiguous);
  reader->size = find_attribute(array, names.size);
  reader->ptr = find_attribute(memory_pointer, names.ptr);
  reader->device_id = find_attribute(memory_pointer, names.device_id);
  if (PyCapsule_IsValid(capsule, "intptr_t (int)"))  // Cython names it by its signature.
    reader->cupy_stream = (intptr_t (*)(int))PyCapsule_GetPointer(capsule, "intptr_t (int)");
  return true;
}

static bool read_cupy_layout(PyObject* value, bool contiguous, Layout* layout) {
  if (!take_shape(PyObject_GetAttr(value, names.shape), layout)) return false;
  if (contiguous) return true;
  long long item_size = take_number(PyObject_GetAttr(value, names.itemsize));
  return item_size > 0 && take_strides(PyObject_GetAttr(value, names.strides), item_size, layout);
}

HOT bool read_cupy(const Reader* reader, PyObject* value, unsigned asked, ArrayFacts* array,
                   Layout* layout) {
  PyObject* dtype = get_attribute(&reader->dtype_of, value);
  bool has_dtype = dtype == reader->dtype ||
                   (dtype && PyObject_RichCompareBool(dtype, reader->dtype, Py_EQ) == 1);
  Py_XDECREF(dtype);
  PyObject* memory = has_dtype ? get_attribute(&reader->data, value) : NULL;
  if (!memory) return false;
  array->device = take_number(get_attribute(&reader->device_id, memory));
  if (array->device >= 0) array->address = take_number(get_attribute(&reader->ptr, memory));
  Py_DECREF(memory);
  if (array->address <= 0) return false;

  array->contiguous = take_is(get_attribute(&reader->is_contiguous, value), Py_True);
  if (!array->contiguous && PyErr_Occurred()) return false;
  bool wants_size = asked & FACT_BIT(FACT_SIZE);
  if (wants_size) array->size = take_number(get_attribute(&reader->size, value));
  if (array->size < 0) return false;
  bool needs_axes = layout->rank != ANY_RANK || (wants_size && !array->contiguous);
  return !needs_axes || read_cupy_layout(value, array->contiguous, layout);
}

// ---- Either library ----

static void fill_contiguous_strides(const Layout* layout) {
  long long stride = 1;
  for (int axis = layout->rank - 1; axis >= 0; axis--) {
    layout->axes[layout->rank + axis] = stride;
    stride *= layout->axes[axis];
  }
}

// Returns the number of elements from an array's first to its last, with any gaps.
static long long extent_of(const Layout* layout) {
  long long extent = 1;
  for (int axis = 0; axis < layout->rank; axis++)
    extent += (layout->axes[axis] - 1) * llabs(layout->axes[layout->rank + axis]);
  return extent;
}

// Reads an array's facts. Unless `rank` is ANY_RANK, the array must have that rank, and its shape
// and strides are written to `axes`.
HOT bool read_array(const Reader* reader, PyObject* value, unsigned asked, int rank,
                    long long* axes, ArrayFacts* array) {
  long long scratch[2 * MOST_AXES];
  Layout layout = {rank, rank == ANY_RANK ? scratch : axes};
  // An initialiser would become `rep stos` in GCC, which takes as long as reading the array.
  array->address = array->size = 0;
  array->writable = true;
  array->negated = false;
  if (!(reader->is_torch ? read_torch(reader, value, asked, array, &layout)
                         : read_cupy(reader, value, asked, array, &layout)))
    return false;
  if (array->contiguous && rank != ANY_RANK) fill_contiguous_strides(&layout);
  if (!array->contiguous && (asked & FACT_BIT(FACT_SIZE))) array->size = extent_of(&layout);
  return true;
}

HOT bool array_passes(const Checks* checks, const ArrayFacts* array) {
  return holds(checks, FACT_ADDRESS, array->address) && !(array->address & checks->misaligned) &&
         holds(checks, FACT_DEVICE, array->device) &&
         holds(checks, FACT_CONTIGUOUS, array->contiguous) &&
         holds(checks, FACT_WRITABLE, array->writable) &&
         holds(checks, FACT_NEGATED, array->negated);
}

// Finds the stream that the reader's library is using on a device.
HOT bool current_stream(const Reader* reader, int device, void** stream) {
  if (reader->exchange) {
    if (reader->exchange->current_stream(DL_CUDA, device, stream)) return false;
  } else {
    intptr_t handle = reader->cupy_stream
                          ? reader->cupy_stream(device)
                          : take_number(PyObject_CallFunction(reader->raw_stream, "i", device));
    if (PyErr_Occurred()) return false;
    *stream = (void*)handle;
  }
  if (!*stream) *stream = DEFAULT_STREAM;
  return true;
}

#endif
