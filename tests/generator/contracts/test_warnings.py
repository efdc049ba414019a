"""What builds, but most likely is not meant, is told with its line and its cure."""

import re

import pytest

TYPES = """#include <cuda_fp16.h>
#include <cuComplex.h>
struct Pair { float a, b; };
constexpr float HALF = 0.5f;
"""
X, SCALED = "@call x[n]", "int n, float* x, float scale"
TRUNCATES = r"`/` truncates between integers.*floating scale. Write `float\(a\) / b`"
# Parameters, lines, and what is said of the last line, if anything.
CASES = [
    (
        "int n, float4* x",
        [X],
        r"`x\[count\]` with `@let n = count / 4`, or `x\[n, 4\]`",
    ),
    ("int n, half2* x", ["@call -> x[*n]"], "count / 2"),
    ("int n, float3* x", ["@call x[rows, n]"], "count / 3"),
    ("int n, float (*x)[8]", [X], "count / 8"),
    ("int n, float4* p", ["@let p = x", X], "count / 4"),
    ("int n, Pair* x", [X], "count / k.*array of records"),
    ("int n, Pair* x", ["@call x[n]: float32"], "count / 2"),
    ("int n, Pair* x", ["@call x[n]: complex64"], None),
    ("int n, float4* x", ["@call x[n, 4]"], None),
    ("int n, float4* x", ["@call x[count]", "@let n = count / 4"], None),
    ("int n, float4* x", ["@call x[count]", "@let n = count"], None),
    ("int n, cuComplex* x", [X], None),
    ("int n, void* x", ["@call x[n]: int8"], None),
    ("int n, int* x", ["@call x[n]: uint32"], None),
    (SCALED, [X, "@let scale = 1 / n"], TRUNCATES),
    (SCALED, [X, "@let scale = HALF * sqrt(2 / n) if n else 0"], TRUNCATES),
    (SCALED, ["@call x[n], scale = 1 / n"], TRUNCATES),
    (SCALED, ["@call x[n], heat", "@let scale = 1 / heat"], TRUNCATES),
    ("int n, float* x, float2 scale", [X, "@let scale = (1, 1 / n)"], TRUNCATES),
    (SCALED, [X, "@let scale = 1.0 / n + 1 / float(n) + 1 / sqrt(n)"], None),
    (SCALED, [X, "@let scale = HALF / n + n // 2 + (1 if n / 2 else 0)"], None),
    (SCALED, ["@call x[m]", "@let n = m / 2", "@let scale = 1.0 / n"], None),
    ("float* x", [X, "@thread_safety none"], "@thread_safety is not a tag"),
    ("float* x", [X, "@parblock", "@endparblock", "@retval a", "\\left( a"], None),
    ("float* x", [X, "@code", "@cuda.jit", "@endcode"], None),
    *(
        ("float* x", [f"{slip} x[n]"], "starts no contract")
        for slip in ("@call:", "@Call", "\\call")
    ),
    ("float* x", ["@call x", "@callgraph", "Do not @Call it."], None),
]


def declared(name, params, lines):
    comment = "".join(f"/// {line}\n" for line in ["@threads 1", *lines])
    return f"{comment}__global__ void {name}({params}) {{}}\n"


def warnings_in(text):
    found = re.findall(r"kernels/a.cu:(\d+): warning: (.*)\n +(.*)", text)
    return [(int(number), problem, line) for number, problem, line in found]


@pytest.mark.parametrize("index", range(len(CASES)))
def test_warnings(build, index):
    sources = [declared(f"k{i}", *case[:2]) for i, case in enumerate(CASES)]
    reported = warnings_in(build({"a.cu": TYPES + "".join(sources)}).log.text)
    _, lines, message = CASES[index]
    last = (TYPES + "".join(sources[: index + 1])).count("\n") - 1
    own = [each for each in reported if last - len(lines) <= each[0] <= last]
    assert [(at, line) for at, _, line in own] == [(last, lines[-1])] * bool(message)
    assert all(re.search(message, problem) for _, problem, _ in own), own


def test_a_division_is_followed_through_let(tree):
    lines = [X, "@let part = 1 / n", "@let scale = 2 * part"]
    text = tree.write({"a.cu": declared("k", SCALED, lines)}).generate().text
    assert [line for _, _, line in warnings_in(text)] == ["@let part = 1 / n"]


def test_a_slip_of_call_is_told_in_a_file_with_no_contract(tree):
    source = declared("k", "float* x", ["@Call x"]) + "/// @Call me\nstruct S {};"
    text = tree.write({"a.cu": source}).generate().text
    assert [line for _, _, line in warnings_in(text)] == ["@Call x"]
    assert '"contracts"' not in (tree.output / "a.py").read_text()


def test_a_thread_for_each_element_of_vectors_is_told(tree):
    source = "".join(
        f"/// {X}\n/// {lines}\n__global__ void k{index}(float4* x) {{}}\n"
        for index, lines in enumerate(
            ["@threads n", "@threads n / 4", "@let threads = n\n/// @threads threads"]
        )
    )
    [(at, problem, _)] = warnings_in(tree.write({"a.cu": source}).generate().text)
    assert at == 1 and "Write `@threads n / 4`" in problem
