"""Describes what can vary between a member's calls, and evaluates one such call."""

from collections.abc import Iterator, Mapping, Sequence
from math import prod
from typing import Any, NamedTuple, Self

from ...runtime.arrays.array import records
from ...runtime.arrays.dtypes import DTYPES, item_size
from ...runtime.config import forall_block
from ...runtime.contracts.evaluator import Evaluator
from ...runtime.contracts.member import Member
from ...runtime.contracts.sizes import FRESH_ALIGNMENT
from ...runtime.schema.contracts import (
    INPUT,
    SCRATCH,
    Expression,
    Operand,
    as_bound,
    conjuncts,
    starred,
)
from ...runtime.schema.description import FLAT
from ...runtime.types.numbers import Bool, Enumeration, Floating, Handle, Integer

# The key of a size or scalar is its name. Every other choice is keyed by one of these
# kinds and a name.
IS_PASSED = "is passed"
OFFSET = "offset"
LAYOUT = "layout"
DTYPE = "dtype"
RANK = "rank"
Key = str | tuple[str, str]

# The layouts to try for an array whose strides the contract passes to the kernel
DENSE = "dense"
PADDED, SPACIOUS = "padded", "spacious"  # by 3 elements, and by 64 to 127
TRANSPOSED, REVERSED, REPEATED = "transposed", "reversed", "repeated"

# The ways to draw an array's elements. `Case.values` may instead be a number, which
# asks for floats of about that magnitude.
NORMAL, POSITIVE, WIDE = "normal", "positive", "wide"
HIGHEST, LOWEST = "highest", "lowest"  # the extremes that `@assume` allows
ZERO_INTEGERS, ZEROS = "zero integers", "zeros"

LARGEST_SIZE = 2**40
_SMALL_SIZES = 3, 5, 7, 2, 11, 13  # Unequal, so that a kernel cannot confuse two.


class Case(NamedTuple):
    """The choices that define one call. A scalar with no choice keeps its default."""

    choices: Mapping[Key, Any]
    values: str | float = NORMAL

    def changed(self, changes: Mapping[Any, Any]) -> Self:
        return self._replace(choices={**self.choices, **changes})

    @property
    def key(self) -> tuple[object, ...]:
        return frozenset(self.choices.items()), self.values


