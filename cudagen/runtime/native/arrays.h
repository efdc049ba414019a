/* The array readers of the fast path: torch's tensors, and CuPy's arrays.
 *
 * A reader gives the facts of an array of its sample's dtype. For any other it is false,
 * possibly with an exception set.
 */

#define DEFAULT_STREAM ((void*)1)

/* The parts of DLPack 1.x that are read here. */
enum { DL_CUDA = 2, MOST_AXES = 64 };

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
  PyObject *dtype, *raw_stream;
  Attribute dtype_of;
  /* torch; it has `exchange` from 2.10 on */
  const DLExchange* exchange;
  uint32_t tensor_dtype;
  PyObject* is_grad_enabled;
  Attribute requires_grad;
  Method is_neg;
  /* CuPy; it has `cupy_stream` from 14 on */
  intptr_t (*cupy_stream)(int device);
  Attribute data, ptr, device_id, is_contiguous, size;
} Reader;

/* Where an array's axes are wanted: its shape, and then its strides. */
typedef struct {
  int rank;
  long long* axes;
} Layout;

#define NAMES(X) \
  X(requires_grad) X(is_neg) X(dtype) X(shape) X(strides) X(size) X(itemsize) X(_c_contiguous) \
  X(data) X(ptr) X(device_id) X(data_ptr) X(get_device) X(is_contiguous) X(numel) X(stride) \
  X(storage_offset) X(element_size)
#define AS_MEMBER(name) PyObject* name;
#define AS_INTERNED(name) (names.name = PyUnicode_InternFromString(#name)) &&

static struct {
  NAMES(AS_MEMBER)
} names;

static bool intern_array_names(void) { return NAMES(AS_INTERNED) true; }

static void fill_contiguous_strides(const Layout* layout) {
  long long step = 1;
  for (int axis = layout->rank; axis--; step *= layout->axes[axis])
    layout->axes[layout->rank + axis] = step;
}

/* The elements from its first to its last, with any gaps. */
static long long extent_of(const Layout* layout) {
  long long extent = 1;
  for (int axis = 0; axis < layout->rank; axis++)
    extent += (layout->axes[axis] - 1) * llabs(layout->axes[layout->rank + axis]);
  return extent;
}

/* Takes over a tuple, and gives `layout` that shape. One of rank -1 takes any. */
static bool take_shape(PyObject* shape, Layout* layout) {
  if (layout->rank < 0 && shape && PyTuple_Check(shape) && PyTuple_GET_SIZE(shape) <= MOST_AXES)
    layout->rank = (int)PyTuple_GET_SIZE(shape);
  return taken_numbers(shape, layout->rank, 1, layout->axes);
}

/* ---- torch ---- */

static bool tensor_reader(Reader* reader, PyObject* sample, PyObject* helpers) {
  PyObject* capsule;
  if (!PyArg_ParseTuple(helpers, "OOOO", &reader->dtype, &reader->raw_stream, &capsule,
                        &reader->is_grad_enabled))
    return false;
  reader->dtype_of = attribute_of(Py_TYPE(sample), names.dtype);
  reader->requires_grad = attribute_of(Py_TYPE(sample), names.requires_grad);
  reader->is_neg = method_of(Py_TYPE(sample), names.is_neg);
  if (!PyCapsule_IsValid(capsule, "dlpack_exchange_api")) return true;
  const DLExchange* exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
  if (exchange->major != 1 || !exchange->view) return true;
  DLTensor tensor;
  if (exchange->view(sample, &tensor)) return false;
  reader->exchange = exchange;
  reader->tensor_dtype = tensor.dtype;
  return true;
}

STEP bool view_tensor(const Reader* reader, PyObject* value, long long* facts, Layout* layout,
                      bool wants_axes) {
  DLTensor tensor;
  if (reader->exchange->view(value, &tensor) || tensor.dtype != reader->tensor_dtype ||
      tensor.device_type != DL_CUDA || !tensor.data ||
      (wants_axes ? tensor.ndim != layout->rank : tensor.ndim > MOST_AXES))
    return false;
  int64_t size = 1;
  bool is_contiguous = true;
  for (int axis = tensor.ndim; axis--; size *= tensor.shape[axis])
    if (tensor.strides && tensor.shape[axis] != 1 && tensor.strides[axis] != size) is_contiguous = false;
  layout->rank = tensor.ndim;
  for (int axis = 0; (wants_axes || !is_contiguous) && axis < tensor.ndim; axis++) {
    layout->axes[axis] = tensor.shape[axis];
    if (!is_contiguous) layout->axes[tensor.ndim + axis] = tensor.strides[axis];
  }
  facts[FACT_contiguous] = is_contiguous;
  facts[FACT_size] = size;
  facts[FACT_address] = (long long)((uintptr_t)tensor.data + tensor.byte_offset);
  facts[FACT_device] = tensor.device_id;
  return true;
}

/* The same, through the methods that every release has. */
static bool ask_tensor(const Reader* reader, PyObject* value, long long* facts, Layout* layout,
                       bool wants_axes) {
#define ASK(name) PyObject_CallMethodNoArgs(value, names.name)
  if (!taken_is(get(&reader->dtype_of, value), reader->dtype) ||
      (facts[FACT_address] = taken_number(ASK(data_ptr))) <= 0 ||
      (facts[FACT_device] = taken_number(ASK(get_device))) < 0 ||
      (facts[FACT_size] = taken_number(ASK(numel))) < 0 ||
      (facts[FACT_contiguous] = taken_number(ASK(is_contiguous))) < 0)
    return false;
  if (facts[FACT_contiguous] && !wants_axes) return true;
  return take_shape(PyObject_GetAttr(value, names.shape), layout) &&
         (facts[FACT_contiguous] || taken_numbers(ASK(stride), layout->rank, 1, layout->axes + layout->rank));
#undef ASK
}

