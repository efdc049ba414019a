import json
import sys
from pathlib import Path

import pytest
from support.trees import kernel

from cudagen.generator.settings import Settings
from cudagen.generator.toolchain import finding

NOWHERE = {"CONDA_PREFIX": "", "CUDA_HOME": "", "CUDA_PATH": ""}


@pytest.fixture
def tree(tree):
    return tree.write({"a.cu": kernel("k")})


@pytest.fixture
def nvcc():
    return finding.find_toolkit(Settings()).program


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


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


def test_cuda_version(tree, tmp_path, nvcc):
    script(tmp_path / "old/bin/nvcc", "echo release 11.8")
    result = tree.run("--cuda-version", "1", CUDA_HOME=str(tmp_path / "old"))
    assert result.status == 2
    assert f" at {nvcc}\n" in result.text
    assert f"11.8 at {tmp_path}/old/bin/nvcc" in result.text
    assert tree.generate("--cuda-version", "13").compiled == ["a"]


def wrapping(tmp_path, nvcc, on_compile):
    body = f'case "$*" in *-ptx*) {on_compile};; esac\nexec "{nvcc}" "$@"'
    return script(tmp_path / "wrapped/bin/nvcc", body).parents[1]


@pytest.mark.parametrize(
    ("failure", "shown"),
    [
        ("echo only stdout; exit 1", "only stdout"),
        (r"printf 'caf\351' >&2; exit 1", "caf\\xe9"),
        ("kill -9 $$", "said nothing, and ended with status -9"),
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


def test_doctor(tree, nvcc, install_driver):
    install_driver([75, 90], version=(12, 4))
    result = tree.command("doctor")
    assert result.status == 0
    for expected in (
        f"{nvcc} (from ",
        "would be used",
        "host compiler: gcc",
        "device 1 (Fake GPU, compute capability 9.0)",
        "--min-driver 12.4",
        "Launches\n  ",
    ):
        assert expected in result.text
    pure = tree.python("-m", "cudagen", "doctor", CUDAGEN_PURE_PYTHON="1")
    assert "Python: CUDAGEN_PURE_PYTHON is set" in pure.text


def test_inspect_reads_and_never_runs(tree):
    source = kernel(
        "k", "__shared__ float s[8]; s[threadIdx.x] = 1; __syncthreads(); *y = s[0];"
    )
    tree.write({"a.cu": source}).generate("--arch", "75,80", "--min-driver", "12.1")
    path = tree.output / "a.py"
    path.write_text("raise SystemExit(9)\n" + path.read_text())
    (module,) = json.loads(tree.command("inspect", "generated", "--json").text)[
        "modules"
    ]
    (described,) = module["kernels"]
    assert (module["name"], module["oldest_driver"]) == ("a", "12.1")
    assert described["params"] == [{"name": "y", "ctype": "float*"}]
    usage = described["targets"]["80"]
    assert (usage["shared"], usage["spills"]) == (32, 0)
    assert usage["registers"] > 0
    rows = [
        line.split() for line in tree.command("inspect", "generated").text.splitlines()
    ]
    assert ["80", str(usage["registers"]), "32", "0"] in rows
    path.write_text("oops(")
    assert "a.py is damaged" in tree.command("inspect", "generated").text
    assert tree.command("inspect", "kernels").status == 2
