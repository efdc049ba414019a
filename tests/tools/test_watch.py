"""`cudagen.watch`, which swaps new code into a running program."""

import importlib
import queue
import struct
import sys

import pytest
from support.fake_driver import CONTEXT
from support.trees import IS_WINDOWS, kernel
from support.waiting import wait_for

import cudagen
from cudagen import stdlib

SOURCE = """
#include "shape.h"
__constant__ float gain;
__global__ void step(Shape shape, float* y) { *y = gain + shape.a + FROM_FLAG; }
__global__ void scale(REAL by) {}
"""
SHAPE = "struct Shape { int a; };\n#define REAL float"


@pytest.fixture
def live(tree, cuda, monkeypatch):
    """Yield a watched package, and a function that saves files and awaits a reload."""
    files = {
        "a.cu": SOURCE,
        "shape.h": SHAPE,
        "b.cu": kernel("k"),
        "gone.cu": kernel("k"),
    }
    tree.write(files).generate("-DFROM_FLAG=1")
    monkeypatch.setenv("CUDAGEN_CACHE_DIR", str(tree.cache))
    monkeypatch.syspath_prepend(tree.root)
    if IS_WINDOWS:
        tree.output = tree.output.rename(tree.root / "live")
    else:
        (tree.root / "live").symlink_to(tree.output)
    package, reloads = importlib.import_module("live"), queue.Queue()
    cuda.contexts.append(CONTEXT)

    def save(files):
        tree.write(files)
        reloads.get(timeout=90)

    with cudagen.watch(package, on_reload=lambda: reloads.put(None)):
        yield package, save
    for name in [name for name in sys.modules if name.partition(".")[0] == "live"]:
        del sys.modules[name]


def test_new_code_reaches_the_objects_that_are_held(live, cuda, tree, capfd):
    package, save = live
    step, shape, other = package.a.step, package.a.Shape(a=1), package.b.k[1, 1]
    launch = step[1, 1]
    package.a.gain.set(5)
    launch(shape, None)
    other(None)

    tree.write({"a.cu": "oops"})
    wait_for(lambda: "kernels/a.cu(1): error" in capfd.readouterr().err)
    launch(shape, None)
    save({"a.cu": SOURCE.replace("gain +", "gain *")})
    launch(shape, None)
    other(None)

    first, _, during_error, reloaded, _ = (each.image for each in cuda.launches)
    assert first == during_error != reloaded
    assert package.a.step is step
    assert len(cuda.loads) == 3  # `b` was left alone.
    assert cuda.memory[2, b"gain"] == struct.pack("f", 5)


def test_a_changed_signature_never_gets_old_bytes(live, cuda):
    package, save = live
    launch, scale, shape = (
        package.a.step[1, 1],
        package.a.scale[1, 1],
        package.a.Shape(a=1),
    )
    launch(shape, None)
    for _ in range(2):
        scale(1.5)
    save({"shape.h": "struct Shape { float a; };\n#define REAL int"})
    with pytest.raises(TypeError, match="got a Shape with another layout"):
        launch(shape, None)
    with pytest.raises(TypeError, match="by is `int` but got a float"):
        scale(1.5)
    launch(package.a.Shape(a=1), None)
    assert cuda.launches[-1].data[:4] == struct.pack("f", 1)


def test_kernels_and_modules_come_and_go(live, tree):
    package, save = live
    old = package.b.k[1, 1]
    (tree.kernels / "gone.cu").unlink()
    save({"b.cu": kernel("renamed"), "added.cu": kernel("k")})
    wait_for(lambda: hasattr(package.b, "renamed") and "live.added" in stdlib.modules())
    with pytest.raises(cudagen.CudaError, match=r"b\.k is no longer in its module"):
        old(None)
    assert "live.gone" not in stdlib.modules()


def test_a_deleted_output_comes_back_with_its_targets_and_flags(live, tree):
    package, save = live
    save({"b.cu": kernel("renamed")})
    before = tree.snapshot()
    tree.output.rename(tree.root / "away")
    wait_for((tree.output / "manifest.json").exists)
    assert tree.snapshot() == before
    save({"b.cu": kernel("again")})
    assert package.b.FUNCTIONS == ("again",)


def test_a_damaged_manifest_gives_its_flags_or_a_refusal(tree, monkeypatch):
    tree.write({"a.cu": kernel("k")}).generate("-DX", "--arch", "75,90")
    monkeypatch.setenv("CUDAGEN_CACHE_DIR", str(tree.cache))
    package, path = tree.load(), tree.output / "manifest.json"
    whole = path.read_text()
    conflict = f"<<<<<<< a\n{whole}=======\n%s>>>>>>> b\n"
    for text in "", conflict % whole.replace('"X"', '"Y"'):
        path.write_text(text)
        with pytest.raises(ValueError, match="no longer says what it was built with"):
            cudagen.watch(package)
    path.write_text(conflict % whole)
    with cudagen.watch(package):
        wait_for(lambda: path.read_text() == whole)


def test_a_regeneration_before_the_watch_is_noticed(tree, monkeypatch):
    tree.write({"a.cu": kernel("k"), "b.cu": kernel("k")}).generate()
    monkeypatch.setenv("CUDAGEN_CACHE_DIR", str(tree.cache))
    monkeypatch.syspath_prepend(tree.root)
    tree.output = tree.output.rename(tree.root / "early")
    package, reloads = importlib.import_module("early"), queue.Queue()
    changed, same = package.a, package.b.FUNCTIONS
    tree.write({"a.cu": kernel("renamed")})
    assert tree.command("kernels", "-o", "early").status == 0
    with cudagen.watch(package, on_reload=lambda: reloads.put(None)):
        reloads.get(timeout=90)
    assert changed.FUNCTIONS == ("renamed",) and package.b.FUNCTIONS is same


def test_only_a_generated_package_can_be_watched():
    with pytest.raises(ValueError, match="it is not a generated package"):
        cudagen.watch(importlib)


def test_a_renumbered_enumerator_is_refused(live):
    package, save = live
    source = "enum Mode { %s }; __constant__ Mode mode; __global__ void k(Mode m) {}"
    package.b.k[1, 1](None)
    save({"b.cu": source % "SLOW, FAST"})
    old = package.b.Mode
    package.b.mode.set(old.FAST)
    save({"b.cu": source % "SLOW, MEDIUM, FAST"})
    with pytest.raises(TypeError, match="has a different number"):
        package.b.k[1, 1](old.FAST)
    with pytest.warns(UserWarning, match="a value was lost in the reload"):
        package.b.k[1, 1](old.SLOW)
