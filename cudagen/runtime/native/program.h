// Programs: the arithmetic on sizes that contracts/tracer.py recorded during one call.
//
// A program is a straight line of instructions over 64-bit registers. Every branch that Python
// took is a guard. A program stops at a guard that fails, and wherever Python's arithmetic would
// raise, and the call then takes the slow path.
#ifndef CUDAGEN_PROGRAM_H
#define CUDAGEN_PROGRAM_H

#include "objects.h"
#include "specs.h"

#include <limits.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

// Each operation, and the tracer's name for it.
// clang-format off
#define OPERATIONS(X) \
  X(GUARD, "guard") X(LOAD, "load") X(STORE, "store") X(NEAREST, "nearest") \
  X(ADD, "+") X(SUB, "-") X(MUL, "*") X(DIV, "/") X(FLOOR_DIV, "//") X(MOD, "%") X(CDIV, "cdiv") \
  X(SHL, "<<") X(SHR, ">>") X(LT, "<") X(LE, "<=") X(EQ, "==") X(NE, "!=") \
  X(MIN, "min") X(MAX, "max") X(NEXT_POW2, "next_pow2") X(POW, "**") \
  X(TO_FLOAT, "float") X(F_ADD, "float +") X(F_SUB, "float -") X(F_MUL, "float *") \
  X(F_DIV, "float /") X(F_LT, "float <") X(F_LE, "float <=") X(F_EQ, "float ==") \
  X(F_NE, "float !=") X(F_MIN, "float min") X(F_MAX, "float max") X(F_SQRT, "float sqrt") \
  X(F_POW, "float **") X(F_LOG2, "float log2") X(F_EXP, "float exp") \
  X(F_FLOOR, "float floor") X(F_CEIL, "float ceil")
// clang-format on
#define AS_CONSTANT(name, text) OP_##name,
#define AS_TEXT(name, text) text,

enum { OPERATIONS(AS_CONSTANT) OPERATION_COUNT };
enum { MOST_REGISTERS = 2048 };

typedef union {
  long long i;
  double f;
} Register;

// Most instructions compute `target = a <operation> b`, where all three are registers. But:
//
//   guard    stops the program unless registers `a` and `b` are equal.
//   load     reads the packed argument at offset `a`, of `abs(b)` bytes; it is signed if `b < 0`.
//   store    writes register `target` to the packed argument at offset `a`, of `b` bytes.
//   nearest  searches the table of constants that starts at register `a`.
typedef struct {
  int operation, target, a, b;
} Instruction;

typedef struct {
  Py_ssize_t register_count, instruction_count;
  Register* initial;  // the constants, and zeros for inputs and results
  Instruction* instructions;
} Program;

// ---- Integers among a launch's packed arguments. Every CUDA host is little-endian. ----

// Returns false for an unsigned value that a register cannot hold.
static inline bool load_integer(const char* at, int width, long long* out) {
  int unused = 64 - 8 * abs(width);
  unsigned long long bits;
  memcpy(&bits, at, sizeof bits);  // The buffer has eight spare bytes after its last argument.
  bits <<= unused;
  *out = width < 0 ? (long long)bits >> unused : (long long)(bits >> unused);
  return width < 0 || *out >= 0;
}

static inline void store_integer(char* at, int width, long long number) {
  switch (width) {  // A copy of a constant size is one instruction.
    case 4: memcpy(at, &number, 4); break;
    case 8: memcpy(at, &number, 8); break;
    default: memcpy(at, &number, width);
  }
}

// ---- Arithmetic. Each function returns false on overflow or division by zero. ----

static inline bool add(long long a, long long b, long long* out) {
  *out = (long long)((unsigned long long)a + (unsigned long long)b);
  return ((a ^ *out) & (b ^ *out)) >= 0;  // It overflowed if its sign differs from both.
}

static inline bool subtract(long long a, long long b, long long* out) {
  *out = (long long)((unsigned long long)a - (unsigned long long)b);
  return ((a ^ b) & (a ^ *out)) >= 0;
}

static inline bool multiply(long long a, long long b, long long* out) {
  *out = (long long)((unsigned long long)a * (unsigned long long)b);
  if (a == (int32_t)a && b == (int32_t)b) return true;
  if (a == -1) return b != LLONG_MIN;
  return a == 0 || *out / a == b;
}

// `/` truncates, as in C++. `//` and `%` round down, as in Python, and `cdiv` rounds up.
static inline bool divide(int operation, long long a, long long b, long long* out) {
  if (b == 0 || (a == LLONG_MIN && b == -1)) return false;
  long long quotient = a / b, rest = a % b;
  bool was_rounded_up = rest && (rest < 0) != (b < 0);
  bool was_rounded_down = rest && !was_rounded_up;
  switch (operation) {
    case OP_FLOOR_DIV: *out = quotient - was_rounded_up; break;
    case OP_CDIV: *out = quotient + was_rounded_down; break;
    case OP_MOD: *out = was_rounded_up ? rest + b : rest; break;
    default: *out = quotient;
  }
  return true;
}

