"""Features that need both the generator and the runtime, or plug into another tool.

`watch` rebuilds on every save, `hatch` is a build hook, and `ipython` is a cell magic.
These import the generator, the runtime and `compile`. `compiling` and `tuning` only
re-export names for pickles.
"""
