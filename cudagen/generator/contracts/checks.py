"""Checks a contract against its kernel: the launch, `@inplace`, and likely mistakes.

The likely mistakes are only warnings, since each is sometimes intended.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from math import prod

from ...runtime.arrays.dtypes import is_inexact, item_size
from ...runtime.contracts.evaluator import Evaluator
from ...runtime.errors import suggest
from ...runtime.schema.contracts import (
    INPUT,
    OUTPUT,
    SCRATCH,
    Expression,
    Operand,
    mapped_arrays,
    names_behind,
)
from ...runtime.schema.description import Needs
from ..model.module import Kernel, Type
from .expressions import walk
from .mistakes import MistakeError, Mistakes
from .names import Leaf, axis_name, pointers_to, sizes_of
from .parser import Draft

_MOST_THREADS = 1024

# A fraction in an operand of these operations would show in the result.
_KEEP_FRACTIONS = "+", "-", "*", "/", "**", "min", "max", "sqrt", "log2", "exp", "tuple"


def check_launch_lines(draft: Draft, needs: Needs, mistakes: Mistakes) -> None:
    """Check that the launch lines are complete and consistent."""
    launch, grid = draft.launch, draft.lines.get("@grid")
    if grid and "threads" in launch:
        mistakes.add(grid, "@grid and @threads both give the launch. Keep one")
    elif grid and not ("block" in launch or needs.block):
        mistakes.add(grid, "@grid needs a block. Add a line like `@block 256`")
    elif not (grid or "threads" in launch):
        problem = "it has no launch line. Add `@threads n`, or @grid and @block"
        mistakes.add(draft.call, problem)
    if needs.dynamic_shared and "shared" not in launch:
        problem = "it uses extern __shared__ memory. Add a line `@shared bytes`"
        mistakes.add(draft.call, problem)


def check_block_size(draft: Draft, kernel: Kernel, mistakes: Mistakes) -> None:
    """Check a constant `@block` against the kernel's limit on threads.

    This evaluates the draft, which must therefore have no other error.
    """
    constants = Evaluator(kernel.name, draft.lets, kernel.constants)
    if any(constants.value_if_known(each) == 0 for each in draft.requires):
        return  # A @require always fails, so no call chooses this member.
    axes = map(constants.value_if_known, draft.launch.get("block", ()))
    threads = prod(axis for axis in axes if axis is not None)
    bound = kernel.needs.max_threads or _MOST_THREADS
    if threads > _MOST_THREADS:
        limit = f"a block has at most {_MOST_THREADS}. Make it smaller"
    elif threads > bound:
        limit = f"its __launch_bounds__ allow {bound}. Make the two agree"
    else:
        return
    problem = f"@block gives {kernel.name} {threads} threads, but {limit}"
    mistakes.add(draft.lines["@block"], problem)


def check_batch(draft: Draft, kernel: Kernel, mistakes: Mistakes) -> None:
    """Check that a call can be split along each size of `@batch`."""
    sizes = sizes_of(draft, kernel.constants)
    arrays = [o for o in draft.operands.values() if o.role != SCRATCH]
    for name in draft.batch:
        with mistakes.on(draft.lines["@batch"]):
            if name in draft.operands:
                raise MistakeError(
                    f"{name} is an argument, so a shard of the call would still get "
                    "the whole number. Name a size that only arrays give"
                )
            if name not in sizes:
                cure = suggest(name, sizes) or ". Name one that stands alone in a shape"
                raise MistakeError(f"no array of @call has the size {name}{cure}")
            for operand in arrays:
                shape = operand.shape or ()
                using = [a for a in shape if name in names_behind(a, draft.lets)]
                if using[1:] or (using and axis_name(using[0]) != name):
                    raise MistakeError(
                        f"{operand} cannot be split along {name}, which must stand "
                        "alone for one axis of it, or be absent. Remove it from @batch"
                    )
                if operand.role == OUTPUT and not using:
                    _check_sum(operand, name)


def _check_sum(output: Operand, size: str) -> None:
    """Raise if an output that is summed over shards is filled with anything but 0."""
    if output.default and output.default[0] not in (None, 0):
        raise MistakeError(
            f"{output} lacks {size}, so it is a sum over shards, and each would add "
            f"its fill. Fill it with 0, or remove {size} from @batch"
        )


def inplace_pairs(
    draft: Draft, kernel: Kernel, is_generic: bool, mistakes: Mistakes
) -> list[tuple[str, str]]:
    """Check the `@inplace` pairs, and return those that apply to `kernel`.

    The kernel must already have its contract. A generic contract, of a template or
    macro, serves several kernels. If one takes a pair's input as a scalar, that pair
    does not apply to it.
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
        raise MistakeError(f"{name} is not an input or output of @call{cure}")
    return named[name]


def _check_source(operand: Operand, kernel: Kernel) -> None:
    name = operand.name
    if operand.role != INPUT:
        raise MistakeError(
            f"{name} is an output, but the left of `->` is the input that is read. "
            "Write `@inplace input -> output`"
        )
    if not operand.is_array:
        raise MistakeError(f"{name} is not an array. Remove its pair from @inplace")
    if is_written(operand, kernel):
        raise MistakeError(
            f"the kernel may write {name}, but the left of `->` must only be read. If "
            f"the kernel only reads it, write `const {operand}` in @call"
        )


