"""`@batch` under vmap, and on JAX's sharded arrays."""

import re

import pytest

pytest_plugins = ["support.in_jax"]


@pytest.fixture
def built(build, device):
    return build("steps", "--no-cubin")


@pytest.fixture
def scale(package):
    return package.steps.scale


@pytest.fixture
def extras(package):
    return package.extras


@pytest.fixture
def counted():
    import cudagen

    def counted(function, *args):
        with cudagen.profile() as timings:
            result = function(*args)
        return result, sum(each.count for each in timings.values())

    return counted


def test_torchs_vmap_launches_once(torch, scale, extras, random, counted):
    x, weight = random(2, 3, 4, 5).float(), random(5).float()
    for axis in 0, 2:
        y, launches = counted(torch.vmap(scale, (axis, None), axis), x, weight)
        assert launches == 1 and y.equal(x * weight)
    twice = torch.vmap(torch.vmap(scale, (0, None)), (0, None))
    assert counted(twice, x, weight)[1] == 1
    assert twice(x[:0], weight).shape == (0, 3, 4, 5)
    x = random(3, 2, 4).movedim(0, 2)
    y, launches = counted(torch.vmap(extras.in_pairs, 2, 2), x)
    assert launches == 1 and y.equal(-x)


def test_torchs_vmap_loops_where_it_must(torch, scale, extras, random, counted):
    x, weights = random(3, 4, 5), random(3, 5).float()
    y, launches = counted(torch.vmap(scale), x.float(), weights)
    assert launches == 3 and y.equal(x.float() * weights[:, None])
    y, launches = counted(torch.vmap(extras.in_pairs), x)  # It takes 8 rows at most.
    assert launches == 3 and y.equal(-x)
    torch.testing.assert_close(torch.vmap(extras.sum)(x[0]), x[0].sum(1))


def test_torchs_vmap_writes_and_differentiates(torch, scale, extras, random, counted):
    y, x = random(3, 4), random(4)
    expected = y + x
    _, launches = counted(torch.vmap(lambda y: (extras.axpy(y, x), y)[1]), y)
    assert launches == 1 and y.equal(expected)

    def results(scale):
        loss = lambda x, weight: scale(x, weight).sin().sum()  # noqa: E731
        each = torch.vmap(torch.func.grad(loss, (0, 1)), (0, None))(x, weight)
        mapped = torch.func.grad(
            lambda *a: torch.vmap(loss, (0, None))(*a).sum(), (0, 1)
        )
        return each, mapped(x, weight)

    x, weight = random(2, 3, 5).float(), random(5).float()
    torch.testing.assert_close(results(scale), results(torch.mul))


def test_a_compiled_vmap_launches_once(torch, scale, random, counted, compiled):
    x, weight = random(6, 3, 5).float(), random(5).float()
    function = compiled(torch.vmap(lambda x: scale(x, weight)), dynamic=True)
    function(x)
    y, launches = counted(function, x)
    assert launches == 1 and y.equal(x * weight)


def has_loop(jax, function, *args):
    return "scan" in str(jax.make_jaxpr(function)(*args))


def test_jaxs_vmap_launches_once_where_it_can(jax, scale, extras, normal, assert_close):
    x, weights = normal(3, 4, 5).astype("float32"), normal(3, 5).astype("float32")
    cases = [
        (jax.vmap(scale, (1, None), 1), (x, weights[0]), x * weights[0], False),
        (
            jax.vmap(jax.vmap(scale, (0, None)), (0, None)),
            (x, weights[0]),
            x * weights[0],
            False,
        ),
        (jax.vmap(scale), (x, weights), x * weights[:, None], True),
    ]
    x = x.astype("float64")
    cases += [
        (jax.vmap(extras.in_pairs, 1, 1), (x[:2],), -x[:2], False),
        (jax.vmap(extras.in_pairs), (x,), -x, True),
        (jax.vmap(extras.sum), (x[0],), x[0].sum(1), True),
        (jax.vmap(jax.grad(lambda x: extras.cube(x)[0].sum())), (x,), 3 * x**2, False),
    ]
    for function, args, expected, loops in cases:
        assert_close(function(*args), expected)
        assert has_loop(jax, function, *args) == loops


def gathers(text):
    """Return the shapes that a compiled program gathers."""
    return re.findall(r"= \(?(\w+\[[\d,]*\])\S* all-gather", text)


@pytest.fixture(params=["Auto", "Explicit"])
def put(request, jax, mesh_of):
    mesh = mesh_of(request.param, a=2, b=2)
    spec = jax.sharding.PartitionSpec

    def put(array, *axes):
        return jax.device_put(array, jax.sharding.NamedSharding(mesh, spec(*axes)))

    with jax.set_mesh(mesh):
        yield put


@pytest.fixture
def near(jax):
    import numpy as np

    def near(ours, theirs):
        for a, b in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
            np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5)

    return near


