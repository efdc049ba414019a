import os
import subprocess

import numpy as np
import pytest
from support.trees import kernel

import cudagen
from cudagen import stdlib
from cudagen.generator.cuda.installations import find_toolkit
from cudagen.generator.project.settings import Settings

pytestmark = pytest.mark.gpu

COMPILERS = [(), ("--compiler", "nvrtc")]
NESTED = {"nested.cu": """
__global__ void child(float* y) { y[threadIdx.x] = threadIdx.x; }
extern "C" __global__ void parent(float* y) { child<<<1, 4>>>(y); }
"""}


@pytest.fixture
def y(cupy):
    return cupy.ones(4, "float32")


def test_targets_built_without_a_gpu(build, cupy, hopper):
    package = build("targets").load()
    y = cupy.zeros(1, "int32")
    package.guarded.everywhere[1, 1](y)
    assert y.item() == 890
    package.guarded.ampere_only[1, 32](y)
    assert y.item() == sum(range(32))
    package.hopper.fence[1, 128](y)
    assert y.item() == 1


def test_a_package_for_a_newer_gpu_explains_itself(build, y, hopper):
    package = build({"a.cu": kernel("k")}, arch="100").load()
    with pytest.raises(
        cudagen.CudaError, match=r"a\.k cannot run on .*9\.0.*--arch 90"
    ):
        package.a.k[1, 1](y)


@pytest.mark.parametrize("flags", COMPILERS)
def test_a_linked_module(build_here, y, flags):
    render = build_here("link", *flags).load().render
    render.shade[1, 4](y)
    render.exposure.set(5)
    render.shade[1, 4](y)
    assert y.tolist() == [10] * 4


@pytest.mark.parametrize("flags", COMPILERS)
def test_a_kernel_launches_a_kernel(build_here, y, flags):
    build_here(NESTED, *flags).load().nested.parent[1, 1](y)
    assert y.tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "flags",
    [
        ("--compiler", "nvrtc"),
        ("--debug",),
        ("--min-driver", "12.0", "--no-cubin"),
        ("--standalone",),
    ],
)
def test_other_kinds_of_output_run(build_here, y, flags):
    build_here("templates", *flags).load().fill.fill[1, 1](y, 3.5)
    assert y.tolist() == [3.5] * 4


def test_a_cubin_from_a_newer_toolkit(y):
    """Needs a package of `blas.saxpy`, made by a toolkit newer than the driver."""
    if not os.environ.get("CUDAGEN_TEST_NEWER_PACKAGE"):
        pytest.skip("CUDAGEN_TEST_NEWER_PACKAGE does not name an importable package")
    package = __import__(os.environ["CUDAGEN_TEST_NEWER_PACKAGE"])
    package.blas.saxpy[1, 4](4, 2.0, y, y)
    assert y.tolist() == [3] * 4
    with pytest.raises(cudagen.CudaError, match="--min-driver"):
        stdlib.register("newer", package.blas.PTX)
        stdlib.kernel("newer.saxpy")[1, 4](4, 2.0, y, y)


def test_registered_ptx(on_gpu, y):
    stdlib.register("by_hand", on_gpu.PTX)
    for _ in range(2):
        stdlib.kernel("by_hand.saxpy")[1, 4](4, 2.0, y, y)
    assert y.tolist() == [9] * 4


def test_invalid_ptx_shows_the_drivers_log(on_gpu, y):
    stdlib.register("broken", on_gpu.PTX.replace("fma.rn", "fmx.rn"))
    with pytest.raises(cudagen.CudaError, match=r"(?s)INVALID_PTX.*fmx"):
        stdlib.kernel("broken.saxpy")[1, 4](4, 2.0, y, y)


@pytest.mark.parametrize("kind", ["cubin", "fatbin"])
def test_registered_machine_code(tree, y, kind):
    tree.write(
        {"a.cu": 'extern "C" __global__ void add(float* y, float a) { *y += a; }'}
    )
    nvcc = find_toolkit(Settings()).program
    command = [nvcc, f"-{kind}", "-arch=native", "a.cu", "-o", "code"]
    subprocess.run(command, cwd=tree.kernels, check=True)
    module = stdlib.register(kind, (tree.kernels / "code").read_bytes())
    assert module.functions == ("add",)
    add = stdlib.kernel(f"{kind}.add")
    for _ in range(2):
        add[1, 1](y, np.float32(2))
    assert y[0].item() == 5
    with pytest.raises(TypeError, match="NumPy or ctypes scalar of 4 bytes"):
        add[1, 1](y, 2.0)
    with pytest.raises(ValueError, match="a buffer of 8 bytes"):
        add[1, 1](y, np.float64(2))


def test_doctor_sees_the_gpu(tree, torch):
    assert torch.cuda.get_device_name() in tree.command("doctor").text
