"""What users hold: kernels, families, launches, entries, variables and structs.

It is the top layer of the runtime, and may import every other. The code for contracts
and frameworks is imported at its first use, so that a plain launch does not load it.
"""
