import os
import shutil
import tempfile
from pathlib import Path

import pytest
from support.checks import assert_formatted
from support.trees import Tree, compilers, kernel


def test_a_module_that_windows_cannot_hold_is_warned_of(tree):
    result = tree.write({"aux.cu": kernel("k")}).generate()
    assert "warning: kernels/aux.cu makes the module aux, but on Windows" in result.text
    assert tree.load().aux.FUNCTIONS == ("k",)


def test_every_failure_is_reported_and_the_output_is_kept(tree):
    files = {f"{name}.cu": kernel("k") for name in "abcde"}
    tree.write({"a.cu": kernel("old")}).generate()
    before = tree.snapshot()
    broken = {"b.cu": "\n\nint x = ;", "d.cu": '\n#include "later.h"\n' + kernel("k")}
    result = tree.write(files | broken).run()
    assert result.status == 1
    assert "kernels/b.cu(3): error: expected an expression" in result.text
    assert "kernels/d.cu:2:10: fatal error: later.h" in result.text
    assert tree.snapshot() == before
    tree.write({"b.cu": files["b.cu"], "later.h": ""})
    assert tree.generate().compiled == ["b", "d"]


def test_an_error_is_shown_once_for_several_targets(tree):
    text = tree.write({"a.cu": "int x = ;"}).run("--arch", "75,80").text
    assert text.count("expected an expression") == 1


@pytest.mark.parametrize("source", ["absent", "kernels/empty", "kernels/empty/a.txt"])
def test_a_source_with_nothing_to_build(tree, source):
    tree.write({"a.cu": kernel("k"), "empty/a.txt": "", "empty/.a.cu": ""}).generate()
    before = tree.snapshot()
    result = tree.command(source, "-o", "generated", "--force")
    assert (result.status, source in result.text) == (2, True)
    assert tree.snapshot() == before


def test_hidden_files_and_link_loops(tree):
    tree.write(
        {
            "deep/er/a.cu": kernel("k"),
            ".b.cu": "?",
            ".git/c.cu": "?",
            "../other/d.cu": kernel("k"),
            "../stray.cu": "?",
        }
    )
    (tree.kernels / "deep/loop").symlink_to("..")
    (tree.kernels / "up").symlink_to("..")
    (tree.kernels / "self").symlink_to("self")
    (tree.kernels / "linked").symlink_to("../other")
    assert tree.generate().compiled == ["deep.er.a", "linked.d"]
    (tree.kernels / "dangling.cu").symlink_to("nowhere")
    assert "dangling.cu leads to no file" in tree.run().text


@compilers
def test_files_as_people_save_them(tree, compiler):
    source = "#define A \\\n 1\n// caf\xe9\n\n/// Doc.\n" + kernel("k")
    forms = {
        "clean": source.encode(),
        "bom": source.encode("utf-8-sig"),
        "crlf": source.replace("\n", "\r\n").encode(),
        "latin": source.encode("latin-1"),
        "unended": source.encode().rstrip() + b" // the end",
    }
    tree.write({f"{name}.cu": data for name, data in forms.items()})
    assert "warning" not in tree.generate("--compiler", compiler).text
    package = tree.load()
    modules = [getattr(package, name) for name in forms]
    assert (
        len(
            {
                (module.k.__doc__, module.PTX.partition(".entry")[2])
                for module in modules
            }
        )
        == 1
    )


@compilers
def test_headers_with_a_bom(tree, compiler):
    files = {
        "d/a.cu": '#include <lib/outer.h>\n#include "../../inc/lib/outer.h"\n'
        + kernel("k", "*y = f();"),
        "../inc/lib/outer.h": '#pragma once\n#include "inner.h"\n__device__ int f() { return V; }',
        "../inc/lib/inner.h": "#define V 1",
    }
    tree.write({name: text.encode("utf-8-sig") for name, text in files.items()})
    flags = "-I", "inc", "--compiler", compiler
    tree.generate(*flags)
    tree.write({"../inc/lib/inner.h": "#define V 2"})
    assert "inc/lib/inner.h changed" in tree.run("--check", *flags).text


def test_utf16_is_named(tree):
    result = tree.write({"a.cu": kernel("k").encode("utf-16")}).run()
    assert (result.status, "save it as UTF-8" in result.text) == (1, True)


