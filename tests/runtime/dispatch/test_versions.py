"""A plain launch bumps the version of each tensor that it may write, and of no other."""

import pytest
from support.paths import paths

import cudagen

SOURCE = """
extern "C" __global__ void copy(float* from, const float* too, float* to) { *to = *from + *too; }

/// @call const a[1], b[1] -> to[1]
/// @threads 1
__global__ void either(float* a, float* b, float* to) { *(*to > 0 ? a : b) = 1; }

struct Ends { float *from, *to[2]; };
__global__ void held(Ends ends) { *ends.to[0] = *ends.to[1] = *ends.from; }
"""

pytestmark = paths


@pytest.fixture
def ops(build, extension):
    return build({"ops.cu": SOURCE}).load().ops


@pytest.fixture
def three(tensor):
    return [tensor(1, offset=16 * index) for index in range(3)]


def versions_after(launch, tensors):
    for _ in range(3):  # The later ones follow a plan.
        launch()
    return [each.version for each in tensors]


def test_not_what_is_const_or_only_loaded_from(ops, three, cuda, extension):
    assert versions_after(lambda: ops.copy[1, 1](*three), three) == [0, 0, 3]
    assert cuda.launches[-1].native


def test_not_what_the_contract_calls_const(ops, three):
    assert versions_after(lambda: ops.either[1, 1](*three), three) == [0, 3, 0]


@pytest.mark.parametrize(("view", "bumps"), [(cudagen.raw, 0), (cudagen.strided, 3)])
def test_views(ops, three, view, bumps):
    launch = ops.copy[1, 1]
    assert versions_after(lambda: launch(*map(view, three)), three) == [0, 0, bumps]


def test_within_a_struct(ops, three):
    ends = ops.Ends(from_=three[0], to=three[1:])
    assert versions_after(lambda: ops.held[1, 1](ends), three) == [0, 3, 3]


def test_a_plan_knows_places_and_not_tensors(ops, three):
    x, y, z = three
    ops.copy[1, 1](x, x, x)
    assert versions_after(lambda: ops.copy[1, 1](y, y, z), three) == [1, 0, 3]


def test_registered_ptx(ops, three):
    cudagen.stdlib.register("bumping", ops.PTX)
    launch = cudagen.stdlib.kernel("bumping.copy")[1, 1]
    assert versions_after(lambda: launch(*three), three) == [0, 0, 3]


def test_nothing_that_is_not_launched(ops, three, tensor):
    ops.either[1, 1](*three)
    ops.either.pack(*three)
    ops.either.forall(0)(*three)
    with pytest.raises(ValueError, match="needs 1"):
        ops.either[1, 1](*three[:2], tensor(0))
    assert [each.version for each in three] == [0, 1, 0]
