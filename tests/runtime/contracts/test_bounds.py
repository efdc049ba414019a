"""A plain launch of a kernel that has a contract is checked for size."""

import ctypes

import pytest
from support.fake_arrays import Interface, shaped
from support.fake_driver import CONTEXT
from support.paths import paths

import cudagen


@paths
def test_every_form_refuses_an_array_that_is_too_short(case, cuda, array, extension):
    saxpy, x, y = case.ops.saxpy, array(8), array(2, 4)
    cuda.contexts.append(CONTEXT)
    for launch in saxpy.configure(1, 32), saxpy.forall(9, stream=1), saxpy.pack:
        for n in 8, 3, 0, -1:
            launch(n, 2.0, x, y)
        with pytest.raises(ValueError) as error:
            launch(9, 2.0, x, y)
        assert str(error.value).startswith(
            "ops.saxpy: x has 8 elements, but x[*n] needs 9; n is 9"
        )
        with pytest.raises(ValueError, match="y has 7 elements"):
            launch(8, 2.0, x, array(7))
    assert len(cuda.launches) == 8
    assert saxpy._launch_plans.made


@paths
def test_none_is_refused_for_an_array_that_is_needed(case, cuda, array, extension):
    cuda.contexts.append(CONTEXT)
    launch = case.ops.saxpy.configure(1, 32)
    for _ in range(2):
        launch(0, 2.0, None, array(8))
        launch(8, 2.0, cudagen.raw(None), array(8))
        with pytest.raises(ValueError, match=r"x is None, but x\[\*n\] needs 8"):
            launch(8, 2.0, None, array(8))
    assert case.ops.saxpy.pack(8, 2.0, None, None).endswith(bytes(16))
    assert len(cuda.launches) == 4


def test_raw_and_addresses_waive_it(case, cuda, array):
    x, launch = array(8), case.ops.saxpy[1, 32]
    launch(9, 2.0, cudagen.raw(x), cudagen.raw(x))
    launch(9, 2.0, ctypes.c_void_p(x.address), array(9))
    with pytest.raises(ValueError, match="y has 8"):
        launch(9, 2.0, cudagen.raw(x), cudagen.strided(x))
    assert len(cuda.launches) == 2


def test_products_optional_arrays_and_no_axes(case, cuda):
    def pack(rows, x, bias, total):
        arrays = [n and Interface(shaped([n])) for n in (x, bias, 12)]
        total = Interface(shaped([total], "float64"))
        return case.ops.shift.pack(rows, 4, *arrays[:2], 1.0, arrays[2], total)

    assert pack(3, 12, None, 1) == pack(3, 99, None, 5)
    for args, name in [
        ((4, 12, 4, 1), "x"),
        ((3, 12, 3, 1), "bias"),
        ((3, 12, 4, 0), "total"),
        ((2**62, 12, 4, 1), "x"),
    ]:
        with pytest.raises(ValueError, match=f": {name} has"):
            pack(*args)


def test_fields_and_strides(case, array):
    def pack(lda, a):
        sizes = {"m": 3, "n": 2, "k": 4, "lda": lda}
        return case.ops.matmul.pack(
            case.ops.Product(a=a, b=array(8), c=array(6), **sizes)
        )

    assert pack(4, array(12)) == pack(4, array(3, 4))
    assert pack(10, array(24)) and pack(0, array(4))
    with pytest.raises(ValueError, match=r"a has 23 elements, but a\[m, k\] needs 24"):
        pack(10, array(23))


def test_a_strided_view_counts_its_gaps(forms, kind, array):
    x = cudagen.strided(kind(shaped((3, 10))[:, :4]))
    assert forms.row_sums.pack(3, 4, x, 10, 1, array(3))
    with pytest.raises(ValueError, match="x has 24 elements"):
        forms.row_sums.pack(3, 5, x, 10, 1, array(3))


def test_a_void_pointer_counts_bytes(forms, array):
    arrays = array(10, dtype="uint8"), array(3), array(5, dtype="uint8")
    assert forms.untyped.pack(5, *arrays)
    with pytest.raises(ValueError, match="x has 10 elements"):
        forms.untyped.pack(6, *arrays)


def test_a_size_that_no_argument_settles_is_not_checked(case, cuda, array):
    case.ops.reverse.of("float", 64)[100, 64, 16](4, array(1), array(1))
    assert len(cuda.launches) == 1
