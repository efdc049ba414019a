"""What `cudagen.compile` takes from the cache, and the changes that it notices."""

import codecs

import pytest
from support.sources import ALL_KINDS
from support.trees import compilers, kernel

import cudagen
from cudagen.generator.output import cache
from cudagen.tools.compile.artifact import build_one
from cudagen.tools.compile.request import request_for


def test_the_same_input_compiles_nothing(compiles, here):
    source = kernel("a")
    ops = cudagen.compile(source)
    assert len(compiles) == 2  # for the code, and for the signatures
    saved = "\ufeff" + source.replace("\n", "\r\n")
    assert cudagen.compile(source) is cudagen.compile(saved, std="c++17") is ops
    assert len(compiles) == 2
    assert cudagen.compile(source, arch=90) is not ops
    assert [path.name for path in here.rglob("*")] == ["kernels"]


def test_another_process_compiles_nothing_and_renders_nothing(tree):
    program = f"""
import cudagen, sys
print(cudagen.compile({kernel("a")!r}).a.name)
print([m for m in ("asyncio", "black", "jinja2") if m in sys.modules])
"""
    assert tree.python("-c", program).text == "a\n['asyncio']\n"
    assert tree.python("-c", program).text == "a\n[]\n"


def build_of(source, **settings):
    return build_one(request_for(source, settings))


def test_the_cache_gives_the_build_that_was_compiled(compiles):
    source = ALL_KINDS + kernel("a", "int idle;")
    settings = {
        "instantiate": "fill<int>",
        "constants": "geo::BIG",
        "arch": [80, "90a"],
    }
    whole = build_of(source, **settings)
    compiles.clear()
    assert build_of(source, **settings) == whole
    assert whole.warnings and not compiles


@pytest.mark.parametrize("kept", [0, 4, 100, -1])
def test_a_damaged_item_is_made_again(tree, kept):
    whole = build_of(kernel("a"))
    (item,) = tree.cache.glob("modules/*/*")
    item.write_bytes(damaged := item.read_bytes()[:kept])
    assert build_of(kernel("a")) == whole
    assert item.read_bytes() != damaged


def test_a_build_is_for_one_target_and_one_set_of_settings(monkeypatch):
    source = f"constexpr int M = N;\n{kernel('a')}"
    for arch, n in (80, 1), (90, 1), (90, 2), (80, 1):
        monkeypatch.setenv("CUDA_ARCH", str(arch))
        ops = cudagen.compile(source, define={"N": n}, constants="M")
        assert (ops.M, f".target sm_{arch}" in ops.PTX) == (n, True)


def test_a_define_is_known_by_its_text_and_not_by_its_address():
    class Width:
        def __str__(self):
            return str(self.value)

    width, source = Width(), f"constexpr int M = N;\n{kernel('a')}"
    for width.value in 1, 2:
        assert (
            width.value == cudagen.compile(source, define={"N": width}, constants="M").M
        )


def test_a_quoted_header_is_that_of_the_working_folder(here, monkeypatch):
    source = f'#include "n.h"\n{kernel("a")}'
    for value, folder in enumerate([here / "kernels", here]):
        (folder / "n.h").write_text(f"#define N {value}")
        monkeypatch.chdir(folder)
        assert value == cudagen.compile(source, constants="N").N


@pytest.mark.parametrize("place", ["beside", "include", "absolute", "file"])
def test_an_edited_header_is_noticed(here, place):
    folder = here / "it's, here" if place == "include" else here
    folder.mkdir(exist_ok=True)
    named = {"include": "<n.h>", "absolute": f'"{here}/n.h"'}.get(place, '"n.h"')
    source = f"#include {named}\n{kernel('a')}"
    if place == "file":
        (here / "a.cu").write_bytes(codecs.BOM_UTF8 + source.encode())
        source = here / "a.cu"
    include = [folder] if place == "include" else []
    seen = []
    for value in 1, 2, 1:
        start = b"" if place == "absolute" else codecs.BOM_UTF8
        (folder / "n.h").write_bytes(start + b"#define N %d\r\n" % value)
        seen.append(cudagen.compile(source, include=include, constants="N"))
    assert [ops.N for ops in seen] == [1, 2, 1]
    assert seen[0] is seen[2]


