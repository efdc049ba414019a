"""Keeps what JAX has compiled or queued in step with a module's code and variables."""

import traceback
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from importlib import import_module
from typing import Any

from ...arrays.readers import is_array
from ...dispatch.function import Function
from ...modules.module import Module, lock, registry
from .release import is_supported

jax: Any = import_module("jax")

_CALLBACK_MODULES = "jax._src.callback", "jax._src.buffer_callback"

_traced: set[Module] = set()  # the modules whose kernels are in programs of JAX's


def follow(module: Module) -> None:
    """Note that JAX is tracing a call, so that a reload makes it trace again."""
    with lock:
        if module not in _traced:
            _traced.add(registry.keep(module))  # XLA holds only the driver's handles.
            # JAX cannot say which programs hold a call, nor forget only some.
            module.after_install.append(jax.clear_caches)


def claims(function: Function, leaves: Sequence[Any]) -> bool:
    """Return whether JAX must make a call that has no arrays to say so.

    Such a call, as one that seeds a generator, would otherwise run once, while its
    caller is traced, or overtake the calls that JAX has queued.
    """
    members = function.members
    operands = (operand for each in members for operand in each.operands.values())
    if any(operand.is_array for operand in operands) or any(map(is_array, leaves)):
        return False
    return is_staging() or (
        function.module in _traced
        and any(member.overload.effects.is_ordered for member in members)
    )


def is_staging() -> bool:
    """Return whether this thread is tracing a program that will run later."""
    if not is_supported() or _trace_state() == _eager_state():
        return False
    # An eager `grad` or `vmap` computes at once, and gives a real array here.
    return isinstance(jax.numpy.zeros((), bool), jax.core.Tracer)


def _trace_state() -> Any:
    """Tell transforms apart without starting a back end, which takes GPU memory."""
    name = "get_opaque_trace_state"  # Earlier releases have it in `jax.core`.
    read = getattr(import_module("jax.extend.core"), name, None)
    return (read or getattr(jax.core, name))()


@cache
def _eager_state() -> Any:
    with jax.core.eval_context():
        return _trace_state()


def before_access(module: Module, display_name: str, method: str) -> None:
    """Make a variable's `get` or `set` follow all calls that JAX has been given.

    The driver can wait only for kernels that XLA has already started.
    """
    if is_staging():
        raise RuntimeError(
            f"{display_name}.{method}() was called while JAX is tracing, so it would"
            " run once, now, and not when the program runs. Call it outside the jitted"
            " function, or pass the value as an array"
        )
    if module not in _traced:
        return
    if _is_in_callback():  # Waiting for the program that called back would never end.
        if method == "set":
            raise RuntimeError(
                f"{display_name}.set() was called from a callback of JAX's, which has"
                " no order among the kernels that only read it. Call it outside the"
                " jitted function, or pass the value as an array"
            )
        return
    jax.effects_barrier()
    # A pure call has no token, but matters only while a result of its program lives.
    for array in jax.live_arrays():
        with suppress(RuntimeError):  # It was donated, or will raise where it is used.
            array.block_until_ready()


def _is_in_callback() -> bool:
    names = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return any(name in _CALLBACK_MODULES for name in names)
