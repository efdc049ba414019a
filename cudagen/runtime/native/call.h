// A call plan: how to turn the arguments of `y = f(x)` into outputs and a launch.
// dispatch/call_plans.py records one from a call that took the slow path.
#ifndef CUDAGEN_CALL_H
#define CUDAGEN_CALL_H

#include "objects.h"
#include "arrays.h"
#include "plan.h"
#include "program.h"
#include "shape.h"
#include "slots.h"
#include "specs.h"

#include <stdbool.h>
#include <stdint.h>

enum { MOST_OBJECTS = 256, MOST_OPERANDS = 24 };

// The index in `shape_registers` at which each part of a launch's shape starts.
enum { AT_GRID = 0, AT_BLOCK = 3, AT_CLUSTER = 6, AT_SHARED = 9, SHAPE_NUMBERS };

typedef enum {
  STEP_CONSTANT,  // gives the payload
  STEP_INT,       // gives a register, as an int
  STEP_FLOAT,     // gives a register, as a float
  STEP_TUPLE,     // gives a tuple of earlier objects
  STEP_CALL,      // calls the payload with earlier objects
  STEP_EXPECT,    // is a guard: the payload is (function, the value that it must return)
  STEP_RELEASE,   // frees the object of an earlier step
} StepKind;

// A step makes one object. The objects of a call are its arguments, and then one from each step.
typedef struct {
  StepKind kind;
  PyObject* payload;
  int operand_count, operands[MOST_OPERANDS];  // indices of objects, or of one register
} Step;

// A plan never changes once it is made, so any number of threads may replay it.
typedef struct {
  PyObject_HEAD
  PyObject* keep;      // owns every object that the plan points to
  PyObject* keywords;  // the names of the last inputs
  Slot* inputs;
  Step* steps;
  int input_count, step_count;
  Program program;
  int first_effect;  // the first step that changes anything which the caller can see
  int result;        // the object that the call returns
  // The rest is unused if `launch` is NULL, as in a plan that hands the call to autograd.
  Plan* launch;
  int arguments[MOST_PARAMS];      // the index of the object for each argument of the launch
  bool reuses_facts[MOST_PARAMS];  // That object is an input, and need not be read again.
  int shape_registers[SHAPE_NUMBERS];
} CallPlan;

// ---- Replaying a call ----
//
//   1. Match the arguments to the plan's inputs, by number, keyword and type.
//   2. Check the inputs, and put their values, addresses, shapes and strides into registers.
//   3. Run the program. It repeats the contract's checks, and computes the outputs' shapes, the
//      kernel's scalar arguments, and the grid and block, which are then checked against limits.
//   4. Take the steps before `first_effect`: they check the framework's state, copy inputs,
//      allocate the outputs, and make the kernel's other arguments.
//   5. Check and pack the kernel's arguments, by the launch plan.
//   6. Take the other steps, which fill outputs and tell the framework what will be written.
//   7. Launch, and return the result.
//
// Up to step 5, a failure changes nothing, and the caller tries another plan or the slow path.

// Step 1. Puts the arguments into `objects`, as borrowed references.
static bool match_arguments(const CallPlan* plan, PyObject* args, PyObject* kwargs,
                            PyObject** objects) {
  Py_ssize_t positional = PyTuple_GET_SIZE(args), named = kwargs ? PyDict_GET_SIZE(kwargs) : 0;
  if (positional + named != plan->input_count || named != PyTuple_GET_SIZE(plan->keywords))
    return false;
  for (int i = 0; i < plan->input_count; i++) {
    objects[i] = i < positional
                     ? PyTuple_GET_ITEM(args, i)
                     : PyDict_GetItem(kwargs, PyTuple_GET_ITEM(plan->keywords, i - positional));
    if (!objects[i] || !Py_IS_TYPE(objects[i], plan->inputs[i].type)) return false;
  }
  return true;
}

