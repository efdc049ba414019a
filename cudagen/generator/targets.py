"""Chooses what to compile for."""

import os
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from ..runtime.errors import CudaError
from ..runtime.targets import Target
from .errors import UsageError
from .manifest import Manifest
from .plan import ModulePlan
from .project import Package
from .report import NOTE, Report
from .settings import NATIVE, parse_value

if TYPE_CHECKING:
    from .toolchain.toolkit import Toolkit

Targets = tuple[Target, ...]
FindToolkit = Callable[[], "Toolkit"]


def installed_gpus() -> list[int]:
    """Each GPU's capability. Having no GPU, or no driver, is no error."""
    from ..runtime import device

    try:
        return [device.get(ordinal).capability for ordinal in range(device.count())]
    except CudaError:
        return []


def _sorted(targets: Iterable[Target]) -> Targets:
    return tuple(sorted(set(targets), key=Target.rank))


def _parsed(words: Iterable[str]) -> Targets:
    return _sorted(map(Target.parse, words))


def _named(words: Iterable[str]) -> Targets:
    return _parsed(word for word in words if word != NATIVE)


class Chooser:
    """Applies the rules for one package.

    Unless it is to follow the machine, it looks at the repository alone. It calls
    for a toolkit only where a rule needs one.
    """

    def __init__(
        self,
        package: Package,
        previous: Manifest | None,
        follow_machine: bool,
        report: Report,
    ) -> None:
        self._package, self._previous, self._report = package, previous, report
        self._follow_machine = follow_machine
        self.default: Targets = ()

    def for_module(self, plan: ModulePlan, toolkit: FindToolkit) -> Targets:
        arch = plan.settings.arch
        record = self._previous and self._previous.modules.get(plan.name)
        if arch == self._package.settings.arch:
            targets = self._default(toolkit)
        elif NATIVE in arch and not self._follow_machine:
            targets = _parsed(record.targets) if record else self._default(toolkit)
            targets = _sorted(targets + _named(arch))
        else:
            targets = self._expand(arch, toolkit)
        if plan.settings.min_arch:
            least = Target.parse(plan.settings.min_arch)
            targets = _sorted(max(t, least, key=Target.rank) for t in targets)
        return targets

    def _default(self, toolkit: FindToolkit) -> Targets:
        if not self.default:
            self.default, reason = self._choose(toolkit)
            listed = ", ".join(map(str, self.default))
            plural = "s" if len(self.default) > 1 else ""
            self._report.say(NOTE, f"cudagen: target{plural} {listed} ({reason})")
        return self.default

    def _choose(self, toolkit: FindToolkit) -> tuple[Targets, str]:
        arch = self._package.settings.arch
        if arch and (self._follow_machine or NATIVE not in arch):
            origin = (
                "--arch" if "arch" in self._package.flags else "arch in the settings"
            )
            return self._expand(arch, toolkit), f"from {origin}"
        no_gpu = ""
        if self._follow_machine:
            if variable := os.environ.get("CUDA_ARCH", "").strip():
                try:
                    words = parse_value("arch", variable, Path())
                except ValueError as error:
                    raise UsageError(f"the variable CUDA_ARCH: {error}") from None
                return self._expand(words, toolkit), "from the variable CUDA_ARCH"
            if gpus := installed_gpus():
                listed = ", ".join(Target(gpu).capability for gpu in gpus)
                return self._for_gpus(gpus, toolkit()), f"the installed GPUs: {listed}"
            no_gpu = "no GPU was found; "
        if self._previous and self._previous.targets:
            recorded = _sorted(_parsed(self._previous.targets) + _named(arch))
            return recorded, f"{no_gpu}as in the existing output"
        lowest = Target(min(toolkit().capabilities))
        return (
            _sorted((lowest, *_named(arch))),
            f"{no_gpu}the lowest that the compiler supports",
        )

    def _expand(self, words: tuple[str, ...], toolkit: FindToolkit) -> Targets:
        named = _named(words)
        if NATIVE not in words:
            return named
        gpus = installed_gpus()
        if not gpus:
            raise UsageError(
                "the target `native` means the installed GPUs, and none was found. "
                "Name a target instead, as in --arch 80"
            )
        return _sorted(named + self._for_gpus(gpus, toolkit()))

    def _for_gpus(self, gpus: list[int], toolkit: "Toolkit") -> Targets:
        lowest = min(toolkit.capabilities)
        if too_old := [gpu for gpu in gpus if gpu < lowest]:
            problem = (
                f"the GPU of compute capability {Target(min(too_old)).capability} is "
                f"older than {toolkit} supports. Install cudagen[cu12] and use "
                "--compiler nvrtc --cuda-version 12, or choose targets with --arch"
            )
            if len(too_old) == len(gpus):
                raise UsageError(problem)
            self._report.warn(problem)
        return _sorted(
            Target(max(known for known in toolkit.capabilities if known <= gpu))
            for gpu in gpus
            if gpu >= lowest
        )
