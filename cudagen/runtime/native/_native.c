/* The fast path of a launch. It follows the plans that plans.py describes.
 *
 * Nothing here knows a kernel or writes a message. A call that matches no plan, or
 * fails any check, is handed over untouched to the Python launch. All state of a
 * call is on its thread's stack.
 */
#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <structmember.h>

/* Each builds on those before it. */
#include "objects.h"
#include "checks.h"
#include "program.h"
#include "arrays.h"
#include "slots.h"
#include "shape.h"
#include "plan.h"
#include "call.h"
#include "xla.h"

/* The base of every kernel object. */
typedef struct {
  PyObject_HEAD
  PyObject *plans, *names, *calls;
  unsigned forall_threads; /* 0 until Python has worked it out */
} NativeBase;

typedef struct {
  PyObject_HEAD
  vectorcallfunc call;
  PyObject *kernel, *plans;
  PyObject* python; /* the same launch in Python, made when first needed */
  Shape shape;
} Launch;

static PyTypeObject LaunchType, NativeBaseType;

/* ---- Launch ---- */

/* Borrowed; once it is set, it stays. */
static PyObject* in_python(Launch* self) {
  PyObject* python;
  Py_BEGIN_CRITICAL_SECTION(self);
  if (!self->python) {
    const unsigned *grid = self->shape.grid, *block = self->shape.block;
    PyObject* shared = self->shape.has_shared ? PyLong_FromLong(self->shape.shared) : Py_NewRef(Py_None);
    PyObject* made = PyObject_CallMethod(self->kernel, "_from_subscript", "(((III)(III)N))", grid[0],
                                         grid[1], grid[2], block[0], block[1], block[2], shared);
    if (self->python) Py_XDECREF(made); /* another thread was faster */
    else self->python = made;
  }
  python = self->python;
  Py_END_CRITICAL_SECTION();
  return python;
}

/* False unless the keywords name exactly the parameters that are left. */
static bool by_position(PyObject* parameters, PyObject* const* args, Py_ssize_t count,
                        PyObject* keywords, PyObject** out) {
  Py_ssize_t named = PyTuple_GET_SIZE(keywords), total = count + named;
  bool fits;
  Py_BEGIN_CRITICAL_SECTION(parameters);
  fits = total == PyList_GET_SIZE(parameters) && total <= MOST_PARAMS;
  for (Py_ssize_t i = 0; fits && i < total; i++) {
    Py_ssize_t at = 0;
    while (i >= count && at < named && PyTuple_GET_ITEM(keywords, at) != PyList_GET_ITEM(parameters, i)) at++;
    if ((fits = i < count || at < named)) out[i] = args[i < count ? i : count + at];
  }
  Py_END_CRITICAL_SECTION();
  return fits;
}

