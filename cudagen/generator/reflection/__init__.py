"""Asks the compiler's own output what the source declares. Nothing here parses C++."""