// Step 2. An array's facts also go to `array`.
static bool read_input(const Slot* slot, PyObject* value, Register* registers, ArrayFacts* array) {
  Register* out = registers + slot->first_register;
  int overflow;
  switch (slot->kind) {
    case SLOT_INTEGER:
      out->i = PyLong_AsLongLongAndOverflow(value, &overflow);
      return !overflow && !(out->i == -1 && PyErr_Occurred());
    case SLOT_FLOAT: out->f = PyFloat_AsDouble(value); return !(out->f == -1 && PyErr_Occurred());
    case SLOT_WHOLE: return true;
    case SLOT_SAME: return value == slot->payload;
    default:
      return read_array_slot(slot, value, registers, array) && array_passes(&slot->checks, array);
  }
}

// The end of step 3.
static bool read_shape(const CallPlan* plan, const Register* registers, Shape* shape) {
  long long numbers[SHAPE_NUMBERS];
  for (int i = 0; i < SHAPE_NUMBERS; i++) {
    numbers[i] = registers[plan->shape_registers[i]].i;
    if (numbers[i] > INT32_MAX || (numbers[i] < 0 && i != AT_SHARED)) return false;
  }
  *shape = DEFAULT_SHAPE;
  for (int axis = 0; axis < 3; axis++) {
    shape->grid[axis] = (unsigned)numbers[AT_GRID + axis];
    shape->block[axis] = (unsigned)numbers[AT_BLOCK + axis];
    shape->cluster[axis] = (unsigned)numbers[AT_CLUSTER + axis];
  }
  shape->has_shared = numbers[AT_SHARED] >= 0;
  if (shape->has_shared) shape->shared = (unsigned)numbers[AT_SHARED];
  return within_limits(plan->launch, shape);
}

// Returns a new reference to the step's object, or NULL.
static inline PyObject* take_step(const Step* step, const Register* registers, PyObject** objects) {
  switch (step->kind) {
    case STEP_RELEASE: Py_SETREF(objects[step->operands[0]], Py_NewRef(Py_None)); Py_RETURN_NONE;
    case STEP_CONSTANT: return Py_NewRef(step->payload);
    case STEP_INT: return PyLong_FromLongLong(registers[step->operands[0]].i);
    case STEP_FLOAT: return PyFloat_FromDouble(registers[step->operands[0]].f);
    case STEP_TUPLE: {
      PyObject* tuple = PyTuple_New(step->operand_count);
      for (int i = 0; tuple && i < step->operand_count; i++)
        PyTuple_SET_ITEM(tuple, i, Py_NewRef(objects[step->operands[i]]));
      return tuple;
    }
    case STEP_CALL: {
      PyObject* operands[MOST_OPERANDS];
      for (int i = 0; i < step->operand_count; i++) operands[i] = objects[step->operands[i]];
      return PyObject_Vectorcall(step->payload, operands, step->operand_count, NULL);
    }
    default: {
      PyObject* answer = PyObject_CallNoArgs(PyTuple_GET_ITEM(step->payload, 0));
      PyObject* expected = PyTuple_GET_ITEM(step->payload, 1);
      if (answer && answer != expected && PyObject_RichCompareBool(answer, expected, Py_EQ) != 1)
        Py_CLEAR(answer);
      return answer;
    }
  }
}

// Steps 4 and 6. Takes the steps from `*taken` up to `end`, and counts those that succeed.
static bool take_steps(const CallPlan* plan, int end, const Register* registers, PyObject** objects,
                       int* taken) {
  for (; *taken < end; ++*taken) {
    PyObject* made = take_step(&plan->steps[*taken], registers, objects);
    if (!made) return false;
    objects[plan->input_count + *taken] = made;
  }
  return true;
}

// Step 5. `arrays` has the facts of the inputs.
static inline bool pack_call(const CallPlan* plan, PyObject* const* objects,
                             const ArrayFacts* arrays, Packed* packed) {
  PyObject* arguments[MOST_PARAMS];
  const ArrayFacts* known[MOST_PARAMS];
  for (int i = 0; i < plan->launch->argument_count; i++) {
    arguments[i] = objects[plan->arguments[i]];
    known[i] = plan->reuses_facts[i] ? &arrays[plan->arguments[i]] : NULL;
  }
  return pack(plan->launch, arguments, known, packed);
}

