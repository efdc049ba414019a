"""Changes that `cudagen --watch` must notice."""

import shutil
from contextlib import contextmanager

from support.trees import CHOICE, kernel
from support.waiting import wait_for

WATCH = """
import sys
from cudagen.cli.main import program
from cudagen.tools import watch
watch.RECHECK_SECONDS, watch.REST_PER_WORK = float(sys.argv.pop(1)), 1
sys.exit(program())
"""
NEVER = 1e9


@contextmanager
def watching(tree, recheck=NEVER, variables=()):
    """Run a watcher, and yield a function that waits for a text in its log."""
    log = tree.root.parent / "log"
    log.touch()
    paths = tree.kernels, "-o", tree.output, "--log", log, *CHOICE
    program = f"import os; os.chdir('kernels')\n{WATCH}"
    process = tree.start(
        "-c", program, str(recheck), *paths, "--watch", "-q", variables=dict(variables)
    )

    def logged(text, times=1):
        wait_for(lambda: log.read_text().count(text) >= times)
        return log.read_text().count(text)

    try:
        logged("watching for changes")
        yield logged
    finally:
        process.terminate()
    assert "Traceback" not in process.communicate()[0]


def until_defined(tree, path, name):
    wait_for(lambda: tree.run("--check").status == 0)
    assert f"def {name}(" in (tree.output / path).read_text()


def test_a_folder_that_was_made_anew_even_the_working_one(tree):
    with watching(tree.write({"d/a.cu": kernel("k")})) as logged:
        shutil.rmtree(tree.kernels)
        logged("does not exist")
        for name in "first", "second":
            tree.write({"d/a.cu": kernel(name)})
            until_defined(tree, "d/a.py", name)


def test_the_fix_of_a_new_header_that_failed(tree):
    with watching(tree.write({"a.cu": kernel("k")})) as logged:
        tree.write({"a.cu": '#include "../far/one.H"\n' + kernel("NAME")})
        logged("1 module failed")
        tree.write({"../far/one.H": '#include "deep/two.def"'})
        logged("1 module failed", 2)
        tree.write({"../far/deep/two.def": "oops"})
        logged("1 module failed", 3)
        tree.write({"../far/deep/two.def": "#define NAME mended"})
        until_defined(tree, "a.py", "mended")


def test_a_new_file_in_a_linked_folder(tree):
    (tree.root / "other/empty").mkdir(parents=True)
    (tree.kernels / "linked").symlink_to("../other")
    with watching(tree.write({"a.cu": kernel("k")})):
        for name in "first", "second":
            tree.write({f"../other/empty/{name}.CU": kernel(name)})
            until_defined(tree, f"linked/empty/{name}.py", name)


def test_a_failure_is_tried_again_in_silence(tree):
    """No #include line names this header, so nothing watches it."""
    source = '#define HEADER "../far/x.h"\n#include HEADER\n' + kernel("NAME")
    tree.write({"a.cu": source, "../far/x.h": "oops"})
    with watching(tree, recheck=0.1) as logged:
        tree.write({"../far/x.h": "#define NAME mended"})
        until_defined(tree, "a.py", "mended")
        assert logged("1 module failed") == 1


def test_with_no_gpu_a_deleted_output_keeps_its_targets(tree):
    tree.write({"a.cu": kernel("k")}).generate("--arch", "80,90")
    before = tree.snapshot()
    with watching(tree, variables={"CUDA_ARCH": "", "CUDA_VISIBLE_DEVICES": ""}):
        tree.output.rename(tree.root / "away")
        wait_for((tree.output / "manifest.json").exists)
    assert tree.snapshot() == before
