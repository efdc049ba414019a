"""A module of kernels, the builds of its code, and the overloads in each build.

This folder imports `backends/protocol.py` and the layers below it, and names no back
end.
"""
