"""Works out the `@require` that would rule out the calls that a candidate fails."""

from collections.abc import Callable, Iterator
from math import gcd

from ..harness.cases import MOST_ELEMENTS, elements_of
from ..harness.solver import solved
from ..harness.space import DTYPE, IS_PASSED, LAYOUT, OFFSET, Case, Key, Space
from .neighbours import IN_PLACE
from .report import Values

_VECTOR_BYTES = 16  # No access needs more alignment than this.


class Diagnosis:
    """Finds why a candidate fails, by changing a passing call one choice at a time."""

    def __init__(
        self, space: Space, home: Case, passes: Callable[[Case], bool | None]
    ) -> None:
        """Start from `home`, a scaled-down copy of the user's call.

        `passes` tests a case, and gives None if the test is inconclusive.
        """
        self._space, self._home, self._passes = space, home, passes

    def requirement(self, failing: Case, values: Values, default: Values) -> str:
        """Return a condition that a failing case breaks, or "" if none is found.

        It is worded so that the default values always meet it.
        """
        if not self._passes(self._home):
            return ""
        choices = failing.choices.items()
        changed = [(k, v) for k, v in choices if v != self._home.choices.get(k)]
        conditions = [each for change in changed for each in self._conditions(*change)]
        numbers = {
            n: v for n, v in values.items() if v != default[n] and type(v) is not str
        }
        for name, value in numbers.items():
            general = [
                each.replace(f"% {value} ==", f"% {name} ==") for each in conditions
            ]
            if default[name] == 1 and general and all(name in each for each in general):
                return " and ".join(general)
        others = [f"{name} != {value}" for name, value in numbers.items()]
        return " or ".join([" and ".join(conditions), *others]) if conditions else ""

    def _conditions(self, key: Key, value: object) -> Iterator[str]:
        """Yield a condition on one choice, if this value alone makes the call fail."""
        if self._passes_with(key, value) is not False:
            return
        if key in self._space.integers:
            assert isinstance(key, str) and isinstance(value, int)
            yield from self._on_size(key, value)
        elif key[0] == OFFSET:
            yield f"aligned({key[1]}, {_VECTOR_BYTES})"
        elif key[0] == IS_PASSED:
            yield f"{key[1]} is {'None' if value else 'not None'}"
        elif isinstance(key, str) and isinstance(value, bool):
            yield f"not {key}" if value else key

    def _on_size(self, name: str, failing: int) -> Iterator[str]:
        usual = self._home.choices.get(name)
        rounds = {odd << shift for odd in (1, 3) for shift in range(17)}
        tried = {size: self._passes_with(name, size) for size in rounds - {failing}}
        good = [
            size for size, passes in (*tried.items(), (usual, True)) if passes and size
        ]
        bad = [failing, *(size for size, passes in tried.items() if passes is False)]
        if not good:
            return
        step = gcd(*good)
        if all(size % step for size in bad):
            yield f"{name} % {step} == 0"
        elif max(good) < min(bad):
            yield f"{name} <= {max(good)}"
        elif min(good) > max(bad):
            yield f"{name} >= {min(good)}"

    def _passes_with(self, key: Key, value: object) -> bool | None:
        space = self._space
        case = solved(space, self._home.changed({key: value}), [key])
        if not case or case.choices[key] != value:
            return None
        is_small = elements_of(space, case) <= 8 * MOST_ELEMENTS
        return self._passes(case) if is_small else None


def circumstances(space: Space, case: Case) -> str:
    """Describe a case by its sizes, and by how else it differs from the plainest."""
    plainest, words = space.plainest().choices, []
    for key, value in case.choices.items():
        if key in space.sizes or (isinstance(key, str) and value != plainest.get(key)):
            words.append(f"{key}={value}")
        elif value == plainest.get(key):
            continue
        elif key[0] == OFFSET:
            words.append(f"{key[1]} is {value} bytes off alignment")
        elif key[0] == IS_PASSED:
            words.append(f"{key[1]} is None")
        elif key[0] in (LAYOUT, DTYPE, IN_PLACE):
            words.append(f"{key[1]} is {value}")
    return ", ".join(words) or "its inputs are random"
