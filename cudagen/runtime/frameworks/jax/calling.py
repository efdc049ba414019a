"""Makes a call with JAX's arrays. Every other argument is static."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache, partial
from importlib import import_module
from typing import Any

from ...arrays.array import Array, is_tracer
from ...arrays.dtypes import is_inexact
from ...arrays.readers import is_array
from ...contracts.member import Member
from ...dispatch.function import Function, function_of
from ...schema.contracts import returned
from ..arguments import Layout, constant, unflatten
from ..form import Form, form_of, if_only_read
from ..gradients import Backward, Kept
from . import sharding, state
from .launches import abstract, bind, launch
from .release import require_supported

jax: Any = import_module("jax")


def call(function: Function, layout: Layout, leaves: Sequence[Any], _: object) -> Any:
    arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
    others = [leaf for leaf in leaves if not isinstance(leaf, jax.Array)]
    if any(map(is_array, others)):
        is_on_gpu = any(hasattr(leaf, "__cuda_array_interface__") for leaf in others)
        if is_on_gpu and not any(is_tracer(type(leaf)) for leaf in arrays):
            args, kwargs = unflatten(layout, leaves)
            return function.slow_path(*args, **kwargs)
        refuse_kinds(function, layout, leaves)
    # A reload may have cleared JAX's caches before the kernel forgot its old function.
    function = function_of(function.module, function.key)
    statics = tuple(map(_static, leaves))
    # Equal values may differ, as 1, True and 1.0 do, and 0.0 and -0.0.
    return _jitted(function, layout, statics, repr(statics))(*arrays)


def _static(leaf: Any) -> Any:
    if isinstance(leaf, jax.Array):
        return ...
    return leaf if isinstance(leaf, jax.ShapeDtypeStruct) else constant(leaf)


@lru_cache(1024)
def _jitted(
    function: Function, layout: Layout, statics: Sequence[Any], _: str
) -> Callable[..., Any]:
    def leaves_with(arrays: Sequence[Any]) -> list[Any]:
        remaining = iter(arrays)
        return [next(remaining) if each is ... else each for each in statics]

    def traced(*arrays: Any) -> Any:
        leaves = leaves_with(arrays)
        with explaining(layout, leaves):
            refuse_kinds(function, layout, leaves)
            form = form_of(function, layout, leaves, abstract)
        refuse_writes(form, leaves)
        whole = sharding.conform(arrays, per_device=form.is_ordered)
        outputs = differentiable(form, leaves_with)(*whole)[: len(form.outputs)]
        return returned(tuple(sharding.shard_like_inputs(form, leaves, outputs)))

    require_supported(function.display_name)
    state.follow(function.module)
    traced.__name__ = function.key[1]
    return jax.jit(traced)  # type: ignore[no-any-return]


# MERGED: The calls that are right in other libraries, but that JAX cannot make.


def refuse_kinds(function: Function, layout: Layout, leaves: Sequence[Any]) -> None:
    """JAX's arrays are no numbers, and no other library's may stand beside them."""
    args, kwargs = unflatten(layout, list(map(abstract, leaves)))
    members = function.members
    names = (operand.name for operand in members[0].inputs)
    for name, value in (*zip(names, args, strict=False), *kwargs.items()):
        takes = {
            each.operands[name].is_array for each in members if name in each.operands
        }
        if type(value) is Array and takes == {False}:
            raise TypeError(f"{function.display_name}: {_not_static(members[0], name)}")
        if is_array(value) and takes == {True}:
            raise TypeError(
                f"{function.display_name}: {name} is an array of"
                f" {type(value).__module__}, among JAX's; convert it with"
                " jax.numpy.asarray"
            )


def _not_static(member: Member, name: str) -> str:
    static = "pass a Python number, and list it in static_argnames of any jax.jit"
    if name in member.computed_with or not member.ctypes.get(name):
        return f"its contract computes with {name}, so that must be static: {static}"
    ctype = member.ctypes[name][0].name
    return (
        f"{name} is `{ctype}` but got a JAX array. Either {static}; or pass it as "
        f"an array: declare `const {ctype}* {name}`, and write {name}[] in @call"
    )


@contextmanager
def explaining(layout: Layout, leaves: Sequence[Any]) -> Iterator[None]:
    """Adds the cures that only JAX needs to the error of an argument's type."""
    try:
        yield
    except TypeError as error:
        if re.search(r"(int|float)64", str(error)) and not jax.config.jax_enable_x64:
            error.add_note("JAX has 64-bit arrays only with jax_enable_x64.")
        if any(layout[1]) and any(
            isinstance(v, jax.Array) and not v.ndim for v in leaves
        ):
            error.add_note(
                "A number within a struct or tuple must be static. To let it vary, "
                "make that field a const pointer, and pass an array."
            )
        raise


def refuse_writes(form: Form, leaves: Sequence[Any]) -> None:
    outputs = {form.arguments[n].leaf for n in form.outputs if n in form.arguments}
    for leaf in form.dtypes:
        name, has_memory = form.name_of(leaf), isinstance(leaves[leaf], jax.Array)
        if leaf in outputs and has_memory:
            cure = f"leave {name}= out, or pass a jax.ShapeDtypeStruct"
        elif leaf in form.written and leaf not in outputs:
            cure = f"make it an output, after the `->` of @call. {if_only_read(name)}"
        elif leaf not in outputs and not has_memory:
            raise TypeError(
                f"{form.display_name}: {name} is read, so it takes an array"
            )
        else:
            continue
        problem = f"it writes {name}, but JAX's arrays cannot change"
        raise TypeError(f"{form.display_name}: {problem}; {cure}")


# MERGED: A call as a `jax.custom_vjp`, whose rule runs the backward kernels.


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
