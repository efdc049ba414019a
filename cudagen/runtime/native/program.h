/* Replays the arithmetic and the guards that calls/binding/tracing.py recorded.
 *
 * Where calls/binding/arithmetic.py would raise, a program stops, and Python takes the call.
 */

#define OPERATIONS(X) \
  X(GUARD, "guard") X(LOAD, "load") X(STORE, "store") \
  X(ADD, "+") X(SUB, "-") X(MUL, "*") X(DIV, "/") \
  X(FLOOR_DIV, "//") X(MOD, "%") X(CDIV, "cdiv") X(SHL, "<<") X(SHR, ">>") X(LT, "<") \
  X(LE, "<=") X(EQ, "==") X(NE, "!=") X(MIN, "min") X(MAX, "max") X(POW2, "next_pow2") \
  X(TO_FLOAT, "float") X(F_ADD, "float +") X(F_SUB, "float -") X(F_MUL, "float *") \
  X(F_DIV, "float /") X(F_LT, "float <") X(F_LE, "float <=") X(F_EQ, "float ==") \
  X(F_NE, "float !=") X(F_MIN, "float min") X(F_MAX, "float max") X(F_SQRT, "float sqrt") \
  X(NEAREST, "nearest")
#define AS_OPERATION(name, text) OP_##name,
#define AS_SPELLING(name, text) text,

enum { OPERATIONS(AS_OPERATION) MOST_REGISTERS = 2048 };

typedef union {
  long long i;
  double f;
} Register;

typedef struct {
  int operation, target, a, b;
} Instruction;

typedef struct {
  Py_ssize_t registers, count;
  Register* initial;
  Instruction* instructions;
} Program;

static inline void start_program(const Program* program, Register* registers) {
  if (program->registers) memcpy(registers, program->initial, program->registers * sizeof(Register));
}

/* An integer among a launch's packed arguments. A negative width is a signed one's. */
static inline bool load_integer(const char* at, int width, long long* out) {
  int unused = 64 - 8 * abs(width);
  unsigned long long bits;
  memcpy(&bits, at, sizeof bits); /* the buffer has room past its last argument */
  *out = width < 0 ? (long long)(bits << unused) >> unused : (long long)(bits << unused >> unused);
  return width < 0 || *out >= 0;
}

/* Every CUDA host is little-endian. A copy of a constant size is one instruction. */
static inline void store_integer(char* at, int width, long long number) {
  if (width == 4) memcpy(at, &number, 4);
  else if (width == 8) memcpy(at, &number, 8);
  else memcpy(at, &number, width);
}

/* These are false where the result overflows. */
static inline bool add(long long a, long long b, long long* out) {
  *out = (long long)((unsigned long long)a + (unsigned long long)b);
  return ((a ^ *out) & (b ^ *out)) >= 0;
}

static inline bool subtract(long long a, long long b, long long* out) {
  *out = (long long)((unsigned long long)a - (unsigned long long)b);
  return ((a ^ b) & (a ^ *out)) >= 0;
}

static inline bool multiply(long long a, long long b, long long* out) {
  *out = (long long)((unsigned long long)a * (unsigned long long)b);
  if (a == (int32_t)a && b == (int32_t)b) return true;
  return a == -1 ? b != LLONG_MIN : !a || *out / a == b;
}

static inline bool divide(int operation, long long a, long long b, long long* out) {
  if (!b || (a == LLONG_MIN && b == -1)) return false;
  long long quotient = a / b, rest = a % b;
  bool below = rest && (rest < 0) != (b < 0), above = rest && !below;
  *out = operation == OP_MOD    ? rest + (below ? b : 0)
         : operation == OP_CDIV ? quotient + above
                                : quotient - (operation == OP_FLOOR_DIV && below);
  return true;
}

/* As tracing.py's. The table has the counts of rows and sizes, the sizes' registers, and the rows. */
static long long nearest(const Register* table, const Register* registers) {
  const long long count = table[0].i, rank = table[1].i;
  const Register *places = table + 2, *row = places + rank;
  long long label = row[0].i;
  double least = INFINITY;
  for (long long i = 0; i < count; i++, row += 2 + rank) {
    double distance = row[1].f;
    for (long long axis = 0; axis < rank; axis++) {
      double size = registers[places[axis].i].f, own = row[2 + axis].f;
      distance *= own > size ? own : size;
    }
    if (distance < least) least = distance, label = row[0].i;
  }
  return label;
}

