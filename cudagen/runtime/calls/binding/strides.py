"""Whether an array can reach a kernel as it is."""

from ...arrays.array import Array, is_view
from ...description.contracts import Operand
from .member import Member


def needs_copy(member: Member, operand: Operand, array: Array) -> bool:
    """Raises where a copy would not do, as the kernel writes the array."""
    if not member.ctypes[operand.name]:
        return False
    if not member.writes(operand):
        return array.negated or not _can_be_followed(operand, array)
    waived = is_view(type(array.source)) and _can_be_followed(operand, array)
    if array.contiguous or waived:
        return False
    cure = "pass a contiguous array"
    if _can_be_followed(operand, array):
        cure += ", or cudagen.strided() of this one"
    raise ValueError(
        f"{member.title}: {operand.name} is written, so it must be contiguous in C "
        f"order; {cure}. If it is only read, the contract should say `const {operand}`"
    )


def _can_be_followed(operand: Operand, array: Array) -> bool:
    """A stride that the kernel is not told must be the next axis's times its length."""
    if array.contiguous or not (operand.strides and array.strides):
        return array.contiguous
    rank, step = len(array.shape), 1
    for axis in reversed(range(rank)):
        if axis in operand.strides or axis - rank in operand.strides:
            step = array.strides[axis]
        elif array.strides[axis] != step and array.shape[axis] != 1:
            return False
        step = step * array.shape[axis]
    return True
