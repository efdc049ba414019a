"""A module's variables and reloads, beside the programs that JAX compiles and queues."""

import importlib
from functools import partial

import numpy as np
import pytest

pytest_plugins = ["support.in_jax"]

VARIABLES = """
__device__ int calls;
__device__ double gain;

/// @call x[*n] -> y[*n]
/// @threads 1
/// @backward noisy_dx
__global__ void noisy(int n, const double* x, double* y) {
  if (threadIdx.x) return;
  ++calls;
  for (int i = 0; i < n; ++i) y[i] = x[i] * calls;
}

/// @call dy[*n], x[*n], y[*n] -> dx[*n]
/// @threads n
__global__ void noisy_dx(int n, const double* dy, const double* x, const double* y, double* dx) {
  if (threadIdx.x < n) dx[threadIdx.x] = dy[threadIdx.x] * y[threadIdx.x] / x[threadIdx.x];
}

/// @call x[] -> y[] = 0
/// @threads 1
__global__ void peek(const double* x, double* y) { if (!threadIdx.x) *y += calls; }

/// @call to
/// @threads 1
__global__ void restart(int to) { calls = to; }

/// @call x[] -> y[]
/// @threads 1
/// @backward counted_dx
__global__ void counted(const double* x, double* y) { *y = *x; }

/// @call dy[] -> dx[]
/// @threads 1
__global__ void counted_dx(const double* dy, double* dx) { if (!threadIdx.x) ++calls, *dx = *dy; }

/// @call x[] -> y[]
/// @threads 1
__global__ void amplify(const double* x, double* y) { *y = *x * gain; }
"""

RELOADED = """
/// @call x[], by = DEFAULT -> y[]
/// @threads 1
/// @backward scale_dx
__global__ void scale(const double* x, double by, double* y) { *y = *x * by * FACTOR; }

/// @call dy[], by -> dx[]
/// @threads 1
__global__ void scale_dx(const double* dy, double by, double* dx) { *dx = *dy * by * FACTOR; }
"""


@pytest.fixture
def state(built_from, jax):
    """Return the module of `VARIABLES`. On the host, all devices share its variables."""
    module = built_from(VARIABLES).load().a
    module.calls.set(0)
    yield module
    jax.effects_barrier()


@pytest.fixture
def one(jax):
    return jax.numpy.ones((), "float64")


def test_calls_are_neither_merged_nor_dropped(state, jax, one, way):
    @jax.jit
    def f(x):
        state.noisy(x)
        return state.noisy(x) - state.noisy(x)

    assert [f(one), f(one), state.calls.get()] == [-1, -1, 6]


def test_calls_keep_their_order(state, jax, one, way):
    def f(x):
        late = jax.lax.fori_loop(0, 1000, lambda _, x: jax.numpy.cos(x), x)
        state.restart(10)
        before = state.peek(late)
        state.noisy(x)
        between = state.peek(x)
        state.noisy(late)
        return [before, between, state.peek(x)]

    for each in [jax.jit(f)] * 2 + [f] * 2:
        assert each(one) == [10, 11, 12]
    with jax.disable_jit():
        assert [state.noisy(one), state.peek(one)] == [13, 13]


def test_loops_and_branches(state, jax, one, way):
    @jax.jit
    def f(x, taken):
        _, seen = jax.lax.scan(lambda *_: (None, state.noisy(x)), None, length=3)
        jax.lax.cond(taken, state.noisy, lambda x: x, x)
        jax.lax.while_loop(lambda y: y < 6, lambda _: state.noisy(x), x)
        return seen

    assert (f(one, True).tolist(), state.calls.get()) == ([1, 2, 3], 6)
    assert (f(one, False).tolist(), state.calls.get()) == ([7, 8, 9], 10)


