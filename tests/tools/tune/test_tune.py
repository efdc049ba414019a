"""`cudagen.tune`, with kernels that really run, but in the emulator."""

import ctypes
import json
import os
import signal
import threading

import numpy as np
import psutil
import pytest

import cudagen
from cudagen.runtime.backends.cuda.backend import CUDA
from cudagen.tools import origin
from cudagen.tools.tune import candidates, comparison, race
from cudagen.tools.tune.report import Progress

INSTANCE = "twice<float, 0>"
SETTINGS = f"""
[tool.cudagen]
compiler = "nvrtc"
[tool.cudagen.files."ops.cu"]
instantiate = ["{INSTANCE}"]
"""


@pytest.fixture
def ops(host, host_build):
    return cudagen.compile(host_build.source, instantiate=INSTANCE)


def workers():
    children = psutil.Process().children()
    return [each for each in children if "tune.worker" in " ".join(each.cmdline())]


def test_a_package_gets_the_winner_and_every_bad_candidate_is_listed(
    host, host_build, tree, resident
):
    tree.write({"ops.cu": host_build.source, "pyproject.toml": SETTINGS}).generate()
    ops, x = tree.load().ops, resident(range(640))
    twice, functions = ops.twice, ops.FUNCTIONS
    report = cudagen.tune(twice, x, timeout=1)

    assert (report.best, report.default) == (
        {"WAY": 1, "BLOCK": 32},
        {"WAY": 0, "BLOCK": 8},
    )
    said = {tuple(each.values.values()): each.problem for each in report.candidates}
    assert len(said) == 24 and said[0, 8] is said[0, 32] is None
    assert "does not compile" in said[2, 32] and "not this way" in said[2, 32]
    assert said[3, 32] == "faults: CUDA_ERROR_LAUNCH_FAILED"
    assert said[4, 32] == "hangs: it did not end within 1 s"
    assert (
        said[5, 32]
        == "is wrong: y differs in 1 of 640 numbers; number 0 is -10, but should be 0"
    )
    # Each is blamed for its own fault, though the one before it spoilt the input.
    assert said[6, 32] == "is wrong: it writes outside y"
    assert (
        said[7, 32]
        == "is wrong: y differs in 1 of 640 numbers; number 9 is nan, but should be 18"
    )
    assert "does not launch" in said[0, 2048] and "1024" in said[0, 2048]
    assert said[1, 8] == "is not allowed: it requires `BLOCK == 32 or WAY == 0`"
    assert repr(report).splitlines()[:3] == [
        "ops.twice on Fake GPU, n=640",
        "  WAY  BLOCK       us",
        "    1     32  10000.0  best",
    ]
    assert "8.00 times as fast" in report.verdict
    assert x.like.tolist() == list(range(640)) and not host.launches and not workers()

    assert report.path == tree.kernels / "ops.tuned.json"
    assert report.path.read_text().splitlines()[1] == (
        '  {"kernel": "twice<float, WAY>", "gpu": "Fake GPU", "dtypes": {"x": "float32"},'
        ' "sizes": {"n": 640}, "best": {"WAY": 1, "BLOCK": 32}},'
    )
    y = resident([0] * 640)
    twice(x, y=y)
    assert (host.launches[-1].grid[0], y.like[-1]) == (10, 1278)
    assert (len(twice.members), functions) == (1, ops.FUNCTIONS)
    assert tree.run("--check").status == 0
    assert tree.load().ops.twice.explain(x).kernel.name == "twice<float, 1>"


def test_written_inputs_structs_and_variables_are_copied(ops, host_build, resident):
    x, by = resident(range(128)), resident([1] * 128)
    ops.gain.set(3)

    def reference(x, shift):
        assert x.like[5] == 5
        x.like[:] = 3 * x.like + 1.5
        return x.like.sum(dtype="float32")

    shift = ops.Shift(by=by, more=0.5)
    report = cudagen.tune(ops.in_place, x, shift, reference=reference)
    assert report.best == {"BLOCK": 64} and x.like[5] == 5 and ops.gain.get() == 3
    assert ops.in_place.explain(x, shift).values == {"n": 128, "BLOCK": 64}
    assert cudagen.compile(host_build.source, instantiate=INSTANCE) is ops
    # A build with other instances finds the same record, as another process would.
    again = cudagen.compile(host_build.source)
    assert again.in_place.explain(x, shift).block[0] == 64


