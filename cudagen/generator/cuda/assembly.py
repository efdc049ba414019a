"""Links and assembles a module's compiled units, and chooses the images that ship.

Linking uses nvJitLink, which needs neither a GPU nor a host compiler. The PTX is always
assembled, even if no cubin ships, because a compiler accepts inline PTX that no driver
could load.
"""

import re
import struct
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from ...runtime.schema.description import Usage
from ...runtime.schema.images import Image
from ...runtime.schema.ptx import read_header
from ...runtime.schema.targets import (
    Target,
    Version,
    driver_for_ptx,
    parse_version,
    ptx_version_of,
    show_version,
)
from ..report import SOURCE_ROOT, BuildError
from ..system.runner import Outcome
from ..system.scratch import disk_full_error
from . import parts
from .diagnostics import blame_in_assembler_log, failure, tidy_log, unresolved
from .ptx import drop_columns, relabel_file_directives, relabel_strings
from .toolkit import CudaJob, linker_names, worker_command
from .unit import Translation, Unit

_CHATTER = re.compile(r"^(?:ptxas info|\s+\d+ bytes stack frame).*\n?", re.MULTILINE)
_TOO_NEW = re.compile(r"Unsupported \.version .* current version is '([\d.]+)'")
_FIRST_WITH_THREADS = 12, 4  # the first ptxas with --split-compile
# In an ELF header: the offsets of the program and section header tables, then the row
# size and row count of each. These tables end a cubin.
_ELF_TABLES = struct.Struct("<32xQQ6xHHHH")

_DEVICE_RUNTIME_CALL = re.compile(r"^\.extern \.func.*\s(?:__)?cuda[A-Z]", re.MULTILINE)
_MATH_FLAG = re.compile(r"(?<!\S)--?(fmad|ftz|prec-div|prec-sqrt)[= ](true|false)")
_FAST_MATH = re.compile(r"(?<!\S)--?use_fast_math\b")


class Compiled(NamedTuple):
    """A module as compiled for one target."""

    target: Target
    ptx: str
    images: tuple[Image, ...]
    usage: Mapping[str, Usage]
    translations: tuple[Translation, ...]  # one for each source
    logs: tuple[str, ...]

    def source_of(self, symbol: str) -> int:
        """Return the index of the source that defines a kernel."""
        texts = [each.signatures or "" for each in self.translations]
        return next(
            (i for i, text in enumerate(texts[:-1]) if f".entry {symbol}(" in text),
            len(texts) - 1,
        )


class _Assembled(NamedTuple):
    ptx: str
    cubin: bytes
    usage: dict[str, Usage]
    warnings: str = ""


async def assemble(first: Unit, translations: Sequence[Translation]) -> Compiled:
    """Link and assemble the translations of one target.

    `first` is the unit of the module's first source. A module whose kernels launch
    kernels ships only a cubin, because the device runtime has no PTX.
    """
    job, target, linked = first.job, first.target, first.relocatable
    settings = job.recipe.settings
    code = translations[0].code
    if linked:
        code = await _link_ptx(first, [each.code for each in translations])
        code = relabel_strings(code, job.labels)
    ptx = _tidy(drop_columns(code) if settings.debug else code)

    if linked and calls_device_runtime(ptx):
        _check_cubin_suits_min_driver(job)
        ptx, cubin, usage, log = await _link_device_runtime(first, ptx)
        ships_ptx, ships_cubin = False, True
    else:
        ships_ptx, ships_cubin = _ships_ptx(job, target), settings.cubin
        if ships_ptx and settings.min_driver:
            newest = ptx_version_of(parse_version(settings.min_driver))
            ptx = _declared_as(ptx, min(read_header(ptx)[0], newest))
        ptx, cubin, usage, log = await _assemble_ptx(first, ptx, translations)
    images = []
    if ships_cubin:
        images.append(Image("cubin", target, (job.compiler.version[0], 0), cubin))
    if ships_ptx:
        images.append(Image("ptx", target, driver_for_ptx(read_header(ptx)[0]), ptx))
    logs = *(each.log for each in translations), log
    return Compiled(target, ptx, tuple(images), usage, tuple(translations), logs)


def _tidy(code: bytes) -> str:
    """Decode PTX, and remove its trailing spaces and runs of empty lines."""
    lines = (line.rstrip() for line in code.decode(errors="replace").split("\n"))
    return re.sub(r"\n{3,}", "\n\n", "\n".join(lines)).strip() + "\n"


def _ships_ptx(job: CudaJob, target: Target) -> bool:
    """Return whether a target's PTX ships.

    If cubins ship, PTX ships only for the lowest target, and for the highest one that
    has no suffix.
    """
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


def _declared_as(ptx: str, version: Version) -> str:
    """Rewrite the `.version` of PTX. ptxas then checks that this version suffices."""
    directive = f".version {show_version(version)}"
    return re.sub(r"(?m)^\.version \S+", directive, ptx, count=1)


async def _assemble_ptx(
    unit: Unit, ptx: str, translations: Sequence[Translation]
) -> _Assembled:
    """Assemble PTX with ptxas, or raise an error that names the failing instances."""
    outcome = await _run_ptxas(unit, ptx)
    # pip may install a newer nvJitLink, which declares a `.version` that ptxas refuses.
    if newest := _TOO_NEW.search(outcome.log):
        redeclared = _declared_as(ptx, parse_version(newest[1]))
        if redeclared != ptx:
            return await _assemble_ptx(unit, redeclared, translations)
    log = _with_instructions(_CHATTER.sub("", outcome.log), ptx)
    # ptxas only warns of an undefined variable, and invents one.
    if outcome.failed or unresolved(log):
        signatures = next(filter(None, (each.signatures for each in translations)), "")
        source = SOURCE_ROOT + unit.source
        raise failure(unit, log, blame_in_assembler_log(log, ptx, signatures, source))
    cubin = _whole_cubin(unit)
    return _Assembled(ptx, cubin, _read_usage(outcome.log), tidy_log(unit, log))


