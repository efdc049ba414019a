"""A scratch project: sources in `kernels/`, output in `generated/`."""

import importlib.util
import io
import itertools
import os
import shutil
import subprocess
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import pytest

from cudagen.cli.commands import run

REPOSITORY = Path(__file__).parents[2]
CASES = REPOSITORY / "tests/cases"
IS_WINDOWS = sys.platform == "win32"
# The tests on Windows have no MSVC, which nvcc needs there.
COMPILER = "nvrtc" if IS_WINDOWS else "nvcc"
CHOICE = ("--compiler", COMPILER) * IS_WINDOWS
PATHS = "kernels", "-o", "generated", *CHOICE

compilers = pytest.mark.parametrize("compiler", ["nvcc", "nvrtc"])

_serial = itertools.count()


def kernel(name, body="y[0] = 1;"):
    return f'extern "C" __global__ void {name}(float* y) {{ {body} }}\n'


def script(path, body):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(f"#!/bin/sh\n{body}\n")
    path.chmod(0o755)
    return path


class Result(NamedTuple):
    status: int
    text: str

    @property
    def compiled(self):
        """The modules that the run compiled, from its progress lines."""
        lines = self.text.splitlines()
        return sorted(line.partition("] ")[2] for line in lines if line.startswith("["))


class Tree:
    def __init__(self, folder, arch="80"):
        """`arch` stands in for the machine's GPUs; None asks the driver."""
        self.root = folder / "project"
        self.kernels, self.output = self.root / "kernels", self.root / "generated"
        self.cache = folder / "cache"
        self.kernels.mkdir(parents=True)
        self.environment = {
            "CUDAGEN_CACHE_DIR": str(self.cache),
            "CUDA_ARCH": arch or "",
        }

    def write(self, files):
        """Paths are relative to `kernels/`, but for pyproject.toml."""
        for name, content in files.items():
            path = (self.root if name == "pyproject.toml" else self.kernels) / name
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(content.encode() if isinstance(content, str) else content)
        return self

    def copy_case(self, name):
        shutil.copytree(CASES / name, self.kernels, dirs_exist_ok=True)
        return self

    def command(self, *words, **variables):
        text = io.StringIO()
        if not {"inspect", "sanitize", "--compiler"} & set(words):
            words += CHOICE
        with (
            mock.patch.dict(os.environ, self.environment | variables),
            chdir(self.root),
            redirect_stderr(text),
            redirect_stdout(text),
        ):
            try:
                status = run(list(map(str, words)))
            except SystemExit as stop:
                status = stop.code
        return Result(status, text.getvalue())

    def run(self, *flags, **variables):
        return self.command(*PATHS, *flags, **variables)

    def generate(self, *flags, **variables):
        result = self.run(*flags, **variables)
        assert result.status == 0, result.text
        return result

    def start(self, *arguments, **options):
        """Python, in a process of its own."""
        path = os.pathsep.join([str(REPOSITORY), os.environ.get("PYTHONPATH", "")])
        variables = {"PYTHONPATH": path} | options.pop("variables", {})
        return subprocess.Popen(
            [sys.executable, *arguments],
            cwd=self.root,
            env=os.environ | self.environment | variables,
            **{"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT} | options,
            text=True,
            errors="replace",
        )

    def python(self, *arguments, **variables):
        process = self.start(*arguments, variables=variables)
        text = process.communicate(timeout=300)[0]
        return Result(process.returncode, text)

    def load(self, name=None):
        """A fresh import of the output, under a name of its own."""
        name = name or f"package{next(_serial)}"
        spec = importlib.util.spec_from_file_location(name, self.output / "__init__.py")
        sys.modules[name] = package = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(package)
        return package

    def snapshot(self):
        return {
            path.relative_to(self.output).as_posix(): path.read_bytes()
            for path in sorted(self.output.rglob("*"))
            if path.is_file() and "__pycache__" not in path.parts
        }
