"""Runs functions within jax.jit, jax.grad and jax.vmap, on XLA's own stream.

This folder imports `frameworks` and all below that, and JAX.
"""
