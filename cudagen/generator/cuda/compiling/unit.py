"""One source file for one target, and what both compilers are told about it."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ....runtime.description.targets import Target
from ...building import disk
from ...building.processes import Outcome, Runner
from ...model.constants import name_and_expression
from ...project.fingerprints import Files, digest
from ...project.settings import Settings
from ...system.paths import for_compiler, temporary_variables
from ..toolchain.toolkit import CudaJob

OWN_FILES = "<cudagen>/"  # the label of the files that are written here
CONSTANT = "cudagen_constant_"
INSTANCE = "cudagen_symbol_"
UNSIGNED_CHAR = "cudagen_unsigned_char"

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
    job: CudaJob
    source: str
    target: Target
    relocatable: bool
    reflected: bool  # whether its signatures are wanted
    runner: Runner
    scratch: Path
    released: bool = True  # whether its code is wanted
    appended: str = ""  # further questions
    part: slice | None = None  # of `instantiate`, if not all of it is wanted

    @property
    def own(self) -> Settings:
        """The settings in which this source may differ from others of its module."""
        recipe = self.job.recipe
        return recipe.per_source[recipe.sources.index(self.source)]

    @property
    def seed(self) -> str:
        """Replaces the absolute path that the compiler hashes into private symbols."""
        return digest(os.fsencode(self.source))[:16]

    def instances(self) -> list[tuple[int, str]]:
        """Those to emit, each with its place in the setting."""
        return list(enumerate(self.own.instantiate))[self.part or slice(None)]

    def flags(self) -> list[str]:
        math = _MATH[self.job.recipe.settings.math]
        std, of_torch = self.own.std, []
        if torch := self.job.torch:  # As flags, which a -U of the user's can undo.
            std, own = max(std, torch.std), dict(self.defines())
            of_torch = [f"-D{d}" for d in torch.defines if d.split("=")[0] not in own]
            if self.job.compiler.compiler == "nvcc":
                of_torch.append("--expt-relaxed-constexpr")
        return [f"-std={std}", *math, *of_torch, *split_flags(self.own.flags)[0]]

    def include_flags(self) -> list[str]:
        labels, torch = self.job.labels, self.job.torch
        of_torch = torch.includes if torch else ()
        folders = *labels.includes, *of_torch, *self.job.compiler.libraries
        return [f"-I{self.path_of(label)}" for label in folders]

    def path_of(self, label: str) -> str:
        """For a compiler that runs in the source root."""
        labels = self.job.labels
        return for_compiler(labels.argument(label), labels.root)

    def included(self) -> Iterator[tuple[str, str]]:
        return Files().included([self.source], self.job.labels)

    def defines(self) -> list[tuple[str, str]]:
        """Each macro and its value. A later define replaces one of the same name."""
        latest = {}
        for define in self.own.define:
            head, equals, value = define.partition("=")
            latest[head.partition("(")[0]] = head, value if equals else "1"
        return list(latest.values())

    def questions(self) -> str:
        """Variables whose initialisers give constants' values, instances' symbols."""
        merged = self.job.recipe.settings
        lines = [f"__device__ int {UNSIGNED_CHAR} = char(-1) > 0;"]
        for index, item in enumerate(merged.constants):
            if item in self.own.constants:
                _, expression = name_and_expression(item)
                lines.append(f'#line {index + 1} "<constants>"')
                lines.append(f"__device__ auto {CONSTANT}{index} = ({expression});")
        own = {name for _, name in self.instances()}
        for index, name in enumerate(merged.instantiate):
            if name in own:
                lines.append(f"__device__ auto {INSTANCE}{index} = &{name};")
        return "\n".join([*lines, self.appended, ""])

    def skipped(self, flags: Sequence[str]) -> Outcome | None:
        """What stands for a compile with these flags, if that is not wanted."""
        if "--device-debug" in flags:
            return None if self.reflected else Outcome(True, "")
        return None if self.released else Outcome(False, "")

    async def run(
        self,
        command: Sequence[object],
        cwd: Path | None = None,
        worker: Sequence[str] = (),
    ) -> Outcome:
        variables = {"SOURCE_DATE_EPOCH": os.environ.get("SOURCE_DATE_EPOCH") or "0"}
        variables |= self.job.compiler.host_compiler.variables()
        # A launcher may start a server, which would outlive the scratch folder.
        if command[0] != self.job.recipe.settings.launcher:
            variables |= temporary_variables(self.scratch)
        outcome = await self.runner.run(command, cwd or self.scratch, variables, worker)
        if outcome.failed:
            disk.check_log(outcome.log)
        # One that failed has deleted its files, and so has made a little room.
        disk.check_room(self.scratch, 1 << 20 if outcome.failed else 1)
        return outcome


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