def test_a_standalone_packages_structs_and_variables_are_copied(
    host, host_build, tree, resident
):
    tree.write({"ops.cu": host_build.source, "pyproject.toml": SETTINGS})
    tree.generate("--standalone")
    ops, x, by = tree.load().ops, resident(range(128)), resident([1] * 128)
    ops.gain.set(3)
    shift, total = ops.Shift(by=by, more=0.5), (3 * x.like + 1.5).sum()
    assert cudagen.tune(ops.in_place, x, shift, reference=total).best == {"BLOCK": 64}
    assert ops.in_place.explain(x, shift).block[0] == 64
    assert len(host.loads) == 2  # the package's own code, before and after


def test_a_standalone_package_of_another_release_is_refused(tree, here):
    tree.write({"ops.cu": "__global__ void k() {}"}).generate("--standalone")
    errors = tree.output / "cudagen/errors.py"
    errors.write_text(errors.read_text() + "# Another release had this line.\n")
    package = tree.load()
    refusal = "runtime of another release of cudagen. Run cudagen to regenerate it"
    with pytest.raises(ValueError, match=refusal):
        cudagen.tune(package.ops.k)
    with pytest.raises(ValueError, match=refusal):
        cudagen.watch(package)
    tree.generate("--standalone")
    with pytest.raises(TypeError, match="has nothing to tune"):
        cudagen.tune(tree.load().ops.k)
    cudagen.watch(tree.load()).stop()


def test_scratch_is_poisoned_and_what_a_backward_takes_is_compared(ops, resident):
    report = cudagen.tune(ops.square, resident(range(1, 65)))
    said = {each.values["way"]: each.problem for each in report.candidates}
    assert said[0] is None and said[1].startswith("is wrong: slope differs in 64")
    assert said[2].startswith("is wrong: y differs in 64")


def test_a_call_that_shows_no_result_cannot_be_tuned_on(ops, resident):
    with pytest.raises(ValueError, match="changes no array, or gives only NaN"):
        cudagen.tune(ops.nearly, resident([np.nan] * 8))


def test_tolerances_and_references(ops, resident):
    x = resident(np.linspace(1, 2, 128))
    strict = cudagen.tune(ops.nearly, x)
    assert strict.best == {"BLOCK": 4} and "128 of 128" in strict.candidates[1].problem
    assert cudagen.tune(ops.nearly, x, atol=0.011).best == {"BLOCK": 64}
    assert len(json.loads(strict.path.read_text())) == 1 + 1
    report = cudagen.tune(ops.nearly, x, reference=x.like.astype("float64") + 0.01)
    assert report.best == {"BLOCK": 64} and "default is wrong" in report.verdict
    with pytest.raises(ValueError, match=r"(?s)is wrong.*No candidate is right"):
        cudagen.tune(ops.nearly, x, reference=-x.like)


@pytest.mark.parametrize("mask", [-1e4, -1e9, -3e38])
def test_masks_do_not_widen_the_comparisons_tolerance(host, mask):
    got, wanted = (np.float32([mask] * 15 + [1, 1e-7]) for _ in range(2))
    kernels = cudagen.compile(comparison.SOURCE)
    compared = comparison.Comparison(
        kernels, *map(CUDA.read, (got, wanted)), None, None
    )
    got[16] = 1.1e-7  # This is within atol, but not within rtol.
    assert compared.difference() is None
    got[15] = 1.01
    assert compared.difference().startswith("differs in 1 of 17 numbers; number 15")


@pytest.mark.parametrize(
    "dtype", ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "int8", "uint16"]
)
def test_the_comparison_reads_every_value_of_a_narrow_dtype(host, dtype):
    size = np.dtype(dtype).itemsize
    got = np.arange(256**size).astype(f"u{size}").view(dtype)
    with np.errstate(invalid="ignore"):
        wanted = got.astype("float64")
    arrays = (CUDA.read(each) for each in (got, wanted))
    kernels = cudagen.compile(comparison.SOURCE)
    compared = comparison.Comparison(kernels, *arrays, 0, 0)
    assert compared.difference() is None
    wanted[3] = np.inf
    assert compared.difference().startswith(
        f"differs in 1 of {got.size} numbers; number 3"
    )


