"""A forward with an instance that its backward lacks."""

import pytest

SOURCE = """
/// @call x[n] -> y[n]
/// @threads n
/// @backward same_back
template <class T> __global__ void same(int n, const T* x, T* y) {}
template __global__ void same(int, const float*, float*);
template __global__ void same(int, const double*, double*);

/// @call dy[n] -> dx[n]
/// @threads n
__global__ void same_back(int n, const float* dy, float* dx) {}
"""
CURE = r"a\.same_back, has no instance that takes \(dy: float64\)\. Add one"


@pytest.fixture
def same(built_from):
    return built_from(SOURCE).load().a.same


def test_torch_names_the_instance_and_not_the_gradient(same, random):
    y = same(random(3, grad=True))
    with pytest.raises(TypeError, match=CURE):
        y.sum().backward()


def test_so_does_jax(same, jax):
    with pytest.raises(TypeError, match=CURE):
        jax.grad(lambda x: same(x).sum())(jax.numpy.ones(3, "float64"))
