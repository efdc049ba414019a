import numpy as np
import pytest

import cudagen


@pytest.fixture(scope="session")
def wgpu():
    return pytest.importorskip("wgpu")


@pytest.fixture(scope="session")
def search(build):
    return build("shaders", "--wgsl").load().search


@pytest.fixture(scope="session")
def buffers(build):
    return build("resources", "--wgsl").load().buffers


@pytest.fixture(scope="session")
def others(build):
    return build("resources", "--wgsl").load().others


@pytest.fixture(scope="session")
def bare_device(wgpu):
    """A second device, with no feature and small buffers."""
    limits = {"max-storage-buffer-binding-size": 1024}
    return wgpu.gpu.request_adapter_sync().request_device_sync(required_limits=limits)


@pytest.fixture(params=["host", "device"])
def place(request):
    """A function that copies a NumPy array to the host, or to the default device."""
    return np.array if request.param == "host" else cudagen.wgpu.array


@pytest.fixture(scope="session")
def listed():
    """A function that gives the items of an array, wherever that is."""
    return lambda a: (a if isinstance(a, np.ndarray) else a.numpy()).tolist()