class Space:
    """The calls that one member's contract describes.

    Attributes:
        sizes: The names that are the length of some axis.
        integers: The least and greatest value of each size and integer argument.
        reals: The floating-point arguments.
        options: The other things to choose, each with its plainest option first.
        bounds: What `@assume` says of the elements of arrays.
        conditions: What the choices must meet.
    """

    def __init__(self, member: Member, device: Mapping[str, int]) -> None:
        """Read a member's contract. `device` has the values of `SMS` and the like."""
        self.member, self.device = member, device
        contract, operands = member.contract, member.operands
        self.arrays = [o for o in contract.operands if o.is_array and o.role != SCRATCH]
        axes = (name for operand in self.arrays for name in operand.axis_names())
        self.sizes = [
            n for n in dict.fromkeys(axes) if n not in member.defined or n in operands
        ]
        self.integers = dict.fromkeys(self.sizes, (0, LARGEST_SIZE))
        self.reals: list[str] = []
        self.options: dict[Key, Sequence[Any]] = {}
        for operand in member.inputs:
            if not operand.is_array:
                self._add_scalar(operand)
        for operand in self.arrays:
            self._add_array(operand)
        assumed = (c for each in contract.assumes for c in conjuncts(each))
        self.bounds = [bound for c in assumed if (bound := as_bound(c, operands))]
        self.conditions = list(self._conditions())

    def _add_scalar(self, operand: Operand) -> None:
        name, ctypes = operand.name, self.member.ctypes[operand.name]
        ctype = ctypes[0].like or ctypes[0] if ctypes else None
        if isinstance(ctype, Bool):
            self.options[name] = False, True
        elif isinstance(ctype, Enumeration):
            self.options[name] = ctype.enumerators or [0]
        elif isinstance(ctype, Integer) and not isinstance(ctype, Handle):
            least = 0 if name in self.sizes else max(ctype.low, -LARGEST_SIZE)
            self.integers[name] = least, min(ctype.high, LARGEST_SIZE)
        elif isinstance(ctype, Floating) or (
            not ctype and float in map(type, operand.default)
        ):
            self.reals.append(name)
        elif not ctype:  # It is used in the contract, but is not a kernel parameter.
            self.integers.setdefault(name, (0, LARGEST_SIZE))

    def _add_array(self, operand: Operand) -> None:
        name, pointers = operand.name, self.member.pointers_of(operand.name)
        if operand.is_optional:
            self.options[IS_PASSED, name] = True, False
        if not (self._fixed_dtype(operand) or operand.dtype):
            self.options[DTYPE, name] = self._dtypes_named() or ["float32"]
        if pointers:  # The offsets are in bytes.
            least = max(each.align for each in pointers)
            self.options[OFFSET, name] = [
                0,
                *(n for n in (1, 2, 4, 8, 16) if n >= least),
            ]
        if operand.strides and operand.shape:
            layouts = [DENSE, PADDED, SPACIOUS]
            if not self.member.writes(operand):
                layouts += REVERSED, REPEATED
            if len(operand.shape) > 1 and operand.role == INPUT:
                layouts.append(TRANSPOSED)
            self.options[LAYOUT, name] = layouts
        for axis in filter(starred, operand.shape or ()):
            self.options[RANK, axis[1]] = 1, 2, 3, 4

    def _fixed_dtype(self, operand: Operand) -> str | None:
        strides = (each.stride for each in self.member.pointers_of(operand.name))
        stride = 0 if operand.dtype else next(filter(None, strides), 0)
        return self.member.stated_dtype(operand) or (
            records(stride) if stride else None
        )

    def _dtypes_named(self) -> list[str]:
        """Return the dtypes that the contract mentions, for a `void*` to try."""
        contract = self.member.contract
        nodes = nodes_of([*contract.requires, *contract.lets.values()], {})
        named = [node[1] for node in nodes if node[0] == "text"]
        named += (each for each in self.member.constants.values() if each in DTYPES)
        return list(dict.fromkeys(named))

    def _conditions(self) -> Iterator[Expression]:
        member = self.member
        for requirement in member.contract.requires:
            yield from conjuncts(requirement)
        for assumption in member.contract.assumes:
            yield from (
                c for c in conjuncts(assumption) if not as_bound(c, member.operands)
            )
        for operand in member.contract.operands:
            for axis in operand.shape or ():
                if not (starred(axis) or axis in self.sizes):
                    yield [">=", axis, 0]
        for name, view, _ in member.views:
            shape = member.operands[name].shape if name in member.operands else None
            if shape and view.order != FLAT and not any(map(starred, shape)):
                pairs = zip(shape, view.extents, strict=False)
                yield from (["==", axis, fixed] for axis, fixed in pairs if fixed)

    def plainest(self) -> Case:
        """Return a small, dense and aligned call, which may not meet the conditions."""
        choices: dict[Key, Any] = {key: each[0] for key, each in self.options.items()}
        for index, name in enumerate(self.integers):
            choices[name] = _SMALL_SIZES[index % len(_SMALL_SIZES)]
        choices |= dict.fromkeys(self.reals, 0.75)
        for operand in self.member.inputs:
            if operand.default and operand.name not in self.sizes:
                choices.pop(operand.name, None)
        return Case(choices)

    def dtype_of(self, operand: Operand, trial: "Trial") -> str:
        chosen = trial.case.choices.get((DTYPE, operand.name))
        return str(
            self._fixed_dtype(operand) or chosen or trial.evaluate(operand.dtype)
        )