static bool run_program(const Program* program, Register* registers, char* arguments) {
  for (Py_ssize_t i = 0; i < program->count; i++) {
    const Instruction* step = &program->instructions[i];
    Register* out = &registers[step->target];
    if (step->operation == OP_LOAD) {
      if (!load_integer(arguments + step->a, step->b, &out->i)) return false;
      continue;
    }
    if (step->operation == OP_STORE) { /* Its target is what it reads. */
      store_integer(arguments + step->a, step->b, out->i);
      continue;
    }
    const Register a = registers[step->a], b = registers[step->b];
    bool fails = false;
    switch (step->operation) {
      case OP_GUARD: fails = a.i != b.i; break;
      case OP_ADD: fails = !add(a.i, b.i, &out->i); break;
      case OP_SUB: fails = !subtract(a.i, b.i, &out->i); break;
      case OP_MUL: fails = !multiply(a.i, b.i, &out->i); break;
      case OP_DIV: case OP_FLOOR_DIV: case OP_MOD: case OP_CDIV:
        fails = !divide(step->operation, a.i, b.i, &out->i);
        break;
      case OP_SHL: fails = b.i < 0 || b.i > 62 || !multiply(a.i, 1LL << b.i, &out->i); break;
      case OP_SHR: if (!(fails = b.i < 0 || b.i > 63)) out->i = a.i >> b.i; break;
      case OP_LT: out->i = a.i < b.i; break;
      case OP_LE: out->i = a.i <= b.i; break;
      case OP_EQ: out->i = a.i == b.i; break;
      case OP_NE: out->i = a.i != b.i; break;
      case OP_MIN: out->i = b.i < a.i ? b.i : a.i; break;
      case OP_MAX: out->i = b.i > a.i ? b.i : a.i; break;
      case OP_POW2:
        fails = a.i > 1LL << 62;
        for (out->i = 1; !fails && out->i < a.i;) out->i *= 2;
        break;
      case OP_TO_FLOAT: out->f = (double)a.i; break;
      case OP_F_ADD: out->f = a.f + b.f; break;
      case OP_F_SUB: out->f = a.f - b.f; break;
      case OP_F_MUL: out->f = a.f * b.f; break;
      case OP_F_DIV: if (!(fails = b.f == 0)) out->f = a.f / b.f; break;
      case OP_F_LT: out->i = a.f < b.f; break;
      case OP_F_LE: out->i = a.f <= b.f; break;
      case OP_F_EQ: out->i = a.f == b.f; break;
      case OP_F_NE: out->i = a.f != b.f; break;
      case OP_F_MIN: out->f = b.f < a.f ? b.f : a.f; break;
      case OP_F_MAX: out->f = b.f > a.f ? b.f : a.f; break;
      case OP_NEAREST: out->i = nearest(registers + step->a, registers); break;
      case OP_F_SQRT: if (!(fails = a.f < 0)) out->f = sqrt(a.f); break;
    }
    if (fails) return false;
  }
  return true;
}

/* False if it is too long, or has an operation or a constant that C has not. */
static bool read_program(PyObject* packed, Program* program) {
  static const char* const names[] = {OPERATIONS(AS_SPELLING) NULL};
  PyObject *registers, *instructions;
  if (!PyArg_ParseTuple(packed, "O!O!", &PyTuple_Type, &registers, &PyTuple_Type, &instructions))
    return false;
  program->registers = PyTuple_GET_SIZE(registers);
  program->count = PyTuple_GET_SIZE(instructions);
  program->initial = PyMem_Calloc(program->registers, sizeof(Register));
  program->instructions = PyMem_Calloc(program->count, sizeof(Instruction));
  if (!program->initial || !program->instructions || program->registers > MOST_REGISTERS)
    return false;
  for (Py_ssize_t i = 0; i < program->registers; i++) {
    PyObject* value = PyTuple_GET_ITEM(registers, i);
    if (PyFloat_Check(value)) program->initial[i].f = PyFloat_AS_DOUBLE(value);
    else if ((program->initial[i].i = PyLong_AsLongLong(value)) == -1 && PyErr_Occurred()) return false;
  }
  for (Py_ssize_t i = 0; i < program->count; i++) {
    Instruction* step = &program->instructions[i];
    const char* name;
    if (!PyArg_ParseTuple(PyTuple_GET_ITEM(instructions, i), "siii", &name, &step->target, &step->a, &step->b) ||
        (step->operation = index_of(name, names)) < 0)
      return false;
  }
  return true;
}

static void free_program(Program* program) {
  PyMem_Free(program->initial);
  PyMem_Free(program->instructions);
}
