"""A run that follows an unchanged one notices every change since."""

import os
import shutil

import pytest
from support.trees import IS_WINDOWS, Tree, kernel, script

posix = pytest.mark.skipif(IS_WINDOWS, reason="needs links or a shell script")

FILES = {
    "a.cu": '#include "outer.h"\n' + kernel("k", "int unused; *y = VALUE;"),
    "../include/.keep": "",
    "../later/outer.h": "#define VALUE 1",
    "pyproject.toml": '[tool.cudagen]\ninclude = ["include", "later"]',
}


def edit_unseen(path, old, new):
    """Edit a file, and keep its size and time."""
    status = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.fixture
def tree(build, tmp_path):
    tree = Tree(tmp_path)
    shutil.copytree(build(FILES).root.parent, tmp_path, dirs_exist_ok=True)
    return tree


CHANGES = {
    "source": lambda t: edit_unseen(t.kernels / "a.cu", "void k", "void q"),
    "header": lambda t: edit_unseen(t.root / "later/outer.h", "1", "2"),
    "shadow": lambda t: t.write({"../include/outer.h": "#define VALUE 2"}),
    "new source": lambda t: t.write({"d/b.cu": kernel("k")}),
    "nearer settings": lambda t: t.write(
        {"./pyproject.toml": '[tool.cudagen]\ninclude = ["../later"]'}
    ),
    "output": lambda t: edit_unseen(t.output / "a.py", "sm_80", "sm_81"),
    "orphan": lambda t: shutil.copy(t.output / "a.py", t.output / "b.py"),
}


@pytest.mark.parametrize("change", CHANGES.values(), ids=CHANGES)
def test_a_change_to_the_project_is_noticed(tree, change):
    assert "nothing changed" in tree.generate().text
    change(tree)
    assert tree.run("--check").status == 1
    assert "nothing changed" not in tree.generate().text
    assert tree.run("--check").status == 0


@posix
@pytest.mark.parametrize("target", ["link", "a.cu/below", "gone"])
def test_a_link_that_leads_nowhere_hides_no_new_source(tree, target):
    (tree.kernels / "link").symlink_to(target)
    assert tree.run("--check").status == 0
    CHANGES["new source"](tree)
    assert tree.run("--check").status == 1


def test_a_project_in_a_folder_that_is_named_like_bytecode(tree):
    tree.root = tree.root.rename(tree.root.with_name("no__pycache__"))
    assert tree.run("--check").status == 0
    edit_unseen(tree.root / "later/outer.h", "1", "2")
    assert tree.run("--check").status == 1


def test_an_early_error_is_all_that_is_shown(tree):
    CHANGES["source"](tree)
    words = "kernels", "-o", "generated", "--cuda-home", "/nowhere"
    result = tree.python("-m", "cudagen", *words)
    assert (result.status, "Traceback" in result.text) == (2, False)


@posix
def test_a_change_to_the_machine_is_noticed(tree, tmp_path):
    release, system = tmp_path / "release", tmp_path / "system"
    body = f'[ "$1" = --version ] && exec cat {release}\nexec g++ "$@"'
    flags = "--ccbin", script(tmp_path / "bin/g++", body)
    release.write_text("g++ 1")
    system.mkdir()
    (system / "far.h").write_text("// 1")
    tree.write({"../later/outer.h": f'#include "{system}/far.h"\n#define VALUE 1'})
    tree.generate(*flags)
    for change in (
        lambda: release.write_text("g++ 2"),
        lambda: edit_unseen(system / "far.h", "1", "2"),
        lambda: tree.environment.update(NVCC_APPEND_FLAGS="-DX"),
        lambda: shutil.rmtree(tree.cache),
    ):
        assert tree.generate(*flags).compiled == []
        change()
        assert tree.generate(*flags).compiled == ["a"]


def test_a_check_makes_no_cache(tree):
    shutil.rmtree(tree.cache)
    assert [tree.run("--check").status for _ in range(2)] == [0, 0]
    assert not tree.cache.exists()


def test_an_unchanged_run_marks_its_items_in_the_cache_as_used(tree):
    items = list(tree.cache.glob("*/*/*"))
    for path in items:
        os.utime(path, (0, 0))
    assert tree.generate().compiled == []
    # The module and the support files are used, but not the compiler's own results.
    assert sorted(path.stat().st_mtime > 0 for path in items) == [False, True, True]
