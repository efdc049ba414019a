"""Runs a launch on JAX's CPU arrays, in the emulator, from a callback of XLA's."""

from collections.abc import Callable, Sequence
from typing import Any

from ...arrays.dtypes import is_real
from ...arrays.protocols import read_dlpack
from ...backends.emulated import arrays as host
from ...backends.emulated.engine import KernelFault, emulator
from ...backends.emulated.kernel import EmulatedLaunch, Pointed
from ...config import ANYWHERE
from ...contracts.assumptions import limits_of, require_within
from ...contracts.binding import Binding
from ...types.signature import Arguments
from . import jax
from .targets import PackedLaunch, pointer_at

# XLA passes on only the text of an error, so the latest fault is also stored here.
_faults: list[Exception] = []


def callback_for(launch: PackedLaunch, binding: Binding) -> Callable[..., None]:
    """Check a launch against the emulated GPU, and return what XLA calls to run it."""
    overload, signature = launch.overload, launch.overload.signature
    arguments = Arguments(signature, (), list(signature.layout.unpack(launch.data)), [])
    loaded = overload.load(overload.build.backend.place((), ANYWHERE))
    prepared = loaded.prepare(launch.config, arguments)
    assert isinstance(prepared, EmulatedLaunch)
    limits = limits_of(binding)
    dtypes = {
        name: str(a.dtype) for name, a in binding.arrays.items() if is_real(a.dtype)
    }

    def start(context: object, results: Sequence[object], *operands: object) -> None:
        pointed = _pointed(launch, operands, results)
        values = {
            each.name: each.array.view(host.numpy_dtype(dtypes[each.name]))
            for _, each, _ in pointed
            if limits and each.name in dtypes
        }
        try:
            require_within(launch.display_name, limits, values)
            prepared._replace(pointed=pointed).start(None)
        except (KernelFault, ValueError) as fault:
            _faults[:] = [fault]
            raise

    return start


def _pointed(
    launch: PackedLaunch, operands: Sequence[object], results: Sequence[object]
) -> list[Pointed]:
    """Describe XLA's buffers, and poison new ones. Only results may be written."""
    buffers, pointed = [*operands, *results], []
    for offset, index in launch.patches:
        array = host.adopt(read_dlpack(buffers[index], read_only=False))
        result = index - len(operands)
        if result >= 0 and result not in launch.aliases.values():
            host.poison(array)
        fields = launch.overload.signature.fields
        name = max(
            (f for f in fields if f.offset <= offset), key=lambda f: f.offset
        ).name
        argument = emulator.Argument(name, host.memory_of(array), result >= 0)
        pointed.append(Pointed(offset, argument, pointer_at(launch.data, offset)))
    return pointed


def call_eagerly(jitted: Callable[..., Any], arrays: Sequence[object]) -> Any:
    """Make a call on CPU arrays and wait, so that a fault raises `KernelFault`."""
    _faults.clear()
    try:
        with jax.default_device(jax.local_devices(backend="cpu")[0]):
            return jax.block_until_ready(jitted(*arrays))
    except (RuntimeError, ValueError):
        if not _faults:
            raise
    raise _faults.pop()
