"""What a tuned file does to a build and to calls. No tuning runs here."""

import json
import math
import random
import re
import subprocess

import numpy as np
import pytest
from support.fake_arrays import Interface

import cudagen
from cudagen.generator.builder import records
from cudagen.tools import origin

SOURCE = """
/// @call a[m, n] -> b[m, n]
/// @tune TILE in (1, 2, 4), BLOCK in (32, 64, 96, 128)
/// @require n % TILE == 0
/// @grid cdiv(n, TILE), cdiv(m * 32, BLOCK) * TILE
/// @block BLOCK
template <class T, int TILE> __global__ void copy(int m, const T* a, T* b) {}
"""
SETTINGS = """
[tool.cudagen]
compiler = "nvrtc"
[tool.cudagen.files."ops.cu"]
instantiate = ["copy<float, 1>", "copy<double, 1>"]
"""


def record(m, n, gpu="Fake GPU", kernel="copy<float, TILE>", dtype="float32", **best):
    return records.Record(kernel, gpu, {"a": dtype}, {"m": m, "n": n}, best)


RECORDS = [
    record(8, 4096, TILE=4, BLOCK=64),
    record(4096, 8, TILE=2, BLOCK=96),
    record(512, 512, TILE=1, BLOCK=128),
    record(30000, 20000, TILE=4, BLOCK=32),
    record(4, 4),
]
OTHERS = [record(100, 100, gpu="Another", TILE=2)]
FILES = {
    "ops.cu": SOURCE,
    "pyproject.toml": SETTINGS,
    "ops.tuned.json": records.write(RECORDS + OTHERS),
}


@pytest.fixture
def ops(build):
    return build(FILES).load().ops


def ran(cuda):
    launch = cuda.launches[-1]
    return int(launch.symbol.partition("Li")[2][0]), launch.block[0]


def test_a_call_takes_the_nearest_record_that_holds(ops, cuda, tensor):
    draw = random.Random(1)
    for _ in range(300):
        m, n = (int(2 ** draw.uniform(1, 16)) for _ in "mn")

        def distance(each, m=m, n=n):
            ratios = m / each.sizes["m"], n / each.sizes["n"]
            return round(sum(abs(math.log(ratio)) for ratio in ratios), 9), each.key

        ranked = (
            (r.best.get("TILE", 1), r.best.get("BLOCK", 32))
            for r in sorted(RECORDS, key=distance)
        )
        wanted = next(
            (t, b) for t, b in ranked if n % t == 0 and -(-m * 32 // b) * t < 2**16
        )
        ops.copy(tensor(m, n))
        assert ran(cuda) == wanted, (m, n)
    assert sum(each.native for each in cuda.launches) > 250


def test_only_calls_of_the_family_see_records(ops, cuda, tensor):
    a = tensor(8, 4096)
    assert ops.copy.explain(a).kernel.name == "copy<float, 4>"
    assert {each.name[-2:] for each in ops.copy.members} == {"1>"}
    assert len(ops.FUNCTIONS) == 2
    with pytest.raises(KeyError, match="no instance"):
        ops.copy.of("float", 4)
    ops.copy.of("float", 1)(a)
    assert ran(cuda) == (1, 32)
    ops.copy[1, 32](8, a, a)
    assert ran(cuda) == (1, 32)
    ops.copy(tensor(8, 4096, dtype="float64"))
    assert ran(cuda) == (1, 32)


def test_records_are_for_one_gpu(ops, install_driver):
    a = np.zeros((8, 4096), "float32")
    install_driver([80]).name = b"Another"
    assert ops.copy.explain(a).kernel.name == "copy<float, 1>"  # It is on the host.
    assert ops.copy.explain(Interface(a)).kernel.name == "copy<float, 2>"


def test_check_notices_the_file(tree):
    tree.write({name: FILES[name] for name in ("ops.cu", "pyproject.toml")}).generate()
    path, text = tree.kernels / "ops.tuned.json", records.write(
        [record(1, 1, BLOCK=64)]
    )
    path.write_text(text)
    assert "ops.tuned.json is new" in tree.run("--check").text
    tree.generate()
    path.write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    assert tree.run("--check").status == 0
    path.write_text(text.replace("64", "96"))
    assert "ops.tuned.json changed" in tree.run("--check").text
    path.unlink()
    assert "ops.tuned.json is gone" in tree.run("--check").text


ONE = records.write([record(8, 8, TILE=2)])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", ":1: error: it is not valid JSON"),
        (ONE[:40], ":2: error: it is not valid JSON"),
        ("\udcff\n", "it is not valid JSON"),
        ("[" * 100_000, "it is not valid JSON"),
        ("{}", "not a list of records"),
        (f"[\n<<<<<<< HEAD\n{ONE}", ":2: error: it has a merge conflict"),
        (ONE.replace('"format": 1', '"format": 3'), "Upgrade cudagen"),
        (ONE.replace('"gpu"', '"cpu"'), 'record 1 lacks "gpu"'),
        (re.sub(r'"dtypes": {.*?}', '"dtypes": {"a": "flaot32"}', ONE), "not a dtype"),
        (ONE.replace('"m": 8', '"m": -8'), "size that is not a whole number"),
        (
            ONE.replace('{"TILE"', '{"TILES"'),
            "sets TILES, which is not in its @tune line; did you mean TILE",
        ),
        (
            ONE.replace('"TILE": 2', '"TILE": "2>(); //"'),
            "which its @tune line does not list",
        ),
        (ONE.replace('"m"', '"rows"'), "names rows, which is not in its @call line"),
    ],
    ids=lambda text: text[-12:],
)
def test_a_damaged_or_stale_file_names_itself_and_the_cure(tree, text, message):
    tree.write(FILES | {"ops.tuned.json": text.encode(errors="surrogateescape")})
    result = tree.run()
    assert result.status == 1 and message in result.text, result.text
    assert "kernels/ops.tuned.json" in result.text


