/* A plan: how to check, pack and launch arguments of known Python types, for one function. */

typedef struct {
  PyObject_HEAD
  PyObject* keep; /* owns every object that the slots point to */
  Slot* slots;    /* the arguments', and then those of their parts */
  Py_ssize_t count, slot_count;
  const Slot* first_array;
  bool is_flat; /* It has no parts, and no registers but its arrays' sizes. */
  int (*launch)(void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
                unsigned, void*, void**, void**);
  int (*launch_extended)(const CuLaunch*, void*, void**, void**);
  int (*get_context)(void**);
  int (*get_device)(int*);
  int (*push_context)(void*);
  int (*pop_context)(void**);
  /* Set for code that may be unloaded, which Python must keep once a graph has it. */
  int (*is_capturing)(void*, int*);
  void *function, *context;
  int device;
  Traits traits;
  Program sizes; /* its first registers are the sizes of the arrays, by their slots */
  int size, param_count, offsets[MOST_PARAMS];
  Checks plain, special; /* of a shape */
  int written_count, written[MOST_SLOTS]; /* the slots of the arrays that a launch changes */
  PyObject* note_write;                   /* tells their library, given a tuple of them */
} Plan;

typedef struct {
  void* params[MOST_PARAMS];
  char buffer[MOST_BYTES + sizeof(long long)];
} Packed;

static PyTypeObject PlanType;

STEP bool pack_arguments(const Plan* plan, PyObject* const* args, char* buffer, Register* registers) {
  const Slot* slot = plan->slots;
  for (Py_ssize_t i = 0, count = plan->count; i < count; i++, slot++)
    if (!Py_IS_TYPE(args[i], slot->type) || !pack_slot(slot, args[i], buffer, registers, &registers[i]))
      return false;
  return true;
}

/* `parts` has the objects of the slots that are no arguments. */
STEP bool note_writes(const Plan* plan, PyObject* const* args, PyObject* const* parts) {
  if (!plan->written_count) return true;
  PyObject* arrays = PyTuple_New(plan->written_count);
  if (!arrays) return false;
  for (int i = 0; i < plan->written_count; i++) {
    int slot = plan->written[i];
    PyTuple_SET_ITEM(arrays, i, Py_NewRef((slot < plan->count ? args : parts)[slot]));
  }
  PyObject* result = PyObject_CallOneArg(plan->note_write, arrays);
  Py_DECREF(arrays);
  Py_XDECREF(result);
  return result != NULL;
}

/* Apart from `pack`, as a flat plan is quicker without so much of the stack. */
static bool pack_with_parts(const Plan* plan, PyObject* const* args, char* buffer) {
  Register registers[MOST_REGISTERS];
  start_program(&plan->sizes, registers);
  PyObject* parts[MOST_SLOTS];
  Py_ssize_t done = plan->count;
  bool fits = pack_arguments(plan, args, buffer, registers);
  for (; fits && done < plan->slot_count; done++) {
    const Slot* slot = &plan->slots[done];
    PyObject* whole = slot->parent < plan->count ? args[slot->parent] : parts[slot->parent];
    PyObject* part = parts[done] = part_of(whole, slot);
    fits = part && Py_IS_TYPE(part, slot->type) && pack_slot(slot, part, buffer, registers, &registers[done]);
  }
  fits = fits && run_program(&plan->sizes, registers, buffer) && note_writes(plan, args, parts);
  while (done-- > plan->count) Py_XDECREF(parts[done]);
  return fits;
}

STEP bool pack(const Plan* plan, PyObject* const* args, Packed* packed) {
  memset(packed->buffer, 0, plan->size);
  for (int i = 0; i < plan->param_count; i++) packed->params[i] = packed->buffer + plan->offsets[i];
  if (!plan->is_flat) return pack_with_parts(plan, args, packed->buffer);
  Register sizes[MOST_PARAMS];
  return pack_arguments(plan, args, packed->buffer, sizes) && note_writes(plan, args, args);
}

STEP bool within_limits(const Shape* shape, const Plan* plan) {
  long long facts[FACT_COUNT];
  plain_facts(shape, plan->device, facts);
  const Checks* checks = &plan->plain;
  if (!(PLAIN_FACTS(HOLDS) HOLDS(device) true)) return false;
  checks = &plan->special;
  return !special_facts(shape, &plan->traits, facts) || (PLAIN_FACTS(HOLDS) SPECIAL_FACTS(HOLDS) true);
}

