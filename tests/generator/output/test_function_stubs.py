"""What checkers and `inspect` see of a function."""

import json

import pytest
from support.checks import assert_formatted, assert_rejects_only

RIGHT = """
from typing import assert_type
from generated import forms, ops, steps

class Array:
    def __dlpack_device__(self) -> tuple[int, int]: return 2, 0

x = Array()
assert_type(ops.matmul(x, x), Array)
assert_type(ops.shift(x, gain=2.0, total=x), tuple[Array, Array])
assert_type(ops.saxpy(2, x, x), None)
assert_type(ops.reverse.of("float", 64)(x), Array)
assert_type(forms.convert(x, dtype="int32"), Array)
assert_type(forms.count(1, out=x), Array)
assert_type(ops.shift.explain(x).grid, tuple[int, int, int])
ops.saxpy[1, 1](3, 2.0, x, x)
ops.reverse.forall(3)(3, x, x)
forms.combine(x, forms.Mode.Add)
assert_type(steps.twice(x, 2.0, sums=x), tuple[Array, Array | None])
steps.twice.explain(x, 2.0, total=True).steps
"""
STEPS = """
/// @call x[n], by -> y[n], total[] = None
/// @threads n
__global__ void scale(float by, const float* x, float* y, float* total) {}

/// @function twice
/// @call x[n], by -> sums[n], total[] = None
/// @run t, _ = scale(x, by)
/// @run sums, total = scale(t, by)
"""
WRONG = [
    "ops.matmul(x)",
    "ops.matmul(x, 3)",
    "ops.matmul(3.0, x)",
    "ops.shift(x, gian=1.0)",
    'ops.shift(x, gain="1")',
    "ops.shift(x, None, 1.0, x)",
    "ops.saxpy(3, 2.0, x, x)",
    "ops.saxpy[1, 1](2.0, x, x)",
    'steps.twice(x, "2")',
    "steps.twice[1, 1]",
    "number: int = ops.reverse(x)",
]


@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_type_checkers(tree, checker):
    tree.copy_case("functions").copy_case("contracts").write(
        {"steps.cu": STEPS}
    ).generate()
    assert_rejects_only(tree, checker, RIGHT, WRONG)


def test_they_are_formatted(build):
    assert_formatted(build("contracts"))


def test_inspect_shows_the_function(build):
    tree = build("functions")
    shown = "matmul(a, b, *, c=None) -> c[m, n]"
    assert shown in tree.command("inspect", "generated").text
    modules = json.loads(tree.command("inspect", "generated", "--json").text)["modules"]
    assert shown in [kernel["function"] for kernel in modules[0]["kernels"]]


def test_standalone_output_has_functions(build):
    tree = build("functions", "--standalone")
    program = """
import sys, numpy
sys.modules["cudagen"] = None
from generated import ops
print(ops.shift.explain(numpy.zeros((2, 3), "float32")).grid)
"""
    assert tree.python("-c", program).text == "(2, 1, 1)\n"
