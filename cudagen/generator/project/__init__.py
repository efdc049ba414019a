"""Decides what is to be built.

`settings` and `packages` read the configuration. `discovery` makes a `Recipe` for each
module, and `targets` chooses its GPUs. `labels` and `inputs` name and hash the files
that a compile reads. This folder imports `model`, `system` and the runtime.
"""
