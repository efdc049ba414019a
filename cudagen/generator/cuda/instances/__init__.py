"""Many instances or kernels: working in parts, and naming the one that failed.

It only reads and writes text, and imports `toolchain` and all below that.
"""
