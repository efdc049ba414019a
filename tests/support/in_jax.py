"""Fixtures and checks that the tests of JAX share. Load it as a plugin."""

import os
from types import SimpleNamespace

import numpy as np
import pytest

from cudagen.runtime import native

# JAX reads this when it is imported, which is after all tests are collected.
os.environ.setdefault("JAX_NUM_CPU_DEVICES", "4")


@pytest.fixture
def normal(jax):
    generator = np.random.default_rng(0)
    return lambda *shape: jax.numpy.asarray(generator.standard_normal(shape))


@pytest.fixture
def callback_has_a_stream(jax, engine, monkeypatch):
    """Give XLA's callbacks the default stream on the CPU, where they have none."""
    from cudagen.runtime.frameworks.jax import targets

    def start(launch, context, *buffers):
        real(launch, SimpleNamespace(stream=0), *buffers)

    real = targets.start_in_python
    if engine == "fake":
        monkeypatch.setattr(targets, "start_in_python", start)


@pytest.fixture
def way(request, callback_has_a_stream, monkeypatch):
    """Have XLA start launches by the C extension, or by a callback to Python."""
    if request.param == "callback":
        monkeypatch.setattr(native, "extension", None)


@pytest.fixture
def mesh_of(jax, device):
    """Return a maker of meshes of four CPU devices, or of one GPU."""

    def mesh_of(kind, **sizes):
        shape = tuple(sizes.values()) if device == "cpu" else (1,) * len(sizes)
        kinds = (getattr(jax.sharding.AxisType, kind),) * len(sizes)
        return jax.make_mesh(shape, tuple(sizes), axis_types=kinds)

    return mesh_of


@pytest.fixture
def assert_close(jax):
    def assert_close(ours, theirs):
        assert jax.tree.structure(ours) == jax.tree.structure(theirs)
        for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
            assert isinstance(a, jax.Array)
            np.testing.assert_allclose(a, b, rtol=1e-6, atol=1e-12, strict=True)

    return assert_close
