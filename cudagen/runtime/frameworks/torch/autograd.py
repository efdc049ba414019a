"""Records a call in autograd's graph, where torch.func can transform it too.

1. The forward runs the kernel, and saves what `Backward` asks for.
2. For a floating tensor that the kernel writes, the node returns a stand-in as one more
   result, and `copy_` puts that back. So torch's own rules for in-place operations
   apply. In an eager call the stand-in is the same memory, and `copy_` moves nothing.
   Under a compiler or a transform it is a copy.
3. The backward runs the backward kernels as ordinary calls. Autograd records those in
   turn, which gives second derivatives.
4. A missing gradient raises in the backward pass. But torch.compile traces that pass
   for every output, needed or not. So there the error waits inside an operator, which
   raises only when a gradient other than zero reaches it.

A launch by `torch_op` has no backward kernels, and gets a node that only does step 4.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import contextmanager
from copy import copy
from functools import partial
from typing import Any, TypeAlias

from ...arrays.array import TRACKED
from ...errors import Refusal
from ...types.base import Field
from .. import NAMESPACE
from ..arguments import Leaves
from ..gradients import Backward, Gradients, Saved
from ..specialization import Specialization, specialize, suggest_const
from . import vmap as mapping
from .library import Tensor, torch
from .mutation import contiguous_copy, copy_overlapping_reads, require_writes_apart
from .shapes import abstract, sizes_of

Run = Callable[..., Sequence[Tensor]]  # takes the leaves, and returns `spec.made`
Context: TypeAlias = Any  # the `ctx` of a `torch.autograd.Function`

_functorch = torch._C._functorch
_creation_of = torch._C._autograd._get_creation_meta
_ORDINARY_VIEW = torch._C._autograd.CreationMeta.DEFAULT
_FIRST_LEAF = 2  # A node takes two arguments of ours before the leaves.


def backward_for(spec: Specialization, leaves: Leaves) -> Backward:
    """Return the backward pass that gives the gradients of the tracked leaves."""
    is_enabled = torch.is_grad_enabled()
    needs = [is_enabled and getattr(leaf, "requires_grad", False) for leaf in leaves]
    return _cached_backward(spec, tuple(needs))


def _cached_backward(spec: Specialization, needs_grad: tuple[bool, ...]) -> Backward:
    backward: Backward | None = spec.backward_cache.get(needs_grad)
    if not backward:
        wanted = [leaf for leaf, is_needed in enumerate(needs_grad) if is_needed]
        results = spec.result_names
        backward = spec.backward_cache[needs_grad] = Backward(spec, results, wanted)
    return backward


def track(backward: Backward, run: Run, leaves: Leaves) -> Sequence[Tensor]:
    """Make a call as a node of autograd's graph, and return `spec.made`."""
    spec = backward.spec
    if spec.written:
        require_writes_apart(spec, leaves)
        leaves = copy_overlapping_reads(spec, leaves, backward.saved_arrays)
    if spec.written_floats:
        is_eager = run is spec.run
        in_place = [
            i for i in spec.written_floats if is_eager and _may_change(leaves[i])
        ]
        run = partial(_on_stand_ins, spec, run, in_place)
        return _write_back(
            spec, leaves, apply_eagerly(backward, run, *leaves), in_place
        )
    return apply_eagerly(backward, run, *leaves)  # type: ignore[no-any-return]


def with_outputs_for(backward: Backward, leaves: Leaves) -> tuple[Backward, Leaves]:
    """Have a call also make the optional outputs that its backward pass takes."""
    if not backward.lacks:
        return backward, leaves
    structure, leaves = backward.spec.asking_for(backward.lacks, leaves)
    spec = specialize(backward.spec.function, structure, leaves, abstract)
    return backward_for(spec, leaves), leaves


