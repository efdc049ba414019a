"""Raises in the backward pass for a gradient that no kernel gives.

torch.compile traces that pass for every output, wanted or not. So there the error waits
in an operator, until a gradient other than zero arrives.
"""

from collections.abc import Sequence
from typing import Any

from .. import NAMESPACE
from ..gradients import Problem
from .release import torch


def is_tracing() -> bool:
    return torch.fx.experimental.proxy_tensor.get_proxy_mode() is not None


def raise_when_run(problem: Problem, found: dict[int, Any], shapes: Any) -> None:
    zero = _unless_zero(problem.message, problem.gradients)
    for leaf in problem.leaves:
        found[leaf] = found[leaf] + zero if leaf in found else zero.expand(shapes[leaf])


def mark_underivable(message: str, written: Any, read: Sequence[Any]) -> None:
    """Make `written` depend on the tracked tensors `read`, by a node that raises."""
    _Underivable.apply(written, message, *read)
    _base_of(written).grad_fn.metadata[_Underivable] = True


def is_underivable(tensor: Any) -> bool:
    """Return whether `mark_underivable` gave a tracked tensor its latest node."""
    node = _base_of(tensor).grad_fn
    return node is not None and _Underivable in node.metadata


def _base_of(tensor: Any) -> Any:
    return tensor if tensor._base is None else tensor._base


class _Underivable(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, written: Any, message: str, *read: Any) -> Any:
        ctx.mark_dirty(written)
        ctx.message, ctx.shapes = message, [each.shape for each in read]
        return written

    @staticmethod
    def backward(ctx: Any, gradient: Any) -> Any:
        if not is_tracing():
            raise NotImplementedError(ctx.message)
        zero = _unless_zero(ctx.message, [gradient])
        return zero.expand(gradient.shape), None, *map(zero.expand, ctx.shapes)


def _refuse(message: str, gradients: list[Any]) -> Any:
    if any(each.any() for each in gradients):
        raise NotImplementedError(message)
    return gradients[0].new_zeros(())


_unless_zero = torch.library.custom_op(
    f"{NAMESPACE}::no_gradient",
    _refuse,
    mutates_args=(),
    schema="(str message, Tensor[] gradients) -> Tensor",
    tags=[torch.Tag.cudagraph_unsafe],
)
_unless_zero.register_fake(lambda message, gradients: gradients[0].new_zeros(()))
