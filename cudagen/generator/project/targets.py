"""Chooses the GPU targets that each module is compiled for."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import cast

from ...runtime.errors import CudaError
from ...runtime.schema.targets import Target
from ..report import NOTE, Report, UsageError
from .packages import Package
from .recipes import Compiler, Recipe, TargetCompiler, Targets
from .settings import NATIVE, parse_value

FindCompiler = Callable[[], TargetCompiler]


def installed_gpus() -> list[int]:
    """Return each GPU's compute capability, or [] if there is no GPU or driver."""
    from ...runtime.backends.cuda import device

    try:
        return [device.get(ordinal).capability for ordinal in range(device.count())]
    except CudaError:
        return []


def _sorted(targets: Iterable[Target]) -> Targets:
    return tuple(sorted(set(targets), key=Target.rank))


def _parsed(words: Iterable[str]) -> Targets:
    return _sorted(map(Target.parse, words))


def _named(words: Iterable[str]) -> Targets:
    """Return the targets among `words`, leaving out `native`."""
    return _parsed(word for word in words if word != NATIVE)


class Chooser:
    """Chooses the targets of one package's modules.

    A package's default targets are the first of these that exists:

    1. `--arch`, or the setting `arch`.
    2. The variable `CUDA_ARCH`.
    3. The installed GPUs.
    4. The targets of the existing output.
    5. The lowest target that the compiler supports.

    Args:
        package: The package.
        recorded: The existing output's targets by module, with its default under "".
        follow_machine: False to skip steps 2 and 3, and to take `native` from
            `recorded`, so that the choice depends on the repository alone.
        report: Receives a note of which targets were chosen, and why.
    """

    def __init__(
        self,
        package: Package,
        recorded: Mapping[str, Sequence[str]],
        follow_machine: bool,
        report: Report,
    ) -> None:
        self._package, self._recorded, self._report = package, recorded, report
        self._follow_machine = follow_machine
        self.default: Targets = ()

    def for_module(self, recipe: Recipe, find: Callable[[], Compiler]) -> Targets:
        """Return a module's targets. `find` is called only if a compiler is needed."""
        if not recipe.language.HAS_TARGETS:
            return ()
        arch, compiler = recipe.settings.arch, cast(FindCompiler, find)
        if arch == self._package.settings.arch:
            targets = self._default(compiler)
        elif NATIVE in arch and not self._follow_machine:
            targets = _parsed(self._recorded.get(recipe.name, ()))
            targets = targets or self._default(compiler)
            targets = _sorted(targets + _named(arch))
        else:
            targets = self._expand(arch, compiler)
        if recipe.settings.min_arch:
            least = Target.parse(recipe.settings.min_arch)
            targets = _sorted(max(t, least, key=Target.rank) for t in targets)
        return targets

    def _default(self, compiler: FindCompiler) -> Targets:
        if not self.default:
            self.default, reason = self._choose(compiler)
            listed = ", ".join(map(str, self.default))
            plural = "s" if len(self.default) > 1 else ""
            self._report.say(NOTE, f"cudagen: target{plural} {listed} ({reason})")
        return self.default

    def _choose(self, compiler: FindCompiler) -> tuple[Targets, str]:
        """Return the package's default targets, and the reason for them."""
        arch = self._package.settings.arch
        if arch and (self._follow_machine or NATIVE not in arch):
            origin = (
                "--arch" if "arch" in self._package.flags else "arch in the settings"
            )
            return self._expand(arch, compiler), f"from {origin}"
        no_gpu = ""
        if self._follow_machine:
            if variable := os.environ.get("CUDA_ARCH", "").strip():
                try:
                    words = parse_value("arch", variable, Path())
                except ValueError as error:
                    raise UsageError(f"the variable CUDA_ARCH: {error}") from None
                return self._expand(words, compiler), "from the variable CUDA_ARCH"
            if gpus := installed_gpus():
                listed = ", ".join(Target(gpu).capability for gpu in gpus)
                return self._for_gpus(gpus, compiler()), f"the installed GPUs: {listed}"
            no_gpu = "no GPU was found; "
        if default := self._recorded.get(""):
            recorded = _sorted(_parsed(default) + _named(arch))
            return recorded, f"{no_gpu}as in the existing output"
        lowest = Target(min(compiler().capabilities))
        return (
            _sorted((lowest, *_named(arch))),
            f"{no_gpu}the lowest that the compiler supports",
        )

    def _expand(self, words: tuple[str, ...], compiler: FindCompiler) -> Targets:
        named = _named(words)
        if NATIVE not in words:
            return named
        gpus = installed_gpus()
        if not gpus:
            raise UsageError(
                "the target `native` means the installed GPUs, and none was found. "
                "Name a target instead, as in --arch 80"
            )
        return _sorted(named + self._for_gpus(gpus, compiler()))

    def _for_gpus(self, gpus: list[int], compiler: TargetCompiler) -> Targets:
        """Return the newest supported target that runs on each GPU."""
        lowest = min(compiler.capabilities)
        if too_old := [gpu for gpu in gpus if gpu < lowest]:
            problem = (
                f"the GPU of compute capability {Target(min(too_old)).capability} is "
                f"older than {compiler} supports. Choose targets with --arch."
                + compiler.for_older_gpus
            )
            if len(too_old) == len(gpus):
                raise UsageError(problem)
            self._report.warn(problem)
        return _sorted(
            Target(max(known for known in compiler.capabilities if known <= gpu))
            for gpu in gpus
            if gpu >= lowest
        )
