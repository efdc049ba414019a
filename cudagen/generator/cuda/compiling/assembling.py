"""Links and assembles a module's translations, and chooses the images that ship."""

import re
from collections.abc import Mapping, Sequence
from functools import reduce
from typing import NamedTuple

from ....runtime.schema.description import Usage
from ....runtime.schema.images import Image
from ....runtime.schema.ptx import read_header
from ....runtime.schema.targets import (
    Target,
    driver_for_ptx,
    parse_version,
    ptx_version_of,
)
from ...project.includes import Search
from ...reporting.errors import SOURCE_ROOT, BuildError
from ..toolchain.toolkit import CudaJob
from . import ptxas
from .relabelling import drop_columns, relabel_strings
from .unit import Translation, Unit


class Compiled(NamedTuple):
    target: Target
    ptx: str
    images: tuple[Image, ...]
    usage: Mapping[str, Usage]
    translations: tuple[Translation, ...]  # one for each source
    logs: tuple[str, ...]

    @property
    def read(self) -> frozenset[str]:
        return frozenset().union(*(each.read for each in self.translations))

    @property
    def search(self) -> Search:
        return reduce(Search.joined, (each.search for each in self.translations))

    def source_of(self, symbol: str) -> int:
        """The index of the source that defines a kernel."""
        texts = [each.signatures or "" for each in self.translations]
        return next(
            (i for i, text in enumerate(texts[:-1]) if f".entry {symbol}(" in text),
            len(texts) - 1,
        )


async def assemble(first: Unit, translations: Sequence[Translation]) -> Compiled:
    """`first` is the unit of the module's first source."""
    job, target, linked = first.job, first.target, first.relocatable
    settings = job.recipe.settings
    code = translations[0].code
    if linked:
        from . import linking

        code = await linking.link_ptx(first, [each.code for each in translations])
        code = relabel_strings(code, job.labels)
    ptx = _tidy(drop_columns(code) if settings.debug else code)

    if linked and linking.calls_device_runtime(ptx):
        _check_cubin_suits_min_driver(job)
        ptx, cubin, usage, log = await linking.link_device_runtime(first, ptx)
        ships_ptx, ships_cubin = False, True
    else:
        ships_ptx, ships_cubin = _ships_ptx(job, target), settings.cubin
        if ships_ptx and settings.min_driver:
            newest = ptx_version_of(parse_version(settings.min_driver))
            ptx = ptxas.declared_as(ptx, min(read_header(ptx)[0], newest))
        ptx, cubin, usage, log = await ptxas.assemble(first, ptx, translations)
    images = [
        *[Image("cubin", target, (job.compiler.version[0], 0), cubin)] * ships_cubin,
        *[Image("ptx", target, driver_for_ptx(read_header(ptx)[0]), ptx)] * ships_ptx,
    ]
    logs = *(each.log for each in translations), log
    return Compiled(target, ptx, tuple(images), usage, tuple(translations), logs)


def _tidy(code: bytes) -> str:
    """With no white space at the end of a line, and no runs of empty lines."""
    lines = (line.rstrip() for line in code.decode(errors="replace").split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip() + "\n"


def _ships_ptx(job: CudaJob, target: Target) -> bool:
    plain = [each for each in job.targets if not each.suffix]
    return not job.recipe.settings.cubin or target in (job.targets[0], *plain[-1:])


def _check_cubin_suits_min_driver(job: CudaJob) -> None:
    wanted = job.recipe.settings.min_driver
    if wanted and parse_version(wanted)[0] < job.compiler.version[0]:
        raise BuildError(
            f"{SOURCE_ROOT}{job.recipe.sources[0]}: error: kernels that launch kernels "
            f"ship only as cubins, and a driver for CUDA {wanted} cannot load those of "
            f"{job.compiler}. Raise `min-driver`, or use an older toolkit"
        )
