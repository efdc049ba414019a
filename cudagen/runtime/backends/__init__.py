"""The back ends that run kernels. Each is a folder that implements `protocol.py`.

`protocol.py` and `limits.py` import `types` and the layers below it.
"""
