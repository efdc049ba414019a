"""A shader that an earlier release generated gets the same protections.

`format_2/` is frozen, and is never generated again.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
from support.shaders import assert_right_or_refused, texture

import cudagen

pytestmark = pytest.mark.wgpu


@pytest.fixture
def old(tree):
    shutil.copytree(Path(__file__).parent / "format_2", tree.root, dirs_exist_ok=True)
    return tree.load().old


def test_lengths_sizes_samplers_and_workgroups(old):
    device = cudagen.wgpu.default_device()
    counts = texture(device, "r32sint", np.array([9], "int32"))
    x, rest = np.arange(2, dtype="int32"), (counts, device.create_sampler())
    y = old.survey(x[:0], x, *rest)
    assert y.tolist() == [0, 1, 9]
    with pytest.raises(ValueError, match="10000 threads along x"):
        old.survey.configure(1, overrides={"N": 100})(x, y, x, *rest)


def test_overlap_signs_and_loops(old):
    x = np.arange(70_000, dtype="int32")
    both = cudagen.wgpu.array(x[:3])
    assert old.reverse(both, y=both).numpy().tolist() == [2, 1, 0]
    with pytest.raises(TypeError, match="got a uint32 array"):
        old.reverse(x.view("uint32"))
    assert_right_or_refused(lambda: old.reverse(x).tolist(), x[::-1].tolist())
