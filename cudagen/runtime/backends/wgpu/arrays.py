"""Arrays that stay on a wgpu device, and the copies between it and the host."""

from contextlib import suppress
from math import prod
from typing import Any, NoReturn

from ...arrays import array as described
from ...arrays.array import HOST, READ_ONLY, is_view, records
from ...arrays.views import unwrapped
from ...errors import Refusal, describe
from .devices import can_bind, checked_device, default_device, device_of, enforce_limit
from .layouts import Dtype, HostArray, Shape
from .libraries import np, wgpu
from .types import is_on_device

_USE = wgpu.BufferUsage
_ANY_USE = _USE.STORAGE | _USE.UNIFORM | _USE.COPY_SRC | _USE.COPY_DST


class Array:
    """An array that stays on a wgpu device between calls of shaders.

    `cudagen.wgpu.array` makes one, and a function that is given one returns its outputs
    as such arrays too. The class has no arithmetic of its own.

    Example:
        ```python
        resident = cudagen.wgpu.array(matrix)
        scores = search.dot_rows(resident, query)
        print(scores.shape, scores.numpy())
        ```
    """

    # A standalone package has its own copy of this class. Each copy recognises and
    # reads the others' arrays by these names, so they are not private.
    __slots__ = ("__cudagen_buffer__", "__cudagen_key__", "__cudagen_lent__")

    def __init__(
        self,
        buffer: wgpu.GPUBuffer,
        shape: Shape,
        dtype: Dtype,
        device: wgpu.GPUDevice,
        is_lent: bool = True,
    ) -> None:
        self.__cudagen_buffer__, self.__cudagen_key__ = buffer, (shape, dtype, device)
        # True once the user has had the buffer, and so may have destroyed it.
        self.__cudagen_lent__ = is_lent

    @property
    def shape(self) -> Shape:
        """The length of each axis."""
        return self.__cudagen_key__[0]

    @property
    def dtype(self) -> Dtype:
        """The NumPy dtype of the elements."""
        return self.__cudagen_key__[1]

    @property
    def device(self) -> wgpu.GPUDevice:
        """The `wgpu.GPUDevice` that holds the array."""
        return self.__cudagen_key__[2]

    @property
    def buffer(self) -> wgpu.GPUBuffer:
        """The array's `wgpu.GPUBuffer`, whose size is rounded up to 4 bytes."""
        self.__cudagen_lent__ = True
        return self.__cudagen_buffer__

    def numpy(self) -> HostArray:
        """Copy the array to the host, once the work submitted so far is done.

        Returns:
            A NumPy array of the same shape and dtype.

        Example:
            ```python
            best = search.dot_rows(resident, query).numpy().argmax()
            ```
        """
        return download(self.device, self.__cudagen_buffer__, self.shape, self.dtype)

    def __array__(self, *args: object, **kwargs: object) -> NoReturn:
        """Raise, since NumPy would otherwise treat the array as a single object."""
        raise TypeError(f"{self} is on a device; call .numpy() for a copy")

    def __repr__(self) -> str:
        return f"<wgpu array of shape {self.shape}, {self.dtype}>"


def array(host: object, device: wgpu.GPUDevice | None = None) -> Array:
    """Copy a host array to a wgpu device.

    Args:
        host: A NumPy array, or any array or buffer whose memory NumPy can share.
        device: A `wgpu.GPUDevice`. The default is `default_device()`.

    Returns:
        The array on the device, with the same shape and dtype.

    Raises:
        TypeError: `host` is not an array of numbers or records on the host.
        ValueError: It is larger than the device's largest buffer.

    Example:
        ```python
        resident = cudagen.wgpu.array(np.ones((100, 8), "float32"))
        ```
    """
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
    """Describe the value passed for a shader's buffer, or raise a Refusal.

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
    """Describe where an array's elements are. A device array starts at offset 0."""
    size, shape = own.dtype.itemsize, own.shape
    found = described.Array(0, records(size), shape, None, True, None, None)
    if is_on_device(own):
        found.space = own.__cudagen_buffer__
        return found
    found.address = own.ctypes.data
    if not own.flags.c_contiguous:
        # NumPy's strides may split elements, so count in bytes, with one more axis.
        found.dtype, found.shape, found.contiguous = "uint8", (*shape, size), False
        found.strides = (*own.strides, 1)
    return found


