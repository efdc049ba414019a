"""Checks that the arrays of a plain launch are as large as its contract says.

A launch passes its sizes as numbers, so the check runs the contract backwards:

1. Read the integers that the launch passes, and the dtypes of its arrays.
2. Evaluate each array's shape from those. Skip a shape that they do not determine.
3. Compare the elements that the shape needs with those that the array has.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from math import inf, prod
from operator import le
from typing import Any

from ..arrays.array import Array, is_view
from ..arrays.dtypes import item_size
from ..modules.build import Overload
from ..schema.contracts import Operand, original_name, starred
from ..types.base import Field
from ..types.numbers import Integer
from ..types.pointer import Pointer
from ..types.signature import Args, Arguments
from .evaluator import Evaluator
from .member import Leaf, Member
from .tracer import Program, Tracer, apply

# Stands for None, when passed for an array that is not optional.
_NULL = Array.abstract(None, (0,))

Numbers = tuple[Any, ...]
Dtypes = tuple[str | None, ...]


class Bounds:
    """The size check of one overload."""

    def __init__(
        self, overload: Overload, overrides: Sequence[tuple[str, float]] = ()
    ) -> None:
        """Make the check. `overrides` replace some constants of a shader."""
        self._member = member = Member(overload)
        self._constants = dict(member.constants)
        # Drop every constant, since any of them may be computed from an override.
        if overrides:
            for name in overload.info.shader["overrides"]:
                self._constants.pop(name, None)
            self._constants.update(overrides)
        self._integers = [
            leaf.field
            for leaf in member.leaves
            if isinstance(leaf.field.ctype, Integer)
            and isinstance(leaf.expression, str)
        ]
        lets = member.contract.lets
        self._pointers = [
            leaf
            for leaf in member.leaves
            if isinstance(leaf.field.ctype, Pointer) and leaf.operands and leaf.path
            # Skip a `@let` that chooses between arrays, or slices one.
            and original_name(leaf.expression, lets) not in lets
        ]
        # The offsets of the pointers that the contract calls `const`.
        self.const_offsets = {
            leaf.field.offset
            for leaf in member.leaves
            if leaf.operands and all(operand.const for operand in leaf.operands)
        }
        self._remembered_needs = lru_cache(16)(self._needs)

    def check(self, arguments: Arguments, will_run: bool = True) -> None:
        """Raise ValueError for the first array that is too small."""
        if _hides_sizes(arguments):
            return
        numbers, arrays = self._read(arguments)
        # `pack` allows None, since its caller may fill the pointer in later.
        if not will_run:
            arrays = [None if array is _NULL else array for array in arrays]
        dtypes = tuple([array.dtype if array else None for array in arrays])
        needs = self._remembered_needs(numbers, dtypes)
        for leaf, array, needed in zip(self._pointers, arrays, needs, strict=True):
            if array and needed > (size := _extent(array)):
                operand = leaf.operands[0]
                has = "is None" if array is _NULL else f"has {size} elements"
                error = self._evaluator(numbers, dtypes).error(
                    ValueError,
                    f"{operand.name} {has}, but {operand} needs {needed}",
                    ["and", *(operand.shape or ())],
                )
                cure = "If the kernel stays within that array, wrap it in cudagen.raw"
                raise ValueError(f"{error}. {cure}")

    def for_same_arrays(self, arguments: Arguments) -> Callable[[bytes], bool]:
        """Return a quick size check for other packed arguments with the same arrays."""
        if _hides_sizes(arguments):
            return lambda data: True
        _, arrays = self._read(arguments)
        dtypes = tuple(array.dtype if array else None for array in arrays)
        sizes = [_extent(array) if array else inf for array in arrays]

        def passes(data: bytes) -> bool:
            needs = self._remembered_needs(self._numbers(data), dtypes)
            return all(map(le, needs, sizes))

        return passes

    def trace(
        self, program: Program, sizes: Mapping[Any, int], arguments: Arguments
    ) -> None:
        """Add the check to a program. `sizes` has each array's register, by path."""
        numbers, arrays = self._read(arguments)
        traced = map(partial(_loaded, program), self._integers, numbers)
        dtypes = tuple(array.dtype if array else None for array in arrays)
        needs = self._needs(tuple(traced), dtypes)
        for leaf, array, needed in zip(self._pointers, arrays, needs, strict=True):
            # Converting a tracer to bool records a guard.
            if array is _NULL:
                bool(needed > 0)
            elif array:
                bool(needed > Tracer(program, sizes[tuple(leaf.path)], _extent(array)))

    def _read(self, arguments: Arguments) -> tuple[Numbers, list[Array | None]]:
        arrays = [self._array_at(leaf, arguments.given) for leaf in self._pointers]
        return self._numbers(arguments.packed()), arrays

    def _numbers(self, data: bytes) -> Numbers:
        fields = self._integers
        return tuple([int(c.decode(data[at : at + c.size])) for _, c, at in fields])

    def _array_at(self, leaf: Leaf, args: Args) -> Array | None:
        """Return the array that fills a pointer, or None if it is not to be checked."""
        value = args[leaf.path[0]]
        ctype = self._member.signature.fields[leaf.path[0]].ctype
        for index in leaf.path[1:]:
            step, ctype, _ = ctype.part(index)
            if hasattr(value, "__cudagen_type__"):
                value = vars(value)[step.removeprefix(".")]
            elif isinstance(value, (tuple, list)):
                value = value[index]
            else:  # A struct that was passed as bytes holds addresses, and no arrays.
                return None
        if value is None:
            return None if None in leaf.operands[0].default else _NULL
        assert isinstance(leaf.field.ctype, Pointer)
        is_waived = is_view(type(value)) and value.raw
        return None if is_waived else leaf.field.ctype.read(value)

    def _needs(self, numbers: Numbers, dtypes: Dtypes) -> list[Any]:
        evaluator = self._evaluator(numbers, dtypes)
        return [_needed(evaluator, leaf) for leaf in self._pointers]

    def _evaluator(self, numbers: Numbers, dtypes: Dtypes) -> Evaluator:
        """Return an evaluator of the values that a launch's arguments determine."""
        member, known = self._member, dict[Any, Any](self._constants)
        known |= zip((each.name for each in self._integers), numbers, strict=True)
        for leaf, dtype in zip(self._pointers, dtypes, strict=True):
            if dtype:
                known["dtype", leaf.operands[0].name, None] = dtype
        for array, view, sizes in member.views:
            dtype = known.get(("dtype", array, None))
            lengths = view.lengths([known[size] for size in sizes], dtype)
            known = dict(self._sizes_in_view(array, lengths)) | known
        known = dict(self._strides(known)) | known
        return Evaluator(member.display_name, member.contract.lets, known)

    def _sizes_in_view(
        self, array: str, lengths: Sequence[Any]
    ) -> Iterator[tuple[str, Any]]:
        """Yield the sizes that a view, such as an mdspan, passes to the kernel."""
        operand = self._member.operands.get(array)
        if operand and len(operand.shape or ()) == len(lengths):
            for axis, length in zip(operand.shape or (), lengths, strict=True):
                name = axis[1] if starred(axis) else axis
                if isinstance(name, str) and name not in self._member.defined:
                    yield name, length

    def _strides(self, known: Mapping[Any, Any]) -> Iterator[tuple[Any, Any]]:
        """Yield the strides that a `@require` fixes, or that a `@let` passes on."""
        pending = list(self._member.contract.requires)
        for requirement in pending:
            match requirement:
                case ["quoted", _, *parts] | ["and", *parts]:
                    pending += parts
                case ["==", ["stride", array, axis], int(number)]:
                    yield ("stride", array, axis), number
        for name, value in self._member.contract.lets.items():
            match value:
                case ["quoted", _, ["stride", array, axis]] if name in known:
                    yield ("stride", array, axis), known[name]


