"""The installed cudagen's emulator, which a standalone package does not carry."""

from importlib import import_module
from typing import TYPE_CHECKING

from ...errors import CudaError

_INTERFACE = 1  # `cudagen.emulator.INTERFACE`, as this back end was written for it

if TYPE_CHECKING:
    from .... import emulator as emulator
    from ...errors import KernelFault as KernelFault
else:
    try:
        emulator = import_module("cudagen.emulator")
    except ImportError as error:
        raise CudaError(
            "emulating a kernel needs NumPy and cudagen itself, which a standalone "
            "package does not carry; install both"
        ) from error
    if emulator.INTERFACE != _INTERFACE:
        raise CudaError(
            "this standalone package cannot use the emulator of the installed cudagen, "
            "which is of another release; regenerate the package"
        )
    # Users catch the installed class, and not a standalone package's copy of it.
    KernelFault = import_module("cudagen").KernelFault