def new_array(
    shape: Shape, dtype: Dtype, device: wgpu.GPUDevice | None
) -> Array | HostArray:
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


def assign(target: Any, source: Any) -> None:
    """Copy between arrays of one shape and dtype, on the host or on a device."""
    if is_on_device(source):
        require_usable(source)
    if not is_on_device(target):
        target[...] = source.numpy() if is_on_device(source) else source
        return
    require_usable(target, _USE.COPY_DST)
    buffer = target.__cudagen_buffer__
    if is_on_device(source) and source.device is target.device:
        if source.__cudagen_buffer__ is not buffer:
            copy_bytes(target.device, source.__cudagen_buffer__, buffer)
    elif all(target.shape):
        values = source.numpy() if is_on_device(source) else source
        target.device.queue.write_buffer(buffer, 0, as_words(values))


def on_host(value: Any) -> HostArray:
    """Return a NumPy array that shares a value's memory, or raise a Refusal."""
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
        raise Refusal(TypeError, "a masked array", "pass its data and mask separately")
    return found


def allocate(device: wgpu.GPUDevice, size: int) -> wgpu.GPUBuffer:
    """Return a buffer of zeros. WebGPU binds only whole words, and at least one."""
    return device.create_buffer(size=size + -size % 4 or 4, usage=_ANY_USE)


def as_words(values: HostArray) -> HostArray:
    """Return an array's bytes in C order, padded to a whole number of words."""
    data = np.ascontiguousarray(values).reshape(-1).view(np.uint8)
    return np.pad(data, (0, -data.size % 4)) if data.size % 4 else data


def upload(device: wgpu.GPUDevice, values: HostArray) -> wgpu.GPUBuffer:
    """Return a new buffer that holds a NumPy array's bytes."""
    if not values.nbytes:
        return allocate(device, 0)
    return device.create_buffer_with_data(data=as_words(values), usage=_ANY_USE)


def require_usable(array: Array, usage: int = _USE.COPY_SRC) -> None:
    """Raise a Refusal for a destroyed buffer, as copying one would end the process."""
    buffer, layout = array.__cudagen_buffer__, {"buffer": {"type": "storage"}}
    if array.__cudagen_lent__ and not (
        buffer.usage & usage and can_bind(array.device, buffer, layout)
    ):
        raise Refusal(
            ValueError,
            "an array that must be copied or filled, but its buffer is destroyed, or "
            "lacks the usage COPY_SRC or COPY_DST",
            "pass an array from cudagen.wgpu.array()",
        )


def copy_bytes(
    device: wgpu.GPUDevice, source: wgpu.GPUBuffer, target: wgpu.GPUBuffer
) -> None:
    """Copy as many bytes as fit from one buffer to another, after the queued work."""
    encoder = device.create_command_encoder()
    encoder.copy_buffer_to_buffer(source, 0, target, 0, min(source.size, target.size))
    device.queue.submit([encoder.finish()])


def duplicate(array: Array) -> Array:
    """Return a copy of a device array, on the same device."""
    require_usable(array)
    device, source = array.device, array.__cudagen_buffer__
    copy_bytes(device, source, target := allocate(device, source.size))
    return Array(target, array.shape, array.dtype, device)


def download(
    device: wgpu.GPUDevice, buffer: wgpu.GPUBuffer, shape: Shape, dtype: Dtype
) -> HostArray:
    """Wait for the device, and return a buffer's contents as a NumPy array."""
    data = device.queue.read_buffer(buffer)
    return np.frombuffer(data, dtype, prod(shape)).reshape(shape)