def test_a_header_that_comes_to_shadow_another_is_noticed(here):
    source = f'#include "n.h"\n{kernel("a")}'
    for value, folder in enumerate([here / "kernels", here]):
        (folder / "n.h").write_text(f"#define N {value}")
        assert value == cudagen.compile(source, include="kernels", constants="N").N


@compilers
@pytest.mark.parametrize("place", ["beside", "include", "flags", "file"])
def test_a_header_that_satisfies_has_include_is_noticed(here, compiler, place):
    name = '"n.h"' if place in ("beside", "file") else "<n.h>"
    source = f"#if __has_include({name})\n{kernel('extra')}#endif\n{kernel('a')}"
    if place == "file":
        (here / "a.cu").write_text(source)
        source = here / "a.cu"
    settings = {
        "include": [here] if place == "include" else [],
        "flags": [f"-I{here.as_posix()}"] if place == "flags" else [],
    }
    counts = []
    for change in tuple, (here / "n.h").touch, (here / "n.h").unlink:
        change()
        ops = cudagen.compile(source, compiler=compiler, **settings)
        assert ops is cudagen.compile(source, compiler=compiler, **settings)
        counts.append(len(ops.FUNCTIONS))
    assert counts == [1, 2, 1]


@pytest.mark.parametrize(
    ("compiler", "way"), [("nvrtc", "flags"), ("nvcc", "flags"), ("nvcc", "CPATH")]
)
def test_a_shadow_in_a_flags_folder_is_noticed(here, monkeypatch, compiler, way):
    folders = [here, here / "kernels"]
    flags = [f"-I{folder.as_posix()}" for folder in folders if way == "flags"]
    monkeypatch.setenv("CPATH", ":".join(map(str, folders)) if way == "CPATH" else "")
    source = f"#include <n.h>\n{kernel('a')}"
    for value, folder in enumerate(reversed(folders)):
        (folder / "n.h").write_text(f"#define N {value}")
        ops = cudagen.compile(source, compiler=compiler, flags=flags, constants="N")
        assert value == ops.N


@compilers
def test_an_edited_options_file_is_noticed(here, compiler):
    settings = {"flags": f"-optf={here.as_posix()}/flags.txt", "constants": "N"}
    for value in 1, 2:
        (here / "flags.txt").write_text(f"-DN={value}")
        assert value == cudagen.compile(kernel("a"), compiler=compiler, **settings).N


@pytest.mark.parametrize("compiler", ["nvcc"])
def test_a_changed_variable_of_nvcc_is_noticed(monkeypatch, compiler):
    for value in 1, 2:
        monkeypatch.setenv("NVCC_APPEND_FLAGS", f"-DN={value}")
        assert value == cudagen.compile(kernel("a"), compiler=compiler, constants="N").N


@pytest.mark.parametrize("flag", ["-Ikernels", "-optf=flags.txt"])
def test_a_relative_path_in_the_flags_of_a_text_is_refused(flag):
    with pytest.raises(cudagen.CompileError, match="a text has no folder"):
        cudagen.compile(kernel("a"), flags=flag)


def test_the_cache_is_trimmed(tree, monkeypatch):
    cudagen.compile(kernel("a"))
    first = list(tree.cache.glob("modules/*/*"))
    monkeypatch.setattr(cache, "MOST_BYTES", max(p.stat().st_size for p in first))
    cudagen.compile(kernel("b"))
    assert not any(path.exists() for path in first)


def test_it_works_without_a_cache(tree):
    tree.cache.write_text("a file in the folder's place")
    with pytest.warns(UserWarning, match="cannot write the cache"):
        assert cudagen.compile(kernel("a")).FUNCTIONS == ("a",)
