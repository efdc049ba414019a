"""An installed CUDA toolkit, as it describes itself."""

import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ...runtime.targets import Target, Version, show_version
from ..errors import UsageError
from ..fingerprints import digest
from ..places import CUDA, refuse_unsafe

# What nvcc, and the preprocessor that it starts, read from the environment.
_VARIABLES = (
    "NVCC_PREPEND_FLAGS",
    "NVCC_APPEND_FLAGS",
    "NVCC_CCBIN",
    "CPATH",
    "CPLUS_INCLUDE_PATH",
    "CUDAFE_FLAGS",
    "PTXAS_FLAGS",
    "INCLUDES",
    "SYSTEM_INCLUDES",
    "SOURCE_DATE_EPOCH",
)
# A toolkit proper, then conda's, Debian's, and CUDA 12's wheels, one to a part.
_LIBRARY_FOLDERS = "lib64", "lib", "bin", "targets/*/lib", "lib/*-linux-gnu", "*/lib"
_INCLUDE_FOLDERS = (
    "include",
    "include/cccl",
    "targets/*/include",
    "targets/*/include/cccl",
    "cuda_*/include",
)
_LONGEST_SCRIPT = 1 << 16


class Toolkit(NamedTuple):
    compiler: str  # nvcc or nvrtc
    program: Path  # nvcc, or NVRTC's library
    root: Path
    folders: Mapping[str, str]  # for `Places`: each marker, and its folder
    includes: tuple[Path, ...]  # NVRTC must be told; nvcc knows
    ptxas: Path
    version: Version
    capabilities: tuple[int, ...]
    host: str  # the host compiler, as it names itself
    identity: str  # equal for two toolkits that write the same code

    def __str__(self) -> str:
        return f"{self.compiler} {show_version(self.version)}"

    def require(self, target: Target) -> None:
        known = []
        for number in self.capabilities:
            families = number >= 100 and self.version >= (12, 9)
            suffixes = ["", *"a" * (number >= 90), *"f" * families]
            known += [Target(number, suffix) for suffix in suffixes]
        if target not in known:
            older = target.number < min(self.capabilities)
            raise UsageError(
                f"{self} has no target {target}; it has {', '.join(map(str, known))}."
                + " For older GPUs, install cudagen[cu12] and use --compiler nvrtc "
                "--cuda-version 12" * older
            )

    def library(self, name: str, *patterns: str) -> Path:
        if found := find_library(self.root, *patterns):
            return found
        raise UsageError(
            f"linking needs {name}, which {self.root} lacks. Install cudagen[cu13], or "
            "complete the toolkit"
        )


def find_library(root: Path, *patterns: str) -> Path | None:
    globs = (f"{folder}/{name}" for folder in _LIBRARY_FOLDERS for name in patterns)
    return next((path for glob in globs for path in sorted(root.glob(glob))), None)


def worker_command(script: str) -> list[str]:
    """Runs one of this folder's scripts, which need only the standard library."""
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name(script))]


def _start(*command: object) -> "subprocess.Popen[str]":
    try:
        return subprocess.Popen(
            list(map(str, command)),
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
        )
    except OSError as error:
        raise UsageError(f"cannot run {command[0]}: {error.strerror}") from None


def _version(program: Path, text: str) -> Version:
    if match := re.search(r"release (\d+)\.(\d+)", text):
        return int(match[1]), int(match[2])
    raise UsageError(f"{program} does not work. It said:\n{text.strip()}")


def version_of(compiler: str, program: Path) -> Version:
    ask = (
        (program, "--version")
        if compiler == "nvcc"
        else (*worker_command("nvrtc_worker.py"), program)
    )
    return _version(program, _start(*ask).communicate()[0])


def _mark(path: Path) -> object:
    """Tells releases of a program apart, without reading a hundred megabytes."""
    size = path.stat().st_size if path.exists() else 0
    return digest(path.read_bytes()) if 0 < size < _LONGEST_SCRIPT else size


def find_ptxas(root: Path) -> Path | None:
    folders = root / "bin", root / "cuda_nvcc/bin"
    found = shutil.which("ptxas", path=os.pathsep.join(map(str, folders)))
    return Path(found) if found else None


def _ptxas(*roots: Path) -> Path:
    if found := next(filter(None, map(find_ptxas, roots)), None):
        return found
    raise UsageError(
        f"there is no ptxas in {roots[0]}. Install cudagen[cu13], or complete the "
        "toolkit"
    )


def describe_nvcc(nvcc: Path, ccbin: str | None) -> Toolkit:
    refuse_unsafe(nvcc, "the compiler")
    refuse_unsafe(ccbin or "", "the host compiler")
    # An nvcc on PATH may be a script, so only a dry run says where the toolkit is.
    host_flag = ["-ccbin", ccbin] if ccbin else []
    asked = (
        ["--dryrun", "-E", "probe.cu", *host_flag],
        ["--version"],
        ["--list-gpu-arch"],
    )
    started = [_start(nvcc, *arguments) for arguments in asked]
    dry_run, about, listed = (process.communicate()[0] for process in started)
    version = _version(nvcc, about)
    variables = dict(re.findall(r"^#\$ (\w+)=(.*)$", dry_run, re.MULTILINE))
    preprocessor = re.search(r"^#\$ (.+?) -.*probe\.cu", dry_run, re.MULTILINE)
    if started[0].returncode or not preprocessor:
        sought = (
            ccbin
            or os.environ.get("NVCC_CCBIN")
            or f"gcc on PATH ({os.environ.get('PATH', '')})"
        )
        raise UsageError(
            f"nvcc needs a host C++ compiler, and could not use {sought}. Install g++, "
            "name one with --ccbin, or use --compiler nvrtc, which needs none. nvcc "
            f"said:\n{re.sub(r'(?m)^#.*.', '', dry_run).strip()}"
        )
    host_program = shlex.split(preprocessor[1], posix=os.name == "posix")[0]
    host = _start(host_program, "--version").communicate()[0].partition("\n")[0]

    here = Path(variables.get("_HERE_", nvcc.parent))
    root = here.resolve().parent
    folders = {CUDA: root.as_posix()}
    # Spelled as the preprocessor will, whichever layout the toolkit has.
    if include := re.search(r'"-I([^"]+)"', variables.get("INCLUDES", "")):
        folders[f"{CUDA}/include"] = include[1]
    ptxas = _ptxas(root, nvcc.parents[1])
    cicc = Path(variables.get("CICC_PATH", root / "nvvm/bin")) / "cicc"
    programs = nvcc, cicc, ptxas, Path(shutil.which(host_program) or host_program)
    environment = [os.environ.get(name) for name in _VARIABLES]
    identity = repr([about, host, environment, *map(_mark, programs)])
    capabilities = _numbers(listed)
    return Toolkit(
        "nvcc", nvcc, root, folders, (), ptxas, version, capabilities, host, identity
    )


def describe_nvrtc(library: Path, root: Path) -> Toolkit:
    about = _start(*worker_command("nvrtc_worker.py"), library).communicate()[0]
    version = _version(library, about)
    includes = tuple(p for glob in _INCLUDE_FOLDERS for p in sorted(root.glob(glob)))
    ptxas = _ptxas(root)
    identity = repr([about, _mark(library), _mark(ptxas)])
    folders = {CUDA: root.as_posix()}
    return Toolkit(
        "nvrtc",
        library,
        root,
        folders,
        includes,
        ptxas,
        version,
        _numbers(about),
        "",
        identity,
    )


def _numbers(listing: str) -> tuple[int, ...]:
    return tuple(sorted({int(n) for n in re.findall(r"compute_(\d+)", listing)}))
