"""Evaluates a call while JAX traces it, and packs its launch without the addresses."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from ...arrays.array import Array
from ...contracts.binding import Binding
from ...contracts.sizes import Sizes
from ...contracts.steps import Values, Walk
from ...dispatch.calls import Call
from ...dispatch.function import Function
from ...dispatch.rehearsal import in_full, rehearse
from ...schema.contracts import Step
from ..arguments import Leaves, flatten, unflatten
from ..specialization import Specialization, specialize
from . import JaxArray, jax, primitive, relay, sharding, targets
from .targets import ArrayType, MapPatch, PackedLaunch, PointerPatch, pointer_at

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


def evaluate_contract(spec: Specialization, leaves: Leaves) -> Sizes:
    """Choose a member for JAX's default GPU, and work out its sizes."""
    return in_full(read(spec, list(map(abstract, leaves))), ())


def read(spec: Specialization, abstract_leaves: Leaves) -> Call:
    """Read a call whose arrays are abstract, as if they were on JAX's default GPU."""
    return spec.read(placed(spec, abstract_leaves), has_driver=True)


def placed(spec: Specialization, abstract_leaves: Leaves) -> Leaves:
    """Note on abstract leaves that they are on JAX's default GPU, and return them."""
    ordinal = None if targets.is_emulated() else targets.devices(spec.display_name)[0]
    for leaf in spec.dtypes:
        abstract_leaves[leaf].device = ordinal
    return abstract_leaves


def result_names(spec: Specialization) -> list[str]:
    """Return the names of a traced call's results: its outputs, then saved scratch."""
    return [*spec.outputs, *spec.saved_scratch]


def launch(spec: Specialization, leaves: Leaves) -> tuple[JaxArray, ...]:
    """Trace a call, and return the arrays of `result_names`."""
    arrays = _traced(spec, leaves, result_names(spec))
    return tuple(arrays[name] for name in result_names(spec))


def _traced(spec: Specialization, leaves: Leaves, wanted: Sequence[str]) -> Values:
    """Return the `wanted` arrays, and a new array for each input that is written."""
    if not spec.member.contract.steps:
        return _one_launch(spec, leaves)
    call = read(spec, list(map(abstract, leaves)))
    sizes = rehearse(spec.function, call, wanted, in_full).sizes
    passed = sizes.member.bind(*unflatten(spec.structure, leaves))
    kept = [*wanted, *map(spec.name_of, spec.written)]
    return _Tracing(spec.function, sizes).take_steps(passed, kept)


class _Tracing(Walk):
    """Traces the steps of a call. Its arrays are JAX's."""

    def __init__(self, function: Function, sizes: Sizes) -> None:
        super().__init__(sizes)
        self._function = function

    def call(self, step: Step, arguments: Values, wanted: tuple[str, ...]) -> Values:
        callee = self._function.sibling(step.function)
        for output in callee.members[0].outputs:
            if isinstance(array := arguments.get(output.name), jax.Array):
                arguments[output.name] = jax.ShapeDtypeStruct(array.shape, array.dtype)
        structure, leaves = flatten((), arguments)
        return _traced(specialize(callee, structure, leaves, abstract), leaves, wanted)

    def copy(self, step: Step, source: JaxArray, target: object) -> JaxArray:
        return source  # JAX's arrays never change.


def _one_launch(spec: Specialization, leaves: Leaves) -> Values:
    """Trace a kernel's call, and return all that it writes.

    Every such array is a result of the custom call, so XLA allocates it. One that
    starts with values, from a fill, a copy or an input, is also an operand that XLA
    aliases to that result.
    """
    abstract_leaves = list(map(abstract, leaves))
    binding = read(spec, abstract_leaves).choose(Binding)
    arrays = binding.arrays | {
        name: Array.abstract(dtype, shape)
        for name, (shape, dtype) in binding.made.items()
    }
    traced = traced_leaves(spec, leaves)
    changed = {spec.name_of(i): leaves[i] for i in traced if i in spec.written}
    read_leaves = [leaf for leaf in traced if leaf not in spec.written]
    names = list(dict.fromkeys([*spec.outputs, *binding.made, *changed]))
    types = [_result_type(spec.display_name, name, arrays[name]) for name in names]
    starts = changed | {
        name: jax.numpy.full(arrays[name].shape, value, arrays[name].dtype)
        for name, value in binding.fills.items()
    }
    for name, source in binding.member.contract.copies.items():
        starts[name] = leaves[spec.arguments[source].leaves[0]]
    inputs = [leaves[leaf] for leaf in read_leaves]

    if all(binding.config.grid):
        # An array that is only copied is left out, so that XLA may reuse its memory.
        used = [i for i in read_leaves if not _is_only_copied(spec, binding, i)]
        operands = [*(leaves[leaf] for leaf in used), *starts.values()]
        first_result = len(operands) + (1 if spec.is_ordered else 0)  # after the token
        buffers = {i: abstract_leaves[leaf] for i, leaf in enumerate(used)}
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
            aliases=dict(enumerate(map(names.index, starts), len(used))),
            is_ordered=spec.is_ordered,
            relay=relay.current.get(),
        )
        results = primitive.bind(_loaded(packed, binding), operands)
    else:  # An empty grid launches nothing.
        zeros = (jax.numpy.zeros(shape, dtype) for shape, dtype in types)
        results = list(map(starts.get, names, zeros))
        results = sharding.conform(results, inputs, spec.is_ordered)
    return dict(zip(names, results, strict=True))


def _is_only_copied(spec: Specialization, binding: Binding, leaf: int) -> bool:
    name, member = spec.name_of(leaf), binding.member
    return name in member.contract.copies.values() and not member.ctypes[name]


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
    """Pack the kernel's arguments as if each buffer began at 0, and find its pointers.

    A pointer may lie anywhere within a struct. So the arguments are packed twice: once
    with every address 0, and once with a marker for each buffer. The bytes that differ
    are the pointers. A marker's lowest byte is `_ALIGNMENT`, so that it is aligned and
    its very first byte differs from 0. Its other bytes are the buffer's index.
    """

    def pack(with_markers: bool) -> bytes:
        for index, array in buffers.items():
            array.address = index << 8 | _ALIGNMENT if with_markers else 0
        return binding.member.flat.signature.check(binding.arguments(arrays)).packed()

    marked, data = pack(with_markers=True), pack(with_markers=False)
    patches, offset = [], 0
    while offset < len(data):
        if marked[offset] == data[offset]:
            offset += 1
            continue
        marker = pointer_at(marked, offset) - pointer_at(data, offset)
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
