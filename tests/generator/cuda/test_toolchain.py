import sys
from functools import partial
from pathlib import Path

import pytest
from support.trees import kernel, script

from cudagen.generator.cuda import installations as finding

NOWHERE = {"CONDA_PREFIX": "", "CUDA_HOME": "", "CUDA_PATH": ""}


@pytest.fixture
def tree(tree):
    return tree.write({"a.cu": kernel("k")})


@pytest.fixture
def nvcc(toolkit):
    return toolkit.program


@pytest.fixture
def hidden(nvcc, monkeypatch):
    """No toolkit is in any wheel or usual folder."""
    monkeypatch.setattr(finding, "USUAL_FOLDERS", ())
    monkeypatch.setattr(
        sys, "path", [p for p in sys.path if not Path(p, "nvidia").exists()]
    )


def test_the_order_of_the_search(tmp_path, nvcc, hidden, monkeypatch):
    homes = ["site/nvidia/cu13", "conda", "home", "path", "on_path", "usual/cuda-1"]
    programs = [script(tmp_path / home / "bin/nvcc", "") for home in homes]
    sys.path.insert(0, str(tmp_path / "site"))
    for variable, home in zip(
        [*NOWHERE, "PATH"], [*homes[1:4], "on_path/bin"], strict=True
    ):
        monkeypatch.setenv(variable, str(tmp_path / home))
    monkeypatch.setattr(finding, "USUAL_FOLDERS", [f"{tmp_path}/usual/cuda-*"])
    assert [each.program for each in finding.installations("nvcc", None)] == programs
    chosen = finding.installations("nvcc", tmp_path / "path")
    assert [each.program for each in chosen] == [programs[3]]


def test_no_compiler(tree, hidden):
    result = tree.run(PATH="", **NOWHERE)
    assert result.status == 2
    for expected in (
        "no nvcc was found in NVIDIA's wheels",
        "CUDA_HOME",
        "cudagen[cu13]",
    ):
        assert expected in result.text
    assert tree.command("doctor", PATH="", **NOWHERE).status == 2


@pytest.mark.parametrize(
    "options", [((), {"PATH": "/nowhere"}), (("--ccbin", "/nowhere"), {})]
)
def test_no_host_compiler(tree, options):
    result = tree.run(*options[0], **options[1])
    assert result.status == 2
    for expected in "needs a host C++ compiler", "/nowhere", "Install g++":
        assert expected in result.text


def test_cuda_version(tree, tmp_path, nvcc, toolkit):
    script(tmp_path / "old/bin/nvcc", "echo release 11.8")
    result = tree.run("--cuda-version", "1", CUDA_HOME=str(tmp_path / "old"))
    assert result.status == 2
    assert f" at {nvcc}\n" in result.text
    assert f"11.8 at {tmp_path}/old/bin/nvcc" in result.text
    assert tree.generate("--cuda-version", toolkit.version[0]).compiled == ["a"]


def test_a_toolkit_before_12_is_refused_by_name(tree, tmp_path):
    old = script(tmp_path / "old/bin/nvcc", "echo release 11.8")
    for command in tree.run, partial(tree.command, "doctor"):
        result = command("--cuda-home", tmp_path / "old")
        assert result.status == 2
        assert f"nvcc 11.8 ({old}) is too old: cudagen needs CUDA 12.0" in result.text


def wrapping(tmp_path, nvcc, on_compile):
    body = f'case "$*" in *-ptx*) {on_compile};; esac\nexec "{nvcc}" "$@"'
    return script(tmp_path / "wrapped/bin/nvcc", body).parents[1]


@pytest.mark.parametrize(
    ("failure", "shown"),
    [
        ("echo only stdout; exit 1", "only stdout"),
        (r"printf 'caf\351' >&2; exit 1", "caf\\xe9"),
        ("kill -9 $$", "printed nothing, and exited with status -9"),
        ("echo so far; kill -9 $$", "the compiler was killed by signal 9"),
        ("exit 0", "the compiler wrote no output"),
    ],
)
def test_whatever_a_failing_compiler_says_is_shown(
    tree, tmp_path, nvcc, failure, shown
):
    result = tree.run("--cuda-home", wrapping(tmp_path, nvcc, failure))
    assert (result.status, shown in result.text) == (1, True), result.text


def test_a_plain_run_follows_the_machine_and_check_does_not(tree, tmp_path, nvcc):
    tree.generate()
    before = tree.snapshot()
    host = script(tmp_path / "g++", 'exec g++ "$@"')
    for flags, variables in [
        (("--cuda-home", wrapping(tmp_path, nvcc, ":")), {}),
        (("--ccbin", host), {}),
        ((), {"NVCC_APPEND_FLAGS": "-DX"}),
        ((), {"CPATH": str(tmp_path)}),
    ]:
        assert tree.run("--check", *flags, **variables).status == 0
        assert tree.generate(*flags, **variables).compiled == ["a"]
        assert tree.generate(*flags, **variables).compiled == []
        assert tree.snapshot() == before


@pytest.mark.parametrize("saved", ["a.cu", "a.h"])
def test_a_file_saved_during_its_compile_is_compiled_again(tree, tmp_path, nvcc, saved):
    tree.write(
        {"a.cu": '#include "a.h"\n' + kernel("k"), "a.h": "", "../new": kernel("late")}
    )
    save = (
        f"mkdir {tmp_path}/once 2>&- && cat {tree.root}/new >> {tree.kernels}/{saved}"
    )
    tree.generate("--cuda-home", wrapping(tmp_path, nvcc, save))
    assert tree.load().a.FUNCTIONS == ("k", "late")
    assert tree.run("--check").status == 0


def test_a_file_that_never_settles_is_never_recorded(tree, tmp_path, nvcc):
    result = tree.run(
        "--cuda-home", wrapping(tmp_path, nvcc, f"echo >> {tree.kernels}/a.cu")
    )
    assert (result.status, "kept changing" in result.text) == (1, True)
    assert tree.snapshot() == {}
