"""Reads the arguments of a call, and chooses the member of the family that takes it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple, TypeVar

from ..arrays.array import HOST, Array, is_view
from ..arrays.dtypes import name_of
from ..arrays.readers import is_array, readers
from ..common.errors import Refusal, counted
from ..description.parameters import parameters_of
from ..launching.build import Args, Kwargs, Prototype
from ..launching.choice import Distance, distance, type_decides
from ..launching.config import NOTHING, Config
from ..launching.dispatcher import Dispatcher
from .binding.member import Given, Member
from .binding.sizes import Sizes

_MOST_REMEMBERED = 256
_MOST_REASONS = 12  # in one error
_ANYWHERE = Config(NOTHING, NOTHING)

Reader = Callable[[Any], Array | None]
# The kind and text of an error. The error itself would keep the call's arrays alive.
_Refusals = dict[Member, tuple[type[Exception], str]]
_Bound = TypeVar("_Bound", bound=Sizes)


class Request(NamedTuple):
    """A call, with an `Array` in the place of each array."""

    title: str
    args: Args
    kwargs: Kwargs
    dtype: str | None  # as in `cast(x, dtype=...)`
    candidates: Sequence[Member]  # in the order to try them
    repeatable: bool  # Arguments of the same types and dtypes have the same candidates.
    device: Callable[[], int]
    tuned: Any = None  # the function's records, which give a `Binding`, if it has a GPU

    def bindings(self, bind: Callable[..., _Bound]) -> Iterator[_Bound]:
        """One for each candidate that `bind` accepts. Raises if there is none."""
        refusals: _Refusals = {}
        for member in self.candidates:
            try:
                given = member.bind(self.args, self.kwargs)
                call = member, given, self.dtype, self.device
                bound = (self.tuned and self.tuned.bind(*call)) or bind(*call)
            except (TypeError, ValueError, OverflowError) as refusal:
                refusals[member] = type(refusal), str(refusal)
            else:
                yield bound
        if len(refusals) == len(self.candidates):
            raise _none_fits(self.title, refusals)

    def choose(self, bind: Callable[..., _Bound]) -> _Bound:
        return next(self.bindings(bind))


def read_array(value: Any) -> Array | None:
    if type(value) is Array:  # A framework's, which has no memory yet.
        return value
    if is_view(type(value)) and not value.raw:  # The contract knows which strides do.
        return read_array(value.array)
    return readers[type(value)](value) if is_array(value) else None


class Chooser:
    """For one build of a kernel or family."""

    def __init__(self, dispatcher: Dispatcher) -> None:
        self._dispatcher, self._title = dispatcher, dispatcher.title
        self._place, self._functions = (
            dispatcher.build().back_end.place,
            dispatcher.functions(),
        )
        self._members: Callable[[Prototype], Member] = cache(Member)
        self._candidates: dict[object, list[Member]] = {}
        self._tuned = _tuned_records(dispatcher)
        self.takes_dtype = any(
            parameter.operand is None
            for each in self._functions
            for parameter in parameters_of(each.contract)
        )

    def members(self) -> list[Member]:
        return list(map(self._members, self._functions))

    def read(
        self, args: Args, kwargs: Kwargs, reader: Reader, has_driver: bool | None
    ) -> Request:
        """With None, the driver is asked only if an array is on a GPU."""
        title, dtype, count = self._title, None, len(args)
        if "dtype" in kwargs and self.takes_dtype:
            kwargs = dict(kwargs)
            dtype = name_of(title, kwargs.pop("dtype"))
        named: Any = *enumerate(args, 1), *kwargs.items()
        values = [self._read(reader, name, value) for name, value in named]
        arrays = [value for value in values if type(value) is Array]

        def device() -> int:
            return self._place(arrays, _ANYWHERE)

        if has_driver is None:
            has_driver = any(
                each.address and each.memory is not HOST for each in arrays
            )
        present = self._dispatcher.present(device if has_driver else None)
        args, kwargs = tuple(values[:count]), dict(
            zip(kwargs, values[count:], strict=True)
        )
        kinds = [v.dtype if type(v) is Array else type(v) for v in values]
        key = present, dtype, count, *kwargs, *kinds
        repeatable = all(type(v) is Array or type_decides(v) for v in values)
        if not (candidates := self._candidates.get(key)):
            candidates = self._of_dtype(self._closest(present, args, kwargs), dtype)
            if repeatable and len(self._candidates) < _MOST_REMEMBERED:
                self._candidates[key] = candidates
        repeatable = repeatable or len(present) == 1
        tuned = self._tuned if has_driver else None  # Records are for one GPU.
        return Request(
            title, args, kwargs, dtype, candidates, repeatable, device, tuned
        )

    def _read(self, reader: Reader, name: int | str, value: Any) -> Any:
        try:
            array = None if type(value) in (int, float) else reader(value)
        except Refusal as refusal:
            where = name if isinstance(name, str) else f"argument {name}"
            problem = f"{where} is {refusal.got}; {refusal.way_out}"
            raise refusal.kind(f"{self._title}: {problem}") from None
        return value if array is None or array is value else array.of(value)

    def _closest(
        self, present: Sequence[Prototype], args: Args, kwargs: Kwargs
    ) -> list[tuple[Member, Given]]:
        """Those whose types fit its arrays best, the best for its numbers first."""
        runnable = [each for each in self._functions if each in present]
        fitting, refusals = [], _Refusals()
        for member in map(self._members, runnable or self._functions):
            try:
                given = member.bind(args, kwargs)
                fitting.append((member.closeness(given), member, given))
            except TypeError as refusal:
                refusals[member] = TypeError, str(refusal)
        if not fitting:
            bare = [f"{p.name}{p.signature}" for p in present if p not in runnable]
            note = f"\nThese have no contract: {', '.join(bare)}" if bare else ""
            distances = {
                each: distance(each.misfits(args, kwargs)) for each in refusals
            }
            raise TypeError(f"{_none_fits(self._title, refusals, distances)}{note}")
        fitting.sort(key=lambda each: each[0], reverse=True)
        best, _ = fitting[0][0]
        return [
            (member, given) for (score, _), member, given in fitting if score == best
        ]

    def _of_dtype(
        self, fitting: list[tuple[Member, Given]], dtype: str | None
    ) -> list[Member]:
        """Where they differ in the dtype of an output, the caller must choose."""
        offered: dict[str, dict[Member, str | None]] = {}
        for member, given in fitting:
            for output in member.outputs:
                passed = getattr(given.get(output.name), "dtype", None)
                if dtype or output.name not in given:
                    stated = passed or member.stated_dtype(output)
                    offered.setdefault(output.keyword, {})[member] = stated
        dtypes = {n: sorted({*filter(None, o.values())}) for n, o in offered.items()}
        open_ = [name for name in offered if len(dtypes[name]) > 1]
        members, names = [member for member, _ in fitting], open_ or list(offered)
        if not (open_ or dtype) or not names:
            return members
        can_be = f"{names[0]} can be {', '.join(dtypes[names[0]])}"
        if not dtype:
            raise TypeError(f"{self._title}: {can_be}; pass {names[0]}= or dtype=")
        suited = [
            m for m in members if any(offered[n].get(m) in (dtype, None) for n in names)
        ]
        if not suited:
            raise TypeError(
                f"{self._title}: with these arguments {can_be}, but not {dtype}"
            )
        return suited


def _tuned_records(dispatcher: Dispatcher) -> Any:
    """A member that was asked for as such runs as it is."""
    build, (kind, name) = dispatcher.build(), dispatcher.key
    is_member = kind == "symbol" or "<" in name
    records = [r for r in build.description.tuned if r.member.partition("<")[0] == name]
    if is_member or not records:
        return None
    from .tuned import Tuned

    return Tuned(build, records)


def _none_fits(
    title: str, refusals: _Refusals, distances: Mapping[Member, Distance] = {}
) -> Exception:
    """Return one error for all: their shared reason, or each, the nearest first."""
    groups: dict[str, list[Member]] = {}
    for member in sorted(refusals, key=lambda each: distances.get(each, ())):
        _, text = refusals[member]
        groups.setdefault(text.removeprefix(member.title), []).append(member)
    kind, _ = next(iter(refusals.values()))
    if len(groups) == 1:
        return kind(title + next(iter(groups)))

    def nearness(reason: str) -> tuple[Any, ...]:
        # The further a member got, the fewer share its reason.
        return distances.get(groups[reason][0], ()), len(groups[reason])

    lines = [f"{title}: no member fits. The candidates:"]
    for reason in sorted(groups, key=nearness)[:_MOST_REASONS]:
        first, *alike = (member.prototype for member in groups[reason])
        more = f", and {len(alike)} more" if alike else ""
        lines += f"  {first.name}{first.signature}{more}", f"    {reason.lstrip(': ')}"
    if len(groups) > _MOST_REASONS:
        rest = counted(len(groups) - _MOST_REASONS, "more reason")
        lines.append(f"  and others, for {rest}")
    return kind("\n".join(lines))
