"""Each mistake in a contract is told with its place, its line and its cure."""

import re

import numpy as np
import pytest
from support.trees import Tree

from cudagen.generator.contracts.expressions import DEEPEST, MOST_NODES
from cudagen.generator.contracts.parser import MOST_LINES
from cudagen.generator.contracts.tags import LONGEST_LINE

PARAMS = "int n, const float* x, float* y"
CALL, THREADS = "@call x[n] -> y[n]", "@threads n"


def nested(form, times):
    text = "n"
    for _ in range(times):
        text = form.format(text)
    return text


# The lines of a contract, the index of the one at fault, and what is said of it.
MISTAKES = [
    (["@call x[n]", THREADS], 0, r"nothing fills the parameter `float\* y`. Name y in"),
    ([CALL, "@let n = 3", THREADS], 1, "n is filled by two things"),
    (["@call x[n], x -> y[n]", THREADS], 0, "x is named twice on this line"),
    ([CALL, "@let a = 1", "@let a = 2", THREADS], 2, "a is filled by two things"),
    ([CALL, "@let half = n", "@threads hlaf"], 2, "hlaf is unknown.*did you mean half"),
    ([CALL, "@thread n"], 1, "there is no tag @thread; did you mean @threads"),
    ([CALL, THREADS, "@requires n"], 2, "did you mean @require"),
    (["@call x[2 * n] -> y[3]", THREADS], 0, "no array or argument can bind n"),
    ([CALL, "@scratch s[m]", THREADS], 1, "no array or argument can bind m"),
    (
        ["@call y[n] -> x[n]", THREADS],
        0,
        "x is written, but the kernel takes it as const",
    ),
    (["@call y[n]", "@scratch x[n]", THREADS], 1, "x is written, but the kernel"),
    ([CALL], 0, "no launch line. Add `@threads n`"),
    ([CALL, "@grid n"], 1, "@grid needs a block"),
    ([CALL, THREADS, "@grid n"], 2, "both give the launch"),
    ([CALL, THREADS, THREADS], 2, "@threads is given twice"),
    ([CALL, "@threads 1, 2, 3, 4"], 1, "takes at most 3"),
    ([CALL, "@threads n > 0 ? n : 1"], 1, "is not an expression. Write it as Python"),
    ([CALL, "@threads n ^ 2"], 1, "cannot compute `n \\^ 2`"),
    ([CALL, "@threads cdvi(n, 2)"], 1, "did you mean cdiv"),
    ([CALL, "@threads cdiv(n)"], 1, "cdiv takes 2 arguments, not 1"),
    ([CALL, "@threads min(n)"], 1, "min takes at least 2 arguments, not 1"),
    ([CALL, "@threads __import__('int8')"], 1, "there is no function __import__"),
    ([CALL, "@threads n  # each"], 1, "does not start a comment"),
    ([CALL, f"@threads {2**63}"], 1, "overflows 64 bits"),
    ([CALL, "@threads x"], 1, "`x` is an array, but must be a number"),
    ([CALL, "@threads n.stride(0)"], 1, "only an array"),
    ([CALL, THREADS, "@require x.dtype == 3"], 2, "a dtype on one side"),
    ([CALL, THREADS, '@require x.dtype == "flaot32"'], 2, "did you mean float32"),
    ([CALL, "@threads a", "@let a = n"], 1, "move its @let above"),
    ([CALL, "@grid 1", "@block MAX_BLOCKS"], 2, "depends on itself"),
    (
        [CALL, '@threads cpp("No::such")'],
        1,
        'compiler cannot evaluate cpp\\("No::such"\\)',
    ),
    (["@call x[*n, *m] -> y[n]", THREADS], 0, "two starred sizes"),
    (["@call x[n] = 0 -> y[n]", THREADS], 0, "the only default of an array is None"),
    (["@call x[n], z -> y[n]", THREADS], 0, "the kernel has no parameter z"),
    (["@call x[n] y[n]", THREADS], 0, "cannot read|not an expression"),
    (["@call x[n] ->", THREADS], 0, "write it as `@call inputs -> outputs`"),
    (
        ["@call n[1], x -> y[1]", "@threads 1"],
        0,
        "is an array here, but the kernel takes `int n`",
    ),
    ([CALL, "@threads " + "-" * (DEEPEST + 9) + "n"], 1, f"more than {DEEPEST}"),
    ([CALL, "@threads " + "(" * 999 + "n" + ")" * 999], 1, "deep|not an expression"),
    ([CALL, "@threads n" + " + n" * 900], 1, f"more than {DEEPEST}"),
    ([CALL, "@threads n" + " + 1" * 10**5], 1, f"at most {LONGEST_LINE} characters"),
    ([CALL, *["@require n"] * MOST_LINES], 0, f"at most {MOST_LINES} lines"),
    *(
        ([CALL, f"@threads {nested(form, 25)}"], 1, f"more than {MOST_NODES} values")
        for form in ("(0 < {} < 9)", "abs({})", "({} in (1, 2))")
    ),
    ([CALL, "@threads (n" + " + n" * 900 + ") ^ 2"], 1, "deep|cannot compute"),
    ([CALL, "@gird n"], 1, "did you mean @grid"),
    ([CALL, THREADS, "@Block 32"], 2, "did you mean @block"),
    ([CALL, THREADS, "\\require n > 0"], 2, "did you mean @require"),
    (
        ["@call x[n] -> y[n]: float16", THREADS],
        0,
        r"y is float16 here, but the kernel takes `float\*`, which is float32. Drop",
    ),
    (['@call x[n]: dtype("int") -> y[n]', THREADS], 0, "x is int32 here"),
    (["@call z[n]: int8 -> y[n]", "@let x = z", THREADS], 0, "z is int8 here"),
    ([CALL, THREADS, "@block 2048"], 2, "2048 threads, but a block has at most 1024"),
    ([CALL, "@let w = 8 * sizeof(double)", THREADS, "@block w, w, n"], 3, "4096 thr"),
    (["@call x[m], n = None -> y[m]", THREADS], 0, "only a pointer can be None"),
    ([CALL, "@let p.w = 1", THREADS], 1, "there is no field p.w"),
    ([CALL, THREADS, '@require n > 0, "empty"'], 2, "one condition and no message"),
    (["@call x[n]: float -> y[n]", THREADS], 0, "float is not a dtype. Write float32"),
    (["@call x[n]: unsigned char -> y[n]", THREADS], 0, "Write uint8"),
    (["@call x[n]: T -> y[n]", THREADS], 0, r'or dtype\("T"\) for a C\+\+ type'),
    ([CALL, THREADS, '@require x.dtype == "half"'], 2, "Write float16"),
    ([CALL, THREADS, "@require x.dtype == half"], 2, 'the dtype as "float16"'),
    ([CALL, THREADS, "@require x.dtype == torch.half"], 2, 'the dtype as "float16"'),
    (["@call x[n] => y[n]", THREADS], 0, "Write `->`"),
    (["@call x[n]", "-> y[n] Prose.", THREADS], 1, "put an empty comment line"),
    ([CALL, THREADS, "@scratch"], 2, r"write it as `@scratch name\[n\]`"),
    ([CALL, "@threads n // one for each"], 1, "`//` does not start a comment"),
    ([CALL, "@threads n // each"], 1, "`//` does not start a comment"),
    ([CALL, "@threads n /* each */ + 1"], 1, r"`/\*` does not start a comment"),
    ([f"{CALL} // in, and out", THREADS], 0, "`//` does not start a comment"),
    ([CALL, THREADS, "@require n // so, not 0"], 2, "`//` does not start a comment"),
    ([CALL, THREADS, "@block dim3(16, 16)"], 2, "as in `@block 16, 16`"),
    *(
        ([CALL, f"@threads {length}"], 1, r"Write `x\[n\]` in @call, and use n")
        for length in ("len(x)", "x.shape[0]", "x.size(0)", "x.numel()")
    ),
    ([CALL, THREADS, "@require n == Mode.Add"], 2, "write Mode::Add"),
    ([CALL, THREADS, "@require n in range(3)"], 2, "`in` takes a tuple"),
    ([CALL, THREADS, "@require n in (3)"], 2, "`in` takes a tuple"),
    ([CALL, "@let n = n / 4", THREADS], 1, "`@let n = count / 4`"),
]


