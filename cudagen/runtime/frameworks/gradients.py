"""Which backward kernels give the gradients that are wanted, and what each one takes.

A call's *results* are the arrays that its framework differentiates it by. Its *values*
are its leaves, and then its results.
"""

from collections.abc import Callable, Sequence
from math import prod
from typing import Any, NamedTuple

from ..arrays.array import Array
from ..arrays.dtypes import name_of
from ..arrays.readers import is_array
from ..dispatch.function import Function
from ..dispatch.overloads import misfits
from ..schema.contracts import INPUT, OUTPUT, Operand, differentiated
from .arguments import grown
from .form import Argument, Form, if_only_read
from .routing import routed

# By a place among the values; or by name, for what the contract computes.
Kept = dict[Any, Any]


class _Step(NamedTuple):
    family: str
    takes: dict[str, Argument]  # by keyword, as the next two
    computed: dict[str, str]
    gradients: dict[str, tuple[int, Operand]]  # the result, and what takes it
    gives: list[Any]  # for each output, the leaf whose gradient it is, if passed
    writes: set[str]  # the keywords of the inputs that its kernel may change


class Problem(NamedTuple):
    """Unless these gradients of results are zero, those of these leaves are unknown."""

    message: str
    gradients: list[Any]
    leaves: Sequence[int]


