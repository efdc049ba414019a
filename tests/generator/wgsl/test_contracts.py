import re

import numpy as np
import pytest
from support.contracts import contracts_in
from support.shaders import SHADERS, entry, shader

pytestmark = pytest.mark.naga

CONTRACT = "@call y[n]\n@threads n"


def commented(text, mark="/// "):
    return "".join(f"{mark}{line}\n" for line in text.split("\n"))


def test_every_style_of_comment_gives_a_contract(tree):
    body = "y[0] = 1.0;"
    entries = [
        commented(CONTRACT, "// ") + entry("plain"),
        f"/**\n{commented(CONTRACT, ' * ')} */\n{entry('starred')}",
        f"@compute\n{commented(CONTRACT)}@workgroup_size(1)\nfn\ninside() {{ {body} }}\n",
        commented(CONTRACT) + "// " + entry("dead") + entry("after_dead"),
        "const a = 1; // See @call.\n" + entry("after_code"),
    ]
    tree.write({**SHADERS, "a.wgsl": shader(*entries)}).generate()
    module = tree.load().a
    functions = [n for n in module.FUNCTIONS if "@call" in getattr(module, n).__doc__]
    assert functions == ["inside", "plain", "starred"]


@pytest.mark.parametrize(
    ("text", "told"),
    [
        (CONTRACT + "\n@block 64", ":4: error: @workgroup_size gives the block"),
        (CONTRACT + "\n@backward main", ":4: error: shaders do not run under autograd"),
        (CONTRACT + "\n@tune B in (1, 2)", ":4: error: @tune is only for CUDA"),
        (CONTRACT + "\n@let m = tensor_map(y, (4,))", "tensor_map is only for CUDA"),
        (CONTRACT + "\n@let GAIN = 2", ":4: error: GAIN is an override, which a call"),
        ("@call y[n]\n@grid SMS", ":3: error: SMS is only for CUDA"),
        ("@call y[n]\n@threads sizeof(f32)", "is only for CUDA"),
        (
            "@call x[n]\n@threads n",
            ":2: error: nothing fills the parameter `y: array<f32>`",
        ),
        ("@call y[n]: float16\n@threads n", "y is float16 here"),
        ("@call y[n]\n@threads local", ":3: error: local is unknown"),
    ],
)
def test_a_mistake_is_told_at_its_line(tree, text, told):
    source = shader(commented(text) + entry(body="const local = 1.0; y[0] = local;"))
    source += "override GAIN = 1.0;"
    result = tree.write({**SHADERS, "a.wgsl": source}).run()
    assert (result.status, told in result.text) == (1, True), result.text


def test_no_mistake_is_told_in_the_words_of_cuda(tree):
    told = {
        "@call x[n], y[n], gain": "no @threads or @grid. Add `@threads n`, or `@grid g",
        "@call y[n], gain -> x[n]\n@grid 1": "declare it var<storage, read_write>",
        "@call x[n]: int32, y[n], gain\n@grid 1": "change the buffer's type",
        "@call x[n], y[n], gain = None\n@grid 1": "None, and the entry takes `gain: f32`",
        "@call x[n], y[n], gain -> z[n]\n@grid 1": "the entry has no parameter z",
        "@call x[n], gain -> x[n]\n@grid 1": "that the entry changes in place",
        "@call x[n]: Thing, y[n], gain\n@grid 1": "Write one such as float16\n",
        "@call x[n], y[n], gain\n@grid 1\n@threads n": "both give the dispatch",
        "@call x[n], y[n], gain\n@grid dim3(1, 1)": "as in `@grid 16, 16`",
        "@call x[n], y[n], gain\n@grid zork(n)": "zork. Give a `const` of the shader",
        "@call x[n], y[n], gain\n@grid cpp(n)": "cpp is only for CUDA",
        "@call x[n], y[n], gain\n@grid x.zork": "shader any other value",
        "@call x[n], y[n], gain\n@grid n ^ 2": "x.dtype and x.stride(axis)\n",
        "@call x[n], y[n], gain\n@grid QQQ": "Define it above the entry",
    }
    entries = (
        commented(text) + entry(f"e{number}", "y[0] = gain * x[0];")
        for number, text in enumerate(told)
    )
    source = shader(*entries) + "var<immediate> gain: f32;\n"
    source += "@group(0) @binding(1) var<storage, read> x: array<f32>;\n"
    text = tree.write({**SHADERS, "a.wgsl": source}).run().text
    assert [each for each in told.values() if each not in text] == [], text
    assert not re.findall(r"kernel\b|pointer|C\+\+|@block|launch|backward", text), text


