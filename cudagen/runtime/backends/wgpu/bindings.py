"""Checks what each parameter of a shader gets, and works out how to bind it."""

from math import prod
from typing import Any, NamedTuple

from ...arrays.array import READ_ONLY, Array
from ...errors import Refusal, describe, refusals_of
from ...schema.description import IMMEDIATE, KernelInfo, read_entry
from ...types.base import Field
from ...types.signature import Args, Signature
from .arrays import describe_array, is_zero
from .devices import layout_for
from .layouts import Dtype, Fit, Shape, dtype_of_new, fit, has_tail, open_length
from .libraries import np, wgpu
from .types import Buffer, Handle, is_buffer, is_on_device

Layout = tuple[Shape, Dtype]  # of an array

_HANDLES = {
    "sampler": (wgpu.GPUSampler,),
    "texture": (wgpu.GPUTextureView, wgpu.GPUTexture),
    "storage_texture": (wgpu.GPUTextureView, wgpu.GPUTexture),
}
_BYTE = np.dtype("uint8")


class Staged(NamedTuple):
    """A host array, for which each dispatch makes a buffer."""

    plain: Layout  # as the caller has it
    packed: Layout  # as the shader has it
    size: int  # in bytes
    goes_in: bool = False  # It is copied in. Otherwise the buffer starts as zeros.
    is_written: bool = False
    comes_back: bool = False  # It is copied out afterwards.


class Bindings:
    """The arguments of one dispatch, by the index of their parameters.

    The constructor raises for a wrong argument, and needs no device.
    """

    def __init__(self, info: KernelInfo, signature: Signature, args: Args) -> None:
        self._display_name = signature.display_name
        self.resources = read_entry(info.shader).resources
        self.fields, values = _by_parameter(signature, args)
        self.objects: list[Any] = [None] * len(values)  # what each parameter binds
        self.sizes = [0] * len(values)  # the size of each parameter's buffer, in bytes
        # Each parameter is in one of these four:
        self.values: list[int] = []  # It takes bytes from the packed arguments.
        self.staged: dict[int, Staged] = {}  # It takes a host array, or None.
        self.resident: list[int] = []  # It takes a device array.
        self.direct: list[int] = []  # It takes one of wgpu's own objects.
        self.has_new_arrays = False
        # The binding layout of each texture or sampler that needs a special one.
        self.layouts: dict[int, Any] = {}
        # How many items at the end of each runtime-sized array are only padding.
        self.excess: dict[int, int] = {}
        # Buffers too small for WebGPU to bind, as when a struct lacks its end padding.
        self.cramped: list[int] = []
        for index, (name, ctype, _) in enumerate(self.fields):
            with refusals_of(self._display_name, name, ctype.name):
                self._add(index, values[index])

    def _add(self, index: int, value: object) -> None:
        ctype = self.fields[index].ctype
        if isinstance(ctype, Handle):
            self._add_handle(index, value)
        elif not isinstance(ctype, Buffer):
            if is_on_device(value):
                self._add_whole(index, value, ctype.size)
            else:
                self.values.append(index)
                self.sizes[index] = ctype.size
        elif not (array := describe_array(value)):
            self._add_absent(index, ctype)
        elif is_buffer(array.lease):
            self._add_whole(index, array.lease, ctype.least)
        else:
            self._add_array(index, ctype, array)

    def _add_absent(self, index: int, buffer: Buffer) -> None:
        """Bind a buffer that is all padding, as WebGPU has no null or empty buffer."""
        layout = (buffer.least,), _BYTE
        self.staged[index] = Staged(layout, layout, buffer.least)
        self._set_size(index, buffer, buffer.least, 0)

    def _set_size(self, index: int, buffer: Buffer, size: int, length: int) -> None:
        """Note a buffer's size, and how many items it has beyond the true `length`."""
        self.sizes[index] = size
        if buffer.open_end:
            offset, stride = buffer.open_end
            if excess := (size + -size % 4 - offset) // stride - length:
                self.excess[index] = excess

    def _add_handle(self, index: int, value: object) -> None:
        declared = self.resources[index].layout
        wanted = _HANDLES.get(next(iter(declared), ""), ())
        if not isinstance(value, wanted):
            names = " or ".join(kind.__name__ for kind in wanted)
            cure = f"pass a {names}" if names else "wgpu for Python cannot bind that"
            raise Refusal(TypeError, describe(value), cure)
        self._place(index, value, self.direct)
        if (layout := layout_for(value, declared)) != declared:
            self.layouts[index] = layout

    def _add_whole(self, index: int, value: Any, least: int) -> None:
        """Take a `GPUBuffer` or a device array, and check only its size."""
        space = self.resources[index].space
        if space == IMMEDIATE:
            raise Refusal(TypeError, describe(value), "pass a value, not a buffer")
        if is_buffer(value):
            if not value.usage & getattr(wgpu.BufferUsage, space.upper()):
                got = f"a buffer without the usage {space.upper()}"
                raise Refusal(ValueError, got, "create it with that usage")
            if value.map_state != "unmapped":
                raise Refusal(ValueError, "a mapped buffer", "unmap it first")
            size = value.size
            self._place(index, value, self.direct)
        else:
            size = prod(value.shape) * value.dtype.itemsize
            self._place(index, value, self.resident)
        if size < least:
            raise Refusal(ValueError, f"{size} bytes", f"it needs at least {least}")
        self.sizes[index] = size

    def _add_array(self, index: int, buffer: Buffer, array: Array) -> None:
        own, dtype = array.lease, self._dtype_of(index, array)
        layout, is_raw = (tuple(array.shape), dtype), array.dtype is None
        if buffer.counts_structs and not (dtype.names or is_raw):
            raise Refusal(
                TypeError,
                f"{dtype} numbers, where {buffer.counts_structs} counts structs",
                "give it cudagen.wgpu.dtype(), or state its dtype in the contract",
            )
        size, packed = _fit(buffer, layout, is_raw, is_on_device(own))
        if buffer.is_written and array.locked:
            cure = "pass a writable array, or declare it var<storage, read>"
            raise Refusal(ValueError, READ_ONLY, cure)
        if not size:
            return self._add_absent(index, buffer)
        if is_on_device(own):
            self._place(index, own, self.resident)
            self.has_new_arrays |= array.is_new
        else:
            is_written = buffer.is_written and (own is None or own.flags.writeable)
            is_blank = array.is_new and (array.fill is None or is_zero(array.fill))
            self.objects[index] = own
            self.staged[index] = Staged(
                layout,
                packed or layout,
                size,
                goes_in=not is_blank,
                is_written=is_written,
                comes_back=is_written and not buffer.is_scratch,
            )
        if size + -size % 4 < buffer.least:
            self.cramped.append(index)
        length = open_length(buffer, _BYTE if is_raw else dtype, size)
        self._set_size(index, buffer, max(size, buffer.least), length)

    def _dtype_of(self, index: int, array: Array) -> Any:
        if array.lease is not None:
            return array.lease.dtype
        # An abstract array from `explain` has no memory.
        if array.record is not None:
            return array.record
        name, buffer, _ = self.fields[index]
        return dtype_of_new(buffer, array.dtype or "uint8", name)

    def _place(self, index: int, value: object, among: list[int]) -> None:
        self.objects[index] = value
        among.append(index)


