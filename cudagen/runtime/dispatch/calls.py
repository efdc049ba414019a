"""One call of a function on the slow path: choosing its member, and carrying it out."""

import struct
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from ..arrays.array import TRACKED, Array, Library
from ..arrays.readers import note_write, read
from ..backends.protocol import Device, NewArray, Timer, encode_tensor_map
from ..contracts.assumptions import limits_of, require_within
from ..contracts.binding import Binding
from ..contracts.member import Member
from ..contracts.sizes import Sizes
from ..errors import refusals_about
from ..schema.contracts import INPUT, OUTPUT
from ..types.signature import Args, Arguments, Kwargs
from .dispatcher import Submission, prepare
from .overloads import accepting
from .tuned import Tuned

_Bound = TypeVar("_Bound", bound=Sizes)


class Call(NamedTuple):
    """A call whose arguments have been read, with an `Array` for each array."""

    display_name: str
    args: Args
    kwargs: Kwargs
    dtype: str | None  # as in `cast(x, dtype=...)`
    candidates: Sequence[Member]  # the members that take its types, best first
    is_repeatable: bool  # whether types and dtypes alone decide the candidates
    device: Callable[[], Device]
    tuned: Tuned | None = None
    has_driver: bool = False  # whether the device may be consulted

    @property
    def values(self) -> Args:
        return *self.args, *self.kwargs.values()

    @property
    def arrays(self) -> list[Array]:
        return [value for value in self.values if type(value) is Array]

    @property
    def kwargs_with_dtype(self) -> Kwargs:
        return {**self.kwargs, "dtype": self.dtype} if self.dtype else self.kwargs

    def bindings(self, bind: Callable[..., _Bound]) -> Iterator[_Bound]:
        """Yield `bind`'s result for each candidate that accepts; raise if none does."""

        def attempt(member: Member) -> Any:
            call = member, member.bind(self.args, self.kwargs), self.dtype, self.device
            tuned = self.tuned.bind(*call) if self.tuned else None
            return tuned or bind(*call)

        return accepting(self.display_name, self.candidates, attempt)

    def choose(self, bind: Callable[..., _Bound]) -> _Bound:
        """Bind the first candidate that accepts the call, or raise."""
        return next(self.bindings(bind))


class Outcome(NamedTuple):
    """What a call did."""

    binding: Binding
    arrays: dict[str, Array]  # by operand, as the kernel got them
    submission: Submission | None  # None if the grid was empty


def run(binding: Binding, timer: Timer | None) -> Outcome:
    """Carry out a call."""
    outcome = made_ready(binding)
    if outcome.submission:
        outcome.submission.prepared.start(timer)
    return outcome


def made_ready(binding: Binding) -> Outcome:
    """Prepare a call completely, but do not start its kernel.

    1. Copy the inputs that need it, and allocate the outputs and scratch arrays.
    2. Check the kernel's arguments and the launch's shape, as for a plain launch.
    3. Fill outputs, or copy inputs into them. Only this changes the caller's arrays.
    """
    member, backend = binding.member, binding.member.overload.build.backend
    _check_library_modes(binding)
    copies = {name: copy_of(binding, name) for name in binding.copied}
    arrays = {name: copies.get(name, array) for name, array in binding.arrays.items()}
    check_assumptions(binding, arrays)
    for name in binding.made:
        array = arrays[name] = allocate(binding, name, *binding.made[name])
        array.is_new, array.fill = True, binding.fills.get(name)
    for name in member.contract.copies:
        arrays[name].is_new = False  # It will have values before the kernel starts.

    arguments = member.flat.signature.check(binding.arguments(arrays))
    for index, (name, tiling) in binding.maps.items():
        device = backend.place([arrays[name]], binding.config)
        arguments.values[index] = encode_tensor_map(
            device, tiling, arrays[name].address
        )
    for name in copies.keys() - arrays.keys():
        _point_to(arguments, binding.within[name].offset, copies[name])
    submission = prepare(member.flat, arguments, binding.config)

    for name in written(binding):
        note_write(arrays[name].source)
    for held in binding.within.values():
        if not held.is_const:
            note_write(held.value)
    for name, source in member.contract.copies.items():
        with refusals_about(binding.display_name, f"{name} or {source}"):
            backend.assign(arrays[name], arrays[source])
    for name, value in binding.fills.items():
        with refusals_about(binding.display_name, name):
            backend.fill(arrays[name], value)
    return Outcome(binding, arrays, submission)


def check_assumptions(sizes: Sizes, arrays: Mapping[str, Array]) -> None:
    """Raise ValueError if an emulated call breaks an `@assume`."""
    backend = sizes.member.overload.build.backend
    if (
        sizes.member.contract.assumes
        and (values := backend.values_of(arrays)) is not None
    ):
        require_within(sizes.display_name, limits_of(sizes), values)


def written(binding: Sizes) -> list[str]:
    """Return the names of the caller's own arrays that the call changes."""
    member = binding.member
    return [name for name in binding.arrays if member.writes(member.operands[name])]


def library_wanting_determinism(binding: Binding) -> Library | None:
    """Return the array library whose deterministic mode this call breaks, or None.

    A kernel breaks that mode if it adds floats atomically.
    """
    within = (read(held.value) for held in binding.within.values())
    for library in {array.library for array in (*binding.arrays.values(), *within)}:
        if library and library.wants_determinism():
            effects = binding.member.overload.effects
            return library if effects.adds_floats_atomically else None
    return None


def _check_library_modes(binding: Binding) -> None:
    for name, array in binding.arrays.items():
        # A call with a tensor that autograd tracks is routed to autograd. Such a tensor
        # gets here only if a wrapper hid it from the routing.
        if array.locked == TRACKED:
            problem = f"{name} is {TRACKED}; pass it unwrapped, or .detach() it"
            raise ValueError(f"{binding.display_name}: {problem}")
    if library := library_wanting_determinism(binding):
        library.report_nondeterminism(
            f"{binding.display_name} adds floats atomically, in no fixed order"
        )


def copy_of(sizes: Sizes, name: str) -> Array:
    """Return a contiguous copy of an array that a call was given."""
    array = sizes.arrays.get(name) or read(sizes.within[name].value)
    with refusals_about(sizes.display_name, name):
        return sizes.member.overload.build.backend.copy(array)


def allocate(sizes: Sizes, name: str, shape: tuple[int, ...], dtype: str) -> Array:
    """Make an output or scratch array, on the device of the call's own arrays."""
    member = sizes.member
    operand, pointer = member.operands[name], next(iter(member.ctypes[name]), None)
    wanted = NewArray(operand.keyword, shape, dtype, operand.role == OUTPUT, pointer)
    try:
        return member.overload.build.backend.allocate(
            wanted, _passed(sizes, INPUT), _passed(sizes, OUTPUT)
        )
    except TypeError as error:
        raise TypeError(f"{sizes.display_name}: {error}") from None


def _passed(sizes: Sizes, role: str) -> Mapping[str, Array]:
    names = (operand.name for operand in sizes.member.contract.each(role))
    return {name: sizes.arrays[name] for name in names if name in sizes.arrays}


def _point_to(arguments: Arguments, offset: int, array: Array) -> None:
    """Replace the pointer at `offset`, inside a packed struct, with that of `array`."""
    data = bytearray(arguments.packed())
    struct.pack_into("<Q", data, offset, array.address)
    arguments.values[:] = arguments.signature.layout.unpack(data)
    arguments.arrays.append(array)
