"""A call as a `jax.custom_vjp`, whose rule runs the backward kernels."""

from collections.abc import Callable, Sequence
from functools import partial
from importlib import import_module
from typing import Any

from ...arrays.dtypes import is_inexact
from ..form import Form
from ..gradients import Backward, Kept
from . import sharding
from .launches import bind, launch

jax: Any = import_module("jax")


def differentiable(
    form: Form, leaves_with: Callable[[Sequence[Any]], list[Any]]
) -> Any:
    """Return a function from JAX's arrays among the leaves to what `launch` gives."""

    def primal(*arrays: Any) -> Any:
        return launch(form, leaves_with(arrays))

    def forward(*primals: Any) -> Any:
        arrays = [each.value for each in primals]
        leaves, results = leaves_with(arrays), whole(*arrays)
        places = [i for i in form.dtypes if isinstance(leaves[i], jax.Array)]
        perturbed = (i for i, p in zip(places, primals, strict=True) if p.perturbed)
        wanted = [leaf for leaf in perturbed if is_inexact(form.dtypes[leaf])]
        backward = Backward(form, [*form.outputs, *form.kept], wanted)
        values = *leaves, *results
        kept = {place: values[place] for place in backward.others}
        kept |= backward.compute(partial(bind, form, leaves))
        shapes = [leaves[leaf].shape for leaf in backward.wanted]
        mesh, axes = sharding.explicit_mesh(arrays), sharding.varying_axes(*arrays)
        retype = partial(sharding.retype, mesh=mesh, axes=axes)
        rule = partial(_pull_back, backward, kept, shapes, places, retype)
        return results, jax.tree_util.Partial(
            rule, [values[p] for p in backward.arrays]
        )

    whole = jax.custom_vjp(primal)
    whole.defvjp(forward, lambda rule, gradients: rule(gradients), symbolic_zeros=True)
    return whole


def _pull_back(
    backward: Backward,
    kept: Kept,
    shapes: Sequence[Any],
    places: Sequence[int],
    retype: Callable[[Any], Any],
    saved: Sequence[Any],
    cotangents: Sequence[Any],
) -> tuple[Any, ...]:
    gradients = [None if _is_zero(each) else each for each in cotangents]
    for problem in backward.problems(gradients):
        raise NotImplementedError(problem.message)

    def zeros(result: int) -> Any:
        return jax.numpy.zeros(cotangents[result].shape, cotangents[result].dtype)

    kept = kept | dict(zip(backward.arrays, saved, strict=True))
    found = backward.run(kept, gradients, shapes, zeros, jax.numpy.copy)
    dtypes = backward.form.dtypes
    return tuple(
        retype(found[i].astype(dtypes[i])) if i in found else None for i in places
    )


def _is_zero(cotangent: Any) -> bool:
    is_symbolic = isinstance(cotangent, jax.custom_derivatives.SymbolicZero)
    return is_symbolic or cotangent.dtype == jax.dtypes.float0
