"""`cudagen.emulate`, which runs kernels on the CPU."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module

from ..emulation import INSTALLED, Emulation
from ..schema.targets import Target


@contextmanager
def emulate(arch: str | int | None = None, allow: Iterable[str] = ()) -> Iterator[None]:
    """Run kernels on the CPU within a `with` block, and check every memory access.

    It runs a module's own PTX, and so needs no source, compiler or driver. In every
    Python thread, kernels then accept host arrays of NumPy, torch and JAX. A kernel
    whose arrays are on a real GPU still runs there. `CUDAGEN_EMULATE=1` turns emulation
    on for a whole process.

    A kernel that has a fault raises `KernelFault`. One that uses an instruction which
    the emulator lacks raises `NotImplementedError`.

    Args:
        arch: The GPU to emulate, such as `"90"`, which picks the PTX and the limits of
            a launch. The default is the lowest target that has the kernel.
        allow: `["race"]`, for kernels that race on purpose.

    Raises:
        ValueError: `arch` is not a target, or `allow` names another kind of fault.

    Example:
        ```python
        with cudagen.emulate():
            y = ops.scale(np.ones((8, 64), "float32"), np.ones(64, "float32"))
        ```
    """
    allowed = frozenset([allow] if isinstance(allow, str) else allow)
    if others := allowed - {"race"}:
        raise ValueError(
            f"cudagen.emulate can allow only 'race', and not {min(others)!r}: a kernel "
            "cannot go on after any other fault"
        )
    options = Emulation(None if arch is None else Target.parse(str(arch)), allowed)
    opened = import_module(INSTALLED).opened
    opened.append(options)
    try:
        _announce_change()
        yield
    finally:
        # `with` blocks in several threads may end in any order.
        del opened[next(i for i, each in enumerate(opened) if each is options)]
        _announce_change()


def _announce_change() -> None:
    """Notify every copy of the runtime, since each standalone package has its own."""
    for name, module in list(sys.modules.items()):
        if name.endswith("runtime.emulation"):
            for callback in list(getattr(module, "after_change", ())):
                callback()
