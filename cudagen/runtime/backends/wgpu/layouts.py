"""Turns a shader's types into NumPy dtypes, and checks and pads arrays to match."""

from collections.abc import Iterator
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from ...errors import Refusal, with_article
from ...types.aggregates import StructType
from ...types.base import CType
from .libraries import np
from .types import Buffer, Signs, Strided

Shape = tuple[int, ...]
Dtype = np.dtype[Any]
HostArray = np.ndarray[Any, Dtype]


def dtype(struct: type[Any], length: int = 1) -> Dtype:
    """Return the NumPy dtype of a shader's struct, with the shader's own padding.

    An array of structs needs this dtype if it is to stay on the device.

    Args:
        struct: The struct's class, from the shader's module.
        length: The length of its last field, if that is an `array<T>` with no length.

    Returns:
        A structured dtype with the struct's fields, at their offsets.

    Raises:
        TypeError: `struct` is not the class of a struct.

    Example:
        ```python
        bodies = np.zeros(1000, cudagen.wgpu.dtype(nbody.Body))
        ```
    """
    if not (isinstance(struct, type) and hasattr(struct, "__cudagen_class__")):
        raise TypeError(f"dtype takes the class of a struct but got {struct!r}")
    types = struct.__cudagen_module__.build().types
    return padded(types.of_class(struct.__cudagen_class__[1]), length)


@lru_cache(256)
def padded(ctype: CType, length: int = 1) -> Dtype:
    """Return a type's dtype. In an array or matrix, each `vec3` gets a fourth lane."""
    if isinstance(ctype, StructType):
        names, types, offsets = zip(*ctype.fields, strict=True)
        formats = [padded(each, length) for each in types]
        size = max(ctype.size, offsets[-1] + formats[-1].itemsize)
        layout = {"names": names, "formats": formats, "offsets": offsets}
        return np.dtype(layout | {"itemsize": size})  # type: ignore[call-overload, no-any-return]
    if isinstance(ctype, Strided):
        each = padded(ctype.element)
        shape = each.shape if each.itemsize == ctype.stride else (4,)
        return np.dtype((each.base, (ctype.count or length, *shape)))
    return np.dtype(ctype.dtype)


class Fit(NamedTuple):
    """How an array goes into a buffer."""

    size: int  # in bytes
    # The layout to pad the array to, or None if it fits as it is.
    layout: tuple[Shape, Dtype] | None = None


@lru_cache(256)
def fit(buffer: Buffer, shape: Shape, given: Dtype, signs: Signs) -> Fit:
    """Work out how an array fits a buffer's items, or raise a Refusal.

    The caller checks how many items there are.
    """
    each, layout = padded(buffer.each), None
    if given.names and each.base.names:
        wanted = padded(buffer.each, _tail_length(buffer.each, given)).base
        is_alike = _match(given, wanted, buffer.each, "", signs)
        layout = None if is_alike else (shape, wanted)
    else:
        _require_numbers(given, each, signs)
        # The lanes of a vector, or the columns and rows of a matrix.
        axes = getattr(buffer.each, "shape", ())
        has_gaps = prod(axes) * each.base.itemsize < buffer.stride
        if axes and has_gaps and not each.base.names and shape[-1:] != (4,):
            if shape[-len(axes) :] != axes:
                way_out = f"its last axes must be {axes}, or padded from 3 to 4"
                raise Refusal(ValueError, f"an array of shape {shape}", way_out)
            layout = (*shape[:-1], 4), given
    final_shape, final = layout or (shape, given)
    size = prod(final_shape) * final.itemsize
    if size % buffer.stride and not has_tail(buffer.each):
        way_out = (
            f"each item takes {buffer.stride // given.itemsize}, so pass a multiple"
        )
        raise Refusal(ValueError, f"{prod(shape)} elements", way_out)
    return Fit(size, layout)


def dtype_of_new(buffer: CType | None, dtype: str, name: str) -> Dtype:
    """Return NumPy's dtype for an output or scratch array that fills a buffer."""
    if not isinstance(buffer, Buffer):
        return np.dtype(dtype)
    if has_tail(buffer.each):
        raise TypeError(
            f"cannot allocate {name}, as its last field has no fixed length; pass "
            f"{name}, made with cudagen.wgpu.dtype(its class, length)"
        )
    return padded(buffer.each).base if dtype.endswith("record") else np.dtype(dtype)


def has_tail(ctype: CType) -> bool:
    """Return whether a type is a struct that ends in an array with no length."""
    return isinstance(ctype, StructType) and not ctype.fields[-1].ctype.size


def open_length(buffer: Buffer, given: Dtype, size: int) -> int:
    """Return the length of a buffer's runtime-sized array in `size` bytes."""
    if given.names and has_tail(buffer.each):
        return _tail_length(buffer.each, given)
    offset, stride = buffer.open_end or (0, buffer.stride)
    return (size - offset) // stride


def _tail_length(ctype: CType, given: Dtype) -> int:
    shape = given[given.names[-1]].shape if given.names and has_tail(ctype) else ()
    return shape[0] if shape else 1


def _scalars(dtype: Dtype) -> set[str]:
    if not dtype.base.names:
        return {dtype.base.name}
    return {name for field in dtype.base.names for name in _scalars(dtype.base[field])}


def _require_numbers(given: Dtype, wanted: Dtype, signs: Signs) -> None:
    """Raise a Refusal unless plain numbers of `given` can fill all of `wanted`."""
    if not all(signs.admits(given, scalar) for scalar in _scalars(wanted)):
        cure = "give it the dtype of cudagen.wgpu.dtype()"
        if not wanted.base.names:
            cure = f"convert it to {wanted.base}"
        raise Refusal(
            TypeError,
            with_article(f"{given} array"),
            f"{cure}, or reinterpret it with cudagen.raw()",
        )


def _match(given: Dtype, wanted: Dtype, ctype: Any, path: str, signs: Signs) -> bool:
    """Return whether two dtypes share a layout, or refuse if their fields differ."""
    alike = given.itemsize == wanted.itemsize
    axes: Shape = getattr(ctype, "shape", ())
    tight = (*wanted.shape[:-1], axes[-1]) if axes[1:] else wanted.shape
    while isinstance(ctype, Strided):
        ctype = ctype.element
    got, own = given.base, wanted.base
    same_kind = got.names == own.names if own.names else signs.admits(got, own.name)
    if not same_kind or given.shape not in (wanted.shape, tight):
        whose = f" whose {path[1:]} is" if path else ""
        raise Refusal(
            TypeError,
            f"records{whose} {_shown(given)}",
            f"the shader has {_shown(wanted)}; see cudagen.wgpu.dtype()",
        )
    for name, field, _ in ctype.fields if own.names else ():
        alike &= _match(got[name], own[name], field, f"{path}.{name}", signs)
        alike &= _offset(got, name) == _offset(own, name)
    return alike


def _offset(dtype: Dtype, name: str) -> int:
    assert dtype.fields
    return dtype.fields[name][1]


def _shown(dtype: Dtype) -> str:
    names = dtype.base.names
    text = f"{{{', '.join(names)}}}" if names else str(dtype.base)
    return f"{text} of shape {dtype.shape}" if dtype.shape else text


def counterparts(
    plain: HostArray, packed: HostArray
) -> Iterator[tuple[HostArray, HostArray]]:
    """Yield pairs of views of the same numbers, in an array and in its padded copy."""
    for name in plain.dtype.names or ():
        yield from counterparts(plain[name], packed[name])
    if not plain.dtype.names:
        yield plain, packed if packed.shape == plain.shape else packed[..., :3]
