"""Where toolkits are installed, and which of them to use."""

import os
import re
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ....runtime.schema.targets import show_version
from ...project.settings import Settings
from ...reporting.errors import UsageError
from ...system.paths import IS_WINDOWS
from .toolkit import (
    Toolkit,
    describe_nvcc,
    describe_nvrtc,
    find_library,
    find_program,
    find_ptxas,
    folders_of_path,
    version_of,
)

USUAL_FOLDERS = (
    ("%PROGRAMFILES%/NVIDIA GPU Computing Toolkit/CUDA/v*",)
    if IS_WINDOWS
    else ("/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda", "/usr/lib/cuda")
)
_WHEELS = "NVIDIA's wheels"
USE_NVRTC = 'NVRTC is installed: pass --compiler nvrtc, or set compiler = "nvrtc"'


class Installation(NamedTuple):
    origin: str
    home: Path
    program: Path


def _homes() -> Iterator[tuple[str, Path]]:
    """Every place that may hold a toolkit, best first."""
    for entry in filter(None, sys.path):
        wheels = Path(entry, "nvidia")
        for home in sorted(wheels.glob("cu[0-9][0-9]"), reverse=True):
            yield _WHEELS, home
        if (wheels / "cuda_nvrtc").is_dir():  # CUDA 12 has a folder for each part.
            yield _WHEELS, wheels
    for variable in "CONDA_PREFIX", "CUDA_HOME", "CUDA_PATH":
        if value := os.environ.get(variable):
            yield variable, Path(value).absolute()
            yield variable, Path(value, "Library").absolute()
    if on_path := find_program("nvcc", *folders_of_path()):
        yield "PATH", on_path
    # The installer for Windows sets one for each release, as CUDA_PATH_V12_4.
    versioned = (name for name in os.environ if name.startswith("CUDA_PATH_V"))
    for variable in _newest_first(versioned):
        yield variable, Path(os.environ[variable]).absolute()
    for pattern in map(Path, map(os.path.expandvars, USUAL_FOLDERS)):
        for name in _newest_first(map(str, pattern.parent.glob(pattern.name))):
            yield "a usual folder", Path(name)


def _newest_first(names: Iterable[str]) -> list[str]:
    def release(name: str) -> list[int]:
        return list(map(int, re.findall(r"\d+", name)))

    return sorted(names, key=release, reverse=True)


def installations(compiler: str, cuda_home: Path | None) -> Iterator[Installation]:
    seen = set()
    for origin, home in [("cuda-home", cuda_home)] if cuda_home else _homes():
        program: Path | None
        if home.is_file():  # nvcc itself. It needs its own folder, so follow a link.
            program = home.resolve()
            home = program.parents[1]
        else:
            found = find_program("nvcc", home / "bin")
            program = found.resolve() if found else None
        if compiler == "nvrtc":
            home = home.resolve()
            parts = home / "cuda_nvrtc" if (home / "cuda_nvrtc").is_dir() else home
            program = find_library(parts, "libnvrtc.so.[0-9]*", "nvrtc64_*_0.dll")
            if not find_ptxas(home):  # torch's wheels bring NVRTC, but no toolkit.
                continue
        if program and program not in seen:
            seen.add(program)
            yield Installation(origin, home, program)


def find_toolkit(settings: Settings) -> Toolkit:
    compiler, wanted = settings.compiler, settings.cuda_version
    others = []
    for _, home, program in installations(compiler, settings.cuda_home):
        if wanted:
            version = show_version(version_of(compiler, program))
            if not f"{version}.".startswith(f"{wanted}."):
                others.append(f"\n  {version} at {program}")
                continue
        if compiler == "nvcc":
            return describe_nvcc(program, settings.ccbin)
        return describe_nvrtc(program, home)
    if others:
        raise UsageError(
            f"no {compiler} of cuda-version {wanted} is installed. Install it, or "
            f"choose one of these:{''.join(others)}"
        )
    looked = (
        f"cuda-home ({settings.cuda_home})"
        if settings.cuda_home
        else f"NVIDIA's wheels (for {sys.executable}), CONDA_PREFIX, CUDA_HOME, "
        f"CUDA_PATH, PATH, {'CUDA_PATH_V*, ' * IS_WINDOWS}{', '.join(USUAL_FOLDERS)}"
    )
    cure = (
        "Install cudagen with its extra, cudagen[cu13], or point --cuda-home at a CUDA "
        "toolkit"
    )
    if has_only_nvrtc(settings):
        cure = USE_NVRTC
    raise UsageError(f"no {compiler} was found in {looked}. {cure}")


def find_sanitizer(cuda_home: Path | None) -> str | None:
    """NVIDIA's wheel of it cannot start a program, so that is passed over."""
    found = (home for origin, home in _homes() if origin != _WHEELS)
    homes = [cuda_home] if cuda_home else found
    folders = (
        (home.parents[1] if home.is_file() else home) / folder
        for home in homes
        for folder in ("bin", "compute-sanitizer")
    )
    program = find_program("compute-sanitizer", *folders, *folders_of_path())
    return str(program) if program else None


def has_only_nvrtc(settings: Settings) -> bool:
    """As the extra cu12 has."""
    home = settings.cuda_home
    return any(installations("nvrtc", home)) and not any(installations("nvcc", home))
