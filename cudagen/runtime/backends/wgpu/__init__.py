"""The wgpu back end, which runs shaders. Start at `backend.py`.

A dispatch checks its arguments (`bindings.py`), finds its pipeline (`pipelines.py`),
and copies and submits (`dispatch.py`). `plans.py` repeats a dispatch without checks.

It imports `contracts` and the layers below it. Only `types.py` can be imported without
wgpu and NumPy.
"""
