"""`cudagen.compile`, against the fake driver."""

import asyncio
import gc
import inspect
import json
import pickle
import struct
import weakref
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import pytest
from support.sources import ALL_KINDS
from support.trees import kernel

import cudagen
from cudagen.generator.project.settings import Settings
from cudagen.generator.system import workers
from cudagen.runtime.modules.module import registry
from cudagen.tools.compile import module as modules
from cudagen.tools.compile.artifact import build_each
from cudagen.tools.compile.request import KEYWORDS, request_for

SCALE = """\
/// Multiplies.
/// @call x[*n], by = 2 -> y[*n]
/// @threads n
/// @block TILE
__global__ void scale(int n, const float* x, float by, float* y) {}
"""


def test_a_contract_is_a_function(cuda, tensor):
    ops = cudagen.compile(SCALE, define={"TILE": 64})
    x = tensor(2, 100)
    for _ in range(2):  # The second follows a plan.
        y = ops.scale(x, by=3)
        assert cuda.launches.pop()[2:4] == ((4, 1, 1), (64, 1, 1))
    assert y.like.shape == (2, 100)
    assert list(inspect.signature(ops.scale).parameters) == ["x", "by", "y"]
    assert "Multiplies." in ops.scale.__doc__
    with pytest.raises(TypeError, match=r"compiled\.scale: x is `const float\*`"):
        ops.scale(tensor(4, dtype="int32"))
    with cudagen.profile() as timings:
        ops.scale(x)
    assert "compiled.scale" in str(timings)


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_it_offers_what_a_generated_module_does(tree, compiler):
    settings = {"instantiate": ["fill<int>"], "constants": ["geo::BIG"]}
    lines = "".join(f"{key} = {value}\n" for key, value in settings.items())
    tree.write(
        {"a.cu": ALL_KINDS, "pyproject.toml": f'[tool.cudagen.files."a.cu"]\n{lines}'}
    )
    tree.generate("--compiler", compiler)
    generated = tree.load().a
    ops = cudagen.compile(Path("kernels/a.cu"), compiler=compiler, **settings)
    assert {n for n in ops.__all__ if not hasattr(generated, n)} == {"idle"}
    assert (ops.PTX, ops.FUNCTIONS) == (generated.PTX, generated.FUNCTIONS)
    assert repr(ops.geo_move) == repr(generated.move) and ops.move is ops.geo_move
    assert (ops.BIG, ops.Mode.__doc__, ops.Mode.name) == (1e300, "How to mix.", 5)
    shift = ops.Shift(by=1, mode=ops.Mode.name)
    assert bytes(shift) == bytes(generated.Shift(by=1, mode=5))
    assert ops.move.pack(shift, None) == struct.pack("fiQ", 1, 5, 0)


@pytest.mark.parametrize("place", ["text", "contracts", "header"])
def test_a_tuned_file_is_followed_as_it_comes_and_goes(here, cuda, tensor, place):
    lines = "@call y[n]", "@tune B in (32, 64)", "@threads n", "@block B"
    source, settings = "__global__ void k(int n, float* y) {}", {}
    if place == "contracts":
        settings = {"contracts": {"k": "\n".join(lines)}}
    else:
        source = "".join(f"/// {line}\n" for line in lines) + source
    if place == "header":
        (here / "k.h").write_text(source)
        source = f'#include "{here.as_posix()}/k.h"'

    def block():
        return cudagen.compile(source, **settings).k.explain(tensor(8)).block[0]

    path = Path(request_for(source, settings).tuned_label())
    won = {"kernel": "k", "gpu": "Fake GPU", "dtypes": {"y": "float32"}}
    won |= {"sizes": {"n": 8}, "best": {"B": 64}}
    assert block() == 32
    path.parent.mkdir()
    path.write_text(json.dumps([won, {"format": 1}]))
    assert block() == 64
    path.unlink()
    assert block() == 32


@pytest.mark.parametrize("compiler", ["nvrtc", "nvcc"])
def test_diagnostics_have_the_line_of_the_string(compiler):
    with pytest.raises(cudagen.CompileError, match=r"(?m)^<string>\(3\): error.*oops"):
        cudagen.compile("\n\n" + kernel("a", "oops;"), compiler=compiler)


