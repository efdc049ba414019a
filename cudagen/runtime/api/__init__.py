"""What users hold: modules, kernels, families, launches, variables and structs.

It imports `cuda`, `cuda.fast` and all below them.
"""
