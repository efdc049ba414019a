"""Functions of steps, optional outputs and writes in place, under torch and JAX."""

import pytest

pytest_plugins = ["support.in_jax"]


@pytest.fixture
def built(build, device):
    return build("steps", "--no-cubin")


@pytest.fixture
def steps(package):
    return package.steps


@pytest.fixture
def extras(package):
    return package.extras


def whole(steps, extras, a, b):
    y = steps.softmax(steps.add(a, b)) + extras.cube(a)[0] + extras.twice_cubed(b)
    return steps.row_sums(y * y)


def plain(exp, a, b):
    y = exp(a + b) / exp(a + b).sum(-1)[..., None] + a**3 + 2 * b**3
    return (y * y).sum(-1)


def gradients(torch, function, *inputs):
    result = function(*inputs)
    return result, *torch.autograd.grad(result.sin().sum(), inputs)


@pytest.mark.plans
def test_gradients_are_those_of_torch(torch, steps, extras, random):
    for cols in 70, 3:
        a, b = random(2, cols, grad=True), random(2, cols, grad=True)
        ours = gradients(torch, lambda *x: whole(steps, extras, *x), a, b)
        theirs = gradients(torch, lambda *x: plain(torch.exp, *x), a, b)
        torch.testing.assert_close(ours, theirs)


def test_a_function_of_steps_is_one_node_and_one_operator(torch, steps, random):
    x = random(2, 70, grad=True)
    sums = steps.row_sums(x)  # In torch 2.11, its node lives only as long as it does.
    ((node, _),) = sums.grad_fn.next_functions
    assert node.variable is x

    class Model(torch.nn.Module):
        def forward(self, x):
            return steps.row_sums(x)

    length = torch.export.Dim("length")
    program = torch.export.export(Model(), (x,), dynamic_shapes=[{1: length}])
    assert sum(each.op == "call_function" for each in program.graph.nodes) == 1
    x = random(2, 200, grad=True)
    torch.testing.assert_close(
        gradients(torch, program.module(), x), gradients(torch, lambda x: x.sum(1), x)
    )


def test_it_compiles_once_for_all_sizes(torch, steps, extras, random, compiled):
    function = compiled(lambda *x: whole(steps, extras, *x), dynamic=True)
    for cols in 70, 200:
        a, b = random(3, cols, grad=True), random(3, cols, grad=True)
        theirs = gradients(torch, lambda *x: plain(torch.exp, *x), a, b)
        torch.testing.assert_close(gradients(torch, function, a, b), theirs)
    assert function.counter.frame_count == 1


def test_steps_that_write_and_slice_compile(torch, steps, extras, random, compiled):
    def function(x, y):
        return extras.mixed(x, slope=True), steps.scores(x), extras.after_pairs(x, y), y

    x, y = random(2, 9), random(2, 9)
    expected = function(x, y.clone())
    torch.testing.assert_close(compiled(function, dynamic=True)(x, y), expected)


def test_it_works_under_torch_func(torch, steps, extras, random):
    a, b = random(2, 3, 5), random(2, 3, 5)

    def each(function):
        return torch.vmap(torch.func.grad(lambda *x: function(*x).sum(), (0, 1)))(a, b)

    theirs = each(lambda *x: plain(torch.exp, *x))
    torch.testing.assert_close(each(lambda *x: whole(steps, extras, *x)), theirs)


def test_autograd_skips_the_copy_of_a_gradient(torch, steps, random, launched):
    a, b, dy = random(5, grad=True), random(5, grad=True), random(5)
    da, db = torch.autograd.grad(steps.add(a, b), (a, b), dy)
    assert da.data_ptr() == db.data_ptr() == dy.data_ptr()
    assert steps.add_back(dy)[0].data_ptr() != dy.data_ptr()


@pytest.mark.plans
def test_an_optional_output_is_made_for_the_backward(torch, extras, random):
    x = random(5, grad=True)
    for options in {}, {}, {"slope": False}, {"slope": False}, {"slope": None}:
        assert extras.cube(x.detach(), **options)[1] is None
        y, slope = extras.cube(x, **options)
        torch.testing.assert_close(slope, 3 * x**2)
        torch.testing.assert_close(torch.autograd.grad(y.sum(), x)[0], slope)


def test_a_gradient_that_is_misaligned_is_copied(torch, extras, random):
    x = random(4, grad=True)
    (torch.cat([x[:1].detach(), extras.square(x)[0]]) ** 2).sum().backward()
    torch.testing.assert_close(x.grad, 4 * x**3)


