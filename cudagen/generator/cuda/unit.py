"""The unit of compilation: one source file, for one target."""

import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ...runtime.schema.targets import Target
from ..project.inputs import Files, Search, digest
from ..project.settings import Settings, name_and_expression
from ..system.files import for_compiler, temporary_variables
from ..system.runner import Outcome, Runner
from ..system.scratch import check_log, check_room
from .flags import Flags, flags_of_environment
from .shell import refuse_unsafe
from .toolkit import CudaJob

OWN_FILES = "<cudagen>/"  # the label of the wrapper files that cudagen writes
# The prefixes of variables that are appended to the signature compile, so that their
# initialisers reveal values.
CONSTANT = "cudagen_constant_"
INSTANCE = "cudagen_symbol_"
UNSIGNED_CHAR = "cudagen_unsigned_char"

_MATH = {
    "fused": [],
    "precise": ["-fmad=false", "-ftz=false", "-prec-div=true", "-prec-sqrt=true"],
    "fast": ["--use_fast_math"],
}

# The compiler's answers about a unit's constants and `#if`s, as JSON (`questions.py`).
Answered = dict[str, Any]


class Translation(NamedTuple):
    """The result of a unit's release and signature compiles."""

    code: bytes  # PTX or, for a relocatable unit, LTO-IR
    signatures: str | None  # PTX with debug information, if that compile succeeded
    signature_log: str
    read: frozenset[str]  # the labels of the files that were read
    log: str
    search: Search
    fingerprint: str  # a hash of the preprocessor's output and log, or "" if unknown
    answers: Answered


class Unit(NamedTuple):
    """One source file for one target, with all that nvcc or NVRTC must be told."""

    job: CudaJob
    source: str
    target: Target
    relocatable: bool  # whether it is to be linked
    reflected: bool  # whether to run the signature compile
    runner: Runner
    scratch: Path
    released: bool = True  # whether to run the release compile
    appended: str = ""  # more C++ for the end of the signature compile
    part: slice | None = None  # the part of `instantiate` to emit, if not all

    @property
    def own(self) -> Settings:
        """This source's settings, which may differ from the others' in its module."""
        recipe = self.job.recipe
        return recipe.per_source[recipe.sources.index(self.source)]

    @property
    def seed(self) -> str:
        """A stable substitute for the path that compilers hash into private symbols."""
        return digest(os.fsencode(self.source))[:16]

    def instances(self) -> list[tuple[int, str]]:
        """Return the instances to emit, each with its index in `instantiate`."""
        return list(enumerate(self.own.instantiate))[self.part or slice(None)]

    def flags(self) -> list[str]:
        """Return `-std`, the math flags, torch's flags and the user's, in order."""
        math = _MATH[self.job.recipe.settings.math]
        std, of_torch = self.own.std, []
        # Pass torch's macros as flags, so that -U can undo them.
        if torch := self.job.torch:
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
        """Return the header search path, given the compiler's `standard` folders."""
        given = [self._read(self.own)]
        if self.job.compiler.compiler == "nvcc":
            given.append(flags_of_environment(self.job.labels.root))
        named = {folder for flags in given for folder in flags.folders}
        if any(flags.includes_a_header for flags in given):
            named.add(".")  # `-include` searches the working folder first.
        files = (name for flags in given for name in flags.files)
        folders = *standard, *self._include_paths()
        return Search(*map(_with_slashes, (named, folders, files)))

    def include_flags(self) -> list[str]:
        """Return a `-I` for each include folder."""
        paths = self._include_paths()
        if self.job.compiler.compiler == "nvcc":
            for path in paths:
                refuse_unsafe(path, "the include path", is_listed=True)
        return [f"-I{path}" for path in paths]

    def _include_paths(self) -> list[str]:
        labels, torch = self.job.labels, self.job.torch
        of_torch = torch.includes if torch else ()
        folders = *labels.includes, *of_torch, *self.job.compiler.libraries
        return list(map(self.path_of, folders))

    def path_of(self, label: str) -> str:
        """Return a label's path for a compiler that runs in the source root."""
        labels = self.job.labels
        return for_compiler(labels.argument(label), labels.root)

    def included(self) -> Iterator[tuple[str, str]]:
        """Yield the name and label of the source and each header that it may reach."""
        return Files().included([self.source], self.job.labels)

    def defines(self) -> list[tuple[str, str]]:
        """Return each macro and its value. A later definition replaces an earlier."""
        latest = {}
        for define in *self._read(self.own).defines, *self.own.define:
            head, equals, value = define.partition("=")
            latest[head.partition("(")[0]] = head, value if equals else "1"
        return list(latest.values())

    def questions(self) -> str:
        """Return C++ whose initialisers reveal constants and instances' symbols."""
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
        """Return a stand-in result if the compile with these flags is not wanted."""
        if "--device-debug" in flags:
            return None if self.reflected else Outcome(True, "")
        return None if self.released else Outcome(False, "")

    async def run(
        self,
        command: Sequence[object],
        cwd: Path | None = None,
        worker: Sequence[str] = (),
    ) -> Outcome:
        """Run a tool for this unit reproducibly, and check for a full disk after it."""
        variables = {"SOURCE_DATE_EPOCH": os.environ.get("SOURCE_DATE_EPOCH") or "0"}
        variables |= self.job.compiler.host_compiler.variables()
        # Put temporary files in the scratch folder, except under a launcher such as
        # sccache: it may start a server that outlives that folder.
        if command[0] != self.job.recipe.settings.launcher:
            variables |= temporary_variables(self.scratch)
        outcome = await self.runner.run(command, cwd or self.scratch, variables, worker)
        if outcome.failed:
            check_log(outcome.log)
        # A failed compiler deletes its files, which frees a little room on a full disk.
        # So after a failure, require a whole megabyte.
        check_room(self.scratch, 1 << 20 if outcome.failed else 1)
        return outcome


def _with_slashes(paths: Iterable[str]) -> frozenset[str]:
    return frozenset(path.replace(os.sep, "/") for path in paths)
