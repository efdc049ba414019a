"""What the extension does around a launch: the GIL, and how often it reads an array."""

import ctypes
from collections import Counter

import numpy as np
import pytest
from support.fake_arrays import Tensor
from support.fake_driver import CONTEXT, OK, FakeDriver
from support.paths import needs_extension

pytestmark = needs_extension

SOURCE = """
/// @call x[n] -> y[n]
/// @threads n
__global__ void copy(int n, const float* x, float* y) {}

/// @call y[n]
/// @threads n
__global__ void bump(int n, float* y) {}
"""


@pytest.fixture
def a(build):
    return build({"a.cu": SOURCE}, "--no-cubin").load().a


@pytest.mark.parametrize(
    ("stand_in", "slow_launches"),
    [
        ("PyGILState_Check", 1),
        ("Py_IsInitialized", 3),  # It always fails, to show that a failure is seen.
    ],
)
@pytest.mark.parametrize("way", ["launch", "call"])
def test_the_gil_is_released_while_the_driver_launches(
    a, install_driver, libraries, way, stand_in, slow_launches
):
    """A callback into Python would take the GIL back, so C must stand in for the driver.

    `PyGILState_Check` returns 0, which is CUDA_SUCCESS, only if its thread does not
    hold the GIL. After any other status, the slow path repeats the launch.
    """

    class Driver(FakeDriver):
        def cuGetProcAddress(self, name, version, flags):
            if name != b"cuLaunchKernel":
                return super().cuGetProcAddress(name, version, flags)
            function = getattr(ctypes.pythonapi, stand_in)
            return OK, ctypes.cast(function, ctypes.c_void_p).value, 0

    cuda = install_driver([80], kind=Driver)
    cuda.contexts.append(CONTEXT)
    for _ in range(3):
        if way == "launch":
            a.copy[1, 8](8, Tensor(), Tensor())
        else:
            a.copy(Tensor())
    assert len(cuda.launches) == slow_launches


def test_a_call_reads_each_array_once(a, cuda, libraries, monkeypatch):
    x, reads, describe = Tensor(), Counter(), Tensor.describe
    a.copy(x)

    def counted(self, tensor):
        reads[self] += 1
        return describe(self, tensor)

    monkeypatch.setattr(Tensor, "describe", counted)
    y = a.copy(x)
    assert cuda.launches[-1].native
    assert reads == {x: 1, y: 1}


@pytest.mark.parametrize(
    "odd", [{"offset": 2}, {"read_only": True}, {"like": np.zeros(16, "float32")[::2]}]
)
def test_an_array_that_is_read_once_still_meets_every_check(a, cuda, libraries, odd):
    a.bump(Tensor()), a.bump(Tensor())
    with pytest.raises((TypeError, ValueError), match=r"a\.bump: "):
        a.bump(Tensor(**odd))
    assert [launched.native for launched in cuda.launches] == [False, True]
