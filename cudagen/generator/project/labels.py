"""Labels: machine-independent names for files.

Manifests, the cache and generated code refer to files by label, so that they stay valid
in another checkout. A label takes one of these forms:

- `nn/ops.cu` is relative to the source root.
- `{cuda}/include/cuda.h` starts with a *marker*, which stands for a folder on this
  machine. `{cuda}` is the toolkit, `{torch}` is torch's headers, and `{include1}` is
  the first include folder outside the project.
- `/usr/include/stdio.h` is absolute. System headers have such labels, and so do the
  user's headers that are reached by an absolute path and are not part of the project.
"""

import os
import re
import sys
import sysconfig
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from importlib.machinery import PathFinder
from os.path import normcase
from pathlib import Path
from typing import NamedTuple

from ..report import SOURCE_ROOT, UsageError, shown
from ..system.files import IS_WINDOWS, as_stored, shortened
from .packages import Package
from .settings import Folder

CUDA, TORCH = "{cuda}", "{torch}"
# Users may write these markers in `include`. Only a compile needs to resolve them.
INSTALLED = CUDA, TORCH

# The macros that torch.utils.cpp_extension defines for nvcc.
_TORCH_DEFINES = (
    "__CUDA_NO_HALF_OPERATORS__",
    "__CUDA_NO_HALF_CONVERSIONS__",
    "__CUDA_NO_BFLOAT16_CONVERSIONS__",
    "__CUDA_NO_HALF2_OPERATORS__",
    "TORCH_API_INCLUDE_EXTENSION_H",
    "TORCH_EXTENSION_NAME=cudagen_extension",
)


def is_tracked(label: str) -> bool:
    """Return whether a file belongs to the user, so that the manifest records it."""
    is_absolute = os.path.isabs(label)  # noqa: PTH117 (a Path is slow)
    return not (is_absolute or label.startswith(INSTALLED))


def _is_on_another_drive(path: Path, root: Path) -> bool:
    return bool(root.drive) and normcase(path.drive) != normcase(root.drive)


def _is_local(folder: Path) -> bool:
    """Return whether a folder is hidden, or is a Python or conda environment."""
    marks = folder / "pyvenv.cfg", folder / "conda-meta"
    return folder.name.startswith(".") or any(map(os.path.exists, marks))


