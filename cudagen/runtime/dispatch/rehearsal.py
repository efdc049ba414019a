"""Works out a whole call without running it, even if its function has several steps.

Each step is bound like any call, with abstract arrays standing for earlier results.
That gives every shape and dtype, and raises whatever a step would.
"""

from collections.abc import Callable, Collection, Iterator, Mapping
from typing import Any, NamedTuple

from ..arrays.array import Array
from ..contracts.binding import Binding
from ..contracts.member import Member
from ..contracts.sizes import Sizes
from ..contracts.steps import CompositeMember, Values, Walk
from ..schema.contracts import OUTPUT, Operand, Step
from .calls import Call
from .function import Function

# Chooses a member for a call, and binds it. It also gets the wanted arrays' names.
Chooser = Callable[[Call, Collection[str]], Sizes]


class Rehearsal(NamedTuple):
    """What a call would do."""

    call: Call
    sizes: Sizes  # its own contract, bound by the `Chooser`
    arrays: Values  # the arrays that were asked for, or None for an absent one
    # For a composite, each step with its own rehearsal, or with None if it is a copy.
    steps: list[tuple[Step, "Rehearsal | None"]]
    given: Values  # for a composite, the arrays that its steps produce, by name

    def calls(self) -> Iterator["Rehearsal"]:
        """Yield this call, and those of its steps, however deeply they nest."""
        yield self
        for _, inner in self.steps:
            yield from inner.calls() if inner else ()


def in_full(call: Call, wanted: Collection[str]) -> Sizes:
    """Bind a call as the slow path does."""
    has_steps = call.candidates[0].contract.steps
    return call.choose(Sizes.required if has_steps else Binding)


def with_limits(call: Call, wanted: Collection[str]) -> Sizes:
    """Bind a call in full, and check its launch as far as that needs no device."""
    sizes = in_full(call, wanted)
    if isinstance(sizes, Binding):
        check_without_device(sizes)
    return sizes


def check_without_device(binding: Binding) -> None:
    """Check a call's launch, but not its arrays' devices or a specific GPU's limits."""
    kernel = binding.member.flat
    kernel.build.backend.check_without_device(
        kernel.info, kernel.signature, binding.config, abstract_arguments(binding)
    )


def abstract_arguments(binding: Binding) -> tuple[Any, ...]:
    """Return the kernel's arguments, with abstract arrays for outputs and copies."""
    new = {
        name: Array.abstract(dtype, shape)
        for name, (shape, dtype) in binding.made.items()
    }
    for name in binding.arrays.keys() & binding.copied:
        original = binding.arrays[name]
        new[name] = Array.abstract(original.dtype, original.shape)
        new[name].record = original.record
    return binding.arguments(new)


def by_shapes(call: Call, wanted: Collection[str]) -> Sizes:
    """Bind a call only as far as its shapes, dtypes and `@require` lines."""
    return call._replace(tuned=None).choose(Sizes.required)


def rehearse(
    function: Function, call: Call, wanted: Collection[str] | None, choose: Chooser
) -> Rehearsal:
    """Work out a call, and describe the `wanted` arrays: by default, its outputs."""
    if wanted is None:
        wanted = [each.name for each in call.candidates[0].outputs]
    sizes = choose(call, wanted)
    if not sizes.member.contract.steps:
        arrays = {
            name: _array_of(sizes, sizes.member.operands[name]) for name in wanted
        }
        return Rehearsal(call, sizes, arrays, [], {})
    passed = dict(sizes.given)
    for name in sizes.copied:
        if name not in sizes.arrays:
            raise ValueError(
                f"{sizes.display_name}: {name} shares memory with an array that a step"
                " writes; pass separate arrays"
            )
        passed[name] = _new(sizes, passed[name].shape, passed[name].dtype)
    walk = _Rehearsing(function, call, sizes, choose)
    return Rehearsal(
        call, sizes, walk.take_steps(passed, wanted), walk.steps, walk.given
    )


def _array_of(sizes: Sizes, operand: Operand) -> Array | None:
    if operand.name in sizes.given:
        return sizes.arrays.get(operand.name)
    return _new(sizes, sizes.shape_of(operand), sizes.dtype_of(operand))


def _new(sizes: Sizes, shape: Any, dtype: str | None) -> Array:
    """Describe an array that a call would allocate."""
    array = Array.abstract(dtype, tuple(shape))
    devices = (each.device for each in sizes.arrays.values())
    array.device = next((each for each in devices if each is not None), None)
    return array


