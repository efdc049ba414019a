"""Wraps a call in a `jax.custom_vjp`, whose rule runs the backward kernels."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...arrays.dtypes import is_inexact
from ..arguments import Leaves
from ..gradients import Backward, Gradients, Saved, Shape
from ..specialization import Specialization, specialize
from . import JaxArray, batching, jax, sharding
from .launches import abstract, evaluate_contract, result_names, traced_leaves


def differentiable(
    spec: Specialization, leaves_with: Callable[[Sequence[JaxArray]], Leaves]
) -> Callable[..., Sequence[JaxArray]]:
    """Return a call as a differentiable function of its JAX arrays.

    `leaves_with` puts those arrays back among the call's static leaves.
    """

    def primal(*arrays: JaxArray) -> Sequence[JaxArray]:
        return batching.bind(spec, leaves_with, *arrays)

    def forward(*primals: Any) -> tuple[Sequence[JaxArray], object]:
        arrays = [each.value for each in primals]
        leaves = leaves_with(arrays)
        traced = traced_leaves(spec, leaves)
        wanted = [
            leaf
            for leaf, each in zip(traced, primals, strict=True)
            if each.perturbed and is_inexact(spec.dtypes[leaf])
        ]
        backward, run = Backward(spec, result_names(spec), wanted), wrapped
        if lacks := backward.lacks:  # Make the optional outputs that backward needs.
            structure, leaves = spec.asking_for(lacks, leaves)
            whole = specialize(spec.function, structure, leaves, abstract)
            backward = Backward(whole, result_names(whole), wanted)
            run = differentiable(
                whole, lambda a: spec.asking_for(lacks, leaves_with(a))[1]
            )
        # Call a `custom_vjp` and not `primal`, so that JAX can differentiate again.
        results = run(*arrays)
        shown = list(map(result_names(backward.spec).index, result_names(spec)))
        values = *leaves, *results
        constants: Saved = {index: values[index] for index in backward.saved_constants}
        constants |= backward.compute(partial(evaluate_contract, backward.spec, leaves))
        pullback = _Pullback(
            backward,
            constants,
            shapes=[leaves[leaf].shape for leaf in wanted],
            result_types=[(each.shape, each.dtype) for each in results],
            shown=shown,
            traced=traced,
            mesh=sharding.explicit_mesh(arrays),
            varying_axes=sharding.varying_axes(*arrays),
        )
        # Residuals must be a pytree of arrays. `Partial` is one that holds code too.
        saved_arrays = [values[index] for index in backward.saved_arrays]
        residuals = jax.tree_util.Partial(pullback, saved_arrays)
        return tuple(results[index] for index in shown), residuals

    wrapped: Any = jax.custom_vjp(primal)
    wrapped.defvjp(
        forward, lambda rule, gradients: rule(gradients), symbolic_zeros=True
    )
    return wrapped  # type: ignore[no-any-return]


@dataclass(frozen=True, eq=False)
class _Pullback:
    """The backward pass of one traced call."""

    backward: Backward
    constants: Saved
    shapes: Sequence[Shape]  # the shapes of the wanted leaves
    result_types: Sequence[tuple[Shape, object]]
    shown: Sequence[int]  # the results that JAX sees, and so gives gradients for
    traced: Sequence[int]  # the leaves that JAX expects a gradient or None for
    mesh: sharding.Mesh | None
    varying_axes: set[sharding.AxisName]

    def __call__(
        self, saved_arrays: Sequence[JaxArray], cotangents: Sequence[JaxArray]
    ) -> Gradients:
        backward = self.backward
        gradients = [None] * len(self.result_types)
        for index, each in zip(self.shown, cotangents, strict=True):
            gradients[index] = None if _is_zero(each) else each
        if missing := backward.missing(gradients):
            raise NotImplementedError(missing[0].message)

        def zeros(result: int) -> JaxArray:
            return jax.numpy.zeros(*self.result_types[result])

        saved = self.constants.copy()
        saved.update(zip(backward.saved_arrays, saved_arrays, strict=True))
        found = backward.run(saved, gradients, self.shapes, zeros, jax.numpy.copy)
        return tuple(
            self._typed_like(leaf, found[leaf]) if leaf in found else None
            for leaf in self.traced
        )

    def _typed_like(self, leaf: int, gradient: JaxArray) -> JaxArray:
        cast = gradient.astype(self.backward.spec.dtypes[leaf])
        return sharding.retype(cast, self.mesh, self.varying_axes)


def _is_zero(cotangent: JaxArray) -> bool:
    """Return whether a result was unused, or holds integers and so has no gradient."""
    is_symbolic = isinstance(cotangent, jax.custom_derivatives.SymbolicZero)
    return is_symbolic or cotangent.dtype == jax.dtypes.float0
