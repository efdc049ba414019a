"""The cache, the manifest, staleness and the output folder.

It imports `project` and all below that, and the runtime's `description`.
"""
