"""Where a contract may be written, and the constants that it may use."""

import numpy as np
import pytest
from support.fake_arrays import Interface
from support.trees import compilers

from cudagen.generator.cuda import questions as asking

X = np.zeros(100, "float32")
HEAD = "__global__ void {}(int n, float* x)"
PLACES = {
    "slashes": "/// @call x[n]\n/// @grid 1\n/// @block 7\nHEAD {}",
    "plain": "// Text.\n// @call x[n]\n// @grid 1\n// @block 7\nHEAD {}",
    "bang": "//! @call x[n]\n//! @grid 1\n//! @block 7\nHEAD {}",
    "stars": "/** @call x[n]\n *  @grid 1\n *  @block 7 */\nHEAD {}",
    "bare": "/*!\n  @call x[n]\n  @grid 1\n  @block 7\n*/\nHEAD {}",
    "doxygen": "/// @brief B.\n/// @call x[n]\n/// @param n N,\n///   long.\n/// @grid 1\n/// @block 7\n/// @note N.\nHEAD {}",
    "continued": "/// @call\n///   x[n]\n/// @grid 1\n/// @block 3\n///\t+ 4\n/// Text.\nHEAD {}",
    "spread": '/// @call x[n]\n/// @grid 1\n/// @block 7\nextern "C"\n__launch_bounds__(64)\nHEAD\n{}',
    "spaced": "namespace s {\n  /// @call x[n]\n  /// @grid 1\n  /// @block 7\n  HEAD {}\n}",
    "declared": "/// @call x[n]\n/// @grid 1\n/// @block 7\nHEAD;\n\nHEAD {}",
    "used": "#define ONE(name) __global__ void name(int n, float* x) {}\n/// @call x[n]\n/// @grid 1\n/// @block 7\nONE(used)",
    "defined": "/// @call x[n]\n/// @grid 1\n/// @block 7\n#define TWO(name) \\\n  __global__ void name(int n, float* x) {}\n\n/// Text.\nTWO(defined)",
}
SOURCE = "\n\n".join(t.replace("HEAD", HEAD.format(n)) for n, t in PLACES.items())


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("saved", ["clean", "on Windows", "in a header"])
def test_every_style_of_comment(build, place, saved):
    files = {
        "clean": {"a.cu": SOURCE},
        "on Windows": {
            "a.cu": "\ufeff" + SOURCE.replace("\n", " \r\n").replace("\\ ", "\\")
        },
        "in a header": {"a.cu": '#include "b.cuh"', "b.cuh": SOURCE},
    }[saved]
    assert getattr(build(files).load().a, place).explain(X).block == (7, 1, 1)


@pytest.mark.parametrize("compiler", ["nvcc", "nvrtc"])
def test_lines_that_end_in_a_lone_cr_give_the_same_package(tree, toolkit, compiler):
    source = SOURCE
    if (compiler, toolkit.version) == ("nvrtc", (12, 0)):  # It refuses these two.
        source = source.replace(PLACES["used"], "").replace(PLACES["defined"], "")
    files = {
        "a.cu": '// Its kernel is elsewhere.\n#include "b.cuh"\n',
        "b.cuh": '#pragma once\n#include "c.cuh"\n',
        "c.cuh": source,
    }
    tree.write(files).generate("--compiler", compiler)
    clean = (tree.output / "a.py").read_bytes()
    tree.write({name: text.replace("\n", "\r") for name, text in files.items()})
    tree.generate("--compiler", compiler, "--force")
    assert (tree.output / "a.py").read_bytes() == clean


def test_other_comments_make_no_contract(tree):
    comments = "/// @callgraph\n/// See @call x\n/// @threads many\n"
    tree.write({"a.cu": comments + HEAD.format("k") + "{}"}).generate()
    assert '"contracts"' not in (tree.output / "a.py").read_text()
    assert "@threads many" in tree.load().a.k.__doc__


def test_the_settings_replace_a_comment_and_are_an_input(tree):
    def settings(block):
        return f"""[tool.cudagen.files."a.cu".contracts]
        "s::spaced" = '''
            @call x[n]
            @grid 1
            @block {block}
        '''"""

    tree.write({"a.cu": PLACES["spaced"].replace("HEAD", HEAD.format("spaced"))})
    for block in 8, 9:
        tree.write({"pyproject.toml": settings(block)})
        assert tree.run("--check").status
        tree.generate()
        assert tree.load().a.spaced.explain(X).block[0] == block


