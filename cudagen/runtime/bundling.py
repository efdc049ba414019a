"""Lists, for PyInstaller and its like, the modules that no import statement names.

The runtime imports these by name, through a pickle or from C. A tool such as
PyInstaller bundles whatever an import statement names, even under TYPE_CHECKING, and
skips a module that is missing. So this file, which is never run, replaces a PyInstaller
hook, and works in a standalone package too.
"""

# ruff: noqa: F401, F811, I001

from typing import TYPE_CHECKING

if not TYPE_CHECKING:
    from . import calls, config, declare, errors, launch, profiling, signature, structs
    from .arrays import cupy, numba, torch
    from .native import _native
    from .frameworks.jax import calls
    from .frameworks.torch import calls, operators

    # What the driver's compiled bindings import, in one release or another.
    import cuda.bindings._bindings.cydriver
    import cuda.bindings._internal._fast_enum
    import cuda.bindings._internal.driver
    import cuda.bindings._internal.utils
    import cuda.bindings._lib.utils
    import cuda.bindings.cydriver
    import cuda.pathfinder
