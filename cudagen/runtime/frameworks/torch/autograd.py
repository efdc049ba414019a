"""A call as a node of autograd's graph, which torch.func can transform too."""

from collections.abc import Callable, Sequence
from copy import copy
from functools import partial
from typing import Any

from ..form import Form, if_only_read
from ..gradients import Backward
from .aliasing import require_writes_apart, with_reads_apart
from .missing_gradients import is_tracing, raise_when_run
from .release import torch
from .shapes import sizes_of

Run = Callable[..., Sequence[Any]]  # from the leaves to the arrays that are made
_functorch = torch._C._functorch
_is_batched = _functorch.is_legacy_batchedtensor
_OWN = 2  # the arguments of a node that are no leaves


class CudagenCall(torch.autograd.Function):  # type: ignore[misc]
    """It changes no floating tensor, but returns what the kernel made of a copy."""

    @staticmethod
    def forward(ctx: Any, backward: Backward, run: Run, *leaves: Any) -> Any:
        form = backward.form
        results = _on_copies(form, run, leaves) if form.rewritten else run(*leaves)
        _keep(ctx, backward, leaves, results)
        return results

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        return _differentiate(ctx, ctx.saved_tensors, gradients)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        raise NotImplementedError(
            f"{ctx.state[0].form.display_name} has no forward-mode derivative, as"
            " @backward gives only gradients. Use grad, vjp or jacrev"
        )


class Transformable(CudagenCall):
    """torch.func needs the forward in two steps, which are slower."""

    @staticmethod
    def forward(form: Form, run: Run, *leaves: Any) -> Any:  # type: ignore[override]
        return _on_copies(form, run, leaves) if form.rewritten else run(*leaves)

    @staticmethod
    def setup_context(ctx: Any, inputs: Any, results: Any) -> None:
        backward = _backward_of(inputs[0], ctx.needs_input_grad[_OWN:])
        _keep(ctx, backward, inputs[_OWN:], results)

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        saved = list(map(_alive, ctx.saved_tensors))
        return _differentiate(ctx, saved, list(map(_alive, gradients)))

    @staticmethod
    def vmap(info: Any, axes: Any, form: Form, run: Run, *leaves: Any) -> Any:
        """One launch for each item, as a kernel may mix the rows that it gets."""
        axes, batch = axes[_OWN:], range(info.batch_size)
        shared = [
            i
            for i in form.written
            if i not in form.rewritten and _is_shared(leaves[i], axes[i])
        ]
        if shared or not batch:
            why = f"all items would write {form.name_of(shared[0])}" if batch else ""
            raise ValueError(
                f"{form.display_name}: under vmap, {why or 'the batch is empty'}"
            )
        pairs = list(zip(leaves, axes, strict=True))
        items = ([v if a is None else v.select(a, i) for v, a in pairs] for i in batch)
        each = [Transformable.apply(form, run, *item) for item in items]
        return tuple(map(torch.stack, zip(*each, strict=True))), (0,) * len(each[0])


# Without the checks for torch.func that `CudagenCall.apply` makes, at 2 µs or more.
apply_eagerly = super(torch.autograd.Function, CudagenCall).apply


def track(backward: Backward, run: Run, leaves: Sequence[Any]) -> Any:
    form = backward.form
    if form.written:
        require_writes_apart(form, leaves)
        leaves = with_reads_apart(form, leaves, backward.arrays)
    return _written_back(form, leaves, apply_eagerly(backward, run, *leaves))


def transform(form: Form, run: Run, leaves: Sequence[Any]) -> Any:
    if form.written:
        require_writes_apart(form, leaves)
        leaves = with_reads_apart(form, leaves, form.dtypes)
    return _written_back(form, leaves, Transformable.apply(form, run, *leaves))


def backward_for(form: Form, leaves: Sequence[Any]) -> Backward:
    on = torch.is_grad_enabled()
    needs = [on and getattr(leaf, "requires_grad", False) for leaf in leaves]
    return _backward_of(form, tuple(needs))


