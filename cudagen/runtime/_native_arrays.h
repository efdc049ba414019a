/* The array readers of the fast path: torch's tensors, and CuPy's arrays.
 *
 * A reader returns the address of an array that passes its rule, and otherwise 0,
 * possibly with an exception set.
 */

#define DEFAULT_STREAM ((void*)1)

/* The parts of DLPack 1.x that are read here. */
enum { DL_CUDA = 2 };

typedef struct {
  void* data;
  int32_t device_type, device_id, ndim;
  uint32_t dtype; /* code, bits and lanes */
  const int64_t *shape, *strides;
  uint64_t byte_offset;
} DLTensor;

typedef struct {
  uint32_t major, minor;
  void *older, *allocate, *export_owned, *import_owned;
  int (*view)(PyObject*, DLTensor*);
  int (*current_stream)(int32_t device_type, int32_t device_id, void** stream);
} DLExchange;

typedef struct {
  uint64_t align;
  bool writes;
  const DLExchange* exchange;
  uint32_t tensor_dtype;
  PyObject* is_grad_enabled;
  PyObject* cupy_dtype;
  intptr_t (*cupy_stream)(int device);
} ArrayRule;

static struct {
  PyObject *requires_grad, *dtype, *_c_contiguous, *data, *ptr, *device_id;
} names;

static bool intern_array_names(void) {
#define INTERN(name) (names.name = PyUnicode_InternFromString(#name))
  return INTERN(requires_grad) && INTERN(dtype) && INTERN(_c_contiguous) && INTERN(data) &&
         INTERN(ptr) && INTERN(device_id);
#undef INTERN
}

/* These two take over a new reference, which may be NULL. */
static bool taken_is(PyObject* value, PyObject* expected) {
  bool same = value == expected;
  Py_XDECREF(value);
  return same;
}

static long long taken_number(PyObject* value) {
  long long number = value ? PyLong_AsLongLong(value) : -1;
  Py_XDECREF(value);
  return number;
}

static bool tensor_rule(ArrayRule* rule, PyObject* sample, PyObject* capsule,
                        PyObject* is_grad_enabled) {
  const DLExchange* exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
  DLTensor tensor;
  if (!exchange || exchange->major != 1 || !exchange->view || exchange->view(sample, &tensor))
    return false;
  rule->exchange = exchange;
  rule->tensor_dtype = tensor.dtype;
  rule->is_grad_enabled = is_grad_enabled;
  return true;
}

static uint64_t tensor_address(const ArrayRule* rule, PyObject* value, int device) {
  DLTensor tensor;
  if (rule->exchange->view(value, &tensor) || tensor.dtype != rule->tensor_dtype ||
      tensor.device_type != DL_CUDA || tensor.device_id != device || !tensor.data)
    return 0;
  int64_t step = 1;
  for (int axis = tensor.strides ? tensor.ndim : 0; axis--; step *= tensor.shape[axis])
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != step) return 0;
  if (!step) return 0; /* empty: torch's own address for it is null */
  if (rule->writes && !taken_is(PyObject_GetAttr(value, names.requires_grad), Py_False) &&
      (PyErr_Occurred() || !taken_is(PyObject_CallNoArgs(rule->is_grad_enabled), Py_False)))
    return 0;
  return (uint64_t)(uintptr_t)tensor.data + tensor.byte_offset;
}

static bool tensor_stream(const ArrayRule* rule, int device, void** stream) {
  if (rule->exchange->current_stream(DL_CUDA, device, stream)) return false;
  if (!*stream) *stream = DEFAULT_STREAM;
  return true;
}

static bool cupy_rule(ArrayRule* rule, PyObject* dtype, PyObject* capsule) {
  rule->cupy_dtype = dtype;
  rule->cupy_stream = (intptr_t (*)(int))PyCapsule_GetPointer(capsule, "intptr_t (int)");
  return rule->cupy_stream != NULL;
}

static uint64_t cupy_address(const ArrayRule* rule, PyObject* value, int device) {
  PyObject* dtype = PyObject_GetAttr(value, names.dtype);
  bool fits = dtype && PyObject_RichCompareBool(dtype, rule->cupy_dtype, Py_EQ) == 1;
  Py_XDECREF(dtype);
  fits = fits && taken_is(PyObject_GetAttr(value, names._c_contiguous), Py_True);
  PyObject* memory = fits ? PyObject_GetAttr(value, names.data) : NULL;
  fits = memory && taken_number(PyObject_GetAttr(memory, names.device_id)) == device;
  long long address = fits ? taken_number(PyObject_GetAttr(memory, names.ptr)) : 0;
  Py_XDECREF(memory);
  return address < 0 ? 0 : (uint64_t)address;
}

static bool cupy_stream(const ArrayRule* rule, int device, void** stream) {
  intptr_t handle = rule->cupy_stream(device);
  *stream = handle ? (void*)handle : DEFAULT_STREAM;
  return !PyErr_Occurred();
}
