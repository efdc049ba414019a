"""Files that are held open, and processes that must end."""

import asyncio
import sys
import tempfile
import threading
import time
from pathlib import Path

import psutil
import pytest
from support.trees import PATHS, kernel
from support.waiting import wait_for

from cudagen.generator.report import Report
from cudagen.generator.system import files, workers
from cudagen.generator.system.runner import Runner
from cudagen.generator.system.scratch import run_folder
from cudagen.runtime.errors import CudaError
from cudagen.tools.sandbox import process as sandbox
from cudagen.tools.sandbox.worker import Worker


def test_a_file_that_is_held_for_a_moment_is_waited_for(tree, monkeypatch):
    tree.write({"a.cu": kernel("old"), "b.cu": kernel("k")}).generate()
    (tree.kernels / "b.cu").unlink()
    held = [(tree.output / name).open() for name in ("a.py", "b.py")]
    monkeypatch.setattr(time, "sleep", lambda seconds: held and held.pop().close())
    tree.write({"a.cu": kernel("later")}).generate()
    assert not held and tree.load().a.FUNCTIONS == ("later",)


def test_one_that_stays_held_is_named_and_the_output_is_stale(tree, monkeypatch):
    monkeypatch.setattr(files, "PAUSES", (0,))
    names = list(tree.write({"a.cu": kernel("old")}).generate() and tree.snapshot())
    with (tree.output / "a.py").open():
        status, text = tree.write({"a.cu": kernel("later")}).run()
    assert status == 2 and "a.py: it is read-only, or another program has it" in text
    assert list(tree.snapshot()) == names
    assert tree.run("--check").status == 1
    assert tree.generate().compiled == []


def test_a_killed_runs_folder_is_swept_and_a_live_ones_is_not(tree, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tree.root))
    holds = (
        "from cudagen.generator.system.scratch import run_folder\n"
        "with run_folder() as folder: print(folder, flush=True); input()"
    )
    variables = {"TMP": str(tree.root), "TEMP": str(tree.root)}
    with tree.start("-c", holds, variables=variables, stdin=-1) as process:
        folder = Path(process.stdout.readline().strip())
        with run_folder():
            assert folder.exists()
        process.kill()
    with run_folder():
        assert not folder.exists()


def test_a_cancelled_command_takes_its_children_along(tmp_path):
    child = "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(600)"
    parent = (
        f"import subprocess, sys; subprocess.run([sys.executable, '-c', {child!r}])"
    )
    noted = tmp_path / "pid"

    async def cancel():
        command = sys.executable, "-c", parent
        task = asyncio.create_task(Runner(1, Report()).run(command, tmp_path, {}))
        await asyncio.to_thread(wait_for, lambda: noted.exists() and noted.read_text())
        stage = psutil.Process(int(noted.read_text()))
        task.cancel()
        await asyncio.wait([task])
        return stage

    stage = asyncio.run(cancel())
    wait_for(lambda: not stage.is_running())


def test_it_builds_under_jupyters_kind_of_loop(tree):
    program = f"""
import asyncio, cudagen
asyncio.set_event_loop_policy(asyncio.WindowsSelectorEventLoopPolicy())
async def cell(): print(cudagen.compile({kernel("a")!r}).FUNCTIONS)
asyncio.run(cell())
print(cudagen.compile({kernel("b")!r}).FUNCTIONS)
"""
    assert tree.python("-c", program) == (0, "('a',)\n('b',)\n")


@pytest.mark.parametrize("stop", ["SIGINT", "SIGBREAK"])
@pytest.mark.parametrize("module", ["argparse", "asyncio"])
def test_an_interrupt_during_the_imports_is_quiet(tree, stop, module):
    program = f"""
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(
    lambda event, args: event == "import"
    and args[0] == {module!r}
    and signal.raise_signal(signal.{stop})
)
runpy.run_module("cudagen", run_name="__main__")
"""
    result = tree.write({"a.cu": kernel("k")}).python("-c", program, *PATHS, "-q")
    assert result == (130, "cudagen: interrupted\n")


def test_a_lock_on_a_folder_keeps_another_out(tmp_path):
    order, asking = [], threading.Event()

    def other():
        asking.set()
        with files.locked(tmp_path):
            order.append("other")

    with files.locked(tmp_path):
        (thread := threading.Thread(target=other)).start()
        asking.wait()
        thread.join(0.2)
        order.append("first")
    thread.join()
    assert order == ["first", "other"]


def test_the_tuners_process_answers_hangs_and_ends(tmp_path, monkeypatch):
    """Tuning itself needs kernels that run, and so a GPU or a compiler for the host."""
    methods = "; import os, time; {1}.wait = time.sleep; {1}.end = os._exit; serve("
    program = sandbox._PROGRAM.replace("; serve(", methods)  # noqa: SLF001
    monkeypatch.setattr(sandbox, "_PROGRAM", program)
    for method, argument, error in ("wait", 600, TimeoutError), ("end", 7, CudaError):
        process = sandbox._Process(Worker)  # noqa: SLF001
        assert process.call("wait", 0) is None
        with pytest.raises(error, match=r"within 0\.2 s|ended with 7"):
            process.call(method, argument, seconds=0.2 if method == "wait" else None)
        process.stop()


def test_a_cancelled_worker_is_stopped_though_another_holds_its_pipe(tmp_path):
    """As its console does under Wine, if it is killed as it starts."""
    holder = "import os, time; open('pid', 'w').write(str(os.getpid())); time.sleep(60)"
    worker = (
        f"import subprocess, sys; subprocess.run([sys.executable, '-c', {holder!r}], "
        f"stdout=sys.stdout, cwd={str(tmp_path)!r})"
    )
    noted = tmp_path / "pid"

    async def cancel():
        program = sys.executable, "-c", worker
        task = asyncio.create_task(workers.run(program, [], tmp_path, {}))
        await asyncio.to_thread(wait_for, lambda: noted.exists() and noted.read_text())
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(cancel())
    survivor = psutil.Process(int(noted.read_text()))
    assert survivor.is_running()
    survivor.kill()
