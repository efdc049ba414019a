"""Assembles PTX. Always, since a compiler accepts PTX that no driver could load."""

import re

from ..model import Usage
from .diagnostics import failure, tidy_log, unresolved
from .unit import Unit, split_flags

_CHATTER = re.compile(r"^(?:ptxas info|\s+\d+ bytes stack frame).*\n?", re.MULTILINE)


async def assemble(unit: Unit, ptx: str) -> tuple[bytes, dict[str, Usage], str]:
    """The cubin, what each kernel uses, and any warnings."""
    settings = unit.job.plan.settings
    (unit.scratch / "unit.ptx").write_bytes(ptx.encode())
    outcome = await unit.run(
        [
            unit.job.toolkit.ptxas,
            f"-arch=sm_{unit.target}",
            "-v",  # Slow past 2,000 kernels, but batches by `--entry` get other counts.
            *["-lineinfo"] * settings.debug,
            *split_flags(settings.flags)[1],
            *("unit.ptx", "-o", "unit.cubin"),
        ]
    )
    log = _with_instructions(_CHATTER.sub("", outcome.log), ptx)
    # For an undefined variable ptxas only warns, and makes one up.
    if outcome.failed or unresolved(log):
        raise failure(unit, log)
    cubin = (unit.scratch / "unit.cubin").read_bytes()
    return cubin, read_usage(outcome.log), tidy_log(unit, log)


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