@pytest.mark.parametrize("is_jitted", [False, True])
def test_gradients_run_each_call_once(state, jax, one, way, is_jitted):
    def unused(x):
        state.noisy(x), state.noisy(one)
        return state.noisy(x) + 10 * state.noisy(x)

    def scanned(x):
        def step(total, _):  # No call depends on the loop, yet each must stay in it.
            state.noisy(one)
            return total + state.noisy(x), None

        return jax.lax.scan(step, 0 * x, length=3)[0]

    def nested(x):
        return jax.lax.fori_loop(0, 2, lambda _, y: y + jax.jit(scanned)(x), 0 * x)

    def branched(x):
        return jax.lax.cond(x > 0, unused, lambda x: x, x)

    def backward(x):
        y = jax.lax.scan(lambda x, _: (state.counted(x), None), x, length=3)[0]
        return y + state.counted(x) + state.counted(x)

    for f, slope, calls in [
        (unused, 43, 4),
        (scanned, 12, 6),
        (nested, 42, 12),
        (branched, 43, 4),
        (backward, 3, 5),
        (jax.checkpoint(lambda x: state.counted(x) + state.counted(x)), 2, 2),
    ]:
        state.calls.set(0)
        found = (jax.jit(jax.grad(f)) if is_jitted else jax.grad(f))(one)
        assert (found, state.calls.get()) == (slope, calls), f.__name__


def test_vmap_launches_for_each_item(state, jax, one, way):
    ones = jax.numpy.ones(3)
    assert jax.jit(jax.vmap(state.noisy))(ones).tolist() == [1, 2, 3]
    assert jax.vmap(lambda _: state.noisy(one))(ones).tolist() == [4, 5, 6]
    assert jax.vmap(jax.grad(state.noisy))(ones).tolist() == [7, 8, 9]
    jax.jit(jax.vmap(lambda x: (state.noisy(x), x)[1]))(ones)
    assert state.calls.get() == 12


def test_what_would_change_the_count_of_calls_is_refused(state, jax, one):
    def branch(x):
        return jax.lax.cond(x > 0, state.noisy, lambda x: x, x)

    def loop(x):
        return jax.lax.while_loop(lambda y: y < 3, state.noisy, x)

    for f, x, message in [
        (jax.grad(jax.checkpoint(state.noisy)), one, "Effects not supported.*remat"),
        (jax.grad(jax.checkpoint(lambda x: x * state.noisy(one))), one, "remat"),
        (jax.vmap(branch), one[None], "effect not supported in vmap-of-cond"),
        (jax.vmap(loop), one[None], "effects not supported in vmap"),
    ]:
        with pytest.raises(Exception, match=message):
            jax.jit(f)(x)
    assert state.calls.get() == 0


def test_a_kernel_whose_variables_only_the_host_sets_is_pure(state, jax, one):
    assert not jax.make_jaxpr(state.amplify)(one).effects
    unused = jax.jit(lambda x: (state.amplify(x), x + 1)[1])
    assert "custom_call" not in unused.lower(one).as_text()


@pytest.mark.parametrize("kind", ["Auto", "Explicit"])
def test_a_call_that_xla_would_partition_is_refused(state, jax, mesh_of, kind):
    mesh, rows = mesh_of(kind, a=2, b=2), jax.P("a")
    if mesh.size == 1:
        pytest.skip("needs several devices")
    x = jax.device_put(np.ones(8), jax.NamedSharding(mesh, rows))
    partly = jax.shard_map(state.noisy, in_specs=rows, out_specs=rows, axis_names={"a"})
    for f in state.noisy, partly:
        with (
            jax.set_mesh(mesh),
            pytest.raises(
                NotImplementedError,
                match=r"noisy uses a variable.*shard_map",
            ),
        ):
            jax.jit(f)(x)


def test_a_call_with_no_outputs_is_refused_for_that_cause(ops, jax, mesh_of):
    mesh = mesh_of("Auto", a=4)
    if mesh.size == 1:
        pytest.skip("needs several devices")
    x = jax.device_put(np.ones(8), jax.NamedSharding(mesh, jax.P("a")))
    with pytest.raises(
        NotImplementedError, match="has no outputs, which is a side effect"
    ):
        jax.jit(lambda x: ops.report(x) or x + 1)(x)


