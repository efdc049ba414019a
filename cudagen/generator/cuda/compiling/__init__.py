"""Runs nvcc, NVRTC, nvJitLink and ptxas.

It imports `instances`, `toolchain`, `building` and all below that, and the runtime's
`description`.
"""
