"""Parses contracts, and checks them against a kernel's parameters, in any language.

A contract passes through these modules in order:

1. `comments` and `tags` find its lines, and join those that were wrapped.
2. `parser` and `expressions` turn the lines into a `Draft`.
3. `linking` fits the draft to one kernel, with `names`, `kinds` and `checks`.
4. `steps` links the functions that run other functions.
5. `families` and `tuning` check what depends on other kernels.

Every stage adds to one `Mistakes` object, so that a run reports all errors together.
This folder imports `model`, `report` and the runtime.
"""
