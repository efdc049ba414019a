"""The two ways for XLA to start a launch: the C extension, or a callback to Python."""

import struct
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache, partial
from hashlib import sha256
from importlib import import_module
from typing import Any

from ... import native
from ...arrays.protocols import read_dlpack
from ...backends.cuda import driver
from ...backends.cuda.backend import device as cuda_device
from ...backends.protocol import encode_tensor_map
from ...config import Config
from ...errors import CudaError
from ...modules.build import Overload
from ...types.signature import Arguments
from .. import NAMESPACE

jax: Any = import_module("jax")

_DRIVER_CALLS = "LaunchKernelEx StreamGetCtx CtxPushCurrent CtxPopCurrent GetErrorName"


@dataclass(frozen=True, eq=False)  # JAX hashes the parameters of a primitive.
class PackedLaunch:
    """A launch that lacks only the addresses of its buffers.

    XLA's buffers are the operands and then the results. If the launch is ordered, each
    of the two lists ends with a token.
    """

    module: str  # Another with the same code has its own variables.
    overload: Overload
    config: Config
    alignment: int  # that the contract was told its arrays have
    patches: Sequence[tuple[int, int]]  # a pointer's offset, and its buffer's index
    data: bytes  # the arguments
    # A tensor map's offset, that of the pointer to its array, and the map.
    maps: Sequence[tuple[int, int, Any]]
    results: Sequence[tuple[tuple[int, ...], Any]]  # the shape and dtype of each
    aliases: dict[int, int]  # for an operand, the result that starts as its copy
    is_ordered: bool  # The kernel uses a variable that a kernel may write.

    def __repr__(self) -> str:
        return self.overload.signature.display_name

    @property
    def has_effect(self) -> bool:
        """Whether the launch must run though nothing uses its results."""
        return self.is_ordered or not self.results

    def kernel(self) -> int:
        """Return an id that is the same in every process, as JAX's disk cache needs."""
        name = f"{self.module}.{self.overload.info.symbol}"
        digest = sha256(self.overload.build.digest + name.encode())
        return int.from_bytes(digest.digest()[:8], "little")

    def __bytes__(self) -> bytes:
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
        return struct.pack(f"<Q{len(numbers)}I", self.kernel(), *numbers) + self.data


def devices(display_name: str) -> list[int]:
    """Return the ordinals of this process's GPUs, the default one first."""
    try:
        found = [each.local_hardware_id for each in jax.local_devices(backend="cuda")]
    except RuntimeError as error:
        raise CudaError(
            f"{display_name}: JAX has no NVIDIA GPU. Check nvidia-smi, and install JAX"
            ' for CUDA, as with pip install "jax[cuda13]"'
        ) from error
    default = getattr(jax.config.jax_default_device, "local_hardware_id", None)
    return sorted(found, key=lambda ordinal: ordinal != default)


def load(launch: PackedLaunch) -> None:
    """Load the kernel on every GPU that XLA may run it on."""
    first, *others = devices(launch.overload.signature.display_name)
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
    loaded: Any = launch.overload.load(cuda_device(ordinal))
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
                f"{launch.overload.signature.display_name}: an array is less aligned"
                " than its contract requires; pass a copy"
            )
        struct.pack_into("<Q", data, offset, address)
    config = launch.config._replace(stream=context.stream)
    device = launch.overload.build.backend.place((), config)
    for offset, pointer, mapped in launch.maps:
        (address,) = struct.unpack_from("<Q", data, pointer)
        encoded = encode_tensor_map(device, mapped.tiling, address)
        data[offset : offset + len(encoded)] = encoded
    signature = launch.overload.signature
    arguments = Arguments(signature, (), list(signature.layout.unpack(data)), [])
    launch.overload.load(device).prepare(config, arguments).start(None)
