"""The arguments of `cudagen.verify`, and its report."""

import numpy as np
import pytest

import cudagen


def scaled(x, weight, bias):
    return x * weight + bias


@pytest.mark.parametrize(
    ("name", "reference"),
    [
        ("scale", scaled),
        ("scale", lambda weight, x: x * weight),  # by name, and with no bias
        ("scale", lambda a, b: a * b),  # by position
        ("scale", np.multiply),
        ("sum", np.sum),
        ("extremes", lambda x: (x.min(), x.max())),
        ("extremes", lambda x: {"high": x.max()}),
        ("bump", lambda x, by: x + by),
        ("bump", lambda x, by: x.__iadd__(by) is None or None),  # in place
    ],
)
def test_a_right_reference_passes(plain, name, reference):
    assert cudagen.verify(getattr(plain, name), reference=reference).calls > 15


@pytest.mark.parametrize(
    ("name", "reference", "problem"),
    [
        ("scale", lambda x, weight, bias: x * weight, "when .* bias is 0.25"),
        ("scale", lambda x, weight: x * weight * 1.001, r"gives y\[0, 0\] = "),
        ("scale", lambda x, weight: (x * weight).T, "the reference gives"),
        ("sum", lambda x: x[:32].sum(), r"x has shape \(33,\)"),
        ("extremes", lambda x: (x.min(), x.max() + 1), "gives high = "),
        ("bump", lambda x, by: x, r"gives x\[0\] = "),
    ],
)
def test_a_wrong_reference_is_a_mismatch(plain, name, reference, problem):
    with pytest.raises(cudagen.KernelFault, match=problem) as caught:
        cudagen.verify(getattr(plain, name), reference=reference)
    assert caught.value.kind == "mismatch"


def test_tolerances_can_be_widened_and_narrowed(plain, fault_of):
    assert cudagen.verify(plain.scale, lambda x, w: x * w * 1.001, rtol=0.01).calls
    assert cudagen.verify(plain.bump, lambda x, by: x + by + 0.1, atol=0.2).calls
    fault = fault_of(plain.scale, lambda x, w: x * w * 1.00001, rtol=0, atol=0)
    assert "rtol=0, atol=0)" in str(fault)


@pytest.mark.parametrize("mask", [-1e4, -1e9, -3e38])
def test_masks_do_not_widen_the_tolerance(plain, fault_of, mask):
    x, weight = np.float32([[mask] * 15 + [1]]), np.ones(16, "float32")
    assert cudagen.verify(plain.scale, x, weight, reference=lambda x, w: x).calls
    fault = fault_of(plain.scale, x, weight, reference=lambda x, w: x + 0.01)
    assert fault.kind == "mismatch"


def test_a_reference_is_told_the_dtype(built):
    convert = built("verified", True).load().hidden.convert
    assert cudagen.verify(convert, lambda x, dtype: x.astype(dtype)).calls > 30


def test_a_reference_gets_records_and_structs(built):
    mended = built("verified", True).load().hidden

    def counted(particles):
        particles["count"] += 1 + np.arange(len(particles), dtype="int32")

    cudagen.verify(mended.records, counted)
    cudagen.verify(mended.whole_struct, lambda x, affine: affine.gain * x + affine.bias)
    with pytest.raises(cudagen.KernelFault, match=r"particles.count\[0\]"):
        cudagen.verify(mended.records, lambda particles: particles)


def test_a_reference_that_is_never_asked_is_no_pass(plain):
    def never(x):
        raise RuntimeError("broken")

    with pytest.raises(RuntimeError, match="broken"):
        cudagen.verify(plain.sum, never)
    with pytest.raises(TypeError, match="must return up to 1 array, for total"):
        cudagen.verify(plain.sum, lambda x: None)


def test_inputs_make_what_bounds_cannot_describe(plain, fault_of):
    assert "If places must be distinct" in str(fault_of(plain.permute))

    def inputs(rng, n):
        return {"places": rng.permutation(n)}

    report = cudagen.verify(
        plain.permute, lambda x, places: x[places.argsort()], inputs=inputs
    )
    assert report.calls > 15


def test_a_race_can_be_allowed(plain, fault_of):
    assert fault_of(plain.pick_any).kind == "race"
    assert cudagen.verify(plain.pick_any, allow=["race"]).calls > 15
    with cudagen.emulate(allow=["race"]):
        assert cudagen.verify(plain.pick_any).calls > 15


