"""Chooses among the overloads of a family, for launches and for calls alike.

1. Score each overload against the arguments' types. One that refuses a type is out.
2. Keep those whose arrays score best, so that a worse match never reinterprets an
   array. Order them by their scalars' scores, and then as the family lists them.
3. Try them in that order with the arguments' values. One may still refuse a number that
   is too large, a shape, or a `@require`.

The first two steps depend only on each argument's *kind* (its type, dtype and rank), so
their result is cached.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import Any, Generic, Protocol, TypeVar

from ..errors import counted
from ..types.base import Score
from ..types.kinds import kind_decides, kinds_of
from ..types.signature import Args, Kwargs, Signature

_MOST_REMEMBERED = 256
_MOST_REASONS = 12  # in one error

# The type and text of an error. The error itself would keep the call's arrays alive.
_Reason = tuple[type[Exception], str]
# How many arguments a candidate refuses, and which. The closest fit sorts first.
_Distance = tuple[int, list[bool]] | tuple[()]


class Candidate(Protocol):
    """An `Overload` for a launch, or a `Member` for a call."""

    name: str
    display_name: str

    @property
    def signature(self) -> Signature: ...

    def bind(self, args: Args, kwargs: Kwargs) -> Mapping[Any, Any]:
        """Match the arguments to its parameters, or raise TypeError."""

    def score(self, parameter: Any, value: Any, /) -> Score:
        """Rate one argument, or raise TypeError if its type is wrong."""


C = TypeVar("C", bound=Candidate)
T = TypeVar("T")
Ranking = dict[C, Score]  # the best first


class Resolver(Generic[C]):
    """Ranks the overloads of one family."""

    def __init__(self, display_name: str, always_lists: bool = False) -> None:
        """Make a resolver. With `always_lists`, every error lists the candidates."""
        self._display_name, self._always_lists = display_name, always_lists
        self._remembered: dict[Hashable, Ranking[C]] = {}

    def rank(self, among: tuple[C, ...], args: Args, kwargs: Kwargs) -> Ranking[C]:
        """Rank the overloads (steps 1 and 2), or raise TypeError if none is left."""
        values = *args, *kwargs.values()
        key = among, *kwargs, kinds_of(values)
        if not (ranking := self._remembered.get(key)):
            ranking = self._rank(among, args, kwargs)
            has_room = len(self._remembered) < _MOST_REMEMBERED
            if has_room and all(map(kind_decides, values)):
                self._remembered[key] = ranking
        return ranking

    def _rank(self, among: Sequence[C], args: Args, kwargs: Kwargs) -> Ranking[C]:
        scores: Ranking[C] = {}
        reasons: dict[Candidate, _Reason] = {}
        for candidate in among:
            try:
                bound = candidate.bind(args, kwargs).items()
                each = [candidate.score(name, value) for name, value in bound]
            except TypeError as error:
                reasons[candidate] = TypeError, str(error)
            else:
                scores[candidate] = Score(*map(sum, zip(*each, strict=True)))
        if not scores:
            distances = {each: _distance(each, args, kwargs) for each in reasons}
            raise _none_fits(self._display_name, reasons, distances, self._always_lists)
        best = max(scores.values()).arrays
        ranked = sorted(scores.items(), key=lambda item: item[1], reverse=True)
        return {each: score for each, score in ranked if score.arrays == best}


def accepting(
    display_name: str, candidates: Sequence[C], attempt: Callable[[C], T]
) -> Iterator[T]:
    """Try the candidates (step 3), and yield each `attempt` that does not raise.

    If every attempt raises, raise one error with their reasons.
    """
    reasons: dict[Candidate, _Reason] = {}
    for candidate in candidates:
        try:
            result = attempt(candidate)
        except (TypeError, ValueError, OverflowError) as error:
            reasons[candidate] = type(error), str(error)
        else:
            yield result
    if len(reasons) == len(candidates):
        raise _none_fits(display_name, reasons)


def misfits(candidate: Candidate, args: Args, kwargs: Kwargs) -> list[bool]:
    """Return, for each argument, whether the candidate refuses its type."""
    try:
        bound = candidate.bind(args, kwargs)
    except TypeError:
        return [True] * (len(args) + len(kwargs) + 1)
    return [_refuses(candidate, name, value) for name, value in bound.items()]


def _refuses(candidate: Candidate, parameter: Any, value: object) -> bool:
    try:
        candidate.score(parameter, value)
    except TypeError:
        return True
    return False


def _distance(candidate: Candidate, args: Args, kwargs: Kwargs) -> _Distance:
    """Return a sort key: how many arguments it refuses, and then how early."""
    refused = misfits(candidate, args, kwargs)
    return sum(refused), refused


def _none_fits(
    display_name: str,
    reasons: Mapping[Candidate, _Reason],
    distances: Mapping[Candidate, _Distance] = {},
    always_lists: bool = False,
) -> Exception:
    """Return one error that gives each different reason, the closest fit first."""
    groups: dict[str, list[Candidate]] = {}
    for candidate in sorted(reasons, key=lambda each: distances.get(each, ())):
        _, text = reasons[candidate]
        reason = text.removeprefix(candidate.display_name)
        groups.setdefault(reason, []).append(candidate)
    kind, _ = next(iter(reasons.values()))
    if len(groups) == 1 and not always_lists:
        return kind(display_name + next(iter(groups)))

    def nearness(reason: str) -> tuple[_Distance, int]:
        # A reason that few candidates share usually comes from one that nearly fit.
        return distances.get(groups[reason][0], ()), len(groups[reason])

    lines = [f"{display_name}: no member fits. The candidates:"]
    for reason in sorted(groups, key=nearness)[:_MOST_REASONS]:
        first, *alike = groups[reason]
        more = f", and {len(alike)} more" if alike else ""
        lines.append(f"  {first.name}{first.signature}{more}")
        lines.append(f"    {reason.removeprefix(str(first.signature)).lstrip(': ')}")
    if len(groups) > _MOST_REASONS:
        rest = counted(len(groups) - _MOST_REASONS, "more reason")
        lines.append(f"  and others, for {rest}")
    return kind("\n".join(lines))