def _hides_sizes(arguments: Arguments) -> bool:
    """Return whether a value is on the GPU, where the host cannot read its sizes."""
    pairs = zip(arguments.signature.fields, arguments.given, strict=True)
    return any(field.ctype.hides(value) for field, value in pairs)


def _loaded(program: Program, field: Field, number: int) -> Any:
    """Return a tracer for an integer that a replay loads from the packed arguments."""
    _, ctype, offset = field
    assert isinstance(ctype, Integer)
    width = -ctype.size if ctype.low < 0 else ctype.size  # Negative means signed.
    return program.emit("load", offset, width, number) if ctype.size <= 8 else number


def _needed(evaluator: Evaluator, leaf: Leaf) -> Any:
    """Return how many elements the array of a pointer needs; 0 if that is unknown."""
    operand = leaf.operands[0]
    try:
        needed = _elements(evaluator, operand) if operand.shape is not None else 0
        # A `void*` or fp8 pointer accepts other dtypes, so compare bytes.
        wanted = evaluator.value_if_known(operand.dtype) or leaf.field.ctype.stores
        if wanted and (given := evaluator.value_if_known(["dtype", operand.name])):
            return apply("cdiv", needed * item_size(wanted), item_size(given))
    except (LookupError, TypeError, ValueError):
        return 0
    except OverflowError:
        return inf
    return needed


def _elements(evaluator: Evaluator, operand: Operand) -> Any:
    """Return how many elements an operand spans, from first to last, gaps included."""
    shape = operand.shape or ()
    lengths = [apply("max", evaluator.evaluate(axis), 0) for axis in shape]
    if not operand.strides:
        return prod(lengths)
    if any(map(starred, shape)):
        raise LookupError("the number of its axes is unknown")
    last, step = 0, 1
    for axis in reversed(range(len(shape))):
        for spelled in {axis, axis - len(shape)}.intersection(operand.strides):
            step = evaluator.ask("stride", operand.name, spelled)
        last = last + (lengths[axis] - 1) * apply("max", step, 0)
        step = step * lengths[axis]
    return last + 1 if all(lengths) else 0


def _extent(array: Array) -> Any:
    """Return how many elements an array spans, from first to last, gaps included."""
    if not array.strides:
        return prod(array.shape)
    pairs = zip(array.shape, array.strides, strict=True)
    return 1 + sum((length - 1) * abs(stride) for length, stride in pairs)
