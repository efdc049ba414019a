"""One source file for one target, and what both compilers are told about it."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...runtime.schema.targets import Target
from ..project.inputs import Files, Search, digest
from ..project.settings import Settings, name_and_expression
from ..system import scratch as disk
from ..system.files import for_compiler, temporary_variables
from ..system.runner import Outcome, Runner
from .flags import Flags, flags_of_environment, refuse_unsafe
from .toolkit import CudaJob

OWN_FILES = "<cudagen>/"  # the label of the files that are written here
CONSTANT = "cudagen_constant_"
INSTANCE = "cudagen_symbol_"
UNSIGNED_CHAR = "cudagen_unsigned_char"

_MATH = {
    "fused": [],
    "precise": ["-fmad=false", "-ftz=false", "-prec-div=true", "-prec-sqrt=true"],
    "fast": ["--use_fast_math"],
}


class Translation(NamedTuple):
    code: bytes  # PTX or, for a relocatable unit, LTO-IR
    signatures: str | None  # PTX with debug information, if that compile succeeded
    signature_log: str
    read: frozenset[str]  # labels
    log: str
    search: Search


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
        return [f"-std={std}", *math, *of_torch, *self._read(self.own).compiler]

    def module_flags(self) -> Flags:
        """Return the user's flags for all sources of the module together."""
        return self._read(self.job.recipe.settings)

    def _read(self, settings: Settings) -> Flags:
        is_nvcc = self.job.compiler.compiler == "nvcc"
        root = None if self.job.recipe.was_text else self.job.labels.root
        return Flags(settings.flags, root, is_nvcc)

    def search(self, standard: Iterable[str]) -> Search:
        """Return where the compiler looks, given the folders that it adds by itself."""
        given = [self._read(self.own)]
        if self.job.compiler.compiler == "nvcc":
            given.append(flags_of_environment(self.job.labels.root))
        named = {folder for flags in given for folder in flags.folders}
        if any(flags.includes_a_header for flags in given):
            named.add(".")  # Such a header is first sought in the working folder.
        files = (name for flags in given for name in flags.files)
        folders = *standard, *self._include_paths()
        return Search(*map(_with_slashes, (named, folders, files)))

    def include_flags(self) -> list[str]:
        paths = self._include_paths()
        for path in paths if self.job.compiler.compiler == "nvcc" else ():
            refuse_unsafe(path, "the include path", is_listed=True)
        return [f"-I{path}" for path in paths]

    def _include_paths(self) -> list[str]:
        labels, torch = self.job.labels, self.job.torch
        of_torch = torch.includes if torch else ()
        folders = *labels.includes, *of_torch, *self.job.compiler.libraries
        return list(map(self.path_of, folders))

    def path_of(self, label: str) -> str:
        """For a compiler that runs in the source root."""
        labels = self.job.labels
        return for_compiler(labels.argument(label), labels.root)

    def included(self) -> Iterator[tuple[str, str]]:
        return Files().included([self.source], self.job.labels)

    def defines(self) -> list[tuple[str, str]]:
        """Each macro and its value. A later define replaces one of the same name."""
        latest = {}
        for define in *self._read(self.own).defines, *self.own.define:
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


def _with_slashes(paths: Iterable[str]) -> frozenset[str]:
    return frozenset(path.replace(os.sep, "/") for path in paths)
