"""Functions in eager torch: autograd, and torch.func."""

import gc
import weakref
from functools import partial

import numpy as np
import pytest

import cudagen
from cudagen.runtime import native

pytestmark = pytest.mark.plans


@pytest.fixture
def tracked(random):
    return partial(random, grad=True)


def plain_norm(x, weight):
    return x * weight / (x.square().mean(-1, keepdim=True) + 1e-6).sqrt()


def test_the_gradients_of_a_norm(package, torch, tracked):
    x, weight = tracked(2, 3, 5), tracked(5)
    assert torch.autograd.gradcheck(package.layers.norm, (x, weight))
    y = package.layers.norm(weight=weight, x=x.transpose(0, 1))
    expected = plain_norm(x.transpose(0, 1), weight)
    torch.testing.assert_close(y, expected)
    ours, theirs = (
        torch.autograd.grad(each.sum(), (x, weight)) for each in (y, expected)
    )
    torch.testing.assert_close(ours, theirs)


@pytest.mark.parametrize(
    ("needs", "kernels"),
    [
        ((True, False), ["norm_dx"]),
        ((False, True), ["norm_dweight"]),
        ((True, True), ["norm_dweight", "norm_dx"]),
    ],
)
def test_only_the_needed_backward_kernels_run(
    package, tracked, launched, needs, kernels
):
    y = package.layers.norm(tracked(3, 5, grad=needs[0]), tracked(5, grad=needs[1]))
    with launched() as names:
        y.sum().backward()
    assert names == kernels


def test_a_plan_never_drops_a_gradient(ops, torch, tracked):
    for _ in range(2):
        x = tracked(4)
        with torch.no_grad():
            assert not ops.cube(x).requires_grad
        assert not ops.cube(tracked(4, grad=False)).requires_grad
        torch.testing.assert_close(
            torch.autograd.grad(ops.cube(x).sum(), x)[0], 3 * x**2
        )


def test_a_tracked_call_follows_a_plan(package, torch, tracked, monkeypatch, engine):
    if engine == "emulator" or (engine == "fake" and native.extension):
        pytest.skip("only a plan in Python can be told that a tensor is on a GPU")
    norm, ways = package.layers.norm, [(True, False), (False, True), (True, True)]
    for needs in ways:
        norm(tracked(3, 5, grad=needs[0]), weight=tracked(5, grad=needs[1]))
    monkeypatch.setattr("cudagen.runtime.frameworks.torch.calls.specialize", None)
    for needs in ways:
        x, weight = tracked(2, 7, grad=needs[0]), tracked(7, grad=needs[1])
        wanted = [each for each in (x, weight) if each.requires_grad]
        ours, theirs = norm(x, weight=weight).sum(), plain_norm(x, weight).sum()
        grad = torch.autograd.grad
        torch.testing.assert_close(grad(ours, wanted), grad(theirs, wanted))
    with pytest.raises(ValueError, match="but cols is 7"):
        norm(x, weight=tracked(8))


def test_second_derivatives(ops, package, torch, tracked):
    x = tracked(2, 3)
    assert torch.autograd.gradgradcheck(ops.cube, [x])
    (first,) = torch.autograd.grad(ops.cube(x).sum(), x, create_graph=True)
    (second,) = torch.autograd.grad(first.sum(), x, create_graph=True)
    with pytest.raises(NotImplementedError, match=r"wiring.cube_again: .*@backward"):
        second.sum().backward()


def test_a_second_derivative_through_scratch_raises(ops, torch, tracked):
    x = tracked(3)
    (first,) = torch.autograd.grad(ops.square(x).sum(), x, create_graph=True)
    torch.testing.assert_close(first, 2 * x)
    with pytest.raises(
        NotImplementedError, match=r"slope was used.*@backward.*scratch"
    ):
        first.sum().backward()


def test_a_backward_writes_only_copies(ops, torch, tracked):
    x, other = tracked(3), tracked(3)
    before, given = x.detach().clone(), torch.ones_like(x)
    (ops.triple(x) + other).backward(given)
    assert (x.grad.tolist(), other.grad.tolist()) == ([3] * 3, [1] * 3)
    assert given.tolist() == [1] * 3 and x.equal(before)


def test_a_backward_gets_a_vector_as_the_forward_did(ops, tracked):
    x, by = tracked(2), np.array([0, 3], "float32")
    y = ops.apply(x, ops.Line(by=by, mode=ops.Mode.Multiply))
    by[1] = 100
    y.sum().backward()
    assert x.grad.tolist() == [3, 3]


