"""Renders modules as Python, caches them, and keeps the output folder up to date.

`rendering`, `stubs` and `syntax` write the text, and `cache` stores it. `folder`
changes the output, `manifest` records what it was built from, and `history` and
`staleness` read that record back. This folder imports `project` and the layers below
it.
"""
