import pytest
from support.checks import images_of
from support.trees import Tree, compilers, kernel

from cudagen.generator.cuda.installations import find_toolkit
from cudagen.generator.cuda.toolkit import find_library
from cudagen.generator.project.settings import Settings


@compilers
def test_the_link_case(build, compiler):
    built = build("link", "--compiler", compiler)
    assert set(built.snapshot()) == {"__init__.py", "manifest.json", "render.py"}
    render = built.load().render
    assert render.FUNCTIONS == ("shade",)
    assert (render.shade.params[0].ctype, render.exposure.name) == (
        "float*",
        "exposure",
    )
    assert "[exposure]" in render.PTX
    assert "call" not in render.PTX  # `gain` was inlined across files.


@pytest.mark.parametrize("arch", ["80", "90"])
def test_an_unresolved_symbol_names_the_setting(tree, arch):
    tree.copy_case("link")
    (tree.kernels / "pyproject.toml").unlink()
    result = tree.run("--arch", arch)
    assert result.status == 1
    assert "defines gain(float). To link" in result.text
    assert "[tool.cudagen.modules.NAME]" in result.text


@pytest.mark.parametrize(
    ("declaration", "use"), [("float gone(float)", "gone(1)"), ("float gone", "gone")]
)
def test_a_symbol_that_no_linked_file_defines(tree, declaration, use):
    source = f"extern __device__ {declaration};" + kernel("k", f"*y = {use};")
    settings = '[tool.cudagen.modules.m]\nsources = ["*.cu"]'
    result = tree.write({"a.cu": source, "b.cu": "", "pyproject.toml": settings}).run()
    assert (result.status, "defines gone" in result.text) == (1, True), result.text


@compilers
def test_private_kernels_of_linked_files_keep_their_signatures(tree, compiler):
    source = "namespace { __global__ void k(%s v) {} }\nstatic __global__ void s%s() {}"
    settings = '[tool.cudagen.modules.m]\nsources = ["*.cu"]'
    tree.write(
        {
            "a.cu": source % ("int", 1),
            "b.cu": source % ("float", 2),
            "pyproject.toml": settings,
        }
    )
    assert "size alone" not in tree.generate("--compiler", compiler).text
    module = tree.load().m
    assert [member.params[0].ctype for member in module.k.members] == ["int", "float"]
    assert module.s2.name == "s2"


def test_variants_of_a_header(tree):
    settings = """
    [tool.cudagen.modules.narrow]
    sources = ["tiled.cuh"]
    define = ["TILE=16"]
    [tool.cudagen.modules."gemm.wide"]
    sources = ["tiled.cuh"]
    define = ["TILE=128"]
    [tool.cudagen.files."tiled.cuh"]
    constants = ["TILE"]
    """
    tree.write(
        {"tiled.cuh": "#pragma once\n" + kernel("k"), "pyproject.toml": settings}
    )
    assert "warning" not in tree.generate().text
    package = tree.load()
    assert (package.narrow.TILE, package.gemm.wide.TILE) == (16, 128)


LAUNCHES = "__global__ void child(float*) {}\n" + kernel(
    "parent", "child<<<1, 1>>>(y);"
)


def with_device_runtime(compiler):
    toolkit = find_toolkit(Settings(compiler=compiler))
    if not find_library(toolkit.root, "libcudadevrt.a"):
        pytest.skip("the wheels before 12.9 have no device runtime")
    return toolkit


@compilers
def test_kernels_that_launch_kernels_ship_only_cubins(tree, compiler):
    toolkit = with_device_runtime(compiler)
    tree.write({"a.cu": LAUNCHES}).generate("--compiler", compiler, "--no-cubin")
    module = tree.load().a
    assert [image.kind for image in images_of(module)] == ["cubin"]
    assert module.FUNCTIONS == ("_Z5childPf", "parent")
    assert "LaunchDevice" in module.PTX
    result = tree.run("--compiler", compiler, "--min-driver", "12.0")
    refused = toolkit.version >= (13, 0)
    assert (result.status, "ship only as cubins" in result.text) == (refused, refused)


@compilers
def test_the_device_runtime_gives_the_same_bytes_elsewhere(tmp_path, compiler):
    with_device_runtime(compiler)
    source = "#include <assert.h>\nstatic " + LAUNCHES.replace("{}", "{ assert(0); }")
    trees = [Tree(tmp_path / name).write({"a.cu": source}) for name in ("a", "b/c")]
    for tree in trees:
        tree.generate("--compiler", compiler, "--debug")
    assert trees[0].snapshot() == trees[1].snapshot()


def test_nvrtc_has_the_usual_headers_and_needs_no_host_compiler(tree):
    headers = "stdint.h cstdint stddef.h math.h cmath float.h limits.h stdio.h assert.h type_traits limits cuda_fp16.h"
    body = """static_assert(std::is_same<std::uint8_t, uint8_t>::value, "");
    assert(y); printf("%f", std::sqrt(FLT_MAX) + M_PI + INT_MAX + std::numeric_limits<float>::min() + INFINITY);"""
    source = "".join(f"#include <{name}>\n" for name in headers.split())
    tree.write(
        {
            "a.cu": f'{source}#include "own.h"\n{kernel("k", body)}',
            "own.h": '#include "deep.h"',
            "deep.h": "",
        }
    )
    assert "warning" not in tree.generate("--compiler", "nvrtc", PATH="").text
    tree.write({"deep.h": "// changed"})
    assert "kernels/deep.h changed" in tree.run("--check", "--compiler", "nvrtc").text


@compilers
def test_each_linked_source_keeps_its_own_settings(tree, compiler):
    settings = """
    [tool.cudagen.modules.m]
    sources = ["*.cu"]
    [tool.cudagen.files."a.cu"]
    define = ["V=111"]
    [tool.cudagen.files."b.cu"]
    define = ["V=222"]
    instantiate = ["fill<int>"]
    constants = ["V"]
    """
    template = "template <class T> __global__ void fill(T* y) { *y = V; }"
    tree.write({"a.cu": "__global__ void k(int* y) { *y = V; }", "b.cu": template})
    tree.write({"pyproject.toml": settings}).generate("--compiler", compiler)
    module = tree.load().m
    assert (", 111;" in module.PTX, ", 222;" in module.PTX, module.V) == (
        True,
        True,
        222,
    )
    tree.write({"pyproject.toml": settings.replace('"a.cu"', '"*.cu"')})
    assert "its settings changed" in tree.run("--check", "--compiler", compiler).text


@pytest.mark.parametrize(
    ("flag", "expected"),
    [("-fmad=false", "mul.rn.f32"), ("--use_fast_math", "fma.rn.ftz")],
)
def test_math_flags_reach_the_linker(tree, flag, expected):
    settings = '[tool.cudagen.modules.m]\nsources = ["*.cu"]'
    tree.write({"a.cu": kernel("k", "*y = y[1] * y[2] + y[3];"), "b.cu": ""})
    tree.write({"pyproject.toml": settings}).generate(f"--flag={flag}")
    assert expected in tree.load().m.PTX


@compilers
def test_a_static_variable_is_set_in_every_linked_file(tree, cuda, compiler):
    settings = '[tool.cudagen.modules.m]\nsources = ["*.cu"]'
    files = {
        f"{n}.cu": "static __constant__ float v;" + kernel(n, "*y = v;") for n in "ab"
    }
    tree.write(files | {"pyproject.toml": settings}).generate("--compiler", compiler)
    tree.load().m.v.set(2)
    assert list(cuda.memory.values()) == [b"\0\0\0\x40"] * 2