def test_what_looks_like_a_contract_is_a_warning(tree):
    source = shader(commented("@Call y[n]") + entry())
    result = tree.write({**SHADERS, "a.wgsl": source}).run()
    assert "a.wgsl:2: warning: this starts no contract" in result.text


def test_structs_that_naga_declares_or_that_follow_a_form_feed(tree):
    body = "var q: ray_query; rayQueryInitialize(&q, scene, ray); y[0] = s.x;"
    source = (
        "enable wgpu_ray_query;\n// page\fstruct S { x: f32 }\nvar<immediate> s: S;\n"
        "@group(0) @binding(1) var scene: acceleration_structure;\n"
    ) + shader(entry(body=f"var ray: RayDesc; {body}"))
    tree.write({**SHADERS, "a.wgsl": source}).generate()
    assert bytes(tree.load().a.S(x=0)) == bytes(4)


def test_a_call_above_no_entry_is_a_mistake(tree):
    source = shader(
        commented(CONTRACT), "\n", entry(), commented(CONTRACT), "fn f() {}"
    )
    text = tree.write({**SHADERS, "a.wgsl": source}).run().text
    assert all(
        f"a.wgsl:{n}: error: this @call is attached to no" in text for n in (2, 6)
    )


@pytest.mark.wgpu
def test_a_table_gives_a_contract_with_the_shaders_constants(tree):
    source = """
const ABSTRACT = 3; const HALF = 0.5; const SIGNED: i32 = -2;
override WIDTH = 4u; override DOUBLE = WIDTH * 2; override ON = false;
@compute @workgroup_size(DOUBLE) fn main() { y[0] = f32(ON); }
"""
    table = '''[tool.cudagen.files."a.wgsl".contracts]
{} = """
@call y[n, ABSTRACT]
@let all = ON + SIGNED + HALF + DOUBLE
@threads n
"""'''
    settings = (
        SHADERS["pyproject.toml"] + 'define = ["WIDTH=0x8u", "ON", "CUDA_ONLY=a"]\n'
    )
    tree.write(
        {"a.wgsl": shader(source), "pyproject.toml": settings + table.format("mian")}
    )
    assert "pyproject.toml:5: error: no compute entry is called mian" in tree.run().text
    tree.write({"pyproject.toml": settings + table.format("main")}).generate()
    main, y = tree.load().a.main, np.zeros((40, 3), "float32")
    explained = main.explain(y)
    assert explained.values == {"n": 40, "all": 15.5}
    assert (explained.grid, main.workgroup_size) == ((3, 1, 1), (16, 1, 1))
    main(y)
    assert y[0, 0] == 1
    for wrong in "1.5", "-1", "four":
        result = tree.run("-D", f"WIDTH={wrong}")
        assert "the setting `define`: WIDTH is `u32` but got" in result.text


def test_inplace_is_read_from_a_shader(tree):
    contract = "@call x[n] -> y[n]\n@inplace x -> y\n@threads n"
    source = shader(commented(contract) + entry(body="y[0] = x[0];"))
    source += "@group(0) @binding(1) var<storage, read> x: array<f32>;\n"
    tree.write({**SHADERS, "a.wgsl": source}).generate()
    assert contracts_in(tree.output / "a.py")["main"].inplace == [["x", "y"]]


def test_a_shader_may_wrap_its_tags(tree):
    contract = "@call y[n]\n@require n > 0\nand n % 4 == 0\n@threads n\nProse."
    tree.write({**SHADERS, "a.wgsl": shader(commented(contract) + entry())}).generate()
    (required,) = contracts_in(tree.output / "a.py")["main"].requires
    assert required[1] == "n > 0 and n % 4 == 0"


def test_a_tag_apart_from_its_contract_is_refused(tree):
    entries = [
        "/// @require n > 1\n\n" + commented(CONTRACT) + entry("gap"),
        commented(CONTRACT) + entry("inside", "\n// @require n > 2\ny[0] = 1.0;"),
        "const a = 1; // @require n > 3\n" + commented(CONTRACT) + entry("trailing"),
    ]
    text = tree.write({**SHADERS, "a.wgsl": shader(*entries)}).run().text
    refused = re.findall(
        r"error: this @require is part of no contract.*\n.* (\d)", text
    )
    assert refused == ["1", "2", "3"]