/* A view of no storage gives its offset for its address. No offset is as large as this. */
#define PAST_ANY_OFFSET (1LL << 40)

static bool has_memory(PyObject* tensor, long long address) {
  long long offset = taken_number(PyObject_CallMethodNoArgs(tensor, names.storage_offset));
  long long size = offset < 0 ? -1 : taken_number(PyObject_CallMethodNoArgs(tensor, names.element_size));
  return size > 0 && address != offset * size;
}

STEP bool read_tensor(const Reader* reader, PyObject* value, unsigned asked, long long* facts,
                      Layout* layout) {
  bool wants_axes = layout->rank >= 0;
  if (!(reader->exchange ? view_tensor(reader, value, facts, layout, wants_axes)
                         : ask_tensor(reader, value, facts, layout, wants_axes)))
    return false;
  if (facts[FACT_address] < PAST_ANY_OFFSET && !has_memory(value, facts[FACT_address])) return false;
  facts[FACT_negated] = asked & 1u << FACT_negated && !taken_is(call_method(&reader->is_neg, value), Py_False);
  if (facts[FACT_negated]) return false;
  facts[FACT_writable] =
      asked & 1u << FACT_writable &&
      (taken_is(get(&reader->requires_grad, value), Py_False) ||
       (!PyErr_Occurred() && taken_is(PyObject_CallNoArgs(reader->is_grad_enabled), Py_False)));
  return facts[FACT_size] > 0; /* torch's own address for an empty tensor is null */
}

/* ---- CuPy ---- */

static bool cupy_reader(Reader* reader, PyObject* sample, PyObject* helpers) {
  PyObject* capsule;
  PyTypeObject *array = Py_TYPE(sample), *memory;
  if (!PyArg_ParseTuple(helpers, "OOOO!", &reader->dtype, &reader->raw_stream, &capsule, &PyType_Type,
                        &memory))
    return false;
  reader->dtype_of = attribute_of(array, names.dtype);
  reader->data = attribute_of(array, names.data);
  reader->is_contiguous = attribute_of(array, names._c_contiguous);
  reader->size = attribute_of(array, names.size);
  reader->ptr = attribute_of(memory, names.ptr);
  reader->device_id = attribute_of(memory, names.device_id);
  if (PyCapsule_IsValid(capsule, "intptr_t (int)"))
    reader->cupy_stream = (intptr_t (*)(int))PyCapsule_GetPointer(capsule, "intptr_t (int)");
  return true;
}

static bool read_cupy_layout(PyObject* value, bool is_contiguous, Layout* layout) {
  if (!take_shape(PyObject_GetAttr(value, names.shape), layout)) return false;
  long long unit = is_contiguous ? 0 : taken_number(PyObject_GetAttr(value, names.itemsize));
  return is_contiguous || (unit > 0 && taken_numbers(PyObject_GetAttr(value, names.strides),
                                                     layout->rank, unit, layout->axes + layout->rank));
}

STEP bool read_cupy(const Reader* reader, PyObject* value, unsigned asked, long long* facts,
                    Layout* layout) {
  PyObject* dtype = get(&reader->dtype_of, value);
  bool fits = dtype == reader->dtype || (dtype && PyObject_RichCompareBool(dtype, reader->dtype, Py_EQ) == 1);
  Py_XDECREF(dtype);
  PyObject* memory = fits ? get(&reader->data, value) : NULL;
  if (!memory) return false;
  fits = (facts[FACT_device] = taken_number(get(&reader->device_id, memory))) >= 0 &&
         (facts[FACT_address] = taken_number(get(&reader->ptr, memory))) > 0;
  Py_DECREF(memory);
  facts[FACT_contiguous] = fits && taken_is(get(&reader->is_contiguous, value), Py_True);
  facts[FACT_negated] = false, facts[FACT_writable] = true;
  bool wants_size = asked & 1u << FACT_size;
  if (fits && wants_size) fits = (facts[FACT_size] = taken_number(get(&reader->size, value))) >= 0;
  bool wants_axes = layout->rank >= 0 || (wants_size && !facts[FACT_contiguous]);
  return fits && (!wants_axes || read_cupy_layout(value, facts[FACT_contiguous], layout));
}

/* ---- Either ---- */

/* With a `rank` of -1 it takes any, and leaves `axes` alone. Its `size` counts any gaps. */
STEP bool read_array(const Reader* reader, PyObject* value, unsigned asked, long long* facts,
                     int rank, long long* axes) {
  long long unwanted[2 * MOST_AXES];
  Layout layout = {rank, rank < 0 ? unwanted : axes};
  facts[FACT_size] = 0;
  if (!(reader->is_grad_enabled ? read_tensor(reader, value, asked, facts, &layout)
                                : read_cupy(reader, value, asked, facts, &layout)))
    return false;
  if (facts[FACT_contiguous] && rank >= 0) fill_contiguous_strides(&layout);
  if (!facts[FACT_contiguous] && asked & 1u << FACT_size) facts[FACT_size] = extent_of(&layout);
  return true;
}

STEP bool current_stream(const Reader* reader, int device, void** stream) {
  if (reader->exchange) {
    if (reader->exchange->current_stream(DL_CUDA, device, stream)) return false;
  } else {
    *stream = (void*)(reader->cupy_stream ? reader->cupy_stream(device)
                                          : (intptr_t)taken_number(PyObject_CallFunction(reader->raw_stream, "i", device)));
    if (PyErr_Occurred()) return false;
  }
  if (!*stream) *stream = DEFAULT_STREAM;
  return true;
}
