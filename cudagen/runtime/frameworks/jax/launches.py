"""Works out a call while JAX traces it, as a launch that lacks only addresses."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

from ...arrays.array import Array
from ...contracts.binding import Binding
from ..form import Form
from . import primitive, sharding, targets
from .targets import PackedLaunch

jax: Any = import_module("jax")

_ALIGNMENT = 128  # of XLA's own buffers. The launch refuses others that matter.


def abstract(leaf: Any) -> Any:
    if not isinstance(leaf, (jax.Array, jax.ShapeDtypeStruct)):
        return leaf
    array = Array.abstract(leaf.dtype.name, tuple(map(int, leaf.shape)))
    array.address = _ALIGNMENT
    return array.of(leaf)


def bind(form: Form, leaves: Sequence[Any]) -> Binding:
    return _bound(form, list(map(abstract, leaves)))


def _bound(form: Form, read: Sequence[Any]) -> Binding:
    ordinal = targets.devices(form.display_name)[0]
    for index in form.dtypes:
        read[index].device = ordinal
    return form.request(read, has_driver=True).choose(Binding)


def launch(form: Form, leaves: Sequence[Any]) -> tuple[Any, ...]:
    """Trace a call. Return all outputs, and then the scratch arrays that are kept."""
    read = list(map(abstract, leaves))
    binding = _bound(form, read)
    arrays = binding.arrays | {
        name: Array.abstract(dtype, shape)
        for name, (shape, dtype) in binding.made.items()
    }
    names = [*form.outputs, *(n for n in binding.made if n not in form.outputs)]
    types = [_type_of(form.display_name, name, arrays[name]) for name in names]
    fills = {
        names.index(name): jax.numpy.full(arrays[name].shape, value, arrays[name].dtype)
        for name, value in binding.fills.items()
    }
    places = [i for i in form.dtypes if isinstance(leaves[i], jax.Array)]
    inputs, ordered = [leaves[i] for i in places], form.is_ordered
    if all(binding.config.grid):
        operands = [*inputs, *fills.values()]
        first_result = len(operands) + ordered  # A token follows the operands.
        buffers = {i: read[place] for i, place in enumerate(places)}
        buffers |= {i: arrays[name] for i, name in enumerate(names, first_result)}
        aliases = dict(enumerate(fills, len(places)))
        packed = PackedLaunch(
            module=form.function.module.name,
            overload=binding.member.flat,
            config=binding.config,
            alignment=max(binding.alignments.values(), default=1),
            **_arguments(binding, arrays, buffers),
            results=types,
            aliases=aliases,
            is_ordered=ordered,
        )
        targets.load(packed)
        results = primitive.bind(packed, operands)
    else:
        zeros = (jax.numpy.zeros(*each) for each in types)
        results = [fills.get(index, each) for index, each in enumerate(zeros)]
        results = sharding.conform(results, inputs, ordered)
    return tuple(results[names.index(name)] for name in (*form.outputs, *form.kept))


def _type_of(display_name: str, name: str, array: Array) -> tuple[tuple[int, ...], Any]:
    dtype = jax.numpy.dtype(array.dtype)
    if jax.dtypes.canonicalize_dtype(dtype) != dtype:  # It would be half the size.
        raise TypeError(
            f"{display_name}: {name} is {dtype}, which JAX has only after "
            'jax.config.update("jax_enable_x64", True)'
        )
    return tuple(array.shape), dtype


def _arguments(
    binding: Binding, arrays: dict[str, Array], buffers: dict[int, Array]
) -> dict[str, Any]:
    """Return the `data`, `patches` and `maps` of a `PackedLaunch`.

    Pointers may lie within structs, so they are found as the bytes that vary.
    """
    overload, arguments = binding.member.flat, binding.arguments(arrays)

    def pack(marked: bool) -> bytes:
        for index, array in buffers.items():
            array.address = (index << 8 | _ALIGNMENT) * marked
        return overload.signature.check(arguments).packed()

    marked, data, patches = pack(True), pack(False), list[tuple[int, int]]()
    for offset in range(len(data)):
        is_within = patches and offset < patches[-1][0] + 8
        if marked[offset] != data[offset] and not is_within:
            index = int.from_bytes(marked[offset + 1 : offset + 8], "little")
            patches.append((offset, index))
    fields = overload.signature.fields
    last = {name: offset for name, _, offset in fields}  # Those behind maps come last.
    maps = [(fields[i].offset, last[m.array], m) for i, m in binding.maps.items()]
    return {"data": data, "patches": patches, "maps": maps}
