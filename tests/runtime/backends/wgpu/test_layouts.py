"""Arrays whose items have gaps, or look as if they had; and arrays passed twice."""

from math import prod

import numpy as np
import pytest
from support.shaders import SHADERS

import cudagen

pytestmark = pytest.mark.wgpu

# A buffer's type, the shape of its array, and the index of its last number.
HELD = {
    "triples": ("array<array<f32, 3>>", (4, 3), "[3][2]"),
    "square": ("array<array<f32, 3>, 3>", (3, 3), "[2][2]"),
    "points": ("array<vec3f>", (2, 3), "[1][2]"),
    "point": ("vec3f", (3,), "[2]"),
    "corners": ("array<array<vec3f, 2>>", (2, 2, 3), "[1][1][2]"),
    "matrices": ("array<mat2x3f>", (2, 2, 3), "[1][1][2]"),
    "matrix": ("mat3x3f", (3, 3), "[2][2]"),
    "narrow": ("array<mat3x2f>", (2, 3, 2), "[1][2][1]"),
}
SOURCE = """
struct Wide { rows: array<vec4f, 2> }
struct Queue { length: atomic<u32>, items: array<u32> }
struct Sizes { n: u32, gain: f32 }
override TILE = 4u;
var<immediate> sizes: Sizes;
@group(0) @binding(0) var<storage, read_write> y: array<f32>;
@group(0) @binding(1) var<storage, read_write> x: array<f32>;
@group(0) @binding(2) var<storage, read_write> wide: array<Wide>;
@group(0) @binding(3) var<storage, read_write> queue: Queue;

/// @call x[n], gain = 2 -> y[n]
/// @threads n
@compute @workgroup_size(1) fn scale(@builtin(global_invocation_id) id: vec3u) {
  if id.x < sizes.n { y[id.x] = sizes.gain * x[id.x]; }
}
/// @call y[TILE]
/// @grid 1
@compute @workgroup_size(1) fn tile() { y[TILE - 1] = 1; }
/// @call -> queue[] = 0
/// @grid 1
@compute @workgroup_size(1) fn push() { queue.items[atomicAdd(&queue.length, 1)] = 7; }
@compute @workgroup_size(1) fn touch() { wide[0].rows[0].w = 1; }
""" + "".join(
    f"@group(1) @binding(0) var<storage, read_write> {name}_: {held};\n"
    f"@compute @workgroup_size(1) fn {name}() {{ {name}_{last} *= -1; }}\n"
    for name, (held, _, last) in HELD.items()
)


@pytest.fixture(scope="module")
def a(build):
    return build(SHADERS | {"a.wgsl": SOURCE}).load().a


@pytest.mark.parametrize("name", HELD)
def test_the_shader_finds_the_last_number_where_numpy_has_it(a, name):
    shape = HELD[name][1]
    numbers = list(range(1, prod(shape) + 1))
    array = np.array(numbers, "float32").reshape(shape)
    getattr(a, name)[1](array)
    assert array.ravel().tolist() == [*numbers[:-1], -numbers[-1]]


def test_three_lanes_do_not_stand_for_four(a):
    with pytest.raises(TypeError, match=r"shader has float32 of shape \(2, 4\)"):
        a.touch[1](np.zeros(1, [("rows", "f4", (2, 3))]))


def test_a_host_array_dispatched_twice_is_one_buffer(a):
    v, dispatch = np.arange(5, dtype="float32"), a.scale[4]
    sizes = a.Sizes(n=4, gain=2)
    dispatch(sizes, np.empty(4, "float32"), v[:4])  # The plan is then known.
    dispatch(sizes, v[:4], v[:4])
    assert v.tolist() == [0, 2, 4, 6, 4]
    with pytest.raises(ValueError, match="y and x overlap"):
        dispatch(sizes, v[1:], v[:4])


def test_an_output_with_an_open_end_must_be_passed(a):
    with pytest.raises(TypeError, match="pass queue, made with"):
        a.push()
    queue = a.push(queue=np.ones((), cudagen.wgpu.dtype(a.Queue, 2)))
    assert (queue["length"], queue["items"].tolist()) == (1, [7, 0])


def test_each_new_value_is_passed_and_checked(a):
    x, y = np.ones(3, "float32"), np.zeros(3, "float32")
    for n, gain in (1, 5), (3, 6), (1, 5):
        a.scale[3](a.Sizes(n=n, gain=gain), y, x)
    assert y.tolist() == [5, 6, 6]
    with pytest.raises(ValueError, match="has 3 elements, but"):
        a.scale[3](a.Sizes(n=4, gain=5), y, x)


@pytest.mark.parametrize(
    "gain", [0.1, 0.0, -0.0, 2**24 + 1, 2**60 + 2**36 + 1, np.float16(3), np.inf]
)
def test_a_struct_that_is_changed_is_passed_as_it_is_now(a, gain):
    x, y = np.ones(1, "float32"), np.zeros(1, "float32")
    a.scale[1](sizes := a.Sizes(n=1, gain=0.0), y, x)
    sizes.gain = gain
    a.scale[1](sizes, y, x)
    assert y.tobytes() == bytes(sizes)[4:] == np.array(gain).astype("float32").tobytes()


@pytest.mark.parametrize("field", [{"n": -1}, {"n": 2**32}, {"gain": 1e39}])
def test_a_field_that_evades_its_struct_is_checked_by_the_dispatch(a, field):
    vars(sizes := a.Sizes(n=1, gain=1.0)).update(field)
    with pytest.raises(OverflowError, match=rf"sizes\.{next(iter(field))} is"):
        a.scale[1](sizes, np.zeros(1, "float32"), np.ones(1, "float32"))


def test_a_buffer_is_refused_if_it_is_mapped_unlike_the_one_before(a):
    make = cudagen.wgpu.default_device().create_buffer
    a.triples[1](make(size=48, usage="STORAGE"))
    with pytest.raises(ValueError, match="a mapped buffer"):
        a.triples[1](make(size=48, usage="STORAGE", mapped_at_creation=True))


def test_sizes_are_checked_against_a_dispatchs_own_overrides(a):
    a.tile.configure(1, overrides={"TILE": 2})(y := np.zeros(2, "float32"))
    assert y.tolist() == [0, 1]
    with pytest.raises(ValueError, match="needs 8"):
        a.tile.configure(1, overrides={"TILE": 8})(np.zeros(4, "float32"))
