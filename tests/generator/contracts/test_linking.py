"""What a contract's words come to, in the function that it makes."""

import inspect
import struct

import numpy as np
import pytest
from support.fake_arrays import Interface, shaped

import cudagen

EXPRESSIONS = [
    "float(n) / 4",
    "abs(n)",
    "abs(n * 0.5 - 1)",
    "n in (3, 64)",
    "n in [-5]",
    "n + 1 not in (4, 2 * n)",
    "not n in (3, 4) and n",
    f"n in {tuple(range(100))}",
    "-9 < n <= 3 < 4",
]
LETS = "\n".join(f"/// @let v{i} = {each}" for i, each in enumerate(EXPRESSIONS))
SOURCE = f"""
/// @call n
{LETS}
/// @threads 1
__global__ void compute(int n) {{}}

/// @call in[n]
/// @require in.dtype in ("float16", "float32") and aligned(in, 2)
/// @threads n
__global__ void reserved(int n, const void* in) {{}}

/// @call x[rows, cols] -> y[]
/// @scratch count[1] = rows * cols
/// @threads 1
__global__ void counted(const float* x, const int* count, int* y) {{ *y = *count; }}

enum class Mode {{ Add, Multiply }};
struct View {{ const float* data; int w, h; }};
/// @call x[n], y[m], const z[k] = None, mode = Mode::Multiply
/// @let a.data = x
/// @let b.data = y
/// @let a.w = n
/// @let w = m
/// @let h = 0 if z is None else z.stride(0)
/// @threads n
__global__ void fields(View a, View b, float* z, Mode mode) {{}}

/// @call x[n] -> y[n]
/// @let source = x
/// @threads n
template <class T> __global__ void passed_on(int n, const T* source, T* y) {{}}
template __global__ void passed_on(int, const float*, float*);
template __global__ void passed_on(int, const double*, double*);

/// @call x[n] -> y[n]
/// @require n < 9
/// @threads n
__global__ void more_outputs(int n, const float* x, float* y) {{}}
/// @call x[n] -> y[n], count[]
/// @threads n
__global__ void more_outputs(int n, const float* x, float* y, int* count) {{}}

/// @call x[n], by -> y[n]
/// @scratch room[n]
/// @threads n
template <class T> __global__ void widen(int n, const float* x, T by, T* room, T* y) {{}}
template __global__ void widen(int, const float*, float, float*, float*);
template __global__ void widen(int, const float*, double, double*, double*);
"""


@pytest.fixture
def module(build):
    return build({"a.cu": SOURCE}).load().a


@pytest.mark.parametrize("n", [-5, 0, 1, 3, 64, 100])
def test_expressions_mean_what_they_do_in_python(module, n):
    values = module.compute.explain(n).values
    got = [values[f"v{i}"] for i in range(len(EXPRESSIONS))]
    assert got == [eval(each, {"n": n}) for each in EXPRESSIONS]


def test_a_filled_scratch_array_may_be_only_read(module):
    with cudagen.emulate():
        counts = [module.counted(np.zeros((n, 3), "float32")) for n in (2, 5)]
    assert counts == [6, 15]


def test_in_is_still_a_name(module):
    assert module.reserved.explain(np.zeros(3, "float16")).values == {"n": 3}
    with pytest.raises(ValueError, match=r"requires `in\.dtype in"):
        module.reserved.explain(np.zeros(3, "int32"))


def test_a_let_fills_the_field_of_one_struct(module, cuda):
    x, y = Interface(shaped([3])), Interface(shaped([5]))
    module.fields(x, y)
    (launched,) = cuda.launches
    filled = struct.unpack_from("QiiQiiQi", launched.data)
    assert filled[:3] == (x.address, 3, 0)
    assert filled[4:] == (5, 0, 0, 1)


@pytest.mark.parametrize(
    ("name", "is_open"),
    [("passed_on", False), ("more_outputs", False), ("widen", True)],
)
def test_dtype_is_a_parameter_only_where_the_arrays_leave_it_open(
    module, name, is_open
):
    function = getattr(module, name)
    assert ("dtype" in inspect.signature(function).parameters) == is_open
    args = [np.zeros(3, "float32"), *([2] if is_open else [])]
    told = function.explain(*args, **({"dtype": "float64"} if is_open else {}))
    assert told.outputs["y"][1] == ("float64" if is_open else "float32")
