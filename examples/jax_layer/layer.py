"""Trains a small model with a custom norm and activation, and again with JAX's own.

cudagen && python layer.py

With no GPU, it takes a few steps on the CPU:

cudagen && CUDAGEN_EMULATE=1 python layer.py
"""

import os
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
from jax import Array

from generated import layers

IS_EMULATED = os.environ.get("CUDAGEN_EMULATE", "") not in ("", "0")
# Training becomes unstable after about 170 steps.
STEPS, STEPS_PER_LINE = (20, 5) if IS_EMULATED else (150, 50)
WIDTH = 32
Operation = Callable[[Array, Array], Array]
Weights = dict[str, Array]


def loss(norm: Operation, activation: Operation, weights: Weights, x: Array) -> Array:
    gate, up = jnp.split(norm(x, weights["norm"]) @ weights["up"], 2, axis=-1)
    return jnp.square(activation(gate, up) @ weights["down"] - x * x).mean()


def own_norm(x: Array, weight: Array) -> Array:
    return x * weight * jax.lax.rsqrt(jnp.square(x).mean(-1, keepdims=True) + 1e-5)


def own_swiglu(gate: Array, up: Array) -> Array:
    return jax.nn.silu(gate) * up


def losses(step: Callable[[Weights, Array], tuple[Array, Weights]]) -> list[float]:
    data, up, down = jax.random.split(jax.random.key(0), 3)
    x, found = jax.random.normal(data, (512, WIDTH)), []
    weights = {
        "norm": jnp.ones(WIDTH),
        "up": jax.random.normal(up, (WIDTH, 4 * WIDTH)) / 10,
        "down": jax.random.normal(down, (2 * WIDTH, WIDTH)) / 10,
    }
    for _ in range(STEPS + 1):
        value, gradients = step(weights, x)
        weights = jax.tree.map(jnp.subtract, weights, gradients)
        found.append(float(value))
    return found


def main() -> None:
    if IS_EMULATED:
        jax.config.update("jax_platforms", "cpu")
    own = losses(jax.value_and_grad(partial(loss, own_norm, own_swiglu)))
    step = jax.value_and_grad(partial(loss, layers.rms_norm, layers.swiglu))
    eager, compiled = losses(step), losses(jax.jit(step))
    for i in range(0, STEPS + 1, STEPS_PER_LINE):
        ours = f"ours {eager[i]:.4f}, compiled {compiled[i]:.4f}"
        print(f"step {i}: JAX {own[i]:.4f}, {ours}")


if __name__ == "__main__":
    main()
