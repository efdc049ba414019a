"""Keeps Inductor from giving a mutating operator the wrong elements.

Inductor drops a copy that changes neither shape nor strides, as in `x[3:].clone()`, and
uses the view in its place. It then copies a mutated argument from the offset that the
dropped copy had, and so reads `x[:3]`. Such an argument first goes through an operator
that Inductor cannot see into.
"""

import sys
from collections.abc import Iterable
from typing import Any

from .. import NAMESPACE
from .release import torch

_PASSES = "torch._inductor.fx_passes.post_grad"


def keep_offsets(written: Iterable[Any]) -> None:
    """Prepare the tensors that the next operator mutates, if Inductor is at work."""
    passes: Any = sys.modules.get(_PASSES)
    mode: Any = passes and torch.fx.experimental.proxy_tensor.get_proxy_mode()
    for tensor in written if mode else ():
        if not isinstance(tensor, torch._subclasses.functional_tensor.FunctionalTensor):
            continue
        if tensor.requires_grad and torch.is_grad_enabled():
            continue  # The operator will get a copy, or refuse it.
        bases = tensor._base, getattr(tensor, "_inference_mode_base", None), tensor
        base = next(each for each in bases if each is not None)
        find = torch.fx.experimental.proxy_tensor.get_proxy_slot
        slot = find(base.from_functional(), mode.tracer, None)
        if slot and _may_move(slot.proxy.node, passes.noop_registry):
            with torch.no_grad():
                base.copy_(_opaque_copy(base))


def _may_move(node: Any, droppable: Any) -> bool:
    """Return whether dropping copies may replace a node by one of another offset."""
    shapes = torch.fx.experimental.symbolic_shapes
    value, pending = node.meta["val"], {node}
    while pending:
        node = pending.pop()
        for source in node.all_input_nodes if node.target in droppable else ():
            other = source.meta.get("val")
            is_alike = torch.is_tensor(other) and other.dtype == value.dtype
            if is_alike and shapes.statically_known_true(
                shapes.sym_eq(other.shape, value.shape)
            ):
                offsets = other.storage_offset(), value.storage_offset()
                if not shapes.statically_known_true(shapes.sym_eq(*offsets)):
                    return True
                pending.add(source)
    return False


def _copy(tensor: Any) -> Any:
    return torch._prims_common.clone_preserve_strides(tensor)


_opaque_copy = torch.library.custom_op(
    f"{NAMESPACE}::opaque_copy",
    _copy,
    mutates_args=(),
    schema="(Tensor tensor) -> Tensor",
)
_opaque_copy.register_fake(_copy)
