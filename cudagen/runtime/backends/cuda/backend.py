"""The CUDA back end, which picks a launch's GPU, and allocates and copies arrays."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from typing import Any

from ...arrays.array import DEVICE, HOST, Array, Library, is_view, not_on_gpu
from ...arrays.readers import is_array, read, readers
from ...arrays.views import unwrapped
from ...config import ANYWHERE, Config
from ...errors import CudaError, Refusal
from ...schema.description import KernelInfo
from ...schema.images import Image
from ...types.base import enforce
from ...types.pointer import Pointer
from ...types.signature import Args, Arguments, Signature
from ..limits import limits_on_any_gpu
from ..protocol import Backend, Device, NewArray
from . import device as gpus
from . import memory
from .device import Gpu
from .program import CudaProgram
from .tensor_maps import encoded


class CudaDevice(Device):
    """A GPU, as the dispatcher sees it."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu, self.id = gpu, gpu.ordinal
        self.max_grid, self.max_shared = gpu.max_grid, gpu.max_shared

    @property
    def name(self) -> str:
        return self.gpu.name

    def load(self, images: Sequence[Image], display_name: str) -> CudaProgram:
        return CudaProgram(images, self.gpu, display_name)

    def tensor_map_encoder(self, dtype: str) -> Callable[[int, Any], bytes]:
        return partial(encoded, self.gpu.ordinal, dtype)


_device_of = cache(CudaDevice)


def device(ordinal: int) -> CudaDevice:
    """Return the GPU of this number."""
    return _device_of(gpus.get(ordinal))


class CudaBackend(Backend):
    """Runs CUDA kernels on the arrays of any library.

    An array's own library allocates, copies and fills. The driver does so only for
    arrays whose library cudagen does not know.
    """

    def read(self, value: Any) -> Array | None:
        if type(value) is Array:  # A framework is tracing, and has described it.
            return value
        if is_view(type(value)) and not value.raw:  # The contract checks its strides.
            return self.read(value.array)
        return readers[type(value)](value) if is_array(value) else None

    def reach(self, array: Array) -> None:
        """Give a pinned host array its GPU address. Refuse any other host array."""
        with suppress(CudaError):  # With no driver, no memory is pinned.
            if (address := gpus.mapped_address(array.address)) is not None:
                array.address = address
                return
        raise not_on_gpu("host", _ways_out(array))

    def place(self, arrays: Sequence[Array], config: Config) -> Device:
        return device(gpus.ordinal_for(arrays, config))

    def require_one_device(self, arguments: Arguments, config: Config) -> None:
        for array in arguments.arrays:
            if array.device is None and array.address and array.memory is DEVICE:
                raise TypeError(
                    f"{arguments.signature.display_name}: {arguments.holder_of(array)}"
                    " got memory that CUDA does not know; pass an array that is on"
                    " the GPU"
                )
        arguments.require_one_device()

    def allocate(
        self,
        wanted: NewArray,
        inputs: Mapping[str, Array],
        outputs: Mapping[str, Array],
    ) -> Array:
        like = _owner(wanted, inputs, outputs)
        if like.library:
            source = unwrapped(like.source)
            return read(like.library.allocate(source, wanted.shape, wanted.dtype))
        return memory.allocate(_gpu_of(like), wanted.shape, wanted.dtype)

    def copy(self, array: Array) -> Array:
        whole = array.footprint or array
        if array.library and array.memory is not HOST:
            made = read(array.library.copy(unwrapped(array.source)))
        elif whole.contiguous and not whole.negated:
            made = memory.copy(_gpu_of(whole), whole)
        else:
            raise Refusal(
                ValueError,
                "not contiguous in C order, and only an array of torch, CuPy or Numba "
                "on a GPU can be copied",
                "pass a contiguous copy"
                + ", or call it within cudagen.emulate()" * (array.memory is HOST),
            )
        made.dtype = array.dtype  # A raw view has none.
        return made

    def assign(self, target: Array, source: Array) -> None:
        for array in target, source:
            if array.memory is HOST:
                self.reach(array)
        library, is_on_gpu = target.library, HOST not in (target.memory, source.memory)
        if library and library.assign and source.library is library and is_on_gpu:
            library.assign(unwrapped(target.source), unwrapped(source.source))
        elif not (target.footprint or target).contiguous:
            raise Refusal(ValueError, "not contiguous", "pass a contiguous array")
        else:
            is_plain = (source.footprint or source).contiguous and not source.negated
            memory.assign(
                _gpu_of(target), target, source if is_plain else self.copy(source)
            )

    def fill(self, array: Array, value: float) -> None:
        if array.library and array.library.fill and array.memory is not HOST:
            array.library.fill(unwrapped(array.source), value)
        else:
            memory.fill(_gpu_of(array), array, value)

    def check_without_device(
        self, info: KernelInfo, signature: Signature, config: Config, args: Args
    ) -> None:
        for (name, ctype, _), value in zip(signature.fields, args, strict=True):
            try:
                if not isinstance(ctype, Pointer):
                    ctype.convert(value, [])
                elif type(value) is Array:
                    enforce((c for c in ctype.checks if c.fact != "writable"), value)
            except Refusal as refusal:
                refusal.within(name, ctype.name)
                raise refusal.error(signature.display_name) from None
        if all(config.grid):
            limits_on_any_gpu(info.needs).admit(signature.display_name, config)


CUDA = CudaBackend()


def _ways_out(array: Array, can_pin: bool = True) -> str:
    """Say what to do with a host array that a kernel cannot reach."""
    move = (array.library or Library).way_to_gpu
    return (
        f"{move}, {'pin it, ' if can_pin else ''}or run the kernel on the CPU, in `with"
        " cudagen.emulate():`"
    )


def _gpu_of(array: Array) -> Gpu:
    return gpus.get(gpus.ordinal_for([array], ANYWHERE))


def _owner(
    wanted: NewArray, inputs: Mapping[str, Array], outputs: Mapping[str, Array]
) -> Array:
    """Pick the array whose library and device a new array uses, or raise TypeError."""
    every = {**inputs, **outputs}
    on_gpu = [array for array in inputs.values() if array.memory is not HOST]
    if wanted.is_output and on_gpu and on_gpu[0].library:
        return on_gpu[0]
    others = [array for array in every.values() if array.memory is not HOST]
    if others and not wanted.is_output:
        return next((array for array in others if array.library), others[0])
    for name, array in every.items():
        if array.memory is HOST and not on_gpu:
            raise TypeError(
                f"{name} is an array in host memory; {_ways_out(array, can_pin=False)}"
            )
    why = "no input is an array on a GPU"
    if on_gpu:
        kind = type(on_gpu[0].source).__name__
        why = f"it cannot allocate with the library of {kind}"
    cure = f"{wanted.keyword}=" if wanted.is_output else "one that is"
    raise TypeError(f"{why}; pass {cure}")
