"""`explain`, which runs nothing."""

from types import SimpleNamespace

import numpy as np
import pytest
from support.fake_arrays import Interface

from cudagen.runtime.backends.cuda import driver
from generated import basics, rows


@pytest.fixture(autouse=True)
def no_gpu(install_driver):
    return install_driver([])


def zeros(*shape, dtype="float32"):
    return np.zeros(shape, dtype)


def test_its_fields_and_its_table(case):
    told = case.ops.shift.explain(zeros(2, 3, 40))
    assert told.kernel is case.ops.shift
    assert told[1:] == (
        (6, 1, 1),
        (64, 1, 1),
        None,
        0,
        {"rows": 6, "cols": 40},
        {"out": ((2, 3, 40), "float32"), "total": ((), "float64")},
        (),
    )
    lines = [line.split(None, 1) for line in str(told).splitlines()]
    assert ["grid", "(6, 1, 1)"] in lines and ["cols", "40"] in lines


def test_a_family_tells_its_member(case):
    told = case.ops.reverse.explain(zeros(2, 65))
    assert told.kernel is case.ops.reverse.of("float", 1024)
    assert (told.block, told.shared) == ((1024, 1, 1), 260)


def test_it_tells_of_the_code_that_the_arrays_gpu_runs(build, install_driver):
    source = """
    #define THREADS (__CUDA_ARCH__ / 10)
    /// @call x[n] -> y[n]
    /// @grid 1
    /// @block THREADS
    __global__ void k(int n, const float* x, float* y) {}"""
    k = build({"a.cu": source}, arch="80,90").load().a.k
    install_driver([80, 90])
    arrays = zeros(4), Interface(zeros(4), device=0), Interface(zeros(4), device=1)
    assert [k.explain(x).block[0] for x in arrays] == [80, 80, 90]


def test_a_scalar_type_is_no_array():
    told = basics.cast.explain(zeros(4), dtype=np.float64)
    assert told.outputs == {"out": ((4,), "float64")}


def test_host_arrays_leave_the_driver_alone_though_there_are_records(monkeypatch):
    monkeypatch.setattr(driver, "api", lambda: pytest.fail("CUDA was started"))
    assert rows.softmax.explain(zeros(2, 50_257)).values["SHARE"] == 16384


def test_a_call_on_host_arrays_says_to_move_them():
    with pytest.raises(TypeError, match="x is an array in host memory; copy it to"):
        basics.transpose(zeros(2, 2))


def test_strides_are_the_arrays_own(case):
    told = case.ops.matmul.explain(zeros(33, 64)[:, :20], zeros(20, 17))
    assert told.values == {"m": 33, "k": 20, "n": 17, "lda": 64}


def test_anything_with_a_shape_and_a_dtype_will_do(case):
    x = SimpleNamespace(shape=(10,), dtype=np.dtype("int32"))
    assert case.vendored.steps.explain(x).outputs == {"out": ((9,), "int32")}


def test_it_refuses_what_a_call_would(case, forms):
    with pytest.raises(ValueError, match="bias has shape"):
        case.ops.shift.explain(zeros(4), zeros(5))
    with pytest.raises(TypeError, match="float64"):
        case.ops.shift.explain(zeros(4, dtype="float64"))
    with pytest.raises(OverflowError, match="gain"):
        case.ops.shift.explain(zeros(4), gain=1e39)
    with pytest.raises(ValueError, match="grid"):
        forms.risky.explain(zeros(40))


def test_only_a_contract_that_asks_about_the_device_needs_one(forms, install_driver):
    with pytest.raises(RuntimeError, match=r"(?i)no .*(GPU|device)"):
        forms.derived.explain(zeros(5))
    cuda = install_driver([80])
    assert forms.derived.explain(zeros(5)).grid == (10, 1, 1)
    assert not cuda.launches


def test_the_nearest_member_comes_first():
    x, weight, bias = zeros(2, 4), zeros(4, dtype="float16"), zeros(4, dtype="float64")
    with pytest.raises(TypeError) as error:
        rows.layer_norm.explain(x, weight, bias)
    _, member, reason, *_ = str(error.value).splitlines()
    assert member.startswith("  layer_norm<float") and "weight is" in reason
    with pytest.raises(TypeError) as error:
        rows.layer_norm.pack(
            2, 4, Interface(x), Interface(weight), None, 0.1, Interface(x)
        )
    assert str(error.value).splitlines()[1].startswith("  layer_norm<float")
