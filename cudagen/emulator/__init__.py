"""Runs PTX on the CPU, with NumPy, and checks every access.

PTX, a launch and buffers go in; results or a `Fault` come out. It imports nothing else
of cudagen.

    module = Module(ptx)
    buffers, (pointer,) = lay_out([Argument("y", y, is_writable=True)])
    launch = Launch(grid=(4, 1, 1), block=(256, 1, 1))
    module.kernel("fill").run(launch, struct.pack("<Q", pointer), buffers)

To follow a launch through it:

1. `parser.py` reads the one kernel that is asked for.
2. `operation.py` turns each instruction into a function, using the table that
   `instructions/` fills. `flow.py` arranges those functions in basic blocks.
3. `module.py` cuts the grid into *waves*: groups of blocks, with a few thousand threads
   in all, that run together.
4. `scheduler.py` runs a wave. Each thread is one lane of NumPy's arrays (`threads.py`).
5. `memory.py` checks and makes each access, and `races.py` compares it with earlier
   ones.
"""

from .buffers import FIRST_HELD, Argument, Buffer, lay_out, view_of
from .coverage import coverage_of, is_order_dependent, untried_constants
from .faults import Culprit, Fault, PtxError, Site, UnsupportedError
from .module import MOST_RESIDENT_LANES, Kernel, Module, Options, Trace, Variables
from .threads import MULTIPROCESSORS, Launch

# Standalone packages use this emulator. Raise the number if a change would break them.
INTERFACE = 1

__all__ = [
    "FIRST_HELD",
    "MOST_RESIDENT_LANES",
    "MULTIPROCESSORS",
    "Argument",
    "Buffer",
    "Culprit",
    "Fault",
    "Kernel",
    "Launch",
    "Module",
    "Options",
    "PtxError",
    "Site",
    "Trace",
    "UnsupportedError",
    "Variables",
    "coverage_of",
    "is_order_dependent",
    "lay_out",
    "untried_constants",
    "view_of",
]