// Returns the call's result, or NULL if the plan did not take the call. But if it sets `*is_final`,
// then NULL means that the call itself has raised, and must not be tried again.
static PyObject* replay_call(const CallPlan* plan, PyObject* args, PyObject* kwargs,
                             bool* is_final) {
  PyObject* objects[MOST_OBJECTS];
  if (!match_arguments(plan, args, kwargs, objects)) return NULL;

  Register registers[MOST_REGISTERS];
  ArrayFacts arrays[MOST_OBJECTS];
  reset_registers(&plan->program, registers);
  for (int i = 0; i < plan->input_count; i++)
    if (!read_input(&plan->inputs[i], objects[i], registers, &arrays[i])) return NULL;
  if (!run_program(&plan->program, registers, NULL)) return NULL;

  int taken = 0;
  bool succeeded;
  if (plan->launch) {
    Shape shape;
    Packed packed;
    succeeded = read_shape(plan, registers, &shape) &&
                take_steps(plan, plan->first_effect, registers, objects, &taken) &&
                pack_call(plan, objects, arrays, &packed) &&
                take_steps(plan, plan->step_count, registers, objects, &taken) &&
                submit(plan->launch, &shape, &packed);
  } else {  // With no launch, the last steps make the call, so their errors are the call's own.
    *is_final = take_steps(plan, plan->first_effect, registers, objects, &taken);
    succeeded = *is_final && take_steps(plan, plan->step_count, registers, objects, &taken);
  }
  PyObject* result = succeeded ? Py_NewRef(objects[plan->result]) : NULL;
  while (taken--) Py_DECREF(objects[plan->input_count + taken]);
  return result;
}

// ---- The Python type ----

static int call_plan_traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(((CallPlan*)self)->keep);
  return 0;
}

static void call_plan_dealloc(PyObject* self) {
  CallPlan* plan = (CallPlan*)self;
  PyObject_GC_UnTrack(self);
  Py_XDECREF(plan->keep);
  PyMem_Free(plan->inputs);
  PyMem_Free(plan->steps);
  free_program(&plan->program);
  PyObject_GC_Del(self);
}

static PyTypeObject CallPlanType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "cudagen.runtime.native._native.CallPlan",
    .tp_basicsize = sizeof(CallPlan),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_traverse = call_plan_traverse,
    .tp_dealloc = call_plan_dealloc,
};

// ---- Making a call plan ----

static bool check_input(const CallPlan* plan, const Slot* slot) {
  if (slot->parent != NO_PARENT) return malformed("an input has a parent");
  if (slot->kind == SLOT_INTEGER || slot->kind == SLOT_FLOAT)
    return check_index("the register of a number", slot->first_register,
                       plan->program.register_count);
  return is_array(slot) || slot->kind == SLOT_WHOLE || slot->kind == SLOT_SAME ||
         malformed("an input is of a kind that only a launch can have");
}

static bool read_inputs(PyObject* spec, CallPlan* plan) {
  PyObject *program, *inputs;
  if (!object_field(spec, "program", &program) || !read_program(program, 0, &plan->program) ||
      !tuple_field(spec, "inputs", &inputs) ||
      !read_slots(inputs, &plan->program, plan->keep, &plan->inputs, &plan->input_count))
    return false;
  for (int i = 0; i < plan->input_count; i++)
    if (!check_input(plan, &plan->inputs[i])) return false;
  return tuple_field(spec, "keywords", &plan->keywords) &&
         !PyList_Append(plan->keep, plan->keywords) &&
         check_range("the number of keywords", PyTuple_GET_SIZE(plan->keywords), 0,
                     plan->input_count);
}

