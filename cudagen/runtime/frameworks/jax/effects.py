"""The effects by which JAX keeps the count and the order of launches."""

from functools import cache, partial
from importlib import import_module
from typing import Any

from .. import NAMESPACE

jax: Any = import_module("jax")


@cache
def unordered() -> Any:
    """Return the effect of an impure FFI call, which is only never dropped."""
    example = jax.ffi.ffi_call(NAMESPACE, (), has_side_effect=True)
    (effect,) = jax.make_jaxpr(example)().effects
    return effect


@cache
def ordered() -> Any:
    """Return the effect of an ordered `io_callback`.

    JAX knows this effect by identity, and refuses it where the count of calls would
    change: in `checkpoint`, and in a `cond` or `while_loop` under `vmap`. With an
    effect of our own, a branch would also run for the items that did not take it.
    """
    io_callback = import_module("jax.experimental").io_callback
    example = partial(io_callback, print, None, ordered=True)
    (effect,) = jax.make_jaxpr(example)().effects
    _keep_in_loops(effect)
    return effect


def _keep_in_loops(effect: Any) -> None:
    """Stop JAX from moving calls with `effect` out of a `scan` that it differentiates.

    Up to 0.12.1 it runs all that depends on no loop variable once, before the loop,
    whatever its effects, and has no switch for that. Later releases lack the function.
    """
    if jax.__version_info__ >= (0, 12, 2):
        return
    loops: Any = import_module("jax._src.lax.control_flow.loops")
    hoist = loops._scan_known_hoisting  # noqa: SLF001

    def hoist_if_pure(body: Any, constants: Any, residuals: int, *rest: int) -> Any:
        if effect in body.effects:
            return body, constants, [False] * residuals, []
        return hoist(body, constants, residuals, *rest)

    loops._scan_known_hoisting = hoist_if_pure  # noqa: SLF001


def refuse_partitioning(title: str, devices: Any) -> None:
    """Raise if XLA would spread a launch with an effect over several devices.

    `devices` is the axis context of the lowering. XLA cannot partition such a call, and
    replicas of it would each use their own device's variables.
    """
    if hasattr(devices, "manual_axes"):  # within `shard_map`
        sizes = devices.mesh.shape.items()
        is_spread = any(n > 1 and axis not in devices.manual_axes for axis, n in sizes)
    else:
        is_spread = getattr(devices, "num_devices", 1) > 1
    if is_spread:
        raise NotImplementedError(
            f"{title} has an effect, as it has no outputs or uses a variable that a "
            "kernel may write, so XLA cannot spread its call over several devices. "
            "Call it within jax.shard_map over all axes of the mesh, or on one device"
        )
