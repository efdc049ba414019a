"""The size check of a raw launch: each array must have what its shape needs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from math import prod
from typing import Any

from ...arrays.array import Array, is_view
from ...arrays.dtypes import item_size
from ...arrays.readers import readers
from ...description.contracts import Operand, starred
from ...launching.build import Args, Prototype
from ...types.numbers import Integer
from ...types.pointer import Pointer
from .expressions import Scope
from .member import Leaf, Member
from .tracing import Program, Traced, apply

_NULL = Array.abstract(None, (0,))  # given for an array that may not be left out


class Bounds:
    def __init__(self, prototype: Prototype) -> None:
        self._signature, self._member = prototype.signature, Member(prototype)
        leaves, lets = self._member.leaves, self._member.contract.lets
        self._numbers = [
            leaf.field
            for leaf in leaves
            if isinstance(leaf.field.ctype, Integer)
            and isinstance(leaf.expression, str)
        ]
        self._pointers = [
            leaf
            for leaf in leaves
            if isinstance(leaf.field.ctype, Pointer)
            and leaf.operands
            and leaf.path
            and not isinstance(lets.get(leaf.expression), list)  # It may be either.
        ]
        # Of the pointers that the contract calls `const`, among the parameters.
        self.const_offsets = {
            leaf.field.offset
            for leaf in leaves
            if leaf.operands and all(operand.const for operand in leaf.operands)
        }
        self._remembered = lru_cache(16)(self._needs)

    def check(self, args: Args, values: list[Any], will_run: bool) -> None:
        numbers, arrays = self._read(args, values)
        if not will_run:  # To `pack`, None may be a place to fill in later.
            arrays = [None if array is _NULL else array for array in arrays]
        dtypes = tuple([array and array.dtype for array in arrays])
        needs = self._remembered(numbers, dtypes)
        for leaf, array, needed in zip(self._pointers, arrays, needs, strict=True):
            if array and needed > (size := _extent(array)):
                operand, scope = leaf.operands[0], self._scope(numbers, dtypes)
                has = "is None" if array is _NULL else f"has {size} elements"
                problem = f"{operand.name} {has}, but {operand} needs {needed}"
                error = scope.error(
                    ValueError, problem, ["and", *(operand.shape or ())]
                )
                cure = "If it is in bounds, pass it as cudagen.raw(...)"
                raise ValueError(f"{error}. {cure}")

    def trace(
        self, program: Program, sizes: Mapping[Any, int], args: Args, values: list[Any]
    ) -> None:
        """Adds the check. `sizes` are the registers of the arrays' sizes, by path."""
        numbers, arrays = self._read(args, values)
        traced = [
            (
                program.emit("load", offset, -c.size if c.low < 0 else c.size, number)  # type: ignore[attr-defined]
                if c.size <= 8
                else number
            )
            for (_, c, offset), number in zip(self._numbers, numbers, strict=True)
        ]
        needs = self._needs(tuple(traced), tuple(a and a.dtype for a in arrays))
        for (path, *_), array, needed in zip(
            self._pointers, arrays, needs, strict=True
        ):
            if array is _NULL:
                bool(needed > 0)
            elif array:
                size = Traced(program, sizes[tuple(path)], _extent(array))
                bool(needed > size)  # A guard

    def _read(self, args: Args, values: list[Any]) -> tuple[Any, list[Array | None]]:
        data = self._signature.layout.pack(*values)
        numbers = [c.decode(data[at : at + c.size]) for _, c, at in self._numbers]
        return tuple(map(int, numbers)), [
            self._array_at(p, args) for p in self._pointers
        ]

    def _scope(self, numbers: Any, dtypes: Any) -> "_Settled":
        scope = _Settled(self._member)
        scope.numbers |= zip(
            (each.name for each in self._numbers), numbers, strict=True
        )
        names = (leaf.operands[0].name for leaf in self._pointers)
        scope.dtypes = {
            n: dtype for n, dtype in zip(names, dtypes, strict=True) if dtype
        }
        for name, view, sizes in self._member.views:
            given = [scope.numbers[size] for size in sizes]
            scope.bind_axes(name, view.lengths(given, scope.dtypes.get(name)))
        return scope

    def _needs(self, numbers: Any, dtypes: Any) -> list[Any]:
        scope = self._scope(numbers, dtypes)
        return [
            scope.needs(p.operands[0], p.field.ctype.stores) for p in self._pointers
        ]

    def _array_at(self, leaf: Leaf, args: Args) -> Array | None:
        value = args[leaf.path[0]]
        ctype = self._signature.fields[leaf.path[0]].ctype
        for index in leaf.path[1:]:
            step, ctype, _ = ctype.part(index)
            if hasattr(value, "__cudagen_type__"):
                value = vars(value)[step.removeprefix(".")]
            elif isinstance(value, (tuple, list)):
                value = value[index]
            else:  # Bytes hold only addresses.
                return None
        if value is None:
            return None if None in leaf.operands[0].default else _NULL
        waived = is_view(type(value)) and value.raw
        return None if waived else readers[type(value)](value)


