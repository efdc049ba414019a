"""The manual's code runs, and its reference agrees with the declarations."""

import re

import pytest
from support.trees import REPOSITORY, Tree

import cudagen
from cudagen.cli.arguments import main_parser
from cudagen.generator.project.settings import (
    DECLARED,
    FILE,
    PACKAGE,
    Settings,
    flags_of,
    key_of,
)

README = REPOSITORY / "README.md"
PAGES = [
    README,
    REPOSITORY / "CONTRIBUTING.md",
    REPOSITORY / "examples/README.md",
    *sorted(REPOSITORY.glob("docs/**/*.md")),
]
# Lets a checkout that is not installed run the library's page.
PRELUDE = f"""
import importlib.util, sys
if not importlib.util.find_spec("cudagen.kernels"):
    path = {str(REPOSITORY / "generated/__init__.py")!r}
    spec = importlib.util.spec_from_file_location("cudagen.kernels", path)
    sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules[spec.name])
"""


def blocks(page, language):
    return re.findall(rf"(?ms)^```{language}\n(.*?)^```", page.read_text())


with_code = pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page, "python") and not blocks(page, "wgsl")],
    ids=lambda page: page.name,
)


def project_of(page, folder, arch):
    """Write out each block whose first line is a comment with a path, and generate."""
    tree = Tree(folder, arch)
    for block in blocks(page, "(?:cuda|wgsl|toml)"):
        if named := re.match(r"(?://|#) (?:kernels/)?(\S+\.(?:cu|wgsl|toml))\n", block):
            tree.write({named[1]: block})
    if blocks(page, "(?:cuda|wgsl)"):
        assert "warning" not in tree.generate().text
    return tree


@with_code
def test_the_sources_generate_and_the_python_parses(page, tmp_path):
    project_of(page, tmp_path, "80")
    assert compile("\n".join(blocks(page, "python")), page.name, "exec").co_names


@pytest.mark.gpu
@with_code
def test_the_python_runs(page, tmp_path):
    run(page, tmp_path)


@pytest.mark.wgpu
def test_the_page_on_shaders_runs(tmp_path):
    run(REPOSITORY / "docs/guides/wgsl.md", tmp_path)


@pytest.mark.parametrize("page", [README, REPOSITORY / "docs/guides/emulation.md"])
def test_the_first_example_prints_what_it_shows_with_no_gpu(page, tmp_path):
    code = blocks(page, "python")[0]
    shown = "".join(re.findall(r"(?m)^# (.*\n)", code) or blocks(page, "text"))
    result = project_of(page, tmp_path, None).python("-c", code)
    assert (result.status, result.text.replace("\\", "/")) == (0, shown)


@pytest.mark.parametrize("page", [README, REPOSITORY / "docs/guides/testing.md"])
def test_verify_prints_what_a_page_shows(page, tmp_path):
    tree = project_of(page, tmp_path, "80")
    if page == README:
        tree.write({"ops.cu": blocks(page, "cuda")[0].replace("i < ", "i <= ")})
        tree.generate()
    session = next(b for b in blocks(page, "console") if "cudagen verify" in b)
    command, _, shown = session.partition("\n")
    printed = tree.command(*command.split()[2:]).text.replace("\\", "/")
    assert re.sub(r"\d+ calls", "", printed).startswith(re.sub(r"\d+ calls", "", shown))


def test_the_tests_in_the_manual_pass(tmp_path):
    page = REPOSITORY / "docs/guides/testing.md"
    code = "\n".join(blocks(page, "python"))
    calls = "".join(f"\n{name}()" for name in re.findall(r"def (test_\w+)", code))
    assert calls and project_of(page, tmp_path, "80").python("-c", code + calls) == (
        0,
        "",
    )


def run(page, tmp_path):
    code = "\n".join(blocks(page, "python"))
    for library in re.findall(r"(?m)^import (torch|cupy|jax)", code):
        pytest.importorskip(library)
    result = project_of(page, tmp_path, None).python("-c", PRELUDE + code)
    if promised := re.search(r"# \w+Error: .*\n(#  .*\n)*\Z", code):
        lines = [line.removeprefix("# ") for line in promised[0].splitlines()]
        printed = result.text.splitlines()[-len(lines) :]
        assert all(map(str.startswith, printed, lines)), result.text
    else:
        assert result.status == 0, result.text


def settings_table():
    rows = ["| Key | Flag | Default | Per file | Meaning |", "|---|---|---|---|---|"]
    for name, setting in DECLARED.items():
        default = Settings._field_defaults[name]
        flag = f"`{flags_of(name)[0]} {setting.metavar}".strip() + "`"
        flag = {"source": "SOURCE", "cubin": "`--no-cubin`"}.get(name, flag)
        cells = [
            f"`{key_of(name)}`",
            "" if setting.scope == FILE else flag,
            "" if default in (None, (), {}) else f"`{str(default).lower()}`",
            "" if setting.scope == PACKAGE else "yes",
            setting.help + " A list." * setting.adds_up,
        ]
        rows.append(f"| {' | '.join(cells)} |".replace("  ", " "))
    return "\n".join(rows)


def test_the_settings_reference_is_that_of_the_declarations():
    page = (REPOSITORY / "docs/reference/settings.md").read_text()
    assert f"\n\n{settings_table()}\n\n" in page, settings_table()
    for action in main_parser()._actions[1:]:
        assert any(flag in page for flag in action.option_strings or ["SOURCE"])


def test_every_listed_error_is_one_that_cudagen_has():
    source = "".join(path.read_text() for path in REPOSITORY.glob("cudagen/**/*.py"))
    source = re.sub(r'"\s+f?"', "", source).replace("{compiler}", "nvcc")
    rows = re.findall(
        r"(?m)^\| (`.*?`) \|", (REPOSITORY / "docs/reference/errors.md").read_text()
    )
    phrases = [phrase for row in rows for phrase in re.findall("`(.*?)`", row)]
    assert len(phrases) > 20
    assert [phrase for phrase in phrases if phrase not in source] == []


def test_the_api_reference_has_every_public_name():
    page = (REPOSITORY / "docs/reference/api.md").read_text()
    public = {f"cudagen.{name}" for name in cudagen.__all__ if name != "stdlib"}
    public |= {f"cudagen.stdlib.{name}" for name in cudagen.stdlib.__all__}
    stub = (REPOSITORY / "cudagen/wgpu.pyi").read_text()  # It needs no wgpu.
    public |= {f"cudagen.wgpu.{name}" for name in re.findall(r'"(\w+)"', stub)}
    assert public - set(re.findall(r"(?:::: |heading: )([\w.]+)", page)) == set()


@pytest.mark.parametrize("name", ["CONTRIBUTING.md", "docs/architecture.md"])
def test_the_source_files_that_a_page_names_exist(name):
    paths = re.findall(r"`(\w+/[\w./]+)`", (REPOSITORY / name).read_text())
    paths = set(paths) - {"build/site", "nvidia/cu13"}
    roots = ["", "cudagen", "cudagen/generator", "cudagen/runtime"]
    missing = [
        path
        for path in paths
        if not any((REPOSITORY / root / path).exists() for root in roots)
    ]
    assert len(paths) > 20 and missing == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere_and_the_readme_lists_the_page(page):
    prose = re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text())
    links = re.findall(r"\]\(([^)#]+)", prose)
    assert [link for link in links if not (page.parent / link).exists()] == []
    path = page.relative_to(REPOSITORY).as_posix()
    assert path == "README.md" or f"({path})" in README.read_text()
