"""Functions under jax.jit, jax.grad and jax.vmap, running on XLA's own stream.

This folder imports `frameworks` and the layers below it, CUDA's back end, and JAX.

How a call becomes a JAX primitive:

1. `calls` wraps the call in `jax.jit`. JAX's arrays are traced; all else is static.
2. `sharding` gives the arrays the types that JAX expects on a mesh of devices.
3. `autodiff` wraps the rest in a `custom_vjp`, whose rule calls the backward kernels.
4. `launches` evaluates the contract on the traced shapes, and packs a launch that lacks
   only the addresses of its arrays.
5. `primitive` binds one primitive, with that launch as its parameter. Its rules give
   the types of the results, the effects, the loop for `vmap`, and the lowering.
6. `targets` lowers it to a custom call. When the program runs, XLA passes its buffers
   to the C extension or to a Python callback, which fills in the addresses and
   launches.

A call with `@batch` first stays whole, as the primitive in `batching`. `vmap` can then
merge its items, and `shards` can give each device a part of it.

`state` keeps JAX's compiled and queued programs in step with reloads and variables.
"""

from importlib import import_module
from typing import Any, TypeAlias

jax: Any = import_module("jax")

# JAX is optional, so the type checker cannot see its types. This alias only documents
# what is meant.
JaxArray: TypeAlias = Any

OLDEST = 0, 8, 3


def is_supported() -> bool:
    return tuple(getattr(jax, "__version_info__", ())) >= OLDEST


def require_supported(display_name: str) -> None:
    """Raise RuntimeError if this release of JAX is too old to call a function."""
    if not is_supported():
        oldest = ".".join(map(str, OLDEST))
        raise RuntimeError(
            f"{display_name}: calling a function on JAX's arrays needs JAX {oldest} or"
            f" later, but this is {jax.__version__}; run pip install --upgrade"
            f' "jax>={oldest}", with the extra for your CUDA'
        )
