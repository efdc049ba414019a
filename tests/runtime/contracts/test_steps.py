"""Functions of steps, and the forms that came with them, on NumPy's arrays and in plans."""

import copy
import importlib
import inspect
import pickle
import weakref

import numpy as np
import pytest
from numpy.testing import assert_allclose
from support.paths import paths

import cudagen


@pytest.fixture
def built(build):
    return build("steps", "--no-cubin")


@pytest.fixture
def steps(built):
    with cudagen.emulate():
        yield built.load().steps


@pytest.fixture
def extras(built):
    with cudagen.emulate():
        yield built.load().extras


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape)


def test_steps_run_in_order_and_may_nest(steps, extras):
    x, dy = normal(2, 3, 130), normal(6, 130).reshape(2, 3, 130)
    assert_allclose(steps.row_sums(x), x.sum(-1))
    before = dy.copy()
    expected = x * (dy - (dy * x).sum(-1, keepdims=True))
    assert_allclose(steps.softmax_back(dy, x), expected)
    assert (dy == before).all()
    assert_allclose(extras.sixfold(x[0, 0]), 6 * x[0, 0])
    assert_allclose(extras.sum_in_order(x[0, 0]), x[0, 0].sum())


def test_an_output_that_is_another_name_is_a_copy(steps):
    dy, out = normal(3, 4).T, np.empty((4, 3))
    da, db = steps.add_back(dy, db=out)
    assert db is out and (da == dy).all() and (db == dy).all()
    assert not np.shares_memory(da, dy)
    with pytest.raises(TypeError, match="db is float32, but must be float64"):
        steps.add_back(dy, db=out.astype("f4"))


def test_steps_take_slices_defaults_and_keywords(extras):
    x = normal(2, 16)
    y, slope = extras.mixed(x)
    assert slope is None
    assert_allclose(y, (x[0] / 4) ** 3 + x[1] / 4)
    y, slope = extras.mixed(x, 2, slope=True)
    assert_allclose((y, slope), ((2 * x[0]) ** 3 + 2 * x[1], 12 * x[0] ** 2))


def test_a_steps_result_may_be_sliced(extras):
    assert extras.pick(np.arange(3.0), 2) == 4
    with pytest.raises(ValueError, match=r"has shape \(3,\), and no slice 3"):
        extras.pick(np.arange(3.0), 3)


def test_an_input_that_a_step_would_overwrite_is_copied(extras):
    x = normal(9)
    expected = 3 * x
    assert extras.thrice.explain(x, y=x).copied == ("x",)
    assert extras.thrice(x, y=x) is x
    assert_allclose(x, expected)


def test_a_wrong_call_names_its_step_and_launches_nothing(extras, built):
    x, y = normal(3, 2), np.ones((3, 2))
    with pytest.raises(ValueError) as error:
        extras.after_pairs(x, y)
    first, second = str(error.value).split("\n")
    assert first.startswith("extras.in_pairs: it requires `rows % 2 == 0")
    text = "@run z = in_pairs(y)"
    lines = (built.kernels / "extras.cu").read_text().split("\n")
    place = f"extras.cu:{lines.index(f'/// {text}') + 1}"
    assert second == f"  in step 2 of extras.after_pairs, at {place}: {text}"
    assert (y == 1).all()


def test_an_optional_output_is_made_only_on_request(extras):
    x, slope = normal(5), np.empty(5)
    assert extras.cube(x)[1] is extras.cube(x, slope=False)[1] is None
    assert_allclose(extras.cube(x, slope=True)[1], 3 * x**2)
    assert extras.cube(x, slope=slope)[1] is slope
    assert list(extras.cube.explain(x).outputs) == ["y"]


def test_an_output_may_start_as_a_copy(extras):
    dy, slope = normal(4, 3).T, normal(3, 4)
    before = dy.copy()
    assert_allclose(extras.cube_back(dy, slope), before * slope)
    assert (dy == before).all()
    dy = before.copy()
    assert not extras.cube_back.explain(dy, slope, dx=dy).copied
    assert_allclose(extras.cube_back(dy, slope, dx=dy), before * slope)
    memory = np.arange(6.0)
    extras.cube_back(memory[:5], np.full(5, 2.0), dx=memory[1:])
    assert memory.tolist() == [0, 0, 2, 4, 6, 8]
    with pytest.raises(TypeError, match="dy is float32, but must be float64"):
        extras.cube_back(dy.astype("f4"), slope)