def test_a_graph_that_was_exported_without_gradients_has_them(torch, extras, random):
    class Model(torch.nn.Module):
        def forward(self, x):
            return extras.cube(x)[0]

    x = random(5)
    module = torch.export.export(Model(), (x,)).module()
    module(x.requires_grad_()).sum().backward()
    torch.testing.assert_close(x.grad, 3 * x**2)


@pytest.mark.parametrize("is_view", [False, True])
def test_a_tracked_input_is_written_in_place(
    torch, extras, random, monkeypatch, is_view
):
    monkeypatch.setattr(
        "cudagen.runtime.frameworks.torch.autograd.contiguous_copy", None
    )
    x = random(6, grad=True)
    logits = (x * 2)[1:] if is_view else x * 2
    address, expected = logits.data_ptr(), logits.exp()
    loss = extras.classify(logits)
    assert logits.data_ptr() == address
    torch.testing.assert_close(logits, expected)
    torch.testing.assert_close(
        *(
            torch.autograd.grad(each, x, retain_graph=True)
            for each in (loss, expected.sum())
        )
    )
    logits.mul_(2)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_gradients_follow_writes_through_several_views(torch, extras, random):
    def function(add, x, z):
        y = x * 1
        first, every = y[:3], y[:]
        add(first, z[:3], 2.0)
        add(every, z, 3.0)
        add(y[3:], first, 4.0)
        return torch.cat([first, every])

    x, z = random(6, grad=True), random(6, grad=True)
    ours = gradients(torch, lambda *both: function(extras.axpy, *both), x, z)
    theirs = gradients(
        torch, lambda *both: function(lambda y, x, a: y.add_(a * x), *both), x, z
    )
    torch.testing.assert_close(ours, theirs)


def test_a_leaf_that_cannot_be_written_keeps_its_values(torch, extras, random):
    x = random(4, grad=True)
    before = x.detach().clone()
    for refused in x, x[1:], (x * 1).unbind()[0][None], (x * 1).chunk(2)[0]:
        kept = refused.detach().clone()
        with pytest.raises(RuntimeError, match=r"in-?place"):
            extras.classify(refused)
        assert refused.detach().equal(kept) and x.equal(before)


@pytest.fixture
def deterministic(torch):
    yield torch.use_deterministic_algorithms
    torch.use_deterministic_algorithms(False)


@pytest.mark.plans
def test_a_twin_runs_in_deterministic_mode(
    torch, extras, random, launched, compiled, deterministic
):
    x = random(100, grad=True)
    for is_on, kernels in (
        (False, ["sum"]),
        (True, ["last", "partial"]),
        (False, ["sum"]),
    ):
        deterministic(is_on)
        for function in extras.sum, compiled(lambda x: extras.sum(x)):
            for _ in range(2):
                torch.testing.assert_close(function(x.detach()), x.sum())
                assert (torch.autograd.grad(function(x), x)[0] == 1).all()
            with launched() as names:
                function(x)
            assert names == kernels


def test_gradients_are_those_of_jax(jax, steps, extras, normal, assert_close, way):
    def slopes(function):
        return jax.jit(
            jax.value_and_grad(lambda *x: jax.numpy.sin(function(*x)).sum(), (0, 1))
        )

    a, b = normal(2, 70) / 2, normal(2, 70) / 2
    theirs = slopes(lambda *x: plain(jax.numpy.exp, *x))(a, b)
    assert_close(slopes(lambda *x: whole(steps, extras, *x))(a, b), theirs)


def test_steps_write_and_slice_in_jax(jax, steps, extras, normal, assert_close, way):
    x, qkv = normal(2, 16), normal(3, 7).astype("float32")
    first = x[0] / 4
    assert_close(extras.mixed(x), (first**3 + x[1] / 4, None))
    assert_close(extras.mixed(x, slope=True)[1], 3 * first**2)
    assert_close(extras.thrice(first), 3 * first)
    assert_close(steps.scores(x), first * x[1])
    assert_close(
        extras.spread_k(qkv), jax.numpy.stack([qkv[1], 2 * qkv[1], 3 * qkv[1]])
    )
    assert_close(jax.jit(lambda dy: (extras.cube_back(dy, x), dy))(x), (x * x, x))
    with pytest.raises(TypeError, match="it writes y, but JAX's arrays cannot change"):
        extras.after_pairs(x, x)
