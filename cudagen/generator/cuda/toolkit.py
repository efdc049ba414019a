"""An installed CUDA toolkit, as it describes itself."""

import os
import re
import subprocess
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from ...runtime.schema.targets import Target, Version, show_version
from ..project.inputs import digest
from ..project.labels import CUDA
from ..project.recipes import Job
from ..report import UsageError
from ..system import scratch as disk
from ..system.files import IS_WINDOWS, for_compiler
from .flags import flags_of_environment, refuse_syntax, refuse_unsafe, survives_shell
from .hosts import Gcc, Host, find_msvc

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
    *("CL", "_CL_", "INCLUDE") * IS_WINDOWS,
)
# A toolkit proper, then conda's, Debian's, and CUDA 12's wheels, one to a part.
_LIBRARY_FOLDERS = (
    ("bin", "bin/x64", "bin/x86_64", "lib", "*/bin", "*/lib")
    if IS_WINDOWS
    else ("lib64", "lib", "bin", "targets/*/lib", "lib/*-linux-gnu", "*/lib")
)
_PROGRAM_SUFFIX = ".exe" * IS_WINDOWS
_INCLUDE_FOLDERS = (
    "include",
    "include/cccl",
    "targets/*/include",
    "targets/*/include/cccl",
)
# Wheels that are released apart from the toolkit, and install beside it.
_BESIDE = "cudnn", "nccl", "nvshmem"
_LONGEST_SCRIPT = 1 << 16
_OLDEST = 12, 0  # the first with nvJitLink


class Toolkit(NamedTuple):
    compiler: str  # nvcc or nvrtc
    program: Path  # nvcc, or NVRTC's library
    root: Path
    ptxas: Path
    version: Version
    listed: tuple[Target, ...]  # the targets that the compiler names, lowest first
    identity: str  # equal for two toolkits that write the same code
    folders: Mapping[str, str]  # for `Labels`: each marker, and its folder
    options: frozenset[str] = frozenset()  # those that nvcc lists, by their short names
    host: str = ""  # the host compiler, as it names itself
    host_compiler: Host = Gcc(None)  # if it is nvcc

    def __str__(self) -> str:
        return f"{self.compiler} {show_version(self.version)}"

    @property
    def libraries(self) -> list[str]:
        """The labels of the include folders that lie beside its own."""
        return [label for label in self.folders if label.endswith(_BESIDE)]

    @property
    def capabilities(self) -> list[int]:
        return [target.number for target in self.listed if not target.suffix]

    @property
    def targets(self) -> tuple[Target, ...]:
        is_nvcc = self.compiler == "nvcc"
        return self.listed if is_nvcc else _with_suffixes(self.listed, self.ptxas)

    @property
    def for_older_gpus(self) -> str:
        """A sentence to add to a message, if another toolkit reaches further back."""
        return (
            " For older GPUs, choose a CUDA 12 toolkit with --cuda-home; or install "
            "cudagen[cu12] in an environment of its own, and use --compiler nvrtc"
        ) * (self.version >= (13, 0))

    def require(self, target: Target) -> None:
        if target not in self.listed and target not in self.targets:
            known = ", ".join(map(str, self.targets))
            older = target.number < min(self.capabilities)
            raise UsageError(
                f"{self} has no target {target}; it has {known}."
                + self.for_older_gpus * older
            )

    def library(self, name: str, *patterns: str) -> Path:
        if found := find_library(self.root, *patterns):
            return found
        raise UsageError(
            f"linking needs {name}, which {self.root} lacks. Install cudagen[cu13], or "
            "point --cuda-home at a complete toolkit"
        )


CudaJob = Job[Toolkit]


def include_folders(root: Path) -> tuple[Path, ...]:
    globs = ("*/include",) if (root / "cuda_nvrtc").is_dir() else _INCLUDE_FOLDERS
    return tuple(path for glob in globs for path in sorted(root.glob(glob)))


def marked_folders(root: Path) -> dict[str, str]:
    found = {f"{CUDA}/{name}": root.parent / name / "include" for name in _BESIDE}
    is_wheel = root.parent.name == "nvidia"
    beside = {m: path for m, path in found.items() if is_wheel and path.is_dir()}
    return {marker: path.as_posix() for marker, path in {CUDA: root, **beside}.items()}


def linker_names(version: Version) -> tuple[str, str]:
    return f"libnvJitLink.so.{version[0]}", "nvJitLink_*.dll"


def find_library(root: Path, *patterns: str) -> Path | None:
    globs = (f"{folder}/{name}" for folder in _LIBRARY_FOLDERS for name in patterns)
    return next((path for glob in globs for path in sorted(root.glob(glob))), None)


def find_program(name: str, *folders: Path) -> Path | None:
    paths = (folder / f"{name}{_PROGRAM_SUFFIX}" for folder in folders)
    return next((p for p in paths if os.access(p, os.X_OK) and p.is_file()), None)


def folders_of_path() -> list[Path]:
    return [Path(folder).absolute() for folder in os.get_exec_path()]


def worker_command(script: str) -> list[str]:
    """Runs one of this folder's scripts, which need only the standard library."""
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name(script))]


def _describing(nvrtc: Path) -> tuple[object, ...]:
    return *worker_command("nvrtc_worker.py"), nvrtc, "--describe"


