"""Tunes one call of a function."""

from numbers import Real
from statistics import median
from typing import Any

from ...generator.builder import instances
from ...generator.builder.records import Record
from ...runtime.api.declarations import CUDA_CPP
from ...runtime.backends.cuda.backend import CudaDevice
from ...runtime.contracts.binding import Binding
from ...runtime.dispatch.dispatcher import dispatcher_of
from ...runtime.dispatch.explanation import check_without_device
from ...runtime.dispatch.function import Function
from ...runtime.dispatch.tuned import sizes_of
from ...runtime.errors import CudaError, describe
from ...runtime.modules.build import Build
from ...runtime.modules.module import Module
from ...runtime.schema import formats
from ...runtime.types.signature import Args, Kwargs
from . import candidates, space
from .bench.bench import Bench
from .copying import Copier
from .homes import home_of
from .progress import Progress
from .race import UNTUNED, Race, why_it_failed
from .report import NOT_ALLOWED, Outcome, TuningReport, kind_of
from .space import Values


def tune(
    function: Any,
    /,
    *args: Any,
    reference: Any = None,
    rtol: float | None = None,
    atol: float | None = None,
    budget: int | None = None,
    timeout: float | None = None,
    **kwargs: Any,
) -> TuningReport:
    """Find the fastest values of a function's `@tune` names for a call, and keep them.

    A candidate must give the untuned call's results, or those of `reference`: arrays,
    or a function of the same arguments. `budget` is the most candidates to try, and
    `timeout` the seconds after which one counts as hung. No argument is changed.
    """
    _check_options(rtol=rtol, atol=atol, budget=budget, timeout=timeout)
    tuning = _Tuning(function, args, kwargs, budget)
    display_name = tuning.function.display_name
    copier = Copier(tuning.function, tuning.binding, args, kwargs)
    case = copier.case(tuning.device, reference)
    case = case._replace(variables=tuning.variables(), rtol=rtol, atol=atol)
    with Progress(display_name) as progress, Bench(case, timeout) as bench:
        field = tuning.build(progress)
        try:
            bench.take(field.candidates, field.comparing)
        except (CudaError, TimeoutError) as error:
            why = why_it_failed(error)
            raise CudaError(f"{display_name}: the untuned call {why}") from None
        race = Race(bench, len(field.candidates), progress)
        race.check()
        if reference is None and UNTUNED in race.dropped:
            raise ValueError(
                f"{display_name}: run a second time, the untuned call "
                f"{race.dropped[UNTUNED]}. Mend it, or pass a wider rtol= or atol="
            )
        race.run()
    return tuning.conclude(field, race)


def _check_options(**options: Any) -> None:
    for name, value in options.items():
        kind, noun = (int, "an integer") if name == "budget" else (Real, "a number")
        if value is not None and not isinstance(value, kind):
            raise TypeError(
                f"cudagen.tune: {name} takes {noun} but got {describe(value)}"
            )
        if value is not None and not (
            float(value) > 0 or (value == 0 and "tol" in name)
        ):
            raise ValueError(f"cudagen.tune: {name} must be positive but got {value}")


def _untuned(module: Any, key: tuple[str, str]) -> Function:
    """With no records, and in this runtime: a standalone package has its own."""
    build = module.build()
    text = formats.write(build.description._replace(winners=(), tuned=()))
    twin = Module(module.name, module.display_name, ())
    parts = build.images, lambda _: formats.read(text), module.namespace
    twin.install(Build(module.display_name, CUDA_CPP, *parts))
    return Function(twin, dispatcher_of(twin, key))


