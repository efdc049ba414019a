"""The host compiler, which nvcc needs here only to preprocess.

`Host` hides the differences between GCC or Clang and MSVC. The rest of the module finds
an MSVC that the toolkit supports.
"""

import json
import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple, Protocol

from ..report import UsageError
from ..system.files import bytes_of, for_compiler, temporary_variables, text_of

_GCC_ENTERED_FILE = rb'\n# \d+ "([^"<][^"]*)" 1'
# Lines that `-v` prints besides the search list: ignored folders, and Clang's version.
_LEFT_OUT = re.compile(
    r'^(?:ignoring (?:nonexistent directory "(.*)"|duplicate directory .*)'
    r"|  as it is a non-system directory .*|clang -cc1 version .*)\n",
    re.MULTILINE,
)
_SEARCH_LIST = re.compile(
    r'^#include "\.\.\." search starts here:\n(.*?)^End of search list\.\n?',
    re.MULTILINE | re.DOTALL,
)

_MSVC_CURE = (
    "Install a Visual Studio or Build Tools that the toolkit supports, with the "
    'workload "Desktop development with C++", or name its cl.exe with --ccbin'
)
_TOOLSETS = "VC/Tools/MSVC/*/bin/Hostx64/x64/cl.exe"
_TOOLSET = re.compile(r"/MSVC/(14\.(\d+)\.\d+)/bin/Host\w+/(\w+)/cl\.exe$", re.I)
_LIMITS = re.compile(r"#if _MSC_VER < (\d+) \|\| _MSC_VER >(=?) (\d+)")
# A line marker's file, or an absolute path from `__FILE__`.
_PATH = re.compile(
    rb'(\n[ \t]*#line \d+ "|"(?=[A-Za-z]:[/\\]|\\\\\\\\))((?:[^"\\\n]|\\\\)*)(?=")'
)
_MSVC_ENTERED_FILE = re.compile(rb'\n[ \t]*#line 1 "([^"<][^"]*)"')


class Host(Protocol):
    """A host compiler, as nvcc drives it."""

    @property
    def sought(self) -> str:
        """The compiler's name or location, for an error message."""

    @property
    def cure(self) -> str:
        """Advice on getting a host compiler that nvcc can use."""

    @property
    def grid_constant(self) -> bytes:
        """The text that `__grid_constant__` expands to."""

    def flags(self) -> list[str]:
        """Return the flags that every nvcc command needs."""

    def variables(self, has_headers: bool = True) -> Mapping[str, str]:
        """Return the environment variables that nvcc needs.

        Pass `has_headers=False` to skip the slow search for the compiler's headers.
        """

    def version_command(self, dry_run: str) -> list[str]:
        """Return a command that prints the compiler's version on its first line.

        `dry_run` is the output of `nvcc --dryrun`. Return [] if it names no compiler.
        """

    def including(self, path: Path) -> list[str]:
        """Return nvcc's flags to include a header before cuda_runtime.h."""

    def listing_folders(self) -> list[str]:
        """Return nvcc's flags to make the log list the header search path."""

    def listed_folders(self, log: str) -> tuple[list[str], str]:
        """Return the folders that were searched, and the log without their list."""

    def passthrough_flags(self) -> list[str] | None:
        """Return nvcc's flags to leave preprocessed text unchanged, if possible."""

    def respelled(self, text: bytes, spell: Callable[[str], str]) -> bytes:
        """Normalise preprocessed text to LF, passing each path through `spell`."""

    def entered(self, text: bytes) -> set[str]:
        """Return the included files, from the line markers of `respelled` text."""


