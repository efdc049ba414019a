"""The command line.

`main` is the entry point, and `commands` generates, checks, or dispatches to `hook`,
`doctor`, `inspect`, `sanitize` or `verify`. This folder imports the tools, the
generator and the runtime.
"""
