"""Works out a call's `@assume` lines, and checks its values against them.

Only an emulated call is checked. On a GPU, reading the values would need a
synchronisation.
"""

import operator
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

from ..schema.contracts import as_bound, conjuncts, text_of
from .sizes import Sizes

_RELATIONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}


class Limit(NamedTuple):
    """A bound on the elements of an array, in one call."""

    array: str
    relation: str
    value: float
    complaint: str  # ends the error message, if an element is out of bounds

    def holds(self, values: Any) -> Any:
        """Compare a NumPy array, and return an array of bools."""
        is_whole = values.dtype.kind in "iu"
        return _RELATIONS[self.relation](
            values if is_whole else values.astype("f8"), self.value
        )


def limits_of(sizes: Sizes) -> list[Limit]:
    """Return the bounds that `@assume` puts on the elements of a call's arrays.

    Conditions on scalars are checked at once, and raise ValueError if they are false.
    """
    limits, member = [], sizes.member
    for assumption in member.contract.assumes:
        problem = f"it assumes `{text_of(assumption)}`"
        for condition in conjuncts(assumption):
            if not (bound := as_bound(condition, member.operands)):
                if not sizes.evaluate(condition):
                    raise sizes.error(ValueError, problem, assumption)
            elif bound.array in sizes.arrays:
                error = sizes.error(ValueError, problem, assumption)
                complaint = str(error).removeprefix(f"{sizes.display_name}: ")
                value = sizes.evaluate(bound.limit)
                limits.append(Limit(bound.array, bound.relation, value, complaint))
    return limits


def require_within(
    display_name: str, limits: Iterable[Limit], arrays: Mapping[str, Any]
) -> None:
    """Raise ValueError for the first element of a NumPy array that breaks a limit."""
    for limit in limits:
        if (values := arrays.get(limit.array)) is None or (
            holds := limit.holds(values)
        ).all():
            continue
        flat, index = int(holds.argmin()), list[int]()
        for length in reversed(values.shape):
            flat, place = divmod(flat, length)
            index.insert(0, place)
        element = f"{limit.array}{index or ''}"
        raise ValueError(
            f"{display_name}: {element} is {values[tuple(index)]}, but"
            f" {limit.complaint}"
        )
