"""Arrays on a device, and reading those of the host."""

from contextlib import suppress
from math import prod
from typing import Any, NoReturn

from ...arrays import array as described
from ...arrays.array import HOST, READ_ONLY, is_view, records
from ...arrays.views import unwrapped
from ...errors import Refusal, describe
from .devices import can_bind, checked_device, default_device, device_of, enforce_limit
from .layouts import Dtype, Shape
from .libraries import np, wgpu
from .types import is_on_device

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
    display_name = "cudagen.wgpu.array"
    device = checked_device(display_name, device) or default_device()
    try:
        values = on_host(host)
    except Refusal as refusal:
        raise TypeError(
            f"{display_name} got {refusal.got}; {refusal.way_out}"
        ) from None
    enforce_limit(
        display_name, device, "max-buffer-size", "it has {} bytes", values.nbytes
    )
    return Array(upload(device, values), values.shape, values.dtype, device, False)


def describe_array(value: Any) -> described.Array | None:
    """Describe an argument for a buffer, or raise a Refusal.

    The result's `lease` is what a dispatch binds: a NumPy array, an `Array`, or a
    `GPUBuffer`. A host array counts as contiguous, since it is copied in anyway.
    """
    if value is None or type(value) is described.Array:
        return value
    own = unwrapped(value)
    if own is None:
        return None
    if isinstance(own, wgpu.GPUBuffer):
        found = described.Array(
            0, "uint8", (own.size,), device_of(own), True, None, None
        )
        found.lease = own
        return found
    own = own if is_on_device(own) else np.asarray(on_host(own))
    dtype = records(own.dtype.itemsize) if own.dtype.names else own.dtype.name
    found = described.Array(0, dtype, own.shape, None, True, None, None)
    found.lease, found.footprint = own, _footprint(own)
    found.record = own.dtype if own.dtype.names else None
    if is_on_device(own):
        found.device = own.device
    else:
        found.memory, found.locked = HOST, None if own.flags.writeable else READ_ONLY
    if is_view(type(value)) and value.raw:
        found.dtype = found.locked = None
    return found


def _footprint(own: Any) -> described.Array:
    """Describe where an array's elements are. A device array starts its buffer."""
    size, shape = own.dtype.itemsize, own.shape
    found = described.Array(0, records(size), shape, None, True, None, None)
    if is_on_device(own):
        found.space = own.__cudagen_buffer__
        return found
    found.address = own.ctypes.data
    if not own.flags.c_contiguous:
        # NumPy's strides need not be whole elements, so each element is an axis of bytes.
        found.dtype, found.shape, found.contiguous = "uint8", (*shape, size), False
        found.strides = (*own.strides, 1)
    return found


def new_array(shape: Shape, dtype: Dtype, device: Any) -> Any:
    """Return zeros on a device, or on the host if that is None."""
    if device is None:
        return np.zeros(shape, dtype)
    buffer = allocate(device, prod(shape) * dtype.itemsize)
    return Array(buffer, shape, dtype, device, is_lent=False)


def is_zero(value: float) -> bool:
    """Return whether all bits of a number are zero, as those of new memory are."""
    return repr(value) in ("0", "0.0")


def fill(own: Any, value: float, is_new: bool) -> None:
    """Set every element of a NumPy array or an `Array`, or raise a Refusal."""
    if is_new and is_zero(value):
        return
    if not is_on_device(own):
        own[...] = value
    elif all(own.shape):
        require_usable(own, _USE.COPY_DST)
        data = as_words(np.full(own.shape, value, own.dtype))
        own.device.queue.write_buffer(own.__cudagen_buffer__, 0, data)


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


def require_usable(array: Any, usage: int = _USE.COPY_SRC) -> None:
    """Raise a Refusal for a destroyed buffer, whose copy would end the process."""
    buffer, layout = array.__cudagen_buffer__, {"buffer": {"type": "storage"}}
    if array.__cudagen_lent__ and not (
        buffer.usage & usage and can_bind(array.device, buffer, layout)
    ):
        raise Refusal(
            ValueError,
            "an array that must be copied or filled, but its buffer is destroyed, or "
            "lacks the usage for that",
            "pass an array from cudagen.wgpu.array()",
        )


def copy_bytes(device: Any, source: Any, target: Any) -> None:
    """Copy as much of one buffer as another has room for, after the work so far."""
    encoder = device.create_command_encoder()
    encoder.copy_buffer_to_buffer(source, 0, target, 0, min(source.size, target.size))
    device.queue.submit([encoder.finish()])


def duplicate(array: Any) -> Array:
    """Return a copy of a device array, on the same device."""
    require_usable(array)
    device, source = array.device, array.__cudagen_buffer__
    copy_bytes(device, source, target := allocate(device, source.size))
    return Array(target, array.shape, array.dtype, device)


def download(device: Any, buffer: Any, shape: Shape, dtype: Dtype) -> Any:
    data = device.queue.read_buffer(buffer)
    return np.frombuffer(data, dtype, prod(shape)).reshape(shape)
