"""Matches a function's backward kernels to one of its calls, and runs them.

A call's *leaves* are its flattened arguments (see `arguments.py`). Its *results* are
the arrays for which the framework supplies gradients in the backward pass. Its *values*
are its leaves followed by its results, so that one index can name either.

How backward kernels are matched, by the names in their contracts:

1. Each input of a backward kernel is the first of these that its name fits:
   a. a result or an argument of the forward call, which is saved for it;
   b. a size, `@let` or default of the forward contract, which is computed for it;
   c. the gradient of a result, as `dy` or `grad_y` is of `y`.
2. Each output, such as `dx` or `grad_x`, is the gradient of the forward's input `x`.
3. Only the kernels that give a wanted gradient will run, and only what they take is
   saved.
4. A gradient is *missing* if it is wanted and no kernel gives it, or if a result was
   used and no kernel takes that result's gradient. This is an error only once the
   backward pass runs, so that a function with no `@backward` can take tracked arrays.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from math import prod
from typing import Any, NamedTuple

from ..arrays.array import Array
from ..arrays.dtypes import is_inexact, name_of
from ..arrays.readers import is_array
from ..contracts.member import Member
from ..contracts.sizes import Sizes
from ..dispatch.function import Function
from ..dispatch.overloads import misfits
from ..schema.contracts import INPUT, OUTPUT, Operand, differentiated, original_name
from ..types.signature import Kwargs
from .arguments import Argument, Leaves, rebuild
from .routing import routed
from .specialization import Specialization, suggest_const

# What the forward pass saves for the backward pass. An int key is the index of a value,
# and a str key is a name that the contract computed.
Saved = dict[int | str, Any]
Gradients = Sequence[Any]  # one for each result, or None where that was not used
Shape = tuple[int, ...]


@dataclass
class _Step:
    """One backward kernel, and the source of each argument, by its keyword."""

    family: str
    writes: set[str]  # the inputs that the kernel may change
    saved: dict[str, Argument] = field(default_factory=dict)
    computed: dict[str, str] = field(default_factory=dict)
    # The index of a result, and the operand that takes its gradient.
    gradients: dict[str, tuple[int, Operand]] = field(default_factory=dict)
    # For each output, the leaf whose gradient it is, or None if that was not passed.
    gives: list[int | None] = field(default_factory=list)
    optional: dict[int, str] = field(default_factory=dict)  # outputs, by their index
    # By index, each output that is only a copy of an input, and both their keywords.
    copies: dict[int, tuple[str, str]] = field(default_factory=dict)


class MissingGradient(NamedTuple):
    """A gradient that no kernel gives.

    The gradients of `leaves` are right only if all of `gradients` are zero. Otherwise
    `message` is raised.
    """

    message: str
    gradients: Gradients
    leaves: Sequence[int]


class Backward:
    """The backward pass of a specialization, for one choice of wanted gradients.

    Attributes:
        wanted: The leaves whose gradients are asked for.
        saved_arrays: The indices of the values to save that are arrays.
        saved_constants: The indices of the other values to save.
        computed: The names of the sizes, `@let` values and defaults to save.
        lacks: The optional outputs that this pass needs, and the call did not ask for.
    """

    # If an output only copies an input, return that input: a framework lets gradients
    # share memory.
    skips_copies = True

    def __init__(
        self, spec: Specialization, result_names: Sequence[str], wanted: Sequence[int]
    ) -> None:
        self.spec, self._result_names, self.wanted = spec, result_names, wanted
        steps = [self._match(kernel) for kernel in spec.backward_kernels]
        self._steps = [step for step in steps if set(step.gives) & set(wanted)]

        self._taken_results = {i for step in steps for i, _ in step.gradients.values()}
        # A passed output is overwritten, so its old values have a zero gradient.
        known = spec.passed_outputs.union(*(step.gives for step in steps))
        self._unknown_leaves = [leaf for leaf in wanted if leaf not in known]

        arguments = (each for step in self._steps for each in step.saved.values())
        saved = sorted({index for argument in arguments for index in argument.leaves})
        self.saved_arrays = [
            index for index in saved if index in spec.dtypes or index >= spec.leaf_count
        ]
        self.saved_constants = [i for i in saved if i not in self.saved_arrays]
        self.computed = {n for step in self._steps for n in step.computed.values()}
        self.lacks = [name for name in spec.absent if self._needs(name)]

    def _needs(self, output: str) -> bool:
        """Return whether a kernel that will run needs an output, or its gradient."""
        kernels = (self.spec.function.sibling(s.family).members[0] for s in self._steps)
        return any(
            original_name(operand.name, self.spec.member.contract.lets) == output
            or (differentiated(operand.name, [output]) and not operand.default)
            for kernel in kernels
            for operand in kernel.inputs
        )

    def _match(self, kernel: Member) -> _Step:
        """Apply steps 1 and 2 of this file's docstring to one backward kernel."""
        spec, family = self.spec, kernel.overload.family
        forward = spec.member.contract
        writes = {
            operand.keyword
            for member in spec.function.sibling(family).members
            for operand in member.inputs
            if member.writes(operand)
        }
        step = _Step(family, writes)
        for operand in kernel.contract.each(INPUT):
            name, keyword = original_name(operand.name, forward.lets), operand.keyword
            if name in self._result_names:
                index = spec.leaf_count + self._result_names.index(name)
                step.saved[keyword] = Argument(None, range(index, index + 1))
            elif name in spec.arguments:
                step.saved[keyword] = spec.arguments[name]
            elif name in forward.names():
                step.computed[keyword] = name
            elif result := differentiated(name, self._result_names):
                step.gradients[keyword] = self._result_names.index(result), operand
            else:
                # This is the gradient of a written array that was not passed, or that
                # holds integers. `compute` makes it None.
                step.computed[keyword] = name
        inputs = [operand.name for operand in forward.each(INPUT)]
        copied = {
            s.results[""]: s.arguments[""]
            for s in kernel.contract.steps
            if s.may_be_skipped
        }
        for index, output in enumerate(kernel.contract.each(OUTPUT)):
            if output.name in copied and self.skips_copies:
                source = kernel.operands[copied[output.name]]
                step.copies[index] = output.keyword, source.keyword
            elif output.is_optional:
                step.optional[index] = output.keyword
            argument = spec.arguments.get(differentiated(output.name, inputs) or "")
            step.gives.append(argument.leaf if argument else None)
        return step

    def compute(self, get_sizes: Callable[[], Sizes]) -> Saved:
        """Return the values of `computed`. `get_sizes` is called only if needed."""
        member, saved, sizes = self.spec.member, Saved(), None
        for name in self.computed:
            if name not in member.contract.names():
                saved[name] = None
            elif self._has_literal_default(name):
                saved[name] = member.operands[name].default[0]
            else:
                sizes = sizes or get_sizes()
                saved[name] = sizes.lookup(name)
        return saved

    def _has_literal_default(self, name: str) -> bool:
        operand = self.spec.member.operands.get(name)
        # Each of several members may have its own default, and sizes choose the member.
        if not operand or not operand.default or len(self.spec.members) > 1:
            return False
        return not isinstance(operand.default[0], (str, list))  # These are expressions.

    def missing(self, gradients: Gradients) -> list[MissingGradient]:
        """Return the gradients that this pass would need and no kernel gives."""
        used = {i: each for i, each in enumerate(gradients) if each is not None}
        if not used:
            return []
        missing = [
            MissingGradient(self._nothing_gives(leaf), list(used.values()), [leaf])
            for leaf in self._unknown_leaves
        ]
        if self._steps:
            missing += [
                MissingGradient(self._nothing_takes(result), [gradient], self.wanted)
                for result, gradient in used.items()
                if result not in self._taken_results
            ]
        return missing

    def _nothing_gives(self, leaf: int) -> str:
        message = (
            f"{self.spec.display_name}: no kernel gives the gradient of"
            f" {self.spec.name_of(leaf)}. Name one that does in a @backward line, or"
            " keep that array out of the differentiation"
        )
        if leaf in self.spec.written_floats:
            message += " in every call, since a written array becomes tracked"
        return message

    def _nothing_takes(self, result: int) -> str:
        name = self._result_names[result]
        message = (
            f"{self.spec.display_name}: {name} was used, but no kernel of its @backward"
            f" line takes d{name}"
        )
        if name in self.spec.saved_scratch:
            message += ". A second derivative passes through this scratch array"
        elif name not in self.spec.outputs:
            message += f". {suggest_const(name)}"
        return message

    def run(
        self,
        saved: Saved,
        gradients: Gradients,
        shapes: Sequence[Shape],
        zeros: Callable[[int], Any],
        copy: Callable[[Any], Any],
    ) -> dict[int, Any]:
        """Run the backward kernels.

        Args:
            saved: What the forward pass saved.
            gradients: The gradient of each result, or None if it was not used.
            shapes: The shape of each wanted leaf.
            zeros: Makes a zero gradient for a result, given its index.
            copy: Copies an array that a kernel will write. The framework shares
                gradients and saved arrays, so those must not change.

        Returns:
            The gradients by leaf. A wanted leaf that is absent has a zero gradient.
        """
        found: dict[int, Any] = {}
        for step in self._steps:
            incoming = [gradients[result] for result, _ in step.gradients.values()]
            if incoming and all(gradient is None for gradient in incoming):
                continue
            kwargs = _arguments_of(step, saved, gradients, zeros)
            for keyword in step.writes:
                if kwargs[keyword] is not None:
                    kwargs[keyword] = copy(kwargs[keyword])
            function = self.spec.function.sibling(step.family)
            outputs = [None] * len(step.gives)
            if any(
                leaf in self.wanted and i not in step.copies
                for i, leaf in enumerate(step.gives)
            ):
                outputs = list(self._call_aligned(function, step, kwargs, copy))
            for index, (_, source) in step.copies.items():
                outputs[index] = kwargs[source]
            for leaf, output in zip(step.gives, outputs, strict=True):
                if leaf is not None and leaf in self.wanted:
                    shape = shapes[self.wanted.index(leaf)]
                    found[leaf] = self._reshaped(output, leaf, shape, function)
        return found

    def calls(self, saved: Saved, gradients: Gradients) -> Iterator[tuple[str, Kwargs]]:
        """Yield the family and the arguments of each kernel, and run none."""
        for step in self._steps:
            kwargs = _arguments_of(step, saved, gradients, zeros=lambda _: None)
            yield step.family, kwargs | self._options_for(step)

    def _options_for(self, step: _Step) -> dict[str, Any]:
        """Return the keywords that say which gradients to make, and in what dtype."""
        options: dict[str, Any] = {name: False for name, _ in step.copies.values()}
        for index, keyword in step.optional.items():
            options[keyword] = step.gives[index] in self.wanted
        if self.spec.function.sibling(step.family).takes_dtype:
            leaf = next(i for i in step.gives if i is not None and i in self.wanted)
            options["dtype"] = self.spec.dtypes[leaf]
        return options

    def _call_aligned(
        self,
        function: Function,
        step: _Step,
        kwargs: Kwargs,
        copy: Callable[[Any], Any],
    ) -> Gradients:
        """Call a backward kernel, with copies of the gradients if it refuses them.

        A gradient may be a misaligned view, as after `torch.cat`, and the user has no
        say in that. Retrying is safe, since a refused call has launched nothing.
        """
        try:
            return self._call(function, step, kwargs)
        except ValueError:
            pass
        given = (keyword for keyword in step.gradients if kwargs[keyword] is not None)
        copies = {keyword: copy(kwargs[keyword]) for keyword in given}
        return self._call(function, step, {**kwargs, **copies})

    def _call(self, function: Function, step: _Step, kwargs: Kwargs) -> Gradients:
        kwargs = {**kwargs, **self._options_for(step)}
        try:
            outputs = routed(function)(**kwargs)
        except TypeError:
            _require_instance(self.spec.display_name, function, kwargs)
            raise
        return outputs if len(step.gives) > 1 else [outputs]

    def _reshaped(self, gradient: Any, leaf: int, shape: Shape, giver: Function) -> Any:
        """Give a gradient its leaf's shape, as a kernel may return a flat one."""
        if gradient.shape == shape:
            return gradient
        if gradient.shape == (prod(shape),):
            return gradient.reshape(shape)
        raise ValueError(
            f"{giver.display_name} gave a gradient of shape {tuple(gradient.shape)},"
            f" but {self.spec.name_of(leaf)} has shape {tuple(shape)}; correct its"
            " @call"
        )


