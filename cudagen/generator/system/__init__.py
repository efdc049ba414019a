"""What differs between Windows and POSIX. It imports only `reporting`.

Only Windows imports `kernel32`.
"""
