"""Every operation of a program gives the slow path's bits, in both executors."""

import math
import random
import struct
import sys
from itertools import product

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.paths import paths

from cudagen.runtime import native
from cudagen.runtime.contracts import tracer
from cudagen.runtime.native import encoding
from cudagen.runtime.native.slots import FLOAT, INTEGER, Slot
from cudagen.runtime.native.specs import CallSpec, ProgramSpec, Step

pytestmark = [paths, pytest.mark.usefixtures("extension")]

STOPPED = "the program stopped"
ON_FLOATS = ["+", "-", "*", "/", "<", "<=", "==", "!=", "min", "max", "sqrt"]
# C leaves these to Python wherever their result is not finite.
TO_FLOATS = ["**", "log2", "exp"]
ON_INTEGERS = [name for name in tracer.OPERATIONS if name not in ("sqrt", *TO_FLOATS)]

MAGNITUDES = 0.0, 5e-324, 0.1, 1.0, 3.0, 2.0**53, sys.float_info.max, math.inf
FLOATS = [math.nan, *MAGNITUDES, *(-each for each in MAGNITUDES)]
POWERS = [sign * 2**bits for sign in (1, -1) for bits in (0, 1, 3, 6, 31, 32, 53, 62)]
INTEGERS = [
    tracer.LEAST,
    tracer.MOST,
    *{power + step for power in POWERS for step in (-1, 0, 1)},
]


class Replayed(native.NativeBase):
    """Traces a function of numbers once, and then replays it."""

    def __init__(self, function, *samples):
        program = tracer.Program()
        result = function(*map(program.input, samples))
        inputs = [
            Slot(FLOAT if type(sample) is float else INTEGER, sample, first_register=i)
            for i, sample in enumerate(samples)
        ]
        kind = "float" if type(result.value) is float else "int"
        spec = CallSpec(
            inputs=encoding.slot_specs(inputs),
            keywords=(),
            steps=(Step(kind, operands=(result.register,)),),
            first_effect=1,
            result=len(samples),
            program=ProgramSpec(*program.packed()),
        )
        self._calls = [encoding.call_plan(spec)]

    def __call__(self, *args):
        base = native.NativeBase if native.extension else native.PythonBase
        return base.__call__(self, *args)

    def _call(self, *args):
        return STOPPED


def replayed(name, *samples):
    return Replayed(lambda a, b: tracer.apply(name, a, b), *samples)


def computed(name, a, b):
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
    plan = replayed(name, *(kind(2) for kind in types))
    for a, b in product(*(FLOATS if kind is float else INTEGERS for kind in types)):
        assert bits(plan(a, b)) == bits(computed(name, a, b)), (a, b)


def test_float_operations_at_random():
    plans = {name: replayed(name, 2.0, 2.0) for name in ON_FLOATS}

    @given(st.floats(), st.floats())
    def compare(a, b):
        for name, plan in plans.items():
            assert bits(plan(a, b)) == bits(computed(name, a, b)), name

    compare()


@pytest.mark.parametrize("name", [*TO_FLOATS, "floor", "ceil"])
def test_powers_and_rounding_at_the_edges(name, extension):
    plan = replayed(name, 2.0, 2.0)
    for a, b in product([*FLOATS, 2.5, 2.0**63], [*FLOATS, -0.5]):
        expected = computed(name, a, b)
        if extension and type(expected) is float and not math.isfinite(expected):
            expected = STOPPED
        assert bits(plan(a, b)) == bits(expected), (a, b)


def test_the_sign_of_an_exponent_decides_the_type_of_a_power(extension):
    whole, fraction = replayed("**", 2, 2), replayed("**", 2, -2)
    for a, b in product(INTEGERS, INTEGERS):
        expected = computed("**", a, b)
        if extension and (b > 64 or expected == math.inf):
            expected = STOPPED
        pair = (STOPPED, expected) if b < 0 else (expected, STOPPED)
        assert (whole(a, b), fraction(a, b)) == pair, (a, b)


def test_the_square_root_of_an_integer():
    plan = replayed("sqrt", 2, 2)
    for a in INTEGERS:
        assert plan(a, 0) == computed("sqrt", a, 0)


@pytest.mark.parametrize("name", ["//", "%", "cdiv"])
def test_only_python_replays_the_other_float_operations(name, extension):
    expected = STOPPED if extension else computed(name, 9.5, 2.0)
    assert replayed(name, 7.0, 2.0)(9.5, 2.0) == expected


@pytest.mark.parametrize("name", ON_INTEGERS)
def test_integer_operations_at_the_edges(name, extension):
    plan = replayed(name, 2, 2)
    for a, b in product(INTEGERS, INTEGERS):
        # C may stop where Python goes on, and it does for these.
        leaves_to_python = extension and (
            (name == "<<" and b >= 63)
            or (name == ">>" and b >= 64)
            or (name == "%" and (a, b) == (tracer.LEAST, -1))
        )
        expected = STOPPED if leaves_to_python else computed(name, a, b)
        assert plan(a, b) == expected, (a, b)


def random_formula(rng, depth):
    """Return a function of two integers, with constants and branches in it."""
    if not depth:
        constant = rng.choice([0, 1, 2, 3, 256, -1, -7, 2**31, 2**62])
        return rng.choice([lambda a, b: a, lambda a, b: b, lambda a, b: constant])
    left, right = (random_formula(rng, rng.randrange(depth)) for _ in range(2))
    name = rng.choice([each for each in ON_INTEGERS if each not in ("<<", ">>")])
    if rng.random() < 0.1:
        return lambda a, b: left(a, b) if right(a, b) else a
    return lambda a, b: tracer.apply(name, left(a, b), right(a, b))


def test_random_formulas():
    """Python leaves out the tests that bounds settle, so wrong bounds show here."""
    rng, results = random.Random(0), []
    for _ in range(400):
        inner = random_formula(rng, 4)

        def formula(a, b, inner=inner):
            return tracer.apply("+", inner(a, b), tracer.apply("*", a, 0))

        try:
            plan = Replayed(formula, 5, 3)
        except ArithmeticError:
            continue
        assert plan(5, 3) == formula(5, 3)
        for _ in range(20):
            pair = rng.choices(rng.choice([INTEGERS, range(-3, 9)]), k=2)
            results.append(result := plan(*pair))
            if result is not STOPPED:  # The formula raises if the plan had to stop.
                assert (type(result), result) == (int, formula(*pair))
    assert len(results) / 20 < results.count(STOPPED) < len(results) / 2


def test_a_branch_on_a_float_becomes_a_guard():
    doubled_if_small = Replayed(lambda x: x * 2 if x < 1.5 else x, 1.0)
    results = [doubled_if_small(x) for x in (-3.0, 1.25, 1.5, math.nan)]
    assert results == [-6.0, 2.5, STOPPED, STOPPED]


def test_the_nearest_record():
    tuned = [(8.0, 8.0), (512.0, 8.0), (8.0, 512.0), (4096.0, 4096.0)]
    rows = [(i, 1 / math.sqrt(m * n), m, n) for i, (m, n) in enumerate(tuned)]
    plan = Replayed(lambda *sizes: tracer.nearest(sizes, rows), 1, 1)
    sizes = list(product([1, 8, 64, 65, 512, 10_000], repeat=2))
    labels = [plan(*each) for each in sizes]
    assert labels == [tracer.nearest(each, rows) for each in sizes]
    assert set(labels) == {0, 1, 2, 3}
