// The launch object that `k[grid, block]`, `k.forall(n)` and `k.configure(...)` return.
#ifndef CUDAGEN_LAUNCH_H
#define CUDAGEN_LAUNCH_H

#include "objects.h"
#include "plan.h"
#include "shape.h"
#include "specs.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The base class of kernels and functions. Python sets its members, any of which may be NULL.
typedef struct {
  PyObject_HEAD
  PyObject* plans;          // `_plans`: the list of its launch plans
  PyObject* calls;          // `_calls`: the list of its call plans
  PyObject* parameters;     // `_names`: the list of its parameters' names, interned
  unsigned forall_threads;  // `_forall_threads`: the block of `forall(n)`, or 0 if unknown
} NativeBase;

typedef struct {
  PyObject_HEAD
  vectorcallfunc call;
  PyObject *kernel, *plans;
  PyObject* fallback;  // the same launch as a Python object, made when it is first needed
  Shape shape;
} Launch;

// ---- Calling a launch ----

// Returns a borrowed reference, which is safe because the fallback is never replaced.
static PyObject* fallback_of(Launch* self) {
  PyObject* fallback;
  Py_BEGIN_CRITICAL_SECTION(self);
  if (!self->fallback) {
    const unsigned *grid = self->shape.grid, *block = self->shape.block;
    PyObject* shared =
        self->shape.has_shared ? PyLong_FromLong(self->shape.shared) : Py_NewRef(Py_None);
    PyObject* made =
        PyObject_CallMethod(self->kernel, "_from_subscript", "(((III)(III)N))", grid[0], grid[1],
                            grid[2], block[0], block[1], block[2], shared);
    if (self->fallback) {  // Another thread made one while this call ran Python code.
      Py_XDECREF(made);
    } else {
      self->fallback = made;
    }
  }
  fallback = self->fallback;
  Py_END_CRITICAL_SECTION();
  return fallback;
}

// Puts the arguments of a vectorcall into the order of the kernel's parameters. Returns false
// unless the keywords name exactly the parameters that follow the positional arguments.
static bool order_arguments(NativeBase* kernel, PyObject* const* args, Py_ssize_t positional,
                            PyObject* keywords, PyObject** out) {
  PyObject* parameters = list_member((PyObject*)kernel, &kernel->parameters);
  if (!parameters) return false;
  Py_ssize_t named = PyTuple_GET_SIZE(keywords), total = positional + named;
  bool fits;
  Py_BEGIN_CRITICAL_SECTION(parameters);
  fits = total == PyList_GET_SIZE(parameters) && total <= MOST_PARAMS;
  for (Py_ssize_t i = 0; fits && i < positional; i++) out[i] = args[i];
  for (Py_ssize_t i = positional; fits && i < total; i++) {
    Py_ssize_t at = 0;
    while (at < named && PyTuple_GET_ITEM(keywords, at) != PyList_GET_ITEM(parameters, i)) at++;
    fits = at < named;
    if (fits) out[i] = args[positional + at];
  }
  Py_END_CRITICAL_SECTION();
  Py_DECREF(parameters);
  return fits;
}

// Tries each of the kernel's plans in turn, and then hands the arguments to the fallback.
static PyObject* launch_call(PyObject* object, PyObject* const* args, size_t flags,
                             PyObject* keywords) {
  Launch* self = (Launch*)object;
  Py_ssize_t count = PyVectorcall_NARGS(flags);
  PyObject* ordered[MOST_PARAMS];
  if (keywords && order_arguments((NativeBase*)self->kernel, args, count, keywords, ordered)) {
    count += PyTuple_GET_SIZE(keywords);
    args = ordered;
    flags = count;
    keywords = NULL;
  }
  for (Py_ssize_t i = 0; !keywords; i++) {
    PyObject* plan = item_of(self->plans, i);
    if (!plan) break;
    bool launched =
        Py_IS_TYPE(plan, &PlanType) && replay_launch((Plan*)plan, &self->shape, args, count);
    Py_DECREF(plan);
    if (launched) Py_RETURN_NONE;
    if (!dismiss_error()) return NULL;
  }
  PyObject* fallback = fallback_of(self);
  return fallback ? PyObject_Vectorcall(fallback, args, flags, keywords) : NULL;
}

// ---- The Python type. Anything that need not be fast is left to the fallback. ----

static PyObject* launch_signature(PyObject* self, void* unused) {
  PyObject* fallback = fallback_of((Launch*)self);
  return fallback ? PyObject_GetAttrString(fallback, "__signature__") : NULL;
}

static PyObject* launch_repr(PyObject* self) {
  PyObject* fallback = fallback_of((Launch*)self);
  return fallback ? PyObject_Repr(fallback) : NULL;
}

static PyObject* launch_reduce(PyObject* self, PyObject* unused) {
  PyObject* fallback = fallback_of((Launch*)self);
  return fallback ? PyObject_CallMethod(fallback, "__reduce__", NULL) : NULL;
}

// The collector must see these, since a module may hold a launch of its own kernel.
static int launch_traverse(PyObject* object, visitproc visit, void* arg) {
  Launch* self = (Launch*)object;
  Py_VISIT(self->kernel);
  Py_VISIT(self->plans);
  Py_VISIT(self->fallback);
  return 0;
}

// `k[grid, block](...)` makes a launch and drops it at once, so one freed launch is kept for reuse.
// The GIL guards it, and where there is no GIL it stays NULL.
static Launch* spare_launch;

static void launch_dealloc(PyObject* object) {
  Launch* self = (Launch*)object;
  PyObject_GC_UnTrack(object);
  Py_DECREF(self->kernel);
  Py_DECREF(self->plans);
  Py_XDECREF(self->fallback);
#ifndef Py_GIL_DISABLED
  if (!spare_launch) {
    spare_launch = self;
    return;
  }
#endif
  PyObject_GC_Del(self);
}

