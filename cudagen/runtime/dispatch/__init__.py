"""Takes a launch or a call from its arguments to a back end, and plans the next one.

This folder imports `native`, `contracts` and the layers below them, and names no back
end.
"""
