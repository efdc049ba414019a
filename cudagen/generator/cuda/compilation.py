"""Compiles a module for each of its targets.

For one target, each source is translated by nvcc or NVRTC, and the results are then
linked and assembled. If that fails, other targets are tried, so that the error can name
the lowest one that works.
"""

import codecs
import re
import tempfile
from collections.abc import Awaitable, Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from ...runtime.schema.targets import Target
from ..project.labels import Labels, is_tracked
from ..report import SOURCE_ROOT, BuildError
from ..system.runner import Runner, together
from . import nvcc, nvrtc, parts
from .assembly import Compiled, assemble
from .diagnostics import NeedsDeviceRuntimeError, NeedsNewerDriverError, diagnostics_in
from .shell import refuse_unsafe
from .toolkit import CudaJob, Toolkit
from .unit import Translation, Unit

_NAMES_A_TARGET = re.compile(
    r"(?:error|fatal) *: .*(?:\.target|\b(?:sm|compute)_\d\d|__CUDA_ARCH|architecture)"
)
# Errors that may mean that a header leaves something out for this target.
_MAY_BE_LEFT_OUT = re.compile(
    r"error: .*(?:is undefined|incomplete type|no instance of|has no member|#error"
    r"|no operator|must be a class or namespace|static assertion)"
)
_FLOOR = re.compile(r"requires \.target sm_(\d+) or higher")


async def compile_targets(
    job: CudaJob, runner: Runner, scratch: Path
) -> list[Compiled]:
    """Compile a job for all its targets at once. The results are lowest target first.

    Raises:
        BuildError: The module does not build for some target.
    """
    if job.compiler.compiler == "nvcc":
        refuse_unsafe(tempfile.gettempdir(), "the temporary folder", is_listed=True)
    return await together(
        _compile_target(job, target, runner, scratch / str(target))
        for target in job.targets
    )


async def _compile_target(
    job: CudaJob, target: Target, runner: Runner, scratch: Path
) -> Compiled:
    try:
        return await _compile_or_link(job, target, runner, scratch, reflected=True)
    except NeedsNewerDriverError:
        raise
    except BuildError as error:
        attempt = partial(_errors_for, job, runner, scratch.with_name("attempts"))
        source = job.recipe.sources[0]
        in_tables = None if job.recipe.is_open else source
        note = await _target_advice(
            job.compiler, in_tables, target, str(error), attempt
        )
        if note:
            raise BuildError(f"{error}\n{SOURCE_ROOT}{source}: note: {note}") from None
        raise


async def _errors_for(
    job: CudaJob, runner: Runner, folder: Path, target: Target
) -> str:
    """Try a target that was not asked for, and return its errors, or "".

    Each target is tried only once, however many of the job's failed targets ask.
    """
    settings = job.recipe.settings._replace(min_driver=None, launcher=None)
    job = job._replace(recipe=job.recipe._replace(settings=settings))
    scratch = folder / str(target)

    async def errors() -> str:
        try:
            await _compile_or_link(job, target, runner, scratch, reflected=False)
        except BuildError as error:
            return str(error)
        return ""

    return await runner.once(scratch, errors)


async def _compile_or_link(
    job: CudaJob, target: Target, runner: Runner, scratch: Path, reflected: bool
) -> Compiled:
    """Compile for one target. Link if it has several sources or launches kernels."""
    first = Unit(job, job.recipe.sources[0], target, False, reflected, runner, scratch)
    if len(job.recipe.sources) == 1:
        with suppress(NeedsDeviceRuntimeError):
            return await _compile(first._replace(scratch=scratch / "whole"))
    return await _compile(first._replace(relocatable=True, scratch=scratch / "linked"))


async def _compile(first: Unit) -> Compiled:
    """Translate every source with the options of the unit `first`, and assemble."""
    units = [
        first._replace(source=source, scratch=first.scratch / str(index))
        for index, source in enumerate(first.job.recipe.sources)
    ]
    for unit in units:
        unit.scratch.mkdir(parents=True)
    translations = await together(map(_translate_in_parts, units))
    return await assemble(units[0], translations)


