"""Functions on a mesh of devices give what JAX's own operations give."""

from functools import partial
from types import SimpleNamespace

import pytest

pytest_plugins = ["support.in_jax"]


@pytest.fixture
def agree(package, jax, assert_close):
    """Return a check that `results(functions)` is the same for ours and for JAX's."""
    jnp, ops = jax.numpy, package.wiring
    ours = SimpleNamespace(
        norm=package.layers.norm,
        cube=ops.cube,
        mean=ops.mean,
        step=lambda x: ops.step(x)[:2],
    )
    plain = SimpleNamespace(
        norm=lambda x, w: x * w / jnp.sqrt((x * x).mean(-1, keepdims=True) + 1e-6),
        cube=lambda x: x**3,
        mean=jnp.mean,
        step=lambda x: (x / 2, x.sum()),
    )
    return lambda results: assert_close(results(ours), results(plain))


@pytest.fixture(params=["eager", "jit"])
def run(request, jax):
    return jax.jit if request.param == "jit" else lambda f: f


@pytest.fixture(params=[True, False], ids=["checked", "unchecked"])
def shard_map(request, jax):
    return partial(jax.shard_map, check_vma=request.param)


def slopes(jax, f):
    """Return the value and all gradients of a loss that weighs each element apart."""

    def loss(*arrays):
        return sum(jax.numpy.sin(y).sum() for y in jax.tree.leaves(f(*arrays)))

    return lambda *arrays: jax.value_and_grad(loss, range(len(arrays)))(*arrays)


@pytest.mark.parametrize(
    ("sizes", "rows", "columns"),
    [
        ({"a": 4}, "a", None),
        ({"a": 2, "b": 2}, "a", None),
        ({"a": 2, "b": 2}, "a", "b"),
    ],
)
def test_the_gradient_of_a_shared_input_is_summed(
    jax, agree, normal, mesh_of, shard_map, run, sizes, rows, columns
):
    x, weight, spec = normal(8, 6), normal(6), jax.P(rows, columns)
    mesh, specs = mesh_of("Auto", **sizes), (spec, jax.P(columns))
    on_shards = partial(shard_map, mesh=mesh, in_specs=specs, out_specs=spec)
    agree(lambda f: run(slopes(jax, on_shards(f.norm)))(x, weight))


def test_gradients_taken_within_the_shards(jax, agree, normal, mesh_of, shard_map, way):
    x, weight, mesh = normal(8, 3), normal(3), mesh_of("Auto", a=4)
    specs = jax.P("a"), jax.P()
    on_shards = partial(shard_map, mesh=mesh, in_specs=specs, out_specs=specs)

    def results(f):
        return jax.jit(on_shards(lambda *a: slopes(jax, f.norm)(*a)[1]))(x, weight)

    agree(results)


@pytest.mark.parametrize("rows", [8, 0], ids=["full", "empty"])
@pytest.mark.parametrize("used", [[0], [1], [0, 1]])
def test_filled_and_unused_outputs(jax, agree, normal, mesh_of, shard_map, rows, used):
    x, spec = normal(4, rows), jax.P("a")
    mesh = mesh_of("Auto", a=2, b=2)

    def results(f):
        def shard(x):
            y, total = f.step(x)
            return [(y.sum()[None], jax.lax.psum(total, "a")[None])[i] for i in used]

        whole = shard_map(shard, mesh=mesh, in_specs=spec, out_specs=spec)
        return jax.jit(slopes(jax, whole))(x)

    agree(results)


def test_loops_and_second_derivatives(jax, agree, normal, mesh_of, shard_map, run):
    x, weight, spec = normal(8, 3), normal(3), jax.P("a")
    mesh, specs = mesh_of("Auto", a=4), (spec, jax.P())
    on_shards = partial(shard_map, mesh=mesh, in_specs=specs, out_specs=spec)

    def results(f):
        def scanned(x, weight):
            return jax.lax.scan(lambda x, _: (f.norm(x, weight), None), x, length=2)[0]

        def slope(x, weight):
            return jax.grad(lambda x: (f.cube(x) * f.cube(weight)).sum())(x)

        def mapped(x, weight):
            return jax.vmap(lambda row: f.mean(row) * f.norm(row, weight))(x)

        bodies = scanned, slope, mapped
        return [run(slopes(jax, on_shards(each)))(x, weight) for each in bodies]

    agree(results)


def test_a_result_of_shared_inputs_is_shared(jax, agree, normal, mesh_of):
    x, mesh = normal(3), mesh_of("Auto", a=4)
    on_shards = partial(jax.shard_map, mesh=mesh, in_specs=jax.P(), out_specs=jax.P())
    agree(lambda f: jax.jit(slopes(jax, on_shards(f.step)))(x))


@pytest.mark.parametrize("kind", ["Explicit", "Auto"])
def test_sharded_arrays(jax, agree, normal, mesh_of, run, kind):
    mesh = mesh_of(kind, a=2, b=2)
    x = jax.device_put(normal(4, 6), jax.NamedSharding(mesh, jax.P("a", "b")))
    weight = jax.device_put(normal(6), jax.NamedSharding(mesh, jax.P("b")))

    def results(f):
        def scanned(x, weight):
            return jax.lax.scan(lambda x, _: (f.norm(x, weight), None), x, length=2)[0]

        def others(x, weight):
            slope = jax.grad(lambda x: f.cube(x).sum())(x)
            empty = x.sum() + jax.numpy.zeros(0)
            return slope, f.step(x), f.mean(weight), f.step(empty)[1]

        bodies = f.norm, scanned, others, jax.vmap(f.norm, (0, None))
        return [run(slopes(jax, each))(x, weight) for each in bodies]

    with jax.set_mesh(mesh):
        agree(results)


def test_explicit_axes_with_no_mesh_in_context(
    package, jax, agree, normal, mesh_of, run, way
):
    rows = jax.NamedSharding(mesh_of("Explicit", a=4), jax.P("a", None))
    x, weight = jax.device_put(normal(8, 3), rows), normal(3)
    agree(lambda f: run(f.norm)(x, weight))
    y, pull_back = jax.vjp(run(package.layers.norm), x, weight)
    assert jax.typeof(y) == jax.typeof(x) == jax.typeof(pull_back(y)[0])
    agree(lambda f: jax.vjp(run(f.norm), x, weight)[1](y))


def test_manual_axes_beside_explicit_ones(jax, agree, normal, mesh_of):
    mesh = mesh_of("Explicit", a=2, b=2)
    x = jax.device_put(normal(4, 6), jax.NamedSharding(mesh, jax.P("a", "b")))
    specs = {"in_specs": (jax.P("a"), jax.P()), "out_specs": jax.P("a")}
    on_shards, weight = partial(jax.shard_map, axis_names={"a"}, **specs), normal(6)
    with jax.set_mesh(mesh):
        agree(lambda f: jax.jit(slopes(jax, on_shards(f.norm)))(x, weight))