def _by_parameter(signature: Signature, args: Args) -> tuple[list[Field], list[Any]]:
    """Return a field and a value for each of the shader's own parameters.

    A function fills a struct field by field. Such a parameter gets None here, and its
    bytes come from the packed arguments.
    """
    if signature.declared is signature.fields:
        return signature.fields, list(args)
    pairs = zip(signature.fields, args, strict=True)
    resources = (pair for pair in pairs if is_resource(pair[0]))
    found = [
        next(resources) if is_resource(f) else (f, None) for f in signature.declared
    ]
    return [field for field, _ in found], [value for _, value in found]


def is_resource(field: Field) -> bool:
    """Return whether a parameter takes an array, a texture or a sampler."""
    return isinstance(field.ctype, (Buffer, Handle))


def _fit(buffer: Buffer, layout: Layout, is_raw: bool, on_device: bool) -> Fit:
    """Work out how an array goes into a buffer. `raw` waives its dtype and count."""
    shape, dtype = layout
    if is_raw:
        found = Fit(prod(shape) * dtype.itemsize)
    else:
        found = fit(buffer, shape, dtype, buffer.signs)
    if found.layout and on_device:
        raise Refusal(
            ValueError,
            f"an array on the device, of shape {shape}, with no padding",
            "give each vec3 four lanes, as a contract's [n, lanes] allows, and "
            "give records the dtype from cudagen.wgpu.dtype()",
        )
    needed, is_exact = buffer.held.size, not (is_raw or has_tail(buffer.each))
    if (
        0 < found.size < buffer.stride
        or found.size < needed
        or (is_exact and found.size > needed > 0)
    ):
        got = f"an array of shape {shape}, which takes {found.size} bytes"
        least = "" if is_exact else "at least "
        raise Refusal(ValueError, got, f"it needs {least}{needed or buffer.stride}")
    if has_tail(buffer.each) and dtype.names and prod(shape) != 1:
        raise Refusal(ValueError, f"{prod(shape)} records", "pass one")
    return found
