"""What `{torch}` stands for. torch is found and read, and never imported."""

import re
import sys
from collections import Counter
from collections.abc import Sequence
from importlib.machinery import PathFinder
from pathlib import Path
from typing import NamedTuple

from ..reporting.errors import UsageError
from .labels import TORCH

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