def test_a_record_of_no_kernel_is_a_warning(tree):
    text = records.write([record(8, 8, kernel="copy<int, TILE>", TILE=2)])
    said = tree.write(FILES | {"ops.tuned.json": text}).generate().text
    assert "warning: the record of copy<int, TILE> for m=8, n=8 on Fake GPU" in said


def test_the_lines_of_two_branches_make_a_sound_file(tmp_path):
    sides = [RECORDS[:1], RECORDS[:1] + RECORDS[3:4], RECORDS[:3] + OTHERS]
    for name, side in zip(("base", "ours", "theirs"), sides, strict=True):
        (tmp_path / name).write_text(records.write(side))
    merge = ["git", "merge-file", "--union", "ours", "base", "theirs"]
    subprocess.run(merge, cwd=tmp_path, check=True)
    merged = (tmp_path / "ours").read_bytes()
    assert records.write(records.read(merged, "")) == records.write(
        RECORDS[:4] + OTHERS
    )
    reformatted = json.dumps(json.loads(merged), indent=4, sort_keys=True)
    assert records.read(reformatted.encode(), "") == records.read(merged, "")


def test_a_linked_module_emits_a_winner_from_its_own_source(tree, cuda, tensor):
    settings = (
        SETTINGS + '[tool.cudagen.modules.both]\nsources = ["first.cu", "ops.cu"]'
    )
    tuned = [record(8, 8, TILE=4)._replace(module="both"), record(8, 8, TILE=2)]
    files = {
        "first.cu": "__global__ void k() {}",
        "first.tuned.json": records.write(tuned),
    }
    tree.write(files | {"ops.cu": SOURCE, "pyproject.toml": settings}).generate()
    tree.load().both.copy(tensor(8, 8))
    assert ran(cuda) == (4, 32)


def test_types_and_enumerators_may_be_tuned(here, tree, cuda, tensor):
    source = """
    enum class Way { Slow, Fast };
    namespace ns {
    /// @call a[m, n]
    /// @tune Sum in (float, double), WAY in (Way::Slow, Way::Fast)
    /// @tune WIDE in (false, true)
    /// @threads m * sizeof(Sum)
    template <class Sum, Way WAY = Way::Slow, bool WIDE = (1 > 2)> __global__ void k(float* a) {}
    }"""
    best = {"Sum": "double", "WAY": "Way::Fast", "WIDE": True}
    tree.write({"k.cu": source})
    path, a = tree.kernels / "k.cu", tensor(8, 8)
    ops = cudagen.compile(path, instantiate="ns::k<float>")
    tree.write(
        {
            "k.tuned.json": records.write(
                [record(1, 1, kernel="ns::k<Sum, WAY, WIDE>", **best)]
            )
        }
    )
    assert cudagen.compile(path, instantiate="ns::k<float>") is ops
    assert ops.k.explain(a).kernel.name == "ns::k<double, (Way)1, true>"


