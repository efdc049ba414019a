"""Moves a generated call to a nearby one that meets a contract's conditions.

It is a local search:

1. Measure how far the case is from meeting each condition, as a number from 0 to 1.
2. For a condition that fails, propose new values for the choices that it depends on:
   values at which one of its comparisons flips, and multiples of its divisors.
3. Take the proposal that leaves the least distance, and repeat. The choices in `kept`,
   which the case was made to test, change only if no other proposal helps.
"""

import math
from collections.abc import Collection, Iterator
from itertools import pairwise
from typing import Any

from ...runtime.schema.contracts import Expression
from .space import DTYPE, IS_PASSED, LAYOUT, OFFSET, Case, Key, Space, Trial, nodes_of

COMPARISONS = "<", "<=", ">", ">=", "==", "!="

_MOST_MOVES = 24
_ASKED = {"aligned": OFFSET, "stride": LAYOUT, "dtype": DTYPE, "is None": IS_PASSED}


def solved(space: Space, case: Case, kept: Collection[Key] = ()) -> Case | None:
    """Return a case that meets every condition, or None if the search finds none."""
    tried = {case.key}
    for _ in range(_MOST_MOVES):
        trial = Trial(space, case)
        distances = [_distance(trial, each) for each in space.conditions]
        if not (distance := sum(distances)):
            return case
        failing = next(c for c, d in zip(space.conditions, distances, strict=True) if d)
        moves = []
        for key, value in _proposals(trial, failing):
            if (moved := case.changed({key: value})).key not in tried:
                tried.add(moved.key)
                left = _total_distance(space, moved)
                is_no_help, change = left >= distance, _change(trial, key, value)
                moves.append(((is_no_help, key in kept, left, change), moved))
        if not moves:
            break
        _, case = min(moves, key=lambda move: move[0])
    return None


def _total_distance(space: Space, case: Case) -> float:
    trial = Trial(space, case)
    return sum(_distance(trial, each) for each in space.conditions)


def _change(trial: Trial, key: Key, value: Any) -> float:
    """Measure how far a proposal is from the present value, as a log of their ratio."""
    old = trial.value_if_known(key) if isinstance(key, str) else None
    if old is None:
        return 0.0
    return abs(math.log((abs(value) + 1e-9) / (abs(old) + 1e-9)))


def _distance(trial: Trial, condition: Expression, wanted: bool = True) -> float:
    """Return 0 if a condition equals `wanted`, or else how far it is from that."""
    match condition:
        case ["quoted", _, inner]:
            return _distance(trial, inner, wanted)
        case ["not", inner]:
            return _distance(trial, inner, not wanted)
        case ["and" | "or" as joiner, *parts]:
            distances = [_distance(trial, part, wanted) for part in parts]
            needs_all = (joiner == "and") == wanted
            return sum(distances) / len(distances) if needs_all else min(distances)
        case ["if", test, chosen, otherwise]:
            return _distance(
                trial, chosen if trial.value_if_known(test) else otherwise, wanted
            )
    value = trial.value_if_known(condition)
    if value is not None and bool(value) == wanted:
        return 0.0
    match condition:
        case [str(relation), left, right] if relation in COMPARISONS:
            if (gap := _number(trial, ["-", left, right])) is not None:
                steps = math.log1p(abs(gap))
                return 0.5 + 0.49 * steps / (steps + 1)
    return 1.0


def _number(trial: Trial, expression: Expression) -> Any:
    value = trial.value_if_known(expression)
    return value if isinstance(value, (int, float)) and math.isfinite(value) else None


def _proposals(trial: Trial, condition: Expression) -> Iterator[tuple[Key, Any]]:
    """Yield each move that may meet a condition: a choice, and its new value."""
    space, member = trial.space, trial.space.member
    nodes = nodes_of([condition], member.contract.lets)
    names = member.names_behind([condition])
    keys: list[Key] = sorted(names)
    for operator, array, *_ in nodes:
        if operator in _ASKED and isinstance(array, str):
            keys.append((_ASKED[operator], array))
            if operator == "stride":
                keys += member.operands[array].axis_names()
    for key in dict.fromkeys(keys):
        if key in space.options:
            yield from ((key, option) for option in space.options[key])
        elif isinstance(key, str) and key in space.reals:
            roots = [*_turning_points(trial, key, nodes)]
            middles = ((a + b) / 2 for a, b in pairwise(roots))
            nearby = [root + step for root in roots for step in (0, 0.25, -0.25)]
            # Another condition may leave only a narrow range, as in `0 < eps < 0.01`.
            nearby += (root * factor for root in roots for factor in (0.99, 1.01))
            yield from ((key, value) for value in (*middles, *nearby))
        elif isinstance(key, str) and key in space.integers:
            least, most = space.integers[key]
            values = sorted(_whole_proposals(trial, key, nodes))
            yield from ((key, value) for value in values if least <= value <= most)


def _whole_proposals(
    trial: Trial, name: str, nodes: list[list[Expression]]
) -> set[int]:
    now = _number(trial, name) or 0
    values = {1, 2 * now, 1 << max(now - 1, 0).bit_length()}
    for root in _turning_points(trial, name, nodes):
        values |= {
            math.floor(root) - 1,
            math.floor(root),
            math.ceil(root),
            math.ceil(root) + 1,
        }
    # Use every condition's divisors, or meeting one condition would break another.
    every = nodes_of(trial.space.conditions, trial.space.member.contract.lets)
    divisors = [_number(trial, node[2]) for node in every if node[0] == "%"]
    divisors = [each for each in divisors if isinstance(each, int) and each > 0]
    for divisor in *divisors, math.lcm(*divisors):
        values |= {now + -now % divisor, now - now % divisor or divisor}
    return values


def _turning_points(
    trial: Trial, name: str, nodes: list[list[Expression]]
) -> Iterator[float]:
    """Yield values of a name that flip a comparison, or give a wanted remainder."""
    for operator, *operands in nodes:
        if operator not in COMPARISONS:
            continue
        gap, goals = ["-", *operands], [0]
        for side, other in operands, operands[::-1]:
            if isinstance(side, list) and side[0] == "%":
                whole, divisor, rest = (
                    _number(trial, each) for each in (*side[1:], other)
                )
                if divisor and None not in (whole, rest):
                    gap, goals = side[1], [whole + (rest - whole) % divisor]
                    goals += [goals[0] - divisor, goals[0] + 1]
        for goal in goals:
            if (root := _root(trial, name, gap, goal)) is not None:
                yield root


def _root(trial: Trial, name: str, expression: Expression, goal: float) -> float | None:
    """Find the value of a name at which an expression meets a goal, by secants."""
    is_whole = name in trial.space.integers

    def miss(value: float) -> Any:
        case = trial.case.changed({name: round(value) if is_whole else value})
        found = _number(Trial(trial.space, case), expression)
        return None if found is None else found - goal

    a = _number(trial, name) or 0
    b, at_a = a + 4096, miss(a)  # Integer rounding could swallow a short first step.
    for turn in range(5):
        if at_a is None or (at_b := miss(b)) is None or at_a == at_b:
            return b if turn else None
        a, at_a, b = b, at_b, b - at_b * (b - a) / (at_b - at_a)
        if abs(b - a) < 0.5:
            break
    return b
