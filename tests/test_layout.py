"""Imports point one way. Those within functions and for typing count too."""

import ast
import importlib
import re
import tomllib
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest
from support.trees import REPOSITORY

from cudagen.generator.output import cache
from cudagen.runtime.frozen import PATHS, TOOL_PATHS

# A folder may import only those before it.
LAYERS = [
    "emulator",
    "runtime.errors",
    "runtime.frozen",
    "runtime.schema",
    "runtime.emulation",
    "runtime.config",
    "runtime.arrays",
    "runtime.types",
    "runtime.backends",
    "runtime.modules",
    "runtime.contracts",
    "runtime.native",
    "runtime.backends.cuda",
    "runtime.backends.emulated",
    "runtime.backends.wgpu",
    "runtime.dispatch",
    "runtime.frameworks",
    "runtime.frameworks.torch",
    "runtime.frameworks.jax",
    "runtime.api",
    "runtime.wgpu",
    "runtime",
    "generator.report",
    "generator.system",
    "generator.model",
    "generator.project",
    "generator.contracts",
    "generator.builder",
    "generator.output",
    "generator.cuda",
    "generator.wgsl",
    "generator",
    "tools.compile",
    "tools",
    "tools.harness",
    "tools.sandbox",
    "tools.tune",
    "tools.tuning",
    "tools.verify",
    "cli",
]
# The layers that are one file.
SINGLE_FILES = {
    "generator.report",
    "runtime.errors",
    "runtime.frozen",
    "runtime.config",
    "runtime.emulation",
    "tools.tuning",
}
FILES = {
    ".".join(path.relative_to(REPOSITORY).with_suffix("").parts): path
    for path in (REPOSITORY / "cudagen").rglob("*.py")
}


def folder_of(name):
    if name.removeprefix("cudagen.") in SINGLE_FILES:
        return name.removeprefix("cudagen.")
    folder = name.rpartition(".")[0].removeprefix("cudagen").lstrip(".")
    return folder.removesuffix(".instructions")


def imports_of(name):
    for node in ast.walk(ast.parse(FILES[name].read_text())):
        if isinstance(node, ast.Import):
            assert not any(alias.name.startswith("cudagen") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert node.level or not node.module.startswith("cudagen"), name
            base = ".".join(
                [*name.split(".")[: -node.level], node.module or ""]
            ).rstrip(".")
            for alias in node.names if node.level else ():
                whole = f"{base}.{alias.name}"
                options = whole, f"{whole}.__init__", base, f"{base}.__init__"
                yield next(option for option in options if option in FILES)


def test_no_circle_between_files():
    try:
        TopologicalSorter({name: set(imports_of(name)) for name in FILES}).prepare()
    except CycleError as error:
        pytest.fail(" <- ".join(error.args[1]))


def test_folders_import_only_those_before_them():
    rank = [*LAYERS, ""].index
    pairs = [(name, other) for name in FILES for other in imports_of(name)]
    assert len(pairs) > 300
    assert [(a, b) for a, b in pairs if rank(folder_of(a)) < rank(folder_of(b))] == []


@pytest.mark.parametrize(
    ("language", "commands"),
    [(".generator.cuda.", ["doctor", "sanitize"]), (".generator.wgsl.", ["doctor"])],
)
def test_only_the_pipeline_names_a_language(language, commands):
    knowing = {
        name
        for name in FILES
        for other in imports_of(name)
        if language in other and language not in name
    }
    commands = (f"cudagen.cli.{each}" for each in commands)
    assert knowing == {"cudagen.generator.pipeline", *commands}


def test_the_dispatcher_and_all_below_it_name_no_back_end():
    knowing = {
        folder_of(name)
        for name in FILES
        for other in imports_of(name)
        if re.search(r"backends\.(cuda|emulated|wgpu)\.", other)
        and folder_of(name) != folder_of(other)
        and ".runtime." in name
    }
    assert knowing == {
        "runtime",
        "runtime.api",
        "runtime.backends.emulated",
        "runtime.frameworks.jax",
        "runtime.wgpu",
    }


def test_each_folder_is_described_and_shipped():
    settings = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    for layer in set(LAYERS) - SINGLE_FILES:
        folder = FILES[f"cudagen.{layer}.__init__"].parent
        about = ast.get_docstring(ast.parse((folder / "__init__.py").read_text()))
        assert "import" in about, layer
        assert f"cudagen.{layer}" in settings["tool"]["setuptools"]["packages"]


def test_every_frozen_path_is_there():
    paths = {f"cudagen.runtime.{module}": PATHS[module] for module in PATHS}
    for module, names in (paths | TOOL_PATHS).items():
        found = importlib.import_module(module)
        assert all(hasattr(found, name) for name in names), module


def test_generated_code_names_only_frozen_paths():
    files = [
        *REPOSITORY.glob("generated/*.py"),
        *REPOSITORY.glob("tests/formats/*/**/*.py"),
    ]
    text = "".join(path.read_text() for path in files)
    named = re.findall(r"from cudagen\.runtime\.(\w+) import (\([^)]*\)|.*)", text)
    assert {module for module, _ in named} == {"declare", "hints", "structs"}
    hints = vars(importlib.import_module("cudagen.runtime.hints"))
    for module, names in named:
        assert set(re.findall(r"\w+", names)) <= set(PATHS[module] or hints)


@pytest.mark.parametrize("name", ["cudagen.__init__", "cudagen.wgpu"])
def test_a_stub_offers_what_its_module_does(name):
    def offered(path):
        return re.search(r"__all__ = \[[^]]*]", path.read_text())[0]

    assert offered(FILES[name].with_suffix(".pyi")) == offered(FILES[name])


def test_the_cache_follows_all_code_that_the_generator_imports(monkeypatch):
    imported, pending = set(), [name for name in FILES if ".generator." in name]
    while pending:
        name = pending.pop()
        # That folder only tells of the GPUs, and a key has the targets.
        if name not in imported and ".runtime.backends.cuda." not in name:
            imported.add(name)
            pending += imports_of(name)
    hashed = []
    monkeypatch.setattr(cache, "read_bytes", lambda path: hashed.append(path) or b"")
    cache.generator_digest.__wrapped__()
    assert "cudagen.runtime.backends.wgpu.types" in imported
    assert {FILES[name] for name in imported} - set(map(Path, hashed)) == set()


def test_the_generator_hides_no_import_from_these_tests():
    generator = (path for name, path in FILES.items() if ".generator." in name)
    assert [path for path in generator if "import_module" in path.read_text()] == []