def test_a_gradient_that_no_kernel_gives_raises(ops, tracked):
    with pytest.raises(NotImplementedError, match=r"gradient of x.*@backward"):
        ops.halve(tracked(4)).sum().backward()
    with pytest.raises(NotImplementedError, match=r"gradient of bias.*@backward"):
        ops.step(tracked(4), tracked(4))[0].sum().backward()
    with pytest.raises(NotImplementedError, match=r"twice was used.*@backward"):
        ops.step(tracked(4))[2].sum().backward()


@pytest.mark.parametrize(
    ("options", "used", "expected"),
    [({}, [0], 0.5), ({"dt": 2}, [0], 2), ({}, [1], 1), ({"dt": 3.0}, [0, 1], 4)],
)
def test_several_outputs_and_the_forwards_defaults(
    ops, tracked, options, used, expected
):
    x = tracked(2, 2)
    outputs = ops.step(x, tracked(2, 2, grad=False), **options)
    assert [each.requires_grad for each in outputs] == [True, True, True, False]
    sum(outputs[index].sum() for index in used).backward()
    assert x.grad.dtype == x.dtype and x.grad.tolist() == [[expected] * 2] * 2


def test_a_backward_takes_a_size(ops, torch, tracked):
    assert torch.autograd.gradcheck(ops.mean, [tracked(2, 3)])


def test_structs(ops, torch, tracked, device):
    line = ops.Line(by=(2, 3), mode=ops.Mode.Multiply)
    assert torch.autograd.gradcheck(lambda x: ops.apply(x, line), [tracked(4)])
    index = torch.tensor([4, 0], dtype=torch.int32, device=device)
    table = ops.Table(size=3, values=tracked(3))
    y = ops.look_up(index, table)
    assert y.equal(table.values[[1, 0]])
    with pytest.raises(NotImplementedError, match=r"an array within table.*@backward"):
        y.sum().backward()


def test_a_view_is_tracked(ops, torch, tracked):
    assert torch.autograd.gradcheck(
        lambda x: ops.cube(cudagen.strided(x)), [tracked(3)]
    )


def test_written_arrays_carry_gradients(ops, torch, tracked, device):
    calls = torch.zeros((), dtype=torch.int32, device=device)

    def in_place(x, y):
        y = y.clone()
        assert ops.axpy(2.0, x, y[1], calls) is None
        row = y[2]
        assert ops.cube(x, y=row) is row
        return y

    x, y = tracked(4), tracked(3, 4)
    torch.testing.assert_close(in_place(x, y), torch.stack([y[0], y[1] + 2 * x, x**3]))
    assert calls == 1
    assert torch.autograd.gradcheck(in_place, (x, y))
    before = y.clone()
    with pytest.raises(RuntimeError, match=r"(?s)leaf Variable.*axpy writes y.*const"):
        ops.axpy(2.0, before, y)
    assert y.equal(before)


def test_autograd_notices_a_write(ops, torch, tracked):
    for _ in range(2):
        scale = tracked(4, grad=False)
        product = tracked(4) * scale
        ops.axpy(1.0, torch.ones_like(scale), scale)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            product.sum().backward()
    with torch.inference_mode():
        ops.axpy(1.0, torch.ones_like(scale), y := torch.ones_like(scale))
    assert y.tolist() == [2] * 4


def test_saved_tensors_are_torchs_own(package, torch, tracked):
    from torch.utils.checkpoint import checkpoint

    x, weight, shapes = tracked(3, 5), tracked(5, grad=False), []

    def pack(tensor):
        shapes.append(tuple(tensor.shape))
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda tensor: tensor):
        y = package.layers.norm(x, weight)
    assert shapes == [(3, 5), (5,), (3,)]
    for reentrant in True, False:
        x.grad = None
        checkpoint(
            package.layers.norm, x, weight, use_reentrant=reentrant
        ).sum().backward()
        expected = torch.autograd.grad(y.sum(), x, retain_graph=True)[0]
        torch.testing.assert_close(x.grad, expected)


def test_a_node_keeps_only_what_its_backward_takes(ops, tracked):
    gc.disable()
    try:
        x = tracked(4) * 2
        alive, (y, *_) = weakref.ref(x), ops.step(x)
        del x
        assert y.requires_grad and alive() is None
    finally:
        gc.enable()


def test_torch_func(package, ops, torch, tracked):
    func, norm = torch.func, package.layers.norm
    x, weight = tracked(4, 3, 5, grad=False), tracked(5, grad=False)

    def results(f):
        def loss(x, weight):
            return f(x, weight).sin().sum()

        return (
            func.grad(loss, (0, 1))(x, weight),
            func.vmap(f, (1, None))(x, weight),
            func.vmap(func.grad(loss, 1), (0, None))(x, weight),
            func.grad(lambda x: func.vmap(loss, (0, None))(x, weight).sum())(x),
            func.jacrev(f)(x[0], weight),
        )

    torch.testing.assert_close(results(norm), results(plain_norm))
    torch.testing.assert_close(func.grad(func.grad(ops.cube))(weight[0]), 6 * weight[0])
    y = torch.zeros_like(x)
    func.vmap(lambda y: ops.axpy(2.0, x[0], y) or y)(y)
    torch.testing.assert_close(y, 2 * x[0].expand_as(y))


