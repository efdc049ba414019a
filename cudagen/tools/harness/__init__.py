"""Generates calls that a contract allows, and compares their results.

`verify` and `tune` share this folder, which imports only the runtime. A *case* is one
generated call, described by its sizes, scalars and array layouts. A *phantom* is an
array that is too large to allocate: every load from it gives one value.

1. `space.py` describes what can vary between the calls of one member.
2. `cases.py` picks the calls that are worth making, and `solver.py` moves each to the
   nearest one that meets the `@require` lines.
3. `arguments.py` makes a call's arrays, and Python source that reproduces them.
4. `comparing.py` compares results.
"""
