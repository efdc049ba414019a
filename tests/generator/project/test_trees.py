"""Trees that were written for something else: headers, and torch extensions."""

import sys
import tomllib

import numpy as np
import pytest
from support.fake_arrays import Interface
from support.trees import CASES, compilers, kernel

from cudagen.generator.cuda import toolkit as toolkits
from cudagen.generator.project.labels import find_torch

NVRTC = "--compiler", "nvrtc", "--no-cubin"


def test_a_header_is_a_source(tree):
    tree.write({"layer.cuh": "#pragma once\n" + kernel("k"), "other.cu": "oops"})
    result = tree.command("kernels/layer.cuh", "-o", "generated")
    assert (result.status, "warning" in result.text) == (0, False), result.text
    assert tree.load().layer.FUNCTIONS == ("k",)


def test_a_folder_of_headers_points_to_the_setting_that_builds_it(tree):
    tree.write({"llm/a.cuh": kernel("a"), "llm/b.CUH": kernel("b"), "a.h": "oops"})
    result = tree.run()
    assert (result.status, 'headers = ["**/*.cuh"]' in result.text) == (2, True)

    tree.write({"pyproject.toml": '[tool.cudagen]\nheaders = ["**/*.cuh"]'})
    assert tree.generate(*NVRTC).compiled == ["llm.a", "llm.b"]
    tree.write({"llm/d.cuh": kernel("d")})
    assert "llm.d is stale" in tree.run("--check", *NVRTC).text
    assert tree.generate("--exclude", "llm/d.cuh", *NVRTC).compiled == []


@compilers
def test_a_header_that_does_not_compile_alone_is_told_how_to(tree, compiler):
    tree.write(
        {"a.cuh": "__global__ void k(real* y) {}", "other.h": "using real = float;"}
    )
    flags = "--headers", "a.cuh", "--compiler", compiler
    cure = 'flags = ["-include", "other.h"]'
    assert f'{cure} under [tool.cudagen.files."a.cuh"]' in tree.run(*flags).text
    tree.write({"pyproject.toml": f'[tool.cudagen.files."a.cuh"]\n{cure}'})
    assert "warning" not in tree.generate(*flags).text
    assert tree.load().a.k.params[0].ctype == "real*"
    tree.write({"other.h": "using real = double;"})
    assert "other.h" in tree.run("--check", *flags).text


def test_failures_are_grouped_and_the_printed_exclude_builds_the_rest(tree):
    lacking = "#include <absent.h>\n"
    files = {"a.cu": lacking, "sub/b[1].cu": lacking, "c.cu": "oops x;", "old.cu": "?"}
    tree.write(files | {"good.cu": kernel("k")})
    tree.write({"pyproject.toml": '[tool.cudagen]\nexclude = ["old.cu"]'})
    summary = tree.run(*NVRTC).text.partition("cudagen: error: ")[2].splitlines()
    assert summary[0] == "3 modules failed, so the output is as it was"
    assert "absent.h" in summary[1]
    assert summary[2:6] == [
        "    kernels/a.cu",
        "    kernels/sub/b[1].cu",
        '  identifier "oops" is undefined',
        "    kernels/c.cu",
    ]
    assert len(tomllib.loads(summary[-1])["exclude"]) == 4
    tree.write({"pyproject.toml": f"[tool.cudagen]\n{summary[-1]}"})
    assert tree.generate(*NVRTC).compiled == []
    assert tree.load().good.FUNCTIONS == ("k",)


def test_no_exclude_is_offered_that_would_not_help(tree):
    tree.write({"a.cu": "oops x;"})
    assert "exclude" not in tree.run(*NVRTC).text
    table = '[tool.cudagen.modules.wide]\nsources = ["a.cu"]'
    text = tree.write({"b.cu": kernel("k"), "pyproject.toml": table}).run(*NVRTC).text
    assert ("kernels/a.cu (as wide)" in text, "exclude" in text) == (True, False)


def constants(tree, items):
    source = (
        "struct Tile { float v[8]; }; template <int N> constexpr int twice = 2 * N;"
    )
    source += "\n__device__ int counter;\n" + kernel("k")
    table = f'[tool.cudagen.files."a.cu"]\nconstants = [{items}]'
    return tree.write({"a.cu": source, "pyproject.toml": table}).run(*NVRTC)


def test_a_constant_is_any_expression(tree):
    items = '"sizeof(Tile)", { BYTES = "sizeof(Tile)", SAME = "1 == 1" }, "twice<4>"'
    assert constants(tree, items).status == 0
    a = tree.load().a
    assert (a.sizeof_Tile, a.BYTES, a.SAME, a.twice_4) == (32, 32, True, 8)


