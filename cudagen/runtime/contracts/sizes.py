"""Binds the sizes of one call to its arrays' shapes, and gives every name its value."""

from collections.abc import Callable, Sequence
from functools import cached_property
from math import prod
from typing import Any, Self

from ..arrays.array import Array, contiguous_strides
from ..backends.protocol import Device
from ..config import ANYWHERE, Config, forall_block
from ..schema.contracts import (
    DEVICE_NAMES,
    INPUT,
    Expression,
    Operand,
    starred,
    text_of,
)
from ..types.numbers import plain_number
from ..types.signature import Held
from .copies import needs_copy, overlapping_reads
from .evaluator import Evaluator, Slice
from .member import Given, Member
from .tracer import as_float, pinned, value_of

FRESH_ALIGNMENT = 256  # in bytes, of every address that CUDA's allocators return
# The smallest number that each of `@grid`, `@threads` and so on may have
_LEAST = {"grid": 0, "threads": 0, "block": 0, "cluster": 1, "shared": 0}


class Sizes(Evaluator):
    """The value of every name of a contract, in one call.

    Its numbers may be tracers, or a framework's symbols.
    """

    def __init__(
        self,
        member: Member,
        given: Given,
        dtype: str | None,
        device: Callable[[], Device],
    ) -> None:
        """Bind the sizes, or raise if an array has the wrong shape or dtype.

        1. A name that stands alone in a shape takes its value from the first array that
           has it.
        2. Every other axis is then evaluated, and must match its array.
        3. Each dtype that the contract states must match too.

        `dtype` is the one that the caller chose for outputs.
        """
        super().__init__(member.display_name, member.contract.lets)
        self.member, self.given = member, given
        self._dtype, self._device = dtype, device
        self.arrays = {n: value for n, value in given.items() if type(value) is Array}
        self.sizes: dict[str, Any] = {}
        # The largest alignment that `aligned` confirmed, by array.
        self.alignments: dict[str, int] = {}
        # The axes that each starred size stands for.
        self._axes: dict[str, tuple[Any, ...]] = {}
        self._binders: dict[str, str] = {}  # the array that gave each size
        self.has_asked_device = False  # whether a name such as `SMS` was used

        pending = []
        for name, operand in member.operands.items():
            if name in self.arrays and operand.shape is not None:
                pending += self._bind(operand)
        for operand, axis, length in pending:
            self._match(operand, axis, length)
        for name, array in self.arrays.items():
            self._match_dtype(member.operands[name], array)

    def _bind(self, operand: Operand) -> list[tuple[Operand, Expression, Any]]:
        """Bind an array's new sizes, and return the axes that are left to match."""
        axes, lengths = list(operand.shape or ()), list(self.arrays[operand.name].shape)
        star = next((i for i, axis in enumerate(axes) if starred(axis)), None)
        rank = len(axes) - (star is not None)
        if len(lengths) < rank or (len(lengths) > rank and star is None):
            least = "" if star is None else "at least "
            noun = "axis" if rank == 1 else "axes"
            raise self._wrong(operand, f"{operand} has {least}{rank} {noun}")
        if star is not None:
            name, end = axes[star][1], star + len(lengths) - rank
            group = tuple(lengths[star:end])
            if name not in self._axes:
                self._axes[name], self._binders[f"*{name}"] = group, operand.name
                axes[star], lengths[star:end] = name, [prod(group)]
            elif len(self._axes[name]) == len(group) and self._axes[name] == group:
                del axes[star], lengths[star:end]
            else:
                origin = self.origin(f"*{name}")
                raise self._wrong(operand, f"*{name} is {self._axes[name]}{origin}")
        left = []
        for axis, length in zip(axes, lengths, strict=True):
            if isinstance(axis, str) and self._is_unbound(axis):
                self.sizes[axis], self._binders[axis] = length, operand.name
            else:
                left.append((operand, axis, length))
        return left

    def _is_unbound(self, name: str) -> bool:
        return name not in self.member.defined and name not in self.sizes

    def _match(self, operand: Operand, axis: Expression, length: Any) -> None:
        expected = self.evaluate(axis)
        if length != expected:
            if isinstance(axis, list):
                raise self._wrong(operand, f"{text_of(axis)} is {expected}", axis)
            but = self.state(axis) if isinstance(axis, str) else f"needs {operand}"
            raise self._wrong(operand, but)

    def _wrong(self, operand: Operand, but: str, about: Expression = None) -> Exception:
        shape = tuple(self.arrays[operand.name].shape)
        problem = f"{operand.name} has shape {shape}, but {but}"
        return self.error(ValueError, problem, about)

    def _match_dtype(self, operand: Operand, array: Array) -> None:
        wanted = operand.dtype and self.evaluate(operand.dtype)
        if wanted and array.dtype not in (wanted, None):
            problem = f"{operand.name} is {array.dtype}, but must be {wanted}"
            raise self.error(TypeError, problem, operand.dtype)

    def origin(self, name: str) -> str:
        binder = self._binders.get(name)
        if not binder:
            return ""
        return f", from {binder} of shape {tuple(self.arrays[binder].shape)}"

    @cached_property
    def copied(self) -> list[str]:
        """The arrays that must be copied, for their layout or because they overlap."""
        member, arrays = self.member, dict(self.arrays)
        found = [
            n for n, a in arrays.items() if needs_copy(member, member.operands[n], a)
        ]
        others = {name: array for name, array in arrays.items() if name not in found}
        return found + overlapping_reads(member, others, self.within)

    @cached_property
    def within(self) -> dict[str, Held]:
        """The arrays inside the structs, tuples and maps that were passed."""
        return self.member.arrays_within(self.given)

    @classmethod
    def required(cls, *call: Any) -> Self:
        """Bind the sizes of a call, and check its `@require` lines."""
        sizes = cls(*call)
        sizes.require()
        return sizes

    def require(self) -> None:
        """Raise ValueError for the first `@require` that does not hold."""
        for requirement in self.member.contract.requires:
            if not self.evaluate(requirement):
                problem = f"it requires `{text_of(requirement)}`"
                raise self.error(ValueError, problem, requirement)

    # Names

    def _find(self, name: str) -> Any:
        member = self.member
        if name in self.sizes:
            return self.sizes[name]
        if name in member.operands:
            return self._argument(member.operands[name])
        if name in member.contract.lets:
            return self.evaluate(member.contract.lets[name])
        if name in member.constants:
            return member.constants[name]
        if name in DEVICE_NAMES:
            return self._ask_device(name)
        binder = next(o for o in member.contract.operands if name in o.axis_names())
        raise TypeError(
            f"{self.display_name}: nothing gives the size {name}; pass"
            f" {binder.keyword}. A size is read only from a passed array that has it"
            " alone as an axis"
        )

    def _ask_device(self, name: str) -> int:
        """Return the value of a name such as `SMS`, where the call will run."""
        self.has_asked_device, config = True, ANYWHERE
        if name == "MAX_BLOCKS":
            x, y, z = map(pinned, self.block())
            config = Config((1, 1, 1), (x, y, z), pinned(self.shared()))
            lines = self.member.contract.launch.get("cluster", ())
            if lines and name not in self.member.names_behind(lines):
                x, y, z = map(pinned, self.line("cluster"))
                config = config._replace(cluster=(x, y, z) if x * y * z > 1 else None)
        # A call that is only traced has the lowest target's member, on any device.
        device = self._device()
        loaded = self.member.flat.built_for(device).load(device)
        return loaded.limit(name, config, list(self.arrays.values()))

    def _argument(self, operand: Operand) -> Any:
        """Return an operand's value. An array's value is its `Operand`, or None."""
        if operand.is_array:
            return None if self.is_absent(operand) else operand
        if operand.name in self.given:
            value = self.number(self.given[operand.name])
        else:
            value = self.evaluate(operand.default[0])
        # `1 / scale` must not depend on whether the caller wrote 2 or 2.0.
        whole = isinstance(value_of(value), int)
        return as_float(value) if whole and self.member.is_floating(operand) else value

    def is_absent(self, array: Operand) -> bool:
        """Return whether an optional array is None in this call."""
        return (
            self.given.get(array.name, None if array.role == INPUT else array) is None
        )

    def slice_of(self, array: Operand, index: Any) -> Slice:
        known = self.arrays.get(array.name)
        if known and (known.dtype is None or known.strides == ()):
            problem = f"{array.name} is sliced, so it needs a dtype and aligned strides"
            raise TypeError(f"{self.display_name}: {problem}; pass a plain array")
        index = self._without_bool(index)  # NumPy and torch read `x[True]` as a mask.
        # A step's result is checked by the rehearsal, which knows its shape.
        if known or not self.member.contract.steps:
            shape = known.shape if known else self.shape_of(array)
            self.require_slice(array.name, shape, index)
        return Slice(array.name, index)

    def require_slice(self, name: str, shape: Sequence[Any], index: Any) -> None:
        """Raise ValueError unless an array of this shape has the slice `index`."""
        is_whole = hasattr(value_of(index), "__index__")
        if not (is_whole and len(shape) and 0 <= index < shape[0]):
            problem = f"{name} has shape {tuple(shape)}, and no slice {index}"
            raise ValueError(f"{self.display_name}: {problem}")

    def sample(self, value: Any) -> Any:
        """Return a plain value of the same kind as a traced or symbolic one."""
        return value_of(value)

    def number(self, value: object) -> Any:
        """Convert a NumPy or ctypes scalar to Python's. Other values pass through."""
        number = plain_number(value)
        return value if number is None else number

    def ask(self, question: str, array: str, argument: Any = None) -> Any:
        operand, known = self.member.operands[array], self.arrays.get(array)
        if not known and (operand.role == INPUT or self.is_absent(operand)):
            if question == "stride" or self.given.get(array) is not None:
                raise TypeError(
                    f"{self.display_name}: {array} has no {question}; pass an array, or"
                    f" guard it in the contract with `{array} is None`"
                )
            return True if question == "aligned" else None  # A null pointer
        if question == "dtype":
            return known.dtype if known else self.dtype_of(operand)
        as_passed = known if array not in self.copied else None
        if question == "aligned":
            address = as_passed.address if as_passed else FRESH_ALIGNMENT
            if argument > 0 and self.apply("%", address, argument) == 0:
                most = self.alignments.get(array, 1)
                self.alignments[array] = max(most, value_of(argument))
                return True
            return False
        shape = known.shape if known else self.shape_of(operand)
        if not -len(shape) <= argument < len(shape):
            problem = f"{array} has shape {tuple(shape)}, and no axis {argument}"
            raise ValueError(f"{self.display_name}: {problem}")
        strides = (as_passed and as_passed.strides) or contiguous_strides(shape)
        return strides[argument]

    # Outputs, and launch lines such as `@grid`

    def shape_of(self, operand: Operand) -> tuple[Any, ...]:
        """Evaluate the shape of an array that the call allocates."""
        if operand.shape is None:
            raise TypeError(
                f"{self.display_name}: the contract gives no shape for {operand}, so it"
                " cannot be allocated; pass it"
            )
        shape: list[Any] = []
        for axis in operand.shape:
            if starred(axis) and axis[1] in self._axes:
                shape += self._axes[axis[1]]
            else:
                shape.append(self._count(axis, 0, operand))
        return tuple(shape)

    def dtype_of(self, operand: Operand) -> str:
        """Work out the dtype of an array that the call allocates."""
        declared = operand.dtype and self.evaluate(operand.dtype)
        if dtype := declared or self.member.stated_dtype(operand) or self._dtype:
            return str(dtype)
        problem = (
            f"nothing gives the dtype of {operand.name}; pass that array or dtype="
        )
        raise TypeError(f"{self.display_name}: {problem}")

    def _count(self, expression: Expression, least: int, of: object) -> Any:
        """Evaluate an integer of at least `least`. An error names it as `of`."""
        number = self._without_bool(self.evaluate(expression))
        if hasattr(value_of(number), "__index__") and number >= least:
            return number
        problem = f"{of} takes integers of at least {least}, but got {number}"
        if isinstance(expression, list):
            problem += f", from `{text_of(expression)}`"
        raise self.error(ValueError, problem, expression)

    def _without_bool(self, number: Any) -> Any:
        """Convert a bool to an int. Other numbers pass through."""
        is_bool = isinstance(value_of(number), bool)
        return self.apply("+", number, 0) if is_bool else number

    def line(self, tag: str) -> Any:
        """Return x, y and z of a line such as `@grid`, or None if there is none."""
        expressions = self.member.contract.launch.get(tag, ())
        counts = [self._count(each, _LEAST[tag], f"@{tag}") for each in expressions]
        return (*counts, 1, 1)[:3] if counts else None

    def block(self) -> Any:
        """Return the block from `@block`, the kernel's attributes, or else `forall`."""
        needs, launch = self.member.overload.info.needs, self.member.contract.launch
        rank = len(launch.get("threads", ()))
        return self.line("block") or needs.block or forall_block([needs], rank)

    def shared(self) -> Any:
        """Return the bytes that `@shared` asks for, or None without that line."""
        line = self.line("shared")
        return line and line[0]
