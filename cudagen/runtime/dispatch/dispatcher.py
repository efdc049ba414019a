"""The slow path of a launch, which makes every check and raises every error.

1. Find the overloads that the device's image has, and choose one (`overloads.py`).
2. Convert each argument for its parameter, and check the arrays' sizes.
3. Have the back end choose the device, load the kernel, and check the launch.
4. Start it, and tell the arrays' libraries what it may write.

A function's call joins at step 3, with the arguments that its contract gives.
"""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from ..arrays.array import COPIED, Array
from ..arrays.readers import library_of, note_write, readers
from ..arrays.views import unwrapped
from ..backends.protocol import Device, LoadedKernel, PreparedLaunch, Timer
from ..config import Config
from ..errors import CudaError, Refusal
from ..modules.build import Build, Key, Overload
from ..modules.module import Module, lock
from ..types.kinds import kind_decides
from ..types.signature import Args, Arguments, Held, Kwargs, arrays_in
from .overloads import Resolver, accepting

if TYPE_CHECKING:
    from ..contracts.bounds import Bounds

Overloads = tuple[Overload, ...]

HAS_NO_LAUNCH = (
    "is a function of steps, and has no kernel of its own to launch; call it, or launch"
    " one of its steps"
)


class Checked(NamedTuple):
    """A launch whose arguments an overload has accepted."""

    overload: Overload
    arguments: Arguments
    bounds: "Bounds | None"  # the size check that they passed
    is_repeatable: bool  # Arguments of the same kinds would get the same overload.
    has_rivals: bool  # Its kernel has other overloads.


class Submission(NamedTuple):
    """A launch that its device has accepted."""

    loaded: LoadedKernel
    prepared: PreparedLaunch


class Dispatcher:
    """Launches one kernel or family, in one build of its module."""

    def __init__(self, build: Build, key: Key) -> None:
        self.build, self.key, self.overloads = build, key, build.find(key)
        kind, name = key
        if kind == "symbol" and self.overloads:
            name = self.overloads[0].name
        self.display_name = f"{build.display_name}.{name}"
        if not self.overloads:
            raise CudaError(
                f"{self.display_name} is no longer in its module, which was reloaded"
            )
        self.is_composite = any(o.contract and o.contract.steps for o in self.overloads)
        self._resolver = Resolver[Overload](self.display_name, always_lists=True)
        self._bounds: dict[object, Bounds] = {}

    def launch(
        self, config: Config, args: Args, kwargs: Kwargs, timer: Timer | None = None
    ) -> tuple[Checked, Submission | None]:
        """Check a launch and start it. An empty grid is only checked."""
        checked = self._check(args, kwargs, config if config.grid[0] else None)
        submission = prepare(checked.overload, checked.arguments, config)
        if submission:
            submission.prepared.start(timer)
            for held in written_by(checked):
                note_write(held.value)
        return checked, submission

    def pack(self, args: Args, kwargs: Kwargs) -> bytes:
        """Check a launch's arguments, and return their bytes. It needs no driver."""
        arguments = self._check(args, kwargs, None).arguments
        arguments.require_one_device()
        if any(array.locked == COPIED for array in arguments.arrays):
            raise ValueError(
                f"{arguments.signature.display_name}: an argument is {COPIED}, and is "
                "freed as pack returns; pass an array that its library can share"
            )
        return arguments.packed()

    def overloads_on(self, device: Device) -> Overloads:
        """Return the overloads in a device's image, or all if it has none of them."""
        program = self.build.load(device, self.display_name)
        present = (each for each in self.overloads if program.holds(each.info.usage))
        return tuple(present) or self.overloads

    def present(self, device: Callable[[], Device] | None) -> Overloads:
        """Return the overloads that can run, calling `device` only if targets differ.

        If `device` is None, return those of the lowest target, which needs no driver.
        """
        every = self.overloads
        targets = every[0].info.usage.keys()
        if all(each.info.usage.keys() == targets for each in every):
            return every
        if device:
            return self.overloads_on(device())
        lowest = next(iter(min(every, key=Overload.lowest_target).info.usage))
        return tuple(each for each in every if lowest in each.info.usage)

    def functions(self) -> list[Overload]:
        """Return the overloads that have a contract, in the order to try them."""
        found = (each for each in self.overloads if each.contract)
        return sorted(found, key=lambda each: each.info.rank)

    def parameter_names(self) -> tuple[str, ...] | None:
        """Return the names of the parameters, if every overload has the same."""
        lists = {tuple(name for name, _, _ in o.info.params) for o in self.overloads}
        return lists.pop() if len(lists) == 1 else None

    def _check(self, args: Args, kwargs: Kwargs, config: Config | None) -> Checked:
        """Choose an overload and check sizes. `config` is None if nothing will run."""
        if self.is_composite:  # A reload has turned a kernel into a composite.
            raise TypeError(f"{self.display_name} {HAS_NO_LAUNCH}")
        overload, arguments, is_repeatable = self._resolve(args, kwargs, config)
        bounds = None
        if overload.contract:
            bounds = self._bounds_of(overload, config.overrides if config else ())
            bounds.check(arguments, will_run=config is not None)
            arguments = arguments._replace(const_offsets=bounds.const_offsets)
        is_repeatable = is_repeatable and not kwargs
        has_rivals = len(self.overloads) > 1
        return Checked(overload, arguments, bounds, is_repeatable, has_rivals)

    def _bounds_of(
        self, overload: Overload, overrides: Sequence[tuple[str, float]]
    ) -> "Bounds":
        key = overload, overrides
        if key not in self._bounds:
            from ..contracts.bounds import Bounds  # Only a contract needs it.

            self._bounds.setdefault(key, Bounds(*key))
        return self._bounds[key]

    def _resolve(
        self, args: Args, kwargs: Kwargs, config: Config | None
    ) -> tuple[Overload, Arguments, bool]:
        """Return an overload, its arguments, and whether the choice is repeatable."""

        def device() -> Device:
            assert config
            arrays = _arrays_among((*args, *kwargs.values()))
            return self.build.backend.place(arrays, config)

        present = self.present(device if config else None)
        if len(present) == 1 and self.key[0] != "family":
            return present[0], _arguments(present[0], args, kwargs), True
        try:
            return self._choose(present, args, kwargs)
        except TypeError as refusal:
            if self.key[0] != "family" or present is self.overloads:
                raise
            try:  # If a member for another GPU fits, loading it will say which GPU.
                return self._choose(self.overloads, args, kwargs)
            except TypeError:
                raise refusal from None

    def _choose(
        self, among: Overloads, args: Args, kwargs: Kwargs
    ) -> tuple[Overload, Arguments, bool]:
        """Like `_resolve`, but among several overloads. A tie raises TypeError."""
        ranking = self._resolver.rank(among, args, kwargs)
        fitting = dict(
            accepting(
                self.display_name,
                list(ranking),
                lambda each: (each, _arguments(each, args, kwargs)),
            )
        )
        score = ranking[next(iter(fitting))]
        best = [each for each in fitting if ranking[each] == score]
        if len(general := [each for each in best if each.is_general]) == 1:
            best = general
        if len(best) > 1:
            listed = "".join(f"\n  {each.name}{each.signature}" for each in best)
            raise TypeError(
                f"{self.display_name}: several members fit; pick one with .of() or "
                f".members. The candidates:{listed}"
            )
        # A better overload that refused these values may accept others, so such a
        # choice is not repeatable.
        rivals = (each for each in ranking if ranking[each] >= score)
        is_repeatable = all(each in fitting for each in rivals)
        return best[0], fitting[best[0]], is_repeatable and all(map(kind_decides, args))


