"""Whether kernels are being emulated, and with which options.

This is the only part of emulation that a program imports before turning it on.
"""

import os
import sys
from collections.abc import Callable
from typing import NamedTuple

from .schema.targets import Target

INSTALLED = "cudagen.runtime.emulation"  # this module, outside any standalone package


class Emulation(NamedTuple):
    """The options of `cudagen.emulate`."""

    arch: Target | None = None
    allow: frozenset[str] = frozenset()  # the kinds of fault to let pass


opened: list[Emulation] = []  # one for each `with emulate()`, the innermost last
# Callbacks that drop whatever was cached under the previous options.
after_change: list[Callable[[], None]] = []


def current() -> Emulation | None:
    """Return the options in force, for all threads, or None if not emulating."""
    # A standalone package has its own copy of this module, but follows the installed
    # one.
    blocks: list[Emulation] = getattr(sys.modules.get(INSTALLED), "opened", [])
    if innermost := blocks[-1:]:
        return innermost[0]
    value = os.environ.get("CUDAGEN_EMULATE", "")
    if value in ("", "0"):
        return None
    try:
        return Emulation(None if value == "1" else Target.parse(value))
    except ValueError:
        raise ValueError(
            f"CUDAGEN_EMULATE is {value!r}; set it to 1, to 0, or to a target such"
            " as 90"
        ) from None
