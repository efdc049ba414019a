"""Templates and their instances: finding them, working in parts, naming a failure.

It only reads and writes text, and imports `toolchain` and all below that.
"""
