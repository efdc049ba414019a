"""Calls that Inductor's own passes affect. These use it even where there is no GPU."""

import pytest

import cudagen

SOURCE = """
#define AT (blockIdx.x * blockDim.x + threadIdx.x)

__global__ void axpy(int n, double a, const double* x, double* y) {
  if (AT < n) y[AT] += a * x[AT];
}

/// @call y[n], count -> added[count]
/// @threads n
__global__ void add(int n, double* y, int count, double* added) {
  if (AT < n) y[AT] += count;
  if (AT < count) added[AT] = count;
}

/// @call a[n], b[n]
/// @threads n
/// @backward bump_back
__global__ void bump(int n, double* a, double* b) { if (AT < n) a[AT] += 1, b[AT] += 10; }

/// @call grad_a[n], grad_b[n] -> da[n], db[n]
/// @threads n
__global__ void bump_back(int n, const double* grad_a, const double* grad_b, double* da,
                          double* db) {
  if (AT < n) da[AT] = grad_a[AT], db[AT] = grad_b[AT];
}
"""


@pytest.fixture
def ops(built_from):
    return built_from(SOURCE).load().a


@pytest.fixture
def axpy(ops, torch):
    return cudagen.torch_op(ops.axpy, lambda n, *_: (1, n))


def test_a_written_copy_is_passed_with_its_length(ops, axpy, torch, random, compiled):
    """Inductor drops each `clone`, and then has to copy `x` for the kernel itself."""

    def model(x):
        y, z = x.clone(), x.clone()
        axpy(len(y), 2.0, x, y)
        return y, z, ops.add(z, len(z))

    fast = compiled(model, "inductor", dynamic=True)
    for x in random(3), random(5):
        torch.testing.assert_close(fast(x), model(x))
    assert fast.counter.frame_count == 1


def test_both_passes_write_the_same_zeros(axpy, double, torch, random, compiled):
    """The compiler makes the zeros once, so each pass has to write a copy of them."""
    fast = compiled(lambda x: double.apply(axpy, x), "inductor", dynamic=True)
    for n in 3, 5:
        x, dy = random(n, grad=True), random(n)
        y = fast(x)
        assert y.equal(2 * x) and torch.autograd.grad(y, x, dy)[0].equal(2 * dy)


def test_cached_graphs_tell_zeros_apart(axpy, torch, random, compiled):
    def model(a, x, y):
        axpy(1, a, x, y)
        return y

    fast, x = compiled(model, "inductor"), random(1).abs()
    signs = [fast(a, x, x * -0.0).signbit().item() for a in (0.0, -0.0, 0.0)]
    assert signs == [False, True, False]


@pytest.mark.parametrize("grad", [False, True])
def test_dynamic_slices_that_come_to_overlap_are_refused(ops, random, compiled, grad):
    def model(x, other):
        y, n = x.clone(), len(other)
        ops.bump(y[:n], y[4 : 4 + n])
        return y

    fast, x = compiled(model, "inductor", dynamic=True), random(16, grad=grad)
    for n in 2, 4:
        assert fast(x, random(n)).equal(model(x, random(n)))
    assert fast.counter.frame_count == 1
    # This may compile again, as Inductor has a guard of its own on overlapping slices.
    with pytest.raises(ValueError, match="a and b share memory"):
        fast(x, random(5))
