import json
import os
import shutil
from unittest import mock

import black
import pytest
from support.trees import PATHS, Tree, kernel

from cudagen.generator.output import cache
from cudagen.generator.project import inputs as fingerprints
from cudagen.generator.report import Report

FILES = {
    "a.cu": '#include "outer.h"\n' + kernel("k", "*y = VALUE;"),
    "b.cu": kernel("k", "int unused;"),
    "../include/outer.h": "#include <inner.h>",
    "../later/inner.h": "#define VALUE 1",
    "pyproject.toml": '[tool.cudagen]\ninclude = ["include", "later"]',
}
NO_COMPILER = "--cuda-home", "/nowhere"


@pytest.fixture
def tree(build, tmp_path):
    """A copy, with its cache, of a tree that is up to date."""
    tree = Tree(tmp_path)
    shutil.copytree(build(FILES).root.parent, tmp_path, dirs_exist_ok=True)
    return tree


def problems(tree, *flags):
    before = tree.snapshot()
    result = tree.run(
        "--check", "-q", *NO_COMPILER, *flags, CUDAGEN_CACHE_DIR="/nowhere"
    )
    assert tree.snapshot() == before
    lines = [line.removeprefix("cudagen: ") for line in result.text.splitlines()[:-1]]
    assert result.status == (1 if lines else 0), result.text
    return lines


def test_another_checkout_compiles_and_writes_nothing_but_sees_the_warnings(tree):
    times = [path.stat().st_mtime_ns for path in tree.output.iterdir()]
    os.utime(tree.kernels / "a.cu", (0, 0))
    result = tree.generate()
    assert (result.compiled, problems(tree)) == ([], [])
    assert "kernels/b.cu(1): warning #177-D" in result.text
    assert [path.stat().st_mtime_ns for path in tree.output.iterdir()] == times


def test_a_checkout_with_crlf_is_no_change(tree):
    for path in filter(os.path.isfile, tree.root.rglob("*")):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert problems(tree) == []
    assert "nothing changed" in tree.generate().text


@pytest.mark.parametrize(
    ("edit", "problem"),
    [
        ({"../later/inner.h": "#define VALUE 2"}, "later/inner.h changed"),
        ({"../include/inner.h": "#define VALUE 2"}, "include/inner.h is new, and an"),
        ({"outer.h": "#define VALUE 2"}, "kernels/outer.h is new, and an"),
    ],
)
def test_a_header_that_changes_or_is_shadowed(tree, edit, problem):
    (line,) = problems(tree.write(edit))
    assert line.startswith(f"a is stale: {problem}")
    assert tree.generate().compiled == ["a"]
    assert "1073741824" in tree.load().a.PTX  # 2.0f
    assert problems(tree) == []


def test_a_header_that_shadows_one_of_the_system(tree):
    tree.write({"../include/limits.h": "#include_next <limits.h>"})
    assert tree.generate().compiled == ["a", "b"]


def test_a_header_that_only_one_target_reads(tree):
    source = '#if __CUDA_ARCH__ > 750\n#include "new.h"\n#endif\n#if 0\n#include "no.h"\n#endif\n'
    tree.write({"b.cu": source + kernel("k"), "new.h": "", "no.h": ""}).generate(
        "--arch", "75,80"
    )
    assert problems(tree.write({"no.h": "?"})) == []
    assert problems(tree.write({"new.h": "\n"})) == [
        "b is stale: kernels/new.h changed"
    ]


def test_a_forced_build_replaces_the_caches(tree):
    source = '#if __has_include("maybe.h")\n' + kernel("extra") + "#endif\n"
    tree.write({"b.cu": source + kernel("k")}).generate()
    tree.write({"maybe.h": ""}).generate("--force")
    tree.generate()
    assert tree.load().b.FUNCTIONS == ("extra", "k")


def test_check_names_everything_in_one_run(tree):
    with (tree.output / "a.py").open("a") as file:
        file.write("# Mine.\n")
    shutil.copy(tree.output / "b.py", tree.output / "copy.py")
    (tree.output / "__init__.py").unlink()
    (tree.kernels / "b.cu").rename(tree.kernels / "c.cu")
    assert problems(tree) == [
        "a is stale: generated/a.py was edited by hand",
        "c is stale: kernels/c.cu is new",
        "generated/__init__.py is missing",
        "b (generated/b.py) is an orphan: b.cu no longer makes it",
        "generated/copy.py is an orphan: no source makes it",
    ]
    assert tree.generate().compiled == ["c"]
    assert problems(tree) == []


