"""Reads other libraries' arrays, and imports none of those libraries."""
