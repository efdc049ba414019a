"""The half of cudagen that runs on the author's machine.

settings -> sources -> compile -> reflect -> model -> render -> write, or compare

A run that finds everything in the cache must feel instant, so the modules that it
needs use named tuples and import the later stages only when they have work for them.
"""