// Reads a Step, which may use the first `object_count` objects.
static bool read_step(PyObject* spec, const CallPlan* plan, int object_count, Step* step) {
  static const char* const kinds[] = {[STEP_CONSTANT] = "constant", [STEP_INT] = "int",
                                      [STEP_FLOAT] = "float",       [STEP_TUPLE] = "tuple",
                                      [STEP_CALL] = "call",         [STEP_EXPECT] = "expect",
                                      [STEP_RELEASE] = "release"};
  const char* kind_name;
  if (!text_field(spec, "kind", &kind_name) || !object_field(spec, "payload", &step->payload) ||
      PyList_Append(plan->keep, step->payload))
    return false;
  int kind = index_of(kind_name, kinds, sizeof kinds / sizeof *kinds);
  if (kind < 0) return malformed("a step is of an unknown kind");
  step->kind = (StepKind)kind;

  bool reads_register = kind == STEP_INT || kind == STEP_FLOAT;
  int choices = reads_register ? (int)plan->program.register_count : object_count;
  if (!ints_field(spec, "operands", choices - 1, MOST_OPERANDS, step->operands,
                  &step->operand_count))
    return false;
  if (reads_register && step->operand_count != 1)
    return malformed("a step that makes a number needs one register");
  if (kind == STEP_RELEASE && !(step->operand_count == 1 && step->operands[0] >= plan->input_count))
    return malformed("a release needs the object of one step");
  if (kind == STEP_EXPECT &&
      !(PyTuple_Check(step->payload) && PyTuple_GET_SIZE(step->payload) == 2))
    return malformed("a guard needs a function and its expected value");
  return true;
}

static bool read_steps(PyObject* spec, CallPlan* plan) {
  PyObject* steps;
  if (!tuple_field(spec, "steps", &steps)) return false;
  if (plan->input_count + PyTuple_GET_SIZE(steps) > MOST_OBJECTS)
    return unsupported("so many steps");
  plan->step_count = (int)PyTuple_GET_SIZE(steps);
  plan->steps = allocate_array(plan->step_count, sizeof(Step));
  if (!plan->steps) return false;
  for (int i = 0; i < plan->step_count; i++)
    if (!read_step(PyTuple_GET_ITEM(steps, i), plan, plan->input_count + i, &plan->steps[i]))
      return false;
  return int_field(spec, "first_effect", 0, plan->step_count, &plan->first_effect) &&
         int_field(spec, "result", 0, plan->input_count + plan->step_count - 1, &plan->result);
}

// Tells whether the facts that slot `input` reads of an array are enough for slot `argument` too.
static bool reads_enough(const Slot* input, const Slot* argument) {
  return is_array(input) && input->kind == argument->kind && input->type == argument->type &&
         input->reader.dtype == argument->reader.dtype && argument->rank == ANY_RANK &&
         !(argument->checks.asked & COSTLY_FACTS & ~input->checks.asked);
}

static bool read_launch(PyObject* spec, CallPlan* plan) {
  PyObject* launch;
  if (!object_field(spec, "launch", &launch)) return false;
  if (launch == Py_None) return true;
  if (!Py_IS_TYPE(launch, &PlanType)) return malformed("the launch is not a plan");
  plan->launch = (Plan*)launch;
  for (int i = 0; i < plan->step_count; i++)
    if (plan->steps[i].kind == STEP_RELEASE) return malformed("a launch needs all its objects");

  // The launch can take only the objects that exist when its arguments are packed.
  int last_object = plan->input_count + plan->first_effect - 1;
  int last_register = (int)plan->program.register_count - 1;
  int count, numbers, wanted = plan->launch->argument_count;
  if (PyList_Append(plan->keep, launch) ||
      !ints_field(spec, "arguments", last_object, MOST_PARAMS, plan->arguments, &count) ||
      !check_range("the number of a launch's arguments", count, wanted, wanted) ||
      !ints_field(spec, "shape_registers", last_register, SHAPE_NUMBERS, plan->shape_registers,
                  &numbers) ||
      !check_range("the number of a shape's registers", numbers, SHAPE_NUMBERS, SHAPE_NUMBERS))
    return false;
  for (int i = 0; i < count; i++) {
    int object = plan->arguments[i];
    plan->reuses_facts[i] =
        object < plan->input_count && reads_enough(&plan->inputs[object], &plan->launch->slots[i]);
  }
  return true;
}

// call_plan(spec): makes a call plan from a CallSpec, or raises as specs.h describes.
static PyObject* make_call_plan(PyObject* module, PyObject* spec) {
  CallPlan* plan = (CallPlan*)PyType_GenericAlloc(&CallPlanType, 0);
  if (!plan) return NULL;
  plan->keep = PyList_New(0);
  if (!plan->keep || !read_inputs(spec, plan) || !read_steps(spec, plan) ||
      !read_launch(spec, plan) || !freeze(&plan->keep))
    Py_CLEAR(plan);
  return (PyObject*)plan;
}

#endif
