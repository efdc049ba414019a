"""Names for files that are the same on every machine.

A label is a path relative to the source root. Files that do not travel with the
sources start with a marker instead: `{cuda}` for the toolkit, `{torch}` for torch's
headers, and `{include1}` for the first include folder outside the project. Only the
system's stay absolute.
"""

import os
import re
import sys
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from importlib.machinery import PathFinder
from os.path import normcase
from pathlib import Path
from typing import NamedTuple

from ..report import SOURCE_ROOT, UsageError, shown
from ..system.files import IS_WINDOWS, as_stored, shortened
from .packages import Package
from .settings import Folder

CUDA, TORCH = "{cuda}", "{torch}"
INSTALLED = CUDA, TORCH  # A user may write these, and only a compile needs them.


def is_tracked(label: str) -> bool:
    """Whether a file is the project's own, and so is recorded in the manifest."""
    is_absolute = os.path.isabs(label)  # noqa: PTH117 (a Path is slow)
    return not (is_absolute or label.startswith(INSTALLED))


@lru_cache(maxsize=4096)  # A run asks for each path many times.
def _joined(root: Path, path: str) -> Path:
    return root / path


def _is_elsewhere(path: Path, root: Path) -> bool:
    return bool(root.drive) and normcase(path.drive) != normcase(root.drive)


def _is_local(folder: Path) -> bool:
    """Say whether a folder is hidden, or is an environment of Python or conda."""
    marks = folder / "pyvenv.cfg", folder / "conda-meta"
    return folder.name.startswith(".") or any(map(os.path.exists, marks))


class Labels(NamedTuple):
    root: Path
    includes: tuple[str, ...]  # labels, in search order
    marked: Mapping[str, str]  # the folder that each marker stands for
    project: Path | None = None  # the folder that travels with the sources

    @classmethod
    def of(cls, package: Package, folders: Iterable[Folder]) -> "Labels":
        root, includes = package.root, []
        marked: dict[str, str] = {}
        for text, base in folders:
            if text.startswith(INSTALLED):
                includes.append(text.rstrip("/"))
                continue
            written = Path(os.path.expanduser(text))  # noqa: PTH111 (never raises)
            path = Path(os.path.realpath(base / written))
            is_outside = not path.is_relative_to(package.project_folder)
            # No relative path leads to another drive.
            if (written.anchor and is_outside) or _is_elsewhere(path, root):
                includes.append(f"{{include{len(marked) + 1}}}")
                marked[includes[-1]] = path.as_posix()
            else:
                relative = os.path.relpath(base.resolve() / written, root)
                includes.append(Path(relative).as_posix())
        return cls(root, tuple(includes), marked, package.project_folder)

    def with_toolkit(self, folders: Mapping[str, str]) -> "Labels":
        return self._replace(marked={**self.marked, **folders})

    def argument(self, label: str) -> str:
        """The path for a compiler that runs in the root."""
        if label.startswith("{"):
            for marker in sorted(self.marked, key=len, reverse=True):
                if label == marker or label.startswith(f"{marker}/"):
                    return self.marked[marker] + label[len(marker) :]
        return label

    def path(self, label: str) -> Path:
        return _joined(self.root, self.argument(label))

    def root_prefix(self) -> str:
        """What makes a label of the project's an absolute path."""
        # A bare slash would also match the system's headers, and the source's strings.
        return f"{self.root.as_posix().rstrip('/') or '/.'}/"

    def prefixes(self) -> list[tuple[str, str]]:
        """What to replace with what to turn a path into a label; innermost first."""
        pairs = [(f"{folder}/", f"{marker}/") for marker, folder in self.marked.items()]
        pairs.append((self.root_prefix(), ""))
        if IS_WINDOWS:  # A compiler may have been given the short spelling.
            pairs = list(dict(pairs + [(shortened(p), m) for p, m in pairs]).items())
        return sorted(pairs, key=lambda pair: -len(pair[0]))

    def expanded(self, diagnostic: str) -> str:
        """With this machine's paths in the place of markers."""
        text = diagnostic.replace(SOURCE_ROOT, f"{shown(self.root)}/")
        for marker in sorted(self.marked, key=len, reverse=True):
            text = text.replace(f"{marker}/", f"{self.marked[marker]}/")
        return text

    def label(self, path: str) -> str:
        """The label of a path that a compiler reported."""
        path = path.replace(os.sep, "/")
        for prefix, marker in self.prefixes():
            if normcase(path[: len(prefix)]) == normcase(prefix):
                path = marker + path[len(prefix) :]
                break
        label = self.tidy(path)
        if IS_WINDOWS and is_tracked(label):  # One file has many spellings there.
            marker = label[: label.find("/") + 1] * label.startswith("{")
            return marker + as_stored(self.path(marker), label[len(marker) :])
        return label

    def folder_label(self, path: str) -> str:
        """Return the label of a folder that a compiler searches."""
        return self.label(f"{path}/_").rpartition("/")[0] or "."

    def in_project(self, label: str) -> str:
        """Return the relative label for an absolute one that leads into the project.

        Any other stays as it is, and so does one within a hidden folder or a virtual
        environment, which does not travel with the sources.
        """
        project = self.project
        if not (project and project.name and Path(label).is_absolute()):
            return label
        path = Path(os.path.realpath(label))
        if not path.is_relative_to(project):
            return label
        above = [path, *path.parents][: len(path.relative_to(project).parts)]
        if any(map(_is_local, above)):
            return label
        return Path(os.path.relpath(path, self.root)).as_posix()

    def tidy(self, label: str) -> str:
        """Without `.` and `..`, unless a link makes that another file."""
        if label.startswith("./") and label[2:3].isalnum():
            label = label[2:]
        if "./" not in label and "//" not in label:
            return label
        short = Path(os.path.normpath(label)).as_posix()
        if label.startswith("{") and not short.startswith("{"):
            return label
        is_same = self.path(short).resolve() == self.path(label).resolve()
        return short if is_same else label


