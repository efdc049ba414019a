"""The wgpu back end. It picks a dispatch's device, and allocates and copies arrays."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from ...arrays.array import Array, is_view
from ...config import Config
from ...errors import Refusal
from ...schema.description import KernelInfo
from ...schema.images import Image
from ...types.numbers import plain_number
from ...types.signature import Args, Arguments, Signature
from ..protocol import Backend, Device, NewArray
from .arrays import assign, describe_array, duplicate, fill, new_array
from .bindings import Bindings
from .devices import default_device
from .layouts import dtype_of_new, fit
from .libraries import wgpu
from .pipelines import Shader
from .types import Buffer, Signs, is_buffer, is_on_device


class WgpuDevice(Device):
    """A `wgpu.GPUDevice`, as the dispatcher sees it."""

    def __init__(self, device: wgpu.GPUDevice) -> None:
        self.id = self._device = device
        most = device.limits["max-compute-workgroups-per-dimension"]
        self.max_grid = most, most, most
        self.max_shared = device.limits["max-compute-workgroup-storage-size"]

    @property
    def name(self) -> str:
        return str(self._device.adapter.info["device"])

    def load(self, images: Sequence[Image], display_name: str) -> Shader:
        return Shader(str(images[0].content), self._device)


_device_of = cache(WgpuDevice)


class WgpuBackend(Backend):
    """Runs shaders. Each dispatch copies its host arrays to the device and back."""

    def read(self, value: object) -> Array | None:
        if is_buffer(value):
            cure = "pass cudagen.wgpu.array(...), or dispatch it as entry[groups](...)"
            raise Refusal(TypeError, "a GPUBuffer, which has no shape", cure)
        return describe_array(value) if _is_array(value) else None

    def reach(self, array: Array) -> None:
        """Accept any host array, since a dispatch uploads it."""

    def place(self, arrays: Sequence[Array], config: Config) -> Device:
        named = config.device, *(array.device for array in arrays)
        return _device_of(next(filter(None, named), None) or default_device())

    def require_one_device(self, arguments: Arguments, config: Config) -> None:
        holders = {config.device: "the dispatch"} if config.device else {}
        for field, value in zip(
            arguments.signature.fields, arguments.given, strict=True
        ):
            inside: list[Array] = []
            field.ctype.convert(value, inside)
            for device in filter(None, (array.device for array in inside)):
                holders.setdefault(device, field.name)
        if len(holders) > 1:
            one, other, *_ = holders.values()
            raise ValueError(
                f"{arguments.signature.display_name}: {one} and {other} are on"
                " different devices; make them on one, as with"
                " cudagen.wgpu.array(host, device)"
            )

    def allocate(
        self,
        wanted: NewArray,
        inputs: Mapping[str, Array],
        outputs: Mapping[str, Array],
    ) -> Array:
        """Make an array on the device if the call has one there, else on the host."""
        buffer, shape = wanted.pointer, wanted.shape
        dtype = dtype_of_new(buffer, wanted.dtype, wanted.keyword)
        devices = (array.device for array in (*inputs.values(), *outputs.values()))
        device = next(filter(None, devices), None)
        if isinstance(buffer, Buffer) and not wanted.is_output:
            with suppress(Refusal):  # The dispatch will say what is wrong.
                if fit(buffer, shape, dtype, Signs.EITHER).layout:
                    # Keep it on the host, where padding is added during the upload.
                    device = None
        return _described(new_array(shape, dtype, device))

    def copy(self, array: Array) -> Array:
        own = array.lease
        made = _described(duplicate(own) if is_on_device(own) else own.copy())
        made.dtype = array.dtype  # A raw view has none.
        return made

    def assign(self, target: Array, source: Array) -> None:
        assign(target.lease, source.lease)

    def fill(self, array: Array, value: float) -> None:
        fill(array.lease, value, array.is_new)

    def check_without_device(
        self, info: KernelInfo, signature: Signature, config: Config, args: Args
    ) -> None:
        signature.check(args)
        Bindings(info, signature, args)


WGPU = WgpuBackend()


def _described(own: Any) -> Array:
    array = describe_array(own)
    assert array
    return array.of(own)


def _is_array(value: Any) -> bool:
    if is_on_device(value) or is_view(type(value)) or hasattr(value, "__dlpack__"):
        return True
    try:
        memoryview(value)
    except (TypeError, ValueError, BufferError):
        return False
    return plain_number(value) is None and type(value).__module__ != "numpy"
