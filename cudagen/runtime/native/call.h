/* A function's call, as calls/planning.py planned it: read the arguments, work out the
 * sizes, make the outputs, and follow the plan of the launch. A plan with no launch only
 * checks the arguments, and takes its steps. */

enum { MOST_OBJECTS = 256, MOST_OPERANDS = 24 };
enum { SHARED = 9, SHAPE_NUMBERS }; /* after the grid, the block and the cluster */
typedef enum { CONSTANT, BOX_INTEGER, BOX_FLOAT, TUPLE, CALL, EXPECT } Making;

/* Makes one object, from a register or from earlier objects. */
typedef struct {
  Making making;
  PyObject* payload;
  int count, operands[MOST_OPERANDS];
} Step;

typedef struct {
  PyObject_HEAD
  PyObject *keep, *keywords, *kept_steps;
  Plan* launch; /* may be NULL */
  Slot* inputs;
  Step* steps;
  Py_ssize_t count, step_count;
  Program program;
  int first_effect, result, arguments[MOST_PARAMS], shape[SHAPE_NUMBERS];
} CallPlan;

static PyTypeObject CallPlanType;

static bool read_input(const Slot* slot, PyObject* value, Register* registers) {
  long long facts[FACT_COUNT];
  int overflow;
  Register* out = registers + slot->first;
  switch (slot->kind) {
    case INTEGER:
      out->i = PyLong_AsLongLongAndOverflow(value, &overflow);
      return !overflow && !(out->i == -1 && PyErr_Occurred());
    case FLOAT: return (out->f = PyFloat_AsDouble(value)) != -1 || !PyErr_Occurred();
    case WHOLE: return true;
    case SAME: return value == slot->payload;
    default: return check_array(slot, value, facts, registers);
  }
}

/* The payload is a function and its answer. NULL if it gives another. */
static PyObject* expect(PyObject* payload) {
  PyObject* answer = PyObject_CallNoArgs(PyTuple_GET_ITEM(payload, 0));
  if (answer && PyObject_RichCompareBool(answer, PyTuple_GET_ITEM(payload, 1), Py_EQ) != 1)
    Py_CLEAR(answer);
  return answer;
}

static PyObject* take_step(const Step* step, const Register* registers, PyObject** objects) {
  PyObject* operands[MOST_OPERANDS];
  if (step->making == CONSTANT) return Py_NewRef(step->payload);
  if (step->making == EXPECT) return expect(step->payload);
  if (step->making == BOX_INTEGER) return PyLong_FromLongLong(registers[step->operands[0]].i);
  if (step->making == BOX_FLOAT) return PyFloat_FromDouble(registers[step->operands[0]].f);
  for (int i = 0; i < step->count; i++) operands[i] = objects[step->operands[i]];
  if (step->making == CALL) return PyObject_Vectorcall(step->payload, operands, step->count, NULL);
  PyObject* tuple = PyTuple_New(step->count);
  for (int i = 0; tuple && i < step->count; i++) PyTuple_SET_ITEM(tuple, i, Py_NewRef(operands[i]));
  return tuple;
}

static bool read_shape(const CallPlan* plan, const Register* registers, Shape* shape) {
  *shape = NO_SHAPE;
  unsigned* const dimensions[] = {shape->grid, shape->block, shape->cluster};
  for (int i = 0; i < SHAPE_NUMBERS; i++) {
    long long value = registers[plan->shape[i]].i;
    if (value > INT32_MAX) return false;
    if (i < SHARED) dimensions[i / 3][i % 3] = (unsigned)value;
    else if ((shape->has_shared = value >= 0)) shape->shared = (unsigned)value;
  }
  return within_limits(shape, plan->launch);
}

/* `objects` starts with the arguments. NULL if Python must take the call, unless `is_over`. */
static PyObject* follow_call(const CallPlan* plan, PyObject** objects, bool* is_over) {
  for (Py_ssize_t i = 0; i < plan->count; i++)
    if (!Py_IS_TYPE(objects[i], plan->inputs[i].type)) return NULL;
  Register registers[MOST_REGISTERS];
  start_program(&plan->program, registers);
  for (Py_ssize_t i = 0; i < plan->count; i++)
    if (!read_input(&plan->inputs[i], objects[i], registers)) return NULL;
  Shape shape;
  const Plan* launch = plan->launch;
  if (!run_program(&plan->program, registers, NULL) || (launch && !read_shape(plan, registers, &shape)))
    return NULL;

  PyObject **made = objects + plan->count, *arguments[MOST_PARAMS];
  Packed packed;
  Py_ssize_t done = 0;
  bool going = true;
  for (; going && done < plan->first_effect; done++)
    going = (made[done] = take_step(&plan->steps[done], registers, objects)) != NULL;
  for (Py_ssize_t i = 0; going && launch && i < launch->count; i++)
    arguments[i] = objects[plan->arguments[i]];
  /* A passed array is changed only once every argument has been accepted. */
  going = going && (!launch || pack(launch, arguments, &packed));
  *is_over = going && !launch; /* What its last steps raise is the call's own error. */
  for (; going && done < plan->step_count; done++)
    going = (made[done] = take_step(&plan->steps[done], registers, objects)) != NULL;
  going = going && (!launch || submit(&shape, launch, &packed));
  PyObject* result = going ? Py_NewRef(objects[plan->result]) : NULL;
  while (done--) Py_XDECREF(made[done]);
  return result;
}

