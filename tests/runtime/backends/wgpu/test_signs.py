"""Which integers a buffer takes, in a function and in a plain dispatch."""

import numpy as np
import pytest
from support.shaders import SHADERS

import cudagen

pytestmark = pytest.mark.wgpu

SOURCE = """
struct Item { count: u32, step: i32 }
@group(0) @binding(0) var<storage, read_write> y: array<f32>;
@group(0) @binding(1) var<storage> signed: array<i32>;
@group(0) @binding(2) var<storage> unsigned: array<vec2u>;
@group(0) @binding(3) var<storage> items: array<Item>;
@group(0) @binding(4) var<uniform> pair: vec2i;
""" + "".join(
    f"/// @call {call} -> y[1]\n/// @grid 1\n"
    f"@compute @workgroup_size(1) fn {name}() {{ y[0] = f32({value}); }}\n"
    for name, call, value in [
        ("of_signed", "signed[2]", "signed[0]"),
        ("of_unsigned", "unsigned[2]", "unsigned[0].x"),
        ("as_signed", "signed[2]: uint32", "signed[0]"),
        ("as_unsigned", "unsigned[2]: int32", "unsigned[0].x"),
        ("of_items", "items[1]", "items[0].count"),
        ("of_pair", "pair", "pair.x"),
    ]
)


@pytest.fixture(scope="module")
def a(build):
    return build(SHADERS | {"a.wgsl": SOURCE}).load().a


@pytest.mark.parametrize(
    ("name", "taken", "refused"),
    [
        ("of_signed", "int32", "uint32"),
        ("of_unsigned", "uint32", "int32"),
        ("as_signed", "uint32", "int32"),
        ("as_unsigned", "int32", "uint32"),
    ],
)
def test_a_function_takes_its_own_or_the_stated_sign(
    a, place, listed, name, taken, refused
):
    function, wrong = getattr(a, name), place(np.full(2, 7, refused))
    assert listed(function(place(np.full(2, 7, taken)))) == [7]
    for call in function, function.explain:
        with pytest.raises(TypeError, match=rf"\b{refused}\b.*\b{taken}\b"):
            call(wrong)
    assert listed(function(cudagen.raw(wrong))) == [7]


def test_a_dispatch_takes_signed_for_unsigned_but_not_the_reverse(a, place):
    y = np.zeros(1, "float32")
    a.of_unsigned[1](y, place(np.full(2, 7, "int32")))
    assert y[0] == 7
    with pytest.raises(TypeError, match="got a uint32 array; convert it to int32"):
        a.of_signed[1](y, place(np.full(2, 7, "uint32")))


def test_the_fields_of_records_follow_the_same_rules(a):
    def items(count, step):
        return np.array([(7, 1)], [("count", count), ("step", step)])

    y = a.of_items(items("u4", "i4"))
    with pytest.raises(TypeError, match="whose count is int32"):
        a.of_items(items("i4", "i4"))
    a.of_items[1](y, items("i4", "i4"))
    assert y[0] == 7
    with pytest.raises(TypeError, match="whose step is uint32"):
        a.of_items[1](y, items("u4", "u4"))


def test_a_value_never_changes_its_sign(a):
    with pytest.raises((OverflowError, TypeError), match="pair"):
        a.of_pair(np.array([3e9, 1], "uint32"))
