"""Describes an installed CUDA toolkit by asking its programs."""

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
from ..system.files import IS_WINDOWS, for_compiler
from ..system.scratch import check_log
from .flags import flags_of_environment
from .hosts import Gcc, Host, find_msvc
from .shell import refuse_syntax, refuse_unsafe, survives_shell

# The environment variables that affect nvcc or its preprocessor.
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
    *(("CL", "_CL_", "INCLUDE") if IS_WINDOWS else ()),
)
# Where libraries lie in NVIDIA's installer, conda, Debian and CUDA 12's wheels.
_LIBRARY_FOLDERS = (
    ("bin", "bin/x64", "bin/x86_64", "lib", "*/bin", "*/lib")
    if IS_WINDOWS
    else ("lib64", "lib", "bin", "targets/*/lib", "lib/*-linux-gnu", "*/lib")
)
_PROGRAM_SUFFIX = ".exe" if IS_WINDOWS else ""
_INCLUDE_FOLDERS = (
    "include",
    "include/cccl",
    "targets/*/include",
    "targets/*/include/cccl",
)
# Libraries whose wheels install beside the toolkit's folder, and not in it.
_BESIDE = "cudnn", "nccl", "nvshmem"
_LONGEST_SCRIPT = 1 << 16
_OLDEST = 12, 0  # the first release with nvJitLink


class Toolkit(NamedTuple):
    """A CUDA toolkit with one of its two compilers. It is a `TargetCompiler`."""

    compiler: str  # nvcc or nvrtc
    program: Path  # nvcc, or NVRTC's library
    root: Path
    ptxas: Path
    version: Version
    listed: tuple[Target, ...]  # the targets that the compiler names, lowest first
    identity: str  # equal for two toolkits that write the same code
    # The folder that each label marker, such as `{cuda}`, stands for.
    folders: Mapping[str, str]
    options: frozenset[str] = frozenset()  # the short options in nvcc's help
    host: str = ""  # the host compiler's own version line
    host_compiler: Host = Gcc(None)  # used only by nvcc

    def __str__(self) -> str:
        return f"{self.compiler} {show_version(self.version)}"

    @property
    def libraries(self) -> list[str]:
        """The include folders, as labels, of libraries such as cuDNN, if installed."""
        return [label for label in self.folders if label.endswith(_BESIDE)]

    @property
    def capabilities(self) -> list[int]:
        return [target.number for target in self.listed if not target.suffix]

    @property
    def targets(self) -> tuple[Target, ...]:
        """Every supported target, including those with a suffix such as `90a`."""
        is_nvcc = self.compiler == "nvcc"
        return self.listed if is_nvcc else _with_suffixes(self.listed, self.ptxas)

    @property
    def for_older_gpus(self) -> str:
        if self.version < (13, 0):
            return ""
        return (
            " For older GPUs, choose a CUDA 12 toolkit with --cuda-home; or install "
            "cudagen[cu12] in an environment of its own, and use --compiler nvrtc"
        )

    def require(self, target: Target) -> None:
        if target not in self.listed and target not in self.targets:
            known = ", ".join(map(str, self.targets))
            is_older = target.number < min(self.capabilities)
            advice = self.for_older_gpus if is_older else ""
            raise UsageError(f"{self} has no target {target}; it has {known}.{advice}")

    def library(self, name: str, *patterns: str) -> Path:
        """Return the file of a library that linking needs, or raise `UsageError`."""
        if found := find_library(self.root, *patterns):
            return found
        raise UsageError(
            f"linking needs {name}, which {self.root} lacks. Install cudagen[cu13], or "
            "point --cuda-home at a complete toolkit"
        )


CudaJob = Job[Toolkit]


def include_folders(root: Path) -> tuple[Path, ...]:
    """Return the toolkit's own include folders, in any layout."""
    globs = ("*/include",) if (root / "cuda_nvrtc").is_dir() else _INCLUDE_FOLDERS
    return tuple(path for glob in globs for path in sorted(root.glob(glob)))


def marked_folders(root: Path) -> dict[str, str]:
    """Return the folder of `{cuda}`, and of each library installed beside it."""
    found = {f"{CUDA}/{name}": root.parent / name / "include" for name in _BESIDE}
    is_wheel = root.parent.name == "nvidia"
    beside = {m: path for m, path in found.items() if is_wheel and path.is_dir()}
    return {marker: path.as_posix() for marker, path in {CUDA: root, **beside}.items()}


def linker_names(version: Version) -> tuple[str, str]:
    """Return the file names of nvJitLink on Linux and on Windows."""
    return f"libnvJitLink.so.{version[0]}", "nvJitLink_*.dll"


def find_library(root: Path, *patterns: str) -> Path | None:
    """Return the first of the toolkit's libraries that matches one of the globs."""
    globs = (f"{folder}/{name}" for folder in _LIBRARY_FOLDERS for name in patterns)
    return next((path for glob in globs for path in sorted(root.glob(glob))), None)


def find_program(name: str, *folders: Path) -> Path | None:
    """Return an executable from the first of the folders that has it."""
    paths = (folder / f"{name}{_PROGRAM_SUFFIX}" for folder in folders)
    return next((p for p in paths if os.access(p, os.X_OK) and p.is_file()), None)


def folders_of_path() -> list[Path]:
    """Return the folders on PATH."""
    return [Path(folder).absolute() for folder in os.get_exec_path()]


def worker_command(script: str) -> list[str]:
    """Return the command that runs one of this folder's scripts in isolation."""
    return [sys.executable, "-I", "-S", str(Path(__file__).with_name(script))]


