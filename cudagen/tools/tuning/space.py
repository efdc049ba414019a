"""The combinations of a contract's tuned values, and which of them suit a call."""

import random
from collections.abc import Iterator, Mapping
from math import prod
from typing import Any

from ...runtime.contracts.binding import Binding
from ...runtime.contracts.evaluator import Evaluator
from ...runtime.schema.contracts import Value, terms_of, text_of

MOST_COMBINATIONS = 1000
_MOST_DRAWS = 100  # for each of a budget, where @require refuses nearly all

Values = dict[str, Value]


def combinations(binding: Binding, budget: int | None) -> dict[int, tuple[Values, str]]:
    """By their places in the space, each with the requirement that it breaks, if any.

    A budget is spent on a sample of those that break none, the same in every run.
    """
    tunes = binding.member.contract.tunes
    size = prod(map(len, tunes.values()))
    if budget is None and size > MOST_COMBINATIONS:
        raise ValueError(
            f"{binding.display_name}: @tune gives {size:,} combinations, and the limit"
            f" is {MOST_COMBINATIONS:,}. List fewer values, or pass budget= for how"
            " many to try"
        )
    found, left = {}, size if budget is None else budget
    for index in range(size) if left >= size else _drawn(size, left * _MOST_DRAWS):
        values, rest = {}, index
        for name, options in reversed(list(tunes.items())):
            rest, place = divmod(rest, len(options))
            values[name] = options[place]
        values = dict(reversed(values.items()))
        broken = _broken_requirement(binding, values)
        found[index] = values, broken
        if not (left := left - (not broken)):
            break
    return dict(sorted(found.items()))


def _drawn(size: int, most: int) -> Iterator[int]:
    draw, seen = random.Random(0).randrange, set[int]()
    while len(seen) < min(size, most):
        if (index := draw(size)) not in seen:
            seen.add(index)
            yield index


def _broken_requirement(binding: Binding, values: Mapping[str, Value]) -> str:
    """Return a `@require` that rules these values out with no compile, if any.

    No constant is known, since each may depend on the instance.
    """
    contract = binding.member.contract
    known: dict[Any, Any] = {name: binding.lookup(name) for name in binding.given}
    known |= binding.sizes | {n: v for n, v in values.items() if not isinstance(v, str)}
    for term in terms_of(["and", *contract.requires, *contract.lets.values()]):
        if isinstance(term, list) and term[1] in binding.arrays:
            question, array, *arguments = term
            argument = Evaluator("", {}, known).value_if_known([*arguments, None][0])
            known[question, array, argument] = binding.value_if_known(
                [question, array, argument]
            )
    evaluator = Evaluator(binding.display_name, contract.lets, known)
    broken = (r for r in contract.requires if evaluator.value_if_known(r) in (0, False))
    return text_of(next(broken, ""))
