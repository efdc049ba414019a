"""The real nvcc, with stand-ins for Visual Studio's cl.exe, batch file and vswhere."""

import json
import os
import struct
import subprocess
import sys
from pathlib import Path

import pytest
from distlib.scripts import ScriptMaker
from support.trees import PATHS, Tree, kernel

from cudagen.generator.cuda import installations as finding
from cudagen.generator.project.settings import Settings
from cudagen.generator.report import UsageError
from cudagen.generator.system.files import TEMPORARY_VARIABLES

NVCC = "--compiler", "nvcc"
VCVARSALL = """\
@echo Environment initialized for %1
@set INCLUDE=C:\\sdk of %1 %2 %3
@exit /b 0
"""
SOURCE = """\
#include "Parts/Shape.CUH"
__device__ const char file[] = __FILE__;
/// @call shape, x[n] -> y[n]
/// @threads n
__global__ void scale(int n, const __grid_constant__ Shape shape, const float* x, float* y) {
  y[0] = x[0] * FACTOR + file[n];
}
"""


def program(path, text):
    """A Python script as an executable."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.with_suffix(".py").write_text(text)
    maker = ScriptMaker(str(path.parent), str(path.parent))
    maker.force = True
    maker.make(f"{path.stem}.py")
    return path


class Machine:
    def __init__(self, folder):
        self.programs, self.log = folder / "Programs (x86)", folder / "cl.log"
        self.vswhere = self.programs / "Microsoft Visual Studio/Installer/vswhere.exe"
        self._homes = set()

    def install(self, edition, toolset, target="x64"):
        home = self.programs / edition
        self._homes.add(str(home))
        listed = json.dumps([{"installationPath": each} for each in self._homes])
        program(self.vswhere, f"#!python\nprint({listed!r})")
        (home / "VC/Auxiliary/Build").mkdir(parents=True, exist_ok=True)
        (home / "VC/Auxiliary/Build/vcvarsall.bat").write_text(VCVARSALL)
        cl = home / f"VC/Tools/MSVC/{toolset}/bin/Host{target}/{target}/cl.exe"
        return program(cl, Path(__file__).with_name("fake_cl.py").read_text())

    def calls(self):
        return [json.loads(line) for line in self.log.read_text().splitlines()]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    machine = Machine(tmp_path)
    monkeypatch.setenv("PROGRAMFILES(X86)", str(machine.programs))
    monkeypatch.setenv("FAKE_CL_LOG", str(machine.log))
    monkeypatch.setenv("PATH", os.environ["SYSTEMROOT"] + "\\system32")
    for name in "INCLUDE", "NVCC_CCBIN":
        monkeypatch.delenv(name, raising=False)
    return machine


def chosen(**settings):
    return finding.find_toolkit(Settings(**settings)).host_compiler.program


def test_with_no_visual_studio_the_error_offers_both_cures(machine, tree):
    status, text = tree.write({"a.cu": kernel("k")}).run(*NVCC)
    assert status == 2
    assert "vswhere knows of none" in text
    assert "Desktop development with C++" in text and "--compiler nvrtc" in text


def test_the_newest_toolset_that_the_toolkit_supports_is_chosen(machine, monkeypatch):
    machine.install("2026", "14.50.35717")
    with pytest.raises(
        UsageError, match="MSVC 1950, and the toolkit takes 1920 to 1949"
    ):
        chosen()
    older = machine.install("2019", "14.29.30133")
    newest = machine.install("2026", "14.44.35207")
    assert chosen() == newest
    assert chosen(ccbin=str(older)) == chosen(ccbin=str(older.parent)) == older
    for on_path, expected in [
        (machine.install("2019", "14.29.30133", "x86"), newest),
        (older, older),
    ]:
        monkeypatch.setenv("PATH", str(on_path.parent), prepend=os.pathsep)
        assert chosen() == expected
    with pytest.raises(UsageError, match=r"found at C:/nowhere.*--compiler nvrtc"):
        chosen(ccbin="C:/nowhere")


def test_toolkits_are_found_by_the_installers_traces(tmp_path, monkeypatch):
    def toolkit(home):
        (home / "bin").mkdir(parents=True)
        (home / "bin/nvcc.exe").touch()
        return str(home)

    usual = tmp_path / "NVIDIA GPU Computing Toolkit/CUDA"
    homes = [toolkit(tmp_path / name) for name in ("default", "12.10", "12.9")]
    homes += [toolkit(usual / name) for name in ("v13.0", "v9.2")]
    names = "CUDA_PATH", "CUDA_PATH_V12_10", "CUDA_PATH_V12_9"
    monkeypatch.setattr(os, "environ", dict(zip(names, homes, strict=False)))
    os.environ["PROGRAMFILES"] = str(tmp_path)
    monkeypatch.setattr(sys, "path", [])
    monkeypatch.chdir(toolkit(tmp_path / "here") + "/bin")
    os.environ["PATH"] = str(tmp_path)
    assert [str(each.home) for each in finding.installations("nvcc", None)] == homes


def test_what_nvcc_would_run(machine):
    machine.install("2022", "14.44.35207")
    toolkit = finding.find_toolkit(Settings())
    host = toolkit.host_compiler
    assert "19.44.35207 for x64" in toolkit.host

    def last_command(*words):
        command = [toolkit.program, "--dryrun", *host.flags(), *words]
        variables = os.environ | host.variables()
        done = subprocess.run(command, env=variables, capture_output=True, text=True)
        assert done.returncode == 0 and "vcvars" not in done.stdout
        return [line for line in done.stdout.splitlines() if "#$" in line][-1]

    preprocess = last_command("-E", *host.including(Path("C:/a b/d.h")), "unit.cu")
    assert preprocess.startswith("#$ cl.exe ")
    assert " -utf-8 -Zc:preprocessor -Zc:__cplusplus " in preprocess
    assert 0 < preprocess.index('-FI "C:/a b/d.h"') < preprocess.index("cuda_runtime.h")
    compile_ = last_command("-ptx", "unit.cup")
    assert "cicc" in compile_ and "--microsoft_version=1944" in compile_
    assert "--unicode_source_kind=UTF-8" in compile_


@pytest.mark.parametrize("folder", ["A b", "\u65e5\u672c"])
def test_a_module_is_built_from_its_output(machine, tmp_path, folder, cuda, tensor):
    machine.install("2022", "14.44.35207")
    tree = Tree(tmp_path / folder)
    tree.write({"Ops.cu": SOURCE, "parts/shape.cuh": "struct Shape { long w; };"})
    result = tree.generate(*NVCC, "-DFACTOR=2", "--debug", "--launcher", "absent")
    assert "warning" not in result.text and "unit.cu" not in result.text
    ((_, include),) = machine.calls()
    assert include.split()[2:] == ["x64", "-vcvars_ver", "14.44.35207"]

    ops = tree.load().Ops
    assert ops.scale(ops.Shape(w=1), tensor(3)).shape == (3,)
    assert ops.scale.pack(0, ops.Shape(w=2), None, None) == struct.pack(
        "iiQQ", 0, 2, 0, 0
    )
    assert '"Ops.cu"' in ops.PTX and str(list(b"Ops.cu"))[1:-1] in ops.PTX
    assert "pytest" not in ops.PTX.lower()
    manifest = json.loads((tree.output / "manifest.json").read_text())
    assert list(manifest["modules"]["Ops"]["inputs"]) == ["Ops.cu", "parts/shape.cuh"]


def test_a_prompts_own_environment_is_kept(machine, tree, monkeypatch):
    cl = machine.install("2022", "14.44.35207")
    monkeypatch.setenv("PATH", str(cl.parent), prepend=os.pathsep)
    tree.write({"a.cu": kernel("k")}).generate(*NVCC, INCLUDE="C:\\own")
    assert [include for _, include in machine.calls()] == ["C:\\own"]


def test_errors_name_the_source_and_the_cure(machine, tree):
    machine.install("2022", "14.44.35207")
    tree.write({"a.cu": '\n#include "absent.h"', "b.cu": kernel("k", "y[0] = z;")})
    status, text = tree.run(*NVCC)
    assert status == 1
    assert "kernels/a.cu(2): fatal error C1083" in text and "with -I" in text
    assert 'kernels/b.cu(1): error: identifier "z" is undefined' in text


def test_a_batch_file_that_fails_is_quoted(machine, tree):
    cl = machine.install("2022", "14.44.35207")
    (cl.parents[6] / "Auxiliary/Build/vcvarsall.bat").write_text("@echo no SDK here")
    status, text = tree.write({"a.cu": kernel("k")}).run(*NVCC)
    assert status == 2 and "Native Tools Command Prompt" in text and "no SDK" in text


def run_with_temporary_folder(tree, folder):
    folder.mkdir()
    tree.write({"a.cu": kernel("k")})
    variables = dict.fromkeys(TEMPORARY_VARIABLES, str(folder))
    # In a new process, as Python asks for its temporary folder only once.
    return tree.python("-m", "cudagen", *PATHS, *NVCC, **variables)


@pytest.mark.parametrize("name", ["Ann Lee", "a;b=c"])
def test_a_temporary_folder_of_several_words_works(machine, tree, tmp_path, name):
    machine.install("2022", "14.44.35207")
    status, text = run_with_temporary_folder(tree, tmp_path / name)
    assert status == 0, text


def test_a_temporary_folder_with_syntax_is_refused(machine, tree, tmp_path):
    machine.install("2022", "14.44.35207")
    status, text = run_with_temporary_folder(tree, tmp_path / "R&D")
    assert status == 2 and "has '&' in it" in text and "Set TMP" in text