def test_settings_are_inputs(tree):
    assert problems(tree, "-DX") == [
        f"{n} is stale: its settings changed" for n in "ab"
    ]
    assert problems(tree, "--math", "fused", "--ccbin", "x", "--launcher", "y") == []


def test_flags_that_the_output_was_built_with(tree):
    tree.write({"../more/x.h": ""})
    tree.generate(
        "-DX=1",
        "-I",
        "more",
        "--math",
        "fast",
        "--no-cubin",
        "--arch",
        "75",
        "--ccbin",
        "g++",
    )
    for mode in "--check", "--hook":
        result = tree.run(mode)
        assert result.status == 2
    shown = result.text.split("\n\n")[1]
    assert shown.split() == [
        "cubin",
        "=",
        "false",
        "define",
        "=",
        '["X=1"]',
        "include",
        "=",
        '["more"]',
        "math",
        "=",
        '"fast"',
    ]
    shown = shown.replace('["more"]', '["include", "later", "more"]')
    assert problems(tree.write({"pyproject.toml": f"[tool.cudagen]\n{shown}"})) == []


def test_the_hook_builds_only_what_is_stale_for_the_recorded_targets(tree):
    shutil.rmtree(tree.cache)
    assert tree.run("--hook", *NO_COMPILER).status == 0
    result = tree.write({"b.cu": kernel("fresh")}).run("--hook", CUDA_ARCH="90")
    assert (result.status, result.compiled) == (1, ["b"])
    assert "wrote generated/b.py" in result.text
    assert ".target sm_80" in tree.load().b.PTX
    (tree.kernels / "b.cu").unlink()
    assert "removed generated/b.py" in tree.run("--hook", *NO_COMPILER).text
    assert (tree.run("--hook", *NO_COMPILER).status, problems(tree)) == (0, [])


def test_switching_back_compiles_nothing(tree):
    before = tree.snapshot()
    tree.write(
        {"../later/inner.h": "#define VALUE 2", "b.cu": kernel("fresh")}
    ).generate()
    assert tree.write(FILES).generate().compiled == []
    assert tree.snapshot() == before


@pytest.mark.parametrize(
    "damage", [b"", b"[]", b"\xff", b'{"generator": "cudagen", "format": 1}']
)
def test_a_damaged_manifest_is_rebuilt(tree, damage):
    before = tree.snapshot()
    (tree.output / "manifest.json").write_bytes(damage)
    assert "generated/manifest.json is damaged" in problems(tree)
    assert tree.generate().compiled == []
    assert tree.snapshot() == before


def test_another_style_of_black_changes_only_what_changed(tree, monkeypatch):
    before, format_str = tree.snapshot(), black.format_str
    monkeypatch.setattr(
        black,
        "format_str",
        lambda text, mode: format_str(text, mode=black.Mode(line_length=30)),
    )
    shutil.rmtree(tree.cache)
    assert tree.generate().compiled == ["a", "b"]
    assert tree.snapshot() == before

    tree.write({"b.cu": kernel("fresh")}).generate()
    mixed = tree.snapshot()
    assert (mixed["a.py"], b"def fresh(\n" in mixed["b.py"]) == (before["a.py"], True)
    program = "import sys; from cudagen.cli.commands import run; run(sys.argv[1:]); print('black' in sys.modules)"
    assert tree.python("-c", program, *PATHS).text.endswith("nothing changed\nFalse\n")
    assert problems(tree) == []

    tree.generate("--force")
    forced = tree.snapshot()
    assert forced["a.py"] != before["a.py"]
    (tree.output / "a.py").write_bytes(forced["a.py"] + b"\n")
    tree.generate()
    assert tree.snapshot() == forced


def test_a_manifest_of_a_later_format_is_left_alone(tree):
    path = tree.output / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"format": 99}))
    result = tree.run()
    assert (result.status, "Upgrade cudagen" in result.text) == (2, True)


