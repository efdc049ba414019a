"""Branches that commit their output, merged by the real git."""

import json
import shutil

import pytest
from support.checks import assert_formatted
from support.trees import Tree, kernel

FLAGS = "--arch", "80,90", "-DFROM_FLAG=1"
NO_COMPILER = "--cuda-home", "/nowhere"
USES_HEADER = "#include <shared.h>\n" + kernel("k", "*y = VALUE + FROM_FLAG;")
FILES = {
    "b.cu": USES_HEADER,
    "c.cu": USES_HEADER,
    "empty1.cu": "",
    "empty2.cu": "",
    "nn/m.cu": kernel("k"),
    "nn/n.cu": kernel("k"),
    "shared.h": "#define VALUE 1\n",
    "pyproject.toml": '[tool.cudagen]\ninclude = ["kernels"]\ncompiler = "nvrtc"\n',
}


@pytest.fixture
def tree(build, tmp_path):
    """With no GPU, and so no target but what the output records."""
    tree, built = Tree(tmp_path, arch=None), build(FILES, *FLAGS)
    shutil.copytree(built.root, tree.root, dirs_exist_ok=True)
    tree.environment["CUDAGEN_CACHE_DIR"] = str(built.cache)
    return tree


@pytest.fixture
def merge(tree, shell, install_driver):
    """Makes each change on a branch, merges them, and gives the files in conflict."""
    install_driver([])

    def merge(ours, theirs, flags=FLAGS, config=()):
        shell(tree.root, "git", "init", "--quiet")
        for setting in ("user.name", "T"), ("user.email", "t@example.invalid"), *config:
            shell(tree.root, "git", "config", *setting)
        tree.generate(*flags)
        shell.commit(tree.root)
        shell(tree.root, "git", "tag", "base")
        for name, files in ("theirs", theirs), ("ours", ours):
            shell(tree.root, "git", "checkout", "--quiet", "-b", name, "base")
            for path, text in files.items():
                if text is None:
                    (tree.kernels / path).unlink()
                else:
                    tree.write({path: text})
            tree.generate(*flags)
            shell.commit(tree.root)
        shell(tree.root, "sh", "-c", "git merge --no-edit theirs || test $? = 1")
        return shell(tree.root, "git", "diff", "--name-only", "--diff-filter=U").split()

    return merge


def grown(name, added="added"):
    return {name: FILES[name] + kernel(added)}


def new(name):
    return {name: kernel("k")}


def recorded(tree):
    document = json.loads((tree.output / "manifest.json").read_text())
    return document["targets"], document["flags"]


KEPT = ["80", "90"], {"define": ["FROM_FLAG=1"]}


@pytest.mark.parametrize(
    ("ours", "theirs", "more"),
    [
        (grown("b.cu", "z"), grown("c.cu"), ()),
        (grown("b.cu", "z"), grown("c.cu"), ("--standalone",)),
        (grown("nn/m.cu"), grown("nn/n.cu", "z"), ()),
        (grown("empty1.cu"), grown("empty2.cu"), ()),
        (new("a.cu"), new("bb.cu"), ()),
        (new("a/x.cu"), new("z/x.cu"), ()),
        (new("a/x.cu"), new("z/x.cu"), ("--standalone",)),
        (new("bb.cu"), grown("b.cu", "z") | grown("c.cu"), ()),
        (new("z.cu"), grown("nn/n.cu", "z"), ()),
        ({"shared.h": "#define VALUE 2\n"}, grown("nn/m.cu"), ()),
    ],
)
def test_changes_to_different_files_merge_into_a_fresh_output(
    tree, merge, ours, theirs, more
):
    assert merge(ours, theirs, (*FLAGS, *more)) == []
    assert tree.run("--check", *FLAGS, *more).status == 0
    assert "nothing changed" in tree.generate(*FLAGS, *more).text


@pytest.mark.parametrize("style", ["merge", "diff3", "zdiff3"])
@pytest.mark.parametrize("crlf", ["false", "true"])
def test_the_hook_mends_new_neighbours_with_no_compiler(tree, merge, style, crlf):
    config = ("merge.conflictStyle", style), ("core.autocrlf", crlf)
    assert merge(new("d1.cu"), new("d2.cu"), config=config) == [
        "generated/__init__.py",
        "generated/manifest.json",
    ]
    assert (b"=======\r\n" in tree.snapshot()["manifest.json"]) == (crlf == "true")
    assert (
        "manifest.json has a merge conflict"
        in tree.run("--check", "-DFROM_FLAG=1").text
    )
    assert tree.run("--hook", "-DFROM_FLAG=1", *NO_COMPILER).status == 1
    assert recorded(tree) == KEPT
    assert "nothing changed" in tree.generate(*FLAGS).text


@pytest.mark.parametrize(
    ("theirs", "conflicts"),
    [
        ({"b.cu": None}, True),
        (new("bb.cu"), True),
        (new("d.cu"), True),
        (grown("b.cu"), False),
        (grown("empty1.cu"), True),
        (grown("nn/m.cu"), False),
        ({"nn/m.cu": None}, False),
    ],
)
def test_a_deletion_conflicts_only_with_a_neighbour(tree, merge, theirs, conflicts):
    assert bool(merge({"c.cu": None}, theirs)) == conflicts
    tree.run("--hook", "-DFROM_FLAG=1")
    assert tree.run("--check", *FLAGS).status == 0


