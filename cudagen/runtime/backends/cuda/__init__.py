"""The CUDA back end, which launches kernels through the driver. Start at `backend.py`.

It imports `native` and the layers below it, and cuda.bindings at the first launch.
"""
