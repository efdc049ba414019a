"""The function `cudagen.tune`."""

import os
from collections.abc import Callable
from numbers import Real
from statistics import median
from types import new_class
from typing import cast

from ...generator.builder import instances
from ...generator.builder.records import Record
from ...generator.report import UsageError, shown
from ...runtime.api.declarations import CUDA_CPP
from ...runtime.api.structs import Struct
from ...runtime.backends.cuda.backend import CudaDevice
from ...runtime.backends.cuda.program import CudaProgram
from ...runtime.config import ANYWHERE
from ...runtime.contracts.binding import Binding
from ...runtime.dispatch.dispatcher import dispatcher_of
from ...runtime.dispatch.explanation import check_without_device
from ...runtime.dispatch.function import Function
from ...runtime.dispatch.tuned import sizes_of
from ...runtime.errors import CudaError, describe
from ...runtime.frameworks.arguments import flatten
from ...runtime.modules.build import Build, Key
from ...runtime.modules.module import Module, registry
from ...runtime.schema import formats
from ...runtime.schema.targets import Target
from ...runtime.types.signature import Args, Kwargs
from ..compile.module import read_variables
from ..origin import Origin, origin_of
from ..watch import require_current_runtime
from . import candidates
from .bench import Bench
from .candidates import Candidates
from .inputs import Case, Copier, struct_modules
from .race import Race, describe_failure
from .report import (
    NOT_ALLOWED,
    Outcome,
    Progress,
    TuningReport,
    Values,
    kind_of_problem,
)
from .worker import BASELINE


def tune(
    function: Callable[..., object],
    /,
    *args: object,
    reference: object = None,
    rtol: float | None = None,
    atol: float | None = None,
    budget: int | None = None,
    timeout: float | None = None,
    **kwargs: object,
) -> TuningReport:
    """Find the fastest values of a contract's `@tune` line for a call, and record them.

    Every combination of values is compiled, checked and timed. This happens in another
    process and on copies, so your arrays are never changed, and a candidate that faults
    or hangs is merely listed. The winner goes into the source's `.tuned.json` file. The
    module is then rebuilt and swapped in, so that later calls of a similar size use it.

    Tuning needs the sources, a compiler and the GPU.

    Args:
        function: A kernel or family whose contract has a `@tune` line, from a generated
            package or from `compile`.
        *args: The arguments of the call to tune. Arrays must be on the GPU.
        reference: The right outputs, or a function that computes them from the same
            arguments. They may be on the host, or of a wider dtype. If the call has no
            outputs, they stand for the inputs that it writes. By default, the results
            of the untuned call count as right.
        rtol: The relative tolerance. A float may be off by `atol + rtol * abs(right)`,
            and integers must be equal. The default is 1e-9 for float64, 1e-4 for
            float32, 4e-3 for float16, 2e-2 for bfloat16, and one step for fp8.
        atol: The absolute tolerance. The default is `rtol` times the geometric mean of
            the right magnitudes.
        budget: The most combinations to try beside the default. They are a random
            sample, the same in every run. Without it, more than 1,000 are refused.
        timeout: The seconds after which a candidate counts as hung. The default is 50
            times the untuned call's time, and at least 5.
        **kwargs: The call's keyword arguments. If one shares its name with a keyword
            above, pass it by position.

    Returns:
        The winner, and the time or the problem of each candidate.

    Raises:
        TypeError: The function has nothing to tune, or an argument cannot be copied.
        ValueError: No candidate is right, the call gives nothing to check, or the
            sources are missing.
        CompileError: The module does not build, or its tuned file is damaged.
        CudaError: The untuned call faults or hangs.

    Example:
        ```python
        from generated import ops  # square has `@tune BLOCK in (32, 128, 512)`

        x = torch.randn(1 << 24, device="cuda")
        report = cudagen.tune(ops.square, x, reference=lambda x: x * x)
        print(report.best, report.verdict)
        y = ops.square(x)  # runs the winner
        ```
    """
    _check_options(rtol=rtol, atol=atol, budget=budget, timeout=timeout)
    call = _TunedCall(function, args, kwargs)
    allowed, ruled_out = call.combinations(budget)
    case = call.copy(reference)._replace(rtol=rtol, atol=atol)
    with Progress(call.display_name) as progress, Bench(case, timeout) as bench:
        built = call.build(allowed, progress)
        try:
            bench.accept(built.compiled, built.comparison_kernels)
        except (CudaError, TimeoutError) as error:
            raise CudaError(
                f"{call.display_name}: the untuned call {describe_failure(error)}"
            ) from None
        race = Race(bench, len(built.compiled), progress)
        race.check()
        if reference is None and BASELINE in race.failures:
            raise ValueError(
                f"{call.display_name}: when run a second time, the untuned call "
                f"{race.failures[BASELINE]}. Fix the kernel, or pass a wider rtol= or "
                "atol="
            )
        race.run()
    return call.conclude(built, race, ruled_out)


def _check_options(**options: float | None) -> None:
    for name, value in options.items():
        if value is None:
            continue
        kind, noun = (int, "an integer") if name == "budget" else (Real, "a number")
        if not isinstance(value, kind):
            raise TypeError(
                f"cudagen.tune: {name} takes {noun} but got {describe(value)}"
            )
        may_be_zero = name in ("rtol", "atol")
        if not (value > 0 or (value == 0 and may_be_zero)):
            raise ValueError(f"cudagen.tune: {name} must be positive but got {value}")