static inline bool next_pow2(long long a, long long* out) {
  if (a > 1LL << 62) return false;
  for (*out = 1; *out < a;) *out *= 2;
  return true;
}

static inline bool power(long long a, long long b, long long* out) {
  if (b < 0 || b > 64) return false;
  for (*out = 1; b--;)
    if (!multiply(*out, a, out)) return false;
  return true;
}

// A replay must give the slow path's bits. MinGW links a math library that rounds differently from
// Python's, so that build calls Python's. An error gives NaN.
#ifdef __MINGW32__
static double call_math(const char* name, const char* format, double a, double b) {
  PyObject* math = PyImport_ImportModule("math");
  PyObject* result = math ? PyObject_CallMethod(math, name, format, a, b) : NULL;
  const double number = result ? PyFloat_AsDouble(result) : NAN;
  PyErr_Clear();
  Py_XDECREF(result);
  Py_XDECREF(math);
  return number;
}
#define pow(a, b) call_math("pow", "dd", a, b)
#define log2(a) call_math("log2", "d", a, 0)
#define exp(a) call_math("exp", "d", a, 0)
#endif

// The next two return false for any value on which Python may raise, so the slow path decides.
static inline bool finite_float(double number, double* out) { return isfinite(*out = number); }

static inline bool whole_number(double number, long long* out) {
  if (!(fabs(number) < 0x1p63)) return false;
  *out = (long long)number;
  return true;
}

// Returns the label of the tuned record that is nearest to a call's sizes, as the tracer's
// `nearest` does. The table holds the number of rows, the number of sizes, the register of each
// size, and then the rows. A row is a label, a scale, and the sizes that it was tuned for.
static long long nearest(const Register* table, const Register* registers) {
  const long long row_count = table[0].i, size_count = table[1].i;
  const Register *sizes = table + 2, *row = sizes + size_count;
  long long label = row[0].i;
  double least = INFINITY;
  for (long long i = 0; i < row_count; i++, row += 2 + size_count) {
    double distance = row[1].f;
    for (long long k = 0; k < size_count; k++) {
      double given = registers[sizes[k].i].f, tuned = row[2 + k].f;
      distance *= tuned > given ? tuned : given;
    }
    if (distance < least) {
      least = distance;
      label = row[0].i;
    }
  }
  return label;
}

static inline bool compute(int operation, Register a, Register b, Register* out) {
  switch (operation) {
    case OP_GUARD: return a.i == b.i;
    case OP_ADD: return add(a.i, b.i, &out->i);
    case OP_SUB: return subtract(a.i, b.i, &out->i);
    case OP_MUL: return multiply(a.i, b.i, &out->i);
    case OP_DIV:
    case OP_FLOOR_DIV:
    case OP_MOD:
    case OP_CDIV: return divide(operation, a.i, b.i, &out->i);
    case OP_NEXT_POW2: return next_pow2(a.i, &out->i);
    case OP_POW: return power(a.i, b.i, &out->i);
    case OP_F_POW: return finite_float(pow(a.f, b.f), &out->f);
    case OP_F_LOG2: return finite_float(log2(a.f), &out->f);
    case OP_F_EXP: return finite_float(exp(a.f), &out->f);
    case OP_F_FLOOR: return whole_number(floor(a.f), &out->i);
    case OP_F_CEIL: return whole_number(ceil(a.f), &out->i);
    case OP_SHL: return 0 <= b.i && b.i < 63 && multiply(a.i, 1LL << b.i, &out->i);
    case OP_SHR:
      if (b.i < 0 || b.i > 63) return false;
      out->i = a.i >> b.i;
      break;
    case OP_LT: out->i = a.i < b.i; break;
    case OP_LE: out->i = a.i <= b.i; break;
    case OP_EQ: out->i = a.i == b.i; break;
    case OP_NE: out->i = a.i != b.i; break;
    case OP_MIN: out->i = b.i < a.i ? b.i : a.i; break;
    case OP_MAX: out->i = b.i > a.i ? b.i : a.i; break;
    case OP_TO_FLOAT: out->f = (double)a.i; break;
    case OP_F_ADD: out->f = a.f + b.f; break;
    case OP_F_SUB: out->f = a.f - b.f; break;
    case OP_F_MUL: out->f = a.f * b.f; break;
    case OP_F_DIV:
      if (b.f == 0) return false;
      out->f = a.f / b.f;
      break;
    case OP_F_SQRT:
      if (a.f < 0) return false;
      out->f = sqrt(a.f);
      break;
    case OP_F_LT: out->i = a.f < b.f; break;
    case OP_F_LE: out->i = a.f <= b.f; break;
    case OP_F_EQ: out->i = a.f == b.f; break;
    case OP_F_NE: out->i = a.f != b.f; break;
    // These treat NaN and -0.0 as Python's `min` and `max` do, which `fmin` and `fmax` do not.
    case OP_F_MIN: out->f = b.f < a.f ? b.f : a.f; break;
    case OP_F_MAX: out->f = b.f > a.f ? b.f : a.f; break;
  }
  return true;
}

