"""A failed build names its cause and its cure."""

import errno
import re
import shlex
import tempfile
from pathlib import Path

import pytest
from support.trees import compilers, kernel, script

BF16_FRAGMENT = """
#include <cuda_bf16.h>
#include <mma.h>
using namespace nvcuda::wmma;
__global__ void k(__nv_bfloat16* a) {
  fragment<matrix_a, 16, 16, 16, __nv_bfloat16, row_major> f;
  load_matrix_sync(f, a, 16);
}
"""
GUARDED = "#if __CUDA_ARCH__ < 860\n#error too old\n#endif\n" + kernel("k")
WGMMA = kernel("k", 'asm volatile("wgmma.fence.sync.aligned;");')


def targets_tried(verbose):
    return set(re.findall(r"arch=compute_(\w+)", verbose))


@pytest.mark.parametrize(
    ("source", "compiler", "given", "key", "cure"),
    [
        (BF16_FRAGMENT, "nvcc", "75", "min-arch", "80"),
        (GUARDED, "nvrtc", "75,80", "min-arch", "86"),
        (kernel("k", 'asm("fence.proxy.async;");'), "nvrtc", "75", "min-arch", "90"),
        (WGMMA, "nvcc", "90", "arch", "90a"),
        (WGMMA, "nvrtc", "80", "arch", "90a"),
    ],
    ids=["front end", "#error", "ptxas", "wgmma at 90", "wgmma at 80"],
)
def test_the_lowest_target_that_works_is_named(
    tree, source, compiler, given, key, cure
):
    flags = "--compiler", compiler, "--arch", given
    result = tree.write({"d/a.cu": source}).run(*flags)
    assert result.status == 1
    assert f'builds it is {cure}. Set {key} = "{cure}" under' in result.text
    assert ("needs a newer GPU" in result.text) == (key == "min-arch")
    ((line, table),) = re.findall(r"Set (.*) under (.*), or pass", result.text)
    assert line == f'{key} = "{cure}"'
    tree.write({"pyproject.toml": f"{table}\n{line}"}).generate(*flags)


@pytest.mark.parametrize(
    ("body", "further_targets"), [("int x = ;", 0), ("y[0] = misspelt;", 1)]
)
def test_an_ordinary_error_does_not_try_every_target(tree, body, further_targets):
    text = tree.write({"a.cu": kernel("k", body)}).run("-v", "--arch", "75,80").text
    assert len(targets_tried(text) - {"75", "80"}) == further_targets
    assert text.count(" -E ") == 2 + further_targets
    assert "note:" not in text


def test_a_file_that_no_target_builds(tree):
    source = '#error "this is for sm_35"'
    text = tree.write({"a.cu": source}).run("--arch", "90").text
    assert "note: no later target of nvcc 1" in text


def test_equal_errors_come_once_with_a_count(tree):
    unrolled = (
        '_Pragma("unroll") for (int i = 0; i < 300; i++) asm("cp.async.wait_all;");'
    )
    misspelt = kernel("a", "*y = x;") + kernel("b", "*y = z;") + kernel("c", "*y = x;")
    tree.write({"a.cu": kernel("k", unrolled), "b.cu": misspelt})
    text = tree.run("--arch", "75").text
    assert (
        text.count("(300 times)\n    cp.async.wait_all;") == text.count("; error") > 0
    )
    assert 'b.cu(1): error: identifier "x" is undefined (2 times)\n' in text
    assert 'b.cu(2): error: identifier "z" is undefined\n' in text
    assert len(text.splitlines()) < 25


@compilers
def test_a_missing_header_names_the_toolkit_that_has_it(tree, tmp_path, compiler):
    other = script(tmp_path / "other/bin/nvcc", "").parents[1]
    (other / "include").mkdir()
    tree.write({"a.cu": "#include <rare.h>"})
    flags = "--compiler", compiler
    assert "folder with -I" in tree.run(*flags, CUDA_HOME=str(other)).text
    (other / "include/rare.h").touch()
    assert (
        f"the toolkit in {other} has rare.h"
        in tree.run(*flags, CUDA_HOME=str(other)).text
    )


