"""Evaluates a call while JAX traces it, and packs its launch without the addresses."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from ...arrays.array import Array
from ...contracts.binding import Binding
from ..arguments import Leaves
from ..specialization import Specialization
from . import JaxArray, jax, primitive, sharding, targets
from .targets import ArrayType, MapPatch, PackedLaunch, PointerPatch

# XLA aligns the buffers that it allocates to this many bytes, so `aligned(x, n)`
# assumes that. If a contract relies on it, the launch refuses a buffer that is less
# aligned.
_ALIGNMENT = 128
_POINTER_SIZE = 8


def abstract(leaf: Any) -> Any:
    """Return a leaf as a contract reads it: an array as an `Array` with no memory."""
    if not isinstance(leaf, (jax.Array, jax.ShapeDtypeStruct)):
        return leaf
    array = Array.abstract(leaf.dtype.name, tuple(map(int, leaf.shape)))
    array.address = _ALIGNMENT
    return array.of(leaf)


def traced_leaves(spec: Specialization, leaves: Leaves) -> list[int]:
    """Return the indices of the leaves that are JAX arrays, without passed outputs."""
    return [leaf for leaf in spec.dtypes if isinstance(leaves[leaf], jax.Array)]


def evaluate_contract(spec: Specialization, leaves: Leaves) -> Binding:
    """Choose a member for JAX's default GPU, and work out its sizes and grid."""
    return _choose(spec, list(map(abstract, leaves)))


def _choose(spec: Specialization, abstract_leaves: Leaves) -> Binding:
    ordinal = None if targets.is_emulated() else targets.devices(spec.display_name)[0]
    for leaf in spec.dtypes:
        abstract_leaves[leaf].device = ordinal
    return spec.read(abstract_leaves, has_driver=True).choose(Binding)


def launch(spec: Specialization, leaves: Leaves) -> tuple[JaxArray, ...]:
    """Trace a call, and return its outputs followed by its saved scratch arrays.

    Every output and scratch array is a result of the custom call, so XLA allocates it.
    One that has a fill value is also an operand, which XLA aliases to that result.
    """
    abstract_leaves = list(map(abstract, leaves))
    binding = _choose(spec, abstract_leaves)
    arrays = binding.arrays | {
        name: Array.abstract(dtype, shape)
        for name, (shape, dtype) in binding.made.items()
    }
    scratch = [name for name in binding.made if name not in spec.outputs]
    names = [*spec.outputs, *scratch]  # the names of the custom call's results
    types = [_result_type(spec.display_name, name, arrays[name]) for name in names]
    fills = {
        names.index(name): jax.numpy.full(arrays[name].shape, value, arrays[name].dtype)
        for name, value in binding.fills.items()
    }
    traced = traced_leaves(spec, leaves)
    inputs = [leaves[leaf] for leaf in traced]

    if all(binding.config.grid):
        operands = [*inputs, *fills.values()]
        first_result = len(operands) + (1 if spec.is_ordered else 0)  # after the token
        buffers = {i: abstract_leaves[leaf] for i, leaf in enumerate(traced)}
        buffers |= {i: arrays[name] for i, name in enumerate(names, first_result)}
        data, patches = _pack_arguments(binding, arrays, buffers)
        packed = PackedLaunch(
            module=spec.function.module.name,
            overload=binding.member.flat,
            config=binding.config,
            alignment=max(binding.alignments.values(), default=1),
            data=data,
            patches=patches,
            maps=_map_patches(binding),
            results=types,
            aliases=dict(enumerate(fills, len(inputs))),
            is_ordered=spec.is_ordered,
        )
        results = primitive.bind(_loaded(packed, binding), operands)
    else:  # An empty grid launches nothing.
        zeros = (jax.numpy.zeros(shape, dtype) for shape, dtype in types)
        results = [fills.get(index, each) for index, each in enumerate(zeros)]
        results = sharding.conform(results, inputs, spec.is_ordered)
    by_name = dict(zip(names, results, strict=True))
    return tuple(by_name[name] for name in (*spec.outputs, *spec.saved_scratch))


def _loaded(packed: PackedLaunch, binding: Binding) -> PackedLaunch:
    """Load a launch's kernel wherever XLA may run it, and check the launch there."""
    if not targets.is_emulated():
        targets.load(packed)
        return packed
    from .emulated import callback_for  # Only the emulator needs its back end.

    return replace(packed, emulated=callback_for(packed, binding))


def _result_type(display_name: str, name: str, array: Array) -> ArrayType:
    dtype = jax.numpy.dtype(array.dtype)
    # XLA would allocate only 32 bits for each element.
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:
        raise TypeError(
            f"{display_name}: {name} is {dtype}, which JAX has only after "
            'jax.config.update("jax_enable_x64", True)'
        )
    return tuple(array.shape), dtype


def _pack_arguments(
    binding: Binding, arrays: dict[str, Array], buffers: Mapping[int, Array]
) -> tuple[bytes, list[PointerPatch]]:
    """Pack the kernel's arguments with null pointers, and find where each pointer goes.

    A pointer may lie anywhere within a struct. So the arguments are packed twice: once
    with null pointers, and once with a marker for each buffer. The bytes that differ
    are the pointers. A marker's lowest byte is `_ALIGNMENT`, so that it is aligned and
    differs from null at once. Its other bytes are the buffer's index.
    """
    signature, arguments = binding.member.flat.signature, binding.arguments(arrays)

    def pack(with_markers: bool) -> bytes:
        for index, array in buffers.items():
            array.address = index << 8 | _ALIGNMENT if with_markers else 0
        return signature.check(arguments).packed()

    marked, data = pack(with_markers=True), pack(with_markers=False)
    patches, offset = [], 0
    while offset < len(data):
        if marked[offset] == data[offset]:
            offset += 1
            continue
        marker = int.from_bytes(marked[offset : offset + _POINTER_SIZE], "little")
        patches.append(PointerPatch(offset, buffer=marker >> 8))
        offset += _POINTER_SIZE
    return data, patches


def _map_patches(binding: Binding) -> list[MapPatch]:
    fields = binding.member.flat.signature.fields
    # A tensor map's array may have the same name as a parameter. The array's field
    # comes later, and so wins.
    offsets = {field.name: field.offset for field in fields}
    return [
        MapPatch(fields[position].offset, offsets[mapped.array], mapped.tiling)
        for position, mapped in binding.maps.items()
    ]
