"""The library's numeric tests run on a GPU, or else in the emulator."""

from contextlib import nullcontext
from math import inf, nan

import pytest
from support.library import DEVICE, HAS_GPU

import cudagen

# Half a unit in the last place for the narrow types, which are rounded once, and a few
# units for the others.
RTOL = {"float16": 5e-4, "bfloat16": 4e-3, "float32": 1e-6, "float64": 1e-14}


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


class Gpu:
    """Makes inputs and guarded outputs with torch, and judges results."""

    GUARD, POISON = 64, 0x5B

    def __init__(self, torch):
        self.torch = torch
        self._guards = []

    def empty(self, n, dtype, offset=0):
        """Poisoned, `offset` elements past a 16-byte boundary, between two guards."""
        dtype = getattr(self.torch, name_of(dtype))
        start = self.GUARD + offset * dtype.itemsize
        end = start + n * dtype.itemsize
        memory = self.torch.full(
            [end + self.GUARD], self.POISON, dtype=self.torch.uint8, device=DEVICE
        )
        self._guards += memory[:start], memory[end:]
        return memory[start:end].view(dtype)

    def random(self, n, dtype, offset=0):
        values = self.torch.randn(n, dtype=self.torch.float64, device=DEVICE)
        x = self.empty(n, dtype, offset)
        return x.copy_(values * 3 if x.is_floating_point() else (values * 30).long())

    def extremes(self, dtype):
        """The values at which arithmetic goes wrong."""
        dtype = getattr(self.torch, dtype)
        if dtype.is_floating_point:
            info = self.torch.finfo(dtype)
            values = [
                nan,
                inf,
                0.0,
                1.0,
                0.5,
                2.0,
                30.0,
                1e3,
                1e-4,
                info.tiny,
                info.max,
            ]
        else:
            values = [0, 1, 2, self.torch.iinfo(dtype).max]
        x = self.torch.tensor(values, dtype=dtype, device=DEVICE)
        return self.torch.cat([x, -x])

    @staticmethod
    def wide(x):
        """As the references take it."""
        return x.double() if x.is_floating_point() else x

    def assert_close(self, got, reference, slack=0.0):
        """`slack` is an absolute error, in epsilons of the type of the arithmetic."""
        torch = self.torch
        if got.is_floating_point():
            info, rtol = torch.finfo(got.dtype), RTOL[name_of(got.dtype)]
            eps = min(info.eps, torch.finfo(torch.float32).eps)
            rounded = reference.to(got.dtype).double()
            reference = torch.where(rounded.isinf(), rounded, reference)
            got, atol = got.double(), slack * eps + info.tiny * info.eps
        else:
            rtol = atol = 0
        torch.testing.assert_close(got, reference, rtol=rtol, atol=atol, equal_nan=True)

    def assert_guards_intact(self):
        if self._guards:
            intact = (self.torch.cat(self._guards) == self.POISON).all().item()
            assert intact, "a kernel wrote outside its array"


def emulating(arch=None):
    return nullcontext() if HAS_GPU else cudagen.emulate(arch)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    with emulating():
        yield torch


@pytest.fixture
def jax():
    jax = pytest.importorskip("jax")
    with emulating():
        yield jax


@pytest.fixture
def hopper(torch):
    """Require a GPU that has clusters, or emulate one."""
    if HAS_GPU and torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("needs a GPU of compute capability 9.0")
    with emulating("90"):
        yield


@pytest.fixture
def gpu(torch):
    torch.manual_seed(0)
    gpu = Gpu(torch)
    yield gpu
    gpu.assert_guards_intact()
