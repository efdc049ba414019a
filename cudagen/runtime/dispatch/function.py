"""Calls a kernel or family that has a contract. The slow path of a call starts here."""

from collections.abc import Callable, Sequence
from typing import Any

from .. import emulation, native
from ..arrays.array import HOST, Array
from ..arrays.dtypes import name_of
from ..backends.protocol import Device
from ..config import ANYWHERE
from ..contracts.binding import Binding
from ..contracts.member import Member
from ..errors import refusals_about
from ..modules.build import Key, Overload
from ..modules.module import Module
from ..schema.contracts import parameters_of, returned
from ..types.kinds import type_decides
from ..types.signature import Args, Kwargs
from . import plans
from .call_plans import CallPlans
from .calls import Call, Outcome, run
from .dispatcher import Dispatcher
from .overloads import Resolver
from .recorder import Recorder, can_be_passed_on
from .tuned import tuned_records

Reader = Callable[[Any], Array | None]


class Function(native.NativeBase):
    """A function of one build. Calling it replays a plan, or else takes the slow path.

    It knows nothing of torch or JAX. `frameworks` wraps it for those.
    """

    _member_class: Callable[[Overload], Member] = Member

    def __init__(
        self,
        module: Module,
        dispatcher: Dispatcher,
        find: Callable[[Key], "Function"],
        returns: Sequence[str] | None = None,
    ) -> None:
        """Make a function. `find` looks up other functions of its module.

        `returns` names arrays to return instead of the outputs.
        """
        self._find = find
        self.module, self.dispatcher, self.returns = module, dispatcher, returns
        self.key, self.display_name = dispatcher.key, dispatcher.display_name
        self.members = tuple(map(self._member_class, dispatcher.functions()))
        self.takes_dtype = any(
            parameter.operand is None
            for member in self.members
            for parameter in parameters_of(member.contract)
        )
        self.autocast = max((m.contract.autocast for m in self.members), default="")
        self.plans = CallPlans(returns, self.autocast)
        self._calls = self.plans.made  # The C extension reads this list.
        self._resolver = Resolver[Member](self.display_name)
        self._tuned = tuned_records(dispatcher.build, self.key)
        self._variants: dict[Sequence[str], Function] = {}
        self.cache: dict[object, Any] = {}  # `frameworks` caches its own results here.

    def sibling(self, family: str) -> "Function":
        """Return another function of the same module."""
        return self._find(("family", family))

    def returning(self, names: tuple[str, ...]) -> "Function":
        """Return a variant of this function, which returns these arrays as a tuple."""
        if names not in self._variants:
            self._variants[names] = type(self)(
                self.module, self.dispatcher, self._find, names
            )
        return self._variants[names]

    def slow_path(self, /, *args: Any, **kwargs: Any) -> Any:
        """Make a call with every check, and return its results."""
        call = self.read(args, kwargs, has_driver=True)
        if twin := self.deterministic_twin(call):
            self._learn_to_pass_on(call, args, kwargs, twin)
            return twin(*args, **kwargs)
        return self._make(call, args, kwargs)

    _call = slow_path  # This is called when no plan accepts a call.

    def deterministic_twin(self, call: Call) -> "Function | None":
        """Return the twin that `@deterministic` names, if it must take this call."""
        name = call.candidates[0].contract.deterministic
        libraries = (array.library for array in call.arrays) if name else ()
        if not any(each and each.wants_determinism() for each in libraries):
            return None
        twin = self.sibling(name)
        try:
            twin.require_types(call.args, call.kwargs_with_dtype)
        except TypeError:  # A twin need not take integers, whose sum is repeatable.
            return None
        return twin if self.returns is None else twin.returning(tuple(self.returns))

    def _learn_to_pass_on(
        self, call: Call, args: Args, kwargs: Kwargs, twin: "Function"
    ) -> None:
        member = call.candidates[0]
        if can_be_passed_on(call) and self.plans.may_trace(call, twin, member):
            recorder = Recorder(call, args, kwargs, call.arrays[0])
            recorder.guard_modes(self.returns is None, self.autocast)
            self.plans.keep(recorder.forwarding(twin))

    def require_types(self, args: Args, kwargs: Kwargs) -> None:
        """Raise TypeError unless some member takes the types of these arguments."""
        self.read(args, kwargs, None)

    def _make(self, call: Call, args: Args, kwargs: Kwargs) -> Any:
        return self.results(self.run(call, args, kwargs))

    def run(self, call: Call, args: Args, kwargs: Kwargs) -> Outcome:
        """Make a call that has been read, and a plan for later ones like it."""
        timer = plans.profiler
        outcome = run(call.choose(Binding), timer)
        if not timer:
            self.plans.learn(args, kwargs, call, outcome)
        return outcome

    def results(self, outcome: Outcome) -> Any:
        """Return what the caller gets: its own library's objects for the outputs."""
        arrays, names = outcome.arrays, self.returned_names(outcome.binding.member)
        return self.packed([arrays[n].source if n in arrays else None for n in names])

    def returned_names(self, member: Member) -> Sequence[str]:
        """Return the names of the arrays that a call returns."""
        outputs = [each.name for each in member.outputs]
        return outputs if self.returns is None else self.returns

    def packed(self, arrays: Sequence[Any]) -> Any:
        """Put the arrays of `returned_names` in the form that a call returns."""
        return returned(arrays) if self.returns is None else tuple(arrays)

    def read(
        self,
        args: Args,
        kwargs: Kwargs,
        has_driver: bool | None,
        reader: Reader | None = None,
    ) -> Call:
        """Read a call's arrays, and find the members that take its types.

        `has_driver` says whether the device may be consulted. If it is None, the device
        is consulted only if an array is on a GPU, or the emulator is on.
        """
        backend, dtype = self.dispatcher.build.backend, None
        if "dtype" in kwargs and self.takes_dtype:
            kwargs = dict(kwargs)
            dtype = name_of(self.display_name, kwargs.pop("dtype"))
        reader = reader or backend.read
        args = tuple(
            self._read(reader, self._name_at(i), v) for i, v in enumerate(args)
        )
        kwargs = {name: self._read(reader, name, v) for name, v in kwargs.items()}
        values = *args, *kwargs.values()
        arrays = [value for value in values if type(value) is Array]

        def device() -> Device:
            return backend.place(arrays, ANYWHERE)

        if has_driver is None:
            is_on_gpu = any(a.address and a.memory is not HOST for a in arrays)
            has_driver = is_on_gpu or bool(emulation.current())
        present = self.dispatcher.present(device if has_driver else None)
        members = self._of_dtype(self._rank(present, args, kwargs), args, kwargs, dtype)
        is_repeatable = len(present) == 1 or all(map(type_decides, values))
        tuned = self._tuned if has_driver else None  # Tuned records need a known GPU.
        return Call(
            self.display_name,
            args,
            kwargs,
            dtype,
            members,
            is_repeatable,
            device,
            tuned,
            has_driver,
        )

    def _name_at(self, position: int) -> str:
        """Name a positional argument, for a message."""
        inputs = self.members[0].inputs if self.members else []
        is_named = position < len(inputs)
        return inputs[position].keyword if is_named else f"argument {position + 1}"

    def _read(self, reader: Reader, name: str, value: object) -> Any:
        if type(value) in (int, float):
            return value
        with refusals_about(self.display_name, name):
            array = reader(value)
        return value if array is None or array is value else array.of(value)

    def _rank(
        self, present: Sequence[Overload], args: Args, kwargs: Kwargs
    ) -> list[Member]:
        """Return the members that take these types, in the order to try them."""
        among = self.members
        if present is not self.dispatcher.overloads:
            among = tuple(each for each in among if each.overload in present) or among
        try:
            return list(self._resolver.rank(among, args, kwargs))
        except TypeError as error:
            bare = [f"{o.name}{o.signature}" for o in present if not o.contract]
            note = f"\nThese have no contract: {', '.join(bare)}" if bare else ""
            raise TypeError(f"{error}{note}") from None

    def _of_dtype(
        self, members: list[Member], args: Args, kwargs: Kwargs, dtype: str | None
    ) -> list[Member]:
        """Keep the members whose outputs can have the `dtype` that the caller chose.

        Raises TypeError if members differ in an output's dtype and the caller chose
        none.
        """
        if len(members) == 1 and not dtype:
            return members
        offered: dict[str, dict[Member, str | None]] = {}
        for member in members:
            given = member.bind(args, kwargs)
            for output in member.outputs:
                passed = getattr(given.get(output.name), "dtype", None)
                if dtype or output.name not in given:
                    stated = passed or member.stated_dtype(output)
                    offered.setdefault(output.keyword, {})[member] = stated
        dtypes = {n: sorted({*filter(None, o.values())}) for n, o in offered.items()}
        undecided = [name for name in offered if len(dtypes[name]) > 1]
        names = undecided or list(offered)
        if not (undecided or dtype) or not names:
            return members
        can_be = f"{names[0]} can be {', '.join(dtypes[names[0]])}"
        if not dtype:
            raise TypeError(
                f"{self.display_name}: {can_be}; pass {names[0]}= or dtype="
            )
        suited = [
            m for m in members if any(offered[n].get(m) in (dtype, None) for n in names)
        ]
        if not suited:
            problem = f"with these arguments {can_be}, but not {dtype}"
            raise TypeError(f"{self.display_name}: {problem}")
        return suited