CONSTANTS = """
#include <cuda_fp16.h>
#define WIDTH (2 * BASE)
namespace inner {
constexpr int DEPTH = 3;
enum { LANES = 5 };
template <class T> struct Traits { static constexpr int threads = 8 * sizeof(T); using input = T; };

/// @call x[n, DEPTH]: dtype("typename Traits<T>::input")
/// @let a = WIDTH
/// @let b = N * sizeof(T) + LANES
/// @let c = SCALE if FLAG else 0
/// @let d = Traits_::threads
/// @grid 1
/// @block cpp("Traits<T>::threads")
template <class T, int N, bool FLAG = true, class Traits_ = Traits<double>>
__global__ void k(int n, void* x) {}
}
#undef WIDTH
#define WIDTH 1
template __global__ void inner::k<float, 7>(int, void*);
template __global__ void inner::k<half, 9, false>(int, void*);

/// @call x[n]
/// @grid 1
/// @block WIDTH
__global__ void later(int n, float* x) {}
"""


@compilers
def test_constants_are_those_that_the_kernel_sees(build, compiler):
    flags = "--compiler", compiler, "-DBASE=10", "-DSCALE=0.5f"
    module = build({"a.cu": CONSTANTS}, *flags).load().a
    wide, narrow = (
        module.k.explain(np.zeros((2, 3), t)) for t in ("float32", "float16")
    )
    assert wide.values == {"n": 2, "a": 20, "b": 33, "c": 0.5, "d": 64}
    assert narrow.values == {"n": 2, "a": 20, "b": 23, "c": 0, "d": 64}
    assert (wide.block[0], narrow.block[0], module.later.explain(X).block[0]) == (
        32,
        16,
        1,
    )
    with pytest.raises(ValueError, match="DEPTH is 3"):
        module.k.members[0].explain(np.zeros((2, 4), "float32"))


def test_a_constant_follows_the_target_that_runs(build, install_driver):
    source = f"""
    #if __CUDA_ARCH__ >= 900
    #define BLOCK 90
    #else
    #define BLOCK 80
    #endif
    /// @call x[n]
    /// @grid 1
    /// @block BLOCK
    {HEAD.format("k")} {{}}"""
    kernel = build({"a.cu": source}, arch="80,90").load().a.k
    cuda = install_driver([90, 80])
    kernel(Interface(device=0)), kernel(Interface(device=1))
    assert [launched.block[0] for launched in cuda.launches] == [90, 80]
    kernel[1, 1](8, Interface())


def test_sizes_alone_cost_no_further_compile(tree, monkeypatch):
    monkeypatch.delattr(asking, "translate")
    source = "/// @call x[*rows, cols]\n/// @let n = rows * cols\n/// @threads n\n"
    tree.write({"a.cu": source + HEAD.format("k") + "{}"}).generate()
    assert tree.load().a.k.explain(X).values["n"] == 100


def test_a_file_with_no_contract_imports_nothing_for_them(tree):
    program = """
import sys
from cudagen.cli.main import program
sys.argv[1:] = "kernels -o generated -q".split()
assert not program()
import generated
generated.a.k.pack(1, None)
print(*(name.removeprefix("cudagen.") for name in sys.modules))
"""
    tree.write({"a.cu": HEAD.format("k") + "{}"})
    imported = set(tree.python("-c", program).text.split())
    assert "generator.cuda.frontend" in imported
    # It must look for tags, and any launch's plan may need the tracer.
    folders = "generator.contracts.", "runtime.contracts."
    assert {name for name in imported if name.startswith(folders)} <= {
        "generator.contracts.mistakes",
        "generator.contracts.tags",
        "runtime.contracts.tracer",
    }
    assert not imported & {"generator.cuda.contracts", "runtime.dispatch.function"}