class _Rehearsing(Walk):
    """Works out the steps of a call. Its arrays are `Array` objects."""

    def __init__(
        self, function: Function, call: Call, sizes: Sizes, choose: Chooser
    ) -> None:
        super().__init__(sizes)
        self._function, self._outer, self._choose = function, call, choose
        self.steps: list[tuple[Step, Rehearsal | None]] = []
        self.given: Values = {}

    def call(self, step: Step, arguments: Values, wanted: tuple[str, ...]) -> Values:
        callee, outer = self._function.sibling(step.function), self._outer
        # Overloads are chosen by type, so replace each tracer with a plain number.
        samples = {name: self.sizes.sample(value) for name, value in arguments.items()}
        call = callee.read((), samples, outer.has_driver)
        kwargs = {
            name: value if samples[name] is arguments[name] else arguments[name]
            for name, value in call.kwargs.items()
        }
        call = call._replace(kwargs=kwargs, device=outer.device)
        inner = rehearse(callee, call, wanted, self._choose)
        self.steps.append((step, inner))
        return inner.arrays

    def copy(self, step: Step, source: Array | None, target: Array | None) -> Array:
        name, display_name = step.results[""], self.sizes.display_name
        if source is None or source.dtype is None:
            got = "a raw view, which has no dtype" if source else "None"
            problem = f"{name} would be a copy of {got}"
            raise TypeError(f"{display_name}: {problem}; pass a plain array")
        if target and target.dtype != source.dtype:
            problem = f"{name} is {target.dtype}, but must be {source.dtype}"
            raise TypeError(f"{display_name}: {problem}")
        if target and target.locked and not target.is_abstract:
            problem = f"{name} is {target.locked}; pass a writable array"
            raise ValueError(f"{display_name}: {problem}")
        self.gave(self.member.operands[name], source)
        self.steps.append((step, None))
        return target or _new(self.sizes, source.shape, source.dtype)

    def sliced(self, array: Array, index: Any) -> Array:
        self.sizes.require_slice("a step's result", array.shape, index)
        return array.sliced(index)

    def gave(self, operand: Operand, array: Array) -> None:
        """Raise if a step's result is not what the composite's `@call` promises."""
        sizes, self.given[operand.name] = self.sizes, array
        if operand.role != OUTPUT:
            return
        passed = sizes.arrays.get(operand.name)
        if passed or operand.shape is not None:
            shape = tuple(passed.shape) if passed else sizes.shape_of(operand)
            if len(shape) != len(array.shape) or shape != tuple(array.shape):
                raise ValueError(
                    f"{sizes.display_name}: a step gives {operand.name} the shape"
                    f" {tuple(array.shape)}, but {operand} is {shape}; correct the"
                    " contract"
                )
        dtype = operand.dtype and sizes.evaluate(operand.dtype)
        if dtype and array.dtype not in (dtype, None):
            raise TypeError(
                f"{sizes.display_name}: a step gives {operand.name} as {array.dtype},"
                f" but it must be {dtype}"
            )


def dtype_choices(member: Member) -> list[dict[str, str | None]]:
    """Return each combination of dtypes that a member takes, by operand.

    A dtype that the contracts leave open is None, or missing.
    """
    stated = {
        o.name: member.stated_dtype(o) for o in member.operands.values() if o.is_array
    }
    if not isinstance(member, CompositeMember):
        return [stated]
    choices = [stated]
    for step in member.contract.steps:
        offered = [c for each in member.members_of(step) for c in dtype_choices(each)]
        joined = (
            _joined(member, step, known, each)
            for known in choices
            for each in (offered if step.function else [{}])
        )
        choices = list({repr(each): each for each in joined if each}.values())
    return choices


def _joined(
    member: Member,
    step: Step,
    known: Mapping[str, str | None],
    offered: Mapping[str, str | None],
) -> dict[str, str | None] | None:
    """Add a step's dtypes to `known`, or return None if the two conflict."""
    joined = dict(known)
    pairs = list(step.results.items())
    for own, argument in step.arguments.items():
        pairs += [(own, name) for name in member.arrays_behind(argument)]
    if not step.function:  # A copy has the dtype of its source.
        offered = {"": next(filter(None, (known.get(n) for _, n in pairs)), None)}
    for own, name in pairs:
        if dtype := offered.get(own):
            if joined.get(name) not in (None, dtype):
                return None
            joined[name] = dtype
    return joined