@compilers
def test_awkward_paths(tmp_path, compiler):
    tree = Tree(tmp_path / "o'brien, caf\xe9 (1) [2] & co")
    (tmp_path / "t mp\xe9").mkdir()
    body = "assert(y); y[0] = X;"
    source = '#include <assert.h>\n#include "x.h"\n/// Doc.\n' + kernel("k", body)
    names = {
        "-dash.cu": "_dash",
        "a.b c,'d.cu": "a_b_c__d",
        "\xe9t\xe9 [1]/(x)&y;.cu": "\xe9t\xe9__1_._x__y_",
    }
    tree.write(dict.fromkeys(names, source) | {"../in c\xe9/x.h": "#define X 1"})
    ascii_only = {"LC_ALL": "C", "LANG": "C", "TMPDIR": str(tmp_path / "t mp\xe9")}
    flags = "-I", "in c\xe9", "--debug", "--compiler", compiler
    result = tree.python(
        "-m", "cudagen", "kernels", "-o", "generated", *flags, **ascii_only
    )
    assert result.status == 0, result.text
    package = tree.load()
    for name in names.values():
        module = __import__(f"{package.__name__}.{name}", fromlist=["k"])
        assert module.k.__doc__.endswith("Doc.")
    assert not [
        p for p, data in tree.snapshot().items() if os.fsencode(tmp_path) in data
    ]
    assert tree.run("--check", *flags).status == 0
    assert_formatted(tree)


@pytest.mark.parametrize(
    "name", ["$(touch ran).cu", "`touch ran`.cu", 'a"b.cu', "$d/a.cu", "a\\.cu"]
)
def test_a_path_that_the_shell_would_read_is_refused(tree, name):
    result = tree.write({name: kernel("k"), "fine.cu": kernel("k")}).run("-v")
    assert (result.status, name in result.text) == (2, True)
    assert "$ " not in result.text


@pytest.mark.parametrize("folder", ["a,b", "a'b", "a$b"])
def test_an_include_path_that_nvcc_would_split_is_refused(tree, folder):
    result = tree.write({"a.cu": kernel("k"), f"../{folder}/a.h": ""}).run("-I", folder)
    assert (result.status, f"include path ../{folder} has" in result.text) == (2, True)


def test_an_unsafe_temporary_folder_is_refused(tree, tmp_path, monkeypatch):
    (unsafe := tmp_path / "$HOME").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(unsafe))
    result = tree.write({"a.cu": kernel("k")}).run()
    assert (result.status, f"the temporary folder {unsafe}" in result.text) == (2, True)
    assert list(unsafe.iterdir()) == []


@pytest.mark.parametrize(
    "name", ["a.py", "__init__.py", "manifest.json", "a/__init__.py", "d", "d.py"]
)
def test_a_hand_written_file_is_never_replaced(tree, name):
    tree.write(
        {"a.cu": kernel("k"), "d/b.cu": kernel("k"), f"../generated/{name}": "{}"}
    )
    result = tree.run("--force")
    assert (result.status, f"replace generated/{name}," in result.text) == (2, True)
    assert tree.snapshot() == {name: b"{}"}


def test_only_the_module_of_a_deleted_source_goes(tree):
    tree.write(
        {"a.cu": kernel("k"), "d/b.cu": kernel("k"), "e/c.cu": kernel("k")}
    ).generate()
    assert (
        tree.python("-c", "import generated.d.b", PYTHONDONTWRITEBYTECODE="").status
        == 0
    )
    assert tree.command("kernels/a.cu", "-o", "generated/nested").status == 0
    tree.write({"../generated/mine.py": "# Mine.", "../generated/e/notes.txt": ""})
    before = set(tree.snapshot())
    shutil.rmtree(tree.kernels / "d")
    (tree.kernels / "e/c.cu").rename(tree.kernels / "c.cu")
    tree.generate()
    gone = {"d/__init__.py", "d/b.py", "e/__init__.py", "e/c.py"}
    assert set(tree.snapshot()) == before - gone | {"c.py"}
    assert not (tree.output / "d").exists()