class Gcc(NamedTuple):
    """GCC as a `Host`, or Clang, which takes the same flags."""

    ccbin: str | None
    cure: str = "Install g++ in a version that nvcc supports, or name one with --ccbin"
    grid_constant: bytes = b"__attribute__((grid_constant))"

    @property
    def sought(self) -> str:
        on_path = f"gcc on PATH ({os.environ.get('PATH', '')})"
        return self.ccbin or os.environ.get("NVCC_CCBIN") or on_path

    def flags(self) -> list[str]:
        return ["-ccbin", self.ccbin] if self.ccbin else []

    def variables(self, has_headers: bool = True) -> Mapping[str, str]:
        return {"LANGUAGE": "en"}  # cudagen parses GCC's messages.

    def version_command(self, dry_run: str) -> list[str]:
        preprocessor = re.search(r"^#\$ (.+?) -.*probe\.cu", dry_run, re.MULTILINE)
        return [shlex.split(preprocessor[1])[0], "--version"] if preprocessor else []

    def including(self, path: Path) -> list[str]:
        return ["-Xcompiler", f"-include,{shlex.quote(str(path))}"]

    def listing_folders(self) -> list[str]:
        return ["-Xcompiler", "-Xpreprocessor,-v"]

    def listed_folders(self, log: str) -> tuple[list[str], str]:
        # Include the folders that do not exist, since they may be created later.
        missing = filter(None, _LEFT_OUT.findall(log))
        listed = re.findall(r"(?m)^ (.+)", "".join(_SEARCH_LIST.findall(log)))
        return [*listed, *missing], _SEARCH_LIST.sub("", _LEFT_OUT.sub("", log))

    def passthrough_flags(self) -> list[str] | None:
        return ["-Xcompiler", "-fpreprocessed"]

    def respelled(self, text: bytes, spell: Callable[[str], str]) -> bytes:
        return text

    def entered(self, text: bytes) -> set[str]:
        return set(map(text_of, set(re.findall(_GCC_ENTERED_FILE, text))))


class Msvc(NamedTuple):
    """Microsoft's compiler as a `Host`."""

    program: Path
    cure: str = _MSVC_CURE
    grid_constant: bytes = b"__declspec(__grid_constant__)"

    @property
    def sought(self) -> str:
        return str(self.program)

    def flags(self) -> list[str]:
        # --use-local-env keeps nvcc from running Visual Studio's slow batch file for
        # each command. The other flags make MSVC read sources and macros as GCC does.
        as_gcc = "-utf-8,-Zc:preprocessor,-Zc:__cplusplus"
        program = for_compiler(self.program.as_posix())
        return [
            *("-ccbin", program, "--use-local-env", "-Xcompiler", as_gcc),
            *("-Xcudafe", "--unicode_source_kind=UTF-8"),
        ]

    def variables(self, has_headers: bool = True) -> Mapping[str, str]:
        # Even with -ccbin, nvcc needs this cl.exe to be the first on PATH.
        folder = for_compiler(self.program.parent.as_posix())
        found = {"PATH": f"{Path(folder)}{os.pathsep}{os.environ.get('PATH', '')}"}
        found |= temporary_variables(_temporary_folder())
        is_prepared = "INCLUDE" in os.environ and self.program == _on_path()
        if has_headers and not is_prepared:
            found["INCLUDE"] = _include_folders(self.program)
        return found

    def version_command(self, dry_run: str) -> list[str]:
        return [str(self.program)]

    def including(self, path: Path) -> list[str]:
        return ["-Xcompiler", f'-FI,"{path.as_posix()}"']

    def listing_folders(self) -> list[str]:
        return []

    def listed_folders(self, log: str) -> tuple[list[str], str]:
        folders = self.variables().get("INCLUDE") or os.environ["INCLUDE"]
        return list(filter(None, folders.split(os.pathsep))), log

    def passthrough_flags(self) -> list[str] | None:
        return None

    def respelled(self, text: bytes, spell: Callable[[str], str]) -> bytes:
        @cache
        def path(quoted: bytes) -> bytes:
            return bytes_of(spell(text_of(quoted).replace("\\\\", "/")))

        text = b"\n" + text.replace(b"\r\n", b"\n")
        return _PATH.sub(lambda match: match[1] + path(match[2]), text)

    def entered(self, text: bytes) -> set[str]:
        return set(map(text_of, set(_MSVC_ENTERED_FILE.findall(text))))


def find_msvc(ccbin: str | None, host_config: Path) -> Msvc:
    """Return the MSVC that the user named, or else the best that the toolkit takes.

    `host_config` is the toolkit's header that lists the supported releases.

    Raises:
        UsageError: No suitable MSVC is installed.
    """
    if named := ccbin or os.environ.get("NVCC_CCBIN"):
        path = Path(named).absolute()
        is_bare = named.lower() in ("cl", "cl.exe")
        spellings = path, path / "cl.exe", Path(f"{path}.exe")
        found = _on_path() if is_bare else next(filter(Path.is_file, spellings), None)
        if found:
            return Msvc(found)
        raise _no_msvc_error(f"none was found at {named}")
    unfit = []
    for program in _installed():
        if not (reason := _objection(program, host_config)):
            return Msvc(program)
        unfit.append(f"\n  {program} {reason}")
    if not unfit:
        raise _no_msvc_error("there is no cl.exe on PATH, and vswhere knows of none")
    raise _no_msvc_error(
        "supports none of those installed", "".join(dict.fromkeys(unfit))
    )


