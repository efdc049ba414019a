"""A contract follows the preprocessor, and each of its tags is heeded or refused."""

import re

import numpy as np
import pytest
from support.contracts import contracts_in
from support.fake_arrays import Interface
from support.trees import Tree, compilers

from cudagen import CudaError
from cudagen.generator.cuda import questions as asking

X = np.zeros(100, "float32")
WORDS = {
    "CALL": "/// @call x[n]\n/// @grid 1",
    "RIGHT": "/// @block 7",
    "WRONG": "/// @block 9",
    "HEAD": "__global__ void NAME(int n, float* x)",
    "TEMPLATE": "__global__ void NAME(int n, T* x)",
    "INSTANCE": "template __global__ void NAME(int, float*);",
    "MAKE": "#define M_NAME(name) __global__ void name(int n, float* x) {}",
}


def written(name, lines):
    """Return a source from lines that `|` separates."""
    text = re.sub("|".join(WORDS), lambda word: WORDS[word[0]], lines)
    return text.replace("NAME", name).replace("|", "\n") + "\n\n"


HEEDED = {
    "first": "#ifdef ON|CALL|RIGHT|#else|CALL|WRONG|#endif|HEAD {}",
    "second": "#ifndef ON|CALL|WRONG|#else|CALL|RIGHT|#endif|HEAD {}",
    "third": "#if ON > 5|CALL|WRONG|#elif ON \\| == 2|CALL|RIGHT|#else|WRONG|#endif|HEAD {}",
    "one_tag": "CALL|#if ON|RIGHT|#else|WRONG||#endif|HEAD {}",
    "nested": "#if ON|CALL|#if !ON|WRONG|#endif|#endif|RIGHT|HEAD {}",
    "wrapped": "CALL|/// @block 3|#if ON|/// + 4|#else|/// + 6|#endif|HEAD {}",
    "two_bodies": "CALL|RIGHT|#if !ON|HEAD {}|#else|HEAD {}|#endif",
    "two_heads": "CALL|RIGHT|#if !ON|HEAD|#else|HEAD|#endif|{}",
    "own": "CALL|WRONG|#if !ON|HEAD {}|#else|CALL|RIGHT|HEAD {}|#endif",
    "next": "CALL|WRONG|#if !ON|__global__ void gone() {}|#endif|CALL|RIGHT|HEAD {}",
    "declared": "#if ON|CALL|RIGHT|HEAD;|#else|CALL|WRONG|HEAD;|#endif||HEAD {}",
    "repeated": "CALL|RIGHT|HEAD;||CALL|RIGHT|HEAD;||HEAD {}",
    "macro": "#if ON|CALL|RIGHT|MAKE|#else|CALL|WRONG|MAKE|#endif|M_NAME(NAME)",
    "again": "CALL|RIGHT|MAKE|M_NAME(NAME)|#undef M_NAME|CALL|WRONG|MAKE",
    "calls": "MAKE|CALL|RIGHT|M_NAME(NAME)|CALL|WRONG|M_NAME(NAME_too)",
    "between": "CALL|template <class T>|RIGHT|TEMPLATE {}|INSTANCE",
    "parameters": "CALL|__global__ void NAME(int n,|RIGHT|float* x) {}",
    "constant": "#if ON|#define B 7|CALL|/// @block B|#else|CALL|WRONG|#endif|HEAD {}",
    "header": '#if __has_include("b.cuh")|CALL|RIGHT|#else|CALL|WRONG|#endif|HEAD {}',
    "literal": 'constexpr auto text = R"(|CALL||)";|CALL|RIGHT|HEAD {}',
}
BY_MACRO = "macro", "again", "calls"


def source_of(names):
    return "#define ON 2\n" + "".join(written(name, HEEDED[name]) for name in names)


@compilers
@pytest.mark.parametrize("name", HEEDED)
def test_the_tags_that_the_compiler_reads_are_heeded(
    build, tree, toolkit, compiler, name
):
    alike = [each for each in HEEDED if (each in BY_MACRO) == (name in BY_MACRO)]
    if name in BY_MACRO and (compiler, toolkit.version) == ("nvrtc", (12, 0)):
        result = tree.write({"a.cu": source_of([name])}).run("--compiler", compiler)
        assert result.status == 1 and "that a macro declares" in result.text
        return
    tree = build({"a.cu": source_of(alike), "b.cuh": ""}, "--compiler", compiler)
    kernel = getattr(tree.load().a, name)
    assert kernel.explain(X).block == (7, 1, 1)
    assert "warning: @" not in tree.log.text and "@block 9" not in kernel.__doc__