class Backward:
    def __init__(
        self, form: Form, results: Sequence[str], wanted: Sequence[int]
    ) -> None:
        """`wanted` are the leaves whose gradients are asked for."""
        self.form, self._results, self.wanted = form, results, wanted
        every = list(map(self._step, form.backward))
        self._taken = {i for step in every for i, _ in step.gradients.values()}
        self._steps = [step for step in every if set(step.gives) & set(wanted)]
        overwritten = [
            form.arguments[n].leaf for n in form.outputs if n in form.arguments
        ]
        known = {*overwritten, *(leaf for step in every for leaf in step.gives)}
        self._missing = [leaf for leaf in wanted if leaf not in known]

        taken = (argument for step in self._steps for argument in step.takes.values())
        places = sorted({place for argument in taken for place in argument.leaves})
        self.arrays = [p for p in places if p in form.dtypes or p >= form.leaf_count]
        self.others = [place for place in places if place not in self.arrays]
        self.computed = {name for s in self._steps for name in s.computed.values()}

    def _step(self, overload: Any) -> _Step:
        form, contract = self.form, overload.contract
        own, step = form.member.contract, _Step(overload.family, {}, {}, {}, [], set())
        for member in form.function.sibling(step.family).members:
            step.writes.update(o.keyword for o in member.inputs if member.writes(o))
        for operand in contract.each(INPUT):
            name, keyword = operand.name, operand.keyword
            if name in self._results:
                place = form.leaf_count + self._results.index(name)
                step.takes[keyword] = Argument(None, range(place, place + 1))
            elif name in form.arguments:
                step.takes[keyword] = form.arguments[name]
            elif name in own.names():
                step.computed[keyword] = name
            elif result := differentiated(name, self._results):
                step.gradients[keyword] = self._results.index(result), operand
            else:  # Of a written array that is absent, or holds integers.
                step.computed[keyword] = name
        inputs = [operand.name for operand in own.each(INPUT)]
        for output in contract.each(OUTPUT):
            argument = form.arguments.get(str(differentiated(output.name, inputs)))
            step.gives.append(argument.leaf if argument else None)
        return step

    def compute(self, bind: Callable[[], Any]) -> Kept:
        """The sizes and defaults that are taken. `bind` gives the call's `Sizes`."""
        operands, kept, sizes = self.form.member.operands, Kept(), None
        is_settled = len(self.form.members) == 1  # Or each may have its own default.
        for name in self.computed:
            default = operands[name].default if name in operands else [name]
            if name not in self.form.member.contract.names():
                kept[name] = None
            elif is_settled and default and not isinstance(default[0], (str, list)):
                kept[name] = default[0]
            else:
                sizes = sizes or bind()
                kept[name] = sizes.lookup(name)
        return kept

    def problems(self, gradients: Sequence[Any]) -> list[Problem]:
        """`gradients` has one for each result, or None where that was not used."""
        display_name, found = self.form.display_name, list[Problem]()
        used = {i: each for i, each in enumerate(gradients) if each is not None}
        for leaf in self._missing if used else ():
            name = self.form.name_of(leaf)
            message = (
                f"{display_name}: no kernel gives the gradient of {name}. Name one that"
                " does in a @backward line, or keep that array out of the"
                " differentiation"
            )
            if leaf in self.form.rewritten:
                message += " in every call, since writing it makes it tracked"
            found.append(Problem(message, list(used.values()), [leaf]))
        for index in sorted(used.keys() - self._taken) if self._steps else ():
            name = self._results[index]
            message = (
                f"{display_name}: {name} was used, but no kernel of its @backward line "
            )
            message += f"takes d{name}"
            if name in self.form.kept:
                message += ". A second derivative passes through this scratch array"
            elif name not in self.form.outputs:
                message += f". {if_only_read(name)}"
            found.append(Problem(message, [used[index]], self.wanted))
        return found

    def run(
        self,
        kept: Kept,
        gradients: Sequence[Any],
        shapes: Sequence[Any],
        zeros: Callable[[int], Any],
        copy: Callable[[Any], Any],
    ) -> dict[int, Any]:
        """By leaf; one that is absent is zero. `shapes` are those of `wanted`.

        `zeros` makes the gradient of a result that was not used. A kernel writes only
        to a `copy`, since the framework shares gradients and kept arrays.
        """
        form, found = self.form, dict[int, Any]()
        for family, takes, computed, taken, gives, writes in self._steps:
            if taken and all(gradients[i] is None for i, _ in taken.values()):
                continue
            kwargs = {keyword: kept[name] for keyword, name in computed.items()}
            for keyword, (tree, places) in takes.items():
                kwargs[keyword] = grown(tree, map(kept.get, places))
            for keyword, (index, operand) in taken.items():
                is_needed = gradients[index] is None and not operand.default
                kwargs[keyword] = zeros(index) if is_needed else gradients[index]
            kwargs |= {k: copy(kwargs[k]) for k in writes if kwargs[k] is not None}
            function = form.function.sibling(family)
            if function.takes_dtype:
                kwargs["dtype"] = next(
                    form.dtypes[i] for i in gives if i in self.wanted
                )
            try:
                given = routed(function)(**kwargs)
            except TypeError:
                _require_instance(form.display_name, function, kwargs)
                raise
            for leaf, each in zip(gives, given if gives[1:] else [given], strict=True):
                if leaf in self.wanted:
                    shape = shapes[self.wanted.index(leaf)]
                    found[leaf] = self._fitted(each, leaf, shape, function.display_name)
        return found

    def _fitted(self, gradient: Any, leaf: int, shape: Any, giver: str) -> Any:
        """A kernel that is told only a count gives a flat gradient."""
        if gradient.shape == shape:
            return gradient
        if gradient.shape == (prod(shape),):
            return gradient.reshape(shape)
        raise ValueError(
            f"{giver} gave a gradient of shape {tuple(gradient.shape)}, but "
            f"{self.form.name_of(leaf)} has shape {tuple(shape)}; mend its @call"
        )


def _require_instance(
    display_name: str, backward: Function, kwargs: dict[str, Any]
) -> None:
    """Raise if no member takes these dtypes, which the caller cannot convert."""
    arrays = {
        keyword: Array.abstract(name_of(display_name, value.dtype), ())
        for keyword, value in kwargs.items()
        if is_array(value)
    }
    arguments = {name: value for name, value in kwargs.items() if name != "dtype"}
    members = backward.members
    if all(any(misfits(member, (), arguments | arrays)) for member in members):
        dtypes = ", ".join(f"{name}: {array.dtype}" for name, array in arrays.items())
        raise TypeError(
            f"{display_name}: its backward, {backward.display_name}, has no instance"
            f" that takes ({dtypes}). Add one, as under `instantiate`, or call"
            f" {display_name} in a dtype that has one"
        ) from None
