"""A function takes the dtype that its pointer means, unless the contract states another."""

import re

import numpy as np
import pytest

import cudagen

RECORD = np.dtype([("weight", "f4"), ("id", "i4")])


@pytest.fixture(params=["format 3", "format 2"])
def typed(request, build, tree):
    built = build("dtypes")
    if request.param == "format 3":
        return built.load().typed
    # Before format 3, only a pointer's spelling told what it points to.
    for name, data in built.snapshot().items():
        tree.output.mkdir(exist_ok=True)
        (tree.output / name).write_bytes(re.sub(rb', "pointee": "\w+"', b"", data))
    assert tree.snapshot() != built.snapshot()
    return tree.load().typed


@pytest.mark.parametrize(
    ("name", "shape", "taken", "refused"),
    [
        ("of_ints", 5, ["int32"], ["uint32"]),
        ("of_unsigned", 5, ["uint32"], ["int32"]),
        ("of_enums", 5, ["int8", "uint8"], ["int32"]),
        ("of_structs", (5, 3), ["float32"], ["float16", "int32", "complex64", RECORD]),
        ("of_bytes", (5, 12), ["uint8"], ["float32"]),
        ("of_items", 5, [RECORD], ["float32", "int64", "V4"]),
        ("of_words", (5, 2), ["int32"], ["float32"]),
        ("of_bits", (5, 1), ["float16", "int16"], ["uint8"]),
    ],
)
def test_dtypes_that_a_function_takes(typed, name, shape, taken, refused):
    explain = getattr(typed, name).explain
    for dtype in taken:
        assert explain(np.zeros(shape, dtype)).outputs["y"][0][0] == 5
    for dtype in refused:
        with pytest.raises(TypeError, match=f"typed.{name}: "):
            explain(np.zeros(shape, dtype))
        assert explain(cudagen.raw(np.zeros(shape, dtype))).grid == (1, 1, 1)


def test_a_plan_refuses_them_too(typed, cuda, array):
    for _ in range(2):
        assert typed.of_structs(array(5, 3)).like.dtype == "float32"
        typed.of_ints(array(5, dtype="int32"))
    with pytest.raises(TypeError, match="a float16 array; convert it to float32"):
        typed.of_structs(array(5, 3, dtype="float16"))
    with pytest.raises(TypeError, match="a uint32 array; convert it to int32"):
        typed.of_ints(array(5, dtype="uint32"))


def test_a_struct_of_mixed_numbers_names_both_cures(typed):
    with pytest.raises(
        TypeError, match="records of 8 bytes, or state the dtype in @call"
    ):
        typed.of_items.explain(np.zeros(5, "float32"))


def test_a_contract_may_state_the_other_sign(typed, cuda, array):
    for _ in range(2):
        y = typed.stated(array(5, dtype="uint32"), array(5, dtype="int32"))
        assert y.like.dtype == "uint32"
    with pytest.raises(TypeError, match="x is int32, but must be uint32"):
        typed.stated(array(5, dtype="int32"), array(5, dtype="int32"))


def test_a_launch_takes_signed_for_unsigned_but_never_the_reverse(typed, cuda, array):
    signed, unsigned = array(5, dtype="int32"), array(5, dtype="uint32")
    typed.of_unsigned[1, 5](5, signed, unsigned)
    with pytest.raises(TypeError, match="a uint32 array; convert it to int32"):
        typed.of_ints[1, 5](5, unsigned, signed)


def test_an_array_within_a_struct(typed, cuda, array):
    y = array(5, offset=64)
    typed.of_field(typed.Counts(each=array(5, dtype="uint32")), y=y)
    signed = typed.Counts(each=array(5, dtype="int32"))
    typed.of_field[1, 5](5, signed, y)
    with pytest.raises(TypeError, match=r"counts\.each is .* an int32 array"):
        typed.of_field(signed, y=y)


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ([("id", "i4"), ("weight", "f4")], "id at byte 0, not 4"),
        ([("a", "i4"), ("b", "i4")], "int32 at byte 0, not float32"),
        ([("a", "f4", 1), ("b", "f4")], "float32 at byte 4, not int32"),
        ([("a", "f8")], "float64 at byte 0, not float32"),
        ([("weight", ">f4"), ("id", ">i4")], ">f4 at byte 0"),
    ],
)
def test_records_must_have_the_fields_of_the_struct(typed, fields, problem):
    typed.of_items.explain(np.zeros(5, [("a", "f4"), ("b", "u4")]))
    typed.of_items.explain(np.zeros(5, [("bytes", "u1", 8)]))
    with pytest.raises(TypeError, match=f"records that have {problem}"):
        typed.of_items.explain(np.zeros(5, fields))
    typed.of_items.explain(cudagen.raw(np.zeros(5, fields)))
