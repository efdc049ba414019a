// A launch plan: how to check, pack and launch arguments of known types, for one kernel on one GPU.
#ifndef CUDAGEN_PLAN_H
#define CUDAGEN_PLAN_H

#include "objects.h"
#include "arrays.h"
#include "checks.h"
#include "driver.h"
#include "program.h"
#include "shape.h"
#include "slots.h"
#include "specs.h"

#include <limits.h>
#include <stdbool.h>
#include <string.h>

enum { MOST_PARAMS = 64, MOST_BYTES = 4096 };

// The handles of a loaded kernel, and the driver's functions that start it.
typedef struct {
  void *function, *context;
  CuLaunchKernel launch;
  CuLaunchKernelEx launch_ex;
  CuCtxGetCurrent get_context;
  CuCtxGetDevice get_device;
  CuCtxPushCurrent push_context;
  CuCtxPopCurrent pop_context;
  CuStreamIsCapturing is_capturing;  // NULL unless the kernel's code may be unloaded
} Driver;

// A plan never changes once it is made, so any number of threads may replay it.
typedef struct {
  PyObject_HEAD
  PyObject* keep;  // owns every object that the plan points to
  Slot* slots;     // one for each argument, then one for each part, such as a struct's field
  int argument_count, slot_count;
  const Slot* first_array;  // Its library supplies the stream. NULL if there is no array.
  bool is_flat;             // There are no parts and no program.
  Program program;          // Register `i` starts as the size of the array in slot `i`.
  Driver driver;
  int device;
  Traits traits;
  Checks limits, special_limits;  // `special_limits` is for clustered or cooperative launches.
  int size;                       // of the packed arguments, in bytes
  int param_count, param_offsets[MOST_PARAMS];
  int written_count, written[MOST_SLOTS];  // the slots of the arrays that the kernel changes
  PyObject* note_write;                    // tells their library that those arrays changed
} Plan;

// A launch's arguments, as the driver takes them.
typedef struct {
  void* params[MOST_PARAMS];                    // each points into `buffer`
  char buffer[MOST_BYTES + sizeof(long long)];  // `load_integer` reads past the last argument
} Packed;

// ---- Replaying a launch ----
//
//   1. Check the grid, the block and the options against the limits of the kernel and its GPU.
//   2. For each slot, check the value's type and facts, and pack its bytes.
//   3. Run the program, which checks the arrays' sizes and fills in those of spans and mdspans.
//   4. Tell the arrays' library which of them the kernel will change.
//   5. Find the stream, enter the kernel's context if need be, and launch without the GIL.
//
// Any step may return false, perhaps with an exception set. Nothing has been launched then, and the
// caller tries another plan or the slow path. All state of a launch is on its thread's stack.

// Step 1.
HOT bool within_limits(const Plan* plan, const Shape* shape) {
  int device = shape->device == UNSET ? plan->device : shape->device;
  return grid_and_block_pass(&plan->limits, shape) && holds(&plan->limits, FACT_DEVICE, device) &&
         (!is_special(shape, &plan->traits) ||
          special_launch_passes(&plan->special_limits, shape, &plan->traits));
}

// Step 2, without the parts. If the caller has already read argument `i` as an array, it passes the
// facts in `known[i]`, to save a second read. Other entries are NULL. `known` may be NULL too.
HOT bool pack_arguments(const Plan* plan, PyObject* const* args, const ArrayFacts* const* known,
                        char* buffer, Register* registers) {
  const Slot* slot = plan->slots;
  for (int i = 0, count = plan->argument_count; i < count; i++, slot++) {
    bool fits = known && known[i] ? pack_array(slot, known[i], buffer)
                                  : pack_slot(slot, args[i], buffer, registers, &registers[i]);
    if (!fits) return false;
  }
  return true;
}

// Step 4. `values` has the value of each slot.
HOT bool note_writes(const Plan* plan, PyObject* const* values) {
  if (!plan->written_count) return true;
  PyObject* arrays = PyTuple_New(plan->written_count);
  if (!arrays) return false;
  for (int i = 0; i < plan->written_count; i++)
    PyTuple_SET_ITEM(arrays, i, Py_NewRef(values[plan->written[i]]));
  PyObject* result = PyObject_CallOneArg(plan->note_write, arrays);
  Py_DECREF(arrays);
  Py_XDECREF(result);
  return result != NULL;
}

// Steps 2 to 4 for a plan that is not flat. It is separate from `pack` because its stack frame is
// large.
static bool pack_with_parts(const Plan* plan, PyObject* const* args, char* buffer) {
  Register registers[MOST_REGISTERS];
  reset_registers(&plan->program, registers);
  if (!pack_arguments(plan, args, NULL, buffer, registers)) return false;

  PyObject* values[MOST_SLOTS];  // borrowed for the arguments, and owned for the parts
  int count = 0;
  for (; count < plan->argument_count; count++) values[count] = args[count];
  bool fits = true;
  for (; fits && count < plan->slot_count; count++) {
    const Slot* slot = &plan->slots[count];
    PyObject* part = values[count] = part_of(values[slot->parent], slot);
    fits = part && pack_slot(slot, part, buffer, registers, &registers[count]);
  }
  fits = fits && run_program(&plan->program, registers, buffer) && note_writes(plan, values);
  for (int i = plan->argument_count; i < count; i++) Py_XDECREF(values[i]);
  return fits;
}