static PyObject* launch_call(PyObject* object, PyObject* const* args, size_t flags,
                             PyObject* keywords) {
  Launch* self = (Launch*)object;
  PyObject* ordered[MOST_PARAMS];
  Py_ssize_t count = PyVectorcall_NARGS(flags);
  PyObject* parameters = ((NativeBase*)self->kernel)->names;
  if (keywords && parameters && by_position(parameters, args, count, keywords, ordered))
    flags = count += PyTuple_GET_SIZE(keywords), args = ordered, keywords = NULL;
  Plan* plan;
  for (Py_ssize_t i = 0; !keywords && (plan = (Plan*)item_of(self->plans, i)) != NULL; i++) {
    Packed packed;
    bool launched = plan->count == count && within_limits(&self->shape, plan) &&
                    pack(plan, args, &packed) && submit(&self->shape, plan, &packed);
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

/* `k[grid, block](...)` makes a launch and drops it. The GIL guards the one that is kept. */
static Launch* spare;

/* A module that holds a launch of its own kernel makes a cycle. */
static int launch_visit(PyObject* object, visitproc visit, void* arg) {
  Launch* self = (Launch*)object;
  Py_VISIT(self->kernel);
  Py_VISIT(self->plans);
  Py_VISIT(self->python);
  return 0;
}

static void launch_free(PyObject* object) {
  Launch* self = (Launch*)object;
  PyObject_GC_UnTrack(object);
  Py_DECREF(self->kernel);
  Py_DECREF(self->plans);
  Py_XDECREF(self->python);
#ifndef Py_GIL_DISABLED
  if (!spare) {
    spare = self;
    return;
  }
#endif
  PyObject_GC_Del(self);
}

static inline Launch* allocate_launch(void) {
  Launch* self = spare;
  if (!self) return PyObject_GC_New(Launch, &LaunchType);
  spare = NULL;
  return (Launch*)PyObject_Init((PyObject*)self, &LaunchType);
}

/* ---- Giving a launch its shape ---- */

static inline bool read_count(PyObject* value, int least, unsigned* out) {
  if (!PyLong_CheckExact(value)) return false;
  int overflow;
  long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
  *out = (unsigned)number;
  return !overflow && least <= number && number <= INT32_MAX;
}

STEP bool read_dimensions(PyObject* value, unsigned out[3]) {
  out[1] = out[2] = 1;
  if (!PyTuple_CheckExact(value)) return read_count(value, 1, out);
  Py_ssize_t rank = PyTuple_GET_SIZE(value);
  if (rank < 1 || rank > 3) return false;
  for (Py_ssize_t axis = 0; axis < rank; axis++)
    if (!read_count(PyTuple_GET_ITEM(value, axis), 1, &out[axis])) return false;
  return true;
}

/* NULL, with no exception, if only Python can take or refuse this shape. */
STEP Launch* new_launch(PyObject* kernel, PyObject* grid, PyObject* block, PyObject* shared) {
  PyObject* plans = ((NativeBase*)kernel)->plans;
  Launch* self = plans && PyList_CheckExact(plans) ? allocate_launch() : NULL;
  if (!self) return NULL;
  self->call = launch_call;
  self->kernel = Py_NewRef(kernel);
  self->plans = Py_NewRef(plans);
  self->python = NULL;
  PyObject_GC_Track(self);
  self->shape = NO_SHAPE;
  self->shape.has_shared = shared != Py_None;
  if (!read_dimensions(grid, self->shape.grid) || !read_dimensions(block, self->shape.block) ||
      (self->shape.has_shared && !read_count(shared, 0, &self->shape.shared)))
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
  return PyObject_CallMethod(kernel, "_from_subscript", "(O)", shape);
}

static PyObject* forall(PyObject* kernel, PyObject* const* args, Py_ssize_t count,
                        PyObject* keywords) {
  unsigned threads = ((NativeBase*)kernel)->forall_threads, items;
  if (threads && count == 1 && !keywords && read_count(args[0], 1, &items)) {
    Launch* launch = new_launch(kernel, args[0], args[0], Py_None);
    if (launch) {
      launch->shape.grid[0] = (items - 1) / threads + 1;
      launch->shape.block[0] = threads;
    }
    if (launch || PyErr_Occurred()) return (PyObject*)launch;
  }
  PyObject* cover = PyObject_GetAttrString(kernel, "_cover");
  PyObject* launch = cover ? PyObject_Vectorcall(cover, args, count, keywords) : NULL;
  Py_XDECREF(cover);
  return launch;
}

/* Leaves `out` as it is for None. */
static int read_option(PyObject* value, int* out) {
  return value == Py_None || PyArg_Parse(value, "i", out);
}

/* configure(kernel, python_launch, *config); None if only Python can take that. */
static PyObject* configure(PyObject* module, PyObject* args) {
  PyObject *kernel, *python, *grid, *block, *shared, *stream, *device, *cluster, *cooperative, *items,
      *carveout, *priority;
  int dependent;
  if (!PyArg_ParseTuple(args, "O!OOOOOOOOOpOO", &NativeBaseType, &kernel, &python, &grid, &block, &shared,
                        &stream, &device, &cluster, &cooperative, &items, &dependent, &carveout, &priority))
    return NULL;
  Launch* launch = items == Py_None ? new_launch(kernel, grid, block, shared) : NULL;
  if (launch) {
    Shape* shape = &launch->shape;
    launch->python = Py_NewRef(python);
    shape->dependent = dependent, shape->has_priority = priority != Py_None;
    if ((shape->has_stream = stream != Py_None)) shape->stream = PyLong_AsVoidPtr(stream);
    if (PyErr_Occurred() || (cluster != Py_None && !read_dimensions(cluster, shape->cluster)) ||
        !read_option(device, &shape->device) || !read_option(cooperative, &shape->cooperative) ||
        !read_option(carveout, &shape->carveout) || !read_option(priority, &shape->priority))
      Py_CLEAR(launch);
  }
  PyErr_Clear();
  return launch ? (PyObject*)launch : Py_NewRef(Py_None);
}

static void try_first(PyObject* plans, Py_ssize_t index) {
  Py_BEGIN_CRITICAL_SECTION(plans);
  if (index < PyList_GET_SIZE(plans)) {
    PyObject* first = PyList_GET_ITEM(plans, 0);
    PyList_SET_ITEM(plans, 0, PyList_GET_ITEM(plans, index));
    PyList_SET_ITEM(plans, index, first);
  }
  Py_END_CRITICAL_SECTION();
}

/* NULL if Python must take the call, unless `is_over`. */
static PyObject* follow_any(PyObject* plans, PyObject* args, PyObject* kwargs, bool* is_over) {
  PyObject* objects[MOST_OBJECTS];
  CallPlan* plan;
  for (Py_ssize_t i = 0; (plan = (CallPlan*)item_of(plans, i)) != NULL; i++) {
    PyObject* result = gather(plan, args, kwargs, objects) ? follow_call(plan, objects, is_over) : NULL;
    if (result && i) try_first(plans, i);
    Py_DECREF(plan);
    *is_over = *is_over || result || (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception));
    if (*is_over) return result;
    PyErr_Clear();
  }
  return NULL;
}

static PyObject* call_function(PyObject* kernel, PyObject* args, PyObject* kwargs) {
  PyObject* plans = member_of(kernel, &((NativeBase*)kernel)->calls);
  bool is_over = false;
  PyObject* result = plans ? follow_any(plans, args, kwargs, &is_over) : NULL;
  Py_XDECREF(plans);
  if (is_over) return result;
  PyObject* python = PyObject_GetAttrString(kernel, "_call");
  result = python ? PyObject_Call(python, args, kwargs) : NULL;
  Py_XDECREF(python);
  return result;
}

static PyObject* call_natively(PyObject* module, PyObject* type) {
  if (!PyType_Check(type) || !PyType_IsSubtype((PyTypeObject*)type, &NativeBaseType))
    return PyErr_Format(PyExc_TypeError, "%R is no subclass of NativeBase", type);
  ((PyTypeObject*)type)->tp_call = call_function;
  Py_RETURN_NONE;
}

static int base_visit(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(((NativeBase*)self)->calls);
  Py_VISIT(((NativeBase*)self)->plans);
  return 0;
}

static void base_free(PyObject* self) {
  PyObject_GC_UnTrack(self);
  Py_XDECREF(((NativeBase*)self)->calls);
  Py_XDECREF(((NativeBase*)self)->names);
  Py_XDECREF(((NativeBase*)self)->plans);
  Py_TYPE(self)->tp_free(self);
}

/* ---- Module ---- */

static PyGetSetDef launch_attributes[] = {
    {"__signature__", launch_python_attribute, NULL, NULL, "__signature__"},
    {NULL},
};
static PyMethodDef launch_methods[] = {{"__reduce__", launch_reduce, METH_NOARGS}, {NULL}};

static PyTypeObject LaunchType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "cudagen.runtime.native._native.Launch",
    .tp_doc = "A kernel with its grid and block. It can be kept, and called from any thread.",
    .tp_basicsize = sizeof(Launch),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_HAVE_GC,
    .tp_traverse = launch_visit,
    .tp_vectorcall_offset = offsetof(Launch, call),
    .tp_call = PyVectorcall_Call,
    .tp_repr = launch_repr,
    .tp_getset = launch_attributes,
    .tp_methods = launch_methods,
    .tp_dealloc = launch_free,
};