async def _translate_in_parts(unit: Unit) -> Translation:
    """Translate a unit, in several processes if it has many instances."""
    count = len(unit.own.instantiate)
    is_joinable = not (unit.relocatable or unit.job.recipe.settings.debug)
    if count > parts.MOST_IN_ONE_COMPILE and is_joinable:
        source = unit.job.labels.path(unit.source).read_bytes()
        units = [
            unit._replace(part=part, reflected=False, scratch=unit.scratch / str(index))
            for index, part in enumerate(parts.split(count, source))
        ]
        # If a part fails, compile the whole, which reports each error only once.
        with suppress(BuildError):
            if units and (joined := await _translate_and_join(unit, units)):
                return joined
    return await translate(unit)


async def _translate_and_join(whole: Unit, units: list[Unit]) -> Translation | None:
    """Run a release compile per part and one signature compile, and join the PTX."""
    signatures = whole._replace(released=False, scratch=whole.scratch / "all")
    for unit in signatures, *units:
        unit.scratch.mkdir()
    reflected, *released = await together(map(translate, [signatures, *units]))
    code = parts.join([each.code for each in released])
    if code is None:
        return None
    said = (text for each in released for text in diagnostics_in(each.log))
    log = "\n".join(dict.fromkeys(filter(None, said)))
    return reflected._replace(code=code, read=released[0].read, log=log)


async def translate(unit: Unit) -> Translation:
    """Run a unit's release and signature compiles with the chosen compiler."""
    labels = unit.job.labels
    is_nvcc = unit.job.recipe.settings.compiler == "nvcc"
    try:
        translation = await (nvcc.translate if is_nvcc else nvrtc.translate)(unit)
    except BuildError:
        _refuse_utf16({label for _, label in unit.included()}, labels)
        raise
    _refuse_utf16(filter(is_tracked, translation.read), labels)
    return translation


def _refuse_utf16(read: Iterable[str], labels: Labels) -> None:
    """Raise for a UTF-16 file, which a compiler reads as noise or as empty."""
    for label in sorted(read):
        start = b""  # The file may have been deleted since the compile.
        with suppress(FileNotFoundError), labels.path(label).open("rb") as file:
            start = file.read(2)
        if start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) or b"\0" in start:
            where = label if label.startswith("{") else SOURCE_ROOT + label
            raise BuildError(f"{where}: error: it is UTF-16; save it as UTF-8")


# Compiles for another target, and returns the errors, or "" on success.
_Attempt = Callable[[Target], Awaitable[str]]


async def _target_advice(
    toolkit: Toolkit, source: str | None, failed: Target, errors: str, attempt: _Attempt
) -> str | None:
    """Find the lowest target that builds, and return advice on choosing it.

    Args:
        toolkit: The toolkit, which knows the possible targets.
        source: The source to name in a settings table; None for `cudagen.compile`.
        failed: The target that did not build.
        errors: The errors for that target.
        attempt: Compiles for another target.

    Returns:
        The advice, or None if the target is not the cause.
    """
    known = toolkit.targets
    if not _NAMES_A_TARGET.search(errors):
        newest = known[-1]
        if failed == newest or not _MAY_BE_LEFT_OUT.search(errors):
            return None
        # A misspelt name gives the same errors, but fails on the newest target too.
        at_newest = await attempt(newest)
        if at_newest and not _NAMES_A_TARGET.search(at_newest):
            return None
    # Try every target with a suffix, as `90a` has instructions that later ones lack.
    candidates = [each for each in known if each.suffix or each.number > failed.number]
    candidates.sort(key=lambda each: each.number != failed.number)
    for target in candidates:
        floor = max(map(int, _FLOOR.findall(errors)), default=0)
        if target != failed and target.number >= floor:
            errors = await attempt(target)
            if not errors:
                return _how_to_set(target, source)
    return f"no later target of {toolkit} builds it either"


def _how_to_set(target: Target, source: str | None) -> str:
    if target.suffix:
        cause, key = "this needs instructions that only some GPUs have", "arch"
    else:
        cause, key = "this needs a newer GPU", "min-arch"
    if source:
        cure = (
            f'Set {key} = "{target}" under [tool.cudagen.files."{source}"], or pass '
            f"--arch {target} to build every file for that alone"
        )
    else:
        cure = f'Pass arch="{target}", or --arch {target} in a cell'
    return f"{cause}: the lowest target that builds it is {target}. {cure}"