async def _run_ptxas(unit: Unit, ptx: str) -> Outcome:
    settings = unit.job.recipe.settings
    is_large = len(settings.instantiate) > parts.MOST_IN_ONE_COMPILE
    has_threads = unit.job.compiler.version >= _FIRST_WITH_THREADS
    (unit.scratch / "unit.ptx").write_bytes(ptx.encode())
    command = [unit.job.compiler.ptxas, f"-arch=sm_{unit.target}", "-v"]
    if settings.debug:
        command.append("-lineinfo")
    if is_large and has_threads:
        # 0 means every core. The cubin records the flag, so a real count would make the
        # output differ between machines.
        command.append("--split-compile=0")
    command += unit.module_flags().ptxas
    return await unit.run([*command, "unit.ptx", "-o", "unit.cubin"])


def _whole_cubin(unit: Unit) -> bytes:
    """Read the cubin. ptxas reports success even if a full disk cut it short."""
    cubin = (unit.scratch / "unit.cubin").read_bytes()
    header = cubin.ljust(_ELF_TABLES.size, b"\xff")
    segments, sections, *rows = _ELF_TABLES.unpack_from(header)
    ends = segments + rows[0] * rows[1], sections + rows[2] * rows[3]
    if max(ends) > len(cubin):
        raise disk_full_error()
    return cubin


def _with_instructions(log: str, ptx: str) -> str:
    """Quote the PTX line under each error, since the user never sees that file."""
    lines = ptx.split("\n") if log else []

    def quote(match: re.Match[str]) -> str:
        instruction = "".join(lines[int(match[1]) - 1 : int(match[1])]).strip()
        return f"{match[0]}\n    {instruction}"

    return re.sub(r"^ptxas unit\.ptx, line (\d+);.*", quote, log, flags=re.MULTILINE)


def _read_usage(log: str) -> dict[str, Usage]:
    """Return each kernel's registers, shared memory and spills from a ptxas log."""

    def number(pattern: str, text: str) -> int:
        match = re.search(pattern, text)
        return int(match[1]) if match else 0

    _, *parts = re.split(r"Compiling entry function '([^']+)'", log)
    return {
        symbol: Usage(
            number(r"Used (\d+) registers", text),
            number(r"(\d+) bytes smem", text),
            number(r"(\d+) bytes spill stores", text),
        )
        for symbol, text in zip(parts[::2], parts[1::2], strict=True)
    }


def calls_device_runtime(ptx: str) -> bool:
    """Return whether PTX calls the device runtime, as launching a kernel does."""
    return _DEVICE_RUNTIME_CALL.search(ptx) is not None


async def _link_ptx(first: Unit, codes: Sequence[bytes]) -> bytes:
    """Link the LTO-IR of each unit into one PTX, optimised across them."""
    settings = first.job.recipe.settings
    kind = "fatbin" if settings.compiler == "nvcc" else "ltoir"
    names = [f"unit{index}.{kind}" for index in range(len(codes))]
    for name, code in zip(names, codes, strict=True):
        (first.scratch / name).write_bytes(code)
    options = ["-lto", "-ptx", *_math_options(first)]
    if settings.debug:
        options.append("-lineinfo")
    ptx, _ = await _link(first, [*options, *names])
    return relabel_file_directives(ptx.rstrip(b"\0"), first.job.labels)


def _math_options(unit: Unit) -> list[str]:
    """Translate the compiler's math flags for the linker, which generates the code."""
    flags = " ".join([*unit.flags(), *unit.module_flags().compiler])
    fast = {"ftz": "true", "prec-div": "false", "prec-sqrt": "false"}
    chosen = fast if _FAST_MATH.search(flags) else {}
    chosen |= dict(_MATH_FLAG.findall(flags))
    return [
        f"-{name.replace('fmad', 'fma')}={int(on == 'true')}"
        for name, on in chosen.items()
    ]


async def _link_device_runtime(unit: Unit, ptx: str) -> _Assembled:
    """Link PTX with the device runtime, into a cubin."""
    archive = unit.job.compiler.library(
        "cudadevrt", "libcudadevrt.a", "x64/cudadevrt.lib"
    )
    settings = unit.job.recipe.settings
    (unit.scratch / "unit.ptx").write_bytes(ptx.encode())
    options = [f"-Xptxas={flag}" for flag in unit.module_flags().ptxas]
    options.append("-verbose")
    if settings.debug:
        options.append("-lineinfo")
    try:
        cubin, log = await _link(unit, [*options, "unit.ptx", str(archive)])
    except BuildError as error:
        if "Could not find fatbin" not in str(error):
            raise
        # Some releases of nvJitLink cannot read the archive, so extract its one object.
        data = archive.read_bytes()
        (unit.scratch / "runtime.o").write_bytes(data[data.index(b"\x7fELF") :])
        cubin, log = await _link(unit, [*options, "unit.ptx", "runtime.o"])
    return _Assembled(ptx, cubin, _read_usage(log))


async def _link(unit: Unit, arguments: list[str]) -> tuple[bytes, str]:
    toolkit = unit.job.compiler
    library = toolkit.library("nvJitLink", *linker_names(toolkit.version))
    worker = [*worker_command("nvjitlink_worker.py"), library, "linked"]
    outcome = await unit.run([*worker, f"-arch=sm_{unit.target}", *arguments])
    if outcome.failed:
        raise failure(unit, re.sub(r"(?m)^(?:ptxas )?info.*\n?", "", outcome.log))
    return (unit.scratch / "linked").read_bytes(), outcome.log
