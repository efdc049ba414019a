"""Reads the contracts back from a generated module."""

import ast

from cudagen.runtime.schema import formats


def contracts_in(path):
    """Return the contract of each kernel that has one, by the kernel's name."""
    nodes = ast.walk(ast.parse(path.read_text()))
    texts = (node.value for node in nodes if isinstance(node, ast.Constant))
    described = formats.read(next(t for t in texts if '"kernels": [' in str(t)))
    return {
        kernel.name: described.contracts[kernel.contract]
        for kernel in described.kernels
        if kernel.contract is not None
    }
