"""Keeps JAX's compiled and queued programs in step with reloads and variables."""

import traceback
from contextlib import suppress
from functools import cache
from importlib import import_module

from ... import emulation
from ...arrays.readers import is_array
from ...dispatch.function import Function
from ...modules.module import Module, lock, registry
from ..arguments import Leaves
from . import is_supported, jax

_CALLBACK_MODULES = "jax._src.callback", "jax._src.buffer_callback"

_traced: set[Module] = set()  # the modules that have a kernel in some JAX program


def note_traced(module: Module) -> None:
    """Record that JAX has traced a module's kernel, so that a reload retraces it."""
    with lock:
        # A traced program has the emulation options built in, so clear it when they
        # change.
        if not _traced:
            emulation.after_change.append(jax.clear_caches)
        if module not in _traced:
            # Keep the module alive, since XLA holds only the driver's handles.
            _traced.add(registry.keep(module))
            # JAX cannot tell which programs hold a call, so clear them all.
            module.after_install.append(jax.clear_caches)


def claims(function: Function, leaves: Leaves) -> bool:
    """Return whether JAX must make a call even though it has no arrays.

    An example is a call that seeds a random generator. Made directly, it would run only
    once, while its caller is traced, or it would overtake the calls that JAX has
    queued.
    """
    members = function.members
    operands = (operand for each in members for operand in each.operands.values())
    if any(operand.is_array for operand in operands) or any(map(is_array, leaves)):
        return False
    return _is_staging() or (
        function.module in _traced and any(member.is_ordered for member in members)
    )


def _is_staging() -> bool:
    """Return whether this thread is tracing a program that will run later."""
    if not is_supported() or _trace_state() == _eager_state():
        return False
    # An eager `grad` or `vmap` computes at once, and gives a real array here.
    return isinstance(jax.numpy.zeros((), bool), jax.core.Tracer)


def _trace_state() -> object:
    """Identify the active transforms without starting XLA, which takes GPU memory."""
    name = "get_opaque_trace_state"  # Earlier releases have it in `jax.core`.
    read = getattr(import_module("jax.extend.core"), name, None)
    return (read or getattr(jax.core, name))()


@cache
def _eager_state() -> object:
    with jax.core.eval_context():
        return _trace_state()


def before_access(module: Module, display_name: str, method: str) -> None:
    """Wait for the calls that JAX has queued, before a variable's `get` or `set`.

    Waiting on the driver is not enough, since XLA may not have started them yet.
    """
    if _is_staging():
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
                f"{display_name}.set() was called from a callback, which JAX may run"
                " before or after the kernels that read the variable. Call it outside"
                " the jitted function, or pass the value as an array"
            )
        return
    jax.effects_barrier()
    # The barrier misses calls that have no JAX effect. Such a call matters only if a
    # result of its program is still alive, so wait for every live array.
    for array in jax.live_arrays():
        with suppress(RuntimeError):  # It was donated, or will raise where it is used.
            array.block_until_ready()


def _is_in_callback() -> bool:
    names = (frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(None))
    return any(name in _CALLBACK_MODULES for name in names)
