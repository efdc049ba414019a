"""Makes a call on JAX's arrays as a jitted function, or says why JAX cannot make it."""

import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

from ... import emulation
from ...arrays.array import Array, is_tracer
from ...arrays.readers import is_array
from ...contracts.member import Member
from ...dispatch.function import Function
from ...dispatch.lookup import function_of
from ..arguments import Leaves, Structure, constant, unflatten
from ..specialization import Specialization, specialize, suggest_const
from . import JaxArray, jax, require_supported, sharding, state
from .autodiff import differentiable
from .launches import abstract
from .shards import ShapedCall, on_explicit_shards

_TRACED = object()  # holds the place of an array among a call's static leaves


def call(function: Function, structure: Structure, leaves: Leaves) -> Any:
    """Make a call through `jax.jit`, whether or not JAX is already tracing."""
    arrays = [leaf for leaf in leaves if isinstance(leaf, jax.Array)]
    others = [leaf for leaf in leaves if not isinstance(leaf, jax.Array)]
    if any(map(is_array, others)):
        # With another library's GPU arrays and no tracer, this is an ordinary call.
        is_on_gpu = any(hasattr(leaf, "__cuda_array_interface__") for leaf in others)
        if is_on_gpu and not any(is_tracer(type(leaf)) for leaf in arrays):
            args, kwargs = unflatten(structure, leaves)
            return function.slow_path(*args, **kwargs)
        _check_kinds(function, structure, leaves)
    # In the middle of a reload, the caller may still hold the old build's function.
    function = function_of(function.module, function.key)
    statics = tuple(map(_static, leaves))
    jitted = _jitted(function, structure, statics, repr(statics))
    if emulation.current() and arrays and all(map(_is_on_cpu, arrays)):
        from .emulated import call_eagerly  # Only the emulator needs its back end.

        return call_eagerly(jitted, arrays)
    return jitted(*arrays)


def _is_on_cpu(array: JaxArray) -> bool:
    """Return whether an array is on the CPU. A tracer is on no device yet."""
    devices = () if is_tracer(type(array)) else array.devices()
    return any(device.platform == "cpu" for device in devices)


def _static(leaf: object) -> object:
    if isinstance(leaf, jax.Array):
        return _TRACED
    return leaf if isinstance(leaf, jax.ShapeDtypeStruct) else constant(leaf)


@lru_cache(1024)
def _jitted(
    function: Function, structure: Structure, statics: Leaves, statics_repr: str
) -> Callable[..., Any]:
    """Return a jitted function that takes a call's arrays, and makes the call.

    `statics_repr` is only a key of the cache. It tells apart values that compare equal,
    such as 1, 1.0 and True, or 0.0 and -0.0.
    """

    def leaves_with(arrays: Sequence[JaxArray]) -> Leaves:
        remaining = iter(arrays)
        return [next(remaining) if each is _TRACED else each for each in statics]

    def traced(*arrays: JaxArray) -> Any:
        leaves = leaves_with(arrays)
        with _adding_hints(structure, leaves):
            _check_kinds(function, structure, leaves)
            spec = specialize(function, structure, leaves, abstract)
        _check_writes(spec, leaves)
        run = differentiable(spec, leaves_with)

        def outputs_of(*whole: JaxArray) -> Sequence[JaxArray]:
            return run(*whole)[: len(spec.outputs)]

        if batched := ShapedCall.of(spec, leaves_with, arrays):
            outputs = on_explicit_shards(batched, outputs_of, arrays, spec.outputs)
        else:
            outputs = outputs_of(*sharding.conform(arrays, per_device=spec.is_ordered))
        return spec.returned(sharding.shard_like_inputs(spec, leaves, outputs))

    require_supported(function.display_name)
    state.note_traced(function.module)
    _, traced.__name__ = function.key  # JAX shows this name in jaxprs and profiles.
    return jax.jit(traced)  # type: ignore[no-any-return]


def _check_kinds(function: Function, structure: Structure, leaves: Leaves) -> None:
    """Refuse a JAX array passed for a number, and any other library's array."""
    args, kwargs = unflatten(structure, list(map(abstract, leaves)))
    members = function.members
    names = (operand.name for operand in members[0].inputs)
    for name, value in (*zip(names, args, strict=False), *kwargs.items()):
        takes_array = {m.operands[name].is_array for m in members if name in m.operands}
        if type(value) is Array and takes_array == {False}:
            raise TypeError(f"{function.display_name}: {_not_static(members[0], name)}")
        if is_array(value) and takes_array == {True}:
            raise TypeError(
                f"{function.display_name}: {name} is an array of"
                f" {type(value).__module__}, but this call uses JAX; convert it with"
                " jax.numpy.asarray"
            )


def _not_static(member: Member, name: str) -> str:
    cure = "pass a Python number, and list it in static_argnames of any jax.jit"
    if name in member.computed_with or not member.ctypes.get(name):
        return f"{name} must be static, as the contract computes with it: {cure}"
    ctype = member.ctypes[name][0].name
    return (
        f"{name} is `{ctype}` but got a JAX array. Either {cure}; or pass it as "
        f"an array: declare `const {ctype}* {name}`, and write {name}[] in @call"
    )


@contextmanager
def _adding_hints(structure: Structure, leaves: Leaves) -> Iterator[None]:
    """Add JAX-specific advice to an error about an argument's type."""
    try:
        yield
    except TypeError as error:
        if re.search(r"(int|float)64", str(error)) and not jax.config.jax_enable_x64:
            error.add_note("JAX has 64-bit arrays only with jax_enable_x64.")
        _, trees = structure
        has_scalar = any(isinstance(v, jax.Array) and v.ndim == 0 for v in leaves)
        if any(trees) and has_scalar:
            error.add_note(
                "A number within a struct or tuple must be static. To let it vary, "
                "make that field a const pointer, and pass an array."
            )
        raise


def _check_writes(spec: Specialization, leaves: Leaves) -> None:
    """Refuse to write a JAX array, or to read a `jax.ShapeDtypeStruct`."""
    for leaf in spec.dtypes:
        name, is_output = spec.name_of(leaf), leaf in spec.passed_outputs
        has_values = isinstance(leaves[leaf], jax.Array)
        immutable = (
            f"{spec.display_name}: it writes {name}, but JAX's arrays cannot change"
        )
        if is_output:
            if has_values:
                raise TypeError(
                    f"{immutable}; leave {name}= out, or pass a jax.ShapeDtypeStruct"
                )
        elif leaf in spec.written:
            raise TypeError(
                f"{immutable}; make it an output, after the `->` of @call."
                f" {suggest_const(name)}"
            )
        elif not has_values:
            raise TypeError(
                f"{spec.display_name}: {name} is read, so it takes an array, and not a"
                " jax.ShapeDtypeStruct"
            )
