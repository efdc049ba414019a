"""Interrupts, kills, concurrent runs and terminals."""

import os
import signal
import tempfile
import time
from contextlib import suppress
from itertools import product
from pathlib import Path

import pytest
from support.trees import PATHS, Tree, kernel, script
from support.waiting import wait_for

COMMAND = "-m", "cudagen", *PATHS
FILES = {f"{name}.cu": kernel("k") for name in ("a", "b", "d/c")}
SLOW = "#include <cub/cub.cuh>\n" + kernel("k")


def processes_using(folder):
    found = []
    for path in Path("/proc").glob("[0-9]*/cmdline"):
        with suppress(OSError):
            if os.fsencode(folder) in path.read_bytes():
                found.append(path.read_bytes())
    return found


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupt_stops_the_compilers_and_leaves_nothing(tree, tmp_path, stop):
    scratch = tmp_path / "scratch"
    scratch.mkdir()
    tree.write(dict.fromkeys(FILES, SLOW))
    process = tree.start(
        *COMMAND,
        variables={"TMPDIR": str(scratch)},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    wait_for(lambda: any(b"cicc" in line for line in processes_using(scratch)))
    process.send_signal(stop)
    text = process.communicate()[0]
    assert (process.returncode, text.splitlines()[1:]) == (
        130,
        ["cudagen: interrupted"],
    )
    assert (processes_using(scratch), list(scratch.iterdir())) == ([], [])
    assert tree.snapshot() == {}


INTERRUPTED_AT = """
import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
entry, module = sys.argv.pop(1), sys.argv.pop(1)

def interrupt(event, args):
    if event == "import" and args[0] == module:
        signal.raise_signal(signal.SIGINT)
sys.addaudithook(interrupt)
if entry == "script":
    from cudagen.cli.main import program
    sys.exit(program())
runpy.run_module("cudagen", run_name="__main__")
"""


@pytest.mark.parametrize(
    ("entry", "module"),
    [
        ("-m", "cudagen.cli.main"),
        *product(
            ["-m", "script"],
            [
                "cudagen.cli.signals",
                "argparse",
                "cudagen.generator.project.packages",
                "asyncio",
            ],
        ),
    ],
)
def test_an_interrupt_during_the_imports_is_quiet(tree, entry, module):
    result = tree.write(FILES).python("-c", INTERRUPTED_AT, entry, module, *PATHS, "-q")
    assert result == (130, "cudagen: interrupted\n")


def test_the_folders_of_killed_runs_are_swept_and_no_others(
    tree, tmp_path, monkeypatch
):
    temporary, gate = tmp_path / "temporary", tmp_path / "gate"
    kept = ["cudagen-notes", "cudagen-linklink.run"]
    (temporary / kept[0]).mkdir(parents=True)
    (temporary / kept[1]).symlink_to(tree.kernels)
    waits = f'touch waiting\nuntil [ -e {gate} ]; do sleep 0.1; done\nexec "$@"'
    launcher = script(tmp_path / "launcher", waits)
    monkeypatch.setattr(tempfile, "tempdir", str(temporary))

    def left_after_a_run():
        tree.generate("--force")
        return sorted(path.name for path in temporary.iterdir())

    process = tree.write({"a.cu": kernel("k")}).start(
        *COMMAND, "-j2", "--launcher", launcher, variables={"TMPDIR": str(temporary)}
    )
    try:
        wait_for(lambda: len(list(temporary.glob("*/waiting"))) == 2)
        assert len(left_after_a_run()) == len(kept) + 3
        assert len(list(temporary.glob("*.run/*/80"))) == 1
    finally:
        process.kill()
        process.communicate()
        gate.touch()
    wait_for(lambda: len(list(temporary.glob("*/unit.ptx"))) == 2)
    wait_for(lambda: not processes_using(launcher))
    with monkeypatch.context() as another_user:
        another_user.setattr(os, "getuid", lambda: os.geteuid() + 1)
        assert len(left_after_a_run()) == len(kept) + 3
    assert left_after_a_run() == sorted(kept)
    assert [path.name for path in tree.kernels.iterdir()] == ["a.cu"]


KILLED_AT = """
import os, sys
from cudagen.cli.commands import run

remaining = int(sys.argv.pop(1))
def count(event, args):
    global remaining
    writes = event == "open" and "w" in str(args[1]) or event in ("os.rename", "os.remove")
    if writes and "generated" in str(args[0]):
        remaining -= 1
        if not remaining:
            os._exit(9)
sys.addaudithook(count)
run(sys.argv[1:])
"""


def test_a_kill_at_any_point_of_writing_is_repaired(tree):
    states = []
    for files in FILES, {"a.cu": kernel("changed"), "b.cu": "", "d/c.cu": kernel("k")}:
        tree.write(files).generate()
        states.append((files, tree.snapshot()))
    (old_files, old), (new_files, new) = states
    for point in range(1, 100):
        tree.write(old_files).generate()
        if (
            tree.write(new_files).python("-c", KILLED_AT, str(point), *PATHS).status
            != 9
        ):
            break
        left = {p: data for p, data in tree.snapshot().items() if not p.startswith(".")}
        assert all(data in (old.get(p), new.get(p)) for p, data in left.items())
        assert tree.run("--check").status == (left != new)
        tree.generate()
        assert tree.snapshot() == new
    assert 6 < point < 99


def test_runs_at_once(tree, tmp_path):
    runs = [tree.write(FILES).start(*COMMAND) for _ in range(3)]
    logs = [run.communicate()[0] for run in runs]
    assert [run.returncode for run in runs] == [0] * 3, logs
    alone = Tree(tmp_path / "alone").write(FILES)
    alone.generate()
    assert tree.snapshot() == alone.snapshot()


def test_a_terminal_gets_a_bar_and_a_pipe_gets_lines(tree):
    reader, writer = os.openpty()
    process = tree.write(FILES).start(
        *COMMAND, stderr=writer, variables={"TERM": "xterm"}
    )
    os.close(writer)
    shown = b""
    with suppress(OSError):
        while chunk := os.read(reader, 4096):
            shown += chunk
    os.close(reader)
    assert process.communicate()[0] == ""
    assert ("━" in shown.decode(), b"[1/3]" in shown) == (True, False)
    piped = tree.python(*COMMAND, "--force")
    assert (piped.compiled, "\x1b" in piped.text) == (["a", "b", "d.c"], False)


def test_watch_follows_headers_and_settings_and_outlives_errors(tree):
    def shows(text):
        path = tree.output / "a.py"
        return lambda: path.exists() and text in path.read_text()

    tree.write(
        {"a.cu": '#include "../far/name.h"\n' + kernel("NAME"), "../far/name.h": ""}
    )
    log = tree.root / "log"
    process = tree.start(*COMMAND, "--watch", "--log", "log")
    try:
        wait_for(shows("def NAME"))
        tree.write({"../far/name.h": "#define NAME from_header"})
        wait_for(shows("def from_header"))
        tree.write({"../far/name.h": "oops"})
        wait_for(lambda: "1 module failed" in log.read_text())
        tree.write({"pyproject.toml": "[tool.cudagen"})
        wait_for(lambda: "not valid TOML" in log.read_text())
        tree.write({"pyproject.toml": '[tool.cudagen]\ndefine = ["NAME=from_key"]'})
        tree.write({"../far/name.h": ""})
        wait_for(shows("def from_key"))
        tree.write({"new/er/b.cu": kernel("k")})
        wait_for((tree.output / "new/er/b.py").exists)
        time.sleep(1.5)
        settled = log.read_text()
        time.sleep(1)
        assert log.read_text() == settled  # Its own writes do not wake it.
    finally:
        process.terminate()
    assert "Traceback" not in process.communicate()[0]