def _check_target(operand: Operand, kernel: Kernel) -> None:
    if operand.role == INPUT and not (operand.is_array and is_written(operand, kernel)):
        raise MistakeError(
            f"the kernel does not write {operand.name}. On the right of `->`, name an "
            "output, or an input array that is written"
        )


def is_written(operand: Operand, kernel: Kernel) -> bool:
    """Return whether a kernel may write an array, by pointer or by tensor map."""
    if operand.const:
        return False
    if kernel.known_contract.steps:  # Each array that no step writes is marked const.
        return operand.is_array
    through_map = mapped_arrays(kernel.known_contract.lets).get(operand.name, False)
    return through_map or not all(p.const for p in pointers_to(operand.name, kernel))


def warn_of_likely_mistakes(
    draft: Draft, kernel: Kernel, leaves: Sequence[Leaf], mistakes: Mistakes
) -> None:
    """Warn of sizes that count the wrong unit, and of divisions that truncate.

    The kernel must already have its contract.
    """
    counts = {leaf.name for leaf in leaves if leaf.type.kind == "int"}
    for name, operand in draft.operands.items():
        size = axis_name(operand.shape[-1]) if operand.shape else None
        if not size or not (size in counts or size in draft.launch.get("threads", ())):
            continue
        check = _miscount if size in counts else _extra_threads
        stated = operand.stated_dtype(kernel.constants)
        for pointer in pointers_to(name, kernel):
            if not pointer.view and (warning := check(operand, stated, size, pointer)):
                mistakes.warn(draft.lines[name], warning)
    divisions = _Divisions(draft, kernel, leaves)
    for line, expression in draft.uses:
        for operator, *operands in walk(expression):
            if operator in ("floor", "ceil") and divisions.truncates(operands[0]):
                mistakes.warn(
                    line,
                    f"`/` truncates between integers, before {operator} sees the "
                    "result. Write `cdiv(a, b)`, `a // b` or `float(a) / b`",
                )
    for name, filled in divisions.truncating():
        mistakes.warn(
            draft.lines[name],
            "`/` truncates between integers, yet the result goes into the floating "
            f"{filled}. Write `float(a) / b`, or `//` to round on purpose",
        )


def _lanes(stated: str | None, pointer: Type) -> int:
    """Return how many array elements one pointee holds, or 0 if that is unknown."""
    dtype = stated or pointer.dtype or pointer.stores
    return (pointer.width or pointer.stride) // item_size(dtype) if dtype else 0


def _extra_threads(
    operand: Operand, stated: str | None, size: str, pointer: Type
) -> str | None:
    """Return a warning if `@threads` counts floats but the kernel takes `float4`."""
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
    """Return a warning if a parameter counts floats but the kernel takes `float4`.

    `size` names both the operand's last axis and an integer parameter.
    """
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
    """Finds the integer divisions whose result ends up in a float parameter."""

    def __init__(self, draft: Draft, kernel: Kernel, leaves: Sequence[Leaf]) -> None:
        self._draft, self._constants = draft, kernel.constants
        self._floating = {leaf.name for leaf in leaves if is_inexact(leaf.type.dtype)}
        self._integers = {leaf.name for leaf in leaves if leaf.type.kind == "int"}
        self._name_is_float = cache(self._find_is_float)

    def truncating(self) -> Iterator[tuple[str, str]]:
        """Yield each name that truncates, and the float parameter that it feeds."""
        for filled in self._floating:
            pending, seen = [filled], {filled}
            while pending:
                name = pending.pop()
                for part in _contributions(self._definition(name)):
                    if self.truncates(part):
                        yield name, filled
                    # A name that also fills an integer parameter is rounded on purpose.
                    elif isinstance(part, str) and part not in {*seen, *self._integers}:
                        seen.add(part)
                        pending.append(part)

    def truncates(self, expression: Expression) -> bool:
        """Return whether an expression is a division of two integers."""
        match expression:
            case ["/", a, b]:
                return not (self._is_float(a) or self._is_float(b))
        return False

    def _definition(self, name: str) -> Expression:
        operand = self._draft.operands.get(name)
        if operand and operand.default:
            return operand.default[0]
        return self._draft.lets.get(name)

    def _is_float(self, expression: Expression) -> bool:
        """Return whether an expression is a float in every call."""
        match expression:
            case str(name):
                return self._name_is_float(name)
            case ["quoted", _, inner]:
                return self._is_float(inner)
            case ["sqrt" | "log2" | "exp", _]:
                return True
            case ["if", _, *branches] | ["and" | "or", *branches]:
                return all(map(self._is_float, branches))
            case [operator, *operands] if operator in (*_KEEP_FRACTIONS, "//", "%"):
                return any(map(self._is_float, operands))
        return isinstance(expression, float)

    def _find_is_float(self, name: str) -> bool:
        if name in self._draft.lets:
            return self._is_float(self._draft.lets[name])
        # An argument is a float only if it fills a float parameter.
        if name in self._draft.operands:
            return name in self._floating
        return isinstance(self._constants.get(name), float)


def _contributions(expression: Expression) -> Iterator[Expression]:
    """Yield an expression, and each part of it whose fraction affects its value."""
    yield expression
    if not isinstance(expression, list):
        return
    operator, *operands = expression
    if operator in ("quoted", "if"):  # Skip the source text or the condition.
        operands = operands[1:]
    elif operator not in _KEEP_FRACTIONS:
        return
    for operand in operands:
        yield from _contributions(operand)
