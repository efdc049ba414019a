"""The two ways for XLA to start a launch: the C extension, or a callback to Python.

The extension's handler runs without the GIL, and can join XLA's command buffers. The
callback serves if there is no extension, if XLA refuses its version of the FFI, or if a
tensor map must be encoded. An emulated launch brings a callback of its own.
"""

import struct
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from hashlib import sha256
from importlib import import_module
from typing import Any, NamedTuple

from ... import emulation, native
from ...arrays.protocols import read_dlpack
from ...arrays.tiling import Tiling
from ...backends.cuda import driver
from ...backends.cuda.backend import device as cuda_device
from ...backends.protocol import encode_tensor_map
from ...config import Config
from ...errors import CudaError
from ...modules.build import Overload
from ...types.signature import Arguments
from .. import NAMESPACE
from . import JaxArray, jax
from .relay import Relay

_DRIVER_CALLS = "LaunchKernelEx StreamGetCtx CtxPushCurrent CtxPopCurrent GetErrorName"

ArrayType = tuple[tuple[int, ...], object]  # a shape and a dtype


class PointerPatch(NamedTuple):
    """Which pointer among the packed arguments gets a buffer's address added to it."""

    offset: int
    buffer: int


class MapPatch(NamedTuple):
    """Where a tensor map goes, where its array's address is, and how to encode it."""

    offset: int
    pointer_offset: int
    tiling: Tiling


@dataclass(frozen=True, eq=False)  # JAX hashes the parameters of a primitive.
class PackedLaunch:
    """A launch that lacks only the addresses of its buffers.

    Buffers are numbered in one sequence: XLA's operands first, and then its results. If
    `is_ordered`, the last operand and the last result are tokens that keep the order.
    """

    module: str  # Two modules with the same code still have separate variables.
    overload: Overload
    config: Config
    alignment: int  # what the contract assumed of every buffer's address
    data: bytes  # the kernel's arguments, as if every buffer began at address 0
    patches: Sequence[PointerPatch]
    maps: Sequence[MapPatch]
    results: Sequence[ArrayType]
    aliases: dict[int, int]  # maps an operand to the result that reuses its buffer
    is_ordered: bool  # It uses a device variable that can change, so order matters.
    emulated: Callable[..., None] | None = None  # the callback that runs it on the CPU
    relay: Relay | None = None  # forwards its callback, if XLA's partitioner traced it

    def __repr__(self) -> str:
        return self.display_name  # A jaxpr shows this.

    @property
    def display_name(self) -> str:
        return self.overload.signature.display_name

    @property
    def has_effect(self) -> bool:
        """Whether the launch must run even if nothing uses its results."""
        return self.is_ordered or not self.results

    def kernel_id(self) -> int:
        """Return an id that is the same in every process, as JAX's disk cache needs."""
        name = f"{self.module}.{self.overload.info.symbol}"
        digest = sha256(self.overload.build.digest + name.encode())
        return int.from_bytes(digest.digest()[:8], "little")

    def __bytes__(self) -> bytes:
        """Encode the launch for the handler in `xla.h`."""
        config, info = self.config, self.overload.info
        numbers = [
            *config.grid,
            *config.block,
            config.shared or 0,
            *(config.cluster or (0, 0, 0)),
            info.needs.grid_sync,
            self.alignment,
            len(info.params),
            len(self.patches),
            *(offset for _, _, offset in info.params),
            *(number for patch in self.patches for number in patch),
        ]
        return struct.pack(f"<Q{len(numbers)}I", self.kernel_id(), *numbers) + self.data


def pointer_at(data: bytes | bytearray, offset: int) -> int:
    """Read a pointer from packed arguments."""
    return int.from_bytes(data[offset : offset + 8], "little")


def is_emulated() -> bool:
    """Return whether a call that is traced now will run in the emulator."""
    if not emulation.current():
        return False
    default = jax.config.jax_default_device or jax.default_backend()
    return bool(getattr(default, "platform", default) == "cpu")


def devices(display_name: str) -> list[int]:
    """Return the ordinals of this process's GPUs, the default one first."""
    try:
        found = [each.local_hardware_id for each in jax.local_devices(backend="cuda")]
    except RuntimeError as error:
        raise CudaError(
            f"{display_name}: JAX has no NVIDIA GPU. Check nvidia-smi, and install JAX"
            ' for CUDA, as with pip install "jax[cuda13]". To run on the CPU instead,'
            " use `with cudagen.emulate():`"
        ) from error
    default = getattr(jax.config.jax_default_device, "local_hardware_id", None)
    return sorted(found, key=lambda ordinal: ordinal != default)


