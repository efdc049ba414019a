"""A toolkit that is installed as NVIDIA's wheels, one to a part."""

import re
import shlex
import sys
from collections.abc import Iterable
from pathlib import Path

from ....runtime.schema.targets import Version, parse_version, show_version
from ...system.paths import IS_WINDOWS
from .toolkit import include_folders

_RUNTIME, _LINKER = "nvidia-cuda-runtime", "nvidia-nvjitlink"
_PARTS = (
    _RUNTIME,
    "nvidia-cuda-nvcc",
    "nvidia-nvvm",
    "nvidia-cuda-crt",
    "nvidia-cuda-nvrtc",
    _LINKER,
)
# How the names of a library's headers start, and the extra of cuda-toolkit that has it.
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
# These are released apart from the toolkit, and install into folders of their own.
_SEPARATE = {
    "cudnn": "nvidia-cudnn-cu{major}",
    "nccl": "nvidia-nccl-cu{major}",
    "nvshmem": "nvidia-nvshmem-cu{major}",
    "cutlass/|cute/": "nvidia-cutlass",
}
_COMMON_LIBRARIES = "cublas|cudnn|cufft|curand|cusolver|cusparse"


def _installed_parts(root: Path) -> dict[str, Version]:
    """Each part's release, by its package; nothing if the toolkit is no wheel."""
    from importlib.metadata import distributions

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
    """Which parts are of another release than the rest, and how to mend that."""
    parts = _installed_parts(root)
    if not parts:
        return None
    # The first is the runtime, which torch pins: the others must come to it.
    (anchor, wanted), *others = parts.items()
    # nvJitLink reads the code of every earlier release.
    may_lead = (_LINKER,) * linker_may_lead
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
    """How to get a header that belongs to one of NVIDIA's libraries."""
    for pattern, package in _SEPARATE.items():
        if re.match(pattern, header):
            name = package.format(major=version[0])
            if "cutlass" in name or not _installed_parts(root):
                return f"{header} is in the package {name}, whose folder needs an -I"
            return _in_wheel(header, name, version)
    # If its folder is there, so is the wheel, and this release has no such header.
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
