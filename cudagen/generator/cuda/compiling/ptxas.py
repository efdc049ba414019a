"""Assembles PTX. Always, since a compiler accepts PTX that no driver could load."""

import re
import struct
from collections.abc import Sequence
from typing import NamedTuple

from ....runtime.schema.description import Usage
from ....runtime.schema.targets import Version, parse_version, show_version
from ...building import disk
from ...building.processes import Outcome
from ...reporting.errors import SOURCE_ROOT
from ..instances import blame, parts
from .diagnostics import failure, tidy_log, unresolved
from .unit import Translation, Unit

_CHATTER = re.compile(r"^(?:ptxas info|\s+\d+ bytes stack frame).*\n?", re.MULTILINE)
_TOO_NEW = re.compile(r"Unsupported \.version .* current version is '([\d.]+)'")
_FIRST_WITH_THREADS = 12, 4
# Where the two tables that end an ELF file start; then each one's row size and rows.
_ELF_TABLES = struct.Struct("<32xQQ6xHHHH")


class Assembled(NamedTuple):
    ptx: str
    cubin: bytes
    usage: dict[str, Usage]
    warnings: str = ""


def declared_as(ptx: str, version: Version) -> str:
    """Labelled as that version of PTX. Assembling it then proves the label true."""
    directive = f".version {show_version(version)}"
    return re.sub(r"(?m)^\.version \S+", directive, ptx, count=1)


async def assemble(
    unit: Unit, ptx: str, translations: Sequence[Translation]
) -> Assembled:
    outcome = await _run(unit, ptx)
    # Installers let nvJitLink run ahead of ptxas, and its PTX bears its own version.
    if newest := _TOO_NEW.search(outcome.log):
        redeclared = declared_as(ptx, parse_version(newest[1]))
        if redeclared != ptx:
            return await assemble(unit, redeclared, translations)
    log = _with_instructions(_CHATTER.sub("", outcome.log), ptx)
    # For an undefined variable ptxas only warns, and makes one up.
    if outcome.failed or unresolved(log):
        signatures = next(filter(None, (each.signatures for each in translations)), "")
        source = SOURCE_ROOT + unit.source
        raise failure(unit, log, blame.in_assembler_log(log, ptx, signatures, source))
    cubin = _whole_cubin(unit)
    return Assembled(ptx, cubin, read_usage(outcome.log), tidy_log(unit, log))


async def _run(unit: Unit, ptx: str) -> Outcome:
    settings = unit.job.recipe.settings
    is_large = len(settings.instantiate) > parts.MOST_IN_ONE_COMPILE
    has_threads = unit.job.compiler.version >= _FIRST_WITH_THREADS
    (unit.scratch / "unit.ptx").write_bytes(ptx.encode())
    return await unit.run(
        [
            *(unit.job.compiler.ptxas, f"-arch=sm_{unit.target}", "-v"),
            *["-lineinfo"] * settings.debug,
            # The cubin records this flag, so it must not name the number of cores.
            *["--split-compile=0"] * (is_large and has_threads),
            *unit.module_flags().ptxas,
            *("unit.ptx", "-o", "unit.cubin"),
        ]
    )


def _whole_cubin(unit: Unit) -> bytes:
    """Read the cubin. ptxas reports success even if a full disk cut it short."""
    cubin = (unit.scratch / "unit.cubin").read_bytes()
    header = cubin.ljust(_ELF_TABLES.size, b"\xff")
    segments, sections, *rows = _ELF_TABLES.unpack_from(header)
    ends = segments + rows[0] * rows[1], sections + rows[2] * rows[3]
    if max(ends) > len(cubin):
        raise disk.full()
    return cubin


def _with_instructions(log: str, ptx: str) -> str:
    """ptxas counts lines of a file that the user never sees, so quote them."""
    lines = ptx.split("\n") if log else []

    def quote(match: re.Match[str]) -> str:
        instruction = "".join(lines[int(match[1]) - 1 : int(match[1])]).strip()
        return f"{match[0]}\n    {instruction}"

    return re.sub(r"^ptxas unit\.ptx, line (\d+);.*", quote, log, flags=re.MULTILINE)


def read_usage(log: str) -> dict[str, Usage]:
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
