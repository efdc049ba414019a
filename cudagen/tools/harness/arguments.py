"""Makes the arguments of a generated call, and Python source that reproduces them."""

import inspect
import zlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from math import ceil, floor, inf, prod
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided
from numpy.typing import NDArray

from ...runtime.arrays.array import Array, contiguous_strides, is_view
from ...runtime.arrays.dtypes import DTYPES, integer_limits
from ...runtime.arrays.readers import is_array, read
from ...runtime.arrays.views import strided
from ...runtime.backends.emulated import arrays as host
from ...runtime.schema.contracts import INPUT, Operand
from ...runtime.schema.description import FLAT
from ...runtime.types.aggregates import FixedArray, StructType
from ...runtime.types.base import CType
from ...runtime.types.numbers import Bool, Enumeration, Floating, Handle, Integer
from ...runtime.types.pointer import Pointer
from ...runtime.types.stand_ins import ArrayView, Tag
from .space import (
    DTYPE,
    HIGHEST,
    LOWEST,
    POSITIVE,
    WIDE,
    ZERO_INTEGERS,
    ZEROS,
    Case,
    Space,
    Trial,
)

Values = NDArray[Any]
Inputs = Callable[..., Mapping[str, Any]]  # the `inputs` of `verify` and `tune`

_AS_STRIDED = "np.lib.stride_tricks.as_strided"
# Unless an `@assume` bounds them, integers are drawn within this distance of zero.
_INTEGER_RANGE = 200
# An array with no shape gets this many more elements than the largest array.
_SPARE_ELEMENTS = 4096
# With `has_phantoms`, an array of more elements than this is not allocated.
MOST_REAL = 4096


class UnmakeableError(Exception):
    """The arguments cannot be made. The message follows the function's name."""


class InputsError(UnmakeableError):
    """The user's `inputs` raised, although none of the sizes was 0."""


@dataclass
class Arguments:
    """The arguments of one generated call.

    Attributes:
        kwargs: Each argument, by its keyword. Arrays are NumPy's.
        code: A Python expression that rebuilds each argument, or None if any argument
            has no such expression. The expressions share one `rng`.
        shapeless: The arrays whose shapes the contract does not give.
        guessed: The integers in structs and C arrays, which the contract cannot bound.
    """

    kwargs: dict[str, Any]
    code: dict[str, str] | None = None
    shapeless: list[str] = field(default_factory=list)
    guessed: list[str] = field(default_factory=list)


def make_arguments(
    space: Space,
    case: Case,
    seed: int,
    inputs: Inputs | None = None,
    has_phantoms: bool = False,
) -> Arguments:
    """Make a case's arguments. With `has_phantoms`, large arrays are only described."""
    return _Maker(Trial(space, case), seed, has_phantoms).make(inputs)


def make_elements(trial: Trial, name: str, dtype: str, count: int) -> Values:
    """Make a flat array, within any `@assume` bounds on the operand `name`."""
    operand = trial.space.member.operands.get(name)
    maker = _Maker(trial, zlib.crc32(name.encode()), has_phantoms=False)
    return maker.elements(operand, _numpy_dtype(dtype, name), (count,))[0]


