"""A check is data: a fact about a number, an array or a launch, and its allowed values.

The full path follows checks here. The Python plan turns them into source, and the C
plan into bounds. A plan that cannot learn one of the facts is not made.
"""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable
from typing import Any

from ..common.tuples import NamedTuple

YES, NO = range(1, 2), range(1)


class Check(NamedTuple):
    fact: str  # an attribute of the subject
    allowed: Container[Any]  # Plans follow only ranges, and what a dtype settles.
    refusal: Callable[[Any], Exception]  # of the subject


def enforce(checks: Iterable[Check], subject: object) -> None:
    for check in checks:
        if getattr(subject, check.fact) not in check.allowed:
            raise check.refusal(subject)
