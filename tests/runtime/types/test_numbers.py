import ctypes
import math
import struct
from decimal import Decimal
from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.fake_arrays import Interface

from cudagen.runtime.types.numbers import NARROW_FLOATS


@pytest.mark.parametrize(
    ("name", "value", "code", "expected"),
    [
        ("i8", -128, "b", -128),
        ("u8", np.int64(255), "B", 255),
        ("i32", True, "i", 1),
        ("i32", ctypes.c_int(-5), "i", -5),
        ("u64", 2**64 - 1, "Q", 2**64 - 1),
        ("i128", -2, "16s", b"\xfe" + b"\xff" * 15),
        ("flag", np.True_, "?", True),
        ("sign", -1, "i", -1),
        ("f32", 2.0, "f", 2),
        ("f32", 3, "f", 3),
        ("f32", 2**60 + 2**36 + 1, "f", 2**60 + 2**37),
        ("f32", -(2**60 + 2**36 + 1), "f", -(2**60 + 2**37)),
        ("f32", -(2**60 + 2**36), "f", -(2**60)),
        ("f32", 2**128 - 2**103 - 1, "f", 2**128 - 2**104),
        ("f64", 2**60 + 1, "d", 2**60),
        ("bf16", 2**60 + 2**52 + 1, "H", 0x5D81),
        ("f32", np.float64(0.1), "f", 0.1),
        ("f32", Fraction(1, 4), "f", 0.25),
        ("f32", Decimal("0.5"), "f", 0.5),
        ("f32", ml_dtypes.bfloat16(1.5), "f", 1.5),
        ("f32", 3.4028235e38, "f", 3.4028235e38),
        ("f32", -math.inf, "f", -math.inf),
        ("f64", np.float32(math.inf), "d", math.inf),
        ("f64", math.nan, "d", math.nan),
        ("f16", 65519.9, "e", 65504),
        (
            "bf16",
            1 + 2**-8 + 2**-40,
            "H",
            0x3F81,
        ),  # Through a float it would be 0x3F80.
        ("e4m3", 448, "B", 0x7E),
        ("e5m2", -math.inf, "B", 0xFC),
    ],
)
def test_accepted(kinds, name, value, code, expected):
    assert getattr(kinds, name).pack(value) == struct.pack(f"<{code}", expected)


@pytest.mark.parametrize(
    ("name", "value", "kind", "message"),
    [
        ("i32", 2.0, TypeError, "`int` but got a float; pass an integer"),
        ("i32", np.float32(2), TypeError, "`int` but got a float32; pass an integer"),
        ("i32", None, TypeError, "`int` but got None"),
        ("i32", np.array(1), TypeError, "`int` but got an array; pass an integer, as"),
        ("i32", 2**31, OverflowError, "2147483648; it holds -2147483648 to 2147483647"),
        (
            "u32",
            -1,
            OverflowError,
            "`unsigned int` but got -1; it holds 0 to 4294967295",
        ),
        pytest.param(
            "i64", 10**5000, OverflowError, "an integer of 16610 bits", id="huge"
        ),
        ("flag", 2, OverflowError, "`bool` but got 2; it holds 0 to 1"),
        ("sign", 1.0, TypeError, "`Sign` but got a float"),
        ("f32", "1", TypeError, "`float` but got a str; pass a real number"),
        ("f32", np.complex64(1), TypeError, "but got a complex64"),
        ("f32", np.datetime64(1, "ns"), TypeError, "but got a datetime64"),
        ("f64", np.datetime64("2020"), TypeError, "but got a datetime64"),
        ("f32", np.timedelta64(1, "s"), TypeError, "but got a timedelta64"),
        ("i32", np.timedelta64(1), TypeError, "but got a timedelta64"),
        ("to_f32", False, TypeError, "but got a bool; pass a device array or None"),
        ("vec", 1.0, TypeError, "but got a float; pass a tuple or list of 2"),
        ("vec", np.float64(1), TypeError, "a float64; pass 2 numbers"),
        ("f32", Interface(), TypeError, "but got an array"),
        ("f32", 1e39, OverflowError, "got 1e+39; its largest value is 3.40282e+38"),
        ("f64", 2**1024, OverflowError, "its largest value is 1.79769e+308"),
        ("f64", Decimal("1e999"), OverflowError, "its largest value"),
        (
            "f16",
            65520,
            OverflowError,
            "`__half` but got 65520; its largest value is 65504",
        ),
        ("f16", Decimal("1e999"), OverflowError, "its largest value is 65504"),
        ("e4m3", 465, OverflowError, "its largest value is 448"),
        ("e4m3", math.inf, OverflowError, "its largest value is 448"),
    ],
)
def test_refused(kinds, name, value, kind, message):
    with pytest.raises(kind) as refusal:
        getattr(kinds, name).pack(value)
    assert str(refusal.value).startswith(f"kinds.{name}: v is `")
    assert message in str(refusal.value)


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
def test_every_narrow_float_reads_and_writes_as_numpys(dtype):
    narrow = NARROW_FLOATS[dtype]
    patterns = np.arange(1 << narrow.bits, dtype=f"uint{narrow.bits}")
    with np.errstate(invalid="ignore"):
        expected = patterns.view(dtype).astype(np.float64)
    np.testing.assert_array_equal([narrow.decode(int(p)) for p in patterns], expected)
    real = ~np.isnan(expected)
    assert [narrow.encode(x) for x in expected[real]] == patterns[real].tolist()
    assert math.isnan(narrow.decode(narrow.encode(math.nan)))


@pytest.mark.parametrize("dtype", NARROW_FLOATS)
@given(number=st.floats(-448, 448, width=32) | st.floats(-1, 1, width=16))
def test_narrow_floats_round_as_numpys(dtype, number):
    expected = np.float32(number).astype(dtype).tobytes()
    assert NARROW_FLOATS[dtype].encode(number) == int.from_bytes(expected, "little")
