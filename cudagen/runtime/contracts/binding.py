"""Works out the whole of one call of one member: its outputs, arguments and launch."""

import math
from collections.abc import Callable
from typing import Any

from ..arrays.array import Array
from ..arrays.dtypes import integer_limits
from ..arrays.readers import read
from ..arrays.tiling import TensorMapOf, tiling_of
from ..backends.protocol import Device
from ..config import Config
from ..errors import Refusal
from ..schema.contracts import INPUT, TENSOR_MAP_BYTES, Expression, Operand
from ..types.base import enforce
from ..types.numbers import Integer
from ..types.stand_ins import ArrayView, Tag, own_dtype
from .member import Given, Leaf, Member
from .sizes import Sizes
from .tracer import LEAST, MOST, pinned, value_of

_NO_MAP = bytes(TENSOR_MAP_BYTES)


class Binding(Sizes):
    def __init__(
        self,
        member: Member,
        given: Given,
        dtype: str | None,
        device: Callable[[], Device],
    ) -> None:
        """Raises if the call breaks the contract."""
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
        """A struct took its arrays as a launch would, which allows another sign."""
        for name, held in self.within.items():
            if held.pointer and held.pointer.dtype:
                try:
                    enforce(held.pointer.in_function(()).dtype_checks, read(held.value))
                except Refusal as refusal:
                    raise refusal.within(name, held.pointer.name).error(
                        self.display_name
                    ) from None

    def _tensor_map(self, operand: Operand, *options: Expression) -> Any:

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
        """Those that the driver is to encode, by their leaves' indices."""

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
        """With no threads to run, its grid has a 0 in it."""
        block, items = self.block(), self.line("threads")
        grid = self.line("grid") or items
        needs, cluster = self.member.overload.info.needs, self.line("cluster")
        if cluster == (1, 1, 1) and not needs.cluster:  # So it runs on any GPU.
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
        """Whether anything that the kernel writes has an element."""
        member, arrays = self.member, self.arrays.items()
        shapes: list[Any] = [shape for shape, _ in self.made.values()]
        shapes += [
            a.shape for name, a in arrays if member.writes(member.operands[name])
        ]
        return not shapes or any(map(all, shapes))

    def _measure(self, name: str, view: ArrayView) -> list[Any]:
        operand = self.lookup(name)
        if operand is None:
            return [0] * len(view.sizes)
        try:
            if array := self.arrays.get(operand.name):
                shape, dtype = array.shape, array.dtype or own_dtype(array.source)
            elif operand.name in self.made:
                shape, dtype = self.made[operand.name]
            else:
                raise Refusal(TypeError, "a bare address", "pass an array")
            strides = [self.ask("stride", operand.name, i) for i in range(len(shape))]
            return view.measure(shape, strides, dtype)
        except Refusal as refusal:
            raise refusal.within(operand.name, view.name).error(
                self.display_name
            ) from None

    def _leaf(self, leaf: Leaf) -> Any:
        """A number that does not fit rules this member out; another may hold it."""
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

    def source_of(self, leaf: Leaf, value: Any) -> str | None:
        """The array, or the caller's own argument, that goes into a leaf as it is."""
        if isinstance(value, Operand):
            return value.name
        passed = leaf.operands and leaf.expression in self.given
        return leaf.expression if passed else None

    def arguments(self, arrays: dict[str, Any]) -> tuple[Any, ...]:
        """One for each leaf, where `maps` are still blank.

        An argument stays as it was, so enums keep their class.
        """
        objects = self.given | arrays
        for operand, array in self.arrays.items():
            if not self.member.operands[operand].is_array:  # It fills a vector, say.
                objects[operand] = array.source
        pairs = zip(self.member.leaves, self.leaves, strict=True)
        return tuple(
            objects[name] if (name := self.source_of(leaf, value)) else value
            for leaf, value in pairs
        )