def test_an_output_of_another_source_needs_force(tree):
    tree.write({"a.cu": kernel("k"), "../other/b.cu": kernel("k")}).generate()
    result = tree.command("other", "-o", "generated")
    assert (result.status, "built from kernels, not from other" in result.text) == (
        2,
        True,
    )
    assert tree.command("other", "-o", "generated", "--force").status == 0
    assert set(tree.snapshot()) == {"__init__.py", "b.py", "manifest.json"}


def test_a_full_disk_leaves_the_output_as_it_was(tree, monkeypatch):
    tree.write({"a.cu": kernel("k")}).generate()
    before, stage = tree.snapshot(), Path.write_bytes

    def filling(path, data):
        stage(path, data[:10] if tree.output in path.parents else data)
        if data.startswith(b"{\n"):
            raise OSError(28, "No space left on device")

    tree.write({"a.cu": kernel("fresh")})
    monkeypatch.setattr(Path, "write_bytes", filling)
    result = tree.run()
    assert result.status == 2
    assert f"{tree.output}/manifest.json: No space left" in result.text
    assert tree.snapshot() == before


def test_a_full_disk_under_the_log_or_the_cache_is_named(tree, monkeypatch):
    result = tree.write({"a.cu": kernel("k")}).run("--log", "/dev/full")
    assert (result.status, result.text.count("/dev/full: No space left")) == (2, 1)

    shutil.rmtree(tree.cache)
    write = Path.write_bytes

    def filling(path, data):
        write(path, data)
        if path.is_relative_to(tree.cache):
            write(Path("/dev/full"), data)

    monkeypatch.setattr(Path, "write_bytes", filling)
    assert f"the cache in {tree.cache} (No space left" in tree.generate().text
    assert not any(path.is_file() for path in tree.cache.rglob("*"))


def test_a_link_in_the_place_of_the_source_is_the_same_source(tree):
    tree.write({"a.cu": kernel("k")}).generate()
    before = tree.snapshot()
    tree.kernels.rename(tree.root / "real")
    tree.kernels.symlink_to("real")
    assert tree.run("--check").status == 0
    tree.generate()
    assert tree.snapshot() == before


def test_the_letter_case_of_a_suffix_changes_nothing(tree):
    settings = """
    [tool.cudagen]
    exclude = ["skipped*.cu"]
    [tool.cudagen.files."Other.cu"]
    define = ["NAME=named"]
    [tool.cudagen.modules]
    by_folder.sources = ["f"]
    by_glob.sources = ["g/*.cu"]
    by_upper_glob.sources = ["h/*.CU"]
    """
    files = dict.fromkeys(["d/x.Cu", "f/x.CU", "g/x.CU", "h/x.cu"], kernel("k"))
    files |= {"Other.CU": '#include "f/x.CUH"\n' + kernel("NAME"), "f/x.CUH": ""}
    result = tree.write(files | {"skipped.CU": "?", "pyproject.toml": settings}).run()
    assert "warning" not in result.text
    assert result.compiled == ["Other", "by_folder", "by_glob", "by_upper_glob", "d.x"]
    assert tree.load().Other.FUNCTIONS == ("named",)
    assert tree.command("kernels/d/x.Cu", "-o", "alone").compiled == ["x"]
    assert "would both be the module" in tree.write({"d/x.cu": ""}).run().text


def test_a_large_ptx_is_packed_and_unpacked_when_read(tree):
    values = ", ".join(map(str, range(40_000)))
    source = f"__device__ int table[] = {{{values}}};" + kernel(
        "k", "*y = table[(int)*y];"
    )
    tree.write({"a.cu": source}).generate()
    assert (tree.output / "a.py").stat().st_size < 256 * 1024
    module = tree.load().a
    assert "PTX" not in vars(module)
    assert len(module.PTX) > 256 * 1024
    assert ".entry k(" in module.PTX
    assert_formatted(tree)


def test_an_output_that_was_moved_needs_no_force(tree):
    tree.write({"a.cu": kernel("k"), "../app/__init__.py": ""}).generate()
    tree.output.rename(tree.root / "app/generated")
    assert tree.command("kernels", "-o", "app/generated").status == 0
    assert tree.command("kernels", "-o", "app/generated", "--check").status == 0


def test_a_tilde_that_names_no_user_is_part_of_the_name(tree):
    tree.write({"a.cu": kernel("k")})
    assert tree.command("kernels", "-o", "~no such", "-I", "~none at all").status == 0
    assert (tree.root / "~no such/a.py").exists()