def transform(spec: Specialization, run: Run, leaves: Leaves) -> Sequence[Tensor]:
    """Like `track`, but under torch.func or forward-mode differentiation."""
    if spec.written:
        require_writes_apart(spec, leaves)
        # It is not known yet which inputs will be saved, so protect them all.
        leaves = copy_overlapping_reads(spec, leaves, spec.dtypes)
    return _write_back(spec, leaves, Transformable.apply(spec, run, *leaves))


class CudagenCall(torch.autograd.Function):  # type: ignore[misc]
    """The node of a call. Users see its name in a tensor's `grad_fn`."""

    @staticmethod
    def forward(ctx: Context, backward: Backward, run: Run, *leaves: Any) -> Any:
        results = run(*leaves)
        _save(ctx, backward, leaves, results)
        return results

    @staticmethod
    def backward(ctx: Context, *gradients: Tensor) -> Gradients:
        return _run_backward(ctx, ctx.saved_tensors, gradients)

    @staticmethod
    def jvp(ctx: Context, *tangents: Tensor) -> None:
        backward, _, _ = ctx.state
        raise NotImplementedError(
            f"{backward.spec.display_name} has no forward-mode derivative, as"
            " @backward gives only gradients. Use grad, vjp or jacrev"
        )


# `CudagenCall.apply` without its checks for torch.func, which take 2 µs or more.
apply_eagerly = super(torch.autograd.Function, CudagenCall).apply


class Transformable(CudagenCall):
    """The node under torch.func, which needs the slower, separate `setup_context`."""

    @staticmethod
    def forward(spec: Specialization, run: Run, *leaves: Any) -> Any:  # type: ignore[override]
        return _on_stand_ins(spec, run, (), *leaves)

    @staticmethod
    def setup_context(ctx: Context, inputs: Leaves, results: Sequence[Tensor]) -> None:
        backward = _cached_backward(inputs[0], ctx.needs_input_grad[_FIRST_LEAF:])
        _save(ctx, backward, inputs[_FIRST_LEAF:], results)

    @staticmethod
    def backward(ctx: Context, *gradients: Tensor) -> Gradients:
        saved = list(map(_without_dead_wrappers, ctx.saved_tensors))
        return _run_backward(ctx, saved, list(map(_without_dead_wrappers, gradients)))

    @staticmethod
    def vmap(
        info: Any,
        axes: Sequence[int | None],
        spec: Specialization,
        run: Run,
        *leaves: Any,
    ) -> mapping.Mapped:
        call = partial(Transformable.apply, spec, run)
        return mapping.call_mapped(
            spec, call, leaves, axes[_FIRST_LEAF:], info.batch_size
        )


