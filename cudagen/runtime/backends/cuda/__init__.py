"""The CUDA back end; `backend.py` is its way in.

It imports `launching` and all below that, and cuda.bindings at the first launch.
"""
