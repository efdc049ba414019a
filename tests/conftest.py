import compileall
import os
import sys
from functools import cache, partial
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from support import fake_arrays, fake_driver, shaders
from support.fake_arrays import Tensor, shaped
from support.shell import Shell
from support.trees import COMPILER, REPOSITORY, Tree

from cudagen.generator.cuda.installations import find_toolkit
from cudagen.generator.project.settings import Settings
from cudagen.generator.project.targets import installed_gpus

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

pytest_plugins = ["windows.skips"] * (sys.platform == "win32")

has_gpu = cache(lambda: bool(installed_gpus()))


def pytest_sessionstart():
    """Under PYTHONDONTWRITEBYTECODE, each of a thousand child processes would do this."""
    compileall.compile_dir(REPOSITORY / "cudagen", quiet=1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not has_gpu():
        pytest.skip("needs an NVIDIA GPU")
    for marker in "naga", "wgpu":
        if item.get_closest_marker(marker) and (lack := shaders.lacking(marker)):
            (pytest.fail if os.environ.get("CUDAGEN_TEST_WGSL") else pytest.skip)(lack)


@pytest.fixture(scope="session", autouse=True)
def chosen_toolkit(tmp_path_factory):
    """Puts CUDAGEN_TEST_TOOLKIT where the search starts, for child processes too."""
    with pytest.MonkeyPatch.context() as patch:
        if chosen := os.environ.get("CUDAGEN_TEST_TOOLKIT"):
            home, site = Path(chosen).resolve(), tmp_path_factory.mktemp("toolkit")
            (site / "nvidia").mkdir()
            (site / "nvidia/cu00").symlink_to(home)
            patch.setattr(sys, "path", [str(site), *sys.path])
            patch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
            found = find_toolkit(Settings(compiler="nvrtc")).root
            assert found == home, f"{chosen} is no CUDA toolkit with NVRTC"
        yield


@pytest.fixture(scope="session")
def toolkit():
    """The compiler under test."""
    return find_toolkit(Settings(compiler=COMPILER))


@pytest.fixture
def tree(tmp_path):
    return Tree(tmp_path)


@pytest.fixture
def shell(tree):
    return Shell(**tree.environment)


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


@pytest.fixture
def libraries(monkeypatch):
    fake_arrays.install(monkeypatch)
    yield fake_arrays.current_streams
    fake_arrays.forget()


@pytest.fixture
def tensor(cuda, libraries):
    def tensor(*shape, dtype="float32", **options):
        return Tensor(shaped(shape, dtype), **options)

    return tensor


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
def on_gpu(build_here):
    """The case `signatures`, built for the installed GPUs."""
    return build_here("signatures").load().typed


@pytest.fixture
def hopper(torch):
    if torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a GPU of compute capability 9.0")