def test_a_pointer_may_be_a_slice(steps, extras):
    qk, qkv = normal(2, 16), normal(3, 7).astype("f4")
    assert_allclose(steps.scores(qk), qk[0] * qk[1] / 4)
    assert steps.scores(np.zeros((2, 0))).shape == (0,)
    assert steps.scores.explain(qk).values == {"n": 16, "q": "qk[0]", "k": "qk[1]"}
    assert_allclose(extras.spread_k(qkv), np.outer([1, 2, 3], qkv[1]), rtol=1e-6)


def test_powers_logarithms_and_rounding(extras):
    assert_allclose(extras.powers(np.zeros(5)), [8, 27, np.exp(5 / 8), 0.2, 5])


def test_explain_has_a_row_for_each_step(steps):
    told = steps.softmax_back.explain(normal(3, 200), normal(3, 200))
    assert told.outputs == {"dx": ((3, 200), "float64")}
    assert told.steps[1][1].steps[0][1].kernel is steps.sum_parts
    rows = repr(told).split("\n")
    assert [row.split("  ")[0] for row in rows[:5]] == [
        f"step {number}" for number in ("1", "2", "2.1", "2.2", "3")
    ]
    assert "product = multiply(dy, y): multiply, grid (3, 1, 1)" in rows[0]


def test_it_is_a_function_like_any_other_but_has_no_launch(steps, built):
    assert str(inspect.signature(steps.row_sums)) == "(x, *, sums=None)"
    assert "The sum of each row" in steps.row_sums.__doc__
    assert pickle.loads(pickle.dumps(steps.row_sums)) is copy.copy(steps.row_sums)
    with cudagen.profile() as timings:
        steps.row_sums(normal(2, 3))
    assert sorted(timings) == ["steps.finish", "steps.sum_parts"]
    for launch in lambda f: f[1, 1], lambda f: f.forall(1):
        with pytest.raises(TypeError, match="no kernel of its own"):
            launch(steps.row_sums)
    _, listing = built.command("inspect", built.output)
    assert "row_sums(x, *, sums=None) -> sums[*rows]" in listing
    assert "@run sums = finish(parts)" in listing


# Plans, against the fake driver


@pytest.fixture
def planned(built, extension, kind):
    """Give the package, whose functions have no plans yet."""
    with cudagen.profile():
        return built.load()


@paths
def test_a_plan_launches_what_the_slow_path_did(planned, cuda, array, monkeypatch):
    def launches(n):
        cuda.launches.clear()
        x, pair = array(3, n, dtype="float64"), array(2, n, dtype="float64")
        planned.steps.softmax_back(x, x)
        planned.steps.scores(pair)
        assert planned.extras.pick(x[0], n - 1).shape == ()
        planned.extras.powers(x[0])
        assert planned.extras.mixed(pair)[1] is None
        assert planned.extras.mixed(pair, 0.5, slope=True)[1].shape == (n,)
        return [each._replace(native=False) for each in cuda.launches]

    with cudagen.profile():
        slow = launches(70)
    launches(5)
    monkeypatch.setattr("cudagen.runtime.dispatch.function.Function.read", None)
    assert launches(70) == slow


@paths
def test_a_plan_refuses_before_its_first_launch(planned, cuda, array):
    even, odd = array(2, 3, dtype="float64"), array(3, 3, dtype="float64")
    for _ in range(2):
        planned.extras.after_pairs(even, array(2, 3, dtype="float64", offset=4096))
    cuda.launches.clear()
    with pytest.raises(ValueError, match=r"in step 2 of extras\.after_pairs"):
        planned.extras.after_pairs(odd, array(3, 3, dtype="float64", offset=4096))
    assert not cuda.launches


@paths
def test_scratch_is_freed_after_its_last_use(planned, kind, array, monkeypatch):
    x, alive, most = array(4, dtype="float64"), weakref.WeakSet(), []
    init = kind.__init__

    def counted(self, *args, **kwargs):
        init(self, *args, **kwargs)
        if self.shape == (4,):
            alive.add(self)
            most.append(len(alive))

    monkeypatch.setattr(kind, "__init__", counted)
    for _ in range(3):
        planned.extras.chain(x)
    assert max(most) == 2


# Corners of a step's arguments


