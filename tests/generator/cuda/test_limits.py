"""Long comments, deep types, and names that the compiler spells in its own way."""

# ruff: noqa: RUF001
import cProfile
import pickle
import struct

import pytest
from support.checks import assert_formatted
from support.trees import compilers, kernel

from cudagen.generator.cuda.dwarf import DEEPEST
from cudagen.generator.cuda.syntax import example_instances


@pytest.mark.parametrize("form", ["/// %s", "/*\n%s\n*/"])
def test_a_long_doc_comment_is_kept_whole(tree, form):
    lines = [f"Line {number}." for number in range(1000)]
    comment = form % ("\n/// " if form[1] == "/" else "\n").join(lines)
    tree.write({"a.cu": f"{comment}\n{kernel('k')}"}).generate()
    assert tree.load().a.k.__doc__.splitlines()[2:] == lines


def nested(depth, member="S%d a;"):
    structs = (f"typedef struct {{ {member % n} }} S{n + 1};" for n in range(1, depth))
    return "\n".join(["struct S1 { int a; };", *structs, ""])


def test_the_deepest_struct_works_throughout(tree, cuda):
    source = f"__device__ S{DEEPEST} v; __global__ void k(S{DEEPEST} s) {{ v = s; }}"
    tree.write({"a.cu": nested(DEEPEST) + source}).generate()
    module = tree.load().a
    module.v.set(b"abcd")
    assert module.k.pack(module.v.get()) == b"abcd"


@pytest.mark.parametrize(
    "use",
    [
        f"__global__ void k(S{DEEPEST + 1} s) {{}}",
        "__global__ void k(S250* s) {}",
        "__device__ S250 v; __global__ void k(void** y) { *y = &v; }",
        f"__global__ void k(int{'*' * 250} p) {{}}",
    ],
    ids=["value", "pointer", "variable", "stars"],
)
def test_a_deeper_type_is_refused(tree, use):
    result = tree.write({"a.cu": nested(250) + use}).run()
    assert result.status == 1
    assert f"nests more than {DEEPEST} structs" in result.text


def test_a_struct_is_read_once_however_often_it_is_a_member(tree):
    def calls(depth):
        use = f"__device__ S{depth} v; __global__ void k(void** y) {{ *y = &v; }}"
        tree.write({"a.cu": nested(depth, "S%d a, b;") + use})
        with cProfile.Profile() as profile:
            tree.generate("--arch", "75,80")
        return sum(entry.callcount for entry in profile.getstats())

    shallow = calls(9)
    assert calls(18) < 3 * shallow


def test_letters_outside_ascii(tree):
    source = """
    struct Größe { int λ; float µ; };
    enum class Färbe { Rot, Grün };
    __global__ void k(float α, Größe g, Färbe f, int acc_u8f32) {}
    """
    tree.write({"a.cu": source}).generate()
    assert_formatted(tree)
    a = tree.load().a
    assert [param.name for param in a.k.params] == [
        "α",
        "g",
        "f",
        "acc_u8f32",
    ]
    size = a.Größe(λ=3, µ=4)
    packed = a.k.pack(α=2, g=size, f=a.Färbe.Grün, acc_u8f32=5)
    assert packed == struct.pack("fifii", 2, 3, 4, 1, 5)
    assert pickle.loads(pickle.dumps(size)) == size

    # Format 1 had nvcc's spellings. They still unpickle, but the module lists none.
    assert [name for name in dir(a) if "_u00" in name] == []
    old_struct = (
        f"ccudagen.runtime.structs\n_restore\n(c{a.__name__}\nGr_u00f6_u00dfe\n"
        "(V_u03bb\nI3\nV_u00b5\nF4.0\ndtR."
    )
    old_member = f"cbuiltins\ngetattr\n(c{a.__name__}\nF_u00e4rbe\nVGr_u00fcn\ntR."
    assert pickle.loads(old_struct.encode()) == size
    assert pickle.loads(old_member.encode()) is a.Färbe.Grün


def test_an_example_instance_suits_its_template():
    source = """
    template <class T = A<int>> __global__ void __launch_bounds__(max(1, 2)) one(T) {}
    // template <class T> __global__ void commented(T) {}
    template <class T> __global__ void declared(T);
    template <class T> __device__ T helper(T v) { return v; }
    __global__ void plain() { printf("}"); }
    #define MAKE(name) \\
      template <class T> __global__ void name(T) {}
    template <> __global__ void one<int>(int) {}
    namespace geo { namespace {
    template <typename T, unsigned N, bool FAST, Mode M, int U = (1 > 0)>
    static __global__ void tile(T* y) {}
    }}
    template <int... NS> __global__ void many() {}
    """
    assert example_instances(source) == {
        "one": "one<>",
        "tile": "geo::tile<float, 32, true, M>",
        "many": "many<32>",
    }


@pytest.mark.parametrize("beside", ["", kernel("plain")])
def test_the_hint_for_a_template_in_a_header_works_as_given(tree, beside):
    header = "template <int N, class T> __global__ void k(T* y) { *y = N; }"
    tree.write({"a.cu": f'#include "k.cuh"\n{beside}', "k.cuh": header})
    key = tree.generate().text.partition("as in ")[2].splitlines()[0]
    tree.write({"pyproject.toml": f'[tool.cudagen.files."a.cu"]\n{key}'})
    assert "warning" not in tree.generate().text
    assert tree.load().a.k.members[0].name == "k<32, float>"


@compilers
def test_plain_char_has_the_sign_that_the_compiler_gave_it(tree, compiler):
    settings = '[tool.cudagen.files."a.cu"]\nconstants = ["ALL"]'
    source = "constexpr char ALL = char(255); __global__ void k(char c) {}"
    tree.write({"a.cu": source, "pyproject.toml": settings})
    for flag, fits, overflows in ("signed", -1, 255), ("unsigned", 255, -1):
        tree.generate("--compiler", compiler, f"--flag=-Xcudafe=--{flag}_chars")
        module = tree.load().a
        assert (module.ALL, module.k.pack(fits)) == (fits, b"\xff")
        with pytest.raises(OverflowError):
            module.k.pack(overflows)
