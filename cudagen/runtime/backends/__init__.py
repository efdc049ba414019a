"""The back ends that run kernels. Each is a folder that implements `protocol.py`.

The two files here import `types` and the layers below it.
"""
