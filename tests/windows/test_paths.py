"""Drives, backslashes, letter case, devices, and letters outside the code page."""

import json
import os
import sys
import tempfile
from pathlib import Path

import pytest
from support.trees import PATHS, Tree, kernel

import cudagen
from cudagen.generator.system import files

JAPANESE, FRENCH = "\u65e5\u672c", "Jos\u00e9"
USES = "#include <cstdint>\n#include <cuda_fp16.h>\n"
ASSERTS = "__device__ void check(float* y) { int unused; assert(*y); }\n"
FILES = {
    "nn/a.cu": f'{USES}#include "../parts/h.cuh"\n/// Told.\n{kernel("k", "check(y);")}',
    "parts/h.cuh": ASSERTS,
}


def inputs(tree, module):
    manifest = json.loads((tree.output / "manifest.json").read_text("utf-8"))
    return list(manifest["modules"][module]["inputs"])


@pytest.fixture
def usual(build):
    return build(FILES, "--debug").snapshot()


@pytest.fixture
def no_short_names(monkeypatch):
    """As on most drives but the system's."""
    monkeypatch.setattr(files, "short_path", str)


def test_the_output_has_lf_and_no_trace_of_its_folder(usual):
    for path, data in usual.items():
        assert b"\r" not in data and b"\\\\" not in data, path
        assert b"pytest" not in data and b"site-packages" not in data, path
    assert b'"nn/a.cu"' in usual["nn/a.py"] and b"Told." in usual["nn/a.py"]


@pytest.mark.parametrize("user", [JAPANESE, FRENCH, "O'Brien, $J & (co)"])
def test_any_user_folder_gives_the_same_output(usual, tmp_path, toolkit, user):
    """It holds the project, the cache, the temporary folder and the toolkit."""
    tree = Tree(tmp_path / user).write(FILES)
    temporary, home = tmp_path / user / "Temp", tmp_path / user / "cuda"
    temporary.mkdir()
    for folder in "bin", "include":
        link_tree(toolkit.root / folder, home / folder)
    flags = "--debug", "--cuda-home", home
    status, text = tree.python("-m", "cudagen", *PATHS, *flags, TMP=str(temporary))
    assert status == 0, text
    assert "kernels/parts/h.cuh(1): warning" in text
    assert tree.snapshot() == usual
    assert list(temporary.iterdir()) == []


def link_tree(source, copy):
    for folder, _, names in os.walk(source):
        (inner := copy / Path(folder).relative_to(source)).mkdir(parents=True)
        for name in names:
            os.link(Path(folder, name), inner / name)


def test_without_short_names_the_code_page_must_do(no_short_names, tmp_path):
    for user in FRENCH, JAPANESE:
        outside = tmp_path / user
        outside.mkdir()
        (outside / "h.cuh").write_text("#define V 3\n")
        tree = Tree(tmp_path / ascii(user).replace("\\", "").strip("'"))
        tree.write({"a.cu": "#include <h.cuh>\n" + kernel("k", "*y = V;")})
        status, text = tree.run("-I", outside)
        if user == FRENCH:
            assert (status, inputs(tree, "a")) == (0, ["a.cu", "{include1}/h.cuh"])
        else:
            assert status == 2 and f"cannot open {outside}" in text and "Rename" in text


@pytest.mark.parametrize("name", [JAPANESE, FRENCH])
def test_sources_and_headers_of_any_name(tree, name, cuda, tensor):
    contract = "/// @call y[n]\n/// @threads n\n"
    source = f'#include "{name}.cuh"\n{contract}{kernel("k", "check(y);")}'
    tree.write({f"{name}/{name}.cu": source, f"{name}/{name}.cuh": ASSERTS})
    assert f"kernels/{name}/{name}.cuh(1): warning" in tree.generate().text
    assert inputs(tree, f"{name}.{name}") == [
        f"{name}/{name}.{s}" for s in ("cu", "cuh")
    ]
    getattr(getattr(tree.load(), name), name).k(tensor(5))
    assert len(cuda.launches) == 1
    assert tree.run("--check").status == 0


def test_a_header_has_one_label_however_it_is_spelled(tree):
    includes = '#include "PARTS\\H.cuh"\n#include <Other.CUH>\n'
    tree.write({"a.cu": includes + kernel("k"), "parts/h.cuh": "", "inc/other.cuh": ""})
    tree.generate("-I", ".\\kernels\\inc\\")
    assert inputs(tree, "a") == ["a.cu", "inc/other.cuh", "parts/h.cuh"]
    typed = str(tree.kernels).swapcase(), "-o", "GENERATED\\"
    assert tree.command(*typed, "-I", "kernels/inc", "--check").status == 0
    tree.write({"parts/h.cuh": "// edited"})
    assert tree.run("-I", "kernels/inc", "--check").status == 1


