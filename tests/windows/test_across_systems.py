"""Linux and Windows on one project. These run on Linux, and start Windows's Python."""

import json
import os
import re
import shutil
import signal
import struct
import subprocess

import psutil
import pytest
from support.shell import GIT, Shell
from support.trees import PATHS, Tree, kernel
from support.waiting import wait_for

NVRTC = "--compiler", "nvrtc"
CASES = "functions gradients link names signatures targets templates values views"
# On Linux it takes no host code, and no name outside ASCII.
NOT_FOR_NVRTC = re.compile(r"(?ms)^void host_code.*?^}|^__global__ void greek[^\n]*")
# Wine fails one of two sends that meet, as a signal's and asyncio's may.
WINES_FAULT = re.compile(r"(?s)Exception ignored [^\n]*wakeup fd.*?10035[^\n]*\n")
FILES = {
    "Zeta.cu": '#include "parts/h.cuh"\n/// Two\n/// lines.\n' + kernel("k", "*y = V;"),
    "nn/sizes.cu": """
#include <cstdint>
struct Pair { long a; int64_t b; };
__global__ void take(long a, unsigned long b, Pair pair, size_t c, long* d) {}
template <class T> __global__ void fill(T v) {}
template __global__ void fill<long>(long);
template __global__ void fill<long long>(long long);
""",
    "parts/h.cuh": "#define V 3\n",
    "parts/none.cu": "// No kernel.\n",
}
SIZES = """
import json
from generated.nn import sizes
print(json.dumps([
    sizes.take.pack(1, 2, sizes.Pair(a=3, b=4), 5, None).hex(),
    sizes.fill.of("int64_t").name,
]))
"""
# Python's names, and of each kernel the parameters' names and sizes.
SURFACE = """
import importlib, json, cudagen, generated
from cudagen.runtime.modules.module import registry
found = {}
for name in cudagen.stdlib.modules():
    public = [each for each in vars(importlib.import_module(name)) if each[0] != "_"]
    described = registry[name].build().description
    def placed(name, key, offset):
        it = described.types[key]
        return name, offset, it.kind, it.size, it.dtype, [placed(*f) for f in it.fields]
    kernels = [
        (k.name.partition("<")[0], [placed(*p) for p in k.params], k.contract)
        for k in described.kernels
    ]
    found[name] = public, kernels
print(json.dumps(found))
"""


def start_on_windows(tree, *arguments):
    variables = tree.environment | {"CUDAGEN_CACHE_DIR": f"Z:{tree.cache}-windows"}
    return subprocess.Popen(
        ["wine", os.environ["CUDAGEN_TEST_WINE"], *map(str, arguments)],
        cwd=tree.root,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def on_windows(tree, *arguments):
    process = start_on_windows(tree, *arguments)
    text = process.communicate(timeout=300)[0]
    return process.returncode, text


SYSTEMS = {"linux": Tree.python, "windows": on_windows}


def succeed(system, tree, *arguments):
    status, text = SYSTEMS[system](tree, *arguments)
    assert status == 0, text
    return text


def generate(system, tree, *flags):
    return succeed(system, tree, "-m", "cudagen", *PATHS, *NVRTC, *flags)


@pytest.mark.parametrize("case", CASES.split())
def test_a_case_has_the_same_names_parameters_and_sizes(tmp_path, case):
    surfaces = []
    for system in SYSTEMS:
        tree = Tree(tmp_path / system).copy_case(case)
        for path in tree.kernels.rglob("*.cu"):
            path.write_text(NOT_FOR_NVRTC.sub("", path.read_text()))
        generate(system, tree)
        surfaces.append(json.loads(succeed(system, tree, "-c", SURFACE)))
    assert any(surfaces[0].values())
    assert surfaces[0] == surfaces[1]


@pytest.mark.parametrize(
    ("author", "reader", "layout", "int64"),
    [
        ("linux", "windows", "qQqqQQ", "long"),
        ("windows", "linux", "iIiqQQ", "long long"),
    ],
)
def test_a_package_from_one_system_suits_the_other(
    tmp_path, author, reader, layout, int64
):
    tree, git = Tree(tmp_path / "author").write(FILES), Shell()
    generate(author, tree, "--standalone")
    git(tree.root, "git", "init", "--quiet")
    git.commit(tree.root)
    packed = succeed(author, tree, "-B", "-c", SIZES)
    assert json.loads(packed) == [
        struct.pack(layout, 1, 2, 3, 4, 5, 0).hex(),
        f"fill<{int64}>",
    ]
    for autocrlf in "true", "false":
        clone = Tree(tmp_path / autocrlf)
        shutil.rmtree(clone.root)
        git(
            tmp_path,
            *GIT,
            "clone",
            f"-ccore.autocrlf={autocrlf}",
            tree.root,
            clone.root,
        )
        before = clone.snapshot()
        assert (b"\r\n" in before["Zeta.py"]) == (autocrlf == "true")
        for system in SYSTEMS:
            assert "up to date" in generate(system, clone, "--standalone", "--check")
        generate(reader, clone, "--standalone", "--hook")
        assert clone.snapshot() == before
        assert succeed(reader, clone, "-c", SIZES) == packed


def compilers_of(tree):
    return [
        each
        for each in psutil.process_iter(["cmdline", "environ"])
        if "nvrtc_worker" in str(each.info["cmdline"])
        and str(tree.cache) in str(each.info["environ"])
    ]


def test_ctrl_c_stops_the_compilers_and_leaves_nothing(tree, tmp_path):
    """Wine makes a Ctrl-C of SIGINT."""
    slow = "".join(
        f"{kernel(f'k{n}', '*y = sinf(*y) + tgammaf(y[1]);')}" for n in range(3000)
    )
    tree.write({"a.cu": slow})
    (scratch := tmp_path / "scratch").mkdir()
    program = (  # Wine hands on no TMPDIR.
        f"import runpy, tempfile; tempfile.tempdir = 'Z:{scratch}'; "
        "runpy.run_module('cudagen', run_name='__main__')"
    )
    with start_on_windows(tree, "-c", program, *PATHS, *NVRTC) as process:
        try:
            wait_for(lambda: any(scratch.rglob("release.cu")) and compilers_of(tree))
            process.send_signal(signal.SIGINT)
            status = process.wait(timeout=120)
        finally:
            process.kill()
        # Wine may leave a compiler's console behind, which keeps the pipe open.
        text = os.read(process.stdout.fileno(), 1 << 16).decode()
    said = WINES_FAULT.sub("", text).splitlines()[1:]
    assert (status, said) == (130, ["cudagen: interrupted"])
    assert (list(scratch.iterdir()), tree.snapshot()) == ([], {})
    wait_for(lambda: not compilers_of(tree))
