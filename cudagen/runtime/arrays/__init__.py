"""Describes the arrays of other libraries, and imports none of those libraries.

`array.py` has the description, and `readers.py` picks the reader for a value. Of the
runtime, this folder imports only `errors`.
"""
