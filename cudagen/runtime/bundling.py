"""Names what is imported by a string, by a pickle or from C. It is never run.

PyInstaller and its like bundle what import statements name, even under TYPE_CHECKING,
and pass over a module that is missing. So this needs no hook, which a standalone
package could not bring.
"""

# ruff: noqa: F401, F811, I001

from typing import TYPE_CHECKING

if not TYPE_CHECKING:
    from . import config, declare, errors, launch, profiling, signature, structs
    from .arrays import cupy, numba, torch
    from .native import _native
    from .frameworks.jax import calling
    from .frameworks.torch import calling, operators

    # What the driver's compiled bindings import, in one release or another.
    import cuda.bindings._bindings.cydriver
    import cuda.bindings._internal._fast_enum
    import cuda.bindings._internal.driver
    import cuda.bindings._internal.utils
    import cuda.bindings._lib.utils
    import cuda.bindings.cydriver
    import cuda.pathfinder
