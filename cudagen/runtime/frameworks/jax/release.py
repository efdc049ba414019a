"""The releases of JAX that functions work with."""

from importlib import import_module
from typing import Any

jax: Any = import_module("jax")

OLDEST = 0, 8, 3


def is_supported() -> bool:
    return tuple(getattr(jax, "__version_info__", ())) >= OLDEST


def require_supported(display_name: str) -> None:
    if not is_supported():
        oldest = ".".join(map(str, OLDEST))
        raise RuntimeError(
            f"{display_name}: calling a function on JAX's arrays needs JAX {oldest} or"
            " later, "
            f'but this is {jax.__version__}; run pip install --upgrade "jax>={oldest}" '
            "with the extra for your CUDA"
        )
