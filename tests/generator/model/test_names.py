import keyword

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.checks import assert_formatted, assert_rejects_only, cubin_kernels
from support.trees import kernel

from cudagen.generator.model.identifiers import distinct, identifier
from cudagen.generator.output import syntax


def test_the_names_case(build):
    built = build("names")
    package = built.load()
    linkage = package.linkage
    assert len(linkage.FUNCTIONS) == 8
    assert list(linkage.FUNCTIONS) == cubin_kernels(linkage)
    plain = linkage.plain, linkage.hidden, linkage.lambda_, linkage.anonymous
    assert [each.name for each in plain] == ["plain", "hidden", "lambda", "anonymous"]
    assert (linkage.scale, linkage.fill) == (linkage.geo_scale, linkage.geo_fill)
    assert len(linkage.scale.members) == len(linkage.fill.members) == 2
    assert not hasattr(linkage, "twice")
    assert package._3d.FUNCTIONS == ("digit",)
    assert package.class_.FUNCTIONS == ("keyword",)
    assert package.nn.ops.PTX != package.vision.ops.PTX
    assert "kernels/helpers.cu: warning: it has no kernels" in built.log.text
    assert "kernels/my-kernel.cu(1): warning #177-D" in built.log.text
    assert "helpers.py" not in built.snapshot()
    assert_formatted(built)


OWN_NAMES = [
    *("_module", "_DESCRIPTION", "_CUBIN_80", "declare_module", "cubin", "ptx"),
    *("Int", "Float", "Bytes", "Pointer", "float32", "Struct", "Variable"),
    *("annotations", "IntEnum", "Final", "overload", "TYPE_CHECKING"),
    *("globals", "str", "tuple", "object"),
]
CLASHES = (
    "".join(map(kernel, [*OWN_NAMES, "PTX", "FUNCTIONS", "__name__", "None"])) + """
#define TILE 4
struct S { int Int, self, in, in_, Items; float v[2]; };
enum class E { None, mro, _a_, name };
__device__ int counter;
__global__ void k(S s, E e, int self, int, int arg3, float Float, float* y) { *y = counter; }
__global__ void twice(int a) {}
__global__ void twice(float b, float c) {}
"""
)


@pytest.mark.parametrize("flags", [(), ("--standalone",)])
def test_cudagens_own_names_give_way(tree, flags):
    files = ["declare_package", "globals", "cudagen", "__init__", "d/declare_folder"]
    settings = '[tool.cudagen.files."a.cu"]\nconstants = ["TILE"]'
    tree.write({"a.cu": CLASHES, "pyproject.toml": settings})
    tree.write({f"{name}.cu": kernel("k") for name in files}).generate(*flags)
    package = tree.load()
    module = package.a
    assert [getattr(module, name).name for name in OWN_NAMES] == OWN_NAMES
    changed = module.PTX_, module.FUNCTIONS_, module.__name___, module.None_
    assert [each.name for each in changed] == ["PTX", "FUNCTIONS", "__name__", "None"]
    assert ".entry PTX" in module.PTX
    names = [param.name for param in module.k.params]
    assert names == ["s", "e", "self", "arg3_2", "arg3", "Float", "y"]
    s = module.S(Int=1, self=2, in__2=3, in_=4, Items=5, v=(0, 0))
    assert list(bytes(s)[:20:4]) == [1, 2, 3, 4, 5]
    assert [item.name for item in module.E] == ["None_", "mro_", "_a__", "name"]
    assert module.k.pack(s, 0, self=1, arg3_2=0, arg3=0, Float=0, y=None)
    for each in (
        package.declare_package,
        package.globals,
        package.cudagen,
        package.__init___,
        package.d.declare_folder,
    ):
        assert each.FUNCTIONS == ("k",)
    assert_formatted(tree)


def test_namespaces_and_types_that_share_a_name(tree):
    source = """
    namespace a { struct P { int x; }; __global__ void both(P) {} __device__ int v; }
    namespace b { struct P { int x; }; __global__ void both(P) {} }
    namespace b { __global__ void top() { a::v = 1; } __global__ void only() {} }
    __global__ void top() {}
    __global__ void b_only() {}
    template <class T, int N> struct Vec { T d[N]; };
    template <class... T> __global__ void pack(T... xs) {}
    template __global__ void pack(Vec<float, 3>, int);
    """
    module = tree.write({"a.cu": source}).generate() and tree.load().a
    assert not hasattr(module, "both")
    assert (module.a_both.name, module.b_both.name) == ("a::both", "b::both")
    assert (module.top.name, module.b_top.name) == ("top", "b::top")
    assert (module.b_only.name, module.only.name) == ("b_only", "b::only")
    assert module.v is module.a_v
    assert "def b_both(arg0: P_2 | Bytes)" in (tree.output / "a.py").read_text()
    assert [param.name for param in module.pack.members[0].params] == ["xs", "xs_2"]
    assert len(module.pack.pack(module.Vec_float_3_(d=[1, 2, 3]), 4)) == 16


