"""The two ways for XLA to start a launch: the C extension, or a callback to Python."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from functools import cache, partial
from importlib import import_module
from typing import Any

from ...arrays.dlpack import read_dlpack
from ...common.errors import CudaError
from ...cuda import driver
from ...cuda.fast import native
from .. import NAMESPACE
from .packing import PackedLaunch

jax: Any = import_module("jax")

_DRIVER_CALLS = "LaunchKernelEx StreamGetCtx CtxPushCurrent CtxPopCurrent GetErrorName"


def devices(title: str) -> list[int]:
    """Return the ordinals of this process's GPUs, the default one first."""
    try:
        found = [each.local_hardware_id for each in jax.local_devices(backend="cuda")]
    except RuntimeError as error:
        raise CudaError(
            f"{title}: JAX has no NVIDIA GPU. Check nvidia-smi, and install JAX for "
            'CUDA, as with pip install "jax[cuda13]"'
        ) from error
    default = getattr(jax.config.jax_default_device, "local_hardware_id", None)
    return sorted(found, key=lambda ordinal: ordinal != default)


def load(launch: PackedLaunch) -> None:
    """Load the kernel on every GPU that XLA may run it on."""
    first, *others = devices(launch.prototype.signature.title)
    _load(launch, first)
    for ordinal in others:
        with suppress(CudaError, ValueError):  # Another kind of GPU may never run it.
            _load(launch, ordinal)


def call(launch: PackedLaunch, *operands: Any) -> Sequence[Any]:
    """Trace the custom call that a launch is lowered to."""
    types = [jax.ShapeDtypeStruct(*each) for each in launch.results]
    token = [jax.typeof(operands[-1])] if launch.is_ordered else []
    options = {
        "has_side_effect": launch.has_effect,
        "input_output_aliases": launch.aliases,
    }
    if native.extension and not launch.maps and (name := handler_name()):
        target = jax.ffi.ffi_call(name, [*types, *token], **options)
        return list(target(*operands, launch=bytes(launch), title=repr(launch)))
    buffer_callback = import_module("jax.experimental.buffer_callback").buffer_callback
    start = partial(start_in_python, launch)
    if not token:
        return list(buffer_callback(start, types, **options)(*operands))
    # `buffer_callback` makes only arrays, but its primitive can also make a token.
    target = buffer_callback(start, [*types, jax.ShapeDtypeStruct((), bool)], **options)
    (equation,) = jax.make_jaxpr(target)(*operands).eqns
    results = *equation.params["result_avals"][:-1], *token
    params = {**equation.params, "result_avals": results}
    return list(equation.primitive.bind(*operands, **params))


def _load(launch: PackedLaunch, ordinal: int) -> None:
    loaded: Any = launch.prototype.load(ordinal)
    loaded.check(launch.config)
    if native.extension:
        _offer(launch.kernel(), loaded)


@cache
def _offer(kernel: int, loaded: Any) -> None:
    calls = tuple(driver.address_of(f"cu{name}") for name in _DRIVER_CALLS.split())
    context, handle = loaded.device.context, int(loaded.handle)
    native.extension.offer_to_xla(kernel, context, handle, calls)


@cache
def handler_name() -> str | None:
    """Return the name of the extension's handler, or None if XLA refuses it.

    XLA checks the handler's version of the FFI at once, as its back end has started.
    """
    name = f"{NAMESPACE}_launch"
    try:
        for platform in "CUDA", "cpu":  # The latter only says what is wrong.
            jax.ffi.register_ffi_target(name, native.extension.xla_handler, platform)
    except RuntimeError:
        return None
    return name


def start_in_python(
    launch: PackedLaunch, context: Any, results: Any, *operands: Any
) -> None:
    """Launch from XLA's callback, as `xla.h` does from its handler."""
    buffers, data = [*operands, *results], bytearray(launch.data)
    for offset, index in launch.patches:
        address = read_dlpack(buffers[index], read_only=False).address
        if address % launch.alignment:
            raise ValueError(
                f"{launch.prototype.signature.title}: an array is less aligned than "
                "its contract requires; pass a copy"
            )
        struct.pack_into("<Q", data, offset, address)
    config = launch.config._replace(stream=context.stream)
    ordinal = launch.prototype.build.back_end.place((), config)
    for offset, pointer, mapped in launch.maps:
        encoded = mapped.encoded(*struct.unpack_from("<Q", data, pointer), ordinal)
        data[offset : offset + len(encoded)] = encoded
    values = list(launch.prototype.signature.layout.unpack(data))
    launch.prototype.load(ordinal).submit(config, values, [], None)