def test_an_interrupt_leaves_no_process_and_no_file(
    ops, resident, monkeypatch, request
):
    # A shell's background job starts with SIGINT ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, before))
    x, check = resident(range(640)), race.Race.check

    def interrupted(self):
        threading.Timer(0.3, os.kill, [os.getpid(), signal.SIGINT]).start()
        check(self)  # One of these hangs.

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(race.Race, "check", interrupted)
        patch.setattr(
            candidates, "combinations", lambda *_: [({"WAY": 4, "BLOCK": 32}, "")]
        )
        cudagen.tune(ops.twice, x)
    assert not workers()

    found = origin.origin_of(ops.__cudagen_module__)
    monkeypatch.setattr(found, "rebuild", lambda: signal.raise_signal(signal.SIGINT))
    with pytest.raises(KeyboardInterrupt):
        found.record(origin.records.Record("nearly", "Fake GPU", {}, {}, {}))
    assert list(found.tuned_file.parent.iterdir()) == []


class Scripted:
    """A bench on which each candidate cycles through a list of times, in µs."""

    def __init__(self, *times):
        self.times, self.order = times, []

    def prepare(self):
        pass

    def time(self, number):
        self.order.append(number)
        return (
            self.times[number][self.order.count(number) % len(self.times[number])] / 1e6
        )


def raced(*times):
    bench = Scripted(*times)
    result = race.Race(bench, len(times), Progress(""))
    result.run()
    return result, bench.order


def test_candidates_take_turns_and_losers_leave_early(monkeypatch):
    monkeypatch.setattr(race, "_WARM_UP_SECONDS", 0)
    result, order = raced([500], [100], [250], [115], [101])
    assert order[:9] == [0, 1, 2, 3, 4, 4, 3, 1, 0]
    assert list(map(order.count, range(5))) == [30, 30, 1, 3, 30]
    assert result.fastest() == 1 and not result.is_within_noise(1)
    assert raced([100], [99])[0].is_within_noise(1)
    assert raced([90, 100, 110], [93])[0].is_within_noise(1)


def test_a_large_space_needs_a_budget(host, resident):
    values = tuple(range(1, 101))
    ops = cudagen.compile(f"""
        /// @call x[n] -> y[n]
        /// @tune BLOCK in {values}, A in {values}, B in {values}
        /// @require A == 1 or A < B
        /// @grid cdiv(n, BLOCK)
        /// @block BLOCK
        __global__ void nearly(int n, const float* x, float* y) {{
          int i = blockIdx.x * blockDim.x + threadIdx.x;
          if (i < n) y[i] = x[i];
        }}""")
    x = resident(range(100))
    with pytest.raises(
        ValueError, match=r"1,000,000 combinations.*limit is 1,000.*budget="
    ):
        cudagen.tune(ops.nearly, x)
    report = cudagen.tune(ops.nearly, x, budget=5, atol=1)
    assert sum(each.problem is None for each in report.candidates) == 1 + 5


def test_what_cannot_be_tuned_is_refused_at_once(ops, host_build, resident, tree):
    x = resident(range(8))
    bare = cudagen.compile(
        "__global__ void k() {}\ntemplate <int N> __global__ void t() {}"
    )
    for kind, message, call in [
        (TypeError, "takes a kernel with a contract but got a type", (int,)),
        (TypeError, "compiled.k has nothing to tune", (bare.k,)),
        (TypeError, "no instance. List one", (bare.t,)),
        (TypeError, "is one member.*Tune its family", (ops.twice.members[0], x)),
        (TypeError, "is missing x", (ops.twice,)),
        (ValueError, "launches nothing", (ops.nearly, resident([]))),
        (
            TypeError,
            "cannot copy a c_void_p",
            (ops.in_place, x, ops.Shift(by=ctypes.c_void_p(8), more=0)),
        ),
    ]:
        with pytest.raises(kind, match=message):
            cudagen.tune(*call)
    for kind, message, options in [
        (ValueError, "budget must be positive", {"budget": 0}),
        (TypeError, "rtol takes a number", {"rtol": "1"}),
        (
            ValueError,
            r"shape \(3,\), but y is float32 of shape \(8,\)",
            {"reference": x.like[:3]},
        ),
        (ValueError, "must give y, but gave 2", {"reference": (x, x)}),
        (TypeError, "must be an array, but is None", {"reference": lambda x: None}),
    ]:
        with pytest.raises(kind, match=message):
            cudagen.tune(ops.nearly, x, **options)
    tree.write({"ops.cu": host_build.source, "pyproject.toml": SETTINGS}).generate()
    shipped = tree.load().ops
    tree.kernels.rename(tree.root / "elsewhere")
    with pytest.raises(ValueError, match="without its sources and a compiler"):
        cudagen.tune(shipped.nearly, x)
