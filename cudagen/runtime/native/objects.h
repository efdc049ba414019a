/* Reaching into Python's objects, quickly, and safely where Python has no GIL. */

#if PY_VERSION_HEX < 0x030D0000
#define Py_BEGIN_CRITICAL_SECTION(object) {
#define Py_END_CRITICAL_SECTION() }
#endif

/* For the steps of a plain launch, where a call would cost as much as the step. */
#define STEP static inline Py_ALWAYS_INLINE

/* A new reference, since another thread or a reload may empty the list. NULL past its end. */
static inline PyObject* item_of(PyObject* list, Py_ssize_t index) {
  PyObject* item;
  Py_BEGIN_CRITICAL_SECTION(list);
  item = index < PyList_GET_SIZE(list) ? Py_NewRef(PyList_GET_ITEM(list, index)) : NULL;
  Py_END_CRITICAL_SECTION();
  return item;
}

/* A new reference to a member that Python may replace, or NULL. */
static inline PyObject* member_of(PyObject* owner, PyObject** member) {
  PyObject* value;
  Py_BEGIN_CRITICAL_SECTION(owner);
  value = Py_XNewRef(*member);
  Py_END_CRITICAL_SECTION();
  return value;
}

/* These three take over a new reference, which may be NULL. */
static inline bool taken_is(PyObject* value, PyObject* expected) {
  bool same = value == expected;
  Py_XDECREF(value);
  return same;
}

static inline long long taken_number(PyObject* value) {
  long long number = value ? PyLong_AsLongLong(value) : -1;
  Py_XDECREF(value);
  return number;
}

/* Of a tuple of `count` multiples of `unit`. */
static bool taken_numbers(PyObject* tuple, int count, long long unit, long long* out) {
  bool fits = tuple && PyTuple_Check(tuple) && PyTuple_GET_SIZE(tuple) == count && unit > 0;
  for (int i = 0; fits && i < count; i++) {
    long long number = PyLong_AsLongLong(PyTuple_GET_ITEM(tuple, i));
    out[i] = number / unit, fits = !(number % unit);
  }
  Py_XDECREF(tuple);
  return fits;
}

/* An attribute that is read at every launch. Where a type has a getter in C, looking that
 * up would take as long as calling it. */
typedef struct {
  PyObject* name;
  PyTypeObject* type; /* that has `getter`; its holder keeps it alive */
  const PyGetSetDef* getter;
} Attribute;

static Attribute attribute_of(PyTypeObject* type, PyObject* name) {
  Attribute attribute = {name};
  PyObject* found = PyObject_GetAttr((PyObject*)type, name);
  if (found && Py_IS_TYPE(found, &PyGetSetDescr_Type) && type->tp_getattro == PyObject_GenericGetAttr &&
      PyType_IsSubtype(type, PyDescr_TYPE(found)) && ((PyGetSetDescrObject*)found)->d_getset->get)
    attribute.type = type, attribute.getter = ((PyGetSetDescrObject*)found)->d_getset;
  Py_XDECREF(found);
  PyErr_Clear();
  return attribute;
}

static inline PyObject* get(const Attribute* attribute, PyObject* object) {
  if (!Py_IS_TYPE(object, attribute->type)) return PyObject_GetAttr(object, attribute->name);
  return attribute->getter->get(object, attribute->getter->closure);
}

/* The same for a method that takes no arguments. */
typedef struct {
  PyObject* name;
  PyTypeObject* type; /* that has `function`; its holder keeps it alive */
  PyCFunction function;
} Method;

static Method method_of(PyTypeObject* type, PyObject* name) {
  Method method = {name};
  PyObject* found = PyObject_GetAttr((PyObject*)type, name);
  if (found && Py_IS_TYPE(found, &PyMethodDescr_Type) && PyType_IsSubtype(type, PyDescr_TYPE(found)) &&
      ((PyMethodDescrObject*)found)->d_method->ml_flags == METH_NOARGS)
    method.type = type, method.function = ((PyMethodDescrObject*)found)->d_method->ml_meth;
  Py_XDECREF(found);
  PyErr_Clear();
  return method;
}

static inline PyObject* call_method(const Method* method, PyObject* object) {
  if (!Py_IS_TYPE(object, method->type)) return PyObject_CallMethodNoArgs(object, method->name);
  return method->function(object, NULL);
}

/* NULL ends `names`. -1 if it is none of them. */
static int index_of(const char* name, const char* const* names) {
  for (int i = 0; names[i]; i++)
    if (!strcmp(name, names[i])) return i;
  return -1;
}

/* How many there were; -1 if more than `most`. */
static int read_numbers(PyObject* tuple, int* out, int most) {
  Py_ssize_t count = PyTuple_Size(tuple);
  for (Py_ssize_t i = 0; i < count && i < most; i++) out[i] = (int)PyLong_AsLong(PyTuple_GET_ITEM(tuple, i));
  return count <= most ? (int)count : -1;
}

static int read_address(PyObject* value, void* out) {
  void* address = PyLong_AsVoidPtr(value);
  memcpy(out, &address, sizeof address);
  return !PyErr_Occurred();
}
