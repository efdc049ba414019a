"""Edits of contracts and comments spare the compiler, and change no result."""

import shutil

import pytest
from support.trees import Tree, compilers

from cudagen.generator.cuda import reuse

SOURCE = r"""#include "tile.h"
// Remark.
__device__ char text[] = R"(
// Text.
)";
#if FLAG
/// @call y[TILE]
/// @grid 1
/// @block 1
#endif
__global__ void marked(float* y) { *y = __LINE__ + text[5]; }  // Trailing.

__global__ void listed(float* y /* Inner. */, int n) { *y = n; }
"""
# Only contracts use TILE, so the preprocessed text does not show its value.
HEADER = """#define FLAG 1
// Header.
#define TILE 8
#ifndef TILE
#define TILE 4
#endif
"""
FILES = {
    "a.cu": SOURCE,
    "tile.h": HEADER,
    "pyproject.toml": '''
    [tool.cudagen]
    debug = true
    [tool.cudagen.files."a.cu".contracts]
    listed = """
    @call y[n, TILE]
    @grid FLAG
    @block 32
    """
    ''',
}
NOTHING, PREPROCESSOR = set(), {"preprocessor"}


class Project:
    def __init__(self, built, folder, compiler):
        self.tree, self.flags = Tree(folder), ("--compiler", compiler)
        shutil.copytree(built.root.parent, folder, dirs_exist_ok=True)

    def edit(self, old, new):
        paths = [*self.tree.kernels.iterdir(), self.tree.root / "pyproject.toml"]
        (path,) = (path for path in paths if old in path.read_text())
        path.write_text(path.read_text().replace(old, new))
        return self

    def tools(self, *flags, status=0):
        """Build, and return the kinds of tool that ran."""
        self.result = self.tree.run("-v", *self.flags, *flags)
        assert self.result.status == status, self.result.text
        commands = [line for line in self.result.text.split("\n") if line[:2] == "$ "]
        return {
            "preprocessor" if "-E " in command else "compiler" for command in commands
        }

    def equals_a_clean_build(self):
        incremental = self.tree.snapshot()
        assert "compiler" in self.tools("--force")
        return self.tree.snapshot() == incremental


@pytest.fixture
def project(build, tmp_path, compiler):
    return Project(build(FILES, "--compiler", compiler), tmp_path, compiler)


@compilers
def test_contracts_and_comments_need_no_compiler(project, compiler):
    before = project.tree.snapshot()
    assert project.edit("@block 32", "@block 64").tools("--check", status=1) == NOTHING
    assert project.tools() == NOTHING
    assert project.edit("@grid FLAG", "@grid n").tools() == NOTHING
    assert project.edit("@grid n", "@grid n +").tools(status=1) == NOTHING
    assert project.edit("Header.", "A longer one.").tools(status=1) == PREPROCESSOR
    assert project.edit("@grid n +", "@grid FLAG + 1").tools() == NOTHING
    project.edit("Remark.", '"').edit("Trailing.", "")
    project.edit("Inner.", "Longer now." if compiler == "nvcc" else "Other.")
    assert project.edit("y[TILE]", "y[m, TILE]").tools() == PREPROCESSOR
    assert project.tree.snapshot()["a.py"] != before["a.py"]
    assert project.equals_a_clean_build()


@pytest.mark.parametrize("compiler", ["nvrtc"])
def test_a_new_name_is_asked_for_once(project):
    assert project.edit("@block 32", '@block cpp("TILE * 4")').tools() == {"compiler"}
    assert project.edit("@grid FLAG", "@grid 2").tools() == NOTHING


@pytest.mark.parametrize("compiler", ["nvrtc"])
def test_a_question_that_fails_the_others_leaves_no_answer_behind(project):
    project.edit("@block 32", '@block cpp("1 /*") * cpp("TILE + 1")').tools(status=1)
    assert 'cannot evaluate cpp("TILE + 1")' in project.result.text
    project.edit('cpp("1 /*") * ', "").tools()


@pytest.mark.parametrize(
    ("compiler", "old", "new"),
    [
        ("nvrtc", "Remark.", "Moves\n// a line."),
        ("nvrtc", "Text.", "Is no comment."),
        ("nvrtc", "TILE 8", "TILE 16"),
        ("nvrtc", "Inner.", "Moves a column."),
        ("nvrtc", "Header.", "Swallows a line. \\"),
        ("nvcc", "Header.", "Swallows a line. \\ "),
    ],
)
def test_an_edit_that_may_change_the_code_is_compiled(project, old, new):
    project.edit(old, new).tools()
    assert "ptxas" in project.result.text


@compilers
def test_the_preprocessor_has_the_last_word(project, monkeypatch):
    monkeypatch.setattr(reuse, "without_comments", lambda text, keep_columns: "")
    project.tools("--force")
    assert project.edit("*y = n;", "*y = -n;").tools() == {"preprocessor", "compiler"}
    assert "neg." in project.tree.load().a.PTX


@pytest.mark.parametrize(("compiler", "quotes"), [("nvcc", False), ("nvrtc", True)])
def test_a_warning_is_shown_again_as_a_compile_would(project, quotes):
    project.edit("*y = __LINE__", "int unused; *y = __LINE__").tools()
    assert ("compiler" in project.edit("Trailing.", "Edited.").tools()) == quotes
    assert "kernels/a.cu(11): warning #177-D" in project.result.text
    assert "Trailing." not in project.result.text


def test_an_options_file_has_no_comments(tree):
    files = {"a.cu": "__global__ void k(float* y) { *y /= y[1]; }"}
    files["pyproject.toml"] = '[tool.cudagen]\nflags = ["--options-file=options"]'
    for option in "true", "false":
        tree.write(files | {"options": f"-I a//b -prec-div={option}"}).generate()
    assert "div.full" in tree.load().a.PTX