def whole_backward(spec: Specialization, leaves: Leaves) -> tuple[Backward, Leaves]:
    """Return the pass that gives every gradient of a call, whose arrays are `Array`s.

    It also returns new leaves, which ask for any optional outputs that the pass takes.
    """
    floats = [leaf for leaf, dtype in spec.dtypes.items() if is_inexact(dtype)]
    if lacks := Backward(spec, spec.result_names, floats).lacks:
        structure, leaves = spec.asking_for(lacks, leaves)
        spec = Specialization(spec.function, structure, leaves)
    return Backward(spec, spec.result_names, floats), leaves


def _arguments_of(
    step: _Step, saved: Saved, gradients: Gradients, zeros: Callable[[int], Any]
) -> dict[str, Any]:
    kwargs = {keyword: saved[name] for keyword, name in step.computed.items()}
    for keyword, (tree, indices) in step.saved.items():
        kwargs[keyword] = rebuild(tree, map(saved.get, indices))
    for keyword, (result, operand) in step.gradients.items():
        needs_zeros = gradients[result] is None and not operand.default
        kwargs[keyword] = zeros(result) if needs_zeros else gradients[result]
    return kwargs


def _require_instance(display_name: str, backward: Function, kwargs: Kwargs) -> None:
    """Raise a clearer error if no instance of a backward kernel takes these dtypes.

    The usual error says to convert the argument, but the user never passed a gradient.
    """
    arrays = {
        keyword: Array.abstract(name_of(display_name, value.dtype), ())
        for keyword, value in kwargs.items()
        if is_array(value)
    }
    arguments = {name: value for name, value in kwargs.items() if name != "dtype"}
    if all(any(misfits(member, (), arguments | arrays)) for member in backward.members):
        dtypes = ", ".join(f"{name}: {array.dtype}" for name, array in arrays.items())
        raise TypeError(
            f"{display_name}: its backward, {backward.display_name}, has no instance"
            f" that takes ({dtypes}). Add one under `instantiate`, or call"
            f" {display_name} with a dtype that has one"
        ) from None
