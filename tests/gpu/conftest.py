from functools import partial

import pytest


@pytest.fixture(scope="session")
def torch():
    return pytest.importorskip("torch")


@pytest.fixture(scope="session")
def cupy():
    return pytest.importorskip("cupy")


@pytest.fixture(scope="session")
def build_here(build):
    """Generates for the installed GPUs."""
    return partial(build, arch=None)


@pytest.fixture(scope="session")
def typed(build_here):
    return build_here("signatures").load().typed


@pytest.fixture
def hopper(torch):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a GPU of compute capability 9.0")
