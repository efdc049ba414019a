"""The shape and place of a launch, as the caller gave them."""

from __future__ import annotations

import operator
from typing import Any

from ..common.errors import describe
from ..common.frozen import frozen
from ..common.tuples import NamedTuple
from ..description.schema import Dimensions, Needs

NOTHING: Dimensions = (0, 0, 0)  # the grid of `forall(0)`


@frozen("config.Config")
class Config(NamedTuple):
    grid: Dimensions
    block: Dimensions
    shared: int | None = None
    stream: int | None = None
    device: int | None = None
    cluster: Dimensions | None = None
    cooperative: bool | None = None
    # Of a `forall` whose grid and block depend on the kernel that the call picks.
    items: Dimensions | None = None
    dependent: bool = False
    carveout: int | None = None
    priority: int | None = None

    def covering(self, needs: Needs) -> Config:
        """With a grid and block that cover `items`."""
        block = needs.block or self.block
        steps = self.cluster or needs.cluster or (1, 1, 1)
        x, y, z = (
            -(-count // (size * step)) * (1 if needs.grid_of_clusters else step)
            for count, size, step in zip(self.items or (), block, steps, strict=True)
        )
        return self._replace(grid=(x, y, z), block=block, items=None)

    @property
    def is_plain(self) -> bool:
        """Whether a plan in Python can launch it."""
        special = self.cluster or self.cooperative or self.items or self.has_hints
        return bool(self.grid[0]) and not special

    @property
    def has_hints(self) -> bool:
        return self.dependent or self.carveout is not None or self.priority is not None


def whole_number(
    title: str, what: str, value: Any, least: int = 0, most: int | None = None
) -> int:
    try:
        number = operator.index(value)
    except TypeError:
        hint = "; divide with //" if isinstance(value, float) else ""
        raise TypeError(
            f"{title}: {what} takes integers but got {describe(value)}{hint}"
        ) from None
    if number < least:
        raise ValueError(f"{title}: {what} must be at least {least} but got {number}")
    if most is not None and number > most:
        raise ValueError(f"{title}: {what} must be at most {most} but got {number}")
    return number


def dimensions(title: str, what: str, value: Any) -> Dimensions:
    if type(value) is int and value > 0:
        return value, 1, 1
    if type(value) is tuple and len(value) == 3:
        x, y, z = value
        if type(x) is type(y) is type(z) is int and min(value) > 0:
            return value
    extents = value if isinstance(value, (tuple, list)) else (value,)
    if not 1 <= len(extents) <= 3:
        raise ValueError(
            f"{title}: {what} has one to three dimensions but got {len(extents)}"
        )
    x, y, z, *_ = *(whole_number(title, what, n, least=1) for n in extents), 1, 1
    return x, y, z
