"""C++ types: what each accepts from Python, and the bytes that this becomes.

`base.py` has the interface, and `table.py` builds a module's types from its
description. It imports `arrays`, `schema` and the layers below them.
"""