class _Maker:
    def __init__(self, trial: Trial, seed: int, has_phantoms: bool) -> None:
        self._trial = trial
        self._member = trial.space.member
        self._has_phantoms = has_phantoms
        self._seed, self._rng = seed, np.random.default_rng(seed)
        self._made = Arguments({}, {})

    def make(self, inputs: Inputs | None) -> Arguments:
        trial, member, made = self._trial, self._member, self._made
        given = self._given_by(inputs) if inputs else {}
        bound = {
            n
            for each in member.inputs
            if trial.value_if_known(each.name)
            for n in each.axis_names()
        }
        for operand in member.inputs:
            if operand.name in given:
                self._add(operand, self._adapted(operand, given[operand.name]), None)
            elif operand.is_array and trial.lookup(operand.name):
                self._add_array(operand)
            elif operand.name in trial.case.choices:
                value = trial.case.choices[operand.name]
                self._add(operand, value, repr(value.real))
            elif not (operand.is_array or operand.default):
                self._add(
                    operand,
                    self._value_for(operand.name, member.ctypes[operand.name][0]),
                    None,
                )
        # A call can allocate outputs only if an input array tells it the library.
        can_allocate = any(
            each.is_array and made.kwargs.get(each.keyword) is not None
            for each in member.inputs
        )
        for operand in filter(lambda each: trial.lookup(each.name), member.outputs):
            is_unbound = set(operand.axis_names()) - bound - member.defined or (
                operand.shape is None and not member.contract.steps
            )
            is_odd = trial.offset_of(operand) or trial.strides_of(
                operand
            ) != contiguous_strides(trial.shape_of(operand))
            if is_unbound or is_odd or self._has_phantoms or not can_allocate:
                self._add_array(operand)
                continue
            if operand.is_optional:
                self._add(operand, True, "True")
            if (
                DTYPE,
                operand.name,
            ) in trial.case.choices and not member.contract.steps:
                dtype = made.kwargs["dtype"] = trial.case.choices[DTYPE, operand.name]
                made.code = made.code and made.code | {"dtype": repr(dtype)}
        return made

    def _add(self, operand: Operand, value: object, code: str | None) -> None:
        made = self._made
        made.kwargs[operand.keyword] = value
        made.code = (
            None
            if code is None or made.code is None
            else made.code | {operand.keyword: code}
        )

    def _given_by(self, inputs: Inputs) -> dict[str, Any]:
        """Return what the user's `inputs` gives for these sizes, by operand."""
        parameters = inspect.signature(inputs).parameters
        takes_all = any(each.kind == each.VAR_KEYWORD for each in parameters.values())
        sizes = {
            n: self._trial.lookup(n)
            for n in self._trial.space.sizes
            if takes_all or n in parameters
        }
        if next(iter(parameters), None) in sizes:
            raise TypeError(
                "inputs= must take a generator first, as in"
                f" `lambda rng, {', '.join(sizes)}: ...`"
            )
        for each in [*parameters.values()][1:]:
            is_named = each.kind in (each.POSITIONAL_OR_KEYWORD, each.KEYWORD_ONLY)
            if is_named and each.default is each.empty and each.name not in sizes:
                raise TypeError(
                    f"inputs= takes {each.name}, but the contract's"
                    f" sizes are {', '.join(self._trial.space.sizes) or 'none'}"
                )
        try:
            given = inputs(np.random.default_rng([self._seed, 1]), **sizes)
        except (ValueError, IndexError, ZeroDivisionError) as error:
            when = ", ".join(f"{name}={size}" for name, size in sizes.items())
            # NumPy raises when it draws from an empty range, so an error is expected if
            # a size is 0.
            kind = InputsError if all(sizes.values()) else UnmakeableError
            raise kind(f"inputs raised {error!r}{when and f', for {when}'}") from error
        if not isinstance(given, Mapping):
            raise TypeError("inputs= must return a dict of arguments, by name")
        return {
            self._member.operand_for(name).name: value for name, value in given.items()
        }

    def _adapted(self, operand: Operand, value: Any) -> Any:
        """Give an array from `inputs` the member's dtype and the case's alignment."""
        if not operand.is_array or value is None:
            return value
        dtype, values = self._dtype_of(operand), np.asarray(value)
        if dtype.names:
            return values
        skipped = self._trial.offset_of(operand) // dtype.itemsize
        array = np.zeros(skipped + values.size, dtype)[skipped:].reshape(values.shape)
        array[...] = values
        return array

    # Arrays

    def _add_array(self, operand: Operand) -> None:
        trial, dtype = self._trial, self._dtype_of(operand)
        if operand.shape is None:
            views = (
                view for name, view, _ in self._member.views if name == operand.name
            )
            shape = self._any_shape(operand.name, next(views, None))
        else:
            shape = trial.shape_of(operand)
        if self._has_phantoms and prod(shape) > MOST_REAL:
            self._add(operand, self.phantom(operand, shape), None)
            return
        strides = trial.strides_of(operand, shape)
        skipped = trial.offset_of(operand) // dtype.itemsize
        if strides == contiguous_strides(shape) or not prod(shape):
            array, code = self.elements(
                operand, dtype, (skipped + prod(shape),) if skipped else shape
            )
            if skipped:
                array = array[skipped:].reshape(shape)
                code = code and f"{code}[{skipped}:].reshape{shape}"
        else:
            reaches = [
                stride * (length - 1)
                for stride, length in zip(strides, shape, strict=True)
            ]
            # Offset a reversed array, so that its first element is still aligned.
            below = -sum(each for each in reaches if each < 0)
            skipped += below + -below % host.ALIGNMENT
            count = skipped + sum(each for each in reaches if each > 0) + 1
            flat, code = self.elements(operand, dtype, (count,))
            steps = tuple(stride * dtype.itemsize for stride in strides)
            array = as_strided(flat[skipped:], shape, steps)
            code = f"{code}[{skipped}:]" if code and skipped else code
            code = code and f"{_AS_STRIDED}({code}, {shape}, {steps})"
            if self._member.writes(operand):
                self._add(operand, strided(array), code and f"cudagen.strided({code})")
                return
        self._add(operand, array, code)

    def phantom(self, operand: Operand, shape: Sequence[int]) -> Array:
        """Describe an array that is never allocated, and reads as one allowed value."""
        value = self.elements(operand, self._dtype_of(operand), ())[0]
        fill = None if value.dtype.names else float(value.real)
        return phantom(
            self._member,
            operand,
            shape,
            self._trial.space.dtype_of(operand, self._trial),
            fill,
        )

    def _any_shape(self, name: str, view: ArrayView | None) -> tuple[int, ...]:
        self._made.shapeless.append(name)
        if view and view.order != FLAT:
            return tuple(extent or 16 for extent in view.extents)
        return (min(self._trial.most_elements(), 1 << 20) * 4 + _SPARE_ELEMENTS,)

    def _dtype_of(self, operand: Operand) -> np.dtype[Any]:
        name = self._trial.space.dtype_of(operand, self._trial)
        if name in DTYPES:
            return _numpy_dtype(name, operand.name)
        pointers = self._member.pointers_of(operand.name)
        return record_of(pointers[0], operand.name) if pointers else np.dtype("u1")

    def elements(
        self, operand: Operand | None, dtype: np.dtype[Any], shape: tuple[int, ...]
    ) -> tuple[Values, str | None]:
        """Return values that `@assume` allows, and the code that made them."""
        named = f'"{dtype.name}"' if dtype.isbuiltin == 1 else f"ml_dtypes.{dtype.name}"
        if dtype.names or (dtype.kind == "V" and dtype.name.startswith("void")):
            records = np.zeros(shape, dtype)
            for name in dtype.names or ():
                records[name] = self.elements(
                    None, dtype[name].base, records[name].shape
                )[0]
            return records, None
        if operand and operand.role != INPUT:
            return np.zeros(shape, dtype), f"np.zeros({shape}, {named})"
        low, high = self._range_of(operand, dtype.name, is_empty=not prod(shape))
        if low == high:
            return np.full(shape, low, dtype), f"np.full({shape}, {low}, {named})"
        drawn: Values
        if isinstance(low, int):
            drawn = self._rng.integers(low, int(high) + 1, shape)
            code = f"rng.integers({low}, {high + 1}, {shape})"
        elif self._trial.case.values == WIDE and (low, high) == (-2, 2):
            drawn = np.sinh(self._rng.uniform(-6, 6, shape))
            code = f"np.sinh(rng.uniform(-6, 6, {shape}))"
        else:
            drawn = self._rng.uniform(low, high, shape)
            code = f"rng.uniform({low}, {high}, {shape})"
        if not shape:  # NumPy returns a scalar for an empty shape.
            return np.array(drawn, dtype), f"np.array({code}, {named})"
        with np.errstate(over="ignore"):
            return drawn.astype(dtype), f"{code}.astype({named})"

    def _range_of(
        self, operand: Operand | None, dtype: str, is_empty: bool
    ) -> tuple[float, float]:
        """Return the least and greatest value to draw. They are ints for integers."""
        limits, mode = integer_limits(dtype), self._trial.case.values
        low, high = (
            self._assumed(operand, is_whole=bool(limits)) if operand else (-inf, inf)
        )
        is_bounded = low > -inf or high < inf
        if limits:
            wanted: tuple[float, float] = (
                (-_INTEGER_RANGE, _INTEGER_RANGE) if limits[1] > 255 else limits
            )
            if mode in (ZERO_INTEGERS, ZEROS) or (
                self._has_phantoms and not is_bounded
            ):
                wanted = 0, 0
        elif isinstance(mode, float):
            wanted = -2 * mode, 2 * mode
        else:
            wanted = {POSITIVE: (0.125, 0.875), ZEROS: (0.0, 0.0)}.get(
                mode, (-2.0, 2.0)
            )
        span = wanted[1] - wanted[0]
        if not span:
            if low <= high:
                low = high = min(max(wanted[0], low), high)
        elif is_bounded:
            low = high - span if low == -inf else low
            high = low + span if high == inf else high
            if mode == HIGHEST:
                low = max(low, high)
            elif mode == LOWEST:
                high = min(low, high)
        else:
            low, high = wanted
        if limits:
            low = min(max(low, limits[0]), limits[1])
            high = min(high, limits[1], 2**63 - 2)
        if low > high:
            if is_empty:
                return 0, 0
            raise UnmakeableError(f"no value of {operand} meets its @assume")
        return (int(low), int(high)) if limits else (float(low), float(high))

    def _assumed(self, operand: Operand, is_whole: bool) -> tuple[Any, Any]:
        """Return the closed range that `@assume` allows. `x != a` counts as `x > a`."""
        low, high = -inf, inf
        for bound in self._trial.space.bounds:
            if (
                bound.array != operand.name
                or abs(limit := self._trial.evaluate(bound.limit)) == inf
            ):
                continue
            is_open = bound.relation in ("<", ">", "!=")
            if is_whole:
                above, below = (
                    (floor(limit) + 1, ceil(limit) - 1)
                    if is_open
                    else (ceil(limit), floor(limit))
                )
            else:  # Even rounded to bfloat16, a value must stay within the bound.
                margin = (abs(limit) + is_open) / 64 * (bound.relation != "==")
                above, below = limit + margin, limit - margin
            if bound.relation not in ("<", "<="):
                low = max(low, above)
            if bound.relation in ("<", "<=", "=="):
                high = min(high, below)
        return low, high

    # Structs, vectors and C arrays that are passed whole

    def _value_for(self, name: str, ctype: CType) -> Any:
        view, ctype = ctype, ctype.like or ctype
        if isinstance(ctype, Pointer):
            dtype = ctype.dtype or ctype.stores
            own = _numpy_dtype(dtype, name) if dtype else record_of(ctype, name)
            shape = self._any_shape(name, view if isinstance(view, ArrayView) else None)
            return self.elements(None, own, shape)[0]
        if isinstance(ctype, Tag):
            return None
        if isinstance(ctype, Enumeration):
            return self._pick(ctype.enumerators or [0])
        if isinstance(ctype, Bool):
            return self._pick([False, True])
        if isinstance(ctype, Integer) and not isinstance(ctype, Handle):
            self._made.guessed.append(name)
            return self._pick([1, 2, 3])
        if isinstance(ctype, Floating):
            return self._pick([0.25, 0.5, 0.75, 1.5])
        if isinstance(ctype, FixedArray):
            return [
                self._value_for(f"{name}[{i}]", ctype.element)
                for i in range(ctype.count)
            ]
        if isinstance(ctype, StructType):
            fields = {
                f.name: self._value_for(f"{name}.{f.name}", f.ctype)
                for f in ctype.fields
            }
            return tuple(fields.values()) if ctype.vector else ctype.make(**fields)
        raise UnmakeableError(
            f"{name} is `{ctype.name}`, which cannot be generated; pass inputs="
        )

    def _pick(self, options: Sequence[Any]) -> Any:
        """Pick an option by seed and case, so that a flag gets both its values."""
        return options[
            (int(self._rng.integers(1 << 30)) + self._trial.most_elements())
            % len(options)
        ]


