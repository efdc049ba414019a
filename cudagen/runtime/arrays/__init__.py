"""Describes the arrays of other libraries, and imports none of those libraries.

A *reader* is a function that describes a value as an `Array` (`array.py`), and
`readers.py` picks one for each value. Of the runtime, this folder imports only
`errors`.
"""
