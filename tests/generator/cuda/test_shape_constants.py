"""The compiler tells whether a name in a shape is a constant or a size."""

import numpy as np
import pytest
from support.trees import compilers

from cudagen.generator.cuda import questions as asking

# Each name is 8.
CONSTANTS = {
    "BRACKETED": "#define BRACKETED (8)",
    "DIRECT": "constexpr int DIRECT(8);",
    "second": "constexpr int first = (1), second = 8;",
    "aligned_to": "alignas(4) static const int (aligned_to) = 8;",
    "last": "enum { before = sizeof(int), last = 8 };",
    "made": "#define DECLARE(name) constexpr int name = 8;\nDECLARE(made)",
    "tile_w": "#define PASTE(axis) constexpr int tile_##axis = 8;\nPASTE(w)",
    "used": "namespace n { enum E { used = 8 }; }\nusing namespace n;",
    "inner": "__device__ void f() {\n#define inner (8)\n}",
    "GIVEN": "",
}
SIZES = {
    "y0": "",
    "j1": "struct J { int j1; };",
    "index": "struct I { int index; };",
    "EOF": "",
    "local": "__device__ int g() { constexpr int local = 8; return local; }",
    "hidden": "namespace other { constexpr int hidden = 8; }",
    "gone": "#define gone 8\n#undef gone",
    "skipped": "#ifdef NEVER\nconstexpr int skipped = 8;\n#endif",
    "variable": "__device__ int variable = 8;",
    "type": "struct type {};",
}


def kernel(size, name=None, params="int n, float* x"):
    return (
        f"/// @call x[n, {size}]\n/// @threads n\n"
        f"__global__ void {name or 'of_' + size}({params}) {{}}\n"
    )


SOURCE = "\n".join(f"{c}\n{kernel(name)}" for name, c in (CONSTANTS | SIZES).items())
SOURCE += "constexpr int cols = 8;\n" + kernel(
    "cols", params="int n, int cols, float* x"
)


def explain(build, compiler, name, width):
    module = build({"a.cu": SOURCE}, "--compiler", compiler, "-DGIVEN=(8)").load().a
    return getattr(module, f"of_{name}").explain(np.zeros((2, width), "float32"))


@compilers
@pytest.mark.parametrize("name", CONSTANTS)
def test_a_constant_fixes_its_axis_however_it_is_declared(build, compiler, name):
    assert explain(build, compiler, name, 8).values == {"n": 2}
    with pytest.raises(ValueError, match=f"{name} is 8"):
        explain(build, compiler, name, 3)


@compilers
@pytest.mark.parametrize("name", [*SIZES, "cols"])
def test_any_other_name_is_a_size(build, compiler, name):
    assert explain(build, compiler, name, 3).values == {"n": 2, name: 3}


def test_a_name_that_only_functions_spell_costs_no_compile(tree, monkeypatch):
    monkeypatch.delattr(asking, "translate")
    other = "__global__ void other(int rows) { if (rows) { int H = rows; } }\n"
    tree.write({"a.cu": other + kernel("rows, H", "k")}).generate()
    told = tree.load().a.k.explain(np.zeros((2, 3, 4), "float32"))
    assert told.values == {"n": 2, "rows": 3, "H": 4}


def test_a_constant_that_cannot_be_asked_for_is_never_taken_for_a_size(tree):
    twice = "".join(
        f'#define W {w}\n#define NAME k{w}\n#include "b.cuh"\n#undef W\n#undef NAME\n'
        for w in (4, 8)
    )
    result = tree.write({"a.cu": twice, "b.cuh": kernel("W", "NAME")}).run()
    assert "b.cuh:1: error: the compiler cannot evaluate W" in result.text


def with_body(size, body):
    return kernel(size).replace("{}", f"{{\n{body}\n}}")


@compilers
def test_a_constant_that_would_be_a_free_size_is_refused(tree, compiler):
    eight = "struct E { __host__ __device__ constexpr operator int() const { return 8; } };\n"
    template = kernel("B").replace("__global__", "template <class T> __global__")
    instance = "template __global__ void of_B<int>(int, float*);\n"
    declared = kernel("L").replace(" {}", ";\nconstexpr int L = 8;")
    cases = {
        "A is a constant object": f"{eight}constexpr E A{{}};\n" + kernel("A"),
        "B is a constant object": f"constexpr E B{{}};\n{template}{instance}",
        "warpSize would be a free size": kernel("warpSize"),
        "W would be a free size": "#define V warpSize\n#define W (V)\n" + kernel("W"),
        "C is a constant that": with_body("C", "constexpr int a = 1, C = 8;"),
        "D is a constant that": with_body("D", "#define D 8"),
        "F is a constant that": with_body("F", "const int F = 8;"),
        "G is a constant that": with_body("G", "enum { G = 8 };"),
        "L is a constant that": declared + "__global__ void of_L(int n, float* x) {}",
    }
    text = (
        tree.write({"a.cu": "".join(cases.values())}).run("--compiler", compiler).text
    )
    assert [each for each in cases if f"error: {each}" not in text] == []


def test_a_local_variable_leaves_a_size_free(tree):
    body = "const int cols = blockDim.x; if constexpr (true) { x[cols] = 0; }"
    other = "__global__ void other(float* x) { constexpr int cols = 8; x[cols] = 0; }"
    tree.write({"a.cu": with_body("cols", body) + other}).generate()
    told = tree.load().a.of_cols.explain(np.zeros((2, 3), "float32"))
    assert told.values == {"n": 2, "cols": 3}


def test_a_parameter_of_the_macro_is_refused_in_a_shape(tree):
    source = """/// @call x[n, W]
    /// @threads n
    #define KERNEL(name, W) __global__ void name(int n, float* x) { x[W] = 0; }
    KERNEL(k, 8)"""
    assert "W is a parameter of the macro" in tree.write({"a.cu": source}).run().text


@pytest.mark.parametrize("name", ["SMS", "MAX_BLOCKS", "MAX_CLUSTER_BLOCKS"])
def test_a_name_of_both_the_device_and_the_source_must_be_told_apart(tree, name):
    def source(grid):
        lines = f"/// @call x[n]\n/// @grid {grid}\n/// @block 1\n"
        return {"a.cu": f"#define {name} 7\n{lines}__global__ void k(float* x) {{}}"}

    tree.write(source(name))
    assert f'Write cpp("{name}")' in tree.run().text
    tree.write(source(f'cpp("{name}")'))
    tree.generate()
    module = tree.load().a
    assert module.k.explain(np.zeros(2, "float32")).grid == (7, 1, 1)
