"""Counts the instructions that have run, and suggests values to reach the others."""

from collections import defaultdict

from .flow import Routine
from .module import Kernel
from .operation import Operation
from .parser import Number

_DEEPEST = 3  # the most instructions between a branch and a constant that decides it


def coverage_of(kernel: Kernel) -> tuple[int, int]:
    """Return (instructions that have run, all instructions) for a kernel."""
    blocks = [block for each in kernel.routines.values() for block in each.blocks]
    every = {each.site[:2] for block in blocks for each in block.operations}
    # A predicated instruction can be in two blocks: one tests its predicate, and one
    # runs it. So count it as missed if either block was never visited.
    skipped = (block for block in blocks if block not in kernel.visited)
    missed = {each.site[:2] for block in skipped for each in block.operations}
    return len(every) - len(missed), len(every)


def untried_constants(kernel: Kernel) -> list[int | float]:
    """Return the constants that decide any branch that has gone only one way so far."""
    found: dict[int | float, None] = {}
    for routine in kernel.routines.values():
        writers = _writers_in(routine)
        for block in routine.blocks:
            if block not in kernel.visited or kernel.visited.issuperset(
                block.successors
            ):
                continue
            operations = block.operations[-1:]
            for _ in range(_DEEPEST):
                keys = dict.fromkeys(key for each in operations for key in each.reads)
                operations = [writer for key in keys for writer in writers[key]]
                operands = (operand for each in operations for operand in each.operands)
                found |= {
                    each.value: None for each in operands if isinstance(each, Number)
                }
    return list(found)


def is_order_dependent(kernel: Kernel) -> bool:
    """Return whether a kernel uses an atomic's result, which varies with order."""
    for routine in kernel.routines.values():
        operations = [each for block in routine.blocks for each in block.operations]
        used = {key for each in operations for key in each.reads}
        for each in operations:
            is_ticket = each.name == "atom" and ".cas" not in each.parsed.opcode
            if is_ticket and not used.isdisjoint(each.writes):
                return True
    return False


def _writers_in(routine: Routine) -> defaultdict[str, list[Operation]]:
    """Return the instructions that compute each register from other registers."""
    writers = defaultdict(list)
    for block in routine.blocks:
        for operation in block.operations:
            for key in operation.writes if operation.is_pure else ():
                writers[key].append(operation)
    return writers