STEP int start(const Shape* shape, const Plan* plan, void* stream, void** params) {
  const unsigned *grid = shape->grid, *block = shape->block;
  CuAttribute attributes[MOST_ATTRIBUTES];
  CuLaunch config = {{grid[0], grid[1], grid[2]}, {block[0], block[1], block[2]}, shape->shared, stream, attributes};
  add_attributes(shape, &plan->traits, &config);
  if (config.count) return plan->launch_extended(&config, plan->function, params, NULL);
  return plan->launch(plan->function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                      shape->shared, stream, params, NULL);
}

STEP bool submit(const Shape* shape, const Plan* plan, Packed* packed) {
  void *stream = shape->stream, *context;
  const Slot* array = plan->first_array;
  if (array && !shape->has_stream && !current_stream(&array->reader, plan->device, &stream)) return false;
  if (plan->get_context(&context)) return false;
  bool entering = context != plan->context;
  /* With neither arrays nor device=, the stream or the thread names the device. */
  if (!array && shape->device < 0 && (entering || shape->has_stream)) return false;
  /* Another context of the same device may be a green one, which Python can tell. */
  int device;
  if (entering && context && (plan->get_device(&device) || device == plan->device)) return false;
  if (entering && plan->push_context(plan->context)) return false;

  int capture = 0, status = plan->is_capturing && (plan->is_capturing(stream, &capture) || capture);
  if (!status) {
    Py_BEGIN_ALLOW_THREADS /* it blocks while the stream's queue is full */
    status = start(shape, plan, stream, packed->params);
    Py_END_ALLOW_THREADS
  }
  if (entering) plan->pop_context(&context);
  return !status;
}

/* ---- Making one ---- */

/* plan(...): see native_plan.py. None if this file cannot follow it. */
static PyObject* make_plan(PyObject* module, PyObject* args) {
  Plan* self = (Plan*)PyType_GenericAlloc(&PlanType, 0);
  if (!self) return NULL;
  PyObject *rows, *offsets, *sizes, *plain, *special, *written, *note_write;
  Traits* traits = &self->traits;
  if (!PyArg_ParseTuple(args, "O!niOO(OO)((III)ppp)(O&O&O&O&O&O&)O&O&iO&OO", &PyTuple_Type, &rows, &self->count,
                        &self->size, &offsets, &sizes, &plain, &special,
                        &traits->cluster[0], &traits->cluster[1],
                        &traits->cluster[2], &traits->grid_sync, &traits->can_wait, &traits->has_carveout,
                        read_address, &self->launch, read_address, &self->launch_extended,
                        read_address, &self->get_context, read_address, &self->get_device,
                        read_address, &self->push_context, read_address, &self->pop_context,
                        read_address, &self->function, read_address, &self->context, &self->device,
                        read_address, &self->is_capturing, &written, &note_write)) {
    Py_DECREF(self);
    return NULL;
  }
  self->slot_count = PyTuple_GET_SIZE(rows);
  self->param_count = read_numbers(offsets, self->offsets, MOST_PARAMS);
  self->written_count = read_numbers(written, self->written, MOST_SLOTS);
  self->note_write = Py_NewRef(note_write);
  if (self->param_count >= 0 && self->written_count >= 0 && self->count <= MOST_PARAMS && self->size <= MOST_BYTES &&
      read_checks(plain, FACT_device, FACT_shared, &self->plain) &&
      read_checks(special, FACT_grid_x, FACT_COUNT - 1, &self->special) && read_program(sizes, &self->sizes) &&
      read_slots(rows, &self->slots, &self->keep)) {
    self->is_flat = self->slot_count == self->count && !self->sizes.registers;
    for (Slot* slot = self->slots + self->slot_count; slot-- > self->slots;) {
      if (slot->kind == TENSOR || slot->kind == CUPY) self->first_array = slot;
      if (slot->rank >= 0) self->is_flat = false;
      if (self->sizes.count) slot->checks.asked |= 1u << FACT_size;
    }
    return (PyObject*)self;
  }
  PyErr_Clear();
  Py_DECREF(self);
  Py_RETURN_NONE;
}

/* What a plan keeps leads back to its module, which holds the plan. */
static int plan_visit(PyObject* object, visitproc visit, void* arg) {
  Py_VISIT(((Plan*)object)->keep);
  Py_VISIT(((Plan*)object)->note_write);
  return 0;
}

static void plan_free(PyObject* object) {
  Plan* self = (Plan*)object;
  PyObject_GC_UnTrack(object);
  Py_XDECREF(self->keep);
  Py_XDECREF(self->note_write);
  PyMem_Free(self->slots);
  free_program(&self->sizes);
  PyObject_GC_Del(self);
}

static PyTypeObject PlanType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "cudagen.runtime.native._native.Plan",
    .tp_basicsize = sizeof(Plan),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_traverse = plan_visit,
    .tp_dealloc = plan_free,
};
