"""What users hold: kernels, families, launches, entries, variables and structs.

It is the top layer of the runtime, and may import every other. Functions and frameworks
are imported at their first use, so that a plain launch does not load them.
"""