@pytest.mark.parametrize(
    ("axes", "is_gathered"),
    [
        ([("a", "b")], False),
        (["a", "b"], False),
        ([None, "b"], False),
        (["a", None, "b"], True),
    ],
)
def test_each_device_runs_its_shard(
    jax, device, scale, normal, put, near, way, axes, is_gathered
):
    def slopes(scale):
        return jax.value_and_grad(lambda *a: jax.numpy.sin(scale(*a)).sum(), (0, 1))

    x, weight = normal(4, 2, 6).astype("float32"), normal(6).astype("float32")
    expected = slopes(jax.numpy.multiply)(x, weight)
    args = put(x, *axes), put(weight)
    compiled = jax.jit(slopes(scale)).lower(*args).compile()
    near(compiled(*args), expected)
    assert bool(gathers(compiled.as_text())) == (is_gathered and device == "cpu")
    eager = scale(*args)
    near(eager, x * weight)
    assert is_gathered or eager.sharding.is_equivalent_to(args[0].sharding, 3)


def test_a_sum_is_reduced_and_a_refused_shard_gathered(
    jax, device, extras, normal, put, near
):
    x = normal(4, 6)
    for function, arg, expected, is_gathered in [
        (
            jax.value_and_grad(extras.sum),
            put(x[:, 0], ("a", "b")),
            (x[:, 0].sum(), x[:, 0] ** 0),
            False,
        ),
        (
            jax.grad(lambda x: extras.cube(x)[0].sum()),
            put(x, "a", "b"),
            3 * x**2,
            False,
        ),
        (jax.vmap(lambda x: extras.cube(x)[0]), put(x, "a"), x**3, False),
        (jax.vmap(lambda x: extras.cube(x)[0]), put(x, "a", "b"), x**3, False),
        (
            jax.vmap(jax.vmap(lambda x: extras.cube(x)[0])),
            put(x, "a", "b"),
            x**3,
            False,
        ),
        (extras.in_pairs, put(x, "a"), -x, False),
        (extras.in_pairs, put(x, ("a", "b")), -x, True),
    ]:
        compiled = jax.jit(function).lower(arg).compile()
        near(compiled(arg), expected)
        assert bool(gathers(compiled.as_text())) == (is_gathered and device == "cpu")


def test_uneven_shards_are_gathered(jax, extras, normal, mesh_of, near):
    spec = jax.sharding.NamedSharding(
        mesh_of("Auto", a=4), jax.sharding.PartitionSpec("a")
    )
    x = jax.device_put(normal(8), spec)
    uneven = jax.jit(
        lambda x: extras.sum(jax.lax.with_sharding_constraint(x[:7] + 1, spec))
    )
    near(uneven(x), x[:7].sum() + 7)


def test_it_works_within_shard_map(jax, scale, normal, put, near):
    x, weight = normal(4, 4, 6).astype("float32"), normal(6).astype("float32")
    spec = jax.sharding.PartitionSpec

    def slopes(scale):
        inner = jax.shard_map(
            scale, in_specs=(spec("a"), spec()), out_specs=spec("a"), axis_names={"a"}
        )
        loss = jax.grad(lambda *a: jax.numpy.sin(inner(*a)).sum(), (0, 1))
        return jax.jit(loss)(put(x, "a", "b"), put(weight))

    near(slopes(scale), slopes(jax.numpy.multiply))


def test_what_shards_would_change_is_gathered(jax, extras, normal, put, near):
    def results(x):
        return extras.any_positive(x), extras.shares(x)

    x = abs(normal(8))
    ours = jax.jit(results)(put(x, ("a", "b")))
    assert ours[0].dtype == bool
    near(ours, (True, x / 8))


def test_a_default_is_computed_from_one_items_sizes(torch, extras, random, counted):
    x = random(3, 4)
    assert torch.vmap(extras.shares)(x).equal(x / 4)
    y, launches = counted(torch.vmap(lambda x: extras.shares(x, 2.0)), x)
    assert launches == 1 and y.equal(2 * x)


@pytest.mark.parametrize("axes", [["a"], ["a", "b"], [None, None, "b"]])
def test_gradients_of_each_item_on_a_mesh(jax, scale, normal, put, near, axes):
    def slopes(scale):
        loss = jax.grad(lambda *a: jax.numpy.sin(scale(*a)).sum(), (0, 1))
        return jax.jit(jax.vmap(loss, (0, None)))(put(x, *axes), put(weight))

    x, weight = normal(4, 2, 6).astype("float32"), normal(6).astype("float32")
    near(slopes(scale), slopes(jax.numpy.multiply))


def test_a_partial_sum_is_reduced_first(jax, extras, normal, mesh_of, near):
    spec, x, y = jax.sharding.PartitionSpec, normal(4, 4), normal(4, 4)
    if not hasattr(spec(), "partitions"):
        pytest.skip("this JAX has only the beginnings of partial sums")

    def outside(x, y):
        partial = spec("b", None, unreduced={"a"})
        return extras.cube(jax.numpy.dot(x, y, out_sharding=partial))[0].sum()

    def within(x, y):
        partial = jax.lax.pcast(x @ y, "a", to="unreduced")
        return extras.cube(partial)[0].sum()

    expected = jax.value_and_grad(lambda x: ((x @ y) ** 3).sum())(x)
    with jax.set_mesh(mesh_of("Explicit", a=2, b=2)):
        specs = spec(None, "a"), spec("a")
        shards = jax.device_put((x, y), specs)
        for loss in outside, jax.shard_map(within, in_specs=specs, out_specs=spec()):
            near(jax.jit(jax.value_and_grad(loss))(*shards), expected)