def _extent(array: Array) -> Any:
    """The elements from its first to its last, with any gaps."""
    if not array.strides:
        return prod(array.shape)
    pairs = zip(array.shape, array.strides, strict=True)
    return 1 + sum((length - 1) * abs(stride) for length, stride in pairs)


class _Settled(Scope):
    """What a launch's own arguments tell. Asking for more raises LookupError."""

    def __init__(self, member: Member) -> None:
        super().__init__(member.title, member.contract.lets)
        self._member = member
        self.numbers: dict[str, Any] = dict(member.constants)
        self.dtypes: dict[str, str] = {}

    def bind_axes(self, array: str, lengths: Sequence[Any]) -> None:
        """A view tells the kernel its sizes, as parameters of their names would."""
        operand = self._member.operands.get(array)
        if operand and len(operand.shape or ()) == len(lengths):
            for axis, length in zip(operand.shape or (), lengths, strict=True):
                name = axis[1] if starred(axis) else axis
                if isinstance(name, str) and name not in self._member.defined:
                    self.numbers.setdefault(name, length)

    def lookup(self, name: str) -> Any:
        if name not in self.numbers:
            self.numbers[name] = self.evaluate(self._member.contract.lets[name])
        return self.numbers[name]

    def ask(self, question: str, array: str, argument: Any = None) -> Any:
        if question == "dtype":
            return self.dtypes[array]
        term, contract = [question, array, argument], self._member.contract
        for name, value in contract.lets.items():
            if isinstance(value, list) and value[-1] == term and name in self.numbers:
                return self.numbers[name]
        pending = list(contract.requires)
        for requirement in pending:
            match requirement:
                case ["quoted", _, *parts] | ["and", *parts]:
                    pending += parts
                case ["==", left, int(number)] if left == term:
                    return number
        raise LookupError(question)

    def needs(self, operand: Operand, stores: str | None) -> Any:
        """How many elements of the array that was passed; 0 if that is not settled."""
        try:
            needed = self._elements(operand) if operand.shape is not None else 0
            # Any storage will do for a `void*`, or for fp8.
            with suppress(LookupError):
                if wanted := self.evaluate(operand.dtype) or stores:
                    size = needed * item_size(wanted)
                    needed = apply("cdiv", size, item_size(self.dtypes[operand.name]))
        except (LookupError, TypeError, ValueError):
            return 0
        except OverflowError:
            return float("inf")
        return needed

    def _elements(self, operand: Operand) -> Any:
        shape = operand.shape or ()
        lengths = [apply("max", self.evaluate(axis), 0) for axis in shape]
        if not operand.strides:
            return prod(lengths)
        if any(map(starred, shape)):
            raise LookupError("its axes")
        last, step = 0, 1
        for axis in reversed(range(len(shape))):
            for spelled in {axis, axis - len(shape)}.intersection(operand.strides):
                step = self.ask("stride", operand.name, spelled)
            last = last + (lengths[axis] - 1) * apply("max", step, 0)
            step = step * lengths[axis]
        return last + 1 if all(lengths) else 0
