"""What only the members of a family together can tell of their contracts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from ...runtime.schema.contracts import INPUT, OUTPUT, Operand
from ..model.module import Kernel
from .names import pointers_to


def with_dtype_choices(kernels: Sequence[Kernel]) -> tuple[Kernel, ...]:
    """Marks the functions whose inputs leave the dtype of an output open."""
    open_families = _open_families([kernel for kernel in kernels if kernel.contract])
    return tuple(
        (
            replace(kernel, contract=kernel.contract._replace(takes_dtype=True))
            if kernel.contract and kernel.family in open_families
            else kernel
        )
        for kernel in kernels
    )


def _open_families(functions: Sequence[Kernel]) -> set[str]:
    found = set()
    offered = defaultdict(set)  # by the members that fit the same calls
    for kernel in functions:
        inputs = tuple(_choosing(each, kernel) for each in kernel.contract.each(INPUT))
        for output in kernel.contract.each(OUTPUT):
            if output.dtype:
                dtype = output.stated_dtype(kernel.constants)
            elif not (dtype := next(filter(None, _dtypes(output, kernel)), None)):
                found.add(kernel.family)
            if dtype:
                offered[kernel.family, inputs, output.name].add(dtype)
    return found | {key[0] for key, dtypes in offered.items() if len(dtypes) > 1}


def _choosing(operand: Operand, kernel: Kernel) -> object:
    """What of an input chooses a member. A number or an absent array suits many."""
    if not operand.is_array:
        return "scalar"
    if operand.default:
        return "optional"
    stated = operand.stated_dtype(kernel.constants)
    return frozenset([stated] if stated else _dtypes(operand, kernel))


def _dtypes(operand: Operand, kernel: Kernel) -> list[str | None]:
    return [each.dtype or each.stores for each in pointers_to(operand.name, kernel)]
