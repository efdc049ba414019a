"""torch itself, for the files beside this one, once its release is known to suit."""

import re
from importlib import import_module
from typing import Any

OLDEST = 2, 8


def require_supported(version: str) -> None:
    """Raise if this release of torch lacks what gradients and tracing are built on."""
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < OLDEST:
        raise ImportError(
            f"cudagen needs torch {OLDEST[0]}.{OLDEST[1]} or later for gradients, "
            f"torch.compile and torch_op, but this is torch {version}; upgrade torch"
        )


torch: Any = import_module("torch")
require_supported(torch.__version__)
