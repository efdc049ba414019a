"""Imports NumPy and the installed cudagen's emulator, or says why it cannot.

A standalone package carries neither. They are imported by name, since an import
statement would make PyInstaller bundle them with every program. Type checkers read
`engine.pyi`.
"""

import sys
from importlib import import_module

from ...errors import CudaError

_INTERFACE = 1  # the `cudagen.emulator.INTERFACE` that this back end expects

try:
    emulator = import_module("cudagen.emulator")
except ImportError as error:
    if getattr(sys, "frozen", False):
        raise CudaError(
            "this frozen program does not carry the emulator; add "
            "`import cudagen.emulator` to it, and freeze it again"
        ) from error
    raise CudaError(
        "emulating a kernel needs NumPy and cudagen itself, which a standalone "
        "package does not carry; install both"
    ) from error
if emulator.INTERFACE != _INTERFACE:
    raise CudaError(
        "this standalone package cannot use the emulator of the installed cudagen, "
        "which is of another release; regenerate the package"
    )

np = import_module("numpy")
# Users catch the installed class, and not a standalone package's copy of it.
KernelFault = import_module("cudagen").KernelFault