def test_a_file_beside_a_folder_of_its_name(tree):
    tree.write({"nn.cu": kernel("top"), "nn/ops.cu": kernel("inner")}).generate()
    package = tree.load()
    assert (package.nn.FUNCTIONS, package.nn.ops.FUNCTIONS) == (("top",), ("inner",))
    result = tree.write({"nn.cu": kernel("ops")}).run()
    assert (result.status, "nn.ops would be both" in result.text) == (1, True)


@pytest.mark.parametrize("pair", [("a-b.cu", "a_b.cu"), ("Blas.cu", "blas.cu")])
def test_two_files_with_one_module_name(tree, pair):
    result = tree.write(dict.fromkeys(pair, kernel("k"))).run()
    assert result.status == 2
    assert f"kernels/{pair[0]} and kernels/{pair[1]} would both be" in result.text


def test_text_cannot_break_out_of_the_module(tree):
    comment = '""" + __import__("sys").exit(3) + """ \\N{x} \\\\ \x0c\u202e"'
    assembly = r'asm("// \\x \"\"\" .entry fake() {}  ");'
    source = f"/// {comment}\n" + kernel("k", assembly)
    tree.write({"coding=utf-16 '''.cu": source}).generate()
    module = tree.load().coding_utf_16____
    assert module.FUNCTIONS == ("k",)
    assert '// \\x """ .entry fake() {}\n' in module.PTX
    assert comment in module.k.__doc__
    assert_formatted(tree)


@given(st.text())
def test_any_text_survives_as_a_literal(text):
    literal = syntax.multiline(text)
    assert eval(literal) == text
    assert not any(line.endswith((" ", "\t")) for line in literal.split("\n"))
    assert eval(syntax.docstring(text)).split() == text.split()
    assert not set(syntax.comment(text)) & set("\n\r\f:=")


@given(
    st.lists(st.text(max_size=4) | st.sampled_from(["in", "in_", "x", "x_2", "PTX"]))
)
def test_any_names_become_distinct_identifiers(texts):
    names = distinct(texts, ["PTX"])
    assert len(set(names)) == len(texts)
    assert all(n.isidentifier() and not keyword.iskeyword(n) for n in names)
    assert {text for text in texts if identifier(text, ["PTX"]) == text} <= set(names)


RIGHT = """
import ctypes
import numpy as np
import cudagen
from cudagen import stdlib
from generated import a, typed

class Array:
    def __dlpack_device__(self) -> tuple[int, int]: return 2, 0

x = Array()
typed.saxpy[40, 256](3, 2.0, x, cudagen.strided(x))
typed.saxpy[(1, 2), (3, 4, 5), 0](np.int32(3), np.float32(2), None, ctypes.c_void_p(0))
typed.saxpy.forall(3, stream=None)(3, a=2, x=x, y=x)
params = typed.Params(flag=np.True_, weight=1, tint=(1, 2, 3, 4), mode=typed.Mode.Add, taps=[1, 2, 3], source=x)
typed.apply.configure(1, 1, device=0)(params, x)
typed.coefficients.set([1.0, 2.0, 3.0, 4.0])
a.twice[1, 1](1)
a.twice[1, 1](1.0, 2.0)
a.same[1, 1](b=1)
a.fill.of("float")[1, 1](x, 1.0)
text: str = typed.PTX + typed.FUNCTIONS[0] + stdlib.modules()["a"].ptx
size: int = a.TILE
"""
WRONG = [
    "typed.saxpy[1, 1](3.0, 2.0, x, x)",
    'typed.saxpy[1, 1](3, "2", x, x)',
    "typed.saxpy[1, 1](3, 2.0, x)",
    "typed.saxpy.forall(1)(3, 2.0, x, x, x)",
    "typed.saxpy[1, 1](3, 2.0, 1234, x)",
    "typed.saxpy[1.5, 1](3, 2.0, x, x)",
    "typed.apply[1, 1](1, x)",
    "typed.Params(flag=True)",
    "a.twice[1, 1](1.5)",
    "a.fill[1, 1](x)",
]
FAMILIES = """
__global__ void same(float a) {}
__global__ void same(int b) {}
template <class T> __global__ void fill(T* y, T value) {}
template __global__ void fill(float*, float);
template __global__ void fill(int*, int);
"""


@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_type_checkers_accept_right_calls_and_reject_wrong_ones(tree, checker):
    settings = '[tool.cudagen.files."a.cu"]\nconstants = ["TILE"]'
    tree.copy_case("signatures").write(
        {"a.cu": CLASHES + FAMILIES, "pyproject.toml": settings}
    ).generate()
    assert_rejects_only(tree, checker, RIGHT, WRONG)


def test_a_module_that_is_formatted_in_parts_is_as_black_would_have_it(tree):
    lines = (f"namespace n {{ __global__ void k{i}() {{}} }}\n" for i in range(100))
    tree.write(
        {"a.cu": "".join(lines), "b.cu": "".join(kernel(f"k{i}") for i in range(51))}
    )
    tree.generate()
    assert tree.load().a.k99.name == "n::k99"
    assert_formatted(tree)
