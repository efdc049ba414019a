"""Drives one run of `tune`, from the user's call to the record of its winner."""

import os
from statistics import median
from typing import NamedTuple, cast

from ...generator.builder import instances
from ...generator.builder.records import Record
from ...generator.report import UsageError, shown
from ...runtime.backends.cuda.backend import CudaDevice
from ...runtime.backends.cuda.program import CudaProgram
from ...runtime.config import ANYWHERE
from ...runtime.contracts.binding import Binding
from ...runtime.dispatch.function import Function
from ...runtime.dispatch.lookup import function_of
from ...runtime.dispatch.rehearsal import check_without_device, in_full
from ...runtime.dispatch.tuned import sizes_of
from ...runtime.errors import CudaError
from ...runtime.modules.build import Key
from ...runtime.modules.module import Module
from ...runtime.schema.targets import Target
from ...runtime.types.numbers import plain_number
from ...runtime.types.signature import Args, Kwargs
from ..compile.variables import variables_on
from ..harness.arguments import Inputs
from ..harness.twins import twin_of
from ..origin import Origin, origin_of
from ..sandbox.copier import Copier, adopt_structs
from ..sandbox.probing import Judge
from ..sandbox.process import Sandbox
from ..sandbox.steps import Rerun
from . import candidates
from .backward import backward_calls
from .bench import BASELINE, Bench
from .candidates import Candidates
from .race import Race, describe_failure
from .report import (
    IS_WRONG,
    NOT_ALLOWED,
    Outcome,
    Progress,
    TuningReport,
    Values,
    kind_of_problem,
)
from .vetting import Vetting, shapeless_arrays
from .worker import TuningWorker


class Options(NamedTuple):
    """The keywords of `cudagen.tune`."""

    reference: object
    inputs: Inputs | None
    rtol: float | None
    atol: float | None
    budget: int | None
    timeout: float | None


def tune_call(
    module: Module, key: Key, args: Args, kwargs: Kwargs, options: Options
) -> TuningReport:
    """Tune the member that takes a call."""
    origin = _writable_origin(module)
    function = _untuned(module, key, args, kwargs)
    if not _has_tunes(function):
        raise TypeError(
            f"{function.display_name} has nothing to tune. Give it a contract with a"
            " line like `@tune BLOCK in (128, 256)`"
        )
    if function.dispatcher.is_composite:
        return _tune_steps(module, function, args, kwargs, options)
    return _Tuning(module, origin, function, args, kwargs).run(options)


def _tune_steps(
    module: Module, function: Function, args: Args, kwargs: Kwargs, options: Options
) -> TuningReport:
    """Tune each step that has a `@tune` line, on the arguments that a call gives it."""
    if options.reference is not None or options.inputs:
        raise TypeError(
            f"{function.display_name} has steps, which are tuned one at a time, so"
            " reference= and inputs= would not fit them. Check it with cudagen.verify,"
            " or tune a step with its own arguments"
        )
    reports = []

    def tune_step(step: Function, args: Args, kwargs: Kwargs) -> None:
        binding = step.read(args, kwargs, has_driver=True).choose(Binding)
        if binding.member.contract.tunes and all(binding.config.grid):
            reports.append(tune_call(module, step.key, args, kwargs, options))

    try:
        Rerun(module, tune_step, options.timeout).results(function, args, kwargs, ())
    except TimeoutError as error:
        raise _call_failed(function, "untuned", error) from None
    if not reports:
        raise ValueError(
            f"{function.display_name}: this call launches no step that has a @tune line"
        )
    return reports[0]._replace(others=tuple(reports[1:]))


def tune_backward(
    module: Module, key: Key, args: Args, kwargs: Kwargs, options: Options
) -> TuningReport:
    """Run a call once, and then tune each backward kernel that has a `@tune` line."""
    if options.reference is not None:
        raise TypeError(
            "cudagen.tune takes no reference= with backward=True, as it generates the"
            " incoming gradients. Check those kernels with cudagen.verify"
        )
    if options.inputs:
        raise TypeError(
            "cudagen.tune takes no inputs= with backward=True. Tune the backward kernel"
            " itself, with its own arguments"
        )
    _writable_origin(module)
    function = _untuned(module, key, args, kwargs)
    contract = in_full(function.read(args, kwargs, has_driver=True), ()).member.contract
    families = [n for n in contract.backward if _has_tunes(function.sibling(n))]
    if not families:
        raise TypeError(
            f"{function.display_name} has no backward kernel to tune. Add a @tune line"
            " to a kernel that its @backward line names"
        )
    rerun = Rerun(module, lambda *call: None, options.timeout)
    try:
        calls = list(backward_calls(function, args, kwargs, rerun))
    except (CudaError, TimeoutError) as error:
        raise _call_failed(function, "forward", error) from None
    reports = [
        tune_call(module, ("family", family), (), each, options)
        for family, each in calls
        if family in families
    ]
    if not reports:
        raise ValueError(
            f"{function.display_name}: a backward pass of this call would not run"
            f" {' or '.join(families)}. Pass the arrays whose gradients it gives"
        )
    return reports[0]._replace(others=tuple(reports[1:]))


