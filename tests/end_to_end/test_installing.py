"""cudagen as others get it. These need a package index."""

import shutil
import sys
import zipfile

import pytest
from support.trees import REPOSITORY, kernel

from cudagen.generator.settings import Settings
from cudagen.generator.toolchain.finding import find_toolkit

USE = """
import cudagen
from cudagen.kernels import blas
from generated import a
print(cudagen.__file__, a.FUNCTIONS, blas.saxpy.pack(1, 0, None, None)[0])
"""


@pytest.fixture(scope="module")
def toolkit():
    return find_toolkit(Settings()).root


def test_from_a_wheel_and_from_git(tree, shell, clone, toolkit, tmp_path):
    shell(tmp_path, sys.executable, "-m", "build", "--outdir", "dist", clone)
    (wheel,) = (tmp_path / "dist").glob("*.whl")
    names = zipfile.ZipFile(wheel).namelist()
    assert {"cudagen/py.typed", "cudagen/templates/module.py.jinja"} <= set(names)
    shell(tmp_path, sys.executable, "-m", "venv", "env")
    python, command = tmp_path / "env/bin/python", tmp_path / "env/bin/cudagen"
    install = python, "-m", "pip", "install", "--no-compile"

    def main_job(name):
        tree.write({"a.cu": kernel(name)})
        shell(tree.root, command, "kernels", "-o", "generated", "--cuda-home", toolkit)
        home, rest = shell(tree.root, python, "-c", USE).split(" ", 1)
        assert (home.startswith(str(tmp_path / "env")), rest) == (
            True,
            f"('{name}',) 1\n",
        )
        return shell(tree.root, command, "doctor", "--cuda-home", toolkit)

    shell(tmp_path, *install, wheel)
    assert "native: the C extension is in use" in main_job("from_wheel")
    # With no C compiler, the install succeeds all the same.
    again = "--force-reinstall", "--no-deps", "--no-cache-dir"
    shell(tmp_path, *install, *again, f"git+{clone.as_uri()}", CC="false")
    assert "Python: the C extension is not built" in main_job("from_git")


def test_the_wheel_example_ships_fresh_output_and_stays_pure(shell, tmp_path):
    pytest.importorskip("hatchling")
    project = shutil.copytree(REPOSITORY / "examples/wheel", tmp_path / "example")
    build = (
        sys.executable,
        "-m",
        "build",
        "--wheel",
        "--no-isolation",
        "--skip-dependency-check",
    )
    source = project / "kernels/threshold.cu"
    text = source.read_text()
    source.write_text("oops")
    assert "threshold.cu(1): error" in shell(project, *build, status=1)

    (project / ".gitignore").write_text("_kernels\n")
    for extra in "first", "second":
        source.write_text(text + kernel(extra))
        shell(project, *build)
    (wheel,) = (project / "dist").glob("*-py3-none-any.whl")
    install = sys.executable, "-m", "pip", "install", "--no-deps", "--target", "site"
    shell(tmp_path, *install, wheel)
    program = "import thresholding._kernels as k; print(k.threshold.FUNCTIONS)"
    printed = shell(tmp_path, sys.executable, "-S", "-c", program, PYTHONPATH="site")
    assert printed == "('second', 'threshold')\n"


HOOKS = """
repos:
  - repo: {clone}
    rev: {revision}
    hooks: [{{id: cudagen}}, {{id: cudagen-check}}]
  - repo: local
    hooks:
      - {{id: black, name: black, entry: black, language: system, types: [python]}}
      - {{id: trailing, name: trailing, entry: trailing-whitespace-fixer, language: system}}
      - {{id: end, name: end, entry: end-of-file-fixer, language: system}}
"""


def test_through_pre_commit(tree, shell, clone, toolkit, tmp_path):
    pytest.importorskip("pre_commit")
    shell.environment |= {
        "PRE_COMMIT_HOME": str(tmp_path / "hooks"),
        "CUDA_HOME": str(toolkit),
        "PIP_NO_COMPILE": "1",
    }
    revision = shell(clone, "git", "rev-parse", "HEAD").strip()
    tree.write(
        {
            "../.pre-commit-config.yaml": HOOKS.format(clone=clone, revision=revision),
            "pyproject.toml": '[tool.cudagen]\nsource = "kernels"\noutput = "generated"\n',
            "a.cu": '#include "name.h"\n' + kernel("NAME"),
            "name.h": "#define NAME first\n",
        }
    )
    shell(tree.root, "git", "init", "--quiet")
    shell(tree.root, "pre-commit", "install")

    def settles(expected, **variables):
        assert expected in shell.commit(tree.root, status=1, **variables)
        shell.commit(tree.root, **variables)
        assert shell(tree.root, "git", "status", "--short") == ""

    settles("wrote generated/a.py")
    tree.write({"name.h": "#define NAME second\n"})
    assert "kernels/name.h changed" in shell.commit(tree.root, status=1, SKIP="cudagen")
    settles("wrote generated/a.py")
    tree.write({"b.cu": kernel("k")})
    shell.commit(tree.root, status=1)
    assert "untracked generated/b.py" in shell(
        tree.root, "pre-commit", "run", "cudagen", "-a", status=1
    )
    shell.commit(tree.root)

    broken = tmp_path / "broken/bin/nvcc"
    broken.parent.mkdir(parents=True)
    broken.write_text("#!/bin/sh\nexit 1\n")
    broken.chmod(0o755)
    no_compiler = {
        "CUDA_HOME": str(broken.parents[1]),
        "CUDAGEN_CACHE_DIR": str(tmp_path / "cold"),
    }
    tree.write({"../notes.txt": "No kernel changed.\n"})
    shell.commit(tree.root, **no_compiler)
    (tree.kernels / "b.cu").unlink()
    settles("removed generated/b.py", **no_compiler)
    tree.write({"name.h": "#define NAME third\n"})
    assert "does not work" in shell.commit(tree.root, status=1, **no_compiler)