CORNERS = """
/// @call y[n]
/// @threads n
__global__ void bump(int n, float* y) {}

/// @call x[n], count, gain, block -> y[n]
/// @grid 1
/// @block block
__global__ void picky(int count, float gain, const float4* x, float* y) {}

/// @function writes_first
/// @call y[n], x[n], count = 1, gain = 1.0, block = 32 -> z[n]
/// @run bump(y)
/// @run z = picky(x, count, gain, block)

/// @function only_reads
/// @call x[n], count -> z[n]
/// @run z = picky(x, count, 1.0, 32)

/// @call x[n], v -> y[n]
/// @threads n
__global__ void either(int n, bool v, const float* x, float* y) { if (threadIdx.x < n) y[threadIdx.x] = *x; }
/// @call x[n], v -> y[n]
/// @threads n
__global__ void either(int n, int v, const float* x, float* y) {}

/// @function by_truth
/// @call pair[2, n] -> y[n]
/// @run y = either(pair[n > 1], n > 2)

/// @function one_of
/// @call x[n], a[n] = None, b[n] = None -> y[n]
/// @let chosen = a if n > 1 else b
/// @run y = chosen
"""


@pytest.fixture
def corners(build):
    with cudagen.profile():
        return build({"corners.cu": CORNERS}, "--no-cubin").load().corners


@paths
def test_no_step_writes_before_a_later_one_refuses(extension, corners, cuda, array):
    def refusal(change):
        cuda.launches.clear()
        with pytest.raises((ValueError, OverflowError), match="in step 2") as error:
            corners.writes_first(array(4), **good | change)
        assert not cuda.launches
        return str(error.value)

    good = {"x": array(4, offset=4096), "count": 1, "gain": 1.0, "block": 32}
    changes = [{"count": 2**40}, {"gain": 1e300}, {"block": 2048}]
    changes.append({"x": array(4, offset=4100)})
    slow = list(map(refusal, changes))
    corners.writes_first(array(4), **good)
    assert list(map(refusal, changes)) == slow

    other = {"x": array(8, offset=8192), "count": 5, "gain": 2.0, "block": 64}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cudagen.runtime.dispatch.function.Function.read", None)
        corners.writes_first(array(8), **other)


def test_all_steps_must_reach_their_arrays(corners, cuda, array):
    with pytest.raises(ValueError, match="y and x are on different devices"):
        corners.writes_first(array(4), array(4, device=1))
    with pytest.raises(TypeError, match="host"):
        corners.writes_first(array(4), np.zeros(4, "float32"))
    assert not cuda.launches


@paths
def test_a_planned_step_is_named_in_its_error(extension, corners, array):
    corners.only_reads(array(4), 1)
    with pytest.raises(OverflowError, match=r"in step 1 of corners\.only_reads"):
        corners.only_reads(array(4), 2**40)


@paths
def test_a_plan_passes_a_comparison_as_a_bool(extension, corners, cuda, array):
    for n in 4, 4, 2, 2:
        corners.by_truth(array(2, n))
    assert len({each.symbol for each in cuda.launches}) == 1
    assert [each.data[4] for each in cuda.launches] == [1, 1, 0, 0]


def test_a_comparison_may_choose_a_slice(corners):
    with cudagen.emulate():
        assert (corners.by_truth(np.float32([[1, 1], [5, 5]])) == 5).all()


def test_none_cannot_be_copied(corners):
    with cudagen.emulate(), pytest.raises(TypeError, match="y would be a copy of None"):
        corners.one_of(np.zeros(2, "float32"))


# Modules that change


SOURCE = """
/// @call x[n] -> y[n]
/// @threads n
__global__ void next(int n, const int* x, int* y) { if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x] + 1; }

/// @function later
/// @call x[n] -> y[n]
/// @run t = next(x)
/// @run y = next(t)
"""


def test_a_reload_brings_new_steps_and_new_kernels(tree):
    tree.write({"a.cu": SOURCE}).generate("--no-cubin")
    module, x = tree.load().a, np.zeros(3, "int32")
    later = module.later
    with cudagen.emulate():
        assert (later(x) == 2).all()
        changed = SOURCE.replace("+ 1", "+ 10").replace("y = next(t)", "y = t")
        tree.write({"a.cu": changed}).generate("--no-cubin")
        importlib.reload(module)
        assert module.later is later and (later(x) == 10).all()


def test_compile_makes_one_that_pickles(tmp_path, monkeypatch):
    monkeypatch.setenv("CUDAGEN_CACHE_DIR", str(tmp_path))
    with cudagen.emulate():
        later = pickle.loads(pickle.dumps(cudagen.compile(SOURCE, arch="80").later))
        assert (later(np.zeros(3, "int32")) == 2).all()