def _untuned(module: Module, key: Key, args: Args, kwargs: Kwargs) -> Function:
    """Return a function as it would be had it never been tuned."""
    twin = twin_of(module, is_tuned=False)
    adopt_structs(module, twin, args, kwargs)
    return function_of(twin, key)


def _has_tunes(function: Function) -> bool:
    return any(
        part.contract.tunes for each in function.members for part in each.with_parts()
    )


def _call_failed(function: Function, which: str, error: Exception) -> CudaError:
    return CudaError(
        f"{function.display_name}: the {which} call {describe_failure(error)}"
    )


class _Tuning:
    """The call that is being tuned, bound to the overload that takes it."""

    def __init__(
        self,
        module: Module,
        origin: Origin,
        function: Function,
        args: Args,
        kwargs: Kwargs,
    ) -> None:
        """Check the call, and raise if it cannot be tuned."""
        self._module, self._origin, self._function = module, origin, function
        self._args, self._kwargs = args, kwargs
        self.display_name = function.display_name
        call = function.read(args, kwargs, has_driver=True)
        self._binding = binding = call.choose(Binding)
        check_without_device(binding)
        self._overload = binding.member.overload
        self._contract = binding.member.contract
        if not self._contract.tunes:
            raise ValueError(
                f"these arguments select {binding.display_name}, which has no @tune"
                " line"
            )
        if not all(binding.config.grid):
            raise ValueError(
                f"{binding.display_name}: this call launches nothing; tune a larger one"
            )
        self._default = instances.defaults_of(self._overload.name, self._contract)
        self._gpu = cast(CudaDevice, call.device()).gpu

    def run(self, options: Options) -> TuningReport:
        """Take the steps that the folder's `__init__.py` lists."""
        function, binding, gpu = self._function, self._binding, self._gpu
        allowed, ruled_out = self._combinations(options.budget)
        copier = Copier(function, binding, self._args, self._kwargs, gpu)
        call = copier.copy(variables_on(self._module, gpu.ordinal), options.reference)
        judge = Judge(binding.member, options.rtol, options.atol)
        with (
            Progress(self.display_name) as progress,
            Sandbox(gpu.ordinal, TuningWorker) as sandbox,
        ):
            built = self._build(allowed, progress)
            sandbox.runnables, sandbox.timeout = built.compiled, options.timeout
            bench = Bench(sandbox, judge, built.comparison_kernels)
            try:
                bench.use(call)
            except (CudaError, TimeoutError) as error:
                raise _call_failed(function, "untuned", error) from None
            race = Race(bench, len(built.compiled), progress)
            race.check()
            if options.reference is None and BASELINE in race.failures:
                raise self._untrusted(race.failures[BASELINE])

            trusted = next(iter(race.samples), BASELINE)
            vetting = Vetting(
                function,
                binding,
                call,
                gpu,
                sandbox,
                judge,
                trusted,
                options.inputs,
                bench.written_variables,
            )
            if len(race.samples) > 1:
                for calls in vetting.refills():
                    if race.check_also(calls, trusted):
                        break
                bench.use(call)
            race.run_until(
                lambda n: vetting.problem_of(
                    n, built.values[n], self._default, progress
                )
            )
        return self._conclude(built, race, ruled_out, vetting)

    def _untrusted(self, problem: str) -> ValueError:
        """Return the error for a failed untuned call, when no reference was given."""
        start = f"{self.display_name}: the untuned call {problem}"
        if problem.startswith(f"{IS_WRONG}: it ") or not problem.startswith(IS_WRONG):
            return ValueError(f"{start}. Fix it; cudagen.verify can find the line")
        return ValueError(
            f"{start}, compared with its first run. Fix it, or pass a wider rtol= or"
            " atol="
        )

    def _combinations(self, budget: int | None) -> tuple[list[Values], list[Outcome]]:
        """Return the values to try, default first, and those that are ruled out."""
        allowed, ruled_out = [self._default], []
        for values, requirement in candidates.combinations(self._binding, budget):
            if requirement:
                problem = f"{NOT_ALLOWED}: it requires `{requirement}`"
                ruled_out.append(Outcome(values, None, problem))
            elif values != self._default:
                allowed.append(values)
        return allowed, ruled_out

    def _build(self, allowed: list[Values], progress: Progress) -> Candidates:
        """Compile the candidates, only for the target that this GPU runs."""
        build, here = self._module.build(), ANYWHERE._replace(device=self._gpu.ordinal)
        program = build.load(build.backend.place((), here), build.display_name)
        target = Target.parse(str(cast(CudaProgram, program).image.target))
        return candidates.build(self._origin, self._overload, target, allowed, progress)

    def _conclude(
        self, built: Candidates, race: Race, ruled_out: list[Outcome], vetting: Vetting
    ) -> TuningReport:
        """Record the winner and return the report, or raise if there is no winner."""
        medians = {number: median(times) for number, times in race.samples.items()}
        timed = [
            Outcome(built.values[number], medians[number], None)
            for number in sorted(medians, key=medians.__getitem__)
        ]
        failed = [
            Outcome(built.values[n], None, why) for n, why in race.failures.items()
        ]
        failed = sorted([*failed, *built.failed, *ruled_out], key=kind_of_problem)
        sizes = [f"{name}={size}" for name, size in sizes_of(self._binding).items()]
        title = ", ".join([f"{self.display_name} on {self._gpu.name}", *sizes])
        report = TuningReport(title, {}, self._default, timed + failed, "", None)

        best = race.fastest()
        if best is None:
            raise ValueError(repr(report._replace(verdict="No candidate is right.")))
        if BASELINE not in medians:
            verdict = "The default is wrong, so the fastest correct candidate wins."
        elif best == BASELINE:
            verdict = "The default is the fastest."
        elif race.is_within_noise(best):
            best = BASELINE
            verdict = "The default stays, since no candidate is clearly faster."
        else:
            gain = medians[BASELINE] / medians[best]
            verdict = f"The best is {gain:.2f} times as fast as the default."
        record = self._record(built.values[best])
        if best != BASELINE and (obstacle := vetting.obstacles[best]):
            record = record._replace(exact=True, sizes=record.sizes | self._lengths())
            if vetting.has_guessed and not record.sizes:
                raise ValueError(
                    f"{self.display_name}: its winner cannot be checked on other calls,"
                    f" as {obstacle}, and the contract has no size to limit it to. Give"
                    " the contract its sizes, or pass inputs="
                )
            verdict += f" It will run at these sizes alone, as {obstacle}."
        # Record a winning default too, or calls of these sizes would use the winner of
        # other sizes.
        self._origin.record(record)
        return report._replace(
            best=built.values[best], verdict=verdict, path=self._origin.tuned_file
        )

    def _lengths(self) -> dict[str, int]:
        """Return the integer arguments, if they may be the lengths of arrays."""
        binding, member = self._binding, self._binding.member
        if not shapeless_arrays(member):
            return {}
        scalars = (each.name for each in member.inputs if not each.is_array)
        numbers = {name: plain_number(binding.lookup(name)) for name in scalars}
        return {n: v for n, v in numbers.items() if type(v) is int and 0 <= v < 2**63}

    def _record(self, best: Values) -> Record:
        overload, contract = self._overload, self._contract
        arrays = self._binding.arrays
        inputs = [each.name for each in self._binding.member.inputs]
        dtypes = {name: arrays[name].dtype for name in inputs if name in arrays}
        namesakes = overload.build.find(("name", overload.name))
        is_overloaded = len({each.info.symbol for each in namesakes}) > 1
        return Record(
            instances.pattern_of(overload.name, contract),
            self._gpu.name,
            {name: dtype for name, dtype in dtypes.items() if dtype},
            {name: int(size) for name, size in sizes_of(self._binding).items()},
            # A default may be absent from the `@tune` line, and is then left implicit.
            {name: v for name, v in best.items() if v in contract.tunes[name]},
            overload=overload.info.symbol if is_overloaded else "",
        )


def _writable_origin(module: Module) -> Origin:
    """Find a module's sources. Raise now for anything that would waste a whole run."""
    try:
        origin = origin_of(module)
        origin.catch_up()  # Candidates are built from today's sources.
    except UsageError as error:
        raise ValueError(
            f"cannot tune {module.display_name} without its sources and a compiler:"
            f" {error}"
        ) from None
    origin.tuned_file.parent.mkdir(parents=True, exist_ok=True)
    if not os.access(origin.tuned_file.parent, os.W_OK):
        raise PermissionError(
            f"cannot write {shown(origin.tuned_file)}; make its folder writable"
        )
    return origin