// Steps 2 to 4. `known` is as for `pack_arguments`.
HOT bool pack(const Plan* plan, PyObject* const* args, const ArrayFacts* const* known,
              Packed* packed) {
  memset(packed->buffer, 0, plan->size);
  for (int i = 0; i < plan->param_count; i++)
    packed->params[i] = packed->buffer + plan->param_offsets[i];
  if (!plan->is_flat) return pack_with_parts(plan, args, packed->buffer);
  Register unused_sizes[MOST_PARAMS];
  return pack_arguments(plan, args, known, packed->buffer, unused_sizes) && note_writes(plan, args);
}

HOT int call_driver(const Plan* plan, const Shape* shape, void* stream, void** params) {
  const Driver* driver = &plan->driver;
  const unsigned *grid = shape->grid, *block = shape->block;
  CuAttribute attributes[MOST_ATTRIBUTES];
  CuConfig config;  // It has no initialiser, as most launches never use it.
  config.attributes = attributes;
  config.attribute_count = 0;
  add_attributes(shape, &plan->traits, &config);
  if (!config.attribute_count)
    return driver->launch(driver->function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                          shape->shared, stream, params, NULL);
  memcpy(config.grid, grid, sizeof config.grid);
  memcpy(config.block, block, sizeof config.block);
  config.shared = shape->shared;
  config.stream = stream;
  return driver->launch_ex(&config, driver->function, params, NULL);
}

// Step 5.
HOT bool submit(const Plan* plan, const Shape* shape, Packed* packed) {
  const Driver* driver = &plan->driver;
  const Slot* array = plan->first_array;
  void *stream = shape->stream, *context;
  if (array && !shape->has_stream && !current_stream(&array->reader, plan->device, &stream))
    return false;

  if (driver->get_context(&context)) return false;
  bool must_enter = context != driver->context;
  // With no array and no `device=`, the stream or the current context chooses the GPU.
  if (!array && shape->device == UNSET && (must_enter || shape->has_stream)) return false;
  if (must_enter) {
    // Another context on the same GPU may be a green context, which only the slow path handles.
    int device;
    if (context && (driver->get_device(&device) || device == plan->device)) return false;
    if (driver->push_context(driver->context)) return false;
  }

  // Code that a CUDA graph captures must never be unloaded, and the slow path sees to that.
  int capturing = 0;
  bool failed = driver->is_capturing && (driver->is_capturing(stream, &capturing) || capturing);
  if (!failed) {
    // The driver blocks while the stream's queue is full, perhaps on work that needs the GIL.
    PyThreadState* thread = PyEval_SaveThread();
    failed = call_driver(plan, shape, stream, packed->params);
    PyEval_RestoreThread(thread);
  }
  if (must_enter) driver->pop_context(&context);
  return !failed;
}

HOT bool replay_launch(const Plan* plan, const Shape* shape, PyObject* const* args,
                       Py_ssize_t count) {
  Packed packed;
  return count == plan->argument_count && within_limits(plan, shape) &&
         pack(plan, args, NULL, &packed) && submit(plan, shape, &packed);
}

// ---- The Python type ----

// The collector must see `keep`, which can lead back to the module that holds the plan.
static int plan_traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(((Plan*)self)->keep);
  return 0;
}

static void plan_dealloc(PyObject* self) {
  Plan* plan = (Plan*)self;
  PyObject_GC_UnTrack(self);
  Py_XDECREF(plan->keep);
  PyMem_Free(plan->slots);
  free_program(&plan->program);
  PyObject_GC_Del(self);
}

static PyTypeObject PlanType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "cudagen.runtime.native._native.Plan",
    .tp_basicsize = sizeof(Plan),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_traverse = plan_traverse,
    .tp_dealloc = plan_dealloc,
};

// ---- Making a plan ----

// Reads a DriverFields.
static bool read_driver(PyObject* spec, Driver* driver, Traits* traits) {
  PyObject* is_capturing;
  return pointer_field(spec, "function", &driver->function) &&
         pointer_field(spec, "context", &driver->context) &&
         pointer_field(spec, "launch", &driver->launch) &&
         pointer_field(spec, "launch_ex", &driver->launch_ex) &&
         pointer_field(spec, "get_context", &driver->get_context) &&
         pointer_field(spec, "get_device", &driver->get_device) &&
         pointer_field(spec, "push_context", &driver->push_context) &&
         pointer_field(spec, "pop_context", &driver->pop_context) &&
         object_field(spec, "is_capturing", &is_capturing) &&
         to_pointer(is_capturing, &driver->is_capturing) &&
         bool_field(spec, "can_wait", &traits->can_wait) &&
         bool_field(spec, "has_carveout", &traits->has_carveout);
}

