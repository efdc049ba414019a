"""Each source of a linked module has its own comments and `contracts` table."""

import numpy as np
import pytest
from support.trees import compilers

MODULE = '[tool.cudagen.modules.m]\nsources = ["a.cu", "b.cu"]\n'


def table(file, block):
    return (
        f'[tool.cudagen.files."{file}".contracts]\n'
        f'render = "@call x[n]\\n@grid 1\\n@block {block}"\n'
    )


def render(type_, end=" {}"):
    return f"__global__ void render(int n, {type_}* x){end}\n"


def blocks(tree):
    """Return the block that the float and the double kernel each get."""
    module = tree.load().m
    return [module.render.explain(np.zeros(3, t)).block[0] for t in ("f4", "f8")]


@compilers
@pytest.mark.parametrize("form", ["{}", "static {}", "namespace {{\n{}}}"])
def test_each_table_is_for_its_own_file(tree, compiler, form):
    use = "void* keep_{} = (void*)render;" if compiler == "nvcc" else ""
    tree.write(
        {
            "a.cu": form.format(render("float")) + use.format("a"),
            "b.cu": form.format(render("double")) + use.format("b"),
        }
    )
    for first in 7, 8:  # An edit of the first table makes the module stale too.
        settings = MODULE + table("a.cu", first) + table("b.cu", 9)
        tree.write({"pyproject.toml": settings})
        assert tree.run("--check", "--compiler", compiler).status
        tree.generate("--compiler", compiler)
        assert blocks(tree) == [first, 9]


def test_a_table_leaves_the_comment_of_another_file_alone(tree):
    comment = "/// @call x[n]\n/// @grid 1\n/// @block 7\n"
    files = {"a.cu": comment + render("float"), "b.cu": render("double")}
    tree.write({**files, "pyproject.toml": MODULE + table("b.cu", 9)}).generate()
    assert blocks(tree) == [7, 9]


@pytest.mark.parametrize("in_table", [True, False])
def test_a_file_may_give_a_contract_to_a_kernel_that_it_declares(tree, in_table):
    comment = "" if in_table else "/// @call x[n]\n/// @grid 1\n/// @block 7\n"
    files = {"a.cu": comment + render("float", ";"), "b.cu": render("float")}
    settings = MODULE + table("a.cu", 7) * in_table
    tree.write({**files, "pyproject.toml": settings}).generate()
    assert tree.load().m.render.explain(np.zeros(3, "f4")).block[0] == 7


def test_each_file_takes_its_own_branch_of_a_shared_header(tree):
    header = (
        "/// @call x[n]\n/// @grid 1\n#ifdef WIDE\n/// @block 9\n#else\n/// @block 7\n"
        "#endif\n" + render("REAL")
    )
    files = {
        "a.cu": '#define REAL float\n#include "c.cuh"\n',
        "b.cu": '#define REAL double\n#define WIDE\n#include "c.cuh"\n',
    }
    tree.write({**files, "c.cuh": header, "pyproject.toml": MODULE}).generate()
    assert blocks(tree) == [7, 9]


@pytest.mark.parametrize("in_table", [True, False])
def test_static_kernels_that_share_a_symbol_are_refused(tree, in_table):
    comment = "" if in_table else "/// @call x[n]\n/// @grid 1\n/// @block 7\n"
    files = dict.fromkeys(["a.cu", "b.cu"], f"{comment}static {render('float')}")
    settings = MODULE + (table("a.cu", 7) + table("b.cu", 9)) * in_table
    result = tree.write({**files, "pyproject.toml": settings}).run(
        "--compiler", "nvrtc"
    )
    assert result.status and "static kernel" in result.text
