"""Whole programs give the right results on the emulator, and the same on a GPU."""

import math
from ctypes import CDLL, c_double, c_int, create_string_buffer
from itertools import product
from math import inf, nan

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cudagen


@pytest.fixture
def programs(build, machine, request):
    if machine.cupy:
        request.getfixturevalue("hopper")
    return build("programs", "--no-cubin", arch="90").load()


@pytest.fixture
def integers(rng):
    return lambda *shape: rng.integers(-1000, 1000, shape, dtype=np.int32)


def test_cub_sorts_scans_and_counts(programs, machine, integers):
    x = integers(3, 512)
    radix, merged, scanned, counts = machine.call(programs.collectives.cub_blocks, x)
    assert_array_equal(radix, np.sort(x))
    assert_array_equal(merged, np.sort(x))
    assert_array_equal(scanned, x.cumsum(1))
    assert_array_equal(counts, [np.bincount(row & 15) for row in x])


def test_cub_reduces_blocks_and_parts_of_warps(programs, machine, integers):
    x = integers(5, 96)
    total, raked, eights, sevens, prefix = machine.call(
        programs.collectives.cub_sums, x
    )
    warps = x.reshape(5, 3, 32)
    assert_array_equal(total, x.sum(1))
    assert_array_equal(raked, x[:, :70].sum(1))
    assert_array_equal(eights, x.reshape(5, 12, 8).sum(2))
    assert_array_equal(sevens, warps[..., :7].sum(2))
    assert_array_equal(prefix, (warps.cumsum(2) - warps).reshape(5, 96))


def test_cooperative_groups(programs, machine, integers):
    x = integers(2, 128)
    sixteens, before, halves = machine.call(programs.collectives.groups, x)
    assert_array_equal(sixteens.ravel(), x.reshape(-1, 16).sum(1).repeat(16))
    assert_array_equal(halves.ravel(), x.reshape(-1, 64).max(1).repeat(64))
    warps = x.reshape(-1, 32)
    odd, even = ((warps * (warps % 2 == rest)).cumsum(1) for rest in (1, 0))
    assert_array_equal(before.reshape(-1, 32), np.where(warps % 2, odd, even) - warps)


def test_a_grid_synchronises(programs, machine, integers):
    x = right = integers(1001)
    for _ in range(5):
        right = right + np.roll(right, -1)
    assert_array_equal(machine.call(programs.collectives.grid_turns, x), right)


def test_named_barriers(programs, machine, integers):
    x = integers(9, 32)
    assert_array_equal(machine.call(programs.collectives.handed_over, x), x[:, ::-1])


def test_blocks_wait_for_one_another(programs, machine, integers):
    x = integers(70)
    assert_array_equal(machine.call(programs.collectives.chained, x), x.cumsum())


