"""Functions whose steps are shaders."""

import numpy as np
import pytest

import cudagen

pytestmark = pytest.mark.wgpu

SHADER = """
@group(0) @binding(0) var<storage> x: array<f32>;
@group(0) @binding(1) var<storage, read_write> y: array<f32>;

/// @call x[n], start[n] -> y[n] = start
/// @threads n
@compute @workgroup_size(64)
fn add(@builtin(global_invocation_id) id: vec3<u32>) {
  if (id.x < arrayLength(&x)) { y[id.x] += x[id.x]; }
}

/// @function fourfold
/// @call x[n] -> y[n], same[n]
/// @run twice = add(x, x)
/// @run y = add(twice, twice)
/// @run same = x
"""


def test_steps_run_on_host_and_device_arrays(build):
    fourfold = build({"a.wgsl": SHADER}, "--wgsl").load().a.fourfold
    x = np.arange(70, dtype="float32")
    for _ in range(2):
        y, same = fourfold(x)
        assert (y == 4 * x).all() and (same == x).all() and same is not x
        y, same = fourfold(cudagen.wgpu.array(x))
        assert (y.numpy() == 4 * x).all() and (same.numpy() == x).all()
    assert fourfold.explain(x).steps[0][1].grid == (2, 1, 1)
