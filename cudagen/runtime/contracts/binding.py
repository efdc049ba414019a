"""Computes the outputs, arguments and launch shape for one call of one member."""

import math
from collections.abc import Callable
from typing import Any

from ..arrays.array import Array
from ..arrays.dtypes import integer_limits
from ..arrays.readers import read
from ..arrays.tiling import TensorMapOf, tiling_of
from ..backends.protocol import Device
from ..config import Config
from ..errors import Refusal, refusals_of
from ..schema.contracts import INPUT, TENSOR_MAP_BYTES, Expression, Operand
from ..types.base import enforce
from ..types.numbers import Integer
from ..types.stand_ins import ArrayView, Tag, own_dtype
from .evaluator import Slice
from .member import Given, Leaf, Member
from .sizes import Sizes
from .tracer import LEAST, MOST, pinned, value_of

_NO_MAP = bytes(TENSOR_MAP_BYTES)  # for an absent array, and until a map is encoded


class Binding(Sizes):
    """One call of one member, worked out in full. Nothing is allocated or launched.

    Attributes:
        lets: The value of each `@let` name.
        made: The shape and dtype of each output and scratch array to allocate.
        fills: The value to fill an array with before the launch, by operand.
        config: The launch's shape.
        leaves: The value for each of the member's leaves.
        maps: The tensor maps that the device must encode, by the index of their leaves.
    """

    def __init__(
        self,
        member: Member,
        given: Given,
        dtype: str | None,
        device: Callable[[], Device],
    ) -> None:
        """Work out the call, or raise if it breaks the contract."""
        super().__init__(member, given, dtype, device)
        self.copied  # noqa: B018 (it raises for a written array with gaps)
        self._check_dtypes_within()
        self.require()
        self.lets = {name: self.lookup(name) for name in member.contract.lets}
        self.made = {
            name: (self.shape_of(operand), self.dtype_of(operand))
            for name, operand in member.operands.items()
            if operand.role != INPUT and name not in given
        }
        self.fills = {each.name: self._fill(each) for each in member.prefilled}
        self.config = self._configure()
        for name, view, sizes in member.views:
            self.known |= zip(sizes, self._measure(name, view), strict=True)
        self.leaves = list(map(self._leaf, member.leaves))
        self.maps = self._maps() if member.mapped else {}

    def ask(self, question: str, array: str, argument: Any = None) -> Any:
        if question == "tensor_map":
            return self._tensor_map(self.member.operands[array], *argument)
        return super().ask(question, array, argument)

    def _check_dtypes_within(self) -> None:
        """Recheck the dtypes of arrays in structs: a call is stricter than a launch."""
        for name, held in self.within.items():
            if held.pointer and held.pointer.dtype:
                checks = held.pointer.in_function(()).dtype_checks
                with refusals_of(self.display_name, name, held.pointer.name):
                    enforce(checks, read(held.value))

    def _tensor_map(
        self, operand: Operand, *options: Expression
    ) -> TensorMapOf | bytes:
        name, what = operand.name, f"the tensor map of {operand.name}"
        if self.lookup(name) is None:
            return _NO_MAP
        array = self.arrays.get(name)
        if not array or name in self.copied:
            shape = array.shape if array else self.shape_of(operand)
            array = Array.abstract(self.ask("dtype", name), shape)
        box, steps = (
            tuple(self._count(item, 0, what) for item in items)
            for _, *items in options[:2]
        )
        others = (self._count(option, 0, what) for option in options[2:])
        tiling = tiling_of(array, box, steps, *others)
        if all(tiling.shape) and (rule := tiling.broken_rule(array.address)):
            problem = f"in {what}, {rule}"
            raise self.error(ValueError, problem, ["and", *options])
        return TensorMapOf(name, tiling)

    def _maps(self) -> dict[int, TensorMapOf]:
        """Take the tensor maps out of `leaves`, and return them by their indices."""
        found = {i: v for i, v in enumerate(self.leaves) if type(v) is TensorMapOf}
        self.leaves = [_NO_MAP if type(v) is TensorMapOf else v for v in self.leaves]
        if not all(self.config.grid):
            return {}
        for name, tiling in found.values():
            if not all(tiling.shape):
                raise ValueError(
                    f"{self.display_name}: in the tensor map of {name}, no axis may be"
                    f" empty, but the shape is {tiling.shape}"
                )
        return found

    def _fill(self, operand: Operand) -> Any:
        """Return an output's fill value. Infinity becomes an integer dtype's limit."""
        value = self.evaluate(operand.default[0])
        dtype = self.ask("dtype", operand.name) or self.member.stated_dtype(operand)
        limits = integer_limits(dtype or "")
        if limits is None:
            return value
        value, (low, high) = pinned(value), limits
        if math.isinf(value):
            return high if value > 0 else low
        if not (low <= value <= high and value == int(value)):
            raise OverflowError(
                f"{self.display_name}: {dtype} {operand} cannot hold {value}"
            )
        return int(value)

    def _configure(self) -> Config:
        """Return the launch's config, whose grid has a 0 if there is nothing to run."""
        block, items = self.block(), self.line("threads")
        grid = self.line("grid") or items
        needs, cluster = self.member.overload.info.needs, self.line("cluster")
        # Drop a cluster of one block, so that the launch works on any GPU.
        if cluster == (1, 1, 1) and not needs.cluster:
            cluster = None
        config = Config(grid, block, self.shared(), cluster=cluster)
        if not all(grid):
            return config
        if not all(block):
            if self._has_work():
                problem = f"@block is {block}, which has no threads"
                lines = self.member.contract.launch["block"]
                raise self.error(ValueError, problem, ["and", *lines])
            return config._replace(grid=(0, grid[1], grid[2]))
        needs = needs._replace(block=None)
        return config._replace(items=items).covering(needs) if items else config

    def _has_work(self) -> bool:
        """Return whether any array that the kernel writes has an element."""
        member, arrays = self.member, self.arrays.items()
        shapes: list[Any] = [shape for shape, _ in self.made.values()]
        shapes += [
            a.shape for name, a in arrays if member.writes(member.operands[name])
        ]
        return not shapes or any(map(all, shapes))

    def _measure(self, name: str, view: ArrayView) -> list[Any]:
        """Return the extents and strides that a span or mdspan passes to the kernel."""
        operand = self.lookup(name)
        if operand is None:
            return [0] * len(view.sizes)
        with refusals_of(self.display_name, operand.name, view.name):
            if array := self.arrays.get(operand.name):
                shape, dtype = array.shape, array.dtype or own_dtype(array.source)
            elif operand.name in self.made:
                shape, dtype = self.made[operand.name]
            else:
                raise Refusal(TypeError, "a bare address", "pass an array")
            strides = [self.ask("stride", operand.name, i) for i in range(len(shape))]
            return view.measure(shape, strides, dtype)

    def _leaf(self, leaf: Leaf) -> Any:
        """Evaluate a leaf. A number that does not fit rules out this member only."""
        value, ctype = self.evaluate(leaf.expression), leaf.field.ctype
        is_whole = isinstance(value_of(value), int)
        if isinstance(ctype, Tag) and is_whole and value not in ctype.values:
            wanted = " or ".join(map(str, [None, *ctype.values]))
            problem = f"{leaf.field.name} is `{ctype.name}`, which takes {wanted}"
            raise self.error(ValueError, problem, leaf.expression)
        if not (isinstance(ctype, Integer) and is_whole):
            return value
        too_low = ctype.low > LEAST and value < ctype.low
        if too_low or (ctype.high < MOST and value > ctype.high):
            limits = f"{ctype.low} to {ctype.high}"
            problem = f"{leaf.field.name} is `{ctype.name}`, which holds {limits}"
            raise self.error(OverflowError, problem, leaf.expression)
        return value

    def source_of(self, leaf: Leaf, value: object) -> str | None:
        """Name the array or argument that goes into a leaf, if one does."""
        if isinstance(value, (Operand, Slice)):
            return value.name
        is_passed = leaf.operands and leaf.expression in self.given
        return leaf.expression if is_passed and value is not None else None

    def arguments(self, arrays: dict[str, Any]) -> tuple[Any, ...]:
        """Return the kernel's argument for each leaf, with `maps` still blank.

        `arrays` are the copies and new arrays. A caller's argument is passed on as the
        same object, so that an enumerator keeps its class.
        """
        objects = self.given | arrays
        for operand, array in self.arrays.items():
            # A host array may also fill a vector or a struct, by value.
            if not self.member.operands[operand].is_array:
                objects[operand] = array.source

        def argument(leaf: Leaf, value: Any) -> Any:
            if type(value) is Slice:
                return objects[value.name].sliced(value.position)
            return objects[name] if (name := self.source_of(leaf, value)) else value

        return tuple(map(argument, self.member.leaves, self.leaves))
