"""Picks the calls of a member that are most likely to show a fault.

A *case* is one such call. Most cases start from the *plainest* call, which is small,
dense and aligned. They change one thing, since kernels go wrong at edges: an empty
array, a *ragged* (partly filled) last warp or block, a branch of the contract.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from itertools import combinations
from math import prod
from typing import Any

from ...runtime.schema.contracts import Expression
from .solver import COMPARISONS, solved
from .space import (
    DTYPE,
    HIGHEST,
    IS_PASSED,
    LARGEST_SIZE,
    LAYOUT,
    LOWEST,
    OFFSET,
    RANK,
    WIDE,
    Case,
    Key,
    Space,
    Trial,
    nodes_of,
)

# The most elements in one array, unless the contract allows no smaller call.
MOST_ELEMENTS = 1 << 17

_WARP, _LARGEST_BLOCK, _PAST_A_TILE = 32, 1024, 131
_ROUND_SIZES = 80, 48, 16, 2, 1, 1, 1, 1
# Cases with more elements than this run last, since the search may stop early.
_SMALL = 4096

Changes = Mapping[Any, Any]


class Cases:
    """Generates the cases of one member, and never yields the same case twice."""

    def __init__(self, space: Space, is_accepted: Callable[[Case], bool]) -> None:
        """Find the plainest case. `is_accepted` tests a case with a real call."""
        self.space, self._given = space, set[object]()
        self.plainest = self._first_accepted(is_accepted)
        smallest = elements_of(space, self.plainest) if self.plainest else 0
        self._most_elements = max(MOST_ELEMENTS, 3 * smallest)

    def _first_accepted(self, is_accepted: Callable[[Case], bool]) -> Case | None:
        """Return the plainest case that a real call accepts, or None.

        A parameter such as an `mdspan` may demand a rank or a layout that no `@require`
        mentions, so this tries other ranks, layouts and dtypes too.
        """
        space, start = self.space, self.space.plainest()
        others: list[Changes] = [dict.fromkeys(space.sizes, 16)]
        for kind in RANK, LAYOUT, DTYPE:
            keys = [key for key in space.options if key[0] == kind]
            options = dict.fromkeys(
                each for key in keys for each in space.options[key][1:]
            )
            others += [dict.fromkeys(keys, each) for each in options]
            others += [{key: each} for key in keys for each in space.options[key][1:]]
        cases = (solved(space, start.changed(changes)) for changes in [{}, *others])
        first = next(cases)
        if first and is_accepted(first):
            return first
        return next((case for case in cases if case and is_accepted(case)), first)

    def usual(self) -> list[Case]:
        """Return the cases that every kernel gets, the small ones first."""
        if not self.plainest:
            return []
        first = list(self._new(self._across_tiles(self.plainest)))
        cases = list(self._new(self._usual(self.plainest)))
        return first + sorted(
            cases, key=lambda case: max(elements_of(self.space, case), _SMALL)
        )

    def _across_tiles(self, plainest: Case) -> Iterator[tuple[Case, Changes]]:
        """Yield cases that cross the edge of a tile, if the function has steps.

        Such a contract does not show its steps' tile sizes, so this guesses 128. In
        each case, one size is just above that, and the others are 1.
        These cases come first because each call is so slow that the budget may end
        before the larger cases.
        """
        sizes = self.space.sizes if self.space.member.contract.steps else []
        thin = plainest.changed(dict.fromkeys(sizes, 1))
        yield from ((thin, {name: _PAST_A_TILE}) for name in reversed(sizes))

    def _usual(self, plainest: Case) -> Iterator[tuple[Case, Changes]]:
        space = self.space
        yield plainest, dict.fromkeys(space.sizes, 1)
        yield plainest, {}
        edges = {name: self._edges(plainest, name) for name in space.sizes}
        for name, values in edges.items():
            yield from ((plainest, {name: value}) for value in values)
        # Vary the arrays at two lengths above a warp: a multiple of the vector width,
        # where alignment matters most, and an odd one.
        last = self._row_length()
        even, ragged = (plainest.changed(dict.fromkeys(last, n)) for n in (96, 67))
        for start in even, ragged:
            yield start, {}
            yield from ((start, changes) for changes in self._other_arrays())
        for name in last:  # A misaligned path might need long rows to be reached.
            yield plainest, {name: max(edges[name]) // 64 * 64} | self._misaligned()
        # A vectorised path may need every size to be a multiple of its width.
        if len(space.sizes) > 1:
            yield plainest, dict(zip(space.sizes[::-1], _ROUND_SIZES, strict=False))
        for changes in self._other_scalars():
            yield ragged, changes
        yield ragged._replace(values=WIDE), {}
        if space.bounds:
            for start in plainest, ragged:
                yield from ((start._replace(values=v), {}) for v in (HIGHEST, LOWEST))
        if len(space.sizes) > 1:
            yield plainest, {
                name: _WARP + 1 + 2 * i for i, name in enumerate(space.sizes)
            }
            yield plainest, self._past_a_block(plainest)

    def near(self, constant: float) -> Iterator[Case]:
        """Yield new cases that may flip the kernel's comparison with `constant`."""
        plainest, space = self.plainest, self.space
        if not (plainest and 1e-30 < abs(constant) < 1e30):
            return
        if isinstance(constant, float):
            start = plainest.changed(dict.fromkeys(self._row_length(), 67))
            wishes: list[tuple[Case, Changes]] = [
                (start._replace(values=abs(constant)), {})
            ]
            wishes += [(start, {name: constant}) for name in space.reals]
        else:
            values = (abs(constant) + 1, constant) if constant > 0 else (1 - constant,)
            wishes = [(plainest, {n: v}) for v in values for n in space.integers]
            whole = int(abs(constant)) // 64 * 64 + 64
            if odd := self._misaligned():
                wishes += [(plainest, {n: whole} | odd) for n in self._row_length()]
        yield from self._new(wishes)

    def _row_length(self) -> list[str]:
        """Return the last size that names an innermost axis, or else the last size."""
        shapes = [each.shape for each in self.space.arrays if each.shape]
        last_axes = [shape[-1] for shape in shapes]
        sizes = self.space.sizes
        inner = [n for n in sizes if n in last_axes or ["star", n] in last_axes]
        return (inner or sizes)[-1:]

    def _new(self, wishes: Iterable[tuple[Case, Changes]]) -> Iterator[Case]:
        for start, changes in wishes:
            wish = start.changed(changes)
            if (
                wish.key in self._given
                or elements_of(self.space, wish) > self._most_elements
            ):
                continue
            case = solved(self.space, wish, changes.keys())
            is_new = case is not None and case.key not in self._given
            self._given |= {wish.key, case and case.key}
            if case and is_new and elements_of(self.space, case) <= self._most_elements:
                yield case

    def _edges(self, start: Case, name: str) -> list[int]:
        """Return values of a size just below and above a warp, block or constant."""
        member, threads = self.space.member, prod(Trial(self.space, start).block())
        constants = [n for n in member.constants.values() if type(n) is int and n > 2]
        turns = self._turns(start, name, self._branches(start))
        values = [0, 1, 2, 17, 3 * threads + 5]
        for edge in dict.fromkeys([_WARP, threads, *constants, *turns]):
            values += edge - 1, edge, edge + 1
        return [*values, 2 * turns[0] + 3] if turns else values

    def _several_blocks(self, start: Case) -> list[Expression]:
        """Return the condition that the grid has several blocks, for each axis."""
        launch = self.space.member.contract.launch
        block = Trial(self.space, start).block()
        pairs = zip(launch.get("threads", ()), (*block, 1, 1), strict=False)
        return [[">", *pair] for pair in pairs] + [
            [">", each, 1] for each in launch.get("grid", ())
        ]

    def _branches(self, start: Case) -> list[Expression]:
        """Return the conditions on which the contract's own expressions branch."""
        contract = self.space.member.contract
        lines = [each for line in contract.launch.values() for each in line]
        branches = self._several_blocks(start)
        branches += ([">", n, _LARGEST_BLOCK] for n in contract.launch.get("block", ()))
        for node in nodes_of(
            [*lines, *contract.lets, *self.space.conditions], contract.lets
        ):
            operator, *operands = node
            has_remainder = any(isinstance(o, list) and o[0] == "%" for o in operands)
            if operator in COMPARISONS[:4] and not has_remainder:
                branches.append(node)
            elif operator in ("min", "max", "cdiv"):
                branches.append([">", *operands[:2]])
        return branches

    def _turns(self, start: Case, name: str, branches: list[Expression]) -> list[int]:
        """Return the values of the size `name` after which a condition changes.

        For the condition `n <= 64`, that is 64. One that never changes is left out.
        """

        def trial(value: int) -> Trial:
            return Trial(self.space, start.changed({name: value}))

        def has_turned(branch: Expression, before: object, value: int) -> bool:
            return bool(trial(value).value_if_known(branch) != before)

        first, last, turns = trial(1), trial(self._most_elements), []
        for branch in branches:
            if (before := first.value_if_known(branch)) != last.value_if_known(branch):

                turned = partial(has_turned, branch, before)
                turns.append(_least(turned, self._most_elements) - 1)
        return turns

    def _past_a_block(self, start: Case) -> Changes:
        """Return sizes that give the grid a second, ragged block along every axis."""
        branches, changes = self._several_blocks(start), {}
        for index, name in enumerate(self.space.sizes):
            changes[name] = (
                max(self._turns(start, name, branches), default=_WARP) + 1 + 2 * index
            )
        return changes

    def _other_arrays(self) -> Iterator[Changes]:
        options = self.space.options
        for kind in IS_PASSED, OFFSET, LAYOUT, DTYPE:
            keys = [key for key in options if key[0] == kind and options[key][1:]]
            yield {key: options[key][1] for key in keys}  # all at once
            for key in keys:
                yield from (
                    {key: each}
                    for each in options[key][1 : 2 if kind == OFFSET else None]
                )
        offsets = [key for key in options if key[0] == OFFSET]
        yield {key: 8 for key in offsets if 8 in options[key]}

    def _misaligned(self) -> dict[Any, Any]:
        """Return the changes that give every array the least alignment it may have."""
        options = self.space.options.items()
        return {key: each[1] for key, each in options if key[0] == OFFSET and each[1:]}

    def _other_scalars(self) -> Iterator[Changes]:
        space = self.space
        flags: dict[Key, Any] = {}
        for key, options in space.options.items():
            if isinstance(key, str):
                yield from ({key: each} for each in options)
                flags[key] = options[-1]
        yield flags
        for name, (_, most) in space.integers.items():
            if name not in space.sizes:
                yield from ({name: min(value, most)} for value in (1, 4, 33, 100))
        yield dict.fromkeys(space.reals, 0.25)

    def just_past(self, elements: int) -> Iterator[tuple[str, Case]]:
        """Yield (label, case) pairs whose largest array has just over `elements` items.

        The array's last row then starts at or after the index `elements`.
        Each size in turn is made huge, first with the other sizes small, and then with
        them all 1. Next, two sizes or all of them are made large together, since a
        grid's y and z axes cannot be huge.
        """
        plainest, space = self.plainest, self.space
        if not plainest:
            return
        starts = {
            name: plainest.changed({n: 64 for n in space.sizes[::-1][:2] if n != name})
            for name in space.sizes
        }
        wishes = [(name, name, start) for name, start in starts.items()]
        if len(space.sizes) > 1:
            thin = plainest.changed(dict.fromkeys(space.sizes, 1))
            wishes += [(f"only {name}", name, thin) for name in space.sizes]
            root = 1 << (elements.bit_length() - 1) // 2
            pairs = combinations(space.sizes, 2) if space.sizes[2:] else ()
            wishes += [(f"{a} {b}", a, thin.changed({b: 2 * root})) for a, b in pairs]
            side = 1 << (elements.bit_length() - 1) // len(space.sizes)
            wishes.append(
                ("", space.sizes[0], plainest.changed(dict.fromkeys(space.sizes, side)))
            )

        def is_past(start: Case, name: str, value: int) -> bool:
            return elements_of(space, start.changed({name: value - 1})) >= elements

        # Try a huge last axis last. One thread or block tends to loop over that axis,
        # which is slow to emulate.
        wishes.sort(key=lambda wish: space.sizes.index(wish[1]))
        for label, name, wish in wishes:
            if not (start := solved(space, wish)):
                continue
            length = _least(partial(is_past, start, name), LARGEST_SIZE)
            for longer in length, length + length // 8:  # A @require may round it down.
                wish = start.changed({name: longer})._replace(values=HIGHEST)
                case = solved(space, wish, [name])
                if case and elements < elements_of(space, case) < 6 * elements:
                    yield label, case
                    break


def elements_of(space: Space, case: Case) -> int:
    """Return the size of a case's largest array, or 0 if that is unknown."""
    with suppress(LookupError, ArithmeticError, TypeError, ValueError):
        return Trial(space, case).most_elements()
    return 0


def _least(holds: Callable[[int], bool], most: int) -> int:
    """Return the least number from 2 to `most` that satisfies `holds`, or `most`."""
    low, high = 1, most
    while high - low > 1:
        middle = min(2 * low, (low + high) // 2) if high == most else (low + high) // 2
        low, high = (low, middle) if holds(middle) else (middle, high)
    return high
