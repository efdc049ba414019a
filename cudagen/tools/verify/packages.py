"""Lists the functions of a generated package, and verifies one in a worker."""

import signal
import sys
import traceback
from importlib import import_module
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from textwrap import indent
from typing import NamedTuple

from ...generator.project.inputs import digest
from ...generator.report import UsageError, shown
from ...runtime.api.emulate import emulate
from ...runtime.errors import KernelFault
from ...runtime.modules.module import Module
from .checks import Standard
from .subject import Subject
from .verdicts import FAULT, OK, UNVERIFIED, Verdict, key_of, recall, remember
from .verifying import UnverifiedError, Verification


class Task(NamedTuple):
    """One function to verify."""

    output: Path
    module: str
    family: str
    allow: tuple[str, ...] = ()
    skips_passed: bool = False

    @property
    def function(self) -> str:
        return f"{self.module}.{self.family}"


def families_of(output: Path, name: str) -> tuple[list[str], int]:
    """Return a module's functions, and how many of its kernels have no contract."""
    description = _imported(output, name).build().description
    kernels = [*description.kernels, *description.composites]
    families = (k.name.partition("<")[0] for k in kernels if k.contract is not None)
    bare = {each.symbol for each in kernels if each.contract is None}
    return list(dict.fromkeys(families)), len(bare)


def start_worker() -> None:
    """Leave Ctrl-C to the command, which ends its workers."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)


def verdict_on(task: Task) -> Verdict:
    """Verify a function, unless it has passed with the same code and contract."""
    try:
        return _verdict_on(task)
    except Exception:  # The other functions still get their verdicts.
        trace = indent(traceback.format_exc().rstrip(), "  ")
        message = f"cudagen itself failed. Please report this:\n{trace}"
        return Verdict(task.function, UNVERIFIED, message, {})


def _verdict_on(task: Task) -> Verdict:
    subject = Subject(_imported(task.output, task.module), ("family", task.family))
    key = key_of(task.function, *task.allow, *_identities(subject))
    if task.skips_passed and (passed := recall(key)):
        return Verdict(*passed)
    try:
        report = Verification(subject, Standard(), allow=task.allow).made_up_calls()
    except KernelFault as fault:
        details: dict[str, object] = {
            "kind": fault.kind,
            "sizes": fault.sizes,
            "file": fault.file,
            "line": fault.line,
        }
        return Verdict(
            task.function, FAULT, _without(task.function, str(fault)), details
        )
    except UnverifiedError as error:
        return Verdict(
            task.function, UNVERIFIED, _without(task.function, str(error)), {}
        )
    details = {
        "calls": report.calls,
        "coverage": report.coverage,
        "unchecked": report.unchecked,
    }
    if report.unverified:
        reasons = (_without(task.function, each) for each in report.unverified)
        return Verdict(task.function, UNVERIFIED, "\n  ".join(reasons), details)
    verdict = Verdict(task.function, OK, report.summary, details)
    remember(key, verdict)
    return verdict


def _identities(subject: Subject) -> list[str]:
    found: list[str] = []
    for arch in subject.arches:
        with emulate(arch):
            found += map(subject.identity, subject.variants(arch))
    return found


def _without(function: str, message: str) -> str:
    """Strip a function's name from a message, but keep a template instance's name."""
    rest = message.removeprefix(function)
    return (
        function.rpartition(".")[2] + rest
        if rest.startswith("<")
        else rest.lstrip(":, ")
    )


def _imported(output: Path, name: str) -> Module:
    """Import a module by its package's path, under a unique name."""
    package = f"_verified_{digest(bytes(output))[:12]}"
    try:
        if package not in sys.modules:
            spec = spec_from_file_location(package, output / "__init__.py")
            assert spec and spec.loader
            sys.modules[package] = module_from_spec(spec)
            spec.loader.exec_module(sys.modules[package])
        module: Module = vars(import_module(f"{package}.{name}"))["_module"].module
        module.build().description  # noqa: B018 (It raises if that is damaged.)
    except (
        ImportError,
        SyntaxError,
        OSError,
        LookupError,
        NameError,
        ValueError,
    ) as error:
        raise UsageError(
            f"cannot import {name} from {shown(output)}: {error}."
            " Run cudagen to regenerate it"
        ) from None
    return module