def test_a_missing_header_names_its_package(tree, toolkit):
    text = tree.write({"a.cu": "#include <cudnn_rare.h>"}).run().text
    assert f" nvidia-cudnn-cu{toolkit.version[0]}" in text


@compilers
@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "utf-16-be"])
def test_utf16_is_named(tree, compiler, encoding):
    wide = ("// A comment.\r\n" + kernel("k")).encode(encoding)
    tree.write({"a.cu": wide, "b.cu": '#include "b.h"\n' + kernel("j"), "b.h": wide})
    result = tree.run("--compiler", compiler)
    assert result.status == 1
    for name in "a.cu", "b.h":
        assert f"kernels/{name}: error: it is UTF-16; save it as UTF-8" in result.text


def test_a_utf16_header_that_is_not_read_is_no_fault(tree):
    source = '#ifdef _WIN32\n#include "resource.h"\n#endif\n' + kernel("k")
    tree.write({"a.cu": source, "resource.h": "int x;".encode("utf-16")})
    assert tree.generate().compiled == ["a"]


def assert_names_the_full_disk(tree, *flags):
    result = tree.write({"a.cu": kernel("k")}).run(*flags)
    assert result.status == 2
    assert f"{tempfile.gettempdir()}: No space left" in result.text
    assert "TMPDIR" in result.text
    assert tree.snapshot() == {}


@pytest.mark.parametrize("step", ["--dryrun", "unit.ii", "-ptx", "--device-debug"])
def test_a_full_disk_that_the_compiler_meets(tree, tmp_path, toolkit, step):
    body = f"""case "$*" in *{step}*) LC_ALL=C exec env echo >/dev/full;; esac
    exec {shlex.quote(str(toolkit.program))} "$@"
    """
    nvcc = script(tmp_path / "wrapped/bin/nvcc", body)
    assert_names_the_full_disk(tree, "--cuda-home", nvcc.parents[1])


def test_a_full_disk_that_cudagen_meets(tree, monkeypatch):
    write = Path.write_bytes

    def filling(path, data):
        if path.name == "unit.cup":
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, data)

    monkeypatch.setattr(Path, "write_bytes", filling)
    assert_names_the_full_disk(tree)


def test_a_full_disk_that_no_compiler_mentions(tree, monkeypatch):
    def on_a_full_disk(dir):
        return Path("/dev/full").open("wb")

    monkeypatch.setattr(tempfile, "TemporaryFile", on_a_full_disk)
    assert_names_the_full_disk(tree)


@pytest.mark.parametrize("kept", [0, 40, -1])
def test_a_cubin_that_ptxas_could_not_finish(tree, monkeypatch, kept):
    read = Path.read_bytes
    monkeypatch.setattr(
        Path,
        "read_bytes",
        lambda path: read(path)[: kept if path.name == "unit.cubin" else None],
    )
    assert_names_the_full_disk(tree)


@compilers
@pytest.mark.parametrize("wrong", ["t<float>", "geo::t<float>"])
def test_a_wrong_instance_names_its_setting_and_a_right_one(tree, compiler, wrong):
    source = "namespace geo { template <int N, class T> __global__ void t(T* y) {} }"
    settings = f'[tool.cudagen.files."a.cu"]\ninstantiate = ["{wrong}"]'
    tree.write({"a.cu": source, "pyproject.toml": settings})
    note = tree.run("--compiler", compiler).text.partition("a.cu: note: ")[2]
    assert "`instantiate`" in note
    assert "as in geo::t<32, float>" in note


@compilers
def test_a_no_break_space_is_named(tree, compiler):
    tree.write({"a.cu": "__global__ void k(int\xa0n) {\xa0}"})
    assert "U+00A0" in tree.run("--compiler", compiler).text