static PyGetSetDef launch_attributes[] = {{"__signature__", launch_signature}, {NULL}};
static PyMethodDef launch_methods[] = {{"__reduce__", launch_reduce, METH_NOARGS}, {NULL}};

static PyTypeObject LaunchType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "cudagen.runtime.native._native.Launch",
    .tp_doc = "A kernel with its grid and block. It can be kept, and called from any thread.",
    .tp_basicsize = sizeof(Launch),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_HAVE_GC,
    .tp_traverse = launch_traverse,
    .tp_vectorcall_offset = offsetof(Launch, call),
    .tp_call = PyVectorcall_Call,
    .tp_repr = launch_repr,
    .tp_getset = launch_attributes,
    .tp_methods = launch_methods,
    .tp_dealloc = launch_dealloc,
};

// ---- Making a launch ----
//
// Only plain ints and tuples of them are read here. Python accepts or refuses any other shape.

static inline bool read_count(PyObject* value, int least, unsigned* out) {
  if (!PyLong_CheckExact(value)) return false;
  int overflow;
  long long number = PyLong_AsLongLongAndOverflow(value, &overflow);
  *out = (unsigned)number;
  return !overflow && least <= number && number <= INT32_MAX;
}

HOT bool read_dimensions(PyObject* value, unsigned out[3]) {
  out[1] = out[2] = 1;
  if (!PyTuple_CheckExact(value)) return read_count(value, 1, out);
  Py_ssize_t rank = PyTuple_GET_SIZE(value);
  if (rank < 1 || rank > 3) return false;
  for (Py_ssize_t axis = 0; axis < rank; axis++)
    if (!read_count(PyTuple_GET_ITEM(value, axis), 1, &out[axis])) return false;
  return true;
}

// Returns NULL, with no exception set, if the shape is left to Python.
HOT Launch* new_launch(PyObject* kernel, PyObject* grid, PyObject* block, PyObject* shared) {
  PyObject* plans = list_member(kernel, &((NativeBase*)kernel)->plans);
  if (!plans) return NULL;
  Launch* self = spare_launch;
  if (self) {
    spare_launch = NULL;
    PyObject_Init((PyObject*)self, &LaunchType);
  } else if (!(self = PyObject_GC_New(Launch, &LaunchType))) {
    Py_DECREF(plans);
    return NULL;
  }
  self->call = launch_call;
  self->kernel = Py_NewRef(kernel);
  self->plans = plans;
  self->fallback = NULL;
  PyObject_GC_Track(self);

  Shape* shape = &self->shape;
  *shape = DEFAULT_SHAPE;
  shape->has_shared = shared != Py_None;
  if (!read_dimensions(grid, shape->grid) || !read_dimensions(block, shape->block) ||
      (shape->has_shared && !read_count(shared, 0, &shape->shared)))
    Py_CLEAR(self);
  return self;
}

// k[grid, block] and k[grid, block, shared]
static PyObject* subscript(PyObject* kernel, PyObject* shape) {
  Py_ssize_t length = PyTuple_CheckExact(shape) ? PyTuple_GET_SIZE(shape) : 0;
  if (length == 2 || length == 3) {
    Launch* launch = new_launch(kernel, PyTuple_GET_ITEM(shape, 0), PyTuple_GET_ITEM(shape, 1),
                                length == 3 ? PyTuple_GET_ITEM(shape, 2) : Py_None);
    if (launch || PyErr_Occurred()) return (PyObject*)launch;
  }
  return PyObject_CallMethod(kernel, "_from_subscript", "(O)", shape);
}

// k.forall(n, **options)
static PyObject* forall(PyObject* kernel, PyObject* const* args, Py_ssize_t count,
                        PyObject* keywords) {
  unsigned threads = ((NativeBase*)kernel)->forall_threads, items;
  if (threads && count == 1 && !keywords && read_count(args[0], 1, &items)) {
    // `n` stands in for the grid and the block, whose first axes are then set.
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

// Leaves `out` as it is if the value is None.
static bool read_option(PyObject* value, int* out) {
  return value == Py_None || PyArg_Parse(value, "i", out);
}

// Makes a launch from a Config. Returns NULL, with no exception set, if it is left to Python.
static Launch* launch_from_config(PyObject* kernel, PyObject* config) {
  PyObject *grid, *block, *shared, *stream, *device, *cluster, *cooperative, *items, *dependent,
      *carveout, *priority;
#define FIELD(name) (name = borrow_field(config, names.name))
  if (!(FIELD(grid) && FIELD(block) && FIELD(shared) && FIELD(stream) && FIELD(device) &&
        FIELD(cluster) && FIELD(cooperative) && FIELD(items) && FIELD(dependent) &&
        FIELD(carveout) && FIELD(priority)))
    return NULL;
#undef FIELD
  if (items != Py_None) return NULL;  // The grid depends on which overload the call picks.
  Launch* launch = new_launch(kernel, grid, block, shared);
  if (!launch) return NULL;

  Shape* shape = &launch->shape;
  shape->dependent = dependent == Py_True;
  shape->has_stream = stream != Py_None;
  shape->has_priority = priority != Py_None;
  if ((shape->has_stream && !to_pointer(stream, &shape->stream)) ||
      (cluster != Py_None && !read_dimensions(cluster, shape->cluster)) ||
      !read_option(device, &shape->device) || !read_option(cooperative, &shape->cooperative) ||
      !read_option(carveout, &shape->carveout) || !read_option(priority, &shape->priority)) {
    dismiss_error();  // A number is too large, and the slow path will say so.
    Py_CLEAR(launch);
  }
  return launch;
}

#endif
