"""Launch attributes, and the driver's handle."""

import pickle

import pytest
from support.trees import kernel

SOURCE = {"a.cu": kernel("k", "y[threadIdx.x] += 1;")}
FLAGS = "--compiler", "nvrtc", "--min-driver", "12.0"
HINTS = {"dependent": True, "carveout": 0, "priority": -1}
NAMES = (
    "PROGRAMMATIC_STREAM_SERIALIZATION",
    "PREFERRED_SHARED_MEMORY_CARVEOUT",
    "PRIORITY",
)


@pytest.fixture
def k(build):
    return build(SOURCE, *FLAGS, "--arch", "80,90").load().a.k


@pytest.mark.parametrize(
    ("gpu", "version", "names"),
    [(90, (13, 0), NAMES), (80, (13, 0), NAMES[1:]), (80, (12, 4), NAMES[2:])],
)
def test_each_is_passed_where_it_is_known(k, install_driver, gpu, version, names):
    cuda = install_driver([gpu], version)
    launches = k.configure(1, 32, **HINTS), k.forall(32, **HINTS)
    for _ in range(3):  # A plan must not take them for plain launches.
        k[1, 32](None)
        for launch in *launches, pickle.loads(pickle.dumps(launches[0])):
            launch(None)
    assert [each.attributes for each in cuda.launches] == [(), names, names, names] * 3


def test_code_that_cannot_wait_does_not_start_early(build, install_driver):
    k, cuda = build(SOURCE, *FLAGS, "--arch", "80").load().a.k, install_driver([90])
    k.configure(1, 32, **HINTS)(None)
    assert cuda.launches[-1].attributes == NAMES[1:]


def test_wrong_values(k):
    with pytest.raises(ValueError, match="in percent, must be at most 100 but got 101"):
        k.configure(1, 1, carveout=101)
    with pytest.raises(TypeError, match="priority takes integers"):
        k.configure(1, 1, priority="high")


def test_each_device_has_its_own_handle(k, cuda):
    assert k.handle() == k.handle(0) != k.handle(device=1)
    assert [device for device, _ in cuda.loads] == [0, 1]


@pytest.mark.gpu
def test_the_driver_takes_them(build_here, torch):
    from cuda.bindings import driver

    k, y = build_here(SOURCE).load().a.k, torch.zeros(32, device="cuda")
    launch = k.configure(1, 32, dependent=True, carveout=50, priority=-1)
    launch(y)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph(keep_graph=True)):
        launch(y)
    graph.replay()
    assert y.tolist() == [2] * 32

    (node,) = driver.cuGraphGetNodes(graph.raw_cuda_graph(), 1)[1]
    assert int(driver.cuGraphKernelNodeGetParams(node)[1].func) == k.handle()
    priority = driver.CUkernelNodeAttrID.CU_LAUNCH_ATTRIBUTE_PRIORITY
    assert driver.cuGraphKernelNodeGetAttribute(node, priority)[1].priority == -1


@pytest.mark.gpu
def test_cuda_core_launches_the_handle(build_here, cupy):
    core = pytest.importorskip("cuda.core")
    k, y = build_here(SOURCE).load().a.k, cupy.zeros(4, "float32")
    (device := core.Device()).set_current()
    config, foreign = core.LaunchConfig(grid=1, block=4), core.Kernel.from_handle
    core.launch(device.default_stream, config, foreign(k.handle()), y.data.ptr)
    device.sync()
    assert y.tolist() == [1] * 4
