"""cudagen as others get it. These need a package index."""

import re
import shlex
import shutil
import sys
import tomllib
import zipfile

import pytest
from support.trees import CASES, PATHS, REPOSITORY, kernel

USE = """
import cudagen
from cudagen.kernels import blas
from generated import a
print(cudagen.__file__, a.FUNCTIONS, blas.saxpy.pack(1, 0, None, None)[0])
"""


@pytest.fixture(scope="module")
def toolkit(toolkit):
    return toolkit.root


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


def test_the_manuals_hook_links_a_module(tree, shell, clone, tmp_path):
    pytest.importorskip("pre_commit")
    page = (REPOSITORY / "docs/guides/pre-commit.md").read_text()
    hook, dependencies = re.findall(r"(?ms)^```yaml\n(.*?)^```", page)[:2]
    assert "additional_dependencies" in dependencies
    revision = shell(clone, "git", "rev-parse", "HEAD").strip()
    hook = hook.replace("URL-OF-THIS-REPOSITORY", str(clone))
    settings = (CASES / "link/pyproject.toml").read_text()
    tree.copy_case("link").write(
        {
            "../.pre-commit-config.yaml": hook.replace("A-COMMIT", revision)
            + dependencies,
            "pyproject.toml": '[tool.cudagen]\nsource = "kernels"\n'
            f'output = "generated"\narch = "80"\n{settings}',
        }
    )
    (tree.kernels / "pyproject.toml").unlink()
    shell(tree.root, "git", "init", "--quiet")
    own = {"PRE_COMMIT_HOME": str(tmp_path / "hooks"), "PIP_NO_COMPILE": "1"}
    text = shell(tree.root, "pre-commit", "run", "--all-files", status=1, **own)
    assert "wrote generated/render.py" in text
    assert "release 13.0," in tree.load().render.PTX


def environment_with(shell, folder, *requirements):
    shell(folder, sys.executable, "-m", "venv", "env")
    python = folder / "env/bin/python"
    shell(folder, python, "-m", "pip", "install", "--no-compile", *requirements)
    return python


@pytest.mark.skipif(sys.version_info >= (3, 13), reason="they have no wheels for it")
def test_the_lowest_declared_versions(tree, shell, clone, toolkit, tmp_path):
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    lowest = [each.replace(">=", "==") for each in project["dependencies"]]
    assert all("==" in each for each in lowest)
    python = environment_with(shell, tmp_path, f"git+{clone.as_uri()}", *lowest)
    tree.copy_case("signatures").write({"a.cu": kernel("k")})
    shell(tree.root, python, "-m", "cudagen", *PATHS, "--cuda-home", toolkit)
    shell(tree.root, python, "-m", "cudagen", "inspect", "generated")
    assert shell(tree.root, python, "-c", USE).endswith(" ('k',) 1\n")
    # What is imported only to show progress, or to launch.
    shell(tree.root, python, "-c", "import rich.progress, cuda.bindings.driver")


def test_a_later_install_of_torch_is_named_and_mended(tree, shell, clone, tmp_path):
    source = shutil.copytree(clone, tmp_path / "source")
    python = environment_with(shell, tmp_path, f"{source}[cu13]")
    cudagen = python, "-m", "cudagen"
    tree.copy_case("link")
    shell(tree.root, *cudagen, *PATHS)
    assert "different releases" not in shell(tree.root, *cudagen, "doctor")

    as_torch_does = "cuda-toolkit[cudart,nvrtc]==13.0.*"
    shell(tmp_path, python, "-m", "pip", "install", as_torch_does)
    tree.write({"a.cu": "#include <cub/block/block_reduce.cuh>\n" + kernel("k")})
    said = shell(tree.root, *cudagen, "doctor")
    (cure,) = re.findall("the toolkit's parts are of different releases.*", said)
    assert cure in shell(tree.root, *cudagen, *PATHS, status=1)
    shell(tmp_path, *shlex.split(cure.partition("Run: ")[2]))

    assert "different releases" not in shell(tree.root, *cudagen, "doctor")
    shell(tree.root, *cudagen, *PATHS)
    linked = tree.load().render.PTX  # by the newest nvJitLink, for the ptxas of 13.0
    assert ("release 13.0," in linked, "\n.version 9.0\n" in linked) == (False, True)


@pytest.mark.parametrize("torch", range(8, 17), ids="torch 2.{}".format)
def test_an_extra_resolves_beside_the_frameworks(shell, tmp_path, torch):
    pytest.importorskip("uv")
    cuda = 12 if torch <= 10 else 13
    beside = f"torch==2.{torch}.*", f"cupy-cuda{cuda}x", f"jax[cuda{cuda}]"
    (tmp_path / "beside.in").write_text("\n".join(beside))
    wanted = REPOSITORY / "pyproject.toml", "beside.in", "--extra", f"cu{cuda}"
    resolved = shell(tmp_path, sys.executable, "-m", "uv", "pip", "compile", *wanted)
    part = r"(?m)^nvidia-(?:cuda-(?:nvcc|nvrtc|runtime|crt)|nvvm)(?:-cu12)?==(\d+\.\d+)"
    releases = re.findall(part, resolved)
    assert len(releases) == {12: 3, 13: 5}[cuda]
    assert len(set(releases)) == 1
