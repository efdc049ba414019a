"""A function's result does not depend on whether its arrays share memory."""

import numpy as np
import pytest
from support.shaders import SHADERS

import cudagen

pytestmark = pytest.mark.wgpu

FUNCTIONS = {
    "reverse": ("x[n] -> y[n]", "y[i] = x[n - 1 - i];"),
    "reverse_const": ("const w[n] -> y[n]", "y[i] = w[n - 1 - i];"),
    "add_to_fill": ("x[n] -> y[n] = 1", "y[i] += x[i];"),
    "product": ("x[n], const w[n] -> y[n]", "y[i] = x[i] * w[i];"),
    "swap": ("w[n], y[n]", "let old = y[i]; y[i] = w[i]; w[i] = old;"),
    "twice": ("const w[n] -> y[n]\n/// @inplace w -> y", "y[i] = 2 * w[i];"),
    "twice_read": ("x[n] -> y[n]\n/// @inplace x -> y", "y[i] = 2 * x[i];"),
}
SOURCE = """
var<immediate> n: u32;
@group(0) @binding(0) var<storage, read> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> w: array<f32>;
@group(0) @binding(2) var<storage, read_write> y: array<f32>;
""" + "".join(
    f"/// @call {call}\n/// @grid 1\n@compute @workgroup_size(1)\n"
    f"fn {name}() {{ for (var i = 0u; i < n; i++) {{ {body} }} }}\n"
    for name, (call, body) in FUNCTIONS.items()
)


@pytest.fixture(scope="module")
def a(build):
    return build(SHADERS | {"a.wgsl": SOURCE}).load().a


def numbers(count=4):
    return np.arange(count, dtype="float32")


def alias(array, count=4):
    """Return another object for the first elements of an array's memory."""
    if isinstance(array, np.ndarray):
        return array[:count]
    return cudagen.wgpu.Array(array.buffer, (count,), array.dtype, array.device)


@pytest.mark.parametrize(
    ("name", "copied", "expected"),
    [
        ("reverse", "x", [3, 2, 1, 0]),
        ("reverse_const", "w", [3, 2, 1, 0]),
        ("add_to_fill", "x", [1, 2, 3, 4]),
    ],
)
def test_an_array_that_is_read_is_copied_first(
    a, place, listed, name, copied, expected
):
    function = getattr(a, name)
    for share in alias, None, lambda v: v, alias:  # Both ways round follow a plan.
        v = place(numbers())
        y = share(v) if share else place(numbers())
        assert function.explain(v, y=y).copied == ((copied,) if share else ())
        assert function(v, y=y) is y
        assert listed(y) == expected


def test_two_written_arrays_are_refused(a, place, listed):
    v = place(numbers())
    for _ in "cold", "planned":
        for call in a.swap, a.swap.explain:
            with pytest.raises(ValueError, match="w and y share memory"):
                call(v, alias(v))
        a.swap(place(numbers()), place(numbers()))
    assert listed(v) == [0, 1, 2, 3]
    a.swap(empty := place(numbers(0)), empty)


def test_two_arrays_that_are_read_may_be_one(a, place, listed):
    v = place(numbers())
    assert listed(a.product(v, v)) == [0, 1, 4, 9]
    assert a.product.explain(v, v, y=v).copied == ("x", "w")
    assert listed(a.product(v, v, y=v)) == [0, 1, 4, 9]


def test_views_that_interleave_do_not_overlap(a):
    v = numbers(6)
    assert a.reverse.explain(v[::2], y=v[1::2]).copied == ()
    a.swap(v[::2], v[1::2])
    assert v.tolist() == [1, 0, 3, 2, 5, 4]


def test_inplace_needs_no_copy_of_the_same_elements(a, place, listed, monkeypatch):
    v = place(numbers())
    monkeypatch.setattr("cudagen.runtime.backends.wgpu.backend.duplicate", None)
    assert a.twice.explain(v, y=v).copied == ()
    assert listed(a.twice(v, y=alias(v))) == [0, 2, 4, 6]


def test_inplace_copies_other_elements(a):
    v = numbers(5)
    assert a.twice.explain(v[:4], y=v[1:]).copied == ("w",)
    assert a.twice.explain(v, y=v[::-1]).copied == ("w",)
    a.twice(v[:4], y=v[1:])
    assert v.tolist() == [0, 0, 2, 4, 6]


def test_inplace_copies_a_device_array_for_a_read_only_buffer(a):
    v = cudagen.wgpu.array(numbers())
    assert a.twice_read.explain(v, y=v).copied == ("x",)
    assert a.twice_read(v, y=v).numpy().tolist() == [0, 2, 4, 6]


def test_a_buffer_that_cannot_be_copied_is_refused(a):
    device, v = cudagen.wgpu.default_device(), cudagen.wgpu.array(numbers())
    v.buffer.destroy()
    buffer = device.create_buffer(size=16, usage="STORAGE")
    for each in v, cudagen.wgpu.Array(buffer, (4,), v.dtype, device):
        with pytest.raises(ValueError, match="x is an array that must be copied"):
            a.reverse(each, y=each)