CONTRACT = "/// @call x[n]\n/// @grid 1\n/// @block 7\n"
FAULTY = "/// @call nothing that works\n"
OLD, LIVE = HEAD.format("old") + " {}", HEAD.format("k") + " {}"
MACRO = "#define ONE(name) " + HEAD.format("name") + " {}\n"
SWITCHED_OFF = {
    "slashes": f"{FAULTY}// {OLD}\n\n{LIVE}",
    "with no gap": f"{CONTRACT}// template <class T>\n// {OLD}\n{LIVE}",
    "stars": f"/*\n{FAULTY}{OLD}\n*/\n{LIVE}",
    "stars below": f"{FAULTY}/* {OLD} */\n\n{LIVE}",
    "a macro's call": f"{MACRO}{FAULTY}// ONE(old)\nONE(k)",
    "if": f"#if 0\n#if 1\n#endif\n{FAULTY}\n#endif\n{LIVE}",
    "a declaration": f"#if 0\n{CONTRACT}{HEAD.format('k')};\n#endif\n{LIVE}",
    "if below": f"{CONTRACT}#if 0\n{HEAD.format('k')};\n#endif\n{LIVE}",
    "a macro": f"#if 0\n{CONTRACT}{MACRO}#else\n{MACRO}#endif\nONE(k)",
}


@pytest.mark.parametrize("way", SWITCHED_OFF)
def test_a_contract_is_switched_off_with_its_kernel(tree, way):
    assert "warning" not in tree.write({"a.cu": SWITCHED_OFF[way]}).generate().text
    assert '"contracts"' not in (tree.output / "a.py").read_text()


BESIDE_DEAD_CODE = {
    "else": f"#if 0\n{FAULTY}{OLD}\n#else\n{CONTRACT}{LIVE}\n#endif",
    "after it": f"{FAULTY}// {OLD}\n{CONTRACT}{LIVE}",
    "an older head": f"{CONTRACT}// __global__ void k(float* x) {{\n{LIVE}",
    "an example": f"{CONTRACT}/// @code\n/// {OLD}\n/// @endcode\n{LIVE}",
    "a macro's use": f"{CONTRACT}/// ONE(example)\n{MACRO}ONE(k)",
}


@pytest.mark.parametrize("way", BESIDE_DEAD_CODE)
def test_dead_code_leaves_a_live_contract_alone(tree, way):
    tree.write({"a.cu": BESIDE_DEAD_CODE[way]}).generate()
    assert tree.load().a.k.explain(X).block == (7, 1, 1)


TEMPLATES = """
/// @call x[n] -> y[2 * n]
/// @grid 1
/// @block sizeof(T)
template <class T>  // any number
// Between the two.
__global__ void remark(int n, const T* x, T* y) {}
template __global__ void remark(int, const float*, float*);

template <class T>
/// @call x[n] -> y[2 * n]
/// @grid 1
/// @block sizeof(T)
__global__ void inside(int n, const T* x, T* y) {}
template __global__ void inside(int, const float*, float*);

/// @call x[n] -> y[2 * n]
/// @grid 1
/// @block sizeof(T)
template <class T>
__global__ void renamed(int n, const T* x, T* y) {}
template <>
// Its own way.
__global__ void renamed<float>(int count, const float* y, float* x) {}

/// @call x[n]
/// @threads n
template <class T>
__global__ void overloaded(int n, T* x) {}
template <class T>
__global__ void overloaded(T* to, T value) {}
template <>
__global__ void overloaded<float>(float* out, float fill) {}
"""


@compilers
@pytest.mark.parametrize("name", ["remark", "inside", "renamed"])
def test_templates_with_comments_and_specialisations(build, compiler, name):
    kernel = getattr(build({"a.cu": TEMPLATES}, "--compiler", compiler).load().a, name)
    told = kernel.explain(x=X)
    assert (told.block[0], told.outputs) == (4, {"y": ((200,), "float32")})
    assert kernel.__doc__.count("@call x[n] -> y[2 * n]") == 1


def test_a_specialisation_takes_no_contract_from_another_overload(build):
    kernel = build({"a.cu": TEMPLATES}, "--compiler", "nvcc").load().a.overloaded
    assert "@call" not in (kernel.__doc__ or "")


@pytest.mark.parametrize("place", PLACES)
def test_the_doc_has_the_contract_wherever_it_is_written(build, place):
    doc = getattr(build({"a.cu": SOURCE}).load().a, place).__doc__
    assert doc.count("@call") == doc.count("@grid 1") == 1
