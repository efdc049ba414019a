"""A function's result never depends on whether its arrays share memory."""

import random
import struct
from functools import partial
from operator import methodcaller

import numpy as np
import pytest
from support.fake_arrays import FRESH, Interface, address_on, shaped
from support.paths import outcome, paths

import cudagen

COPY = address_on(0, FRESH)


@pytest.fixture
def ops(build):
    return build("overlap").load().shared


@pytest.fixture
def at(kind):
    def at(start, length=8, step=1):
        return kind(shaped([length * step])[::step], offset=4 * start)

    return at


def addresses(cuda, count):
    return struct.unpack_from(f"i{count}Q", cuda.launches[-1].data)[1:]


@pytest.mark.parametrize(
    ("start", "is_copied"), [(0, 0), (1, 1), (8, 1), (15, 1), (16, 0)]
)
def test_what_is_read_is_copied_if_it_overlaps_an_output(
    ops, cuda, at, start, is_copied
):
    ops.reversed(at(100), out=at(200))  # So that there is a plan.
    x, out = at(start), at(8)
    assert ops.reversed(x, out=out) is out
    assert addresses(cuda, 2) == (COPY if is_copied else x.address, out.address)
    assert ops.reversed.explain(x, out=out).copied == ("x",) * is_copied


def test_inplace_spares_the_copy_of_the_very_same_elements_only(ops, cuda, at):
    x = at(0)
    for y, copied in [(x, ()), (at(1), ("y",)), (at(8), ())] * 2:
        ops.add(x, y, out=x)
        assert addresses(cuda, 3) == (
            x.address,
            COPY if copied else y.address,
            x.address,
        )
        assert ops.add.explain(x, y, out=x).copied == copied


def test_a_filled_output_is_never_in_place(ops, at):
    x = at(0)
    assert ops.onto_zeros.explain(x, out=x).copied == ("x",)


def test_arrays_that_are_only_read_may_overlap(ops, at):
    assert not ops.add.explain(at(0), at(1)).copied


def test_two_written_arrays_are_refused_by_name(ops, cuda, at):
    ops.both(at(0), at(8))
    for b in at(0), at(7), cudagen.raw(at(7)):
        with pytest.raises(ValueError, match=r"shared\.both: a and b share memory"):
            ops.both(at(0), b)
    assert len(cuda.launches) == 1


def test_views_that_interleave_do_not_overlap(ops, at):
    k = cudagen.strided(at(0, step=3))
    assert not ops.stepped.explain(at(1, step=3), k).copied
    told = ops.stepped.explain(at(3, step=3), k)
    assert (told.copied, told.values["q_step"]) == (("q",), 1)


def test_a_raw_array_is_copied_unless_it_has_gaps(ops, cuda, kind, at):
    ops.reversed(cudagen.raw(kind("int32")), out=at(7))
    assert addresses(cuda, 1) == (COPY,)
    with pytest.raises(ValueError, match="x shares memory with out, which is written"):
        ops.reversed(cudagen.raw(at(0, step=2)), out=at(14))


def test_arrays_within_a_struct(ops, cuda, at):
    x, y = at(0), at(8)
    for to, source in (y, x.address), (x, COPY):
        ops.held(ops.Ends(from_=x, to=to), 8)
        assert cuda.launches[-1].data[:16] == struct.pack("2Q", source, to.address)
    assert ops.held.explain(ops.Ends(from_=x, to=x), 8).copied == ("ends.from_",)
    with pytest.raises(ValueError, match=r"out and ends\.to share memory"):
        ops.beside(ops.Ends(from_=None, to=x), out=x)


def test_the_driver_copies_for_a_library_that_cudagen_does_not_know(ops, cuda):
    x = Interface()
    x.stream = 5
    ops.reversed(x, out=x)
    copy, out = addresses(cuda, 2)
    assert copy != out == x.address
    assert cuda.calls.index(("copy", copy, x.address, 32, 5)) < cuda.calls.index(
        ("launch", 5)
    )


def test_explain_needs_no_gpu_to_see_it(ops):
    x = np.zeros(9, "float32")
    assert ops.add.explain(x[:-1], x[1:], out=x[1:]).copied == ("x",)


def test_a_launch_passes_what_it_is_given(ops, cuda, at):
    x = at(0)
    ops.both[1, 8](8, x, x)
    assert addresses(cuda, 2) == (x.address, x.address)


def random_calls(at):
    rng = random.Random(0)
    for _ in range(200):
        length = rng.choice([1, 4, 8])
        x, y, out = (at(rng.choice([0, 0, 3, 4, 8, 24]), length) for _ in range(3))
        q = at(rng.randrange(12), length, rng.choice([1, 2, 16]))
        yield methodcaller("add", x, y, out=out)
        yield methodcaller("both", x, y)
        yield methodcaller("stepped", q, out)


@paths
def test_plans_agree_with_the_slow_path(ops, cuda, at, extension):
    calls, planned = list(random_calls(at)), 0
    with cudagen.profile():  # Within a profile, there are no plans.
        expected = [outcome(cuda, partial(call, ops)) for call in calls]
    for call, wanted in zip(calls, expected, strict=True):
        assert outcome(cuda, partial(call, ops)) == wanted
        planned += any(each.native for each in cuda.launches)
    assert planned > 250


@paths
def test_a_plan_copies_what_the_slow_path_copies(ops, cuda, at, extension):
    for length, step in (8, 2), (5, 3), (8, 1), (3, 1), (9, -1):
        x, y = at(64, length, abs(step)), at(200, length)
        x.like = x.like[:: step // abs(step)]
        ops.add(x, y)
        assert addresses(cuda, 2) == (x.address if step == 1 else COPY, y.address)
    assert [each.native for each in cuda.launches] == [False, True, False, True, True]


def test_pointers_that_lack_const_but_are_only_loaded_may_overlap(ops, cuda, at):
    x = at(0)
    for _ in range(2):
        ops.careless(x, x)
        assert addresses(cuda, 2) == (x.address, x.address)
    with pytest.raises(ValueError, match="a and out share memory"):
        ops.careless(x, at(100), out=x)
