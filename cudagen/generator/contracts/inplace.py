"""Checks the pairs of a contract's `@inplace` lines against one kernel."""

from collections.abc import Iterable

from ...runtime.errors import suggest
from ...runtime.schema.contracts import INPUT, SCRATCH, Operand, mapped_arrays
from ..model.module import Kernel
from .mistakes import MistakeError, Mistakes
from .names import pointers_to
from .reading import Draft


def inplace_pairs(
    draft: Draft, kernel: Kernel, is_generic: bool, mistakes: Mistakes
) -> list[tuple[str, str]]:
    """Return the pairs that apply to `kernel`, which already has its contract.

    A generic contract serves several kernels, as that of a template or macro does. A
    pair is dropped for those of them that take its input as a scalar.
    """
    pairs = []
    for (read, written), line in draft.inplace.items():
        with mistakes.on(line):
            source = _operand(read, draft.operands.values())
            target = _operand(written, draft.operands.values())
            if is_generic and not source.is_array:
                continue
            _check_source(source, kernel)
            _check_target(target, kernel)
            pairs.append((read, written))
    return pairs


def _operand(name: str, operands: Iterable[Operand]) -> Operand:
    named = {each.name: each for each in operands if each.role != SCRATCH}
    if name not in named:
        cure = suggest(name, named) or ". Name two of its arrays"
        raise MistakeError(f"{name} is no input or output of @call{cure}")
    return named[name]


def _check_source(operand: Operand, kernel: Kernel) -> None:
    name = operand.name
    if operand.role != INPUT:
        raise MistakeError(
            f"{name} is an output, but the left of `->` is the input that is read. "
            "Write `@inplace input -> output`"
        )
    if not operand.is_array:
        raise MistakeError(f"{name} is no array. Remove its pair from @inplace")
    if _is_written(operand, kernel):
        raise MistakeError(
            f"the kernel may write {name}, but the left of `->` must only be read. If "
            f"it is, write `const {operand}` in @call"
        )


def _check_target(operand: Operand, kernel: Kernel) -> None:
    if operand.role == INPUT and not (
        operand.is_array and _is_written(operand, kernel)
    ):
        raise MistakeError(
            f"the kernel does not write {operand.name}. On the right of `->`, name an "
            "output, or an input array that is written"
        )


def _is_written(operand: Operand, kernel: Kernel) -> bool:
    if operand.const:
        return False
    through_map = mapped_arrays(kernel.contract.lets).get(operand.name, False)
    return through_map or not all(p.const for p in pointers_to(operand.name, kernel))