def test_mistakes_in_tune_lines(here):
    cases = {
        "@tune": "write it as `@tune NAME in (a, b), ...`",
        "@tune N = (1, 2)": "write it as `@tune NAME",
        "@tune N in ()": "write it as `@tune NAME",
        "@tune N in (1, 2 * 4)": "`2 * 4` is not a number or a name",
        "@tune N in (1, 2), N in (3,)": "N is named twice",
        "@tune x in (1, 2)": "x is filled by two things",
        "@tune WIDTH in (1, 2)": "but a constant, so the kernel would not see",
        "@tune K in (float, int)": "takes only numbers",
    }
    later = {
        "@tune NN in (1, 2)": "no other line uses it; did you mean N?",
        "@tune N in (1, 2)": "y depends on the tuned N",
    }
    for group in cases, later:
        source = "#define WIDTH 4\n" + "".join(
            f"/// @call x[n] -> y[size]\n/// {line}\n/// @let size = n * N\n/// @threads n\n"
            f"template <int N> __global__ void k{i}(float* x, float* y) {{}}\n"
            for i, line in enumerate(group)
        )
        with pytest.raises(cudagen.CompileError) as error:
            cudagen.compile(source, instantiate=[f"k{i}<1>" for i in range(len(group))])
        assert [each for each in group.values() if each not in str(error.value)] == []


@pytest.mark.parametrize(
    "call", ["x[n] -> y[MAX_BLOCKS]", "x[n], chunk = B -> y[cdiv(n, chunk)]"]
)
def test_an_output_may_not_follow_a_tuned_name_by_any_way(here, call):
    source = f"""
    /// @call {call}
    /// @tune B in (32, 64)
    /// @threads n
    /// @block B
    __global__ void k(const float* x, float* y) {{}}"""
    with pytest.raises(cudagen.CompileError, match="y depends on the tuned B"):
        cudagen.compile(source)


OVERLOADS = "".join(
    f"""
    /// @call a[m, n]
    /// @tune B in (32, 64)
    /// @require n % {multiple} == 0
    /// @threads n
    /// @block B
    __global__ void k({type_} n, float* a) {{}}"""
    for multiple, type_ in [("(128 // B)", "int"), (1, "long")]
)


def tuned_source(tree, *tuned):
    tree.write({"a.cu": OVERLOADS, "a.tuned.json": records.write(tuned)})
    return tree.kernels / "a.cu"


def test_a_record_is_for_one_overload_and_widens_nothing(here, tree, cuda, tensor):
    tuned = record(1, 8, kernel="k", B=64)._replace(overload="_Z1kiPf")
    k = cudagen.compile(tuned_source(tree, tuned)).k
    for n, wanted in (8, ("_Z1kiPf", 64)), (6, ("_Z1klPf", 32)):
        k(tensor(1, n))
        assert (cuda.launches[-1].symbol, cuda.launches[-1].block[0]) == wanted


def test_a_record_is_for_one_set_of_defines(here, tree, cuda, tensor):
    tuned = record(1, 8, kernel="k", B=64)._replace(overload="_Z1kiPf", module="-DA=1")
    path, a = tuned_source(tree, tuned), tensor(1, 8)
    ops = (cudagen.compile(path, define={"A": value}) for value in (1, 2))
    assert [each.k.explain(a).block[0] for each in ops] == [64, 32]


def test_no_winner_is_swapped_in_from_an_edited_source(here, tree, cuda):
    path = tuned_source(tree)
    found = origin.origin_of(cudagen.compile(path).__cudagen_module__)
    path.write_text(f"{OVERLOADS}\n// edited")
    with pytest.raises(cudagen.CompileError, match="has changed since"):
        found.record(record(1, 8, kernel="k", B=64))
    assert json.loads(found.tuned_file.read_text()) == [{"format": 1}]