def _without_dead_wrappers(tensor: Tensor) -> Tensor:
    """Unwrap a tensor from transforms that have ended, as in a `vjp` pullback."""
    while tensor is not None and _functorch.is_dead_tensor_wrapper(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor


def _may_change(tensor: Tensor) -> bool:
    """Return whether a kernel can write a tensor, and autograd is sure to allow that.

    Any other tensor is copied first, so that it keeps its values if autograd then
    refuses the `copy_`.
    """
    base = _base_of(tensor)
    is_special_view = base is not tensor and _creation_of(tensor) != _ORDINARY_VIEW
    is_refused = (base.is_leaf and base.requires_grad) or tensor.is_inference()
    is_plain = tensor.is_contiguous() and not (tensor.is_neg() or tensor.is_conj())
    return is_plain and not (is_special_view or is_refused or tensor._is_zerotensor())


def _on_stand_ins(
    spec: Specialization, run: Run, in_place: Container[int], *leaves: Any
) -> Sequence[Tensor]:
    """Run the kernel on stand-ins for the written floats, and return those last."""
    changed = list(leaves)
    for leaf in spec.written_floats:
        tensor = leaves[leaf]
        changed[leaf] = tensor.detach() if leaf in in_place else contiguous_copy(tensor)
    return *run(*changed), *(changed[leaf] for leaf in spec.written_floats)


def _write_back(
    spec: Specialization,
    leaves: Leaves,
    results: Sequence[Tensor],
    in_place: Container[int] = (),
) -> Sequence[Tensor]:
    """Put the stand-ins into the caller's tensors, and return `spec.made`."""
    for index, leaf in enumerate(spec.written_floats, len(spec.made)):
        tensor = leaves[leaf]
        if leaf in in_place:
            # The kernel's write has already raised the tensor's version. Raising it
            # again would make the saved stand-in look stale.
            with torch.autograd._unsafe_preserve_version_counter(tensor):
                tensor.copy_(results[index])
            tensor.grad_fn  # noqa: B018 (This syncs a view's node with its version.)
            continue
        try:
            tensor.copy_(results[index])
        except RuntimeError as error:
            name = spec.name_of(leaf)
            error.add_note(f"{spec.display_name} writes {name}. {suggest_const(name)}.")
            raise
    return results[: len(spec.made)]


def _save(
    ctx: Context, backward: Backward, leaves: Leaves, results: Sequence[Tensor]
) -> None:
    values = *leaves, *results
    ctx.save_for_backward(*[values[index] for index in backward.saved_arrays])
    saved: Saved = {i: _snapshot(values[i]) for i in backward.saved_constants}
    if backward.computed:
        get_sizes = partial(sizes_of, backward.spec, leaves, backward.computed)
        saved |= backward.compute(get_sizes)
    ctx.state = backward, saved, [values[leaf].shape for leaf in backward.wanted]
    if len(results) > 1:  # Let the gradient of an unused result be None, and not zeros.
        ctx.set_materialize_grads(False)
        ctx.result_types = [(each.shape, each.dtype, each.device) for each in results]


def _snapshot(value: object) -> object:
    """Copy a NumPy array that fills a vector, as it may change before it is needed."""
    return copy(value) if hasattr(value, "__len__") else value


def _run_backward(
    ctx: Context, saved_tensors: Sequence[Tensor], gradients: Gradients
) -> Gradients:
    """Return the gradient of each argument of a node."""
    backward, saved, shapes = ctx.state
    gradients = [_readable(backward.spec, gradient) for gradient in gradients]
    missing = backward.missing(gradients)
    if missing and not _is_tracing():
        raise NotImplementedError(missing[0].message)

    def zeros(result: int) -> Tensor:
        shape, dtype, device = ctx.result_types[result]
        return torch.zeros(shape, dtype=dtype, device=device)

    saved = saved | dict(zip(backward.saved_arrays, saved_tensors, strict=True))
    run = partial(backward.run, saved, gradients, shapes, zeros, contiguous_copy)
    if torch._C._is_any_autocast_enabled():  # A backward's arguments are never cast.
        with torch._C._DisableAutocast():
            found = run()
    else:
        found = run()
    for message, incoming, leaves in missing:
        zero = _raise_unless_zero(message, incoming)
        for leaf in leaves:  # Use the zero, so that the compiler keeps the check.
            shape = shapes[backward.wanted.index(leaf)]
            found[leaf] = found[leaf] + zero if leaf in found else zero.expand(shape)
    return None, None, *map(found.get, range(backward.spec.leaf_count))


def _readable(spec: Specialization, gradient: Tensor | None) -> Tensor | None:
    """Return a gradient as a dense tensor with memory, which a kernel can read."""
    if gradient is None:
        return None
    if _functorch.is_legacy_batchedtensor(gradient):
        raise NotImplementedError(
            f"{spec.display_name} cannot take the batched gradients that"
            " vectorize=True and is_grads_batched=True make. Use torch.func.jacrev"
        )
    if gradient.layout is not torch.strided:
        return gradient.to_dense()
    return materialize(gradient)


def materialize(value: Any) -> Any:
    """Replace a ZeroTensor, which has no memory, with real zeros."""
    is_zero = isinstance(value, torch.Tensor) and value._is_zerotensor()
    return contiguous_copy(value) if is_zero else value


def _is_tracing() -> bool:
    return torch.fx.experimental.proxy_tensor.get_proxy_mode() is not None


def _check_all_zero(message: str, gradients: list[Tensor]) -> Tensor:
    if any(gradient.any() for gradient in gradients):
        raise NotImplementedError(message)
    return gradients[0].new_zeros(())


# The operator of step 4. It waits for the GPU, so a CUDA graph cannot capture it.
_raise_unless_zero = torch.library.custom_op(
    f"{NAMESPACE}::no_gradient",
    _check_all_zero,
    mutates_args=(),
    schema="(str message, Tensor[] gradients) -> Tensor",
    tags=[torch.Tag.cudagraph_unsafe],
)
_raise_unless_zero.register_fake(lambda message, gradients: gradients[0].new_zeros(()))


@contextmanager
def no_derivative(
    display_name: str, leaves: Leaves, written: Mapping[int, Field]
) -> Iterator[None]:
    """Run a launch below autograd, and make a gradient through it raise.

    `written` has the parameter that each written leaf fills.
    """
    tensors = [leaf for leaf in leaves if isinstance(leaf, torch.Tensor)]
    tracked = [t for t in tensors if t.requires_grad and torch.is_grad_enabled()]
    floats = []
    for leaf, field in written.items():
        tensor = leaves[leaf]
        if tracked and tensor.requires_grad and not _NoDerivative.made(tensor):
            cure = "call it in a torch.autograd.Function or under torch.no_grad()"
            refusal = Refusal(ValueError, TRACKED, cure)
            raise refusal.within(field.name, field.ctype.name).error(display_name)
        if tensor.is_floating_point() or tensor.is_complex():
            floats.append(tensor)

    message = (
        f"{display_name}: an operator from torch_op has no derivative. Give the kernel"
        " a contract with @backward, call it in a torch.autograd.Function, or"
        " .detach() what it reads"
    )
    # torch.func and forward mode are asking for the derivative already.
    is_transformed = tracked and torch._C._are_functorch_transforms_active()
    if floats and (is_transformed or any(map(_has_tangent, tensors))):
        raise NotImplementedError(message)

    with torch.no_grad(), torch._C._AutoDispatchBelowAutograd():
        yield
    if tracked:
        for tensor in floats:
            _NoDerivative.attach(
                tensor, message, [t for t in tracked if t is not tensor]
            )


def _has_tangent(tensor: Tensor) -> bool:
    return torch.autograd.forward_ad.unpack_dual(tensor).tangent is not None


class _NoDerivative(torch.autograd.Function):  # type: ignore[misc]
    """A node that links a launch's inputs to a written tensor. Its backward raises."""

    @classmethod
    def attach(cls, written: Tensor, message: str, read: Sequence[Tensor]) -> None:
        cls.apply(written, message, *read)
        _base_of(written).grad_fn.metadata[cls] = True

    @classmethod
    def made(cls, tensor: Tensor) -> bool:
        """Return whether a tensor's latest node is one of these, so it is writable."""
        node = _base_of(tensor).grad_fn
        return node is not None and cls in node.metadata

    @staticmethod
    def forward(ctx: Context, written: Tensor, message: str, *read: Tensor) -> Tensor:
        ctx.mark_dirty(written)
        ctx.message, ctx.shapes = message, [each.shape for each in read]
        return written

    @staticmethod
    def backward(ctx: Context, gradient: Tensor) -> Gradients:
        if not _is_tracing():
            raise NotImplementedError(ctx.message)
        zero = _raise_unless_zero(ctx.message, [gradient])
        return zero.expand(gradient.shape), None, *map(zero.expand, ctx.shapes)


def _base_of(tensor: Tensor) -> Tensor:
    return tensor if tensor._base is None else tensor._base
