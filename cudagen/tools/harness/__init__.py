"""Makes up calls that a contract allows, and compares their results.

`verify` and `tune` share it. It imports only the runtime.

1. `space.py` tells what can vary between the calls of one member.
2. `cases.py` picks the calls that are worth making, and `solver.py` moves each to the
   nearest one that meets the `@require` lines.
3. `arguments.py` makes a call's arrays, and the Python that would make them again.
4. `comparing.py` compares results.
"""
