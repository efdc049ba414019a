/* The fast path of a launch. It follows the plans that plans.py describes.
 *
 * Nothing here knows a kernel or writes a message. A call that matches no plan, or
 * fails any check, is handed over untouched to the Python launch. All state of a
 * call is on its thread's stack.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <structmember.h>

#include "_native_plan.h"

/* The base of every kernel object. */
typedef struct {
  PyObject_HEAD
  PyObject* plans;
  unsigned forall_threads; /* 0 until Python has worked it out */
} Shortcuts;

typedef struct {
  PyObject_HEAD
  vectorcallfunc call;
  PyObject *kernel, *plans;
  PyObject* python; /* the same launch in Python, made when first needed */
  unsigned grid[3], block[3], shared;
  bool has_shared, has_stream;
  int device; /* -1: where the arrays are */
  void* stream;
} Launch;

static PyTypeObject LaunchType, ShortcutsType;

/* ---- Place and submit ---- */

static bool within_limits(const Launch* self, const Plan* plan) {
  for (int axis = 0; axis < 3; axis++)
    if (self->grid[axis] > plan->max_grid[axis] ||
        self->block[axis] > plan->max_block[axis])
      return false;
  return self->block[0] * self->block[1] * self->block[2] <= plan->max_threads &&
         self->shared <= plan->max_shared && (self->has_shared || !plan->needs_shared) &&
         (self->device < 0 || self->device == plan->device);
}

static bool follow(const Launch* self, const Plan* plan, PyObject* const* args) {
  char buffer[MOST_BYTES];
  void *params[MOST_PARAMS], *stream = self->stream, *context;
  if (!within_limits(self, plan) || !pack(plan, args, buffer, params)) return false;

  const Slot* array = plan->first_array;
  if (array && !self->has_stream &&
      !(array->kind == TENSOR ? tensor_stream(&array->array, plan->device, &stream)
                                : cupy_stream(&array->array, plan->device, &stream)))
    return false;
  if (plan->get_context(&context)) return false;
  bool entering = context != plan->context;
  /* With neither arrays nor device=, the stream or the thread names the device. */
  if (!array && self->device < 0 && (entering || self->has_stream)) return false;
  if (entering && plan->push_context(plan->context)) return false;

  int status;
  Py_BEGIN_ALLOW_THREADS /* it blocks while the stream's queue is full */
  status = plan->launch(plan->function, self->grid[0], self->grid[1], self->grid[2],
                        self->block[0], self->block[1], self->block[2], self->shared,
                        stream, params, NULL);
  Py_END_ALLOW_THREADS
  if (entering) plan->pop_context(&context);
  return !status;
}

/* ---- Launch ---- */

static PyObject* in_python(Launch* self) {
  if (!self->python) {
    const unsigned *grid = self->grid, *block = self->block;
    PyObject* shared = self->has_shared ? PyLong_FromLong(self->shared) : Py_NewRef(Py_None);
    PyObject* made = PyObject_CallMethod(self->kernel, "_from_shape", "(((III)(III)N))", grid[0],
                                         grid[1], grid[2], block[0], block[1], block[2], shared);
    if (self->python) Py_XDECREF(made); /* another thread was faster */
    else self->python = made;
  }
  return self->python;
}

static PyObject* launch_call(PyObject* object, PyObject* const* args, size_t flags,
                             PyObject* keywords) {
  Launch* self = (Launch*)object;
  for (Py_ssize_t i = 0; !keywords && i < PyList_GET_SIZE(self->plans); i++) {
    /* Owned, since a reload may empty the list while we call out. */
    Plan* plan = (Plan*)Py_NewRef(PyList_GET_ITEM(self->plans, i));
    bool launched = plan->count == PyVectorcall_NARGS(flags) && follow(self, plan, args);
    Py_DECREF(plan);
    if (launched) Py_RETURN_NONE;
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
    PyErr_Clear();
  }
  PyObject* python = in_python(self);
  return python ? PyObject_Vectorcall(python, args, flags, keywords) : NULL;
}

