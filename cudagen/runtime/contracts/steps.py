"""The steps of a composite: a function that has `@run` lines, and no kernel of its own.

Running a composite, checking a call of it, planning one, tracing it for JAX and
verifying it all go through its steps in the same way. They differ only in what an array
is, and in what it means to call a step. So each is a subclass of `Walk`.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import Any

from ..modules.build import Overload
from ..schema.contracts import SCRATCH, Expression, Operand, Step
from .evaluator import Slice
from .member import Member
from .sizes import Sizes

Values = dict[str, Any]  # by the name of an operand


class CompositeMember(Member):
    """The only member of a composite. It leaves checking dtypes to its steps."""

    def __init__(
        self, overload: Overload, dtypes: Mapping[str, str | None] = {}
    ) -> None:
        """Read a composite's contract. `dtypes` narrows it to one choice of dtypes."""
        super().__init__(overload)
        self._dtypes = dtypes
        self._callees: dict[str, list[Member]] = {}
        skippable = (step for step in self.contract.steps if step.may_be_skipped)
        self.declinable |= {step.results[""] for step in skippable}

    def members_of(self, step: Step) -> list[Member]:
        """Return the members of the function that a step calls."""
        if step.function not in self._callees:
            found = self.overload.build.find(("family", step.function))
            self._callees[step.function] = [member_of(o) for o in found if o.contract]
        return self._callees[step.function]

    def with_parts(self) -> list[Member]:
        return [self, *self._parts]

    @cached_property
    def _parts(self) -> list[Member]:
        members = (
            each for step in self.contract.steps for each in self.members_of(step)
        )
        return [part for member in members for part in member.with_parts()]

    @cached_property
    def last_uses(self) -> dict[str, int]:
        """The index of the last step that takes each name as an argument."""
        return {
            name: index
            for index, step in enumerate(self.contract.steps)
            for name in self.names_behind(list(step.arguments.values()))
        }

    @cached_property
    def is_ordered(self) -> bool:
        return any(member.is_ordered for member in self._parts)

    def stated_dtype(self, operand: Operand) -> str | None:
        return self._dtypes.get(operand.name) or super().stated_dtype(operand)

    def pointers_of(self, name: str) -> list[Any]:
        """Return an array's pointer types, in the first kernel that may take it."""
        found = (
            member.pointers_of(own)
            for step in self.contract.steps
            for own, argument in step.arguments.items()
            if name in self.arrays_behind(argument)
            for member in self.members_of(step)
        )
        return next(filter(None, found), [])

    def uses(self, operand: Operand) -> bool:
        return operand.is_array

    def writes(self, operand: Operand) -> bool:
        return operand.is_array and not operand.const

    def only_loads(self, name: str) -> bool:
        return False


def member_of(overload: Overload) -> Member:
    """Return an overload that has a contract, as a member of its function."""
    has_steps = overload.contract and overload.contract.steps
    return CompositeMember(overload) if has_steps else Member(overload)


class Walk:
    """One pass through the steps of one call. A subclass says what each step does."""

    def __init__(self, sizes: Sizes) -> None:
        """Prepare a pass. `sizes` is the composite's own contract, once bound."""
        assert isinstance(sizes.member, CompositeMember)
        self.sizes, self.member = sizes, sizes.member
        self.location = ""  # names the current step, for an error's message

    def call(self, step: Step, arguments: Values, wanted: tuple[str, ...]) -> Values:
        """Call a step's function, and return the outputs that `wanted` names.

        All names are the called function's. Where arrays are immutable, as in JAX, the
        result also holds a new array for each input that the step writes.
        """
        raise NotImplementedError

    def copy(self, step: Step, source: Any, target: Any) -> Any:
        """Return a copy of an array. `target` is where the caller wants it, or None."""
        raise NotImplementedError

    def sliced(self, array: Any, index: Any) -> Any:
        """Return one slice of an array."""
        return array[index]

    def computed(self, value: Any) -> Any:
        """Return the argument for a computed number, a dtype or None."""
        return value

    def gave(self, operand: Operand, array: Any) -> None:
        """Take note of a step's result."""

    def release(self, array: Any) -> None:
        """Take note that no later step uses a scratch array."""

    def take_steps(self, passed: Mapping[str, Any], kept: Collection[str]) -> Values:
        """Take the steps, and return the arrays that `kept` names.

        `passed` has the caller's arguments, by operand. An optional output that the
        caller has not asked for is returned as None.
        """
        member, sizes = self.member, self.sizes
        values = {n: v for n, v in passed.items() if sizes.given.get(n) is not None}
        returned = {name for name in kept if not sizes.is_absent(member.operands[name])}
        needed = returned | member.last_uses.keys()
        for index, step in enumerate(member.contract.steps):
            title = f"step {index + 1} of {member.display_name}"
            self.location = _location_of(step, title)
            try:
                results = {o: n for o, n in step.results.items() if n in needed}
                (self._call if step.function else self._copy)(step, results, values)
                for name in results.values():
                    self.gave(member.operands[name], values[name])
            except Exception as error:
                add_location(error, self.location)
                raise
            for name in values.keys() - returned:
                is_spent = member.last_uses.get(name, 0) <= index
                if is_spent and member.operands[name].role == SCRATCH:
                    self.release(values.pop(name))
        return {name: values[name] if name in returned else None for name in kept}

    def _call(self, step: Step, results: Mapping[str, str], values: Values) -> None:
        arguments, names = Values(), dict(results)
        for own, expression in step.arguments.items():
            arguments[own], name = self._argument(expression, values)
            if name:
                names[own] = name
        callee = self.member.members_of(step)[0]
        for own, name in step.results.items():
            if name in values:  # The caller passed this output.
                arguments[own] = values[name]
            elif own in results and callee.operands[own].is_optional:
                arguments[own] = True
        for own, array in self.call(step, arguments, tuple(results)).items():
            if own in names:
                values[names[own]] = array

    def _copy(self, step: Step, results: Mapping[str, str], values: Values) -> None:
        for name in results.values():
            source, _ = self._argument(step.arguments[""], values)
            values[name] = self.copy(step, source, values.get(name))

    def _argument(self, expression: Expression, values: Values) -> tuple[Any, str]:
        """Return an argument of a step, and its name if it is a whole operand."""
        if isinstance(expression, str) and expression in values:
            return values[expression], expression
        value = self.sizes.evaluate(expression)
        if isinstance(value, Operand):
            return values[value.name], value.name
        if isinstance(value, Slice):
            return self.sliced(values[value.name], value.position), ""
        return self.computed(value), ""


def by_position(
    inputs: Sequence[Operand], arguments: Values
) -> tuple[list[Any], Values]:
    """Split a step's arguments into the leading positional ones, and keywords."""
    args, kwargs = [], dict(arguments)
    for operand in inputs:
        if operand.name not in kwargs:
            break
        args.append(kwargs.pop(operand.name))
    return args, kwargs


def _location_of(step: Step, title: str) -> str:
    """Say where a step is written, for a message."""
    return f"in {title}{step.place and f', at {step.place}'}: {step.text}"


def add_location(error: Exception, location: str) -> None:
    """Add a line that names a step to an error's message."""
    match error.args:
        case str(message), *rest:
            error.args = f"{message}\n  {location}", *rest
