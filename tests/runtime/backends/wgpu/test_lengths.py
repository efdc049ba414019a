"""`arrayLength` counts an array's own items, and never the padding that WebGPU needs."""

import numpy as np
import pytest
from support.shaders import SHADERS

import cudagen

pytestmark = pytest.mark.wgpu

SOURCE = """
enable f16;
struct Wrapped { values: array<f32> }
struct Aligned { @align(32) values: array<f32> }
struct Sized { @size(64) values: array<f32, 3> }
struct Queue { head: vec4u, items: array<u32> }
@group(0) @binding(0) var<storage, read_write> y: array<u32>;
@group(0) @binding(1) var<storage> x: array<f32>;
@group(0) @binding(2) var<storage> lambda: Wrapped;
@group(0) @binding(3) var<storage> halves: array<f16>;
@group(0) @binding(4) var<storage, read_write> queue: Queue;
@group(0) @binding(5) var<storage> aligned: Aligned;
@group(0) @binding(6) var<storage, read_write> sized: Sized;

fn count() -> u32 { return 10 * arrayLength /* ( /* &y */ */ (&x,); }

/// @call x[n], lambda[m] = None -> y[2]
/// @grid 1
@compute @workgroup_size(1)
fn both() { y[0] = count(); y[1] = arrayLength(&lambda.values); }

/// @call x[n], halves[m] -> y[5]
/// @grid 1
@compute @workgroup_size(1) fn hidden() {
  let p = &x;
  { let p: ptr<storage, array<f16>> = &halves; y[0] = arrayLength(&(*p)); }
  y[1] = arrayLength(p);
  for (let p = &halves; y[2] == 0;) { y[2] = 1 + arrayLength(p); }
  let q = p;
  let x = &halves;
  let halves = arrayLength(x);
  y[3] = halves;
  y[4] = arrayLength(q);
}

@compute @workgroup_size(1) fn of_queue() { y[0] = arrayLength(&queue.items); }
@compute @workgroup_size(1) fn of_aligned() { y[0] = arrayLength(&aligned.values); }

/// @call x[n] -> sized[3] = 5
/// @grid 1
@compute @workgroup_size(1) fn add() { sized.values[2] += x[0]; }
@compute @workgroup_size(1) fn double() { sized.values[2] *= 2; }
"""


@pytest.fixture(scope="module")
def a(build):
    return build(SHADERS | {"a.wgsl": SOURCE}).load().a


def ones(count, dtype="float32"):
    return np.ones(count, dtype)


def test_an_empty_or_absent_array_has_no_items(a, place, listed):
    for n, m in (0, 2), (1, 0), (1, 1), (0, 0), (0, 2):
        assert listed(a.both(place(ones(n)), place(ones(m)))) == [10 * n, m]
    assert listed(a.both(place(ones(3)))) == [30, 0]
    a.both[1](y := ones(2, "uint32"), None, place(ones(0)))
    assert y.tolist() == [0, 0]


@pytest.mark.parametrize(("n", "m"), [(0, 4), (2, 3), (0, 1), (5, 0)])
def test_a_pointer_counts_the_buffer_that_it_points_to(a, place, listed, n, m):
    counts = a.hidden(place(ones(n)), place(ones(m, "float16")))
    assert listed(counts) == [m, n, m + 1, m, n]


@pytest.mark.parametrize("length", [0, 1, 3, 4, 5, 9])
def test_the_padding_of_a_struct_is_not_counted(a, place, length):
    y = ones(1, "uint32")
    a.of_queue[1](y, place(np.zeros((), cudagen.wgpu.dtype(a.Queue, length))))
    assert y[0] == length
    a.of_aligned[1](y, place(ones(length)))
    assert y[0] == length


def test_a_buffer_of_wgpu_is_counted_whole(a):
    buffer = cudagen.wgpu.array(ones(7)).buffer
    a.both[1](y := ones(2, "uint32"), buffer, buffer)
    assert y.tolist() == [70, 7]


def test_a_struct_whose_only_member_has_a_size_takes_its_array(a, place, listed):
    sized = a.add(place(ones(1)))
    assert listed(sized) == [5, 5, 6]
    a.double[1](sized)
    assert listed(sized) == [5, 5, 12]
    assert listed(a.add(place(ones(1)), sized=sized)) == [5, 5, 6]
    with pytest.raises(ValueError, match="12 bytes; it needs at least 64"):
        a.double[1](cudagen.wgpu.array(ones(3)).buffer)
    (destroyed := cudagen.wgpu.array(ones(3))).buffer.destroy()
    with pytest.raises(ValueError, match="its buffer is destroyed"):
        a.double[1](destroyed)