def test_a_conflict_loses_no_flag(tree, merge, install_driver):
    merge(new("d1.cu"), new("d2.cu"))
    before = tree.snapshot()
    for mode in "--hook", "--check":
        result = tree.run(mode)
        assert (result.status, 'define = ["FROM_FLAG=1"]' in result.text) == (2, True)
    assert tree.snapshot() == before
    install_driver([75])
    assert "keeping the recorded flags" in tree.generate().text
    assert recorded(tree) == KEPT
    assert tree.run("--check", *FLAGS).status == 0


def test_a_module_that_both_changed_is_built_again(tree, merge, shell):
    """Though its record now has the inputs of both, and the output of one."""
    conflicts = merge({"shared.h": "#define VALUE 2\n"}, grown("b.cu"))
    assert conflicts == ["generated/b.py", "generated/manifest.json"]
    shell(tree.root, "git", "checkout", "--ours", "generated/b.py")
    assert tree.run("--hook", "-DFROM_FLAG=1").status == 1
    assert tree.load().b.FUNCTIONS == ("added", "k")
    assert recorded(tree) == KEPT


@pytest.mark.parametrize("what", ["targets", "flags"])
def test_sides_that_differ_are_not_chosen_between(tree, what, install_driver):
    install_driver([])
    path = tree.output / "manifest.json"
    line = '    "80",\n' if what == "targets" else '      "FROM_FLAG=1"\n'
    other = line.replace("80", "86").replace("=1", "=2")
    conflict = f"<<<<<<< ours\n{line}=======\n{other}>>>>>>> theirs\n"
    path.write_text(path.read_text().replace(line, conflict, 1))
    before = tree.snapshot()
    result = tree.run()
    assert (result.status, f"differ in their {what}" in result.text) == (2, True)
    assert tree.run("--hook", "-DFROM_FLAG=1").status == 2
    assert tree.snapshot() == before
    tree.generate(*FLAGS)
    assert recorded(tree) == KEPT


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[: len(text) // 2],
        lambda text: text.replace('"unread"', '"unknown"'),
        lambda text: f"<<<<<<< a\n{text}||||||| b\n<<<<<<<<< c\n{{\n=========\n>>>>>>>>> d\n=======\n{text}>>>>>>> e\n",
    ],
)
def test_other_damage_loses_no_flag(tree, damage, install_driver):
    install_driver([])
    before, path = tree.snapshot(), tree.output / "manifest.json"
    path.write_text(damage(path.read_text()))
    assert tree.run("--hook").status == 2
    tree.generate()
    assert tree.snapshot() == before


@pytest.mark.parametrize("remains", [None, "", '{"generator": "cudagen", "targets": ['])
def test_with_no_record_left_nothing_is_guessed(tree, remains, install_driver):
    install_driver([])
    whole, path = tree.snapshot(), tree.output / "manifest.json"
    path.unlink() if remains is None else path.write_text(remains)
    before = tree.snapshot()
    for flags in ("--hook", "-DFROM_FLAG=1"), ("-DFROM_FLAG=1",), ("--force",):
        result = tree.run(*flags)
        assert (result.status, "are unknown" in result.text) == (2, True)
    assert (tree.run("--check").status, tree.snapshot()) == (1, before)
    assert "using those of this call" in tree.generate(*FLAGS).text
    assert tree.snapshot() == whole


def test_the_hatch_hook_stops_too(tree, merge):
    hatch = pytest.importorskip("cudagen.tools.hatch")
    merge(new("d1.cu"), new("d2.cu"))
    with (tree.root / "pyproject.toml").open("a") as file:
        file.write('source = "kernels"\noutput = "generated"\n')
    hook = hatch.BuildHook(str(tree.root), {}, None, None, "dist", "wheel")
    with pytest.raises(SystemExit, match="flags that this run lacks"):
        hook.initialize("standard", {"artifacts": []})


@pytest.mark.parametrize("conflicted", [False, True])
@pytest.mark.parametrize(
    "remains",
    [b"", b"\0" * 999, b"# Gener", b"<<<<<<< HEAD\r\na\r\n=======\r\n>>>>>>> b\r\n"],
)
def test_a_listed_file_that_lost_its_header_is_repaired(tree, remains, conflicted):
    whole, path = tree.snapshot(), tree.output / "manifest.json"
    for name in "__init__.py", "b.py", "nn/__init__.py", "mine.py":
        (tree.output / name).write_bytes(remains)
    if conflicted:
        path.write_text(f"<<<<<<< a\n{path.read_text()}=======\n>>>>>>> b\n")
    tree.generate(*FLAGS)
    assert tree.snapshot() == whole | {"mine.py": remains}

    (tree.output / "c.py").write_bytes(remains)
    (tree.kernels / "c.cu").unlink()
    tree.generate(*FLAGS)
    assert "c.py" not in tree.snapshot()
    result = tree.write(new("mine.cu")).run("--force", *FLAGS)
    assert (result.status, "which it did not write" in result.text) == (2, True)


def test_a_listed_file_that_the_user_wrote_over_is_kept(tree):
    (tree.output / "b.py").write_text("\n" * 300 + "mine = 1\n")
    result = tree.run("--force", *FLAGS)
    assert (result.status, "replace generated/b.py," in result.text) == (2, True)


@pytest.mark.parametrize(
    ("old", "edited"),
    [
        ('"k",', '"l",'),
        ("format=", "format=1"),
        ('"c": (', '"c":  ('),
        ("\n)\n", "\n)\n#\n"),
    ],
)
def test_a_hand_edited_init_is_noticed(tree, old, edited):
    assert_formatted(tree)
    path = tree.output / "__init__.py"
    path.write_text(path.read_text().replace(old, edited, 1))
    assert "__init__.py was edited by hand" in tree.run("--check", *FLAGS).text
