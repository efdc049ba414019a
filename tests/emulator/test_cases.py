"""Kernels with typical faults, the same when mended, and right ones that look wrong."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import cudagen


def _reversed_fours(x):
    return x.reshape(-1, 4)[:, ::-1].ravel()


# Each function's inputs, by their shapes, and what it computes from them.
MENDED = {
    "past_the_end": ([(1000,)], lambda x: x + 1),
    "absent_bias": ([(300,)], lambda x: x),
    "narrow_index": ([(3, 300)], np.negative),
    "wide_load": ([(300,)], _reversed_fours),
    "spoils_its_input": ([(300,)], lambda x: 2 * x),
    "ragged_tail": ([(301,)], lambda x: 3 * x),
    "adds_to_nothing": ([(300, 5)], lambda x: x.sum(1)),
    "stale_tile": ([(3, 50)], lambda x: x.max(1)),
    "no_barrier": ([(3, 64)], lambda x: x[:, ::-1]),
    "tile_reused": ([(3, 4, 64)], lambda x: x.sum(1)[:, ::-1]),
    "lost_update": ([(300,)], np.sum),
    "waits_for_ever": ([(3,)], lambda x: x),
    "half_a_gradient": ([(300,)], lambda x: x * np.tanh(x)),
    "half_a_gradient_back": (
        [(300,), (300,)],
        lambda dy, x: dy * (np.tanh(x) + x / np.cosh(x) ** 2),
    ),
    "twins_differ": ([(300,)], lambda x: x),
}
SOUND = {
    "any_negative": ([(300,)], lambda x: 1),
    "last_block_sums": ([(1000,)], np.sum),
    "locked_sum": ([(70,)], np.sum),
    "next_or_zero": ([(20,)], lambda x: np.append(x[1:], 0)),
    "flip_rows": ([(3, 50)], lambda x: x[:, ::-1]),
    "flip_doubled": ([(1000,)], lambda x: 2 * x[::-1]),
    "clipped_log": ([(300,)], lambda x: np.log(np.maximum(x, 1))),
}


def _check(machine, rng, function, shapes, reference):
    inputs = [rng.standard_normal(shape, np.float32) for shape in shapes]
    if function.name == "clipped_log":
        inputs = [abs(inputs[0])]
    assert_allclose(machine.call(function, *inputs), reference(*inputs), 1e-5, 2e-5)


@pytest.mark.parametrize("name", MENDED)
def test_a_mended_kernel_is_right(build, machine, rng, name):
    mended = build("faults", "--no-cubin", "-D", "MENDED=1").load().faults
    _check(machine, rng, getattr(mended, name), *MENDED[name])


def test_the_mended_lookup_is_right(build, machine):
    mended = build("faults", "--no-cubin", "-D", "MENDED=1").load().faults
    ids, table = np.array([2, 0, 3], np.int32), np.array([5, 6, 7], np.float32)
    assert machine.call(mended.last_id, ids, table).tolist() == [7, 5, 0]


@pytest.mark.parametrize("name", SOUND)
def test_a_sound_kernel_is_not_blamed(build, machine, rng, name):
    sound = build("sound", "--no-cubin").load().sound
    _check(machine, rng, getattr(sound, name), *SOUND[name])


@pytest.mark.parametrize(
    ("name", "kind"),
    [
        ("past_the_end", "bounds"),
        ("absent_bias", "bounds"),
        ("spoils_its_input", "const"),
        ("no_barrier", "race"),
        ("tile_reused", "race"),
        ("lost_update", "race"),
        ("waits_for_ever", "hang"),
    ],
)
def test_a_fault_is_found(build, emulated, rng, name, kind):
    function = getattr(build("faults", "--no-cubin").load().faults, name)
    with pytest.raises(cudagen.KernelFault) as caught:
        function(rng.standard_normal(MENDED[name][0][0], np.float32))
    assert caught.value.kind == kind


def test_the_same_call_gives_the_same_bits(build, emulated, rng):
    faults, x = build("faults", "--no-cubin").load().faults, rng.random((9, 5), "f4")
    sums = build("sound", "--no-cubin").load().sound.locked_sum
    for function, values in (faults.adds_to_nothing, x), (sums, x.ravel()):
        assert len({function(values).tobytes() for _ in range(3)}) == 1
