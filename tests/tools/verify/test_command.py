"""`cudagen verify`, and its hook."""

import json
import re

import pytest

from cudagen.tools.verify import packages
from cudagen.tools.verify.verdicts import UNVERIFIED

COPY = """
/// @call x[n] -> y[n]
/// @require n <= 32
/// @grid 1
/// @block 32
__global__ void NAME(int n, const float* x, float* y) {
  if (threadIdx.x < n) y[threadIdx.x] = x[threadIdx.x];
}
"""
PROJECT = '[tool.cudagen]\nsource = "kernels"\noutput = "generated"\ncubin = false\n'


def verdicts_in(text):
    return re.findall(r"(?m)^(ok|FAULT|unverified|not covered) +(\S+)", text)


@pytest.fixture
def verify(built):
    def verify(*words):
        return built("verified").command("verify", "generated", "-j", "1", *words)

    return verify


def test_each_function_gets_a_line(verify):
    result = verify("-k", "plain.sum", "-k", "by_f*", "-k", "allocates")
    assert result.status == 1
    assert verdicts_in(result.text) == [
        ("FAULT", "hidden.by_fields"),
        ("ok", "plain.sum"),
        ("unverified", "plain.allocates"),
    ]
    assert re.search(r"plain.sum +\d+ calls, 100% of instructions\n", result.text)
    assert result.text.endswith(
        "1 of 3 functions passed; skipped 1 kernel with no contract\n"
    )


def test_the_json_is_alone_on_stdout(built):
    words = "-m cudagen verify generated --json -k sum -k by_fields -k impossible"
    process = built("verified").start(*words.split(), stderr=None)
    fault, ok, unverified = json.loads(process.communicate()[0])
    assert process.returncode == 1
    assert fault.pop("file").replace("\\", "/") == "kernels/hidden.cu"
    assert fault.pop("message").startswith("reads x[1]")
    assert fault == {
        "function": "hidden.by_fields",
        "verdict": "fault",
        "kind": "bounds",
        "sizes": {"n": 1},
        "line": 23,
    }
    assert (ok["function"], ok["verdict"], ok["coverage"]) == ("plain.sum", "ok", 1)
    assert unverified["verdict"] == "unverified"


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("-k plain.s[uh]* --skip shapeless", 0),
        ("-k pick_any", 1),
        ("-k pick_any --allow race", 0),
        ("-k by_fields --allow race", 1),
        ("-k impossible", 1),
        ("-k nothing", 1),
        ("--skip *", 1),
        ("--allow bounds", 2),
        ("--jobs 0", 2),
    ],
)
def test_the_status(verify, words, status):
    assert verify(*words.split()).status == status


def test_nothing_to_verify_is_no_pass(tree):
    tree.write({"ops.cu": "__global__ void bare() {}"}).generate("--no-cubin")
    result = tree.command("verify", "generated")
    assert result.status == 1 and "give a kernel a contract" in result.text


def test_what_is_no_package_is_wrong_usage(tree):
    for words in ["kernels"], ["absent"], []:
        result = tree.command("verify", *words)
        assert result.status == 2 and "Traceback" not in result.text
    assert "give OUTPUT" in result.text


def test_a_source_outside_the_project_is_found_and_is_not_stale(tree, tmp_path):
    (tmp_path / "vendor.cu").write_text(COPY.replace("< n)", "< n + EXTRA)"))
    settings = PROJECT.replace("kernels", "../vendor.cu") + 'define = ["EXTRA=1"]'
    assert tree.write({"pyproject.toml": settings}).command().status == 0
    text = tree.command("verify").text
    assert "vendor.cu:7:  if (" in text and "stale" not in text


def test_the_hook_verifies_what_has_changed(tree):
    def write(second):
        source = COPY.replace("NAME", "first") + second.replace("NAME", "second")
        tree.write({"ops.cu": source, "pyproject.toml": PROJECT})

    write(COPY)
    assert tree.command().status == 0
    assert tree.command("verify", "--hook", "-j1") == (0, "")
    words = ["-X", "importtime", "-m", "cudagen", "verify", "--hook"]
    again = tree.python(*words)
    assert again.status == 0 and "numpy" not in again.text

    # Only a function that ran again could replace its mark.
    for path in tree.cache.rglob("verified/*"):
        path.write_text(re.sub(r"\d+ calls", "as before", path.read_text()))
    write(COPY.replace("n <= 32", "n <= 33"))
    assert "stale" in tree.command("verify", "-k", "second").text
    assert tree.command().status == 0
    first, second = json.loads(
        tree.command("verify", "--hook", "--json", "-j1").text.partition("cudagen:")[0]
    )
    assert first["message"].startswith("as before") and second["kind"] == "unwritten"
    assert (
        tree.command("verify", "--hook", "-j1").status == 1
    )  # No fault is remembered.


@pytest.mark.naga
def test_a_shader_is_listed_and_does_not_fail_the_run(tree):
    tree.copy_case("shaders").write({"ops.cu": COPY.replace("NAME", "copy")})
    tree.generate("--no-cubin", "--wgsl")
    result = tree.command("verify", "generated")
    assert result.status == 0 and ("ok", "ops.copy") in verdicts_in(result.text)
    assert re.search(r"not covered search\.dot_rows +it is a shader", result.text)


def test_a_failure_of_cudagen_itself_is_no_pass(built, monkeypatch):
    monkeypatch.setattr(packages, "Verification", None)
    task = packages.Task(built("verified").output, "plain", "sum")
    verdict = packages.verdict_on(task)
    assert verdict.verdict == UNVERIFIED and "TypeError" in verdict.message