def test_a_seed_chooses_the_run(plain):
    def seen(seed):
        arrays = []
        cudagen.verify(plain.sum, lambda x: arrays.append(x) or x.sum(), seed=seed)
        return np.concatenate(arrays).tobytes()

    assert seen(1) == seen(1) != seen(2)


def test_the_sizes_lie_on_both_sides_of_a_warp_and_a_block(plain):
    shapes = set()

    def noting(x, weight, bias):
        shapes.add(x.shape)
        return scaled(x, weight, bias)

    cudagen.verify(plain.scale, noting)
    for lengths in zip(*shapes, strict=True):
        assert {0, 1, 2, 31, 32, 33, 255, 256, 257} <= set(lengths)


def test_one_call_is_checked_on_copies(plain, hidden, fault_of):
    x = np.ones(5, "float32")
    report = cudagen.verify(plain.bump, x, by=2, reference=lambda x, by: x + by)
    assert report.calls == 1 and (x == 1).all()
    assert repr(report) == "plain.bump: 1 call, 100% of instructions"
    assert cudagen.verify(hidden.rare_size, x).coverage < 1
    assert fault_of(hidden.by_fields, x).sizes == {"n": 5}


def test_variables_are_read_and_left_alone(built):
    plain = built("verified").load().plain
    with pytest.raises(ValueError, match="divisor is not set"):
        cudagen.verify(plain.by_setting)
    with cudagen.emulate():
        plain.divisor.set(3), plain.launches.set(7)
        assert cudagen.verify(plain.by_setting).calls
        assert cudagen.verify(plain.stateful, lambda x: 8 * x).calls
        assert plain.launches.get() == 7


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("impossible", "no call was found that meets its @require lines"),
        ("allocates", r"malloc cannot be emulated; give verify\(\) a call on a GPU"),
        ("shapeless", "its contract gives table no shape"),
    ],
)
def test_no_call_is_no_pass(plain, name, why):
    with pytest.raises(ValueError, match=f"plain.{name}: .*{why}"):
        cudagen.verify(getattr(plain, name))


X = np.ones(3, "float32")


@pytest.mark.parametrize(
    ("args", "options", "error", "message"),
    [
        ((), {"reference": 3}, TypeError, "reference takes a function"),
        ((), {"inputs": {"x": X}}, TypeError, "inputs takes a function"),
        ((), {"inputs": lambda rng: X}, TypeError, "must return a dict"),
        ((), {"inputs": lambda rng: {"z": X}}, TypeError, "has no parameter z"),
        ((), {"inputs": lambda rng, m: {}}, TypeError, "takes m, .* sizes are n"),
        ((), {"inputs": lambda rng: [][0]}, ValueError, "inputs raised IndexError"),
        ((), {"rtol": -1}, ValueError, "rtol must be 0 or more"),
        ((), {"atol": "1"}, TypeError, "atol takes a number"),
        ((), {"seed": 0.5}, TypeError, "seed takes an integer"),
        ((), {"allow": ["bounds"]}, ValueError, "race"),
        ((), {"referense": np.sum}, TypeError, "referense.*reference"),
        ((X,), {"inputs": dict}, TypeError, "not both"),
        ((X.astype("int32"),), {}, TypeError, "int32"),
        ((X[None],), {}, ValueError, r"shape \(1, 3\)"),
        ((X[:0],), {}, ValueError, "launches nothing"),
    ],
)
def test_bad_arguments_are_refused(plain, args, options, error, message):
    with pytest.raises(error, match=message):
        cudagen.verify(plain.sum, *args, **options)


def test_only_a_function_can_be_verified(plain):
    with pytest.raises(TypeError, match=r"plain\.bare has no contract"):
        cudagen.verify(plain.bare)
    with pytest.raises(TypeError, match="takes a kernel with a contract"):
        cudagen.verify(np.sum)


def test_a_module_from_compile_can_be_verified(here, fault_of):
    module = cudagen.compile(
        """
        /// @call x[n]
        /// @threads n
        __global__ void clear(float* x) { x[threadIdx.x] = 0; }
        """,
        arch="80",
    )
    assert str(fault_of(module.clear)).partition("\n")[0].endswith("has shape (1,)")
