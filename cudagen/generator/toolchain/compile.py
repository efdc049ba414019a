"""Compiles a module for one target, to PTX that is known to assemble."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from ...runtime.ptx import read_header
from ...runtime.targets import Target, parse_version, ptx_version_of, show_version
from ..errors import BuildError
from ..model import Image, Usage
from ..produce import SOURCE_ROOT, Job
from . import linking, nvcc, nvrtc, ptxas
from .diagnostics import NeedsDeviceRuntimeError
from .paths import drop_columns, relabel_strings
from .processes import Runner, together
from .unit import Translation, Unit


class Compiled(NamedTuple):
    image: Image
    usage: Mapping[str, Usage]
    translations: tuple[Translation, ...]  # one for each source
    logs: tuple[str, ...]

    @property
    def read(self) -> frozenset[str]:
        return frozenset().union(*(each.read for each in self.translations))


async def compile_target(
    job: Job, target: Target, runner: Runner, scratch: Path
) -> Compiled:
    if len(job.plan.sources) == 1:
        try:
            return await _compile(job, target, runner, scratch / "whole", linked=False)
        except NeedsDeviceRuntimeError:
            pass
    return await _compile(job, target, runner, scratch / "linked", linked=True)


async def _compile(
    job: Job, target: Target, runner: Runner, scratch: Path, linked: bool
) -> Compiled:
    settings = job.plan.settings
    units = [
        Unit(job, source, target, linked, runner, scratch / str(index))
        for index, source in enumerate(job.plan.sources)
    ]
    for unit in units:
        unit.scratch.mkdir(parents=True)
    translate = nvcc.translate if settings.compiler == "nvcc" else nvrtc.translate
    translations = await together(map(translate, units))
    code = translations[0].code
    if linked:
        code = await linking.link_ptx(units[0], [each.code for each in translations])
        code = relabel_strings(code, job.places)
    ptx = _tidy(drop_columns(code) if settings.debug else code)

    if linked and linking.calls_device_runtime(ptx):
        _check_cubin_suits_min_driver(job)
        cubin, usage = await linking.link_device_runtime(units[0], ptx)
        ships_ptx, ships_cubin, log = False, True, ""
    else:
        ships_ptx, ships_cubin = _ships_ptx(job, target), settings.cubin
        if ships_ptx and settings.min_driver:
            ptx = _declared_for(ptx, settings.min_driver)
        cubin, usage, log = await ptxas.assemble(units[0], ptx)
    version = read_header(ptx)[0]
    image = Image(target, ptx, version, ships_ptx, cubin if ships_cubin else None)
    logs = *(each.log for each in translations), log
    return Compiled(image, usage, tuple(translations), logs)


def _tidy(code: bytes) -> str:
    """With no white space at the end of a line, and no runs of empty lines."""
    lines = (line.rstrip() for line in code.decode(errors="replace").split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip() + "\n"


def _ships_ptx(job: Job, target: Target) -> bool:
    plain = [each for each in job.targets if not each.suffix]
    return not job.plan.settings.cubin or target in (job.targets[0], *plain[-1:])


def _declared_for(ptx: str, min_driver: str) -> str:
    """Labelled as that driver's PTX. Assembling it then proves the label true."""
    version = min(read_header(ptx)[0], ptx_version_of(parse_version(min_driver)))
    directive = f".version {show_version(version)}"
    return re.sub(r"(?m)^\.version \S+", directive, ptx, count=1)


def _check_cubin_suits_min_driver(job: Job) -> None:
    wanted = job.plan.settings.min_driver
    if wanted and parse_version(wanted)[0] < job.toolkit.version[0]:
        raise BuildError(
            f"{SOURCE_ROOT}{job.plan.sources[0]}: error: kernels that launch kernels "
            f"ship only as cubins, and a driver for CUDA {wanted} cannot load those of "
            f"{job.toolkit}. Raise `min-driver`, or use an older toolkit"
        )
