import numpy as np

from .... import emulator
from ...errors import KernelFault

__all__ = ["KernelFault", "emulator", "np"]