def test_a_define_of_the_build_chooses_the_branch(tree):
    source = written("k", "#ifdef ON|CALL|RIGHT|#else|CALL|WRONG|#endif|HEAD {}")
    for flags, block in ((), 9), (["-DON"], 7):
        tree.write({"a.cu": source}).generate(*flags)
        assert tree.load().a.k.explain(X).block[0] == block


@pytest.mark.parametrize(
    "lines",
    [
        "#if __CUDA_ARCH__ >= 900|CALL|WRONG|#else|CALL|RIGHT|#endif|HEAD {}",
        "#if __CUDA_ARCH__ >= 900|CALL|WRONG|HEAD {}|#else|CALL|RIGHT|HEAD {}|#endif",
    ],
)
def test_each_target_has_its_own_branch(build, install_driver, lines):
    kernel = build({"a.cu": written("k", lines)}, arch="80,90").load().a.k
    cuda = install_driver([90, 80])
    kernel(Interface(device=0)), kernel(Interface(device=1))
    assert [launched.block[0] for launched in cuda.launches] == [9, 7]


def test_a_skipped_contract_or_kernel_leaves_no_contract(tree):
    source = written("a", "#ifdef OFF|CALL|RIGHT|#endif|HEAD {}")
    source += written("b", "CALL|#ifdef OFF|__global__ void gone() {}|#endif|HEAD {}")
    source += written("c", "CALL|#ifdef OFF|HEAD {}|#endif")
    source += written("d", "#ifdef OFF|CALL||RIGHT|int a; // @grid 1|#endif")
    assert "warning" not in tree.write({"a.cu": source}).generate().text
    assert contracts_in(tree.output / "a.py") == {}


def test_guards_and_whole_kernels_in_a_branch_cost_no_compile(tree, monkeypatch):
    monkeypatch.delattr(asking, "translate")
    header = written("k", "#ifndef B_H|#define B_H|CALL|RIGHT|MAKE|#endif")
    source = '#include "b.cuh"\nM_k(k)\n'
    source += written("on", "#ifndef OFF|CALL|RIGHT|HEAD {}|#endif")
    source += written("off", "#ifdef OFF|CALL|RIGHT|HEAD {}|#endif")
    tree.write({"a.cu": source, "b.cuh": header}).generate()
    assert contracts_in(tree.output / "a.py").keys() == {"k", "on"}


# The line at fault has `@require NAME`, or else is the first `@call`.
LOOSE, LOST = "/// @require NAME", "this @require is part of no contract"
REFUSED = {
    "gap": (f"{LOOSE}||CALL|RIGHT|HEAD {{}}", LOST),
    "definition": (f"CALL|RIGHT|HEAD;||{LOOSE}|HEAD {{}}", LOST),
    "declaration": (f"{LOOSE}|HEAD;||CALL|RIGHT|HEAD {{}}", LOST),
    "endif": (f"#ifndef OFF|{LOOSE}|#endif||CALL|RIGHT|HEAD {{}}", LOST),
    "body": (f"CALL|RIGHT|HEAD {{|{LOOSE}|}}", LOST),
    "trailing": (f"CALL|RIGHT|HEAD {{}} {LOOSE}", LOST),
    "above_define": (f"{LOOSE}|#define NAME_SIZE 4|CALL|RIGHT|HEAD {{}}", LOST),
    "macro_call": (f"CALL|RIGHT|MAKE|{LOOSE}|M_NAME(NAME)", LOST),
    "macro": (f"{LOOSE}|MAKE|CALL|RIGHT|M_NAME(NAME)", LOST),
    "in_macro": ("#define M_NAME \\|/* @require NAME */ \\|HEAD {}|M_NAME", LOST),
    "instance": (f"CALL|RIGHT|template <class T> TEMPLATE {{}}|{LOOSE}|INSTANCE", LOST),
    "special": (
        f"CALL|RIGHT|template <class T> TEMPLATE {{}}|{LOOSE}|template <> HEAD {{}}",
        LOST,
    ),
    "two": ("CALL|WRONG|HEAD;||CALL|RIGHT|HEAD {}", "has another contract"),
    "instance_call": (
        "template <class T> TEMPLATE {}|CALL|RIGHT|INSTANCE",
        "Move the comment above the definition",
    ),
    "renamed": (
        "CALL|RIGHT|HEAD;||__global__ void NAME(int m, float* y) {}",
        "the same names in both",
    ),
    "joined": ("/// Prose. @call x[n]|/// @threads n|HEAD {}", "start of a line"),
}


