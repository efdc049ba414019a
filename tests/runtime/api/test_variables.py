import numpy as np
import pytest
from support.fake_arrays import DLPack, Interface, address_on


def test_each_device_has_its_own_value(typed, cuda):
    typed.coefficients.set((1, 2, 3, 4))
    typed.coefficients.set(np.float32([5, 6, 7, 8]), device=1)
    assert typed.coefficients.get() == [1, 2, 3, 4]
    assert typed.coefficients.get(device=1) == [5, 6, 7, 8]


def test_structs_and_enums_come_back_as_their_classes(kinds, cuda):
    kinds.view.set(kinds.Span(data=DLPack(device=1), size=8))
    view = kinds.view.get(device=1)
    assert (type(view), view.data.value, view.size) == (kinds.Span, address_on(1), 8)
    kinds.signs.set([kinds.Sign.Minus, 5])
    first, second = kinds.signs.get()
    assert (first is kinds.Sign.Minus, second) == (True, 5)


def test_a_wrong_value_is_refused_without_a_driver(typed, kinds):
    with pytest.raises(TypeError, match=r"coefficients: value\[1\] is `float` but got"):
        typed.coefficients.set([1, "2", 3, 4])
    with pytest.raises(ValueError, match="a buffer of 32 bytes"):
        typed.coefficients.set(bytes(32))
    with pytest.raises(TypeError, match="fixed is const"):
        kinds.fixed.set([1, 2])


@pytest.mark.parametrize("make", [DLPack, Interface])
@pytest.mark.parametrize("arch", ["80", "75,80"])
def test_a_pointer_is_set_on_the_device_of_its_array(build, cuda, make, arch):
    source = """
    #if __CUDA_ARCH__ >= 800
    __device__ const float* table;
    #else
    __device__ const int* table;
    #endif
    __global__ void k(float* y) { *y = *table; }
    """
    table = build({"a.cu": source}, arch=arch).load().a.table
    table.set(make(device=1))
    assert [table.get(device=n).value for n in (0, 1)] == [None, address_on(1)]
    with pytest.raises(ValueError, match=r"spans the devices \[0, 1\]"):
        table.set(make(device=1), device=0)
