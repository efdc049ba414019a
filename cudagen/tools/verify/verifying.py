"""Verifies a whole function: every variant, in every target."""

from collections.abc import Callable, Iterable
from functools import cache, partial
from math import inf

from ... import emulator
from ...runtime import emulation
from ...runtime.api.emulate import emulate
from ...runtime.contracts.member import Member
from ...runtime.errors import KernelFault
from ...runtime.types.signature import Kwargs
from ..harness.arguments import Inputs
from .checks import Checker, Standard
from .findings import Finding, kernel_fault
from .repeats import expression_for, lines_for
from .report import VerificationReport
from .running import RefusedError, accepting
from .search import NO_CALL, Failure, Search, with_dtype
from .subject import Subject, Variant


class Verification:
    """One run of `verify`. It raises the first `KernelFault`."""

    def __init__(
        self,
        subject: Subject,
        standard: Standard,
        inputs: Inputs | None = None,
        allow: Iterable[str] = (),
    ) -> None:
        outer = emulation.current()  # as in `with emulate(allow=["race"]): verify(f)`
        own = [allow] if isinstance(allow, str) else allow
        self._allowed = sorted({*own, *(outer.allow if outer else ())})
        self._subject, self._standard, self._inputs = subject, standard, inputs
        self._checker = Checker(subject, standard)
        self._calls, self._kernels = 0, list[emulator.Kernel]()
        self._seen = set[str]()
        self._obstacles: dict[str, str] = {}  # by the name of a variant
        # The variants that ran, and for others, a target in which no call was found
        self._ran, self._uncalled = set[str](), dict[str, str]()

    def made_up_calls(
        self, show: Callable[[str], None] = lambda name: None
    ) -> VerificationReport:
        """Search every variant, calling `show` with the name of each."""
        self._in_each_target(partial(self._search_target, show))
        for name, arch in self._uncalled.items():
            if name in self._ran:  # Its contract may rule that target out on purpose.
                note = f"members for which no call was found in target {arch}"
                self._checker.unchecked[note] = None
            else:
                self._obstacles.setdefault(name, NO_CALL)
        if self._checker.backward_refusals == self._checker.backward_calls > 0:
            self._obstacles[self._subject.display_name] = (
                "its @backward refuses every call that was tried. Give both contracts"
                " the same shapes, dtypes and @require lines"
            )
        return self._report()

    def _search_target(self, show: Callable[[str], None], arch: str) -> None:
        @cache
        def search_of(variant: Variant) -> Search:
            return Search(self._checker, variant, self._inputs, search_of)

        for variant in filter(self._is_new, self._subject.variants(arch)):
            show(name := self._name_of(variant))
            try:
                search = search_of(variant)
                search.kernels()  # This raises if the emulator lacks an instruction.
                if failure := search.run():
                    raise self._fault(search, failure, arch)
            except NotImplementedError as error:
                self._obstacles.setdefault(
                    name, _beyond_the_emulator(variant.member, error)
                )
                continue
            self._kernels += search.kernels()
            if search.obstacle == NO_CALL:
                self._uncalled.setdefault(name, arch)
            elif search.obstacle:
                self._obstacles.setdefault(name, search.obstacle)
            else:
                self._ran.add(name)
                self._calls += search.calls

    def one_call(self, kwargs: Kwargs) -> VerificationReport:
        """Check a call on host arrays, in each target whose code for it differs."""
        self._checker.runner.most_steps = inf
        self._in_each_target(partial(self._check_call, kwargs))
        if not (self._calls or self._obstacles):
            self._obstacles[self._subject.display_name] = (
                "this call launches nothing; give verify() a larger one"
            )
        return self._report()

    def _check_call(self, kwargs: Kwargs, arch: str) -> None:
        run = None
        try:
            member, *_ = accepting(self._subject.function, kwargs)
            if self._is_new(Variant(member)):
                run = self._checker.run(member, kwargs)
                self._kernels += (each.kernel.translated for each in run.launches())
                self._checker.check(run, [])
                self._calls += run.has_work
        except NotImplementedError as error:
            self._obstacles[member.display_name] = _beyond_the_emulator(member, error)
        except RefusedError as error:  # The call itself is wrong.
            raise error.args[0] from None
        except Finding as finding:
            name, call = self._name_of(Variant(member), arch), run or finding.run
            raise kernel_fault(finding, call, name, self._subject.module, ()) from None

    def _in_each_target(self, action: Callable[[str], None]) -> None:
        if not self._subject.arches:
            self._obstacles[self._subject.display_name] = (
                f"its module has no PTX to emulate; {_USE_A_GPU}"
            )
        for arch in self._subject.arches:
            with emulate(arch, self._allowed):
                self._subject.copy_variables()
                action(arch)

    def _is_new(self, variant: Variant) -> bool:
        """Return whether a variant's code differs from that of every earlier target."""
        identity = self._subject.identity(variant)
        is_new = identity not in self._seen
        self._seen.add(identity)
        return is_new

    def _name_of(self, variant: Variant, arch: str | None = None) -> str:
        name = variant.member.display_name
        if record := variant.record:
            lets = (f"{let} = {value}" for let, value in record.lets.items())
            name += (
                f", as tuned with {', '.join(lets)}," if record.lets else ", as tuned,"
            )
        is_lowest = arch in (None, self._subject.arches[0])
        return name if is_lowest else f"{name} for target {arch}"

    def _fault(self, search: Search, failure: Failure, arch: str) -> KernelFault:
        finding, call, arguments = failure
        function, member, standard = self._subject.function, call.member, self._standard
        # Print the failing arguments only if they reproduce the fault. `verify` with
        # arguments compares no members, runs no tuned winners, and takes no `inputs`.
        is_single = arguments and not (search.variant.record or finding.needs_twin)
        code = arguments.code if arguments and is_single else None
        is_chosen = not code or search.is_chosen_for(call.kwargs)
        if code and is_chosen:
            dtype = with_dtype(function.takes_dtype, member, call.kwargs).get("dtype")
            code = (
                code | {"dtype": repr(dtype)}
                if dtype and function.takes_dtype
                else code
            )
        options = {"reference": "reference"} if standard.reference else {}
        options |= {"inputs": "inputs"} if self._inputs and not code else {}
        options |= {
            n: repr(v)
            for n in ("rtol", "atol")
            if (v := getattr(standard, n)) is not None
        }
        options |= {"allow": repr(self._allowed)} if self._allowed else {}
        callee = expression_for(self._subject, None if is_chosen else member)
        repeat = lines_for(callee, member, code, standard.seed, options)
        return kernel_fault(
            finding,
            call,
            self._name_of(search.variant, arch),
            self._subject.module,
            repeat,
        )

    def _report(self) -> VerificationReport:
        unverified = [
            f"{name.rstrip(',')}: {why}" for name, why in self._obstacles.items()
        ]
        if not self._calls:
            raise UnverifiedError(unverified[0])
        if self._standard.reference and not self._checker.compared:
            raise ValueError(
                f"{self._subject.display_name}: no call could be compared with the"
                " reference. Let it take every argument that the function takes"
            )
        counts = [emulator.coverage_of(each) for each in dict.fromkeys(self._kernels)]
        run, total = map(sum, zip(*counts or [(1, 1)], strict=True))
        return VerificationReport(
            self._subject.display_name,
            self._calls,
            run / max(total, 1),
            list(self._checker.unchecked),
            unverified,
        )


class UnverifiedError(ValueError):
    """No call of a function could be run."""


_USE_A_GPU = "give verify() a call on a GPU"


def _beyond_the_emulator(member: Member, error: Exception) -> str:
    return f"{str(error).removeprefix(f'{member.display_name}: ')}; {_USE_A_GPU}"