static PyObject* launch_python_attribute(PyObject* self, void* name) {
  PyObject* python = in_python((Launch*)self);
  return python ? PyObject_GetAttrString(python, name) : NULL;
}

static PyObject* launch_repr(PyObject* self) {
  PyObject* python = in_python((Launch*)self);
  return python ? PyObject_Repr(python) : NULL;
}

static PyObject* launch_reduce(PyObject* self, PyObject* unused) {
  PyObject* python = in_python((Launch*)self);
  return python ? PyObject_CallMethod(python, "__reduce__", NULL) : NULL;
}

static void launch_free(PyObject* object) {
  Launch* self = (Launch*)object;
  Py_DECREF(self->kernel);
  Py_DECREF(self->plans);
  Py_XDECREF(self->python);
  PyObject_Free(self);
}

/* ---- Giving a launch its shape ---- */

static bool read_count(PyObject* value, long least, unsigned* out) {
  if (!PyLong_CheckExact(value)) return false;
  int overflow;
  long number = PyLong_AsLongAndOverflow(value, &overflow);
  *out = (unsigned)number;
  return !overflow && least <= number && number <= INT32_MAX;
}

static bool read_dimensions(PyObject* value, unsigned out[3]) {
  out[1] = out[2] = 1;
  if (!PyTuple_CheckExact(value)) return read_count(value, 1, out);
  Py_ssize_t rank = PyTuple_GET_SIZE(value);
  if (rank < 1 || rank > 3) return false;
  for (Py_ssize_t axis = 0; axis < rank; axis++)
    if (!read_count(PyTuple_GET_ITEM(value, axis), 1, &out[axis])) return false;
  return true;
}

/* NULL, with no exception, if only Python can take or refuse this shape. */
static Launch* new_launch(PyObject* kernel, PyObject* grid, PyObject* block, PyObject* shared) {
  PyObject* plans = ((Shortcuts*)kernel)->plans;
  Launch* self = plans && PyList_CheckExact(plans) ? PyObject_New(Launch, &LaunchType) : NULL;
  if (!self) return NULL;
  self->call = launch_call;
  self->kernel = Py_NewRef(kernel);
  self->plans = Py_NewRef(plans);
  self->python = NULL;
  self->shared = 0;
  self->has_shared = shared != Py_None;
  self->has_stream = false;
  self->stream = DEFAULT_STREAM;
  self->device = -1;
  if (!read_dimensions(grid, self->grid) || !read_dimensions(block, self->block) ||
      (self->has_shared && !read_count(shared, 0, &self->shared)))
    Py_CLEAR(self);
  return self;
}

static PyObject* subscript(PyObject* kernel, PyObject* shape) {
  Py_ssize_t length = PyTuple_CheckExact(shape) ? PyTuple_GET_SIZE(shape) : 0;
  if (length == 2 || length == 3) {
    Launch* launch = new_launch(kernel, PyTuple_GET_ITEM(shape, 0), PyTuple_GET_ITEM(shape, 1),
                                length == 3 ? PyTuple_GET_ITEM(shape, 2) : Py_None);
    if (launch || PyErr_Occurred()) return (PyObject*)launch;
  }
  return PyObject_CallMethod(kernel, "_from_shape", "(O)", shape);
}

static PyObject* forall(PyObject* kernel, PyObject* const* args, Py_ssize_t count,
                        PyObject* keywords) {
  unsigned threads = ((Shortcuts*)kernel)->forall_threads, items;
  if (threads && count == 1 && !keywords && read_count(args[0], 1, &items)) {
    Launch* launch = new_launch(kernel, args[0], args[0], Py_None);
    if (launch) {
      launch->grid[0] = (items - 1) / threads + 1;
      launch->block[0] = threads;
    }
    if (launch || PyErr_Occurred()) return (PyObject*)launch;
  }
  PyObject* cover = PyObject_GetAttrString(kernel, "_cover");
  PyObject* launch = cover ? PyObject_Vectorcall(cover, args, count, keywords) : NULL;
  Py_XDECREF(cover);
  return launch;
}