def test_tensor_cores(programs, machine, integers):
    a, b = (integers(*shape).astype("f2") // 100 for shape in [(48, 32), (32, 16)])
    c = machine.call(programs.collectives.tensor_cores, a, b)
    assert_array_equal(c, 2 * (a.astype("f4") @ b + 1))


def test_asynchronous_copies(programs, machine, integers):
    x = integers(5, 128)
    assert_array_equal(machine.call(programs.collectives.copies, x), [x[:, ::-1]] * 3)


@pytest.mark.parametrize("cols", [4, 1200, 2048])
def test_bulk_copies(programs, machine, integers, cols):
    x = integers(5, cols)
    y = machine.call(programs.collectives.bulk_copies, x, True)
    assert_array_equal(y, x[:, ::-1])


def test_a_faulty_bulk_copy_shows(build, emulated, toolkit, integers):
    if toolkit.version < (13, 0):
        pytest.skip("an older libcu++ may not copy in bulk")
    copies = build("programs", "--no-cubin", arch="90").load().collectives.bulk_copies
    assert (copies(integers(2, 8), False) == 0x7B7B7B7B).all()  # It never waited.
    for cols, problem in (6, "24 bytes in bulk"), (2052, "tile.*8192 bytes"):
        with pytest.raises(cudagen.KernelFault, match=problem):
            copies(integers(1, cols), True)


def test_clusters_share_their_memory(programs, machine, integers):
    x = integers(12, 64)
    y, sums = machine.call(programs.collectives.clusters, x)
    assert_array_equal(y.reshape(3, 4, 64), np.roll(x.reshape(3, 4, 64), -1, axis=1))
    assert_array_equal(sums, x.reshape(3, -1).sum(1))


def test_recursion_pointers_to_functions_and_structs_by_value(programs, machine, rng):
    x = rng.integers(0, 10, 100, dtype=np.int32)
    called, areas, passed = machine.call(programs.language.calls, x)
    fibonacci = np.array([0, 1, 1, 2, 3, 5, 8, 13, 21, 34])
    assert_array_equal(called, np.choose(np.arange(100) % 3, [fibonacci[x], 2 * x, -x]))
    assert_array_equal(areas, x * x // (1 + x % 2))
    assert_array_equal(passed, x / 2 + x % 5 + 8)


def test_every_kind_of_memory_and_variables(programs, machine):
    module, x, t = programs.language, np.arange(64, dtype="f4") / 2, np.arange(64)
    for weights in [1, 10, 100], [3, 2, 1]:
        right = np.choose(t % 4, [x, 2 * x[::-1] + 1000, t, np.array(weights)[t % 3]])
        assert module.weights.get() == weights
        assert_array_equal(machine.call(module.spaces, x), right)
        module.weights.set([3, 2, 1])
    assert module.launches.get() == 7
    target = machine.array(np.zeros(64, "f4"))
    module.target.set(target)
    machine.call(module.spaces, x)
    assert_array_equal(machine.values(target), t)


def test_printf(programs, machine, capfd):
    programs.language.prints[1, 2](-3, 1234.5678)
    if machine.cupy:
        machine.cupy.cuda.Device().synchronize()
        CDLL(None).fflush(None)
    line = "-3|    7|ff  |-1099511627776|q|one|cu|1234.568|1234.57|1.234568e+03|100%\n"
    assert capfd.readouterr().out == 2 * line


@pytest.mark.parametrize(
    ("name", "c_type", "kinds", "values"),
    [
        ("int", c_int, "duoX", [0, 15, -3]),
        ("double", c_double, "fEgaA", [-0.0, 1.2345, 1.5, 5e-324, inf, -nan]),
    ],
)
def test_printf_formats_as_c_does(emulated, capsys, name, c_type, kinds, values):
    flags = "", "#", "+", " ", "-", "0", "#0", "+0"
    shapes = product(flags, ("", "12"), ("", ".0", ".4"), kinds)
    specs = ["%" + "".join(each) for each in shapes]
    calls = " ".join(f'printf("{spec}|", v);' for spec in specs)
    source = f'__global__ void k({name} v) {{ {calls} printf("%.*f", -1, 1.5); }}'
    kernel, text = cudagen.compile(source).k, create_string_buffer(64)
    for value in values:
        kernel[1, 1](value)
        expected = ""
        for spec in specs:
            CDLL(None).snprintf(text, len(text), spec.encode(), c_type(value))
            expected += f"{text.value.decode()}|"
        assert capsys.readouterr().out == f"{expected}1.500000"


def test_a_failed_assert_is_a_trap(build, emulated):
    asserts = build("programs", "--no-cubin", arch="90").load().language.asserts
    asserts[1, 8](8)
    with pytest.raises(
        cudagen.KernelFault, match=r"assert\(threadIdx.x < n\)"
    ) as caught:
        asserts[1, 8](5)
    assert caught.value.kind == "trap"
    assert "thread (5, 0, 0)" in str(caught.value)


def test_integers_of_128_bits(programs, machine, rng):
    x = rng.integers(0, 2**64, 40, dtype=np.uint64)
    y = machine.call(programs.language.wide_integers, x).tolist()
    assert [low + (high << 64) for low, high in y] == [
        n * n // 1000003 + n for n in x.tolist()
    ]


def test_narrow_floats(programs, machine, rng):
    x = (rng.standard_normal(300) * 20).astype("f4")

    def rounded(values, dtype):
        return values.astype(dtype).astype("f8")

    right = [
        rounded(rounded(x, "f2") * 3 + 1, "f2"),
        rounded(rounded(x, ml_dtypes.bfloat16) * 3, ml_dtypes.bfloat16),
        rounded(x, ml_dtypes.float8_e4m3fn),
        rounded(x, ml_dtypes.float8_e5m2),
    ]
    assert_array_equal(machine.call(programs.language.narrow_floats, x), right)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_math_library(programs, machine, rng, dtype):
    x = (rng.uniform(-1, 1, 500) * 12).astype(dtype)
    a, size = x.astype("f8"), abs(x.astype("f8"))
    right = [np.exp(a), np.exp2(a), np.expm1(a), np.log(size), np.log2(size)]
    right += np.log1p(size), np.sin((x * 1000).astype("f8")), np.cos(a), np.tan(a)
    right += np.tanh(a), np.sinh(a), np.arctan(a), np.arctan2(a, 0.5), np.arcsin(a / 16)
    right += np.sqrt(size), size**-0.5, np.cbrt(a), size**a, np.hypot(a, 3)
    right += np.fmod(a, 0.75), np.rint(a), list(map(math.erf, a))
    right += list(map(math.gamma, size)), 1 / a
    y = machine.call(programs.language.library, x)
    assert_allclose(y, right, rtol=10 * np.finfo(dtype).eps)
