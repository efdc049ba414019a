"""Kernels whose launch shape or parameters depend on the target or the member."""

import pickle
import re

import pytest
from support.fake_arrays import Interface
from support.fake_driver import CONTEXT

from cudagen import stdlib

SOURCE = """
#if __CUDA_ARCH__ >= 900
extern "C" __global__ void __cluster_dims__(4, 1, 1) k(int* y, double late) {}
template <class T> __global__ void __cluster_dims__(sizeof(T), 1, 1) f(T* y) {}
#else
extern "C" __global__ void k(int* y, float early) {}
template <class T> __global__ void f(T* y, short early) {}
#endif
"""
SETTINGS = '[tool.cudagen.files."a.cu"]\ninstantiate = ["f<short>", "f<double>"]'


@pytest.fixture
def module(build):
    return build({"a.cu": SOURCE, "pyproject.toml": SETTINGS}, arch="80,90").load().a


def test_forall_takes_the_cluster_of_the_code_that_runs(module, install_driver):
    cuda = install_driver([80, 90])
    launch = pickle.loads(pickle.dumps(module.k.forall(257)))
    for ordinal in 0, 1, 0, 1:
        launch(Interface("int32", device=ordinal), 1)
    for dtype in "int16", "float64":
        module.f.forall(1)(Interface(dtype, device=1))
    assert [launched.grid[0] for launched in cuda.launches] == [2, 4, 2, 4, 2, 8]


def test_params_and_pack_are_those_of_the_lowest_target(module):
    assert [param.name for param in module.k.params] == ["y", "early"]
    assert len(module.k.pack(None, 1)) == 12
    assert len(module.f.pack(Interface("int16"), 1)) == 10
    assert module.f.of("short").params[-1].name == "early"


@pytest.mark.parametrize("described", [True, False])
def test_a_grid_that_counts_clusters(tree, install_driver, described):
    cuda = install_driver([90])
    tree.copy_case("values").generate()
    if not described:  # Format 1 may leave it out.
        path = tree.output / "clustered.py"
        path.write_text(path.read_text().replace('"grid_of_clusters": true, ', ""))
    clustered = tree.load().clustered
    clustered.count.forall(1024)(None)
    clustered.count[3, 128](None)
    stdlib.register("blocks", re.sub(r"\.blocksareclusters", "", clustered.PTX))
    stdlib.kernel("blocks.count").forall(1024)(None)
    shapes = [(launched.grid[0], launched.block[0]) for launched in cuda.launches]
    assert shapes == [(4, 128), (3, 128), (8, 128)]


def test_a_launch_shows_its_items_until_its_grid_is_known(module):
    assert repr(module.k.forall(257)) == "<launch of a.k for (257, 1) items>"


@pytest.mark.parametrize(("block", "blocks"), [((96, 1, 1), 11), ((32, 4, 1), 32)])
def test_forall_with_a_required_block_gets_a_plan(cuda, block, blocks):
    header = ".version 8.0\n.target sm_80\n.address_size 64\n"
    directive = f".reqntid {', '.join(map(str, block))}"
    stdlib.register("fixed", f"{header}.visible .entry k()\n{directive}\n{{ ret; }}")
    k, shape = stdlib.kernel("fixed.k"), ((blocks, 1, 1), block)
    cuda.contexts.append(CONTEXT)
    for _ in range(3):
        launch = k.forall(1000)
        launch()
        assert repr(launch) == f"<launch of fixed.k {shape}>"
    assert {launched[2:4] for launched in cuda.launches} == {shape}
    assert cuda.launches[-1].native
