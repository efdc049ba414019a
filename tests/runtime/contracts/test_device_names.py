"""`SMS`, `MAX_BLOCKS` and `MAX_CLUSTER_BLOCKS` are the driver's, for the call's stream."""

import pytest
from support.fake_arrays import Tensor
from support.fake_driver import GREEN_STREAM

SOURCE = """
/// @call x[n] -> y[n]
/// @grid SMS, MAX_BLOCKS, MAX_CLUSTER_BLOCKS
/// @block 1024
__global__ void plain(const float* x, float* y) {}

/// @call x[n], size -> y[n]
/// @grid MAX_BLOCKS
/// @block 1024
/// @cluster size
__global__ void clustered(const float* x, float* y) {}

/// @call x[n] -> y[n]
/// @let size = min(MAX_BLOCKS, 4)
/// @grid size
/// @block 1024
/// @cluster size
__global__ void circular(const float* x, float* y) {}
"""


@pytest.fixture
def ops(build):
    return build({"ops.cu": SOURCE}, "--no-cubin", arch="80").load().ops


@pytest.fixture
def cuda(install_driver):
    return install_driver([90])


def test_a_green_context_has_less_whatever_ran_before(ops, cuda, libraries):
    for stream in GREEN_STREAM, GREEN_STREAM, 0, 0, 0, GREEN_STREAM, 0:
        libraries["torch"] = stream
        ops.plain(Tensor())
        assert cuda.launches[-1].grid == ((3, 6, 3) if stream else (10, 20, 10))


def test_a_gpu_with_no_clusters(ops, install_driver, libraries):
    install_driver([80])
    assert ops.plain.explain(Tensor()).grid == (10, 20, 1)


def test_max_blocks_counts_whole_clusters(ops, cuda, libraries):
    for size in 1, 4, 4, 7:
        ops.clustered(Tensor(), size)
    assert [each.grid[0] for each in cuda.launches] == [20, 16, 16, 14]
    assert ops.circular.explain(Tensor()).cluster == (4, 1, 1)


def test_a_cluster_that_cannot_be_placed_is_no_empty_grid(ops, cuda, libraries):
    libraries["torch"] = GREEN_STREAM
    with pytest.raises(ValueError, match=r"cannot place a cluster \(8, 1, 1\)"):
        ops.clustered(Tensor(), 8)
