"""Tensors that share memory, where torch is between the caller and the kernel."""

import pytest

import cudagen

SOURCE = """
#define AT (blockIdx.x * blockDim.x + threadIdx.x)

/// @call a[*n], b[*n]
/// @threads n
/// @backward bump_back
__global__ void bump(int n, double* a, double* b) { if (AT < n) a[AT] += 1, b[AT] += 10; }

/// @call grad_a[*n], grad_b[*n] -> da[*n], db[*n]
/// @threads n
__global__ void bump_back(int n, const double* grad_a, const double* grad_b, double* da,
                          double* db) {
  if (AT < n) da[AT] = grad_a[AT], db[AT] = grad_b[AT];
}

/// It squares in reverse order, and so is wrong in place.
/// @call x[n] -> y[n]
/// @threads n
/// @backward mirror_dx
__global__ void mirror(int n, const double* x, double* y) {
  if (AT < n) y[n - 1 - AT] = x[AT] * x[AT];
}

/// @call dy[n], x[n] -> dx[n]
/// @threads n
__global__ void mirror_dx(int n, const double* dy, const double* x, double* dx) {
  if (AT < n) dx[AT] = 2 * x[AT] * dy[n - 1 - AT];
}

/// @call x[n], times[n] -> y[n], next[n]
/// @threads n
/// @backward times_dx
__global__ void multiply(int n, const double* x, const int* times, double* y, int* next) {
  if (AT < n) y[AT] = x[AT] * times[AT], next[AT] = times[AT] + 1;
}

/// @call dy[n], times[n] -> dx[n]
/// @threads n
__global__ void times_dx(int n, const double* dy, const int* times, double* dx) {
  if (AT < n) dx[AT] = dy[AT] * times[AT];
}
"""
BOTH = "a and b share memory"


@pytest.fixture
def ops(built_from):
    return built_from(SOURCE).load().a


@pytest.fixture(params=["eager", "aot_eager", "inductor", "export", "vmap", "func"])
def under(request, torch, compiled):
    """Give a function that runs `f(x)` under one of torch's transforms."""

    def under(f, x):
        match request.param:
            case "eager":
                return f(x)
            case "export":
                model = type(
                    "Model", (torch.nn.Module,), {"forward": lambda _, x: f(x)}
                )
                return torch.export.export(model(), (x,)).module()(x)
            case "vmap":
                return torch.vmap(f)(torch.stack([x, x]))[1]
            case "func":
                return torch.func.vjp(f, x)[0]
        return compiled(f, request.param)(x)

    return under


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("start", [0, 2])
def test_two_written_tensors_may_not_overlap(ops, random, under, grad, start):
    def model(x):
        y = x.clone()
        ops.bump(y[:3], y[start : start + 3]) if start else ops.bump(y, y)
        return y

    with pytest.raises((ValueError, RuntimeError), match=BOTH):
        under(model, random(6, grad=grad))


@pytest.mark.parametrize("grad", [False, True])
def test_parts_of_one_tensor_may_both_be_written(ops, torch, random, under, grad):
    def model(x):
        y = x.clone()
        ops.bump(y[:3], y[3:])
        return y

    x = random(6, grad=grad)
    torch.testing.assert_close(under(model, x), torch.cat([x[:3] + 1, x[3:] + 10]))


@pytest.mark.parametrize("grad", [False, True])
@pytest.mark.parametrize("shift", [0, 1])
def test_an_input_may_be_the_output(ops, torch, random, under, grad, shift):
    def model(x):
        y = x.clone()
        ops.mirror(y[:4], y=y[shift : shift + 4])
        return y

    x = random(5, grad=grad)
    found, expected = under(model, x), x.clone()
    expected[shift : shift + 4] = x[:4].flip(0) ** 2
    torch.testing.assert_close(found, expected)
    if grad:
        given = random(5)
        torch.testing.assert_close(
            *(torch.autograd.grad(y, x, given) for y in (found, expected))
        )


def test_hooks_on_saved_tensors_hide_no_write(ops, torch, random):
    """With hooks, autograd no longer compares versions."""
    x = random(4, grad=True)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: t):
        y = x.clone()
        ops.mirror(y, y=y)
    torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], 2 * x)


def test_a_backward_gets_integers_as_they_were_read(ops, torch, random, device):
    x, times = random(2, grad=True), torch.ones(2, dtype=torch.int32, device=device)
    for turn in 1, 2, 3:
        y, _ = ops.multiply(x, times, next=times)
        assert torch.autograd.grad(y.sum(), x)[0].tolist() == [turn] * 2


def test_items_of_a_batch_do_not_meet(ops, torch, random, device):
    x, times = random(3, 2), torch.ones(4, 2, dtype=torch.int32, device=device)
    step = torch.vmap(lambda x, times, after: ops.multiply(x, times, next=after)[0])
    assert step(x, times[:-1], times[1:]).equal(x)
    assert times[:, 0].tolist() == [1, 2, 2, 2]
    with pytest.raises(ValueError, match=BOTH):
        torch.vmap(lambda a, b: ops.bump(a, b) or a)(x[:-1], x[1:])


def test_storages_may_share_memory(ops, torch, random):
    y = random(4, grad=True).clone()
    with pytest.raises(ValueError, match=BOTH):
        ops.bump(y, torch.from_dlpack(y.detach()))


def test_a_graph_notices_inputs_that_come_to_overlap(ops, random, compiled):
    fast, x = compiled(lambda a, b: ops.bump(a, b), "aot_eager"), random(6)
    fast(random(3), random(3))
    fast(random(3), random(3))
    assert fast.counter.frame_count == 1
    with pytest.raises((ValueError, RuntimeError), match=BOTH):
        fast(x[:3], x[2:5])


@pytest.mark.parametrize("grad", [False, True])
def test_dynamic_sizes_are_judged_when_the_graph_runs(ops, random, compiled, grad):
    def model(x, other):
        y, n = x.clone(), len(other)
        ops.bump(y[:n], y[4 : 4 + n])
        return y

    # Inductor adds a guard of its own on whether the slices overlap.
    fast, x = compiled(model, "aot_eager", dynamic=True), random(16, grad=grad)
    for n in 2, 4:
        assert fast(x, random(n)).equal(model(x, random(n)))
    with pytest.raises(ValueError, match=BOTH):
        fast(x, random(5))
    assert fast.counter.frame_count == 1


@pytest.mark.parametrize("mode", ["enable_grad", "inference_mode"])
def test_inductor_writes_the_copy_of_a_slice(ops, torch, random, compiled, mode):
    """On its own it would take `x[:3]` for the copy of `x[3:]`."""
    bump = cudagen.torch_op(ops.bump, lambda n, a, b: (1, n))

    def model(x):
        a, b, c, d = (
            x[3:6].clone(),
            x[6:].clone().clone(),
            x[1:4].clone(),
            x[2:].clone(),
        )
        ops.bump(a, b)
        bump(3, c, b=d[1:4])
        return a, b, c, d

    x = random(9)
    with getattr(torch, mode)():
        torch.testing.assert_close(compiled(model, "inductor")(x), model(x))