class Trial(Evaluator):
    """A contract's values in one case, before any array exists."""

    def __init__(self, space: Space, case: Case) -> None:
        member = space.member
        super().__init__(member.display_name, member.contract.lets)
        self.space, self.case, self._member = space, case, member

    def _find(self, name: str) -> Any:
        choices, member = self.case.choices, self._member
        if name in choices:
            return choices[name]
        if operand := member.operands.get(name):
            if operand.is_array:
                return operand if choices.get((IS_PASSED, name), True) else None
            return self.evaluate(operand.default[0])
        if name in member.contract.lets:
            return self.evaluate(member.contract.lets[name])
        return (
            member.constants[name]
            if name in member.constants
            else self.space.device[name]
        )

    def ask(self, question: str, array: str, argument: Any = None) -> Any:
        operand = self.lookup(array)
        if question == "aligned":
            offset = self.offset_of(operand) if operand else 0
            return argument > 0 and (offset or FRESH_ALIGNMENT) % argument == 0
        if question == "dtype":
            return operand and self.space.dtype_of(operand, self)
        if question == "stride" and operand:
            return self.strides_of(operand)[argument]
        raise LookupError(array)

    def offset_of(self, operand: Operand) -> int:
        """Return an array's byte offset in its allocation, rounded up to an element."""
        offset = self.case.choices.get((OFFSET, operand.name), 0)
        size = item_size(self.space.dtype_of(operand, self))
        return int(offset + -offset % size)

    def shape_of(self, operand: Operand) -> tuple[int, ...]:
        shape: list[int] = []
        for axis in operand.shape or ():
            if starred(axis):
                shape += [1] * (self.case.choices.get((RANK, axis[1]), 1) - 1)
            shape.append(int(self.evaluate(axis)))
        return tuple(shape)

    def strides_of(
        self, operand: Operand, shape: Sequence[int] | None = None
    ) -> tuple[int, ...]:
        """Return strides in elements. Only strides that the kernel gets can vary."""
        shape = self.shape_of(operand) if shape is None else shape
        layout, rank = self.case.choices.get((LAYOUT, operand.name), DENSE), len(shape)
        told = sorted({axis % rank for axis in operand.strides}) if rank else []
        is_transposed = layout == TRANSPOSED and len(told) == rank
        strides, step = [0] * rank, 1
        for axis in range(rank) if is_transposed else reversed(range(rank)):
            if axis in told:
                step += (
                    {PADDED: 3, SPACIOUS: 64 + -step % 64}.get(layout, 0)
                    if axis < rank - 1 or layout == PADDED
                    else 0
                )
                if axis == told[0]:
                    step *= {REVERSED: -1, REPEATED: 0}.get(layout, 1)
            strides[axis], step = step, step * shape[axis]
        return tuple(strides)

    def block(self) -> tuple[int, ...]:
        """Return the threads of a block, along each axis."""
        needs, launch = self._member.overload.info.needs, self._member.contract.launch
        stated = tuple(
            self.value_if_known(each) or 1 for each in launch.get("block", ())
        )
        return (
            stated
            or needs.block
            or forall_block([needs], len(launch.get("threads", ())))
        )

    def most_elements(self) -> int:
        """Return the size of the largest array."""
        operands = self._member.contract.operands
        present = (o for o in operands if o.is_array and self.lookup(o.name))
        return max((prod(self.shape_of(each)) for each in present), default=0)


def nodes_of(
    expressions: Sequence[Expression], lets: Mapping[str, Expression]
) -> list[list[Expression]]:
    """Return every operation in some expressions, and in the `lets` that they use."""
    pending, seen, nodes = list(expressions), set(), []
    for each in pending:
        if isinstance(each, str) and each in lets and each not in seen:
            seen.add(each)
            pending.append(lets[each])
        elif isinstance(each, list) and each[0] == "quoted":
            pending.append(each[2])
        elif isinstance(each, list):
            nodes.append(each)
            pending += each[1:] if each[0] != "text" else ()
    return nodes