def test_a_source_that_changes_only_its_case_renames_its_module(tree):
    tree.write({"Blas.cu": kernel("k")}).generate()
    (tree.kernels / "Blas.cu").unlink()
    tree.write({"blas.cu": kernel("k")})
    assert tree.run("--check").status == 1
    tree.generate()
    assert list(tree.snapshot()) == ["__init__.py", "blas.py", "manifest.json"]


@pytest.mark.parametrize("name", ["aux", "nn.COM1", "nul.a"])
def test_a_module_named_as_a_device_is_refused(tree, name):
    table = f'[tool.cudagen.modules."{name}"]\nsources = ["a.cu"]'
    status, text = tree.write({"a.cu": kernel("k"), "pyproject.toml": table}).run()
    assert status == 2 and "on Windows no file or folder can be named" in text


@pytest.mark.parametrize("name", ["aux.cu", "Con.old.cu"])
def test_so_is_such_a_source(tree, name):
    tree.write({"a.cu": kernel("k")})
    device = Path(f"\\\\?\\{tree.kernels}\\{name}")  # As WSL or 7-Zip would write it.
    device.write_text(kernel("k"))
    status, text = tree.run()
    assert status == 2 and f"kernels/{name}: on Windows no file" in text
    assert tree.generate("--exclude", name).compiled == ["a"]
    device.unlink()


def test_all_but_the_output_may_be_on_another_drive(tree, other_drive, monkeypatch):
    (other_drive / "inc").mkdir()
    (other_drive / "inc/h.cuh").write_text(ASSERTS)
    tree.write({"a.cu": "#include <h.cuh>\n" + kernel("k", "check(y);")})
    tree.environment["CUDAGEN_CACHE_DIR"] = str(other_drive / "cache")
    monkeypatch.setattr(tempfile, "tempdir", str(other_drive))
    assert tree.generate("-I", other_drive / "inc").compiled == ["a"]
    assert inputs(tree, "a") == ["a.cu", "{include1}/h.cuh"]

    before, paths = tree.snapshot(), (tree.kernels, "-o", tree.output)
    tree.root = other_drive  # The working folder too.
    status, text = result = tree.command(*paths, "-I", "inc")
    assert (status, result.compiled, tree.snapshot()) == (0, [], before), text
    status, text = tree.command(*paths, "--check")
    assert status == 2 and "include = " in text
    status, text = tree.command(*paths, "-o", "generated")
    assert status == 2 and "on another drive" in text


def test_compile_takes_a_header_from_any_working_folder(other_drive, monkeypatch):
    (other_drive / JAPANESE).mkdir()
    with monkeypatch.context() as patch:
        patch.setenv("CUDAGEN_CACHE_DIR", str(other_drive / "cache"))
        patch.chdir(other_drive / JAPANESE)
        Path("h.cuh").write_text("#define V 3\n")
        text = '#include "h.cuh"\n' + kernel("k", "*y = V;")
        assert cudagen.compile(text, arch="80").FUNCTIONS == ("k",)


def test_a_code_page_that_lacks_a_letter_stops_no_command(tree):
    tree.write({"a.cu": f"__global__ void k(float \u03b1) {{}} // {JAPANESE}\n"})
    tree.write(
        {"b.cu": b"// Jos\xe9\n__global__ void k() { int unused; /* \xe9 */ }\n"}
    )
    legacy = {"PYTHONIOENCODING": "cp850", "PYTHONUTF8": "0"}
    status, text = tree.python("-m", "cudagen", *PATHS, **legacy)
    assert status == 0 and "unused" in text, text
    status, text = tree.python("-m", "cudagen", "inspect", "generated", **legacy)
    assert status == 0 and "\\u03b1" in text, text


def test_a_cell_takes_a_path_with_backslashes(tmp_path, monkeypatch):
    from IPython.core.interactiveshell import InteractiveShell

    monkeypatch.setenv("CUDAGEN_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setitem(sys.modules, "__main__", sys.modules["__main__"])
    (tmp_path / "h.cuh").write_text("#define V 3\n")
    shell = InteractiveShell()
    cudagen.load_ipython_extension(shell)
    text = "#include <h.cuh>\n" + kernel("k", "*y = V;")
    shell.run_cell_magic("cudagen", f"--arch 80 -I {tmp_path}", text)
    assert shell.user_ns["k"].name == "k"