def phantom(
    member: Any, operand: Operand, shape: Sequence[int], dtype: str, fill: float | None
) -> Array:
    """Describe an array that the emulator never allocates, and reads as `fill`."""
    array = Array.abstract(dtype, tuple(shape))
    array.address = 1 + list(member.operands).index(operand.name) << 48
    array.fill = fill
    return array


def _numpy_dtype(dtype: str, owner: str) -> np.dtype[Any]:
    try:
        return host.numpy_dtype(dtype)
    except TypeError:
        raise UnmakeableError(
            f"{owner} is {dtype}, which NumPy does not have"
        ) from None


def record_of(pointer: Pointer, owner: str) -> np.dtype[Any]:
    """Return the structured dtype of what a pointer points to."""
    if pointee := pointer.pointee and pointer.pointee():
        return dtype_of(pointee, owner)
    return np.dtype(f"V{pointer.stride}" if pointer.stride else "u1")


def dtype_of(ctype: CType, owner: str) -> np.dtype[Any]:
    """Return the NumPy dtype that has the same layout as a C++ type."""
    ctype = ctype.like or ctype
    if isinstance(ctype, FixedArray):
        return np.dtype((dtype_of(ctype.element, owner), (ctype.count,)))
    if isinstance(ctype, StructType):
        layout: Any = {
            "names": [each.name for each in ctype.fields],
            "formats": [dtype_of(each.ctype, owner) for each in ctype.fields],
            "offsets": [each.offset for each in ctype.fields],
            "itemsize": ctype.size,
        }
        record: np.dtype[Any] = np.dtype(layout)
        return record
    is_number = isinstance(ctype, (Integer, Floating)) and ctype.size <= 8
    if is_number and not isinstance(ctype, Enumeration):
        return _numpy_dtype(str(ctype.dtype), owner)
    return np.dtype(f"V{ctype.size}")


