"""Arrays on a device, and reading those of the host."""

from contextlib import suppress
from math import prod
from typing import Any, NoReturn

from ..common.errors import Refusal, describe
from .devices import can_bind, checked_device, default_device, enforce_limit
from .layouts import Dtype, Shape
from .libraries import np, wgpu

_USE = wgpu.BufferUsage
_ANY_USE = _USE.STORAGE | _USE.UNIFORM | _USE.COPY_SRC | _USE.COPY_DST


class Array:
    """An array on a wgpu device. `cudagen.wgpu.array` makes one."""

    __slots__ = (
        "__cudagen_buffer__",
        "__cudagen_key__",
        "__cudagen_lent__",
    )

    def __init__(
        self, buffer: Any, shape: Shape, dtype: Dtype, device: Any, is_lent: bool = True
    ) -> None:
        self.__cudagen_buffer__, self.__cudagen_key__ = buffer, (shape, dtype, device)
        self.__cudagen_lent__ = is_lent  # If so, its buffer may have been destroyed.

    @property
    def shape(self) -> Shape:
        return self.__cudagen_key__[0]

    @property
    def dtype(self) -> Dtype:
        return self.__cudagen_key__[1]

    @property
    def device(self) -> Any:
        return self.__cudagen_key__[2]

    @property
    def buffer(self) -> Any:
        """Its `wgpu.GPUBuffer`, whose size is rounded up to a multiple of 4."""
        self.__cudagen_lent__ = True
        return self.__cudagen_buffer__

    def numpy(self) -> Any:
        """A copy on the host, once the work submitted so far is done."""
        return download(self.device, self.__cudagen_buffer__, self.shape, self.dtype)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        """Or NumPy would take it for one object, and compute with that."""
        raise TypeError(f"{self} is on a device; call .numpy() for a copy")

    def __repr__(self) -> str:
        return f"<wgpu array of shape {self.shape}, {self.dtype}>"


def array(host: object, device: Any = None) -> Array:
    """A copy of a host array, on a `wgpu.GPUDevice` or the default one."""
    title = "cudagen.wgpu.array"
    device = checked_device(title, device) or default_device()
    try:
        values = on_host(host)
    except Refusal as refusal:
        raise TypeError(f"{title} got {refusal.got}; {refusal.way_out}") from None
    enforce_limit(title, device, "max-buffer-size", "it has {} bytes", values.nbytes)
    return Array(upload(device, values), values.shape, values.dtype, device, False)


def on_host(value: Any) -> Any:
    """A NumPy array that shares its memory. Raises a Refusal."""
    found = None
    if isinstance(value, np.ndarray):
        found = value
    elif hasattr(value, "__dlpack__"):
        try:
            found = np.from_dlpack(value)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            got = f"{describe(value)} that NumPy cannot share ({error})"
            raise Refusal(TypeError, got, "pass an array on the host") from None
    elif not isinstance(value, np.generic):
        with suppress(TypeError, ValueError):
            found = np.asarray(memoryview(value))
    if found is None or found.dtype.hasobject or found.dtype.kind in "SU":
        raise Refusal(TypeError, describe(value), "pass an array of numbers")
    if hasattr(found, "mask"):
        raise Refusal(TypeError, "a masked array", "pass its data and mask apart")
    return found


def allocate(device: Any, size: int) -> Any:
    """Zeroed. WebGPU binds only whole words, and at least one."""
    return device.create_buffer(size=size + -size % 4 or 4, usage=_ANY_USE)


def as_words(values: Any) -> Any:
    data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    return np.pad(data, (0, -data.size % 4)) if data.size % 4 else data


def upload(device: Any, values: Any) -> Any:
    if not values.nbytes:
        return allocate(device, 0)
    return device.create_buffer_with_data(data=as_words(values), usage=_ANY_USE)


def require_copyable(title: str, name: str, array: Any) -> None:
    """Raise ValueError for a destroyed buffer, whose copy would end the process."""
    buffer, layout = array.__cudagen_buffer__, {"buffer": {"type": "storage"}}
    if array.__cudagen_lent__ and not (
        buffer.usage & _USE.COPY_SRC and can_bind(array.device, buffer, layout)
    ):
        raise ValueError(
            f"{title}: {name} must be copied, but its buffer is destroyed, or lacks "
            "the usage STORAGE or COPY_SRC; pass an array from cudagen.wgpu.array()"
        )


def copy_bytes(device: Any, source: Any, target: Any) -> None:
    """Copy as much of one buffer as another has room for, after the work so far."""
    encoder = device.create_command_encoder()
    encoder.copy_buffer_to_buffer(source, 0, target, 0, min(source.size, target.size))
    device.queue.submit([encoder.finish()])


def duplicate(array: Any) -> Array:
    """Return a copy of a device array, on the same device."""
    device, source = array.device, array.__cudagen_buffer__
    copy_bytes(device, source, target := allocate(device, source.size))
    return Array(target, array.shape, array.dtype, device)


def download(device: Any, buffer: Any, shape: Shape, dtype: Dtype) -> Any:
    data = device.queue.read_buffer(buffer)
    return np.frombuffer(data, dtype, prod(shape)).reshape(shape)
