"""What runs kernels: each back end is a folder, behind `protocol.py`.

The files here import `types` and all below that.
"""
