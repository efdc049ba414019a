"""Each workgroup finds its memory at zero, whatever the one before it left there."""

import numpy as np
import pytest
from support.shaders import SHADERS

pytestmark = pytest.mark.wgpu

# An entry's parameters, and how it then names the index of its thread.
PARAMETERS = {
    "absent": ("@builtin(local_invocation_id) id: vec3u,", "id.x + 3 * id.y"),
    "direct": ("@builtin(local_invocation_index) lane: u32", "lane"),
    "member": ("@builtin(workgroup_id) group: vec3u, place: Here", "place.lane"),
}
SOURCE = """
enable f16;
const ROWS = 5;
override BINS = 7;
alias Count = atomic<u32>;
alias Here = Place;
struct Place { @builtin(num_workgroups) groups: vec3u, @builtin(local_invocation_index) lane: u32 }
struct Cell { hits: Count, @size(64) turn: mat2x2<f32>, seen: array<bool, 2,>, }
@group(0) @binding(0) var<storage, read_write> y: array<atomic<u32>>;
var<workgroup> bins: array<Count, BINS>;
var<workgroup> grid: array<array<Cell, 1 << 2>, (ROWS + 1) / 2>;
var< workgroup > half: vec2h;
var<workgroup> plain: u32;

fn visit(lane: u32) {
  let before = workgroupUniformLoad(&plain);
  if lane != 5 { return; }
  var found = before + u32(half.y);
  for (var i = 0; i < BINS; i++) { found += atomicAdd(&bins[i], 1); }
  for (var i = 0; i < 12; i++) {
    let cell = &grid[i / 4][i % 4];
    found += atomicAdd(&(*cell).hits, 1) + u32((*cell).turn[1][1]) + u32((*cell).seen[1]);
    (*cell).turn[1][1] = 1;
    (*cell).seen[1] = true;
  }
  plain = 1;
  half.y = 1;
  atomicAdd(&y[0], found);
  atomicAdd(&y[1], 1);
}
""" + "".join(
    f"@compute @workgroup_size(3, 2) fn {name}({parameters}) {{ visit({lane}); }}\n"
    for name, (parameters, lane) in PARAMETERS.items()
)


@pytest.mark.parametrize("name", PARAMETERS)
@pytest.mark.parametrize("bins", [7, 100])
def test_workgroup_variables_start_at_zero(build, name, bins):
    entry = getattr(build(SHADERS | {"a.wgsl": SOURCE}).load().a, name)
    entry.configure(5000, overrides={"BINS": bins})(y := np.zeros(2, "uint32"))
    assert y.tolist() == [0, 5000]