/* configure(kernel, python_launch, grid, block, shared, stream, device); may be None. */
static PyObject* configure(PyObject* module, PyObject* args) {
  PyObject *kernel, *python, *grid, *block, *shared, *stream, *device;
  if (!PyArg_ParseTuple(args, "O!OOOOOO", &ShortcutsType, &kernel, &python, &grid, &block,
                        &shared, &stream, &device))
    return NULL;
  Launch* launch = new_launch(kernel, grid, block, shared);
  if (launch) {
    launch->python = Py_NewRef(python);
    launch->has_stream = stream != Py_None;
    if (launch->has_stream) launch->stream = PyLong_AsVoidPtr(stream);
    if (device != Py_None && !read_count(device, 0, (unsigned*)&launch->device)) Py_CLEAR(launch);
  }
  if (PyErr_Occurred()) Py_CLEAR(launch);
  PyErr_Clear();
  return launch ? (PyObject*)launch : Py_NewRef(Py_None);
}

static void shortcuts_free(PyObject* self) {
  Py_XDECREF(((Shortcuts*)self)->plans);
  Py_TYPE(self)->tp_free(self);
}

/* ---- Module ---- */

static PyGetSetDef launch_attributes[] = {
    {"_config", launch_python_attribute, NULL, NULL, "_config"},
    {"__signature__", launch_python_attribute, NULL, NULL, "__signature__"},
    {NULL},
};
static PyMethodDef launch_methods[] = {{"__reduce__", launch_reduce, METH_NOARGS}, {NULL}};

static PyTypeObject LaunchType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "cudagen.runtime._native.Launch",
    .tp_doc = "A kernel with its grid and block. It can be kept, and called from any thread.",
    .tp_basicsize = sizeof(Launch),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL,
    .tp_vectorcall_offset = offsetof(Launch, call),
    .tp_call = PyVectorcall_Call,
    .tp_repr = launch_repr,
    .tp_getset = launch_attributes,
    .tp_methods = launch_methods,
    .tp_dealloc = launch_free,
};

static PyMappingMethods shortcuts_mapping = {.mp_subscript = subscript};
static PyMemberDef shortcuts_members[] = {
    {"_plans", T_OBJECT_EX, offsetof(Shortcuts, plans)},
    {"_forall_threads", T_UINT, offsetof(Shortcuts, forall_threads)},
    {NULL},
};
static PyMethodDef shortcuts_methods[] = {
    {"forall", (PyCFunction)(void (*)(void))forall, METH_FASTCALL | METH_KEYWORDS,
     "forall($self, n, **options)\n--\n\n"
     "Enough threads for `n` items or `(width, height)`. Options as `configure`."},
    {NULL},
};

static PyTypeObject ShortcutsType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "cudagen.runtime._native.Shortcuts",
    .tp_basicsize = sizeof(Shortcuts),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_new = PyType_GenericNew,
    .tp_as_mapping = &shortcuts_mapping,
    .tp_members = shortcuts_members,
    .tp_methods = shortcuts_methods,
    .tp_dealloc = shortcuts_free,
};

static PyMethodDef functions[] = {
    {"configure", configure, METH_VARARGS},
    {"plan", make_plan, METH_VARARGS},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, functions};

PyMODINIT_FUNC PyInit__native(void) {
  if (!intern_array_names() || PyType_Ready(&PlanType) || PyType_Ready(&LaunchType)) return NULL;
  PyObject* module = PyModule_Create(&definition);
  if (module && PyModule_AddType(module, &ShortcutsType)) Py_CLEAR(module);
  return module;
}