def dispatcher_of(module: Module, key: Key) -> Dispatcher:
    """Return the dispatcher of a kernel in its module's current build."""
    dispatcher: Dispatcher | None = module.dispatchers.get(key)
    if not dispatcher:
        with lock:
            made = Dispatcher(module.build(), key)
            dispatcher = module.dispatchers.setdefault(key, made)
    return dispatcher


def prepare(
    overload: Overload, arguments: Arguments, config: Config
) -> Submission | None:
    """Choose the device, load the kernel and check a launch, unless it is empty."""
    if not all(config.grid):
        return None
    backend = overload.build.backend
    device = backend.place(arguments.arrays, config)
    backend.require_one_device(arguments, config)
    loaded = overload.load(device)
    return Submission(loaded, loaded.prepare(config, arguments))


def written_by(checked: Checked) -> list[Held]:
    """Return the arrays that a launch may write, if their library tracks writes.

    Many kernels leave `const` off their inputs, so the contract and the PTX count too.
    """
    overload, (signature, given, _, arrays, const_offsets), *_ = checked
    if not any(array.library and array.library.note_write for array in arrays):
        return []
    return [
        held
        for field, value in zip(signature.fields, given, strict=True)
        for held in arrays_in(field, value)
        if not (held.is_const or held.is_raw or held.offset in const_offsets)
        and getattr(library_of(type(unwrapped(held.value))), "note_write", None)
        and (held.is_mapped or overload.effects.may_write_through(held.offset))
    ]


def _arguments(overload: Overload, args: Args, kwargs: Kwargs) -> Arguments:
    return overload.signature.check(overload.signature.bind(args, kwargs))


def _arrays_among(values: Sequence[object]) -> list[Array]:
    """Find a launch's arrays before its overload is known."""
    arrays: list[Array] = []
    for value in values:
        with suppress(Refusal):  # The check that follows will name it.
            if struct := getattr(value, "__cudagen_type__", None):
                struct.convert(value, arrays)
            elif array := readers[type(value)](value):
                arrays.append(array)
    return arrays