def _backward_of(form: Form, needs: tuple[bool, ...]) -> Backward:
    backward: Backward | None = form.backwards.get(needs)
    if not backward:
        wanted = [leaf for leaf, needed in enumerate(needs) if needed]
        names = [*form.made, *map(form.name_of, form.rewritten)]
        backward = form.backwards[needs] = Backward(form, names, wanted)
    return backward


def _differentiate(ctx: Any, saved: Sequence[Any], gradients: Sequence[Any]) -> Any:
    """Return the gradient of each argument of a node."""
    backward, kept, shapes = ctx.state
    gradients = [_dense(backward.form, each) for each in gradients]
    problems = backward.problems(gradients)
    if problems and not is_tracing():
        raise NotImplementedError(problems[0].message)

    def zeros(result: int) -> Any:
        shape, dtype, device = ctx.layouts[result]
        return torch.zeros(shape, dtype=dtype, device=device)

    kept = kept | dict(zip(backward.arrays, saved, strict=True))
    found = backward.run(kept, gradients, shapes, zeros, _copy)
    for problem in problems:
        raise_when_run(problem, found, dict(zip(backward.wanted, shapes, strict=True)))
    return None, None, *map(found.get, range(backward.form.leaf_count))


def _dense(form: Form, gradient: Any) -> Any:
    """Return a gradient in a form that a kernel can read."""
    if gradient is None:
        return None
    if _is_batched(gradient):
        raise NotImplementedError(
            f"{form.display_name} takes no batched gradients, as vectorize=True and "
            "is_grads_batched=True make. Use torch.func.jacrev"
        )
    if gradient.layout is not torch.strided:
        return gradient.to_dense()
    return in_memory(gradient)


def in_memory(tensor: Any) -> Any:
    """Return a tensor as it is, or real zeros for a ZeroTensor, which has no memory."""
    return _copy(tensor) if tensor._is_zerotensor() else tensor


def _alive(tensor: Any) -> Any:
    """Return a tensor without the wrappers of transforms that have ended.

    `torch.func.vjp` returns before its pullback runs.
    """
    while tensor is not None and _functorch.is_dead_tensor_wrapper(tensor):
        tensor = _functorch.get_unwrapped(tensor)
    return tensor


def _is_shared(tensor: Any, axis: int | None) -> bool:
    """Return whether all items of a batch are the same memory."""
    return axis is None or (tensor.stride(axis) == 0 and tensor.shape[axis] > 1)


def _keep(ctx: Any, backward: Backward, leaves: Any, results: Any) -> None:
    values = leaves + results
    ctx.save_for_backward(*[values[place] for place in backward.arrays])
    kept = {place: _as_it_is_now(values[place]) for place in backward.others}
    if backward.computed:
        bind = partial(sizes_of, backward.form, leaves, backward.computed)
        kept |= backward.compute(bind)
    ctx.state = backward, kept, [values[leaf].shape for leaf in backward.wanted]
    if len(results) > 1:
        ctx.set_materialize_grads(False)
        ctx.layouts = [(each.shape, each.dtype, each.device) for each in results]


def _as_it_is_now(value: Any) -> Any:
    """A NumPy array that fills a vector may change before the backward pass."""
    return copy(value) if hasattr(value, "__len__") else value


def _written_back(form: Form, leaves: Sequence[Any], results: Any) -> Any:
    for index, leaf in enumerate(form.rewritten, len(form.made)):
        try:
            leaves[leaf].copy_(results[index])
        except RuntimeError as error:
            name = form.name_of(leaf)
            error.add_note(f"{form.display_name} writes {name}. {if_only_read(name)}.")
            raise
    return results[: len(form.made)]


def _copy(tensor: Any) -> Any:
    return tensor.clone(memory_format=torch.contiguous_format)


def _on_copies(form: Form, run: Run, leaves: Sequence[Any]) -> Any:
    copies = list(leaves)
    for leaf in form.rewritten:
        copies[leaf] = _copy(leaves[leaf])
    return *run(*copies), *(copies[leaf] for leaf in form.rewritten)
