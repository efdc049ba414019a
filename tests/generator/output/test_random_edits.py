"""After any edits, an incremental build equals a clean one, and --check knew.
A watcher gets there by itself.

CUDAGEN_TEST_EDITS=400 makes a long run of it.
"""

import os
import random
import re
import shutil

import pytest
from support.trees import IS_WINDOWS, PATHS, Tree, kernel
from support.waiting import wait_for

STEPS = int(os.environ.get("CUDAGEN_TEST_EDITS", "12"))
FOLDERS = "../first", "../second", "."
HEADERS = "h0.h", "h1.h", "h2.h"
SOURCES = "a.cu", "b.cu", "d/a.cu", "d.cu"
# Only contracts use `W`, so the preprocessed text does not show its value.
SHAPES = "n", "W", "n, W", "h2", "W, h2"
# What may follow the word `note`, which starts every plain comment.
REMARKS = "", " one", " two", ' "', " */ /*", "\n// moved", " \\", " \\ "


class Editor:
    def __init__(self, tree, seed, compiler):
        self.tree, self.random, self.compiler = tree, random.Random(seed), compiler
        for name in HEADERS:
            self.header("../second", name)
        (tree.root / "first").mkdir()
        self.settings()
        self.source(has_kernel=True)

    def header(self, folder=None, name=None):
        pick = self.random.choice
        folder, name = folder or pick(FOLDERS), name or pick(HEADERS)
        deeper = HEADERS[HEADERS.index(name) + 1 :][:1]
        lines = [pick(['#include "%s"', "#include <%s>"]) % each for each in deeper]
        lines += [f"#undef {name[:2]}", f"#define {name[:2]} {pick('123')}", ""]
        lines[:0] = ["// note", "", "#undef W", f"#define W {pick('45')}"]
        self.tree.write({f"{folder}/{name}": "\n".join(lines)})

    def source(self, has_kernel=False):
        pick = self.random.choice
        header = pick(HEADERS)
        text = f'#include "{header}"\n// note\n\n{self._tags()}\n' + kernel(
            pick("kl"), f"*y = {header[:2]} * h2 + D + __LINE__;"
        )
        others = [] if has_kernel else ["// No kernels."]
        self.tree.write({pick(SOURCES): pick([text] * 5 + others)})

    def _call(self):
        shape = self.random.choice(SHAPES)
        return [f"@call y[{shape}]", "@grid 1", "@block 1"]

    def _tags(self):
        lines = self.random.choice([["Does", "very", "little."], self._call()])
        return "\n".join(f"/// {line}" for line in lines)

    def comment(self):
        """Edit a plain comment. Some edits move a line, or swallow the next one."""
        path = self._existing(self.tree.root, self.random.choice(["*.h", "*.cu"]))[0]
        remark = f"// note{self.random.choice(REMARKS)}"
        path.write_text(re.sub("// note.*", lambda _: remark, path.read_text()))

    def contract(self):
        path = self._existing(self.tree.kernels, "*.cu")[0]
        path.write_text(re.sub("///.*\n.*\n.*", self._tags(), path.read_text()))

    def table(self):
        path = self.tree.root / "pyproject.toml"
        text = path.read_text().partition("[tool.cudagen.files")[0]
        if self.random.random() < 0.8:
            text += '[tool.cudagen.files."**/*.cu".contracts]\n'
            text += "k = '''{}'''".format("\n".join(self._call()))
        path.write_text(text)

    def settings(self):
        pick = self.random.choice
        text = f"""
        [tool.cudagen]
        compiler = "{self.compiler}"
        arch = {pick(["75", "80"])}
        cubin = {pick(["true", "false"])}
        debug = {pick(["true", "false"])}
        include = {self.random.sample(["first", "second"], 2)}
        define = ["D={pick("01")}"]
        """
        self.tree.write({"pyproject.toml": text})

    def _existing(self, folder, pattern):
        paths = [path for path in sorted(folder.rglob(pattern)) if path.is_file()]
        return self.random.sample(paths, len(paths))

    def rename(self):
        target = self.tree.kernels / self.random.choice(SOURCES)
        target.parent.mkdir(exist_ok=True)
        self._existing(self.tree.kernels, "*.cu")[0].replace(target)

    def delete_source(self):
        for path in self._existing(self.tree.kernels, "*.cu")[1:2]:
            path.unlink()

    def delete_header(self):
        headers = self._existing(self.tree.root, "*.h")
        for path in [path for path in headers if path.parent.name != "second"][:1]:
            path.unlink()

    def damage(self):
        folder = self.random.choice([self.tree.output, self.tree.cache])
        for path in self._existing(folder, "*")[:1]:
            data = path.read_bytes()
            path.unlink()
            if self.random.random() < 0.7:
                path.write_bytes(data[: max(len(data) // 2, 40)] + b"#")

    def recreate(self):
        """As a checkout does, or someone who moves a folder and links to it."""
        root = self.tree.root
        folder = root / self.random.choice(["first", "second", "kernels/d", "kernels"])
        if folder.is_dir():
            copy = shutil.copytree(
                folder, root / f"copy{self.random.random()}", symlinks=True
            )
            folder.unlink() if folder.is_symlink() else shutil.rmtree(folder)
            self.random.choice([folder.symlink_to, lambda _: copy.rename(folder)])(copy)

    def delete_output(self):
        shutil.rmtree(self.tree.output, ignore_errors=True)

    def edit(self, *more):
        edits = [self.header, self.source, self.damage] * 2
        edits += [
            self.settings,
            self.rename,
            self.delete_source,
            self.delete_header,
            *more,
        ]
        unseen = [self.comment, self.contract, self.table]  # by the compiler, mostly
        edits = self.random.choice([edits, unseen])
        for edit in self.random.choices(edits, k=self.random.randint(1, 2)):
            edit()


@pytest.mark.parametrize(("seed", "compiler"), [(1, "nvcc"), (2, "nvrtc")])
def test_incremental_equals_clean(tmp_path, seed, compiler):
    tree = Tree(tmp_path / "incremental")
    editor, changes = Editor(tree, seed, compiler), 0
    for step in range(STEPS):
        editor.edit()
        before, checked = tree.snapshot(), tree.run("--check")
        if tree.run(*editor.random.choice([(), ("--hook",)])).status == 2:
            assert "are unknown" in tree.generate().text  # The manifest was deleted.

        clean = Tree(tmp_path / "clean")
        ignored = shutil.ignore_patterns("generated")
        shutil.copytree(tree.root, clean.root, ignore=ignored, dirs_exist_ok=True)
        clean.generate()
        assert tree.snapshot() == clean.snapshot(), step
        changes += before != clean.snapshot()
        assert checked.status == (before != clean.snapshot()), (step, checked.text)
        assert tree.run("--check").status == 0
        shutil.rmtree(tmp_path / "clean")
    assert changes > STEPS // 3


# With no periodic check, which would hide a change that the time stamps miss.
WATCH = """
import sys
from cudagen.cli.main import program
from cudagen.tools import watch
watch.RECHECK_SECONDS = 1e9
sys.exit(program())
"""


@pytest.mark.parametrize("seed", [3, 4])
def test_a_watcher_rebuilds_whatever_is_stale(tree, seed):
    editor, woken = Editor(tree, seed, "nvrtc"), 0
    log = tree.root.parent / "log"
    watcher = tree.start("-c", WATCH, *PATHS, "--watch", "-q", "--log", log)
    try:
        for _ in range(STEPS):
            wait_for(lambda: tree.run("--check").status == 0)
            # Windows lets no folder go while a compiler works in it.
            editor.edit(*[editor.recreate] * 2 * (not IS_WINDOWS), editor.delete_output)
            woken += tree.run("--check").status != 0
        wait_for(lambda: tree.run("--check").status == 0)
    finally:
        watcher.terminate()
        print(log.read_text())
    assert "Traceback" not in watcher.communicate()[0]
    assert woken > STEPS // 4