@pytest.mark.parametrize(
    "damage",
    [lambda d: d[:-99], lambda d: d.replace(b"sm_80", b"sm_81"), lambda d: b"\xff\n["],
)
def test_a_damaged_cache_entry_is_rebuilt(tree, damage):
    before = tree.snapshot()
    for path in filter(os.path.isfile, tree.cache.rglob("*")):
        path.write_bytes(damage(path.read_bytes()))
    assert tree.generate().compiled == ["a", "b"]
    assert tree.snapshot() == before


def test_the_cache_drops_the_least_recently_used(tree, monkeypatch):
    def size():
        return sum(p.stat().st_size for p in tree.cache.rglob("*") if p.is_file())

    limit = size() + 2000
    monkeypatch.setattr(cache, "MOST_BYTES", limit)
    for name in "kl":
        tree.write({"b.cu": kernel(name)}).generate()
        assert size() <= limit
    assert tree.generate().compiled == []
    assert tree.write(FILES).generate().compiled == ["b"]


def test_few_runs_visit_the_whole_cache_and_yet_it_stays_near_its_limit(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("CUDAGEN_CACHE_DIR", str(tmp_path))
    monkeypatch.setattr(cache, "MOST_BYTES", 400_000)
    with mock.patch("os.scandir", wraps=os.scandir) as listing:
        for run in range(1000):
            store = cache.Cache(Report())
            store.store(str(run), cache.Rendered(f"{run:600}"))
            store.trim()
    assert 50 < listing.call_args_list.count(mock.call(tmp_path / "modules")) < 200
    assert 390_000 < sum(p.stat().st_size for p in tmp_path.glob("*/*/*")) < 440_000


def test_a_run_reads_each_header_of_the_toolkit_once(tree):
    tree.write({"b.cu": kernel("k")})
    read_bytes = fingerprints.read_bytes
    with mock.patch.object(fingerprints, "read_bytes", wraps=read_bytes) as reading:
        assert tree.generate().compiled == ["b"]
    paths = filter(os.path.exists, (call.args[0] for call in reading.call_args_list))
    assert sum(path.endswith("cuda_runtime.h") for path in paths) == 1


def test_a_cache_that_cannot_be_written(tree):
    result = tree.generate(CUDAGEN_CACHE_DIR=str(tree.kernels / "a.cu"))
    assert result.text.count("cannot write the cache") == 1


PRIVATE = """
#include <assert.h>
#include <cooperative_groups.h>
#include <shared.h>
namespace { template <class T> __global__ void k(T* y) { assert(y); check(y); } }
#ifdef __CUDACC_RTC__  // It cannot be told the time.
static __device__ const char* date = "";
#else
static __device__ const char* date = __DATE__ __TIME__;
#endif
static __global__ void s(const char** y) { *y = date; cooperative_groups::this_grid().sync(); }
"""


@pytest.mark.parametrize(
    "flags", [(), ("--debug",), ("--debug", "--compiler", "nvrtc")]
)
def test_the_same_tree_elsewhere_gives_the_same_bytes(tmp_path, flags):
    settings = """
    [tool.cudagen.files."d/a.cu"]
    instantiate = ["k<int>"]
    [tool.cudagen.modules.linked]
    sources = ["l*.cu"]
    """
    header = "inline __device__ void check(void* y) { assert(y != (void*)1); }"
    files = dict.fromkeys(["d/a.cu", "l1.cu"], PRIVATE) | {
        "l2.cu": "",
        "pyproject.toml": settings,
    }
    snapshots = []
    for folder, jobs in ("one", 1), ("somewhere/else", 3):
        tree = Tree(tmp_path / folder).write(files | {"../../far/shared.h": header})
        log = tree.generate("-I", tree.root.parent / "far", "-j", jobs, *flags).text
        assert "size alone" not in log
        snapshots.append(tree.snapshot())
    assert snapshots[0] == snapshots[1]
    package = tree.load()
    for text in (
        package.d.a.PTX,
        package.linked.PTX,
        snapshots[0]["manifest.json"].decode(),
    ):
        assert '"/' not in text
        assert "= {47, " not in text  # A string that starts with a slash.