// ---- Running a program ----

// Sets the registers to their initial values. The caller then fills in the inputs.
static inline void reset_registers(const Program* program, Register* registers) {
  if (program->register_count)
    memcpy(registers, program->initial, program->register_count * sizeof(Register));
}

// Returns false if the program stopped early. `arguments` may be NULL if its size is 0.
static bool run_program(const Program* program, Register* registers, char* arguments) {
  const Instruction* end = program->instructions + program->instruction_count;
  for (const Instruction* at = program->instructions; at < end; at++) {
    Register* target = &registers[at->target];
    switch (at->operation) {
      case OP_LOAD:
        if (!load_integer(arguments + at->a, at->b, &target->i)) return false;
        break;
      case OP_STORE: store_integer(arguments + at->a, at->b, target->i); break;
      // The table was validated in `initial`, where no instruction can overwrite it.
      case OP_NEAREST: target->i = nearest(program->initial + at->a, registers); break;
      default:
        if (!compute(at->operation, registers[at->a], registers[at->b], target)) return false;
    }
  }
  return true;
}

// ---- Making a program ----

static bool check_table(const Program* program, int first) {
  const long long room = program->register_count - first;
  if (!check_range("the register of a table", first, 0, program->register_count - 2)) return false;
  const Register* table = program->initial + first;
  const long long row_count = table[0].i, size_count = table[1].i;
  if (!check_range("the number of a table's rows", row_count, 1, room) ||
      !check_range("the number of a table's sizes", size_count, 0, room) ||
      !check_range("the length of a table", 2 + size_count + row_count * (2 + size_count), 0, room))
    return false;
  for (long long k = 0; k < size_count; k++)
    if (!check_index("the register of a size", table[2 + k].i, program->register_count))
      return false;
  return true;
}

static bool check_access(int offset, long long width, int arguments_size) {
  if (width > 8) return unsupported("an integer of more than 64 bits");
  return check_range("the width of a load or store", width, 1, 8) &&
         check_range("the offset of a load or store", offset, 0, arguments_size - width);
}

static bool check_instruction(const Program* program, const Instruction* at, int arguments_size) {
  if (!check_index("a target register", at->target, program->register_count)) return false;
  switch (at->operation) {
    case OP_LOAD: return check_access(at->a, llabs(at->b), arguments_size);
    case OP_STORE: return check_access(at->a, at->b, arguments_size);
    case OP_NEAREST: return check_table(program, at->a);
    default:
      return check_index("an operand register", at->a, program->register_count) &&
             check_index("an operand register", at->b, program->register_count);
  }
}

// Reads a ProgramSpec, whose loads and stores must stay within `arguments_size` bytes.
static bool read_program(PyObject* spec, int arguments_size, Program* program) {
  static const char* const operations[] = {OPERATIONS(AS_TEXT)};
  PyObject *registers, *instructions;
  if (!tuple_field(spec, "registers", &registers) ||
      !tuple_field(spec, "instructions", &instructions))
    return false;
  program->register_count = PyTuple_GET_SIZE(registers);
  program->instruction_count = PyTuple_GET_SIZE(instructions);
  if (program->register_count > MOST_REGISTERS) return unsupported("so many registers");
  program->initial = allocate_array(program->register_count, sizeof(Register));
  program->instructions = allocate_array(program->instruction_count, sizeof(Instruction));
  if (!program->initial || !program->instructions) return false;

  for (Py_ssize_t i = 0; i < program->register_count; i++) {
    PyObject* value = PyTuple_GET_ITEM(registers, i);
    if (PyFloat_Check(value)) {
      program->initial[i].f = PyFloat_AS_DOUBLE(value);
    } else if (!PyArg_Parse(value, "L", &program->initial[i].i)) {
      return false;
    }
  }
  for (Py_ssize_t i = 0; i < program->instruction_count; i++) {
    Instruction* at = &program->instructions[i];
    const char* name;
    if (!unpack(PyTuple_GET_ITEM(instructions, i), "siii", &name, &at->target, &at->a, &at->b))
      return false;
    at->operation = index_of(name, operations, OPERATION_COUNT);
    if (at->operation < 0) return unsupported("this operation");
    if (!check_instruction(program, at, arguments_size)) return false;
  }
  return true;
}

static void free_program(Program* program) {
  PyMem_Free(program->initial);
  PyMem_Free(program->instructions);
}

#endif
