"""Picks the generated calls on which a winner is checked, near the user's own.

They start from the *home* case: the user's call, scaled down until it is cheap.
"""

from collections.abc import Iterator
from math import gcd
from typing import Any

from ...runtime.contracts.binding import Binding
from ...runtime.dispatch.tuned import sizes_of
from ...runtime.schema.contracts import INPUT, starred
from ..harness.cases import Cases, elements_of
from ..harness.solver import solved
from ..harness.space import DTYPE, IS_PASSED, OFFSET, RANK, Case, Key, Space

# The choice `(IN_PLACE, name)` says which input to pass as the written array `name`.
IN_PLACE = "in place"

_HOME_ELEMENTS = 1 << 16  # the most elements in an array of the home case
_MOST_ELEMENTS = 1 << 20  # the most elements in an array of any other case
_LARGEST_TILE = 3 * 4096  # Most tiles divide this, so scaling down keeps its factors.


def case_of(space: Space, binding: Binding) -> Case:
    """Return the case that has a real call's sizes, scalars, dtypes and ranks."""
    plainest, arrays = space.plainest(), binding.arrays
    choices: dict[Any, Any] = {n: int(size) for n, size in sizes_of(binding).items()}
    for name in *space.integers, *space.reals, *space.options:
        if isinstance(name, str) and name in binding.given:
            choices.setdefault(name, binding.lookup(name))
    for operand in space.arrays:
        name, array = operand.name, arrays.get(operand.name)
        choices[IS_PASSED, name] = bool(array) or name in binding.made
        if (DTYPE, name) in space.options and choices[IS_PASSED, name]:
            choices[DTYPE, name] = binding.ask("dtype", name)
        axes = operand.shape or ()
        for axis in filter(starred, axes if array else ()):
            choices[RANK, axis[1]] = max(len(arrays[name].shape) - len(axes) + 1, 1)
    known = {*plainest.choices, *space.options, *space.integers, *space.reals}
    return plainest.changed({k: v for k, v in choices.items() if k in known})


def home_of(space: Space, own: Case) -> Case | None:
    """Halve the largest size until the case is small, keeping multiples of tiles."""
    case = own
    while elements_of(space, case) > _HOME_ELEMENTS and space.sizes:
        name = max(space.sizes, key=case.choices.__getitem__)
        if (half := case.choices[name] // 2) == 0:
            break
        step = gcd(case.choices[name], _LARGEST_TILE)
        case = case.changed({name: half - half % step or half})
    return solved(space, case)


def at_same_sizes(space: Space, home: Case) -> Iterator[Case]:
    """Yield variations of the home case that keep its sizes.

    Each changes one alignment, layout, flag or optional array, or runs in place. The
    cases of `verify` vary these too, but are too small to fill a large tile.
    """
    recorded = _recorded_dtypes(space, home)
    for key, options in space.options.items():
        if key in recorded or key[0] == RANK:
            continue
        for option in options[:2] if key[0] == OFFSET else options:
            case = solved(space, home.changed({key: option}), [key, *space.sizes])
            if case and case != home and elements_of(space, case) <= _MOST_ELEMENTS:
                yield case
    for source, written in space.member.contract.inplace:
        yield home.changed({(IN_PLACE, written): source})


def at_other_sizes(space: Space, home: Case, own: Case) -> Iterator[Case]:
    """Yield cases with sizes near `home` or the user's `own`, then `verify`'s cases."""
    small = space.plainest().choices
    alone = home.changed({each: small[each] for each in space.sizes})
    for name in space.sizes:
        near, far = home.choices[name], own.choices[name]
        wishes = [home.changed({name: value}) for value in (near - 1, near + 1)]
        wishes += [alone.changed({name: value}) for value in (far, 4 * far + 3)]
        wishes.append(alone.changed({name: _MOST_ELEMENTS // 64 + 1}))
        for wish in wishes:
            case = solved(space, wish, [name])
            if case and elements_of(space, case) <= _MOST_ELEMENTS:
                yield case
    recorded = _recorded_dtypes(space, home)
    for case in Cases(space, lambda _: True).usual():
        yield case.changed(recorded)


def _recorded_dtypes(space: Space, home: Case) -> dict[Key, str]:
    """Return the passed inputs' dtypes. A tuned record applies only to these."""
    return {
        (DTYPE, each.name): home.choices[DTYPE, each.name]
        for each in space.arrays
        if each.role == INPUT and (DTYPE, each.name) in home.choices
        if home.choices.get((IS_PASSED, each.name), True)
    }
