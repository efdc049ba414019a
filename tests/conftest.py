import os
from functools import cache

import pytest
from hypothesis import HealthCheck, settings
from support import fake_driver
from support.trees import Tree

from cudagen.generator.targets import installed_gpus

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")

# Or JAX would take most of the GPU's memory from the tests beside it.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

has_gpu = cache(lambda: bool(installed_gpus()))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    """Generates a tree of sources or a case, once for all tests that ask for it."""
    built = {}

    def build(sources, *flags, arch="80"):
        key = repr((sources, flags, arch))
        if key not in built:
            tree = Tree(tmp_path_factory.mktemp("built"), arch)
            if isinstance(sources, str):
                tree.copy_case(sources)
            else:
                tree.write(sources)
            tree.log = tree.generate(*flags)
            built[key] = tree
        return built[key]

    return build


@pytest.fixture
def install_driver():
    """Puts a fake driver, with the given GPUs, in the place of the real one."""
    yield fake_driver.install
    fake_driver.uninstall()


@pytest.fixture
def cuda(install_driver):
    return install_driver([80, 80])