def test_each_shard_makes_its_own_call(state, jax, mesh_of, one, way):
    mesh = mesh_of("Auto", a=4)
    on_shards = partial(jax.shard_map, state.noisy, mesh=mesh, in_specs=jax.P())
    found = jax.jit(on_shards(out_specs=jax.P("a")))(one[None])
    assert sorted(found.tolist()) == list(range(1, mesh.size + 1))
    total = jax.grad(lambda x: on_shards(out_specs=jax.P("a"))(x).sum())
    for again, f in enumerate([total, jax.jit(total)], 1):
        first = again * mesh.size + 1
        assert f(one[None]) == sum(range(first, first + mesh.size))
    with pytest.raises(ValueError, match="replicat"):  # Their variables may differ.
        on_shards(out_specs=jax.P())(one[None])


def test_a_backward_with_an_effect_runs_on_each_shard(state, jax, mesh_of):
    mesh, rows = mesh_of("Auto", a=4), jax.P("a")

    def shard(x, shared):
        return x * state.counted(x[0]) * state.counted(shared)

    f = jax.shard_map(shard, mesh=mesh, in_specs=(rows, jax.P()), out_specs=rows)
    slopes = jax.jit(jax.grad(lambda *arrays: f(*arrays).sum(), (0, 1)))
    dx, dshared = slopes(np.full(mesh.size, 3.0), np.float64(2))
    assert (dx.tolist(), dshared) == ([12] * mesh.size, 9 * mesh.size)
    assert state.calls.get() == 2 * mesh.size


def test_variables_wait_for_queued_calls(state, jax, one, way):
    @jax.jit
    def slow(x):
        return 1 + 0 * jax.lax.fori_loop(0, 20_000, lambda _, x: jax.numpy.cos(x), x)[0]

    start, found = jax.numpy.ones(256), []
    for gain in 1, 2, 3:
        state.gain.set(gain)
        found.append(state.amplify(slow(start)))
    for count in 1, 2, 3:
        state.noisy(slow(start))
        assert state.calls.get() == count
    assert found == [1, 2, 3]


def test_variables_are_refused_while_tracing(state, jax, one):
    for access in state.gain.get, partial(state.gain.set, 2):
        for transform in jax.jit, lambda f: partial(jax.lax.cond, True, f, f):
            with pytest.raises(RuntimeError, match=r"a.gain.[gs]et.*outside"):
                transform(lambda x, access=access: (access(), x)[1])(one)

    def eager(x):
        state.gain.set(5)
        return x * state.gain.get()

    assert jax.grad(eager)(one) == 5


def test_variables_within_a_callback(state, jax, one):
    from jax.experimental import io_callback

    def look():
        seen.append(state.calls.get())
        with pytest.raises(RuntimeError, match=r"set\(\) was called from a callback"):
            state.gain.set(1)

    @jax.jit
    def f(x):
        state.noisy(x)
        io_callback(look, None, ordered=True)
        return state.noisy(x)

    seen = []
    assert ([f(one), f(one)], seen) == ([2, 4], [1, 3])


@pytest.fixture
def rewrite(tree, jax):
    """Return a function that loads or reloads `RELOADED` with new numbers."""
    modules = []

    def rewrite(default, factor):
        source = RELOADED.replace("DEFAULT", str(default))
        tree.write({"live.cu": source.replace("FACTOR", str(factor))})
        tree.generate("--no-cubin")
        modules.append(importlib.reload(modules[0]) if modules else tree.load().live)
        return modules[0]

    return rewrite


def test_jitted_functions_follow_a_reload(rewrite, jax, one, way):
    scale = rewrite(default=2, factor=1).scale

    def step(x, _):
        return scale(x), None

    functions = [
        scale,
        jax.jit(scale),
        jax.jit(jax.grad(scale)),
        jax.grad(jax.jit(jax.checkpoint(scale))),
        lambda x: jax.lax.scan(step, x, length=1)[0],
    ]
    for default, factor in (2, 1), (3, 1), (3, 5):
        rewrite(default, factor)
        assert [float(f(one)) for f in functions * 2] == [default * factor] * 10


def test_a_reload_during_tracing_is_not_missed(rewrite, jax, one):
    scale, pending = rewrite(default=2, factor=1).scale, [(3, 5)]

    @jax.jit
    def f(x):
        y = scale(x)
        while pending:
            rewrite(*pending.pop())
        return y

    assert [float(f(one)) for _ in range(3)] == [2, 15, 15]