// Reads the fields of a PlanSpec that give the kernel's handles, its GPU and its launch limits.
static bool read_kernel(PyObject* spec, Plan* plan) {
  PyObject *driver, *cluster;
  unsigned* axes = plan->traits.cluster;
  return object_field(spec, "driver", &driver) &&
         read_driver(driver, &plan->driver, &plan->traits) &&
         int_field(spec, "device", 0, INT_MAX, &plan->device) &&
         object_field(spec, "cluster", &cluster) &&
         unpack(cluster, "III", &axes[0], &axes[1], &axes[2]) &&
         bool_field(spec, "grid_sync", &plan->traits.grid_sync) &&
         read_checks(spec, "limits", FACT_DEVICE, FACT_SHARED, &plan->limits) &&
         read_checks(spec, "special_limits", FACT_GRID_X, FACT_BLOCKS, &plan->special_limits);
}

// Checks that what a slot writes lies within the packed arguments.
static bool check_slot_bytes(const Plan* plan, const Slot* slot) {
  if (slot->kind == SLOT_INTEGER && !check_range("the size of an integer", slot->size, 1, 8))
    return false;
  if (slot->kind == SLOT_FLOAT && slot->size != sizeof(float) && slot->size != sizeof(double))
    return malformed("the size of a float is neither 4 nor 8");
  if (is_array(slot) && slot->size && slot->size < (int)sizeof(void*))
    return malformed("the size of an array's slot is less than a pointer's");
  return check_range("the end of a slot", (long long)slot->offset + slot->size, 0, plan->size);
}

// Checks that an argument has no parent, and that a part has an earlier one which contains it.
static bool check_slot_parent(const Plan* plan, int index) {
  const Slot* slot = &plan->slots[index];
  if (index < plan->argument_count)
    return slot->parent == NO_PARENT || malformed("an argument has a parent");
  if (!check_index("the parent of a part", slot->parent, index)) return false;
  if (slot->name) return true;
  const Slot* parent = &plan->slots[slot->parent];
  if (parent->kind != SLOT_SEQUENCE) return malformed("the parent of an item is not a sequence");
  return check_index("the index of an item", slot->index, parent->length);
}

// Reads the fields of a PlanSpec that tell how to check and pack the arguments.
static bool read_arguments(PyObject* spec, Plan* plan) {
  PyObject *program, *slots;
  if (!int_field(spec, "size", 0, INT_MAX, &plan->size)) return false;
  if (plan->size > MOST_BYTES) return unsupported("so many bytes of arguments");
  if (!ints_field(spec, "param_offsets", plan->size, MOST_PARAMS, plan->param_offsets,
                  &plan->param_count) ||
      !object_field(spec, "program", &program) ||
      !read_program(program, plan->size, &plan->program) || !tuple_field(spec, "slots", &slots) ||
      !read_slots(slots, &plan->program, plan->keep, &plan->slots, &plan->slot_count) ||
      !int_field(spec, "argument_count", 0, plan->slot_count, &plan->argument_count))
    return false;
  if (plan->argument_count > MOST_PARAMS) return unsupported("so many arguments");
  if (plan->program.register_count && plan->program.register_count < plan->slot_count)
    return malformed("the program lacks a register for the size of each slot");

  for (int i = 0; i < plan->slot_count; i++) {
    Slot* slot = &plan->slots[i];
    if (!check_slot_bytes(plan, slot) || !check_slot_parent(plan, i)) return false;
    if (is_array(slot) && !plan->first_array) plan->first_array = slot;
    if (plan->program.instruction_count) slot->checks.asked |= FACT_BIT(FACT_SIZE);
  }
  plan->is_flat = plan->slot_count == plan->argument_count && !plan->program.register_count;
  return true;
}

static bool read_writes(PyObject* spec, Plan* plan) {
  if (!ints_field(spec, "written", plan->slot_count - 1, MOST_SLOTS, plan->written,
                  &plan->written_count) ||
      !object_field(spec, "note_write", &plan->note_write))
    return false;
  if (plan->note_write == Py_None) plan->written_count = 0;  // The library need not be told.
  return !PyList_Append(plan->keep, plan->note_write);
}

// plan(spec): makes a plan from a PlanSpec, or raises as specs.h describes.
static PyObject* make_plan(PyObject* module, PyObject* spec) {
  Plan* plan = (Plan*)PyType_GenericAlloc(&PlanType, 0);
  if (!plan) return NULL;
  plan->keep = PyList_New(0);
  if (!plan->keep || !read_kernel(spec, plan) || !read_arguments(spec, plan) ||
      !read_writes(spec, plan) || !freeze(&plan->keep))
    Py_CLEAR(plan);
  return (PyObject*)plan;
}

#endif
