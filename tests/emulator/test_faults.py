"""Each kind of fault is found and named, and a right kernel is never blamed."""

import ctypes
import re

import numpy as np
import pytest

import cudagen

pytestmark = pytest.mark.usefixtures("emulated")


@pytest.fixture(scope="module")
def kernels(build):
    return build("accesses", "--no-cubin", "--debug").load().accesses


def fault_of(launch, *args):
    with pytest.raises(cudagen.KernelFault) as caught:
        launch(*args)
    return caught.value.kind, str(caught.value).splitlines()[0].partition(" ")[2]


def floats(*shape):
    return np.zeros(shape, np.float32)


@pytest.mark.parametrize(
    ("view", "at", "problem"),
    [
        (np.s_[1], 8, "writes y[8], but y has shape (8,)"),
        (np.s_[1], -1, "writes y[-1], but y has shape (8,)"),
        (np.s_[1:3], 19, "writes y[2, 3], but y has shape (2, 8)"),
        (np.s_[1], 2**33, "writes y[8589934592], but y has shape (8,)"),
        (np.s_[1, :0], 0, "writes y[0], but y has shape (0,)"),
    ],
)
def test_a_slice_ends_where_it_does(kernels, view, at, problem):
    whole = floats(4, 8)
    assert fault_of(kernels.write_at[1, 1], whole[view], at) == ("bounds", problem)
    assert not whole.any()


def test_the_gaps_of_a_view_are_outside_it(kernels):
    whole = floats(4, 8)
    kernels.write_at[1, 1](cudagen.strided(whole[:, :2]), 9)
    kind, problem = fault_of(kernels.write_at[1, 1], cudagen.strided(whole[:, :2]), 10)
    assert (kind, whole.sum()) == ("bounds", 1)
    assert problem.startswith("writes between the elements of y")


def test_the_hosts_own_memory_is_out_of_reach(kernels):
    y = floats(4)
    kind, problem = fault_of(kernels.write_at[1, 1], ctypes.c_void_p(y.ctypes.data), 0)
    assert (kind, y.any()) == ("bounds", False)
    assert "wild pointer" in problem
    null = "bounds", "writes through a null pointer"
    assert fault_of(kernels.write_at[1, 1], None, 3) == null


def test_a_pointer_from_an_earlier_launch_hits_no_other_array(kernels):
    kernels.keeps[1, 1](floats(1))
    assert fault_of(kernels.uses_kept[1, 1], floats(1))[0] == "bounds"


@pytest.mark.parametrize(
    ("at", "problem"),
    [
        (158, "reads byte 32 of the shared tile, which has 32 bytes"),
        (149, "reads byte -4 of the shared tile, which has 32 bytes"),
        (354, "reads byte 16 of the dynamic shared memory, which has 16 bytes"),
    ],
)
def test_each_shared_variable_has_its_own_bounds(kernels, at, problem):
    kernels.shared_at[1, 1, 16](157, floats(1))
    assert fault_of(kernels.shared_at[1, 1, 16], at, floats(1)) == ("bounds", problem)


def test_local_memory_has_bounds(kernels):
    y = floats(1)
    kernels.local_at[1, 1](3, y)
    assert y == 4
    assert fault_of(kernels.local_at[1, 1], 4, y)[0] == "bounds"


def test_a_write_through_a_const_pointer(kernels):
    x = floats(1)
    problem = "writes x[0], but x is read-only"
    assert fault_of(kernels.casts_const_away[1, 1], x) == ("const", problem)
    assert not x.any()


def test_a_trap(kernels):
    assert fault_of(kernels.traps[1, 1]) == ("trap", "traps")


@pytest.mark.parametrize(
    ("name", "grid", "block"),
    [
        ("within_a_warp", 1, 32),
        ("across_warps", 1, 64),
        ("across_blocks", 2, 64),
        ("other_values", 1, 2),
        ("other_values", 2, 1),
        ("neighbouring_bytes", 1, 64),
        ("missing_fence", 2, 32),
        ("reset_beside_atomics", 2, 64),
        ("missing_wait", 2, 64),
    ],
)
def test_a_race_is_found_and_its_cure_passes(kernels, name, grid, block):
    launch = getattr(kernels, name)[grid, block]
    launch(False, np.zeros(2048, np.int32))
    assert fault_of(launch, True, np.zeros(2048, np.int32))[0] == "race"
    with cudagen.emulate(allow=["race"]):
        getattr(kernels, name)[grid, block](True, np.zeros(2048, np.int32))


def test_a_race_names_both_lines_and_threads(kernels):
    with pytest.raises(cudagen.KernelFault) as caught:
        kernels.across_warps[1, 64](True, np.zeros(64, np.int32))
    _, read, reader, write, writer = str(caught.value).splitlines()
    assert re.search(r"accesses.cu:\d+:  y.threadIdx.x. = tile", read)
    assert re.search(r"accesses.cu:\d+:  tile.threadIdx.x. = threadIdx.x;", write)
    assert reader.startswith("  thread (0, 0, 0) of block (0, 0, 0) reads")
    assert writer.startswith("  thread (32, 0, 0) of block (0, 0, 0) writes")


def test_a_race_between_blocks_that_never_run_together(kernels):
    y = np.zeros(1, np.int32)
    assert fault_of(kernels.far_apart[400, 256], 100_000, y)[0] == "race"


def test_a_load_before_a_compare_and_swap_is_no_race(kernels):
    y = np.zeros(1, np.int32)
    kernels.compare_and_swap[3, 32](y)
    assert y == sum(range(96))


def test_volatile_accesses_are_no_race(kernels):
    y = np.zeros(1, np.int32)
    kernels.volatile_warp_sum[1, 64](y)
    assert y == sum(range(64))


@pytest.mark.parametrize(
    ("name", "problem"),
    [
        ("absent_lane", "for lane 16 of its warp"),
        ("two_barriers", "waits at a barrier"),
        ("spins_and_counts", "spins"),
        ("spins_around_a_barrier", "spins"),
    ],
)
def test_a_hang(kernels, name, problem):
    kind, said = fault_of(getattr(kernels, name)[2, 64], np.zeros(128, np.int32))
    assert kind == "hang"
    assert problem in said


def test_a_long_loop_is_no_hang(kernels):
    y, state = np.zeros(1, np.uint32), 1
    kernels.long_but_ends[1, 1](20_000, y)
    for _ in range(20_000):
        state = (state * 5 + (state >> 7)) % 2**32
    assert y == state
