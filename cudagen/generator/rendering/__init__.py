"""Writes Python. Names and literals are settled here; templates hold only layout."""
