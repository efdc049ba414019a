"""Each header of the extension stands alone."""

import shutil
import subprocess
import sysconfig
import tomllib

import pytest
from support.trees import REPOSITORY

HEADERS = sorted((REPOSITORY / "cudagen/runtime/native").glob("*.h"))


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
@pytest.mark.parametrize("header", HEADERS, ids=lambda path: path.name)
def test_a_header_compiles_alone_and_twice(header):
    flags = "-std=c11", "-Wall", "-Wvla", "-Werror", "-Wno-unused", "-fsyntax-only"
    python = f"-I{sysconfig.get_path('include')}"
    compiled = subprocess.run(
        ["cc", *flags, python, "-xc", "-"],
        input=f'#include "{header}"\n' * 2,
        capture_output=True,
        text=True,
    )
    assert compiled.returncode == 0, compiled.stderr


def test_the_build_lists_every_header():
    """A header that it does not list would be missing from the source distribution."""
    settings = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())
    (extension,) = settings["tool"]["setuptools"]["ext-modules"]
    assert [REPOSITORY / name for name in extension["depends"]] == HEADERS