def test_mistakes_in_contracts_and_warnings_have_their_lines():
    with pytest.raises(cudagen.CompileError, match=r"^<string>:4: error: .*TILE"):
        cudagen.compile(SCALE)
    with pytest.raises(cudagen.CompileError, match=r"^<contracts>:2: error: .*@grud"):
        cudagen.compile(kernel("a"), contracts={"a": "@call y[n]\n@grud n"})
    with pytest.warns(UserWarning, match=r"^<string>\(1\): warning.*idle") as caught:
        cudagen.compile(kernel("a", "int idle;"))
    assert caught[0].filename == __file__


@pytest.mark.parametrize(
    ("source", "cure"),
    [
        ("#include <vector>", "nvcc has all"),
        ("void f() {}", "add -default-device to `flags`"),
        ("__device__ void f(); __global__ void k() { f(); }", "#include the file"),
    ],
)
def test_a_hint_names_a_cure_that_needs_no_project(source, cure):
    with pytest.raises(cudagen.CompileError, match=cure):
        cudagen.compile(source)


def test_a_stray_cr_ends_no_line():
    assert cudagen.compile("// \rho is the density\n" + kernel("a")).FUNCTIONS == ("a",)


def test_a_target_that_is_too_low_names_the_keyword():
    with pytest.raises(cudagen.CompileError, match=r'is 80\. Pass arch="80"'):
        cudagen.compile(kernel("a", "*y = __reduce_add_sync(~0, 1);"), arch=75)


@pytest.mark.parametrize(
    ("source", "settings", "error", "message"),
    [
        (b"", {}, TypeError, "text or a Path but got a bytes"),
        ("kernels/a.cu", {}, ValueError, r"pass Path\('kernels/a.cu'\)"),
        (Path("gone.cu"), {}, FileNotFoundError, "gone.cu"),
        (Path("kernels"), {}, (IsADirectoryError, PermissionError), "kernels"),
        ("", {"defines": []}, TypeError, "no keyword defines; did you mean define"),
        ("", {"output": "x"}, TypeError, "no keyword output"),
        ("", {"math": "quick"}, ValueError, "math: expected fused or"),
        ("", {"arch": 35}, cudagen.CompileError, "has no target 35"),
        ("", {"flags": "--nonsense"}, cudagen.CompileError, "refused its flags"),
    ],
)
def test_bad_input(source, settings, error, message):
    with pytest.raises(error, match=message):
        cudagen.compile(source, **settings)


def test_the_keywords_are_the_settings_with_their_defaults():
    parameters = inspect.signature(cudagen.compile).parameters.values()
    defaults = {p.name: p.default for p in parameters if p.kind is p.KEYWORD_ONLY}
    assert sorted(defaults) == sorted(KEYWORDS)
    assert request_for("", defaults).settings == Settings(compiler="nvrtc")
    assert [
        name for name in KEYWORDS if f"{name}:" not in cudagen.compile.__doc__
    ] == []


def test_a_stored_compile_error_still_loads():
    stored = b"ccudagen\nCompileError\np0\n(Voops\np1\ntp2\nRp3\n."
    assert type(pickle.loads(stored)) is cudagen.CompileError
    assert pickle.dumps(cudagen.CompileError("oops"), protocol=0) == stored


def test_threads_and_a_running_loop():
    async def within_a_loop():
        return cudagen.compile(kernel("c"))

    assert asyncio.run(within_a_loop()).FUNCTIONS == ("c",)
    with ThreadPoolExecutor(4) as threads:
        built = list(threads.map(cudagen.compile, map(kernel, "abab")))
    assert [ops.FUNCTIONS for ops in built[:2]] == [("a",), ("b",)]
    assert built[:2] == built[2:]


def test_a_compiler_that_has_ended_is_replaced():
    cudagen.compile(kernel("a"))
    kept = [each for idle in workers._idle.values() for each in idle]  # noqa: SLF001
    for worker in kept:
        worker.process.kill()
    assert kept and cudagen.compile(kernel("b")).FUNCTIONS == ("b",)


def test_a_forked_process_has_compilers_of_its_own(tree):
    program = f"""
import cudagen, os
cudagen.compile({kernel("a")!r})
is_parent = os.fork()
for n in range(5):
    name = f"k{{n}}_{{is_parent}}"
    assert cudagen.compile({kernel("NAME")!r}.replace("NAME", name)).FUNCTIONS == (name,)
print(os.wait()[1] if is_parent else "child")
"""
    assert tree.python("-c", program).text == "child\n0\n"