def declared(lines, name="k", params=PARAMS):
    comment = "".join(f"/// {line}\n" for line in lines)
    return f"{comment}__global__ void {name}({params}) {{}}\n"


@pytest.fixture(scope="module")
def reported(tmp_path_factory):
    """Those of one run, by their line."""
    tree = Tree(tmp_path_factory.mktemp("mistakes"))
    sources = [declared(each[0], f"k{i}") for i, each in enumerate(MISTAKES)]
    status, text = tree.write({"a.cu": "".join(sources)}).run()
    assert status and not tree.output.exists()
    found = re.findall(r"kernels/a.cu:(\d+): error: (.*)\n +(.*)", text)
    return [(int(number), problem, line) for number, problem, line in found]


@pytest.mark.parametrize("index", range(len(MISTAKES)))
def test_all_come_in_one_run(reported, index):
    lines, faulty, message = MISTAKES[index]
    first = 1 + sum(len(each[0]) + 1 for each in MISTAKES[:index])
    own = [each for each in reported if first <= each[0] <= first + len(lines)]
    assert any(
        (number, line[:50]) == (first + faulty, lines[faulty][:50])
        and re.search(message, problem)
        for number, problem, line in own
    ), own


def test_every_module_of_a_run_is_reported(tree):
    status, text = tree.write({f"{n}.cu": declared([CALL]) for n in "abc"}).run(
        "-j", "1"
    )
    assert status
    assert all(f"kernels/{name}.cu:1: error" in text for name in "abc")


