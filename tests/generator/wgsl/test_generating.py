import json

import pytest
from support.checks import assert_formatted, assert_rejects_only
from support.shaders import SHADERS, assert_valid, entry, shader
from support.trees import CASES, Tree, kernel, script

from cudagen import stdlib

pytestmark = pytest.mark.naga

SEARCH = (CASES / "shaders/search.wgsl").read_text()
TRIANGLE = """
/// A corner.
struct Corner { at: vec2f }
@vertex fn corner() -> @builtin(position) vec4f { return vec4f(); }
"""
NO_TOOLS = {"PATH": "/nowhere"}


@pytest.mark.wgpu
def test_the_case_has_its_entries_and_valid_spirv(build, tmp_path):
    tree = build("shaders", "--wgsl")
    search = tree.load().search
    assert (search.FUNCTIONS, search.WGSL) == (("dot_rows", "halve"), SEARCH)
    assert search.halve.params == (("scores", "array<f32>"),)
    assert search.halve.__doc__ == "halve[groups](array<f32> scores)"
    assert "The dot product of each row" in search.dot_rows.__doc__
    assert search.SPIRV[4:8] == bytes([0, 5, 1, 0])
    assert_valid(search.SPIRV)
    assert_formatted(tree)


SAVED = {
    "in another folder": SEARCH.encode(),
    "BOM and CRLF": SEARCH.replace("\n", "\r\n").encode("utf-8-sig"),
    "CR": SEARCH.replace("\n", "\r").encode(),
    "UTF-16": SEARCH.encode("utf-16"),
    "push_constant": SEARCH.replace("<immediate>", "<push_constant>").encode(),
}


@pytest.mark.parametrize("way", SAVED)
def test_the_module_is_the_same_however_it_is_saved(build, tmp_path, way):
    tree = Tree(tmp_path / "a b'$é").write({"search.wgsl": SAVED[way]})
    tree.generate("--wgsl")
    expected = build("shaders", "--wgsl").snapshot()["search.py"]
    assert tree.snapshot()["search.py"] == expected


def test_any_text_and_any_name_stay_what_they_are(tree):
    note = '/// """ \\N{x} {{ a }} \t\n/* a /* nested */ fn class_() {} */\n'
    names = entry("WGSL") + note + entry("def") + entry("ge\u0301ne") + entry("bytes")
    text = shader(names).encode() + b"// caf\xe9"
    tree.write({**SHADERS, "my-shader.WGSL": text}).generate()
    module = tree.load().my_shader
    assert text.decode(errors="replace") == module.WGSL
    assert module.FUNCTIONS == ("WGSL", "bytes", "def", "ge\u0301ne")
    assert (module.WGSL_.name, module.géne.name) == ("WGSL", "ge\u0301ne")
    assert '""" \\N{x} {{ a }}' in module.def_.__doc__
    assert_formatted(tree)


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (shader(entry(body="\nlet a: u32 = 1.0;")), "a.wgsl:3: error: the type of `a`"),
        ("\n\nvar<storage> q: u32;", "a.wgsl:3: error: Global variable [0] 'q'"),
        ("fn a( {", "a.wgsl:1: error: expected"),
        (
            "struct S { m: mat4x2f } struct T { s: S }\n"
            "@group(0) @binding(0) var<uniform> v: T;",
            "a.wgsl: error: naga cannot compile a mat4x2<f32> in a struct within",
        ),
        ("\0\1\2", "a.wgsl: error: it is not text"),
        (
            "override gain: f32;" + shader(entry(body="y[0] = gain;")),
            "a.wgsl: error: SPIR-V needs a value for `override gain`",
        ),
    ],
)
def test_an_invalid_shader_is_named_and_changes_nothing(tree, text, told):
    tree.write({**SHADERS, "a.wgsl": shader(), "b.wgsl": shader()}).generate()
    before = tree.snapshot()
    result = tree.write({"a.wgsl": text, "b.wgsl": shader(entry("other"))}).run()
    assert (result.status, f"kernels/{told}" in result.text) == (1, True), result.text
    assert ("\x1b" in result.text, tree.snapshot()) == (False, before)


def test_only_the_authors_structs_that_a_buffer_can_hold_get_a_class(tree):
    structs = "struct Flag { on: bool } struct Pair { a: f32, b: f32 }"
    body = "y[0] = modf(y[1]).fract + f32(frexp(y[1]).exp);"
    tree.write({**SHADERS, "a.wgsl": shader(structs, entry(body=body))}).generate()
    module = tree.load().a
    kinds = vars(module).items()
    assert [n for n, v in kinds if hasattr(v, "__cudagen_class__")] == ["Pair"]


def test_a_shader_with_no_compute_entry_is_embedded(tree):
    tree.write({**SHADERS, "draw/triangle.wgsl": TRIANGLE, "empty.wgsl": ""}).generate()
    package = tree.load()
    assert stdlib.modules()[f"{package.__name__}.draw.triangle"].functions == ()
    triangle = package.draw.triangle
    assert (triangle.FUNCTIONS, package.empty.FUNCTIONS) == ((), ())
    assert (b"corner" in triangle.SPIRV, triangle.Corner.__doc__) == (True, "A corner.")
    assert tree.run("--check").status == 0


