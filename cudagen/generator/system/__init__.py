"""Files and processes, and all that differs in them between Windows and POSIX.

Of cudagen, this folder imports only `report`. Only Windows imports `kernel32`.
"""