def load(launch: PackedLaunch) -> None:
    """Load the kernel on every GPU that XLA may run it on."""
    first, *others = devices(launch.display_name)
    _load(launch, first)
    for ordinal in others:
        # Another model of GPU may fail to load it, which is harmless unless XLA runs it
        # there.
        with suppress(CudaError, ValueError):
            _load(launch, ordinal)


def call(launch: PackedLaunch, *operands: JaxArray) -> Sequence[JaxArray]:
    """Trace the custom call that a launch is lowered to."""
    types = [jax.ShapeDtypeStruct(*each) for each in launch.results]
    token = [jax.typeof(operands[-1])] if launch.is_ordered else []
    options = {
        "has_side_effect": launch.has_effect,
        "input_output_aliases": launch.aliases,
    }
    needs_python = launch.maps or launch.emulated
    if native.extension and not needs_python and (name := handler_name()):
        target = jax.ffi.ffi_call(name, [*types, *token], **options)
        return list(target(*operands, launch=bytes(launch), title=launch.display_name))
    buffer_callback = import_module("jax.experimental.buffer_callback").buffer_callback
    start = launch.emulated or partial(start_in_python, launch)
    if launch.relay:
        options["input_output_aliases"] = {i + 1: r for i, r in launch.aliases.items()}
        target = buffer_callback(partial(_without_tag, start), types, **options)
        return list(target(launch.relay.tag(), *operands))
    if not token:
        return list(buffer_callback(start, types, **options)(*operands))
    # `buffer_callback` can return only arrays, but its primitive can return a token. So
    # trace it with a placeholder, and bind its primitive again with a token in that
    # place.
    target = buffer_callback(start, [*types, jax.ShapeDtypeStruct((), bool)], **options)
    (equation,) = jax.make_jaxpr(target)(*operands).eqns
    results = *equation.params["result_avals"][:-1], *token
    params = {**equation.params, "result_avals": results}
    return list(equation.primitive.bind(*operands, **params))


def _without_tag(
    start: Callable[..., None],
    context: object,
    results: object,
    _: object,
    *operands: object,
) -> None:
    start(context, results, *operands)


def _load(launch: PackedLaunch, ordinal: int) -> None:
    loaded: Any = launch.overload.load(cuda_device(ordinal))
    loaded.check(launch.config)
    if native.extension:
        _offer_to_handler(launch.kernel_id(), loaded)


@cache
def _offer_to_handler(kernel_id: int, loaded: Any) -> None:
    """Register a kernel's handles for one context with the extension, under its id."""
    calls = tuple(driver.address_of(f"cu{name}") for name in _DRIVER_CALLS.split())
    context, handle = loaded.device.context, int(loaded.handle)
    native.extension.offer_to_xla(kernel_id, context, handle, calls)


@cache
def handler_name() -> str | None:
    """Register the extension's handler, and return its name, or None if XLA refuses.

    XLA has already started by now, so it checks the handler's version of the FFI at
    once.
    """
    name = f"{NAMESPACE}_launch"
    try:
        for platform in "CUDA", "cpu":  # On the CPU, it only reports an error.
            jax.ffi.register_ffi_target(name, native.extension.xla_handler, platform)
    except RuntimeError:
        return None
    return name


def start_in_python(
    launch: PackedLaunch, context: Any, results: Sequence[object], *operands: object
) -> None:
    """Launch from XLA's callback, as `xla.h` does from its handler."""
    buffers, data = [*operands, *results], bytearray(launch.data)
    for offset, index in launch.patches:
        address = read_dlpack(buffers[index], read_only=False).address
        if address % launch.alignment:
            raise ValueError(
                f"{launch.display_name}: an array is less aligned"
                " than its contract requires; pass a copy"
            )
        struct.pack_into("<Q", data, offset, address + pointer_at(data, offset))
    config = launch.config._replace(stream=context.stream)
    device = launch.overload.build.backend.place((), config)
    for offset, pointer_offset, tiling in launch.maps:
        encoded = encode_tensor_map(device, tiling, pointer_at(data, pointer_offset))
        data[offset : offset + len(encoded)] = encoded
    signature = launch.overload.signature
    arguments = Arguments(signature, (), list(signature.layout.unpack(data)), [])
    launch.overload.load(device).prepare(config, arguments).start(None)
