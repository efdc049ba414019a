"""A run that changed nothing is replayed, until anything that it relied on changes."""

import os
import shutil
import sys
import time

import pytest
from support.trees import PATHS, Tree, kernel, script

from cudagen.generator.store import cache, last_run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux replays")

FILES = {
    "a.cu": '#include "outer.h"\n' + kernel("k", "int unused; *y = VALUE;"),
    "../include/.keep": "",
    "../later/outer.h": "#define VALUE 1",
    "pyproject.toml": '[tool.cudagen]\ninclude = ["include", "later"]',
}
PROGRAM = """
import sys
from cudagen.cli.main import program
status = program()
print("generator" if "cudagen.generator.pipeline" in sys.modules else "replayed")
sys.exit(status)
"""


def run(tree, *flags, **variables):
    result = tree.python("-c", PROGRAM, *PATHS, *flags, **variables)
    text, _, way = result.text.rstrip().rpartition("\n")
    return way, result._replace(text=text)


def recorded(tree, *flags, **variables):
    """A run keeps no record beside a file so new that its stamp could hide an edit."""
    for _ in range(20):
        way, result = run(tree, *flags, **variables)
        if way == "replayed":
            return result
        time.sleep(0.2)
    pytest.fail(f"never replayed: {result.text}")


def edit_unseen(path, old, new):
    """With the same size and time."""
    status = path.stat()
    path.write_text(path.read_text().replace(old, new))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.fixture
def tree(build, tmp_path):
    tree = Tree(tmp_path)
    shutil.copytree(build(FILES).root.parent, tmp_path, dirs_exist_ok=True)
    return tree


@pytest.mark.parametrize("flags", [(), ("--check",), ("-q",), ("-v",)])
def test_it_says_what_the_generator_does(tree, flags):
    assert recorded(tree, *flags) == (0, tree.run(*flags).text.rstrip())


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
    recorded(tree), recorded(tree, "--check")
    change(tree)
    assert run(tree, "--check")[1].status == 1
    assert "nothing changed" not in run(tree)[1].text
    assert tree.run("--check").status == 0


@pytest.mark.parametrize("target", ["link", "a.cu/below", "gone"])
def test_a_link_that_leads_nowhere_hides_no_new_source(tree, target):
    (tree.kernels / "link").symlink_to(target)
    recorded(tree, "--check")
    CHANGES["new source"](tree)
    assert run(tree, "--check")[1].status == 1


def test_a_project_in_a_folder_that_is_named_like_bytecode(tree):
    tree.root = tree.root.rename(tree.root.with_name("no__pycache__"))
    recorded(tree, "--check")
    edit_unseen(tree.root / "later/outer.h", "1", "2")
    assert run(tree, "--check")[1].status == 1


def test_a_source_that_is_saved_unchanged_keeps_the_record(tree):
    recorded(tree)
    (tree.kernels / "a.cu").touch()
    assert run(tree)[0] == "replayed"


def test_an_early_error_is_all_that_is_shown(tree):
    """The run ends while its other thread is still importing."""
    CHANGES["source"](tree)
    result = run(tree, "--cuda-home", "/nowhere")[1]
    assert (result.status, "Traceback" in result.text) == (2, False)


def test_a_change_to_the_machine_is_noticed(tree, tmp_path):
    release, system = tmp_path / "release", tmp_path / "system"
    body = f'[ "$1" = --version ] && exec cat {release}\nexec g++ "$@"'
    flags = "--ccbin", script(tmp_path / "bin/g++", body)
    release.write_text("g++ 1")
    system.mkdir()
    (system / "far.h").write_text("// 1")
    tree.write({"../later/outer.h": f'#include "{system}/far.h"\n#define VALUE 1'})
    for change in (
        lambda: release.write_text("g++ 2"),
        lambda: edit_unseen(system / "far.h", "1", "2"),
        lambda: tree.environment.update(NVCC_APPEND_FLAGS="-DX"),
        lambda: [
            path.unlink() for path in tree.cache.glob("*/*/*") if path.name != "run"
        ],
    ):
        recorded(tree, *flags)
        change()
        assert run(tree, *flags)[1].compiled == ["a"]


@pytest.mark.parametrize(
    ("flags", "variables"),
    [
        (["--force"], {}),
        (["--hook"], {}),
        (["--log", "../log"], {}),
        (["--check", "-DX"], {}),
        ([], {"CUDA_ARCH": ""}),  # The driver is asked for the GPUs.
    ],
)
def test_what_is_never_replayed(tree, flags, variables):
    assert {run(tree, *flags, **variables)[0] for _ in range(3)} == {"generator"}


def test_a_check_makes_no_cache(tree):
    shutil.rmtree(tree.cache)
    assert [run(tree, "--check")[1].status for _ in range(2)] == [0, 0]
    assert not tree.cache.exists()


def test_a_damaged_record_is_passed_over(tree):
    expected = recorded(tree)
    (path,) = tree.cache.glob("*/*/run")
    path.write_bytes(path.read_bytes().replace(b"nothing", b"NOTHING"))
    assert run(tree) == ("generator", expected)


def test_a_replay_keeps_its_modules_in_the_cache(tree):
    recorded(tree)
    items = list(tree.cache.glob("*/*/*"))
    for path in items:
        os.utime(path, (0, 0))
    assert run(tree)[0] == "replayed"
    assert [path.stat().st_mtime > 0 for path in items] == [True] * 3


@pytest.mark.parametrize("home", ["", "/elsewhere"])
def test_records_lie_in_the_cache(monkeypatch, home):
    monkeypatch.delenv("CUDAGEN_CACHE_DIR", raising=False)
    monkeypatch.setenv("XDG_CACHE_HOME", home)
    assert last_run.cache_folder() == str(cache.folder())