class _TunedCall:
    """The call that is being tuned, bound to the overload that takes it."""

    def __init__(self, kernel: object, args: Args, kwargs: Kwargs) -> None:
        """Check the call, and raise if it cannot be tuned."""
        self._args, self._kwargs = args, kwargs
        self._module, key = _module_and_key(kernel)
        self._origin = _writable_origin(self._module)
        self._function = function = _without_records(self._module, key)
        self.display_name = function.display_name
        if not any(member.contract.tunes for member in function.members):
            raise TypeError(
                f"{self.display_name} has nothing to tune. Give it a contract with a"
                " line like `@tune BLOCK in (128, 256)`"
            )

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
        # A standalone package loads its code through its own runtime's device objects.
        on_this_gpu = ANYWHERE._replace(device=self._gpu.ordinal)
        self._device = self._module.build().backend.place((), on_this_gpu)

    def combinations(self, budget: int | None) -> tuple[list[Values], list[Outcome]]:
        """Return the values to try, default first, and those that are ruled out."""
        allowed, ruled_out = [self._default], []
        for values, requirement in candidates.combinations(self._binding, budget):
            if requirement:
                problem = f"{NOT_ALLOWED}: it requires `{requirement}`"
                ruled_out.append(Outcome(values, None, problem))
            elif values != self._default:
                allowed.append(values)
        return allowed, ruled_out

    def copy(self, reference: object) -> Case:
        """Copy the arguments, and the module's variables, which no candidate shares."""
        if not isinstance(self._module, Module):
            self._adopt_standalone_structs()
        copier = Copier(
            self._function, self._binding, self._args, self._kwargs, self._gpu
        )
        case = copier.case(reference)
        variables = read_variables(self._module.build(), self._device)
        return case._replace(variables=[(v.name, data) for v, data in variables])

    def _adopt_standalone_structs(self) -> None:
        """Give this runtime classes for the structs of a standalone package.

        Copying rebuilds each struct from the name of its module, which only the
        package's own registry knows, and the package's classes refuse our `Array`s.
        """
        twin = self._function.module
        for name, value in self._module.namespace.items():
            if isinstance(value, type) and hasattr(value, "__cudagen_class__"):
                class_ = new_class(value.__name__, (Struct,), {"module": twin})
                twin.namespace[name] = class_
        (_, trees), _ = flatten(self._args, self._kwargs)
        registry.unlisted.update(dict.fromkeys(struct_modules(trees), twin))

    def build(self, allowed: list[Values], progress: Progress) -> Candidates:
        """Compile the candidates, only for the target that this GPU runs."""
        program = self._module.build().load(self._device, self._module.display_name)
        target = Target.parse(str(cast(CudaProgram, program).image.target))
        return candidates.build(self._origin, self._overload, target, allowed, progress)

    def conclude(
        self, built: Candidates, race: Race, ruled_out: list[Outcome]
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
            verdict = "The default is not right, so the fastest right candidate wins."
        elif best == BASELINE:
            verdict = "The default is the fastest."
        elif race.is_within_noise(best):
            best = BASELINE
            verdict = "The default stays, since no candidate is clearly faster."
        else:
            gain = medians[BASELINE] / medians[best]
            verdict = f"The best is {gain:.2f} times as fast as the default."
        # Record even the default, or such calls would use another size's winner.
        self._origin.record(self._record(built.values[best]))
        return report._replace(
            best=built.values[best], verdict=verdict, path=self._origin.tuned_file
        )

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


def _module_and_key(kernel: object) -> tuple[Module, Key]:
    """Return a kernel's module and its key there, or raise if it cannot be tuned.

    It goes by attributes, since a standalone package has its own copy of each class.
    """
    module: Module | None = getattr(kernel, "_module", None)
    name = getattr(kernel, "name", None)
    if not (module and name):
        raise TypeError(
            f"cudagen.tune takes a kernel with a contract but got {describe(kernel)}"
        )
    try:
        require_current_runtime(module.name)
    except UsageError as error:
        raise ValueError(f"cannot tune {module.name}.{name}: {error}") from None

    display_name = f"{module.display_name}.{name}"
    if hasattr(kernel, "workgroup_size"):
        raise TypeError(f"{display_name} is a shader; only CUDA is tuned")
    if not hasattr(kernel, "_home"):
        raise TypeError(
            f"{display_name} is a template with no instance. List its default under"
            " `instantiate`"
        )
    _, (found_by, text) = kernel._home  # noqa: SLF001
    if found_by == "symbol" or "<" in text:
        raise TypeError(
            f"{display_name} is one member of a family, and so ignores tuned records."
            " Tune its family"
        )
    return module, (found_by, text)


def _without_records(module: Module, key: Key) -> Function:
    """Return a function as it would be had it never been tuned.

    The description is written out and read back, so that it is made of this runtime's
    classes even if the module belongs to a standalone package.
    """
    build, name = module.build(), module.display_name
    text = formats.write(build.description._replace(winners=(), tuned=()))
    twin = Module(module.name, name, ())
    twin.install(
        Build(
            name, CUDA_CPP, build.images, lambda _: formats.read(text), module.namespace
        )
    )
    return Function(twin, dispatcher_of(twin, key))
