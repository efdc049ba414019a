import numpy as np
import pytest
from support.fake_arrays import Interface, Tensor
from support.trees import compilers

from cudagen import stdlib
from cudagen.runtime.schema.instance_names import INT64, canonical


@pytest.mark.parametrize(
    ("name", "args", "symbol"),
    [
        ("pick", ("int32", 1), "_Z4pickPii"),
        ("pick", ("uint32", 1), "_Z4pickPji"),
        ("pick", ("float32", 1), "_Z4pickPfi"),
        ("pick", ("float32", 1.0), "_Z4pickPff"),
        ("wide", (1,), "_Z4widei"),
        ("wide", (1.0,), "_Z4wided"),
        ("tie", (np.float32(1),), "_Z3tief"),
        ("tie", (np.float64(1),), "_Z3tied"),
    ],
)
def test_the_closest_member_is_picked(kinds, cuda, libraries, name, args, symbol):
    for _ in range(2):
        getattr(kinds, name)[1, 1](*(Tensor(a) if type(a) is str else a for a in args))
    assert [launched.symbol for launched in cuda.launches] == [symbol] * 2


def test_an_earlier_call_never_changes_the_choice(kinds, cuda):
    for value in 2**40, 1, 2**40, 1:
        kinds.wide.configure(1, 1, device=0)(value)
    assert [launched.symbol for launched in cuda.launches] == [
        "_Z4wided",
        "_Z4widei",
    ] * 2


def test_no_member_fits(kinds):
    with pytest.raises(TypeError) as refusal:
        kinds.only.pack(Interface())
    assert str(refusal.value).startswith(
        "kinds.only: no member fits. The candidates:\n"
        "  only<__half>(__half* y)\n"
        "    y is `__half*` but got a float32 array"
    )


def test_a_member_that_fits_but_for_a_value_says_so(kinds):
    with pytest.raises(ValueError, match="not contiguous"):
        kinds.pick.pack(Interface(np.zeros(8, "int32")[::2]), 1)


def test_several_members_fit(kinds):
    with pytest.raises(
        TypeError, match=r"(?s)several.*tie\(float v\).*tie\(double v\)"
    ):
        kinds.tie.pack(1.0)


def test_instances_by_their_template_arguments(build):
    package = build("templates").load()
    fill = package.fill.fill
    assert [member.name for member in fill.members] == [
        "fill<float, 4>",
        f"fill<unsigned {INT64}, 4>",
    ]
    wide = fill.members[1]
    assert fill.of("size_t", 4) is fill.of(f"unsigned {INT64}", 4) is wide
    for name in "fill<size_t, 4>", f"fill<unsigned {INT64},4>", wide.symbol:
        assert stdlib.kernel(f"{package.__name__}.fill.{name}") is wide
    with pytest.raises(KeyError, match=r"did you mean fill<float, 4>.*`instantiate`"):
        fill.of("float", 8)


def test_an_instance_by_the_users_own_typedef(tree):
    source = "typedef double real; template <class T> __global__ void k(T*) {}"
    settings = '[tool.cudagen.files."a.cu"]\ninstantiate = ["k<real>"]'
    tree.write({"a.cu": source, "pyproject.toml": settings}).generate()
    family = tree.load().a.k
    assert family.of("real") is family.of("double")


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("k<unsigned, 32>", "k<unsigned int, 32u>"),
        ("k<std::int64_t>", "k<long int>"),
        ("k<long unsigned int>", "k<uint64_t>"),
        ("k<True, 97>", "k<true, (char)97>"),
        ("k<const half*>", "k<__half const*>"),
        ("k<V<float,3> >", "k<V<float, 3ul>>"),
    ],
)
def test_spellings_that_agree(one, other):
    assert canonical(one, "long") == canonical(other, "long")


def test_spellings_that_differ():
    names = (
        "char",
        "signed char",
        "unsigned char",
        "long",
        "long long",
        "int",
        "a::half",
    )
    assert (
        len({canonical(f"k<{name}>") for name in (*names, "half", "float4", "float")})
        == 10
    )


@compilers
def test_an_instance_by_each_spelling_in_the_settings(tree, compiler):
    source = """
    #define TILE 8
    namespace n { typedef short X; }
    template <class T, int N = 4> static __global__ void k(T*) {}
    """
    settings = (
        '[tool.cudagen.files."a.cu"]\ninstantiate = ["k<n::X, TILE>", "k<float>"]'
    )
    tree.write({"a.cu": source, "pyproject.toml": settings})
    assert "size alone" not in tree.generate("--compiler", compiler).text
    family = tree.load().a.k
    assert family.of("n::X", "TILE") is family.of("short", 8)
    assert family.of("float") is family.of("float", 4)


def test_a_number_out_of_range_never_reinterprets_an_array(tree):
    source = (
        "__global__ void k(int*, int) {}\n__global__ void k(unsigned*, unsigned) {}"
    )
    tree.write({"a.cu": source}).generate()
    with pytest.raises(OverflowError, match="`unsigned int` but got -1"):
        tree.load().a.k.pack(Interface("uint32"), -1)