def test_one_of_several_requests_fails_alone():
    sources = kernel("a"), kernel("b", "oops;"), kernel("c")
    a, b, c = build_each([request_for(source, {}) for source in sources])
    assert (a.functions, c.functions) == (("a",), ("c",))
    assert isinstance(b, cudagen.CompileError) and "oops" in str(b)


def test_a_pickle_needs_no_compiler_or_cache(tree):
    ops = cudagen.compile(ALL_KINDS)
    shift = ops.Shift(by=1, mode=ops.Mode.name)
    sent = ops, ops.move, ops.fill.of("int")[1, 32], shift
    assert pickle.loads(pickle.dumps(sent))[:2] == sent[:2]
    (tree.root / "sent").write_bytes(pickle.dumps((*sent, ops.idle)))
    program = """
import pickle, sys
ops, move, launch, shift, idle = pickle.load(open("sent", "rb"))
print(move is ops.move, move.pack(shift, None).hex(), launch, "asyncio" in sys.modules)
print(idle.of("int").name)
"""
    assert tree.python("-c", program, CUDAGEN_CACHE_DIR="empty").text == (
        f"True {ops.move.pack(shift, None).hex()} {sent[2]} False\nidle<int>\n"
    )


def test_a_module_that_a_graph_names_is_found_and_kept():
    name = cudagen.compile(kernel("a")).__cudagen_module__.name
    assert name in registry and name not in cudagen.stdlib.modules()
    watched = weakref.ref(registry[name])
    modules.keep_alive.cache_clear()
    gc.collect()
    assert watched().namespace["FUNCTIONS"] == ("a",)


def test_what_the_program_drops_is_freed_and_then_unloaded(cuda, tensor, monkeypatch):
    monkeypatch.setattr(modules, "FEWEST_TO_UNLOAD", 2)
    monkeypatch.setattr(modules, "_dropped_code", [])
    source = SCALE + ALL_KINDS
    built = [cudagen.compile(source, define=f"TILE={n}") for n in (32, 64, 96)]
    for ops in built * 2:  # The second round follows plans.
        ops.scale(tensor(8))
        ops.move[1, 1](ops.Shift(by=1, mode=0), tensor(8))
        ops.scale[1, 1](8, tensor(8), 1, tensor(8))
    held, watched = built[0].scale[1, 1], list(map(weakref.ref, built))
    del built, ops
    gc.collect()
    assert all(each() for each in watched)
    for n in range(modules.MOST_KEPT):  # as if so many others had been compiled
        modules.keep_alive(n)
    cudagen.compile(kernel("b"))
    gc.collect()
    assert [bool(each()) for each in watched] == [True, False, False]
    cuda.calls.clear()
    cudagen.compile(kernel("a"))
    assert cuda.calls[0] == ("synchronize",)
    assert sorted(cuda.calls[1:]) == [("unload", 1), ("unload", 2)]
    held(8, tensor(8), 1, tensor(8))
    assert cuda.launches[-1].image is cuda.loads[0][1]


@pytest.mark.parametrize("launches_before", [0, 3])
@pytest.mark.parametrize("is_function", [False, True])
def test_a_module_that_a_graph_has_captured_is_kept(
    cuda, tensor, libraries, is_function, launches_before
):
    ops = cudagen.compile(SCALE, define=f"TILE={32 << launches_before + is_function}")
    x, y = tensor(8), tensor(8, offset=64)
    run = partial(ops.scale, x) if is_function else partial(ops.scale[1, 1], 8, x, 1, y)
    for _ in range(launches_before):
        run()
    libraries["torch"] = 7
    cuda.capturing.add(7)
    run()
    watched = weakref.ref(ops.__cudagen_module__)
    del ops, run
    modules.keep_alive.cache_clear()
    gc.collect()
    assert watched() and len(cuda.launches) == launches_before + 1


def test_a_module_that_holds_its_own_launch_is_freed(cuda, tensor):
    ops = cudagen.compile(kernel("held"))
    ops.launches = [ops.held[1, 1], ops.held.configure(1, 1), ops.held.forall(3)]
    for launch in ops.launches * 2:
        launch(tensor(1))
    watched = weakref.ref(ops.__cudagen_module__)
    del ops, launch
    modules.keep_alive.cache_clear()
    gc.collect()
    assert watched() is None


@pytest.mark.parametrize("source", ["", "__device__ int f() { return 1; }"])
def test_a_source_with_no_kernels_gets_a_warning(cuda, source):
    with pytest.warns(UserWarning, match="it has no kernels"):
        cudagen.compile(source)
