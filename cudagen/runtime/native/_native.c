// The fast path of launches and calls: it replays the plans that Python has made.
//
// Nothing here knows any kernel, or explains any failure. Arguments that match no plan, or fail any
// check, are handed untouched to the slow path in Python, which raises if it must.
//
// The extension is one translation unit, so that a launch can be inlined from end to end. Each
// header builds on those above it:
//
//   objects.h  reading Python objects      slots.h   checking and packing one argument
//   specs.h    reading a plan's fields     shape.h   a launch's grid, block and options
//   driver.h   CUDA's driver API           plan.h    replaying a launch; start reading here
//   checks.h   facts and their ranges      call.h    replaying a function's call
//   program.h  arithmetic on sizes         launch.h  the object that `k[grid, block]` returns
//   arrays.h   torch's and CuPy's arrays   xla.h     launching from within `jax.jit`
#include "objects.h"
#include "call.h"
#include "launch.h"
#include "plan.h"
#include "xla.h"

#include <stdbool.h>
#include <stddef.h>
#include <structmember.h>

// ---- NativeBase, the base class of kernels and functions ----

// Swaps a plan with the first, since the next call is likely to need it again.
static void move_to_front(PyObject* plans, Py_ssize_t index) {
  Py_BEGIN_CRITICAL_SECTION(plans);
  if (index < PyList_GET_SIZE(plans)) {
    PyObject* first = PyList_GET_ITEM(plans, 0);
    PyList_SET_ITEM(plans, 0, PyList_GET_ITEM(plans, index));
    PyList_SET_ITEM(plans, index, first);
  }
  Py_END_CRITICAL_SECTION();
}

// Tries each call plan in turn. Returns false if none took the call. Otherwise `*result` is what
// the call returned, or NULL if it raised.
static bool try_call_plans(PyObject* plans, PyObject* args, PyObject* kwargs, PyObject** result) {
  for (Py_ssize_t i = 0;; i++) {
    PyObject* plan = item_of(plans, i);
    if (!plan) return false;
    bool is_final = false;
    *result = Py_IS_TYPE(plan, &CallPlanType)
                  ? replay_call((CallPlan*)plan, args, kwargs, &is_final)
                  : NULL;
    if (*result && i > 0) move_to_front(plans, i);
    Py_DECREF(plan);
    if (*result || is_final || !dismiss_error()) return true;
  }
}

// f(*args, **kwargs)
static PyObject* base_call(PyObject* self, PyObject* args, PyObject* kwargs) {
  PyObject *plans = list_member(self, &((NativeBase*)self)->calls), *result = NULL;
  bool was_taken = plans && try_call_plans(plans, args, kwargs, &result);
  Py_XDECREF(plans);
  if (was_taken) return result;

  PyObject* slow_path = PyObject_GetAttrString(self, "_call");
  result = slow_path ? PyObject_Call(slow_path, args, kwargs) : NULL;
  Py_XDECREF(slow_path);
  return result;
}

static int base_traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(((NativeBase*)self)->plans);
  Py_VISIT(((NativeBase*)self)->calls);
  return 0;
}

static void base_dealloc(PyObject* self) {
  PyObject_GC_UnTrack(self);
  Py_XDECREF(((NativeBase*)self)->plans);
  Py_XDECREF(((NativeBase*)self)->calls);
  Py_XDECREF(((NativeBase*)self)->parameters);
  Py_TYPE(self)->tp_free(self);
}

static PyMappingMethods base_mapping = {.mp_subscript = subscript};

static PyMemberDef base_members[] = {
    {"_plans", T_OBJECT_EX, offsetof(NativeBase, plans)},
    {"_calls", T_OBJECT_EX, offsetof(NativeBase, calls)},
    {"_names", T_OBJECT_EX, offsetof(NativeBase, parameters)},
    {"_forall_threads", T_UINT, offsetof(NativeBase, forall_threads)},
    {NULL},
};

static PyMethodDef base_methods[] = {
    {"forall", (PyCFunction)(void (*)(void))forall, METH_FASTCALL | METH_KEYWORDS,
     "forall($self, n, **options)\n--\n\n"
     "Return a launch with enough threads for `n` items, or for `(width, height)`.\n\n"
     "The options are those of `configure`."},
    {NULL},
};

static PyTypeObject NativeBaseType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "cudagen.runtime.native._native.NativeBase",
    .tp_basicsize = sizeof(NativeBase),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC,
    .tp_traverse = base_traverse,
    .tp_new = PyType_GenericNew,
    .tp_call = base_call,
    .tp_as_mapping = &base_mapping,
    .tp_members = base_members,
    .tp_methods = base_methods,
    .tp_dealloc = base_dealloc,
};

// ---- The module ----

// configure(kernel, fallback, config): returns a launch object that replays plans in C. `fallback`
// is the equivalent Python object, which gets the arguments that no plan takes. If C cannot
// represent the Config, this returns `fallback` itself.
static PyObject* configure(PyObject* module, PyObject* args) {
  PyObject *kernel, *fallback, *config;
  if (!PyArg_ParseTuple(args, "O!OO", &NativeBaseType, &kernel, &fallback, &config)) return NULL;
  Launch* launch = launch_from_config(kernel, config);
  if (!launch) return PyErr_Occurred() ? NULL : Py_NewRef(fallback);
  launch->fallback = Py_NewRef(fallback);
  return (PyObject*)launch;
}

// call_natively(cls): makes calls of its instances skip any `__call__` that it has in Python.
static PyObject* call_natively(PyObject* module, PyObject* type) {
  if (!PyType_Check(type) || !PyType_IsSubtype((PyTypeObject*)type, &NativeBaseType))
    return PyErr_Format(PyExc_TypeError, "%R is not a subclass of NativeBase", type);
  ((PyTypeObject*)type)->tp_call = base_call;
  Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"plan", make_plan, METH_O},
    {"call_plan", make_call_plan, METH_O},
    {"configure", configure, METH_VARARGS},
    {"call_natively", call_natively, METH_O},
    {"offer_to_xla", offer_to_xla, METH_VARARGS},
    {NULL},
};

static PyModuleDef definition = {PyModuleDef_HEAD_INIT, "_native", NULL, -1, functions};

PyMODINIT_FUNC PyInit__native(void) {
  if (!intern_names() || PyType_Ready(&PlanType) || PyType_Ready(&CallPlanType) ||
      PyType_Ready(&LaunchType))
    return NULL;
  PyObject* module = PyModule_Create(&definition);
  if (!module) return NULL;
#ifdef Py_GIL_DISABLED
  PyUnstable_Module_SetGIL(module, Py_MOD_GIL_NOT_USED);
#endif
  if (PyModule_AddType(module, &NativeBaseType) || !add_xla_handler(module)) Py_CLEAR(module);
  return module;
}
