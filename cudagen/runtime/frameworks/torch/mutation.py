"""Keeps a kernel's writes right when torch hands it copies of the caller's tensors.

Autograd and the compilers copy a tensor before a kernel writes it. Two things follow:

- The copies no longer overlap, so the slow path's check for overlap would pass. That
  check is made here instead, on the caller's tensors.
- Inductor can take such a copy from the wrong offset. `protect_offsets` prevents that.
"""

import sys
from collections.abc import Container, Iterable, Sequence
from itertools import combinations
from typing import Any

from ...arrays.array import Array, records
from ...arrays.overlap import overlap
from ...contracts.copies import both_written
from .. import NAMESPACE
from ..arguments import Leaves
from ..specialization import Specialization
from .library import Tensor, define_operator, do_nothing, torch

_functorch = torch._C._functorch
_PLAIN_TYPES = torch.Tensor, torch.nn.Parameter

# Where a tensor's elements lie: [address, item size, *shape, *strides]. It is flat so
# that an operator can take it, and its numbers may be symbolic.
Footprint = Sequence[int]


def contiguous_copy(tensor: Tensor) -> Tensor:
    return tensor.clone(memory_format=torch.contiguous_format)


def require_writes_apart(spec: Specialization, leaves: Leaves) -> None:
    """Raise if two written tensors overlap. Symbolic sizes are checked at run time."""
    for first, second in combinations(spec.written, 2):
        footprints = _footprints(leaves[first], leaves[second])
        if not footprints:
            continue
        names = spec.name_of(first), spec.name_of(second)
        if all(member.only_loads(name) for member in spec.members for name in names):
            continue
        message = both_written(spec.display_name, *names)
        if all(type(number) is int for each in footprints for number in each):
            _require_apart(message, *footprints)
        else:
            _require_apart_in_graph(message, *footprints)


def copy_overlapping_reads(
    spec: Specialization, leaves: Leaves, reads: Iterable[int]
) -> Leaves:
    """Return the leaves, with a copy of each of `reads` that a write may reach."""
    safe = list(leaves)
    for leaf in reads:
        is_only_read = leaf in spec.dtypes and leaf not in spec.written
        if is_only_read and any(_clash(leaves[leaf], leaves[i]) for i in spec.written):
            safe[leaf] = contiguous_copy(leaves[leaf])
    return safe


def share_storage(a: object, b: object) -> bool:
    """Return whether two values are tensors with one storage."""
    a, b = _unwrapped(a), _unwrapped(b)
    return _has_storage(a) and _has_storage(b) and torch._C._is_alias_of(a, b)


def _clash(read: Tensor, written: Tensor) -> bool:
    # Views of one tensor clash even if they are apart, as they share a version counter.
    if share_storage(read, written):
        return True
    footprints = _footprints(read, written)
    return bool(footprints) and overlap(*map(_as_array, footprints))


def _footprints(a: Tensor, b: Tensor) -> list[Footprint]:
    """Return the footprints of two tensors, or nothing if they cannot overlap."""
    pair = _unwrapped(a), _unwrapped(b)
    if share_storage(*pair):
        starts = [each.storage_offset() * each.element_size() for each in pair]
    elif all(map(_has_memory, pair)):  # Through DLPack, storages can share memory.
        starts = [each.data_ptr() for each in pair]
    else:
        return []
    return [
        [start, each.element_size(), *each.shape, *each.stride()]
        for start, each in zip(starts, pair, strict=True)
    ]


def _unwrapped(value: object) -> Any:
    """Return the tensor inside torch.func's wrappers: under vmap, the whole batch."""
    is_wrapped = _functorch.is_functorch_wrapped_tensor
    while isinstance(value, torch.Tensor) and is_wrapped(value):
        value = _functorch.get_unwrapped(value)
    return value


def _has_storage(value: object) -> bool:
    return isinstance(value, torch.Tensor) and torch._C._has_storage(value)


def _has_memory(tensor: Tensor) -> bool:
    if type(tensor) not in _PLAIN_TYPES or not _has_storage(tensor) or tensor.is_meta:
        return False
    return not tensor._is_zerotensor() and bool(tensor.untyped_storage().nbytes())


def _as_array(footprint: Footprint) -> Array:
    address, item_size, *axes = footprint
    rank = len(axes) // 2
    array = Array(address, records(item_size), axes[:rank], None, not rank, None, None)
    array.strides = axes[rank:] or None
    return array


def _require_apart(message: str, first: Footprint, second: Footprint) -> None:
    if overlap(_as_array(first), _as_array(second)):
        raise ValueError(message)


_require_apart_in_graph = define_operator(
    "require_apart(str message, SymInt[] first, SymInt[] second) -> ()",
    _require_apart,
    do_nothing,
    is_effect=True,
)


def protect_offsets(written: Iterable[Tensor]) -> None:
    """Keep Inductor from giving the next operator the wrong elements to mutate.

    Inductor drops a copy that changes neither shape nor strides, as in `x[3:].clone()`,
    and uses the view instead. It then copies a mutated argument from the offset that
    the dropped copy had, and so reads `x[:3]`. A tensor that is at such risk is first
    passed through an operator that Inductor cannot see into.
    """
    passes = sys.modules.get("torch._inductor.fx_passes.post_grad")
    if not passes:
        return
    proxies = torch.fx.experimental.proxy_tensor
    mode = proxies.get_proxy_mode()
    if not mode:
        return
    for tensor in written:
        if not isinstance(tensor, torch._subclasses.functional_tensor.FunctionalTensor):
            continue
        if tensor.requires_grad and torch.is_grad_enabled():
            continue  # The operator will write a copy of it, or refuse it.
        bases = tensor._base, getattr(tensor, "_inference_mode_base", None), tensor
        base = next(each for each in bases if each is not None)
        slot = proxies.get_proxy_slot(base.from_functional(), mode.tracer, None)
        if slot and _may_move(slot.proxy.node, passes.noop_registry):
            with torch.no_grad():
                base.copy_(_opaque_copy(base))


def _may_move(node: Any, droppable: Container[object]) -> bool:
    """Return whether dropping copies may move an FX node to another offset."""
    value, pending = node.meta["val"], {node}
    while pending:
        node = pending.pop()
        if node.target not in droppable:
            continue
        for source in node.all_input_nodes:
            other = source.meta.get("val")
            has_same_dtype = torch.is_tensor(other) and other.dtype == value.dtype
            if has_same_dtype and _known_equal(other.shape, value.shape):
                if not _known_equal(other.storage_offset(), value.storage_offset()):
                    return True
                pending.add(source)
    return False


def _known_equal(a: object, b: object) -> bool:
    """Compare sizes that may be symbolic, without adding a guard."""
    shapes = torch.fx.experimental.symbolic_shapes
    return bool(shapes.statically_known_true(shapes.sym_eq(a, b)))


def _copy_with_strides(tensor: Tensor) -> Tensor:
    return torch._prims_common.clone_preserve_strides(tensor)


_opaque_copy = torch.library.custom_op(
    f"{NAMESPACE}::opaque_copy",
    _copy_with_strides,
    mutates_args=(),
    schema="(Tensor tensor) -> Tensor",
)
_opaque_copy.register_fake(_copy_with_strides)