@pytest.fixture(scope="module")
def refusals(tmp_path_factory):
    source = "".join(written(name, lines) for name, (lines, _) in REFUSED.items())
    tree = Tree(tmp_path_factory.mktemp("refused")).write({"a.cu": source})
    found = re.findall(r"a.cu:(\d+): error: (.*)", tree.run().text)
    return {int(number): problem for number, problem in found}


@pytest.mark.parametrize("name", REFUSED)
def test_any_other_tag_is_refused(refusals, name):
    texts = {each: written(each, lines) for each, (lines, _) in REFUSED.items()}
    source, own = "".join(texts.values()), texts[name]
    offset = source.index(own) + own.index("@require" if "@require" in own else "@call")
    assert REFUSED[name][1] in refusals[source.count("\n", 0, offset) + 1]


def test_a_macro_with_two_contracts_in_force_is_refused(tree):
    use = '#include "b.cuh"|#undef M_NAME|#undef WHICH'
    source = (
        f"CALL|RIGHT|MAKE|#define WHICH a|{use}|CALL|WRONG|MAKE|#define WHICH b|{use}"
    )
    result = tree.write({"a.cu": written("k", source), "b.cuh": "M_k(WHICH)"}).run()
    assert "error: M_k is defined again with another contract" in result.text


def test_tags_above_a_kernel_with_no_contract_get_a_warning(tree):
    result = tree.write({"a.cu": written("k", "RIGHT|HEAD {}")}).generate()
    assert "a.cu:1: warning: @block has no effect" in result.text


@pytest.mark.parametrize("head", ["HEAD", "KERNEL void NAME(int n, float* x)"])
def test_a_contract_that_a_line_directive_hides_is_refused(tree, head):
    lines = '#define KERNEL __global__|#line 50 "other.cu"|CALL|RIGHT|'
    source = written("k", lines + head + " {}")
    assert "Remove any #line above it" in tree.write({"a.cu": source}).run().text


def test_flags_in_a_file_choose_the_branch_and_the_constants(tree):
    source = written(
        "k", "#ifdef ON|/// @call x[n, wide]|/// @threads n|#endif|HEAD {}"
    )
    tree.write({"a.cu": source, "options": "-DON -Dwide=8"})
    tree.generate("--flag=--options-file=options")
    assert tree.load().a.k.explain(np.zeros((2, 8), "float32")).values == {"n": 2}


@pytest.mark.parametrize(
    "lines",
    [
        "#ifdef OFF|CALL|WRONG|#else|CALL|RIGHT|#endif|HEAD {}",
        "#define W 8|/// @call x[n, W]|/// @threads n|HEAD {}",
    ],
)
def test_a_header_that_cannot_be_asked_about_is_refused(tree, lines):
    tree.write({"a.cu": "#include <b.cuh>", "inner/b.cuh": written("k", lines)})
    result = tree.run(f"--flag=-I{tree.kernels / 'inner'}")
    assert result.status and "an absolute path leads to this file" in result.text


def test_a_contract_of_one_target_is_not_used_on_another(build, install_driver):
    source = written("k", "#if __CUDA_ARCH__ >= 900|CALL|RIGHT|#endif|HEAD {}")
    kernel = build({"a.cu": source}, arch="80,90").load().a.k
    cuda = install_driver([90, 80])
    kernel(Interface(device=0))
    with pytest.raises(CudaError, match=r"only for 9\.0"):
        kernel(Interface(device=1))
    kernel[1, 3](8, Interface(device=1))
    assert [launched.block[0] for launched in cuda.launches] == [7, 3]


def test_a_skipped_pragma_above_a_kernel_hides_no_constant(tree):
    source = (
        "#ifdef __clang__\n#pragma clang diagnostic push\n#endif\n"
        "template <int B> __global__ void k(int n, float* x) {}\n"
        "template __global__ void k<7>(int, float*);\n"
    )
    table = (
        '[tool.cudagen.files."a.cu".contracts]\nk = "@call x[n]\\n@grid 1\\n@block B"'
    )
    tree.write({"a.cu": source, "pyproject.toml": table}).generate()
    assert tree.load().a.k.explain(X).block == (7, 1, 1)