def test_shaders_are_ignored_without_the_setting(tree):
    result = tree.write({"a.wgsl": "not valid"}).run()
    assert (result.status, "set `wgsl = true`" in result.text) == (2, True)
    assert "--wgsl" in tree.command("kernels/a.wgsl", "-o", "generated").text
    program = """
import sys
from cudagen.cli.commands import run
assert run(["kernels", "-o", "generated"]) == 0
from generated.a import k
print([name for name in sys.modules if "wgsl" in name or "wgpu" in name])
"""
    result = tree.write({"a.cu": kernel("k")}).python("-c", program)
    assert result.text.endswith("\n[]\n"), result.text


def test_two_languages_share_a_package_but_not_a_name(tree):
    result = tree.write({**SHADERS, "a.cu": kernel("k"), "a.wgsl": shader()}).run()
    assert (result.status, "Rename one, or give it a name" in result.text) == (2, True)
    table = SHADERS["pyproject.toml"] + "[tool.cudagen.modules.b]\nsources = {}\n"
    for sources in ["a.cu", "a.wgsl"], ["a.wgsl", "c.wgsl"]:
        tree.write({"pyproject.toml": table.format(sources), "c.wgsl": shader()})
        assert ("cannot" in tree.run().text, tree.output.exists()) == (True, False)
    tree.write({"pyproject.toml": table.format(["a.wgsl"])}).generate()
    package = tree.load()
    assert (package.a.FUNCTIONS, package.b.FUNCTIONS) == (("k",), ("main",))
    assert stdlib.kernel(f"{package.__name__}.b.main") is package.b.main
    assert tree.generate("--math", "fast", "--arch", "86").compiled == ["a"]


def test_check_and_hook_need_no_naga_until_a_shader_changes(tree):
    result = tree.write({**SHADERS, "a.wgsl": shader()}).generate(CUDA_ARCH="nonsense")
    assert "target" not in result.text
    assert tree.generate().compiled == []
    assert [tree.run(f, **NO_TOOLS).status for f in ("--check", "--hook")] == [0, 0]
    tree.write({"a.wgsl": shader(entry("other"))})
    assert "kernels/a.wgsl changed" in tree.run("--check", **NO_TOOLS).text
    result = tree.run("--hook", **NO_TOOLS)
    assert result.status == 2
    assert "cargo install naga-cli --locked" in result.text
    assert "wrote generated/a.py" in tree.run("--hook").text


@pytest.mark.parametrize("version", ["22.1.0", "31.0.0", "usage: nothing"])
def test_another_naga_is_refused(tree, version):
    naga = script(tree.root / "bin/naga", f"echo {version}")
    result = tree.write({**SHADERS, "a.wgsl": shader()}).run("--naga", naga)
    assert (result.status, "needs naga 29 to 30" in result.text) == (2, True)


def test_doctor_and_inspect_know_shaders(build):
    tree = build("shaders", "--wgsl")
    assert "\nWGSL\n  naga " in tree.command("doctor").text
    result = tree.command("doctor", "--wgsl", "--naga", "/nowhere")
    assert (result.status, "problem: naga" in result.text) == (2, True)
    table = tree.command("inspect", "generated").text
    assert "dot_rows(matrix, query, *, scores=None) -> scores[rows]" in table
    (module,) = json.loads(tree.command("inspect", "generated", "--json").text)[
        "modules"
    ]
    first = module["kernels"][0]
    assert first["bindings"] == ["immediate", "0.0", "0.1", "0.2"]
    assert first["workgroup_size"] == [64, 1, 1]


def test_importing_needs_neither_wgpu_nor_numpy(build):
    program = """
import inspect, sys
sys.modules.update(wgpu=None, numpy=None)
from generated import search
print(inspect.signature(search.dot_rows), bytes(search.Sizes(rows=1, cols=2)).hex())
del sys.modules["numpy"]
from cudagen import *
search.halve[1](bytearray(4))
"""
    lines = build("shaders", "--wgsl").python("-c", program).text.splitlines()
    assert lines[0] == "(matrix, query, *, scores=None) 0100000002000000"
    assert "install cudagen with its extra `wgpu`" in lines[-1]


@pytest.mark.parametrize("checker", ["mypy", "pyright"])
def test_checkers_see_entries(tree, checker):
    no_input = shader("/// @call n -> y[n]\n/// @grid 1\n" + entry())
    tree.copy_case("shaders").write({"no_input.wgsl": no_input}).generate("--wgsl")
    right = """
import numpy as np
import cudagen
from generated import search
x = np.zeros(4, np.float32)
search.dot_rows(x, x).sum()
search.dot_rows(cudagen.wgpu.array(x), x).numpy()
search.dot_rows(x, cudagen.wgpu.array(x)).numpy()
search.dot_rows(cudagen.wgpu.array(x), x, scores=x).sum()
search.dot_rows[1, 1](search.Sizes(rows=1, cols=4), x, x, scores=x)
code: bytes = search.SPIRV
"""
    wrong = [
        "search.dot_rows(x)",
        "search.dot_rows(x, x).numpy()",
        "search.dot_rows(cudagen.wgpu.array(x), x).sum()",
        "search.halve[1](1.0)",
        "search.halve.configure(1)(x, x)",
        "search.Sizes(rows=1)",
    ]
    assert_rejects_only(tree, checker, right, wrong)
