"""Compiles a module for each of its targets."""

import codecs
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path

from ....runtime.schema.targets import Target
from ...building.processes import Runner, together
from ...project.labels import Labels, is_tracked
from ...reporting.errors import SOURCE_ROOT, BuildError
from ..instances import parts
from ..toolchain.safe_paths import refuse_unsafe
from ..toolchain.toolkit import CudaJob
from . import lowest_target, nvcc, nvrtc
from .assembling import Compiled, assemble
from .diagnostics import NeedsDeviceRuntimeError, NeedsNewerDriverError, diagnostics_in
from .unit import Translation, Unit


async def compile_targets(
    job: CudaJob, runner: Runner, scratch: Path
) -> list[Compiled]:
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
        note = await lowest_target.advice(
            job.compiler, in_tables, target, str(error), attempt
        )
        if note:
            raise BuildError(f"{error}\n{SOURCE_ROOT}{source}: note: {note}") from None
        raise


async def _errors_for(
    job: CudaJob, runner: Runner, folder: Path, target: Target
) -> str:
    """Tries a target that was not asked for, once for all of the job's that failed."""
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
    first = Unit(job, job.recipe.sources[0], target, False, reflected, runner, scratch)
    if len(job.recipe.sources) == 1:
        with suppress(NeedsDeviceRuntimeError):
            return await _compile(first._replace(scratch=scratch / "whole"))
    return await _compile(first._replace(relocatable=True, scratch=scratch / "linked"))


async def _compile(first: Unit) -> Compiled:
    """Every source of the module, in the way that `first` describes."""
    units = [
        first._replace(source=source, scratch=first.scratch / str(index))
        for index, source in enumerate(first.job.recipe.sources)
    ]
    for unit in units:
        unit.scratch.mkdir(parents=True)
    translations = await together(map(_translate_in_parts, units))
    return await assemble(units[0], translations)


async def _translate_in_parts(unit: Unit) -> Translation:
    """The code of many instances, from several processes at once."""
    count = len(unit.own.instantiate)
    is_joinable = not (unit.relocatable or unit.job.recipe.settings.debug)
    if count > parts.MOST_IN_ONE_COMPILE and is_joinable:
        source = unit.job.labels.path(unit.source).read_bytes()
        units = [
            unit._replace(part=part, reflected=False, scratch=unit.scratch / f"{index}")
            for index, part in enumerate(parts.split(count, source))
        ]
        # After a failure, one compile of them all tells of each error once.
        with suppress(BuildError):
            if units and (joined := await _translate_and_join(unit, units)):
                return joined
    return await translate(unit)


async def _translate_and_join(whole: Unit, units: list[Unit]) -> Translation | None:
    signatures = whole._replace(released=False, scratch=whole.scratch / "signatures")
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
    """A compiler reads it as noise, or as an empty file."""
    for label in sorted(read):
        start = b""  # It may have gone since it was compiled.
        with suppress(FileNotFoundError), labels.path(label).open("rb") as file:
            start = file.read(2)
        if start in (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE) or b"\0" in start:
            where = label if label.startswith("{") else SOURCE_ROOT + label
            raise BuildError(f"{where}: error: it is UTF-16; save it as UTF-8")