@pytest.mark.parametrize(
    ("items", "message"),
    [
        ('"1", "counter + 1"', "lists counter + 1, but it is not constant. Make it"),
        ('"1 + 2", "1 - 2"', "1 + 2 has the name 1_2 too. Give each its own"),
        ('"TILE=64"', "to set a macro, use `define`"),
        ('"TILE, WARPS"', "one expression"),
        ("{ N = 3 }", "expected a name and its C++"),
    ],
)
def test_wrong_constants(tree, items, message):
    result = constants(tree, items)
    assert (result.status > 0, message in result.text) == (True, True), result.text


NUMBERS = """
#include <torch/extension.h>
#include <c10/util/BFloat16.h>
#include <c10/util/Float8_e4m3fn.h>
#include <c10/util/Float8_e8m0fnu.h>
#include <c10/util/complex.h>
namespace mine { struct Half { short x; }; }
__global__ void values(c10::Half h, c10::BFloat16 b, c10::Float8_e4m3fn f, c10::complex<float> z) {}
__global__ void own(mine::Half* y) {}
template <class T> __global__ void any(T* y) { y[0] = y[1]; }
"""
DTYPES = {
    "c10::Half": "float16",
    "c10::BFloat16": "bfloat16",
    "c10::Float8_e4m3fn": "float8_e4m3fn",
    "c10::complex<double>": "complex128",
}


def test_torchs_numbers_are_their_dtypes(tree, monkeypatch, tensor):
    instances = [f"any<{each}>" for each in (*DTYPES, "c10::Float8_e8m0fnu")]
    table = f'[tool.cudagen.files."a.cu"]\ninstantiate = {instances}'
    tree.write({"a.cu": NUMBERS, "pyproject.toml": table})
    assert 'Set include = ["{torch}"]' in tree.run().text
    with monkeypatch.context() as patch:
        patch.syspath_prepend(CASES / "torch")
        assert "warning" not in tree.generate("-I", "{torch}").text
    a = tree.load().a
    numbers = bytes.fromhex("003c 803f 38 000000") + np.complex64(1 + 2j).tobytes()
    assert a.values.pack(1.0, 1.0, 1.0, 1 + 2j) == numbers
    assert a.values.pack(a.Half(x=0x3C00), 1.0, 1.0, 1 + 2j) == numbers
    assert a.values.pack(np.uint16(0x3C00), 1, np.uint8(0x38), 1 + 2j) == numbers
    assert len(a.own.pack(Interface("int16"))) == 8  # It is not c10::Half.
    assert tree.output.joinpath("a.py").read_text().count("class Half") == 1
    for name in *DTYPES, "c10::Float8_e8m0fnu":
        with pytest.raises(
            TypeError, match=f"convert it to {DTYPES.get(name, 'float8')}"
        ):
            a.any.of(name).pack(Interface("float32"))
    assert len(a.any.pack(tensor(2, dtype="bfloat16"))) == 8

    # The output names no folder of this machine, and a check needs no torch.
    assert not any(str(CASES).encode() in data for data in tree.snapshot().values())
    monkeypatch.setattr(sys, "path", [p for p in sys.path if "site-packages" not in p])
    assert tree.run("--check", "-I", "{torch}").status == 0


def test_torch_is_found_in_conda_and_missed_with_a_cure(tmp_path, monkeypatch):
    site = tmp_path / "lib/python3.12/site-packages"
    monkeypatch.setattr(sys, "path", [str(tmp_path)])
    with pytest.raises(Exception, match="torch is not installed for"):
        find_torch(["{torch}"])
    (site / "torch").mkdir(parents=True)
    (site / "torch/__init__.py").touch()
    monkeypatch.setattr(sys, "path", [str(site)])
    with pytest.raises(Exception, match="has no headers"):
        find_torch(["{torch}"])
    (tmp_path / "include/c10").mkdir(parents=True)
    assert find_torch(["{torch}"]).folder == tmp_path.resolve() / "include"


def test_cudnns_wheel_needs_no_setting(tree, toolkit, tmp_path, monkeypatch):
    wheels = tmp_path / "nvidia"
    (wheels / "cudnn/include").mkdir(parents=True)
    (wheels / "cudnn/include/cudnn.h").write_text("#define CUDNN_MAJOR 9")
    marked = toolkits.marked_folders(wheels / "cu13")
    own = {"{cuda}": toolkit.root.as_posix()}
    monkeypatch.setattr(toolkits, "marked_folders", lambda root: marked | own)
    tree.write({"a.cu": "#include <cudnn.h>\n" + kernel("k", "*y = CUDNN_MAJOR;")})
    tree.generate()
    assert b"cudnn" not in tree.snapshot()["manifest.json"]
