"""The command line.

`main` is the entry point, and `commands` dispatches to generating, `doctor`, `inspect`
or `sanitize`. It imports the tools, the generator and the runtime.
"""
