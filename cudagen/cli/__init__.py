"""The command line.

`main` is the entry point, and `commands` generates, checks, or dispatches to `hook`,
`doctor`, `inspect` or `sanitize`. They import the tools, generator and runtime.
"""