def test_vjp(package, ops, torch, tracked):
    x, weight, given = tracked(3, 5, grad=False), tracked(5), tracked(3, 5, grad=False)

    def results(f):
        y, pullback = torch.func.vjp(f, x, weight)
        with torch.no_grad():
            untracked = pullback(given)
        return (
            y,
            untracked,
            pullback(given),
            torch.vmap(pullback)(given.expand(2, 3, 5)),
        )

    torch.testing.assert_close(results(package.layers.norm), results(plain_norm))

    def slope(x):
        return torch.func.vjp(ops.cube, x)[1](given)[0]

    torch.testing.assert_close(torch.func.vjp(slope, x)[1](given)[0], 6 * x * given**2)
    (second,) = torch.autograd.grad(slope(x.requires_grad_()).sum(), x)
    torch.testing.assert_close(second, 6 * x * given)


@pytest.mark.parametrize("part", [slice(None), slice(1, None)])
def test_a_zero_tensor_is_a_gradient_of_zeros(ops, torch, tracked, part):
    """The second derivative of `abs` is one."""
    x, grad = tracked(4), torch.autograd.grad

    def results(cube):
        def loss(x):
            y = torch.cat([x[: part.start or 0], cube(x[part])])
            return torch.nn.functional.l1_loss(y, torch.zeros_like(y))

        (first,) = grad(loss(x), x, create_graph=True)
        nested = torch.func.grad(lambda x: torch.func.grad(loss)(x).sum())(x)
        return grad(first.sum(), x), nested

    for _ in range(2):
        torch.testing.assert_close(results(ops.cube), results(lambda x: x**3))
    make = torch._efficientzerotensor
    zeros = make(4, dtype=x.dtype, device=x.device)
    assert not grad(ops.cube(x[part]), x, zeros[part])[0].any()
    assert not torch.func.vjp(ops.cube, x[part])[1](zeros[part])[0].any()


def test_a_sparse_gradient_works_as_a_dense_one(ops, torch, tracked, device):
    x, index = tracked(4, 2), torch.tensor([[3, 0], [3, 1]], device=device)
    for take in (
        lambda y: torch.nn.functional.embedding(index, y, sparse=True),
        lambda y: torch.gather(y, 0, index, sparse_grad=True),
    ):
        (ours,) = torch.autograd.grad(take(ops.cube(x)).sum(), x)
        (theirs,) = torch.autograd.grad(take(x**3).sum(), x)
        torch.testing.assert_close(ours, theirs.to_dense())


def test_the_limits_of_transforms_are_named(ops, torch, tracked, device):
    x, forward_ad = tracked(2, 3, grad=False), torch.autograd.forward_ad
    ops.cube(x), ops.cube(x)
    with pytest.raises(NotImplementedError, match="cube has no forward-mode"):
        torch.func.jvp(ops.cube, (x,), (x,))
    for transform in torch.func.jacfwd, torch.func.hessian:
        with pytest.raises(NotImplementedError, match="cube has no forward-mode"):
            transform(lambda x: ops.cube(x).sum())(x)
    with (
        forward_ad.dual_level(),
        pytest.raises(NotImplementedError, match="forward-mode"),
    ):
        ops.cube(forward_ad.make_dual(x, x.clone()))
    with pytest.raises(NotImplementedError, match=r"vectorize=True.*jacrev"):
        torch.autograd.functional.jacobian(ops.cube, x, vectorize=True)
    with pytest.raises(ValueError, match="under vmap, the batch is empty"):
        torch.vmap(ops.cube)(x[:0])
    calls = torch.zeros((), dtype=torch.int32, device=device)
    with pytest.raises(ValueError, match="all items would write calls"):
        torch.vmap(lambda y: ops.axpy(1.0, y, y, calls) or y)(x)
    with pytest.raises(ValueError, match="all items would write calls"):
        torch.vmap(lambda y, calls: ops.axpy(1.0, y, y, calls) or y)(x, calls.expand(2))


def test_vmap_launches_once_for_each_item(ops, torch, tracked):
    with cudagen.profile() as timings:
        torch.vmap(ops.cube)(tracked(5, 3, grad=False))
    assert timings["wiring.cube"].count == 5
