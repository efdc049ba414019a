"""One kernel under its contract: what fills its parameters, and which calls suit it."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

from ..arrays.array import Array
from ..errors import Refusal, counted, describe, suggest
from ..modules.build import Overload
from ..schema.contracts import (
    DEVICE_NAMES,
    INPUT,
    OUTPUT,
    Contract,
    Expression,
    Operand,
    mapped_arrays,
    names_behind,
    passed_on,
    show_parameters,
    terms_of,
)
from ..schema.description import TypeInfo
from ..types.aggregates import Opaque
from ..types.base import EXACT, CType, Field, Score, enforce
from ..types.numbers import Floating
from ..types.pointer import Pointer, is_address
from ..types.signature import Args, Held, Kwargs, Signature, arrays_in
from ..types.stand_ins import ArrayView

Given = dict[str, Any]  # by operand: an Array, or whatever else the caller passed


class Leaf(NamedTuple):
    """One value that a contract fills: a parameter, or a field or item of one."""

    # The parameter's index, and then the index of each nested field or item. It is
    # empty for a tensor map's array.
    path: Sequence[int]
    field: Field  # with its name for messages, and its offset among all the parameters
    expression: Expression
    operands: Sequence[Operand]  # the operands that may go into it unchanged


class Member:
    """An overload that has a contract, as one candidate for a function's call.

    A contract names *operands*: the inputs, outputs and scratch arrays of its `@call`
    line. A kernel has parameters. `leaves` says which expression fills each parameter,
    or each field of one.
    """

    def __init__(self, overload: Overload, tuned: Mapping[str, Any] = {}) -> None:
        """Read an overload's contract. `tuned` replaces the values of some `@let`s."""
        self.overload, self.display_name = overload, overload.display_name
        self.name, self.signature = overload.name, overload.signature
        assert overload.contract
        self.contract: Contract = overload.contract
        if tuned:
            self.contract = self.contract._replace(lets={**self.contract.lets, **tuned})
        contract, self.constants = self.contract, overload.info.constants
        self.operands = {operand.name: operand for operand in contract.operands}
        self.inputs, self.outputs = contract.each(INPUT), contract.each(OUTPUT)
        made = (each for each in contract.operands if each.role != INPUT)
        self.prefilled = [o for o in made if o.default and not o.is_optional]
        # The outputs that a caller may turn off, by passing False.
        self.declinable = {each.name for each in self.outputs if each.is_optional}
        # In a shape, any other name is a size that an array binds.
        self.defined = {*self.operands, *contract.lets, *self.constants, *DEVICE_NAMES}
        # For each span or mdspan: its array, its type, and the names of its sizes.
        self.views: list[tuple[str, ArrayView, list[str]]] = []
        self.leaves = [leaf for fill in contract.fills for leaf in self._leaves(*fill)]
        self.mapped = mapped_arrays(contract.lets)
        self.leaves += map(self._leaf_behind_map, range(len(self.mapped)), self.mapped)
        # The types of the leaves that each operand goes into.
        self.ctypes: dict[str, list[Any]] = {name: [] for name in self.operands}
        for leaf in self.leaves:
            for operand in leaf.operands:
                self.ctypes[operand.name].append(leaf.field.ctype)

    def _leaves(self, path: Sequence[int], expression: Expression) -> list[Leaf]:
        """Return the leaves at `path`: one, or a span's pointer and then its sizes."""
        name, ctype, offset = self.overload.signature.fields[path[0]]
        for index in path[1:]:
            step, ctype, inner = (ctype.like or ctype).part(index)
            name, offset = name + step, offset + inner
        names, view, ctype = [], ctype, ctype.like or ctype
        if isinstance(expression, str):
            name, is_pointer = expression, isinstance(ctype, Pointer)
            names = passed_on(name, self.contract.lets) if is_pointer else [name]
        operands = [self.operands[each] for each in names if each in self.operands]
        if isinstance(ctype, Pointer) and operands:
            ctype = ctype.in_function(operands)
        leaves = [Leaf(path, Field(name, ctype, offset), expression, operands)]
        if isinstance(view, ArrayView):
            for _, index_type, at in view.sizes:
                size = Field(f"{name}@{offset + at}", index_type, offset + at)
                leaves.append(Leaf(path, size, size.name, ()))
            self.views.append((name, view, [leaf.expression for leaf in leaves[1:]]))
        return leaves

    def _leaf_behind_map(self, index: int, name: str) -> Leaf:
        """Return an extra pointer for the array behind a tensor map.

        It lies past the last parameter, so the kernel never gets it. It exists so that
        the array is checked, and chooses the device and stream, like any other.
        """
        operand, overload = self.operands[name], self.overload
        const = operand.role == INPUT and not self.mapped[name]
        info = TypeInfo("pointer", align=16, const=const)
        ctype = overload.build.types.pointer("CUtensorMap", info).in_function([operand])
        offset = overload.signature.layout.size + index * ctype.size
        return Leaf((), Field(name, ctype, offset), name, [operand])

    @cached_property
    def flat(self) -> Overload:
        """The same kernel, with a parameter for each leaf."""
        fields = [leaf.field for leaf in self.leaves]
        flat = Overload(self.overload.build, self.overload.info)
        flat.signature = Signature(self.display_name, fields, self.signature)
        return flat

    @cached_property
    def computed_with(self) -> set[str]:
        """The names that an expression computes with, and does not merely pass on."""
        contract = self.contract
        expressions = [*contract.lets.values(), *contract.requires]
        expressions += [each for line in contract.launch.values() for each in line]
        expressions += [each for _, each in contract.fills if isinstance(each, list)]
        for step in contract.steps:
            expressions += [a for a in step.arguments.values() if isinstance(a, list)]
        for operand in contract.operands:
            expressions += [*(operand.shape or ()), *operand.default]
        return {t for each in expressions for t in terms_of(each) if isinstance(t, str)}

    def names_behind(self, expressions: Sequence[Expression]) -> set[str]:
        """Return the names that expressions use, even through `@let`s and defaults."""
        defaults = {o.name: o.default[0] for o in self.operands.values() if o.default}
        return names_behind(["and", *expressions], {**self.contract.lets, **defaults})

    def arrays_behind(self, expression: Expression) -> list[str]:
        """Return the arrays that an expression may stand for, whole or sliced."""
        names = passed_on(expression, self.contract.lets)
        return [n for n in names if n in self.operands and self.operands[n].is_array]

    @property
    def is_ordered(self) -> bool:
        """Whether calls must keep their order, as they use a variable that changes."""
        return self.overload.effects.is_ordered

    def with_parts(self) -> list["Member"]:
        """Return this member, and every member that its steps may run."""
        return [self]

    def pointers_of(self, name: str) -> list[Any]:
        """Return the types of the pointers that an array goes into, or is copied to."""
        copies = (
            copy for copy, source in self.contract.copies.items() if source == name
        )
        return [ctype for each in (name, *copies) for ctype in self.ctypes[each]]

    def uses(self, operand: Operand) -> bool:
        """Return whether a call reads or writes an array, beyond taking its shape."""
        return operand.is_array and bool(self.pointers_of(operand.name))

    def writes(self, operand: Operand) -> bool:
        """Return whether the kernel may write an operand, going by `const` alone."""
        pointers = self.ctypes[operand.name] if operand.is_array else ()
        return not (operand.const or all(pointer.const for pointer in pointers))

    def only_loads(self, name: str) -> bool:
        """Return whether the PTX shows that the kernel never writes this input."""
        operand, effects = self.operands.get(name), self.overload.effects
        if not operand or operand.role != INPUT or name in self.mapped:
            return False
        leaves = (leaf for leaf in self.leaves if operand in leaf.operands)
        return not any(effects.may_write_through(leaf.field.offset) for leaf in leaves)

    def arrays_within(self, given: Given) -> dict[str, Held]:
        """Return the arrays inside the structs, tuples and maps that were passed."""
        return {
            held.name: held
            for leaf in self._leaves_with_parts
            if leaf.expression in given
            for held in arrays_in(leaf.field, given[leaf.expression])
        }

    @cached_property
    def _leaves_with_parts(self) -> list[Leaf]:
        return [
            leaf
            for leaf in self.leaves
            if leaf.operands
            and isinstance(leaf.field.ctype, Opaque)
            and not leaf.field.ctype.numbers
        ]

    def is_floating(self, operand: Operand) -> bool:
        return any(isinstance(ctype, Floating) for ctype in self.ctypes[operand.name])

    def stated_dtype(self, operand: Operand) -> str | None:
        """Return an array's dtype if it is the same in every call, and else None."""
        if operand.dtype is not None:
            return operand.stated_dtype(self.constants)
        dtypes = (p.dtype or p.stores for p in self.ctypes[operand.name])
        return next(filter(None, dtypes), None)

    def __str__(self) -> str:
        return show_parameters(self.contract)

    def bind(self, args: Args, kwargs: Kwargs) -> Given:
        """Match a call's arguments to operands, or raise TypeError.

        An output to allocate is left out, and one that is turned off is None.
        """
        if len(args) > len(self.inputs):
            most = counted(len(self.inputs), "argument")
            problem = f"{most} by position but got {len(args)}"
            raise self._unbound(f"takes {problem}")
        given = {o.name: value for o, value in zip(self.inputs, args, strict=False)}
        for keyword, value in kwargs.items():
            operand = self.operand_for(keyword)
            if operand.name in given:
                raise self._unbound(f"got {keyword} twice")
            if not (value is None and operand.role == OUTPUT):
                given[operand.name] = value
        absent = (each for each in self.inputs if each.name not in given)
        if missing := [each.keyword for each in absent if not each.default]:
            raise self._unbound(f"is missing {', '.join(missing)}")
        for name in self.declinable:
            wish = given.get(name, not self.operands[name].is_optional)
            if wish is True:
                given.pop(name, None)
            elif wish is False:
                given[name] = None
        return given

    def operand_for(self, keyword: str) -> Operand:
        """Return the operand that a keyword names, or raise TypeError."""
        known: list[Operand] = [*self.inputs, *self.outputs]
        for operand in known:
            if keyword in (operand.keyword, operand.name):
                return operand
        nearest = suggest(keyword, (each.keyword for each in known))
        raise self._unbound(f"has no parameter {keyword}{nearest}")

    def _unbound(self, problem: str) -> TypeError:
        return TypeError(f"{self.display_name}{self} {problem}")

    def score(self, name: str, value: object) -> Score:
        """Rate one argument of a call, or raise TypeError if its type is wrong."""
        operand = self.operands[name]
        self._require_kind(operand, value)
        if name in self.contract.copies.values():
            self._require_stated_dtype(operand, value)
        scores = [self._closeness(name, each, value) for each in self.ctypes[name]]
        if not operand.is_array:
            return Score(0, max(scores, default=0))
        stated = operand.dtype and self.stated_dtype(operand)
        is_stated = stated and stated == getattr(value, "dtype", None)
        return Score(max([*scores, EXACT if is_stated else 0]), 0)

    def _require_stated_dtype(self, operand: Operand, value: Any) -> None:
        """Check the dtype of a copy's source, which might not go into any pointer."""
        wanted = self.stated_dtype(operand)
        if wanted and getattr(value, "dtype", None) != wanted:
            got = getattr(value, "dtype", None) or "raw"
            problem = f"{operand.name} is {got}, but must be {wanted}"
            raise TypeError(f"{self.display_name}: {problem}")

    def _require_kind(self, operand: Operand, value: object) -> None:
        """Raise TypeError for a number in an array's place, or the reverse."""
        may_be_none = operand.is_optional or operand.name in self.declinable
        if operand.is_array:
            bare = operand.shape is None and is_address(value)
            if isinstance(value, Array) or bare or (value is None and may_be_none):
                return
            problem = f"takes an array but got {describe(value)}"
        elif self.ctypes[operand.name]:
            return  # The parameter's own type will check the value.
        elif isinstance(value, Array) or (value is None and not may_be_none):
            got = "None" if value is None else "an array"
            problem = f"takes a number but got {got}"
        else:
            return
        raise TypeError(f"{self.display_name}: {operand} {problem}")

    def _closeness(self, name: str, ctype: CType, value: Any) -> int:
        """Rate a value by its type. A wrong value is refused later, after ranking."""
        is_array = isinstance(value, Array)
        try:
            if not isinstance(ctype, Pointer):
                value = value.source if is_array else value
                ctype.convert(value, [])
            elif is_array:
                enforce(ctype.dtype_checks, value)
        except Refusal as refusal:
            if refusal.kind is TypeError:
                refusal.within(name, ctype.name)
                raise refusal.error(self.display_name) from None
        if isinstance(ctype, Pointer):
            # Unlike a launch, a call rates `float4*` as highly as `float*`.
            exact = is_array and value.dtype == (ctype.dtype or ctype.stores)
            return EXACT if exact else 0
        return ctype.closeness(value)