/* Puts the arguments into `objects`, if they are as many and named as the plan's were. */
static bool gather(const CallPlan* plan, PyObject* args, PyObject* kwargs, PyObject** objects) {
  Py_ssize_t count = PyTuple_GET_SIZE(args), named = kwargs ? PyDict_GET_SIZE(kwargs) : 0;
  if (count + named != plan->count || named != PyTuple_GET_SIZE(plan->keywords)) return false;
  for (Py_ssize_t i = 0; i < count; i++) objects[i] = PyTuple_GET_ITEM(args, i);
  for (Py_ssize_t i = 0; i < named; i++)
    if (!(objects[count + i] = PyDict_GetItem(kwargs, PyTuple_GET_ITEM(plan->keywords, i))))
      return false;
  return true;
}

/* ---- Making one ---- */

static bool read_steps(CallPlan* self) {
  static const char* const names[] = {"constant", "int", "float", "tuple", "call", "expect", NULL};
  self->step_count = PyTuple_GET_SIZE(self->kept_steps);
  self->steps = PyMem_Calloc(self->step_count, sizeof(Step));
  if (!self->steps || self->count + self->step_count > MOST_OBJECTS) return false;
  for (Py_ssize_t i = 0; i < self->step_count; i++) {
    Step* step = &self->steps[i];
    const char* name;
    PyObject* operands;
    if (!PyArg_ParseTuple(PyTuple_GET_ITEM(self->kept_steps, i), "sOO", &name, &step->payload, &operands) ||
        (step->count = read_numbers(operands, step->operands, MOST_OPERANDS)) < 0)
      return false;
    step->making = (Making)index_of(name, names);
  }
  return true;
}

/* call_plan(...): see calls/planning.py. None if this file cannot follow it. */
static PyObject* make_call_plan(PyObject* module, PyObject* args) {
  PyObject *launch = NULL, *keywords, *inputs, *program, *steps, *arguments, *shape;
  int first_effect, result;
  if (!PyArg_ParseTuple(args, "O!O!OO!ii|O!OO", &PyTuple_Type, &keywords, &PyTuple_Type, &inputs,
                        &program, &PyTuple_Type, &steps, &first_effect, &result, &PlanType, &launch,
                        &arguments, &shape))
    return NULL;
  CallPlan* self = (CallPlan*)PyType_GenericAlloc(&CallPlanType, 0);
  if (!self) return NULL;
  self->launch = (Plan*)Py_XNewRef(launch);
  self->keywords = Py_NewRef(keywords);
  self->kept_steps = Py_NewRef(steps);
  self->first_effect = first_effect, self->result = result;
  self->count = PyTuple_GET_SIZE(inputs);
  if (read_slots(inputs, &self->inputs, &self->keep) && read_program(program, &self->program) &&
      read_steps(self) &&
      (!launch || (read_numbers(arguments, self->arguments, MOST_PARAMS) >= 0 &&
                   read_numbers(shape, self->shape, SHAPE_NUMBERS) == SHAPE_NUMBERS)))
    return (PyObject*)self;
  PyErr_Clear();
  Py_DECREF(self);
  Py_RETURN_NONE;
}

static int call_plan_visit(PyObject* object, visitproc visit, void* arg) {
  CallPlan* self = (CallPlan*)object;
  Py_VISIT(self->keep);
  Py_VISIT(self->kept_steps);
  Py_VISIT(self->launch);
  return 0;
}

static void call_plan_free(PyObject* object) {
  CallPlan* self = (CallPlan*)object;
  PyObject_GC_UnTrack(object);
  Py_XDECREF(self->keep);
  Py_XDECREF(self->keywords);
  Py_XDECREF(self->kept_steps);
  Py_XDECREF(self->launch);
  PyMem_Free(self->inputs);
  PyMem_Free(self->steps);
  free_program(&self->program);
  PyObject_GC_Del(self);
}

static PyTypeObject CallPlanType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "cudagen.runtime.native._native.CallPlan",
    .tp_basicsize = sizeof(CallPlan),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_traverse = call_plan_visit,
    .tp_dealloc = call_plan_free,
};
