"""Finds the installed CUDA toolkits, and chooses one.

A toolkit may be installed as NVIDIA's wheels, one for each part. The functions at the
end diagnose wheels that are missing or of different releases.
"""

import os
import re
import shlex
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from ...runtime.schema.targets import Version, parse_version, show_version
from ..project.settings import Settings
from ..report import UsageError
from ..system.files import IS_WINDOWS
from .toolkit import (
    Toolkit,
    describe_nvcc,
    describe_nvrtc,
    find_library,
    find_program,
    find_ptxas,
    folders_of_path,
    include_folders,
    version_of,
)

USUAL_FOLDERS = (
    ("%PROGRAMFILES%/NVIDIA GPU Computing Toolkit/CUDA/v*",)
    if IS_WINDOWS
    else ("/usr/local/cuda", "/usr/local/cuda-*", "/opt/cuda", "/usr/lib/cuda")
)
_WHEELS = "NVIDIA's wheels"
USE_NVRTC = 'NVRTC is installed: pass --compiler nvrtc, or set compiler = "nvrtc"'

_RUNTIME, _LINKER = "nvidia-cuda-runtime", "nvidia-nvjitlink"
_PARTS = (
    _RUNTIME,
    "nvidia-cuda-nvcc",
    "nvidia-nvvm",
    "nvidia-cuda-crt",
    "nvidia-cuda-nvrtc",
    _LINKER,
)
# The prefixes of each library's headers, and its pip extra, as in `cuda-toolkit[cccl]`.
_EXTRAS = {
    "cub/|thrust/|cuda/|nv/": "cccl",
    "cublas": "cublas",
    "cuda_profiler_api|cudaProfiler": "profiler",
    "cufft": "cufft",
    "cufile": "cufile",
    "cupti": "cupti",
    "curand": "curand",
    "cusolver": "cusolver",
    "cusparse": "cusparse",
    "npp": "npp",
    "nvjpeg": "nvjpeg",
    "nvml": "nvml",
    "nvtx3/|nvToolsExt": "nvtx",
}
# The same for libraries that are released separately, with their packages.
_SEPARATE = {
    "cudnn": "nvidia-cudnn-cu{major}",
    "nccl": "nvidia-nccl-cu{major}",
    "nvshmem": "nvidia-nvshmem-cu{major}",
    "cutlass/|cute/": "nvidia-cutlass",
}
_COMMON_LIBRARIES = "cublas|cudnn|cufft|curand|cusolver|cusparse"


class Installation(NamedTuple):
    """A toolkit that was found, but has not yet been run."""

    origin: str  # how it was found, such as "CUDA_HOME"
    home: Path
    program: Path  # nvcc, or NVRTC's library


def _homes() -> Iterator[tuple[str, Path]]:
    """Yield each place that may hold a toolkit, best first, with how it was found."""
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
    # The Windows installer sets a variable for each release, such as CUDA_PATH_V12_4.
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
    """Yield each toolkit that has `compiler`, best first; or only `cuda_home`."""
    seen = set()
    for origin, home in [("cuda-home", cuda_home)] if cuda_home else _homes():
        program: Path | None
        if home.is_file():  # This is nvcc itself, which fails if run through a link.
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
    """Return the best installed toolkit that fits the settings.

    Raises:
        UsageError: None fits, or the best one does not work.
    """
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
    if settings.cuda_home:
        looked = f"cuda-home ({settings.cuda_home})"
    else:
        versioned = "CUDA_PATH_V*, " if IS_WINDOWS else ""
        looked = (
            f"NVIDIA's wheels (for {sys.executable}), CONDA_PREFIX, CUDA_HOME, "
            f"CUDA_PATH, PATH, {versioned}{', '.join(USUAL_FOLDERS)}"
        )
    cure = (
        "Install cudagen with its extra, cudagen[cu13], or point --cuda-home at a CUDA "
        "toolkit"
    )
    if has_only_nvrtc(settings):
        cure = USE_NVRTC
    raise UsageError(f"no {compiler} was found in {looked}. {cure}")


def find_sanitizer(cuda_home: Path | None) -> str | None:
    """Find compute-sanitizer, skipping NVIDIA's wheel, which cannot run programs."""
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
    """Return whether NVRTC is installed without nvcc, as with the extra `cu12`."""
    home = settings.cuda_home
    return any(installations("nvrtc", home)) and not any(installations("nvcc", home))


def _installed_parts(root: Path) -> dict[str, Version]:
    """Return the release of each installed wheel, or {} for any other toolkit."""
    from importlib.metadata import distributions  # Slow, and only errors need it.

    if root.name == "nvidia":
        site, suffix = root.parent, "-cu12"
    elif root.parent.name == "nvidia":
        site, suffix = root.parents[1], ""
    else:
        return {}
    return {
        part + suffix: parse_version(".".join(found.version.split(".")[:2]))
        for part in _PARTS
        for found in distributions(name=part + suffix, path=[str(site)])
    }


def _pip_install(requirements: Iterable[str]) -> str:
    if IS_WINDOWS:  # cmd knows no single quotes, and PowerShell runs no quoted path.
        return " ".join(["python -m pip install", *map('"{}"'.format, requirements)])
    return shlex.join([sys.executable, "-m", "pip", "install", *requirements])


def mismatch(root: Path, linker_may_lead: bool = True) -> str | None:
    """Return a message if the toolkit's wheels are of different releases.

    A newer nvJitLink is normally harmless, and counts only if `linker_may_lead` is
    false.
    """
    parts = _installed_parts(root)
    if not parts:
        return None
    # torch pins the CUDA runtime's wheel, which is listed first. The rest must match.
    (anchor, wanted), *others = parts.items()
    # nvJitLink reads the code of every earlier release.
    may_lead = (_LINKER,) if linker_may_lead else ()
    odd = {
        name: release
        for name, release in others
        if release < wanted or (release > wanted and not name.startswith(may_lead))
    }
    if not odd:
        return None
    listed = ", ".join(f"{name} {show_version(odd[name])}" for name in odd)
    pins = (f"{name}=={show_version(wanted)}.*" for name in odd)
    return (
        f"the toolkit's parts are of different releases: {anchor} is "
        f"{show_version(wanted)}, beside {listed}. Run: {_pip_install(pins)}"
    )


def package_with(header: str, root: Path, version: Version) -> str | None:
    """Return advice on installing a missing header, if it is one of NVIDIA's."""
    for pattern, package in _SEPARATE.items():
        if re.match(pattern, header):
            name = package.format(major=version[0])
            if "cutlass" in name or not _installed_parts(root):
                return f"{header} is in the package {name}, whose folder needs an -I"
            return _in_wheel(header, name, version)
    # If the header's folder exists, its wheel is installed and simply lacks it.
    top = header.partition("/")[0]
    if any((each / top).is_dir() for each in include_folders(root)):
        return None
    for pattern, extra in _EXTRAS.items():
        if re.match(pattern, header) and _installed_parts(root):
            wheel = f"cuda-toolkit[{extra}]=={show_version(version)}.*"
            return _in_wheel(header, wheel, version)
    return None


def _in_wheel(header: str, wheel: str, version: Version) -> str:
    extra = f", which the extra cudagen[cu{version[0]}-libraries] brings too"
    also = extra if re.match(_COMMON_LIBRARIES, header) else ""
    return f"{header} is in a wheel of its own{also}. Run: {_pip_install([wheel])}"
