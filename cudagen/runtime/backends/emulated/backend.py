"""The emulated back end. It takes host arrays, and leaves GPU arrays to CUDA."""

import copy
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from ...arrays.array import HOST, Array
from ...arrays.dtypes import is_real
from ...config import Config
from ...emulation import Emulation
from ...errors import CudaError, Refusal
from ...schema.description import KernelInfo
from ...types.signature import Args, Arguments, Signature
from ..cuda.backend import CUDA
from ..protocol import Backend, Device, NewArray
from . import arrays as host
from .device import device_for


class EmulatedBackend(Backend):
    """Stands in for CUDA's back end while `cudagen.emulate` is on."""

    def __init__(self, options: Emulation) -> None:
        self._device = device_for(options.arch)

    def read(self, value: Any) -> Array | None:
        array = CUDA.read(value)
        return array and host.adopt(array)

    def reach(self, array: Array) -> None:
        """Let a host array stand for a device array."""
        host.adopt(array)

    def place(self, arrays: Sequence[Array], config: Config) -> Device:
        if on_gpu := _on_gpu(arrays):
            return CUDA.place(on_gpu, config)
        if not arrays and (config.device, config.stream) != (None, None):
            with suppress(CudaError):  # Use the GPU that was named, if it exists.
                return CUDA.place(arrays, config)
        return self._device

    def require_one_device(self, arguments: Arguments, config: Config) -> None:
        if not _on_gpu(arguments.arrays):
            return
        for array in arguments.arrays:
            if array.memory is HOST and not _is_pinned(array):
                raise TypeError(
                    f"{arguments.signature.display_name}: {arguments.holder_of(array)}"
                    " is in host memory, but other arrays are on a GPU; move them all"
                    " to the GPU, or all to the host to emulate the kernel"
                )
        CUDA.require_one_device(
            arguments._replace(arrays=_on_gpu(arguments.arrays)), config
        )

    def allocate(
        self,
        wanted: NewArray,
        inputs: Mapping[str, Array],
        outputs: Mapping[str, Array],
    ) -> Array:
        every = [*inputs.values(), *outputs.values()]
        if _on_gpu(every):
            return CUDA.allocate(wanted, inputs, outputs)
        if not (inputs if wanted.is_output else every):  # CUDA's back end raises too.
            cure = f"{wanted.keyword}=" if wanted.is_output else "one"
            raise TypeError(f"no input is an array; pass {cure}")
        return host.allocate(every, wanted.shape, wanted.dtype)

    def copy(self, array: Array) -> Array:
        return host.contiguous_copy(array) if array.memory is HOST else CUDA.copy(array)

    def assign(self, target: Array, source: Array) -> None:
        if _on_gpu([target, source]):
            CUDA.assign(target, source)
        else:
            plain = host.contiguous_copy(source) if source.negated else source
            host.memory_of(target)[...] = host.memory_of(plain)

    def fill(self, array: Array, value: float) -> None:
        if array.memory is HOST:
            host.fill(array, value)
        else:
            CUDA.fill(array, value)

    def values_of(self, arrays: Mapping[str, Array]) -> dict[str, Any] | None:
        if _on_gpu(arrays.values()):
            return None
        return {n: host.values_of(a) for n, a in arrays.items() if is_real(a.dtype)}

    def check_without_device(
        self, info: KernelInfo, signature: Signature, config: Config, args: Args
    ) -> None:
        CUDA.check_without_device(info, signature, config, args)


backend_for = cache(EmulatedBackend)


def _on_gpu(arrays: Iterable[Array]) -> list[Array]:
    """Return the arrays on a GPU. A traced array counts if its device is a number."""
    return [
        array
        for array in arrays
        if array.memory is not HOST
        and (type(array.device) is int or not array.is_abstract)
    ]


def _is_pinned(array: Array) -> bool:
    """Return whether a GPU can use a host array at the array's own address."""
    real = copy.copy(array.footprint or array)
    with suppress(Refusal):
        CUDA.reach(real)
        return real.address == array.address
    return False