def _temporary_folder() -> Path:
    folder = Path(tempfile.gettempdir()).resolve()
    if found := re.search("[&^]", str(folder)):  # Even 8.3 names keep these.
        raise UsageError(
            f"the temporary folder {folder} has {found[0]!r} in it, which nvcc would "
            "take for syntax. Set TMP to another folder, or use --compiler nvrtc"
        )
    return folder


def _no_msvc_error(cause: str, details: str = "") -> UsageError:
    return UsageError(
        f"nvcc needs Microsoft's C++ compiler, and {cause}. {_MSVC_CURE}; or use"
        f" --compiler nvrtc, which needs none{details}"
    )


def _on_path() -> Path | None:
    """Find cl.exe on PATH. `shutil.which` would try the working folder first."""
    folders = filter(None, os.environ.get("PATH", "").split(os.pathsep))
    programs = (Path(folder.strip('"'), "cl.exe").absolute() for folder in folders)
    return next(filter(os.path.isfile, programs), None)


def _installed() -> Iterator[Path]:
    """Yield the cl.exe on PATH, then that of every toolset, newest first."""
    if program := _on_path():
        yield program
    programs = os.environ.get("PROGRAMFILES(X86)", "C:/Program Files (x86)")
    vswhere = Path(programs, "Microsoft Visual Studio/Installer/vswhere.exe")
    if not vswhere.is_file():
        return
    command = vswhere, "-products", "*", "-prerelease", "-format", "json", "-utf8"
    said = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True)
    try:
        found_none = said.returncode == 0 and not said.stdout
        listed = [] if found_none else json.loads(said.stdout)
        homes = [Path(each["installationPath"]) for each in listed]
    except (ValueError, KeyError, TypeError):
        words = (said.stdout + said.stderr).decode(errors="replace").strip()
        raise _no_msvc_error(
            f"{vswhere} does not work", f". It said:\n{words}"
        ) from None
    found = (path for home in homes for path in home.glob(_TOOLSETS))
    yield from sorted(found, key=lambda path: path.parts[-5], reverse=True)


def _objection(program: Path, host_config: Path) -> str:
    """Return why the toolkit cannot use a cl.exe, or "" if no reason is known."""
    if not (toolset := _TOOLSET.search(program.as_posix())):
        return ""
    if toolset[3].lower() != "x64":
        return f"compiles for {toolset[3]}"
    text = host_config.read_text("latin-1") if host_config.is_file() else ""
    if limits := _LIMITS.search(text):
        oldest, newest = int(limits[1]), int(limits[3]) - bool(limits[2])
        if not oldest <= (release := 1900 + int(toolset[2])) <= newest:
            return f"is MSVC {release}, and the toolkit takes {oldest} to {newest}"
    return ""


@cache
def _include_folders(program: Path) -> str:
    """Return `INCLUDE` for MSVC's library and the Windows SDK, from vcvarsall.bat."""
    toolset = _TOOLSET.search(program.as_posix())
    folder = program.parents[6] / "Auxiliary/Build" if toolset else program.parent
    said = ""
    if toolset and (folder / "vcvarsall.bat").is_file():
        # Run in the script's folder, so that cmd.exe gets no path to misread. With /u
        # it writes UTF-16, whatever the code page.
        script = rf".\vcvarsall.bat x64 -vcvars_ver={toolset[1]} 1>&2 && set INCLUDE"
        done = subprocess.run(
            f'"{os.environ["COMSPEC"]}" /d /u /c {script}',
            cwd=folder,
            env={k: v for k, v in os.environ.items() if k != "INCLUDE"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
        )
        listing = done.stdout.decode("utf-16-le", "replace")
        if found := re.search(r"(?im)^INCLUDE=([^\r\n]+)", listing):
            return found[1]
        said = done.stderr.decode("utf-16-le", "replace").strip()
    raise UsageError(
        f"no vcvarsall.bat in {folder} says where the headers of {program} are. Run "
        "cudagen from an x64 Native Tools Command Prompt, or use --compiler nvrtc"
        + (f". It said:\n{said}" if said else "")
    )
