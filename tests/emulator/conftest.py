from typing import NamedTuple

import numpy as np
import pytest

import cudagen


class Machine(NamedTuple):
    """Where a test's kernels run: on the emulator, or on a GPU with CuPy's arrays."""

    cupy: object = None

    def array(self, values):
        return self.cupy.asarray(values) if self.cupy else values

    def values(self, array):
        return array.get() if self.cupy else array

    def call(self, function, *args):
        """Call a function with NumPy's arrays, and return its results as such."""
        moved = (self.array(a) if isinstance(a, np.ndarray) else a for a in args)
        results = function(*moved)
        if isinstance(results, tuple):
            return tuple(map(self.values, results))
        return self.values(results)


@pytest.fixture(params=["emulator", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request):
    if request.param == "gpu":
        yield Machine(request.getfixturevalue("cupy"))
    else:
        with cudagen.emulate():
            yield Machine()


@pytest.fixture
def emulated():
    with cudagen.emulate():
        yield


@pytest.fixture
def rng():
    return np.random.default_rng(0)
