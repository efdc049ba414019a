"""What a contract says of one call or launch. Nothing here allocates or launches.

It imports `cuda` and all below that. Without a contract, nothing uses it.
"""