@pytest.mark.parametrize(
    "below",
    [
        "__device__ void helper() {}",
        "\n__global__ void apart(float* x) {}",
        "struct S { int n; };",
        "",
    ],
)
def test_a_call_that_is_attached_to_no_kernel(tree, below):
    source = f"__global__ void k() {{}}\n/// @call x\n/// @threads 1\n{below}"
    status, text = tree.write({"a.cu": source}).run()
    assert status
    assert "a.cu:2: error: this @call is attached to no kernel" in text


def test_mistakes_in_the_settings_name_their_line(tree):
    settings = f'''[tool.cudagen.files."a.cu".contracts]
scale = """
{CALL}
@threads m
"""
scael = "@call x"
'''
    files = {"a.cu": declared([], "scale"), "pyproject.toml": settings}
    status, text = tree.write(files).run()
    assert status
    assert "pyproject.toml:4: error: m is unknown" in text
    assert re.search("pyproject.toml:6: error: .*did you mean scale", text)


def test_a_field_that_nothing_fills_and_dynamic_shared_memory(tree):
    source = f"""struct P {{ int n, pitch; const float* x; float* y; }};
    /// {CALL}
    /// {THREADS}
    __global__ void k(P p) {{ extern __shared__ float s[]; *p.y = s[p.n]; }}"""
    text = tree.write({"a.cu": source}).run().text
    assert "nothing fills the parameter `int p.pitch`" in text
    assert "Add a line `@shared bytes`" in text


def test_a_constant_block_is_held_to_the_launch_bounds_of_each_member(tree):
    def source(*more):
        return "".join(f"/// {line}\n" for line in [CALL, THREADS, *more]) + f"""\
        template <int N> __global__ void __launch_bounds__(128) k({PARAMS}) {{}}
        template __global__ void k<128>({PARAMS});
        template __global__ void k<256>({PARAMS});"""

    status, text = tree.write({"a.cu": source("@block N")}).run()
    assert status and "k<128>" not in text
    assert "gives k<256> 256 threads, but its __launch_bounds__ allow 128" in text
    tree.write({"a.cu": source("@block N", "@require N <= 128")}).generate()
    assert tree.load().a.k.explain(np.zeros(3, "float32")).block == (128, 1, 1)


def test_names_that_double_at_each_line_cost_no_more_than_their_lines(tree):
    lets = [f"@let a{i + 1} = a{i} + a{i}" for i in range(28)]
    lines = [CALL, "@let a0 = n", *lets, "@threads a28"]
    tree.write({"a.cu": declared(lines)}).generate()
    x = np.zeros(3, "float32")
    assert tree.load().a.k.explain(x).values["a28"] == 3 * 2**28
