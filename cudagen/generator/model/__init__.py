"""What is known of a compiled module, whatever its source language.

A front end fills in a `ModuleModel`. `naming` gives everything in it a Python name, and
`description` turns it into the data that the runtime reads. This folder imports
`report` and the runtime's `schema`.
"""