def _describe_command(nvrtc: Path) -> tuple[object, ...]:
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
    """Read nvcc's version from a dry run, which spares running `--version`."""
    parts = dict(re.findall(r"__CUDACC_VER_(MAJOR|MINOR|BUILD)__=(\d+)", dry_run))
    return "release {MAJOR}.{MINOR}.{BUILD}".format(**parts) if len(parts) == 3 else ""


def version_of(compiler: str, program: Path) -> Version:
    """Return the version of an nvcc program or an NVRTC library."""
    ask = (program, "--version") if compiler == "nvcc" else _describe_command(program)
    return _version(program, _start(*ask).communicate()[0])


def _fingerprint(path: Path | None) -> object:
    """Identify a program's release: by its hash if it is a script, or else its size."""
    if not path or not path.exists():
        return 0
    size = path.stat().st_size
    return digest(path.read_bytes()) if 0 < size < _LONGEST_SCRIPT else size


def find_ptxas(root: Path) -> Path | None:
    """Return a toolkit's ptxas, if it has one."""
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
    """Describe the toolkit of an nvcc, and check that it has a host compiler.

    Raises:
        UsageError: The toolkit is too old, incomplete, or has no usable host compiler.
    """
    refuse_unsafe(nvcc, "the compiler")
    host_name = ccbin or os.environ.get("NVCC_CCBIN", "")
    refuse_unsafe(host_name, "the host compiler")
    if not survives_shell(Path(host_name).name):  # nvcc quotes only its folder.
        refuse_syntax(Path(host_name).name, "the host compiler")
    flags_of_environment(Path())  # Check them now, as even a dry run starts a shell.
    # nvcc finds its own folders from the path by which it is started.
    nvcc, host_cc = Path(for_compiler(nvcc.as_posix())), _host_for(nvcc, ccbin)
    # An nvcc on PATH may be a script, so only a dry run says where the toolkit is.
    asked = ["--dryrun", "-E", "probe.cu", *host_cc.flags()], ["--help"]
    needed = host_cc.variables(has_headers=False)
    started = [_start(nvcc, *arguments, **needed) for arguments in asked]
    dry_run, usage = (process.communicate()[0] for process in started)
    about = _release_in(dry_run) or _start(nvcc, "--version").communicate()[0]
    version = _supported_version("nvcc", nvcc, about)
    variables = dict(re.findall(r"^#\$ (\w+)=(.*)$", dry_run, re.MULTILINE))
    if started[0].returncode or not (ask := host_cc.version_command(dry_run)):
        check_log(dry_run)
        raise UsageError(
            f"nvcc needs a host C++ compiler, and could not use {host_cc.sought}. "
            f"{host_cc.cure}; or use --compiler nvrtc, which needs none. nvcc said:\n"
            f"{re.sub(r'(?m)^#.*.', '', dry_run).strip()}"
        )
    root = Path(variables.get("_HERE_", nvcc.parent)).resolve().parent
    ptxas = _ptxas(root, nvcc.parents[1])

    host_process = _start(*ask)
    folders = marked_folders(root)
    # Spell this folder as the preprocessor will, so labels agree across layouts.
    if include := re.search(r'"-I([^"]+)"', variables.get("INCLUDES", "")):
        folders[f"{CUDA}/include"] = include[1].replace(os.sep, "/")
    cicc = (
        Path(variables.get("CICC_PATH", root / "nvvm/bin")) / f"cicc{_PROGRAM_SUFFIX}"
    )
    linker = find_library(root, *linker_names(version))
    host_path = find_program(ask[0], *folders_of_path()) or Path(ask[0])
    # The identity covers all that can change the code that the toolkit writes.
    programs = nvcc, cicc, ptxas, linker, host_path
    environment = [os.environ.get(name) for name in _VARIABLES]
    fingerprints, targets = list(map(_fingerprint, programs)), _targets(usage)
    options = frozenset(re.findall(r"\((-[\w-]+)\)", usage))
    host = host_process.communicate()[0].partition("\n")[0]
    identity = repr([about, host, environment, *fingerprints])
    found = Toolkit("nvcc", nvcc, root, ptxas, version, targets, identity, folders)
    return found._replace(options=options, host=host, host_compiler=host_cc)


def describe_nvrtc(library: Path, root: Path) -> Toolkit:
    """Describe the toolkit in `root`, with the NVRTC `library` as its compiler."""
    ptxas = _ptxas(root)
    about = _start(*_describe_command(library)).communicate()[0]
    version = _supported_version("nvrtc", library, about)
    linker = find_library(root, *linker_names(version))
    identity = repr([about, *map(_fingerprint, (library, ptxas, linker))])
    targets, folders = _targets(about), marked_folders(root)
    return Toolkit("nvrtc", library, root, ptxas, version, targets, identity, folders)


@cache
def _with_suffixes(plain: tuple[Target, ...], ptxas: Path) -> tuple[Target, ...]:
    """Ask ptxas for targets such as `90a`, which NVRTC does not list."""
    usage = _start(ptxas, "--help").communicate()[0]
    return tuple(each for each in _targets(usage) if Target(each.number) in plain)


def _targets(usage: str) -> tuple[Target, ...]:
    """Return the targets that a help text quotes. Unquoted ones are only examples."""
    names = set(re.findall(r"'sm_(\d+[af]?)'", usage))
    return tuple(sorted(map(Target.parse, names), key=Target.rank))
