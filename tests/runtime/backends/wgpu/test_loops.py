"""A long loop gives the right result, or raises on a device that cuts it short."""

import numpy as np
import pytest
from support.shaders import SHADERS, assert_right_or_refused

import cudagen

pytestmark = pytest.mark.wgpu

SOURCE = """
struct Turns { outer: u32, inner: u32 }
struct Place { @builtin(local_invocation_index) lane: u32 }
@group(0) @binding(0) var<uniform> turns: Turns;
@group(0) @binding(1) var<storage, read_write> y: array<atomic<u32>>;
@group(1) @binding(0) var<storage, read_write> z: array<u32>;

fn spin() { for (var i = 0u; i < turns.inner; i++) { atomicAdd(&y[0], 1); } }

/// @call outer, inner -> y[1] = 0
/// @grid 1
@compute @workgroup_size(1) fn nested() {
  var i = 0u;
  while i < turns.outer { spin(); i++; }
}

/// @call outer, inner -> y[1] = 0
/// @grid 3
@compute @workgroup_size(40)
fn one_thread(place: Place, @builtin(workgroup_id) /* : */ group: vec3u,) {
  workgroupBarrier();
  if place.lane == 37 && group.x == 1 { spin(); return; }
}

@compute @workgroup_size(1) fn in_group_one() { for (; z[0] < z[1]; z[0]++) {} }
@compute @workgroup_size(3) fn until_set() {
  while z[0] == 0 { z[0] = 1; }
  for (var i = 0u; i < z[1]; i++) { z[2] = i; }
}
@compute @workgroup_size(1) fn no_loop() { z[0] = 1; }
"""


@pytest.fixture(scope="module")
def a(build):
    return build(SHADERS | {"a.wgsl": SOURCE}).load().a


def test_the_manuals_example_is_never_wrong(search, place, listed):
    def scores(cols):
        matrix = place(np.ones((2, cols), "float32"))
        return listed(search.dot_rows(matrix, np.ones(cols, "float32")))

    for cols in 65_533, 65_535, 65_536, 70_000, 70_000:
        assert_right_or_refused(lambda: scores(cols), [cols, cols])  # noqa: B023
    assert scores(65_532) == [65_532, 65_532]


def test_the_turns_of_all_of_a_threads_loops_count(a):
    assert_right_or_refused(lambda: a.nested(300, 300)[0], 90_000)
    assert a.nested(250, 250)[0] == 62_500


def test_one_thread_that_returns_early_is_noticed(a):
    assert_right_or_refused(lambda: a.one_thread(0, 70_000)[0], 70_000)
    assert a.one_thread(0, 60_000)[0] == 60_000


def test_a_plain_dispatch_is_checked_too(a, listed):
    def counted(turns):
        a.in_group_one[1](z := cudagen.wgpu.array(np.array([0, turns], "uint32")))
        return listed(z)[0]

    assert_right_or_refused(lambda: counted(70_000), 70_000)
    assert counted(9) == 9


def test_lanes_that_are_no_threads_spend_no_turns(a):
    a.until_set[1](z := np.array([0, 10, 0], "uint32"))
    assert z.tolist() == [1, 10, 9]


def test_an_entry_with_no_loop_does_not_wait(a, monkeypatch):
    z = cudagen.wgpu.array(np.zeros(1, "uint32"))
    with monkeypatch.context() as patch:
        patch.setattr(z.device.queue, "read_buffer", None)
        a.no_loop[1](z)
    assert z.numpy()[0] == 1