class _Tuning:
    def __init__(
        self, kernel: Any, args: Args, kwargs: Kwargs, budget: int | None
    ) -> None:
        self._module, key = _place_of(kernel)
        self._home = home_of(self._module)
        self.function = _untuned(self._module, key)
        if not any(each.contract.tunes for each in self.function.members):
            raise TypeError(
                f"{self.function.display_name} has nothing to tune. Give it a contract"
                " with a line like `@tune BLOCK in (128, 256)`"
            )
        request = self.function.read(args, kwargs, True)
        self.binding = binding = request.choose(Binding)
        check_without_device(binding)
        self._member = binding.member.overload.name
        self._contract = binding.member.contract
        if not self._contract.tunes:
            raise ValueError(
                f"{binding.display_name} takes this call, and has no @tune line"
            )
        if not all(binding.config.grid):
            raise ValueError(
                f"{binding.display_name}: this call launches nothing; tune a larger one"
            )
        self._placed = request.device()
        assert isinstance(self._placed, CudaDevice)
        self.device = self._placed.gpu
        self._default = instances.defaults_of(self._member, self._contract)
        combinations = space.combinations(binding, budget).values()
        self._others = [
            v for v, broken in combinations if not broken and v != self._default
        ]
        self._skipped = [
            Outcome(values, None, f"{NOT_ALLOWED}: it requires `{broken}`")
            for values, broken in combinations
            if broken
        ]

    def _loaded(self) -> Any:
        return self._module.build().load(self._placed, self._module.display_name)

    def variables(self) -> list[tuple[Any, bytes]]:
        """What the program has set, since each candidate is a module of its own."""
        build, loaded, found = self._module.build(), self._loaded(), []
        for each in build.description.variables:
            ctype = build.types[each.type]
            # An address would mean nothing in another process.
            if loaded.holds(each.targets) and not (each.const or ctype.holds_pointers):
                data = loaded.read(each, ctype.size, self._module.display_name)
                found.append((each, data))
        return found

    def build(self, progress: Progress) -> candidates.Field:
        member, target = self.binding.member.overload, self._loaded().image.target
        wanted = [self._default, *self._others]
        return candidates.build(self._home, member, target, wanted, progress)

    def conclude(self, field: candidates.Field, race: Race) -> TuningReport:
        values, sizes = field.values, sizes_of(self.binding)
        times = {n: median(samples) for n, samples in race.samples.items()}
        outcomes = [
            Outcome(values[n], times[n], None)
            for n in sorted(times, key=times.__getitem__)
        ]
        failed = [Outcome(values[n], None, why) for n, why in race.dropped.items()]
        outcomes += sorted([*failed, *field.failed, *self._skipped], key=kind_of)
        listed = "".join(f", {name}={size}" for name, size in sizes.items())
        display_name = f"{self.function.display_name} on {self.device.name}{listed}"
        report = TuningReport(display_name, {}, self._default, outcomes, "", None)
        best = race.fastest()
        if best is None:
            raise ValueError(repr(report._replace(verdict="No candidate is right.")))
        if UNTUNED not in times:
            verdict = "The default is not among those that are right."
        elif best == UNTUNED:
            verdict = "The default is the fastest."
        elif race.is_within_noise(best):
            best = UNTUNED
            verdict = "The fastest is within the noise of the default, which stays."
        else:
            gain = times[UNTUNED] / times[best]
            verdict = f"The best is {gain:.2f} times as fast as the default."
        self._home.record(self._record(values[best], sizes))
        return report._replace(
            best=values[best], verdict=verdict, path=self._home.tuned_file
        )

    def _record(self, best: Values, sizes: dict[str, Any]) -> Record:
        """Also of the default, or calls of this size would take another's winner."""
        contract, arrays = self._contract, self.binding.arrays
        inputs = (each.name for each in self.binding.member.inputs)
        overload = self.binding.member.overload
        alike = overload.build.find(("name", overload.name))
        symbols = {each.info.symbol for each in alike}
        return Record(
            instances.pattern_of(self._member, contract),
            self.device.name,
            {n: dtype for n in inputs if n in arrays and (dtype := arrays[n].dtype)},
            {name: int(size) for name, size in sizes.items()},
            {name: v for name, v in best.items() if v in contract.tunes[name]},
            overload=overload.info.symbol if len(symbols) > 1 else "",
        )


def _place_of(kernel: Any) -> tuple[Any, tuple[str, str]]:
    """Its module, and its key there."""
    module = getattr(kernel, "_module", None)
    _, key = getattr(kernel, "_home", (None, None))
    if not module:
        raise TypeError(
            f"cudagen.tune takes a kernel with a contract but got {describe(kernel)}"
        )
    if hasattr(kernel, "workgroup_size"):
        raise TypeError(
            f"{module.display_name}.{kernel.name} is a shader; only CUDA is tuned"
        )
    if not key:
        raise TypeError(
            f"{module.display_name}.{kernel.name} is a template with no instance. List"
            " its default under `instantiate`"
        )
    if key[0] == "symbol" or "<" in key[1]:
        raise TypeError(
            f"{module.display_name}.{kernel.name} is one member, which always runs as"
            " it is. Tune its family"
        )
    return module, key
