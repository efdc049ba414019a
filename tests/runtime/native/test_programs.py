"""Every operation of a program gives in C what it gives in Python, bit for bit."""

import math
import struct
import sys
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.paths import needs_extension

from cudagen.runtime import native
from cudagen.runtime.contracts import tracer
from cudagen.runtime.native import encoding
from cudagen.runtime.native.slots import FLOAT, INTEGER, Slot
from cudagen.runtime.native.target import ProgramSpec

pytestmark = needs_extension

STOPPED = "the program stopped"
ON_FLOATS = ["+", "-", "*", "/", "<", "<=", "==", "!=", "min", "max", "sqrt"]
ON_INTEGERS = [name for name in tracer.OPERATIONS if name != "sqrt"]

MAGNITUDES = 0.0, 5e-324, 0.1, 1.0, 3.0, 2.0**53, sys.float_info.max, math.inf
FLOATS = [math.nan, *MAGNITUDES, *(-each for each in MAGNITUDES)]
POWERS = [sign * 2**bits for sign in (1, -1) for bits in (0, 1, 3, 6, 31, 32, 53, 62)]
INTEGERS = [
    tracer.LEAST,
    tracer.MOST,
    *{power + step for power in POWERS for step in (-1, 0, 1)},
]


class Replayed(native.NativeBase):
    """Traces a function of numbers once, and then replays it in C."""

    def __init__(self, function, *samples):
        program = tracer.Program()
        result = function(*map(program.input, samples))
        inputs = [
            Slot(FLOAT if type(sample) is float else INTEGER, sample, first_register=i)
            for i, sample in enumerate(samples)
        ]
        kind = "float" if type(result.value) is float else "int"
        spec = encoding.CallSpec(
            inputs=encoding.slot_specs(inputs),
            keywords=(),
            steps=(encoding.Step(kind, operands=(result.register,)),),
            first_effect=1,
            result=len(samples),
            program=ProgramSpec(*program.packed()),
        )
        self._calls = [encoding.call_plan(spec)]

    def _call(self, *args):
        return STOPPED


def replayed(name, *samples):
    return Replayed(lambda a, b: tracer.apply(name, a, b), *samples)


def in_python(name, a, b):
    try:
        return tracer.compute(name, a, b)
    except (ArithmeticError, ValueError):
        return STOPPED


def bits(result):
    """Tell -0.0 from 0.0, and make every NaN equal."""
    if type(result) is not float:
        return result
    return "nan" if math.isnan(result) else struct.pack("d", result)


@pytest.mark.parametrize("name", ON_FLOATS)
@pytest.mark.parametrize("types", [(float, float), (int, float), (float, int)])
def test_float_operations_at_the_edges(name, types):
    in_c = replayed(name, *(kind(2) for kind in types))
    for a, b in product(*(FLOATS if kind is float else INTEGERS for kind in types)):
        assert bits(in_c(a, b)) == bits(in_python(name, a, b)), (a, b)


@given(st.floats(), st.floats())
def test_float_operations_at_random(a, b):
    for name in ON_FLOATS:
        assert bits(replayed(name, 2.0, 2.0)(a, b)) == bits(in_python(name, a, b)), name


def test_the_square_root_of_an_integer():
    in_c = replayed("sqrt", 2, 2)
    for a in INTEGERS:
        assert in_c(a, 0) == in_python("sqrt", a, 0)


@pytest.mark.parametrize("name", ["//", "%", "cdiv"])
def test_the_other_float_operations_get_no_plan(name):
    assert replayed(name, 7.0, 2.0)._calls == [None]


@pytest.mark.parametrize("name", ON_INTEGERS)
def test_integer_operations_at_the_edges(name):
    in_c = replayed(name, 2, 2)
    for a, b in product(INTEGERS, INTEGERS):
        # C may stop where Python goes on, and it does for these.
        leaves_to_python = (
            (name == "<<" and b >= 63)
            or (name == ">>" and b >= 64)
            or (name == "%" and (a, b) == (tracer.LEAST, -1))
        )
        expected = STOPPED if leaves_to_python else in_python(name, a, b)
        assert in_c(a, b) == expected, (a, b)


def test_a_branch_on_a_float_becomes_a_guard():
    doubled_if_small = Replayed(lambda x: x * 2 if x < 1.5 else x, 1.0)
    results = [doubled_if_small(x) for x in (-3.0, 1.25, 1.5, math.nan)]
    assert results == [-6.0, 2.5, STOPPED, STOPPED]


def test_the_nearest_record():
    tuned = [(8.0, 8.0), (512.0, 8.0), (8.0, 512.0), (4096.0, 4096.0)]
    rows = [(i, 1 / math.sqrt(m * n), m, n) for i, (m, n) in enumerate(tuned)]
    in_c = Replayed(lambda *sizes: tracer.nearest(sizes, rows), 1, 1)
    sizes = list(product([1, 8, 64, 65, 512, 10_000], repeat=2))
    labels = [in_c(*each) for each in sizes]
    assert labels == [tracer.nearest(each, rows) for each in sizes]
    assert set(labels) == {0, 1, 2, 3}
