"""A header that comes or goes anywhere in the compiler's search is noticed."""

import json
import shutil

import pytest
from support.trees import COMPILER, Tree, compilers, kernel

SETTINGS = '[tool.cudagen]\nflags = {}\n[tool.cudagen.files."*.cu"]\nconstants = ["N"]'
INCLUDES = "#include <n.h>\n" + kernel("k")
FIRST, SECOND = "../first/n.h", "../second/n.h"


def project(tree, source, flags=(), files=()):
    """Write a project whose module `a` exposes the macro N."""
    settings = SETTINGS.format(json.dumps(list(flags)))
    return tree.write({"a.cu": source, "pyproject.toml": settings, **dict(files)})


def probing(condition):
    return f"{condition}\n#define N 2\n#else\n#define N 1\n#endif\n{kernel('k')}"


def built(tree, compiler=COMPILER, **variables):
    """Return N after a plain run, which must leave nothing more to do."""
    tree.generate("--compiler", compiler, **variables)
    assert tree.generate("--compiler", compiler, **variables).compiled == []
    assert not is_stale(tree, compiler)
    return tree.load().a.N


def is_stale(tree, compiler=COMPILER):
    """Ask `--check`, which gets no compiler and none of a build's variables."""
    result = tree.run("--check", "--compiler", compiler, "--cuda-home", "/nowhere")
    assert result.status in (0, 1), result.text
    return bool(result.status)


@compilers
@pytest.mark.parametrize(
    ("condition", "header"),
    [
        ('#if __has_include("n.h")', "n.h"),
        ("#if 0\n#elif 1 && \\\n __has_include( <d/n.h> )", "../first/d/n.h"),
        ("#define HAS(name) __has_include(name)\n#if HAS(<n.h>)", FIRST),
        ('#define NAME "d/n.h"\n#if __has_include(NAME)', "d/n.h"),
        ("#define HAS(x) __has_include(x)\n#define NAME <n.h>\n#if HAS(NAME)", FIRST),
    ],
    ids=["quoted", "angled", "wrapped", "macro", "wrapped macro"],
)
def test_a_header_that_satisfies_has_include(tree, compiler, condition, header):
    project(tree, probing(condition), ["-I../first"])
    assert built(tree, compiler) == 1
    assert is_stale(tree.write({header: ""}), compiler)
    assert built(tree, compiler) == 2
    assert not is_stale(tree.write({header: "// Nothing reads this."}), compiler)
    (tree.kernels / header).unlink()
    assert is_stale(tree, compiler)
    assert built(tree, compiler) == 1


def test_check_names_the_header_that_came_or_went(tree):
    built(project(tree, probing('#if __has_include("n.h")')))
    text = tree.write({"n.h": ""}).run("--check").text
    assert "kernels/n.h is new, and an #include or __has_include would" in text
    built(tree)
    (tree.kernels / "n.h").unlink()
    assert "kernels/n.h is gone" in tree.run("--check").text


def test_a_fallback_for_has_include_makes_no_other_header_matter(tree):
    fallback = "#ifndef __has_include\n#define __has_include(x) 0\n#endif\n"
    built(project(tree, fallback + probing('#if __has_include("n.h")')))
    assert not is_stale(tree.write({"other.h": ""}))
    assert tree.generate().compiled == []


# How to name two folders: the compiler, its flags, and its variables.
WAYS = {
    "I": ("nvcc", ["-I{0}", "-I", "{1}"], {}),
    "list": ("nvcc", ["--include-path={0},{1}"], {}),
    "isystem": ("nvcc", ["-isystem", "{0}", "--system-include={1}"], {}),
    "host": ("nvcc", ["-Xcompiler", "-I,{0}", "-Xcompiler=-idirafter {1}"], {}),
    "long": ("nvcc", ["-Xcompiler=--include-directory={0}", "-isystem={1}"], {}),
    "CPATH": ("nvcc", [], {"CPATH": "{0}:{1}"}),
    "CPLUS": ("nvcc", [], {"CPLUS_INCLUDE_PATH": "{0}:{1}"}),
    "PREPEND": ("nvcc", ["-I{1}"], {"NVCC_PREPEND_FLAGS": "-I {0}"}),
    "APPEND": ("nvcc", [], {"NVCC_APPEND_FLAGS": "-I{0} -isystem {1}"}),
    "nvrtc": ("nvrtc", ["-I{0}", "--include-path={1}"], {}),
}
PLACES = [
    *((way, place) for way in WAYS for place in ("absolute", "outside")),
    *((way, "relative") for way in ("I", "CPATH", "nvrtc")),
]


@pytest.mark.parametrize(
    ("way", "place"),
    [pytest.param(*each, id="-".join([WAYS[each[0]][0], *each])) for each in PLACES],
)
def test_a_header_that_shadows_another(tree, way, place):
    compiler, flags, variables = WAYS[way]
    above = tree.root.parent if place == "outside" else tree.root
    start = ".." if place == "relative" else above.as_posix()
    folders = f"{start}/first", f"{start}/second"
    variables = {name: value.format(*folders) for name, value in variables.items()}
    project(tree, INCLUDES, [flag.format(*folders) for flag in flags])
    # The first folder does not even exist at the start.
    for value, folder in (1, "second"), (2, "second"), (3, "first"):
        tree.write({above / folder / "n.h": f"#define N {value}"})
        if value > 1:
            assert is_stale(tree, compiler) == (place != "outside")
        assert built(tree, compiler, **variables) == value
    assert tree.root.as_posix() not in (tree.output / "manifest.json").read_text()