def _start(*command: object, **variables: str) -> "subprocess.Popen[str]":
    try:
        return subprocess.Popen(
            list(map(str, command)),
            env=os.environ | variables if variables else None,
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


def _supported_version(compiler: str, program: Path, text: str) -> Version:
    version = _version(program, text)
    if version < _OLDEST:
        raise UsageError(
            f"{compiler} {show_version(version)} ({program}) is too old: cudagen needs "
            f"CUDA {show_version(_OLDEST)} or later. Install cudagen[cu13], or choose "
            "another toolkit with --cuda-home; `cudagen doctor` lists them"
        )
    return version


def _release_in(dry_run: str) -> str:
    """As `--version` words it, which would take one more process."""
    parts = dict(re.findall(r"__CUDACC_VER_(MAJOR|MINOR|BUILD)__=(\d+)", dry_run))
    return "release {MAJOR}.{MINOR}.{BUILD}".format(**parts) if len(parts) == 3 else ""


def version_of(compiler: str, program: Path) -> Version:
    ask = (program, "--version") if compiler == "nvcc" else _describing(program)
    return _version(program, _start(*ask).communicate()[0])


def _mark(path: Path | None) -> object:
    """Tells releases of a program apart, without reading a hundred megabytes."""
    if not path or not path.exists():
        return 0
    size = path.stat().st_size
    return digest(path.read_bytes()) if 0 < size < _LONGEST_SCRIPT else size


def find_ptxas(root: Path) -> Path | None:
    return find_program("ptxas", root / "bin", root / "cuda_nvcc/bin")


def _ptxas(*roots: Path) -> Path:
    if found := next(filter(None, map(find_ptxas, roots)), None):
        return found
    raise UsageError(
        f"there is no ptxas in {roots[0]}. Install cudagen[cu13], or complete the "
        "toolkit"
    )


def _host_for(nvcc: Path, ccbin: str | None) -> Host:
    if not IS_WINDOWS:
        return Gcc(ccbin)
    return find_msvc(ccbin, nvcc.parents[1] / "include/crt/host_config.h")


def describe_nvcc(nvcc: Path, ccbin: str | None) -> Toolkit:
    refuse_unsafe(nvcc, "the compiler")
    host_name = ccbin or os.environ.get("NVCC_CCBIN", "")
    refuse_unsafe(host_name, "the host compiler")
    if not survives_shell(Path(host_name).name):  # nvcc quotes only its folder.
        refuse_syntax(Path(host_name).name, "the host compiler")
    flags_of_environment(Path())  # Even a dry run starts the host compiler.
    # It finds its own folders by the path that started it.
    nvcc, chosen = Path(for_compiler(nvcc.as_posix())), _host_for(nvcc, ccbin)
    # An nvcc on PATH may be a script, so only a dry run says where the toolkit is.
    asked = ["--dryrun", "-E", "probe.cu", *chosen.flags()], ["--help"]
    needed = chosen.variables(has_headers=False)
    started = [_start(nvcc, *arguments, **needed) for arguments in asked]
    dry_run, usage = (process.communicate()[0] for process in started)
    about = _release_in(dry_run) or _start(nvcc, "--version").communicate()[0]
    version = _supported_version("nvcc", nvcc, about)
    variables = dict(re.findall(r"^#\$ (\w+)=(.*)$", dry_run, re.MULTILINE))
    if started[0].returncode or not (asking := chosen.asking_name(dry_run)):
        disk.check_log(dry_run)
        raise UsageError(
            f"nvcc needs a host C++ compiler, and could not use {chosen.sought}. "
            f"{chosen.cure}; or use --compiler nvrtc, which needs none. nvcc said:\n"
            f"{re.sub(r'(?m)^#.*.', '', dry_run).strip()}"
        )
    root = Path(variables.get("_HERE_", nvcc.parent)).resolve().parent
    ptxas = _ptxas(root, nvcc.parents[1])

    naming = _start(*asking)
    folders = marked_folders(root)
    # Spelled as the preprocessor will, whichever layout the toolkit has.
    if include := re.search(r'"-I([^"]+)"', variables.get("INCLUDES", "")):
        folders[f"{CUDA}/include"] = include[1].replace(os.sep, "/")
    cicc = (
        Path(variables.get("CICC_PATH", root / "nvvm/bin")) / f"cicc{_PROGRAM_SUFFIX}"
    )
    linker = find_library(root, *linker_names(version))
    host_path = find_program(asking[0], *folders_of_path()) or Path(asking[0])
    programs = nvcc, cicc, ptxas, linker, host_path
    environment = [os.environ.get(name) for name in _VARIABLES]
    marks, targets = list(map(_mark, programs)), _targets(usage)
    options = frozenset(re.findall(r"\((-[\w-]+)\)", usage))
    host = naming.communicate()[0].partition("\n")[0]
    identity = repr([about, host, environment, *marks])
    found = Toolkit("nvcc", nvcc, root, ptxas, version, targets, identity, folders)
    return found._replace(options=options, host=host, host_compiler=chosen)


def describe_nvrtc(library: Path, root: Path) -> Toolkit:
    ptxas = _ptxas(root)
    about = _start(*_describing(library)).communicate()[0]
    version = _supported_version("nvrtc", library, about)
    linker = find_library(root, *linker_names(version))
    identity = repr([about, *map(_mark, (library, ptxas, linker))])
    targets, folders = _targets(about), marked_folders(root)
    return Toolkit("nvrtc", library, root, ptxas, version, targets, identity, folders)


@cache
def _with_suffixes(plain: tuple[Target, ...], ptxas: Path) -> tuple[Target, ...]:
    """NVRTC lists none. ptxas does, but is slow to start, so it is asked late."""
    usage = _start(ptxas, "--help").communicate()[0]
    return tuple(each for each in _targets(usage) if Target(each.number) in plain)


def _targets(usage: str) -> tuple[Target, ...]:
    """The quoted ones: a help text names others in its examples."""
    names = set(re.findall(r"'sm_(\d+[af]?)'", usage))
    return tuple(sorted(map(Target.parse, names), key=Target.rank))
