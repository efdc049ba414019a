"""Warns of what a contract may say, but most likely does not mean."""

from collections.abc import Iterator, Sequence
from functools import cache

from ...runtime.arrays.dtypes import is_inexact, item_size
from ...runtime.schema.contracts import Expression, Operand
from ..model.module import Kernel, Type
from .mistakes import Mistakes
from .names import Leaf, axis_name, pointers_to
from .reading import Draft

# A fraction in an operand of these would show in the result.
_KEEP_FRACTIONS = "+", "-", "*", "/", "min", "max", "sqrt", "tuple"


def warn_of_doubts(
    draft: Draft, kernel: Kernel, leaves: Sequence[Leaf], mistakes: Mistakes
) -> None:
    """`kernel` has its contract."""
    counts = {leaf.name for leaf in leaves if leaf.type.kind == "int"}
    for name, operand in draft.operands.items():
        size = axis_name(operand.shape[-1]) if operand.shape else None
        if size and (size in counts or size in draft.launch.get("threads", ())):
            miscount = _miscount if size in counts else _extra_threads
            stated = operand.stated_dtype(kernel.constants)
            for pointer in pointers_to(name, kernel):
                if not pointer.view and (
                    doubt := miscount(operand, stated, size, pointer)
                ):
                    mistakes.warn(draft.lines[name], doubt)
    for name, filled in _Divisions(draft, kernel, leaves).truncating():
        mistakes.warn(
            draft.lines[name],
            f"`/` truncates between integers, yet the result goes into the floating "
            f"{filled}. Write `float(a) / b`, or `//` to round on purpose",
        )


def _lanes(stated: str | None, pointer: Type) -> int:
    """Return how many elements a pointer's target holds, or 0 if that is unknown."""
    dtype = stated or pointer.dtype or pointer.stores
    return (pointer.width or pointer.stride) // item_size(dtype) if dtype else 0


def _extra_threads(
    operand: Operand, stated: str | None, size: str, pointer: Type
) -> str | None:
    """Tell of a thread for each element, where the kernel takes them in groups."""
    if (lanes := _lanes(stated, pointer)) <= 1:
        return None
    return (
        f"{size} counts the elements of the array {operand.name}, but the kernel takes "
        f"`{pointer.spelled}`, so @threads gives {lanes} threads for each of those. "
        f"Write `@threads {size} / {lanes}`, or `{operand.name}[{size}, {lanes}]`. For "
        f"a thread per element, write `@let threads = {size}` and `@threads threads`"
    )


def _miscount(
    operand: Operand, stated: str | None, size: str, pointer: Type
) -> str | None:
    """`size` is its last axis, and the kernel takes it as it is."""
    dtype = stated or pointer.dtype or pointer.stores
    problem = (
        f"{size} counts the elements of the array {operand.name}, but the kernel takes "
        f"`{pointer.spelled}`, and most likely counts what that points to."
    )
    if (lanes := _lanes(stated, pointer)) > 1:
        return (
            f"{problem} Write `{operand.name}[count]` with `@let {size} = count / "
            f"{lanes}`, or `{operand.name}[{size}, {lanes}]`. If it does count "
            f"elements, write `@let {size} = count`"
        )
    if not dtype and pointer.stride > 1:
        return (
            f"{problem} If a struct is k elements, write `{operand.name}[count]` with "
            f"`@let {size} = count / k`, or `{operand.name}[{size}, k]`. For an array "
            f"of records, write `@let {size} = count`"
        )
    return None


class _Divisions:
    def __init__(self, draft: Draft, kernel: Kernel, leaves: Sequence[Leaf]) -> None:
        self._draft, self._constants = draft, kernel.constants
        self._floating = {leaf.name for leaf in leaves if is_inexact(leaf.type.dtype)}
        self._integers = {leaf.name for leaf in leaves if leaf.type.kind == "int"}
        self._name_is_float = cache(self._find_is_float)

    def truncating(self) -> Iterator[tuple[str, str]]:
        """Each name that divides integers, and a floating one that gets the result."""
        for filled in self._floating:
            pending, seen = [filled], {filled}
            while pending:
                name = pending.pop()
                for part in _contributions(self._definition(name)):
                    match part:
                        case ["/", a, b] if not (
                            self._is_float(a) or self._is_float(b)
                        ):
                            yield name, filled
                        # One that fills an integer is meant to be whole.
                        case str() if part not in seen and part not in self._integers:
                            seen.add(part)
                            pending.append(part)

    def _definition(self, name: str) -> Expression:
        operand = self._draft.operands.get(name)
        if operand and operand.default:
            return operand.default[0]
        return self._draft.lets.get(name)

    def _is_float(self, expression: Expression) -> bool:
        """In every call."""
        match expression:
            case str(name):
                return self._name_is_float(name)
            case ["quoted", _, inner]:
                return self._is_float(inner)
            case ["sqrt", _]:
                return True
            case ["if", _, *branches] | ["and" | "or", *branches]:
                return all(map(self._is_float, branches))
            case [operator, *operands] if operator in (*_KEEP_FRACTIONS, "//", "%"):
                return any(map(self._is_float, operands))
        return isinstance(expression, float)

    def _find_is_float(self, name: str) -> bool:
        if name in self._draft.lets:
            return self._is_float(self._draft.lets[name])
        if name in self._draft.operands:  # With no parameter, it is what was passed.
            return name in self._floating
        return isinstance(self._constants.get(name), float)


def _contributions(expression: Expression) -> Iterator[Expression]:
    """It, and each part of it whose fraction would show in its value."""
    yield expression
    if not isinstance(expression, list):
        return
    operator, *operands = expression
    if operator in ("quoted", "if"):  # Their first is a text, or a condition.
        operands = operands[1:]
    elif operator not in _KEEP_FRACTIONS:
        return
    for operand in operands:
        yield from _contributions(operand)
