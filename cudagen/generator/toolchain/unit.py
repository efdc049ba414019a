"""One source file for one target, and what both compilers are told about it."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from ...runtime.targets import Target
from ..fingerprints import digest
from ..produce import Job
from ..settings import Settings
from .processes import Outcome, Runner

OWN_FILES = "<cudagen>/"  # the label of the files that are written here
CONSTANT = "cudagen_constant_"
INSTANCE = "cudagen_symbol_"

_MATH = {
    "fused": [],
    "precise": ["-fmad=false", "-ftz=false", "-prec-div=true", "-prec-sqrt=true"],
    "fast": ["--use_fast_math"],
}
_FOR_PTXAS = re.compile(r"(?:-Xptxas|--ptxas-options)(?:[= ](.+))?")
_REGISTER_CAP = re.compile(r"--?maxrregcount(?:=(\d+))?")


class Translation(NamedTuple):
    code: bytes  # PTX or, for a relocatable unit, LTO-IR
    signatures: str | None  # PTX with debug information, if that compile succeeded
    signature_log: str
    read: frozenset[str]  # labels
    log: str


class Unit(NamedTuple):
    job: Job
    source: str
    target: Target
    relocatable: bool
    runner: Runner
    scratch: Path

    @property
    def own(self) -> Settings:
        """The settings in which this source may differ from others of its module."""
        plan = self.job.plan
        return plan.per_source[plan.sources.index(self.source)]

    @property
    def seed(self) -> str:
        """Replaces the absolute path that the compiler hashes into private symbols."""
        return digest(os.fsencode(self.source))[:16]

    def flags(self) -> list[str]:
        math = _MATH[self.job.plan.settings.math]
        return [f"-std={self.own.std}", *math, *split_flags(self.own.flags)[0]]

    def include_flags(self) -> list[str]:
        places = self.job.places
        return [f"-I{places.argument(label)}" for label in places.includes]

    def defines(self) -> list[tuple[str, str]]:
        """Each macro and its value. A later define replaces one of the same name."""
        latest = {}
        for define in self.own.define:
            head, equals, value = define.partition("=")
            latest[head.partition("(")[0]] = head, value if equals else "1"
        return list(latest.values())

    def questions(self) -> str:
        """Variables whose initialisers give constants' values, instances' symbols."""
        merged, lines = self.job.plan.settings, []
        for index, name in enumerate(merged.constants):
            if name in self.own.constants:
                lines.append(f'#line {index + 1} "<constants>"')
                lines.append(f"__device__ auto {CONSTANT}{index} = ({name});")
        for index, name in enumerate(merged.instantiate):
            if name in self.own.instantiate:
                lines.append(f"__device__ auto {INSTANCE}{index} = &{name};")
        return "\n".join([*lines, ""])

    async def run(self, command: Sequence[object], cwd: Path | None = None) -> Outcome:
        variables = {"SOURCE_DATE_EPOCH": os.environ.get("SOURCE_DATE_EPOCH") or "0"}
        # A launcher may start a server, which would outlive the scratch folder.
        if command[0] != self.job.plan.settings.launcher:
            variables["TMPDIR"] = str(self.scratch)
        return await self.runner.run(command, cwd or self.scratch, variables)


def split_flags(flags: Sequence[str]) -> tuple[list[str], list[str]]:
    """The user's flags for the compiler, and those that nvcc would hand to ptxas."""
    compiler: list[str] = []
    ptxas: list[str] = []
    remaining = iter(flags)
    for flag in remaining:
        if match := _FOR_PTXAS.fullmatch(flag):
            ptxas += (match[1] or next(remaining, "")).split(",")
        elif match := _REGISTER_CAP.fullmatch(flag):
            cap = f"-maxrregcount={match[1] or next(remaining, '')}"
            compiler.append(cap)
            ptxas.append(cap)
        else:
            compiler.append(flag)
    return compiler, ptxas