@compilers
def test_a_header_of_the_project_that_shadows_one_outside(tree, tmp_path, compiler):
    flags = ["-I../first", f"-I{tmp_path.as_posix()}/far"]
    project(tree, INCLUDES, flags, {tmp_path / "far/n.h": "#define N 1"})
    assert built(tree, compiler) == 1
    assert is_stale(tree.write({FIRST: "#define N 2"}), compiler)
    assert built(tree, compiler) == 2


@compilers
@pytest.mark.parametrize(
    ("source", "outer"),
    [
        (probing("#if __has_include(<n.h>)"), ""),
        (probing("#define NAME <n.h>\n#if __has_include(NAME)"), ""),
        ("#include <d/outer.h>", probing("#if __has_include(<n.h>)")),
        ("#include <d/outer.h>", probing('#if __has_include("../n.h")')),
    ],
    ids=["source", "macro", "header", "beside a header"],
)
def test_has_include_is_satisfied_outside(tree, tmp_path, compiler, source, outer):
    far = tmp_path / "far"
    project(tree, source, [f"-I{far.as_posix()}"], {far / "d/outer.h": outer})
    assert built(tree, compiler) == 1
    assert built(tree.write({far / "n.h": ""}), compiler) == 2


@pytest.mark.parametrize("compiler", ["nvcc"])
def test_a_header_that_comes_between_for_include_next(tree, compiler):
    files = {FIRST: "#include_next <n.h>", "../third/n.h": "#define N 1"}
    project(tree, INCLUDES, files=files | {"../second/other.h": ""})
    path = tree.root / "pyproject.toml"
    path.write_text(f'{path.read_text()}\ninclude = ["first", "second", "third"]')
    assert built(tree, compiler) == 1
    assert is_stale(tree.write({SECOND: "#define N 2"}), compiler)
    assert built(tree, compiler) == 2


@pytest.mark.parametrize("compiler", ["nvcc"])
def test_a_header_that_shadows_one_that_a_flag_includes(tree, compiler):
    flags = ["-include", "n.h", "-I../first"]
    project(tree, kernel("k"), flags, {FIRST: "#define N 1"})
    assert built(tree, compiler) == 1
    assert is_stale(tree.write({"n.h": "#define N 2"}), compiler)
    assert built(tree, compiler) == 2


@compilers
def test_an_absolute_include_within_the_project(tree, compiler):
    source = f'#include "{tree.root.as_posix()}/first/n.h"\n{kernel("k")}'
    assert built(project(tree, source, files={FIRST: "#define N 1"}), compiler) == 1
    assert is_stale(tree.write({FIRST: "#define N 2"}), compiler)


@pytest.mark.parametrize("mark", ["pyvenv.cfg", "conda-meta/history"])
def test_an_environment_within_the_project_is_no_part_of_it(tree, mark):
    files = {f"../env/{mark}": "", "../env/include/n.h": "#define N 1"}
    built(project(tree, INCLUDES, [f"-I{tree.root.as_posix()}/env/include"], files))
    assert built(tree.write({"../env/include/n.h": "#define N 2"})) == 2
    shutil.rmtree(tree.root / "env")
    assert not is_stale(tree)


def test_a_copy_of_a_project_follows_the_folder_that_its_flags_name(tree, tmp_path):
    flags = [f"-I{tree.kernels.as_posix()}/d"]
    assert built(project(tree, INCLUDES, flags, {"d/n.h": "#define N 1"})) == 1
    copy = Tree(tmp_path / "copy")
    copy.environment = tree.environment
    shutil.copytree(tree.root, copy.root, dirs_exist_ok=True)
    tree.write({"d/n.h": "#define N 2"})
    assert built(copy) == 2


@pytest.mark.parametrize(
    ("compiler", "flags", "variables"),
    [
        ("nvcc", ["--options-file", "../flags.txt"], {}),
        ("nvrtc", ["--options-file=../flags.txt"], {}),
        ("nvcc", ["-optf", "{root}/outer.txt"], {}),
        ("nvcc", ["-Xcompiler=@{root}/flags.txt"], {}),
        ("nvcc", [], {"NVCC_APPEND_FLAGS": "-optf {root}/flags.txt"}),
    ],
)
def test_an_edited_options_file(tree, compiler, flags, variables):
    root = tree.root.as_posix()
    variables = {name: value.format(root=root) for name, value in variables.items()}
    files = {"../flags.txt": "-DN=1\n", "../outer.txt": "-optf ../flags.txt"}
    project(tree, kernel("k"), [flag.format(root=root) for flag in flags], files)
    assert built(tree, compiler, **variables) == 1
    assert is_stale(tree.write({"../flags.txt": "-DN=2\n"}), compiler)
    assert built(tree, compiler, **variables) == 2


def test_an_options_file_outside_names_folders_inside(tree, tmp_path):
    listed = tmp_path / "flags.txt"
    files = {listed: '-I"../first"\n-I ../second', SECOND: "#define N 1"}
    assert built(project(tree, INCLUDES, [f"-optf={listed.as_posix()}"], files)) == 1
    assert is_stale(tree.write({FIRST: "#define N 2"}))
    assert built(tree) == 2
    assert built(tree.write({listed: "-I ../second"})) == 1
