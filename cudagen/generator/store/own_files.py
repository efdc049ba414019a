"""cudagen's own code and templates, which shape the output too."""

import os
from functools import cache
from itertools import chain
from pathlib import Path

from ..project.fingerprints import digest, read_bytes

_PACKAGE = Path(__file__).parents[2]
RUNTIME = _PACKAGE / "runtime"
# What the generator imports of it, but for `cuda`, which only tells of the GPUs.
_BORROWED = (
    *("errors.py", "frozen.py", "schema", "arrays", "types", "contracts"),
    "backends/wgpu/types.py",
)


def template_folder() -> Path:
    """Inside the package once installed; beside it in a checkout."""
    installed = _PACKAGE / "templates"
    return installed if installed.is_dir() else _PACKAGE.parent / "templates"


@cache
def generator_digest() -> str:
    borrowed = (RUNTIME / name for name in _BORROWED)
    return code_digest(_PACKAGE / "generator", template_folder(), *borrowed)


def code_digest(*paths: Path) -> str:
    """Of files, and of the code in folders."""
    contents = [read_bytes(str(path)) for path in paths if path.suffix == ".py"]
    for parent, below, names in chain.from_iterable(map(os.walk, paths)):
        below[:] = sorted(set(below) - {"__pycache__"})
        for name in sorted(name for name in names if name.endswith((".py", ".jinja"))):
            contents.append(read_bytes(f"{parent}/{name}"))
    return digest(b"\0".join(contents))
