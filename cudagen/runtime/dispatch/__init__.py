"""Takes a launch or a call from its arguments to a back end, on the slow path.

It imports `native`, `contracts` and all below them, and names no back end.
"""