# MERGED: What `{torch}` stands for. torch is found and read, and never imported.
# As torch.utils.cpp_extension gives them to nvcc.
_DEFINES = (
    "__CUDA_NO_HALF_OPERATORS__",
    "__CUDA_NO_HALF_CONVERSIONS__",
    "__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "__CUDA_NO_HALF2_OPERATORS__",
    "TORCH_API_INCLUDE_EXTENSION_H",
    "TORCH_EXTENSION_NAME=cudagen_extension",
)


class TorchHeaders(NamedTuple):
    folder: Path
    includes: tuple[str, ...]  # labels, to search after the user's
    defines: tuple[str, ...]
    std: str


def find_torch(includes: Sequence[str]) -> TorchHeaders | None:
    """None unless one of these labels asks for it."""
    if not any(label.startswith(TORCH) for label in includes):
        return None
    import sysconfig

    spec = PathFinder.find_spec("torch")
    if not (spec and spec.origin):
        raise UsageError(
            f"`include` has {TORCH}, but torch is not installed for {sys.executable}. "
            "Install it there; a build for the CPU will do"
        )
    package = Path(spec.origin).resolve().parent
    # conda keeps them in its own `include`, above lib/python3.x/site-packages.
    folders = (home / "include" for home in (package, *package.parents[3:4]))
    folder = next((each for each in folders if (each / "c10").is_dir()), None)
    if not folder:
        raise UsageError(
            f"`include` has {TORCH}, but the torch in {package} has no headers. "
            "Install torch from its wheel"
        )
    defines = list(_DEFINES)
    if not (folder / "c10/cuda/impl/cuda_cmake_macros.h").exists():  # A CPU build
        defines.append("C10_CUDA_NO_CMAKE_CONFIGURE_FILE")
    further = f"{TORCH}/torch/csrc/api/include", sysconfig.get_path("include")
    return TorchHeaders(folder, further, tuple(defines), _standard(package))


def _standard(package: Path) -> str:
    """The one that its builder names most often; its examples name others."""
    builder = package / "utils/cpp_extension.py"
    text = builder.read_text("utf-8") if builder.exists() else ""
    named = Counter[str](re.findall(r"-std=(c\+\+\d\d)", text))
    return max(named, key=named.__getitem__, default="c++17")
