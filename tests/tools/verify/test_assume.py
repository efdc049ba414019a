"""`@assume`: what the build takes, what an emulated call checks, and what is made up."""

import numpy as np
import pytest

import cudagen

SOURCE = """
/// @call ids[n], x[n], k -> y[n]
/// @assume ASSUMED
/// @threads n
__global__ void copy(size_t n, const int* ids, const float* x, int k, float* y) {
  size_t i = blockIdx.x * size_t(blockDim.x) + threadIdx.x;
  if (i < n) y[i] = x[i];
}
"""


@pytest.fixture
def copy(build):
    source = SOURCE.replace("ASSUMED", "-2 < ids <= n and 0 < x < 1 and k % 5 == 3")
    return build({"ops.cu": source}, "--no-cubin").load().ops.copy


def test_a_narrow_range_of_a_float_is_found(build):
    source = SOURCE.replace("int k", "float k").replace("ASSUMED", "0 < k < 0.01")
    assert cudagen.verify(build({"ops.cu": source}, "--no-cubin").load().ops.copy).calls


def test_made_up_inputs_reach_the_bounds_and_stay_within(copy):
    ids_seen = set()

    def reference(ids, x, k):
        assert ((ids > -2) & (ids <= len(x)) & (x > 0) & (x < 1)).all() and k % 5 == 3
        ids_seen.update(ids.tolist() if len(x) == 3 else ())
        return x

    assert cudagen.verify(copy, reference).calls > 15
    assert {-1, 3} <= ids_seen


@pytest.mark.parametrize(
    ("ids", "x", "k", "message"),
    [
        ([0, 3], [0.5, 0.5], 3, r"ids\[1\] is 3"),
        ([0, 2], [0, 0.5], 3, r"x\[0\] is 0"),
        ([0, 2], [0.5, np.nan], 3, r"x\[1\] is nan"),
        ([0, 2], [0.5, 0.5], 4, "k is 4"),
    ],
)
def test_an_emulated_call_checks_them(copy, ids, x, k, message):
    with cudagen.emulate(), pytest.raises(ValueError, match=message):
        copy(np.array(ids, "int32"), np.array(x, "float32"), k)


@pytest.mark.parametrize(
    ("assumed", "message"),
    [
        ("y > 0", "@assume is for inputs"),
        ("ids < x", "can only compare an array with a number"),
        ("ids < 0 or ids > 3", "join such bounds with `and`"),
    ],
)
def test_the_build_refuses_what_is_no_bound(tree, assumed, message):
    result = tree.write({"ops.cu": SOURCE.replace("ASSUMED", assumed)}).run()
    assert result.status == 1 and message in result.text