class Labels(NamedTuple):
    """Converts between labels and this machine's paths, for one module."""

    root: Path
    includes: tuple[str, ...]  # the include folders' labels, in search order
    marked: Mapping[str, str]  # the folder that each marker stands for
    project: Path | None = None  # as in `Package.project_folder`

    @classmethod
    def of(cls, package: Package, folders: Iterable[Folder]) -> "Labels":
        """Label the include folders. Each that is outside the project gets a marker."""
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
            if (written.anchor and is_outside) or _is_on_another_drive(path, root):
                includes.append(f"{{include{len(marked) + 1}}}")
                marked[includes[-1]] = path.as_posix()
            else:
                relative = os.path.relpath(base.resolve() / written, root)
                includes.append(Path(relative).as_posix())
        return cls(root, tuple(includes), marked, package.project_folder)

    def with_toolkit(self, folders: Mapping[str, str]) -> "Labels":
        """Return these labels with more markers, as a compiler supplies them."""
        return self._replace(marked={**self.marked, **folders})

    def argument(self, label: str) -> str:
        """Return the path to give a compiler that runs in the source root."""
        if label.startswith("{"):
            for marker in sorted(self.marked, key=len, reverse=True):
                if label == marker or label.startswith(f"{marker}/"):
                    return self.marked[marker] + label[len(marker) :]
        return label

    def path(self, label: str) -> Path:
        """Return the absolute path of a label on this machine."""
        return self.root / self.argument(label)

    def root_prefix(self) -> str:
        """Return the prefix that turns a relative label into an absolute path."""
        # If the root is `/`, use `/./`, since a bare slash would match every path.
        return f"{self.root.as_posix().rstrip('/') or '/.'}/"

    def prefixes(self) -> list[tuple[str, str]]:
        """Return each path prefix and its replacement in a label, longest first."""
        pairs = [(f"{folder}/", f"{marker}/") for marker, folder in self.marked.items()]
        pairs.append((self.root_prefix(), ""))
        if IS_WINDOWS:  # A compiler may have been given the short spelling.
            pairs = list(dict(pairs + [(shortened(p), m) for p, m in pairs]).items())
        return sorted(pairs, key=lambda pair: -len(pair[0]))

    def expanded(self, diagnostic: str) -> str:
        """Replace the markers in a diagnostic with this machine's paths."""
        text = diagnostic.replace(SOURCE_ROOT, f"{shown(self.root)}/")
        for marker in sorted(self.marked, key=len, reverse=True):
            text = text.replace(f"{marker}/", f"{self.marked[marker]}/")
        return text

    def label(self, path: str) -> str:
        """Return the label of a path that a compiler reported."""
        path = path.replace(os.sep, "/")
        for prefix, marker in self.prefixes():
            if normcase(path[: len(prefix)]) == normcase(prefix):
                path = marker + path[len(prefix) :]
                break
        label = self.tidy(path)
        if IS_WINDOWS and is_tracked(label):  # On Windows, one file has many spellings.
            marker = label[: label.find("/") + 1] if label.startswith("{") else ""
            return marker + as_stored(self.path(marker), label[len(marker) :])
        return label

    def folder_label(self, path: str) -> str:
        """Return the label of a folder that a compiler searches."""
        return self.label(f"{path}/_").rpartition("/")[0] or "."

    def in_project(self, label: str) -> str:
        """Make an absolute label relative if it points into the project.

        A path in a hidden folder or a virtual environment stays absolute, since those
        are not cloned with the sources.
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
        """Remove `.` and `..` from a label, unless a symlink makes them matter."""
        if label.startswith("./") and label[2:3].isalnum():
            label = label[2:]
        if "./" not in label and "//" not in label:
            return label
        short = Path(os.path.normpath(label)).as_posix()
        if label.startswith("{") and not short.startswith("{"):
            return label
        is_same = self.path(short).resolve() == self.path(label).resolve()
        return short if is_same else label


class TorchHeaders(NamedTuple):
    """What `{torch}` in `include` adds to a compile."""

    folder: Path
    includes: tuple[str, ...]  # labels, to search after the user's
    defines: tuple[str, ...]
    std: str


def find_torch(includes: Sequence[str]) -> TorchHeaders | None:
    """Find torch's headers if `includes` asks for them, without importing torch.

    Raises:
        UsageError: torch is not installed, or has no headers.
    """
    if not any(label.startswith(TORCH) for label in includes):
        return None
    spec = PathFinder.find_spec("torch")
    if not (spec and spec.origin):
        raise UsageError(
            f"`include` has {TORCH}, but torch is not installed for {sys.executable}. "
            "Install it there; a build for the CPU will do"
        )
    package = Path(spec.origin).resolve().parent
    # conda keeps the headers in its own `include`, above lib/python3.x/site-packages.
    folders = (home / "include" for home in (package, *package.parents[3:4]))
    folder = next((each for each in folders if (each / "c10").is_dir()), None)
    if not folder:
        raise UsageError(
            f"`include` has {TORCH}, but the torch in {package} has no headers. "
            "Install torch from its wheel"
        )
    defines = list(_TORCH_DEFINES)
    # A CPU build of torch lacks this header.
    if not (folder / "c10/cuda/impl/cuda_cmake_macros.h").exists():
        defines.append("C10_CUDA_NO_CMAKE_CONFIGURE_FILE")
    further = f"{TORCH}/torch/csrc/api/include", sysconfig.get_path("include")
    return TorchHeaders(folder, further, tuple(defines), _torch_standard(package))


def _torch_standard(package: Path) -> str:
    """Return the C++ standard that torch's extension builder mentions most often."""
    builder = package / "utils/cpp_extension.py"
    text = builder.read_text("utf-8") if builder.exists() else ""
    named = Counter[str](re.findall(r"-std=(c\+\+\d\d)", text))
    return max(named, key=named.__getitem__, default="c++17")