def with_arrays(value: Any, change: Callable[[Any], Any]) -> Any:
    """Apply a function to each array in an argument, even inside structs and views."""
    if is_view(type(value)):
        return value._replace(array=with_arrays(value.array, change))
    if isinstance(value, np.ndarray) or is_array(value):
        return change(value)
    if type(value) in (tuple, list):
        return type(value)(with_arrays(item, change) for item in value)
    if struct := getattr(value, "__cudagen_type__", None):
        return type(value)(
            **{f.name: with_arrays(vars(value)[f.name], change) for f in struct.fields}
        )
    return value


def cloned(value: object) -> Values:
    """Copy a host array of any library to NumPy, with its strides and alignment."""
    array = host.adopt(read(value))
    values = value if isinstance(value, np.ndarray) else host.values_of(array)
    low, high = byte_bounds(values) if values.size else (values.ctypes.data,) * 2
    below = values.ctypes.data - low
    start = below + (array.address - below) % host.ALIGNMENT
    memory = np.zeros(start - below + high - low + 1, np.uint8)
    copy: Values = np.ndarray(values.shape, values.dtype, memory, start, values.strides)
    copy[...] = values
    return copy


def copied(kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """Clone every array of a call. One that is passed twice stays one array."""
    copies: dict[int, Values] = {}

    def copy(array: object) -> Values:
        if id(array) not in copies:
            copies[id(array)] = cloned(array)
        return copies[id(array)]

    return {keyword: with_arrays(value, copy) for keyword, value in kwargs.items()}
