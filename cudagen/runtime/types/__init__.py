"""C++ types: which Python values each accepts, and how it packs them into bytes.

`base.py` has the interface, and `table.py` builds a module's types from its
description. This folder imports `arrays`, `schema` and the layers below them.
"""
