"""The wgpu back end, which runs shaders. Start at `backend.py`.

It imports `contracts` and all below that. Only `types.py` can be imported without wgpu
and NumPy.
"""