static PyMappingMethods base_mapping = {.mp_subscript = subscript};
static PyMemberDef base_members[] = {
    {"_plans", T_OBJECT_EX, offsetof(NativeBase, plans)},
    {"_names", T_OBJECT_EX, offsetof(NativeBase, names)},
    {"_calls", T_OBJECT_EX, offsetof(NativeBase, calls)},
    {"_forall_threads", T_UINT, offsetof(NativeBase, forall_threads)},
    {NULL},
};
static PyMethodDef base_methods[] = {
    {"forall", (PyCFunction)(void (*)(void))forall, METH_FASTCALL | METH_KEYWORDS,
     "forall($self, n, **options)\n--\n\n"
     "Enough threads for `n` items or `(width, height)`. Options as `configure`."},
    {NULL},
};

static PyTypeObject NativeBaseType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "cudagen.runtime.native._native.NativeBase",
    .tp_basicsize = sizeof(NativeBase),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_traverse = base_visit,
    .tp_new = PyType_GenericNew,
    .tp_call = call_function,
    .tp_as_mapping = &base_mapping,
    .tp_members = base_members,
    .tp_methods = base_methods,
    .tp_dealloc = base_free,
};

static PyMethodDef functions[] = {
    {"configure", configure, METH_VARARGS},
    {"call_natively", call_natively, METH_O},
    {"call_plan", make_call_plan, METH_VARARGS},
    {"offer_to_xla", offer_to_xla, METH_VARARGS},
    {"plan", make_plan, METH_VARARGS},
    {NULL},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, functions};

PyMODINIT_FUNC PyInit__native(void) {
  if (!intern_array_names() || PyType_Ready(&PlanType) || PyType_Ready(&CallPlanType) ||
      PyType_Ready(&LaunchType)) return NULL;
  PyObject* module = PyModule_Create(&definition);
#ifdef Py_GIL_DISABLED
  if (module) PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
  if (module && (PyModule_AddType(module, &NativeBaseType) || !add_xla_handler(module)))
    Py_CLEAR(module);
  return module;
}
