"""Translates a unit with nvcc.

The source is preprocessed once, and this machine's paths in the result are replaced
with labels. The release and signature compiles both read that text, so they take the
same `#if` branches and give the same output on every machine.
"""

import asyncio
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from ..project.inputs import digest
from ..system.files import IS_WINDOWS, bytes_of, for_compiler
from ..system.runner import Outcome, together
from . import prelude
from .diagnostics import failure, tidy_log
from .ptx import relabel_file_directives, root_line_markers
from .unit import OWN_FILES, Translation, Unit

# In the preprocessed text, only the signature compile sees what follows this line.
_SIGNATURES_ONLY = b"extern int cudagen_signatures_only;"
# Unless told otherwise, the compiler leaves out structs that are only pointed to.
_DEBUG = ["-ptx", "--device-debug", "-w", "-Xcudafe", "--no_remove_unneeded_entities"]


async def translate(unit: Unit) -> Translation:
    """Run a unit's release and signature compiles, or raise if the first fails."""
    labelled, folders, preprocessor_log = await _preprocess(unit)
    text, settings = root_line_markers(labelled), unit.job.recipe.settings
    # A fat binary is the one form of LTO-IR that every release can write.
    release = ["-fatbin" if unit.relocatable else "-ptx"]
    if settings.debug:
        release.append("-lineinfo")
    # An unused `__grid_constant__` parameter would vanish from the debug information.
    grid_constant = unit.job.compiler.host_compiler.grid_constant
    (outcome, code), (signature_outcome, signatures) = await together(
        [
            _compile(unit, text.partition(_SIGNATURES_ONLY)[0], release),
            _compile_signatures(unit, text.replace(grid_constant, b"")),
        ]
    )
    if outcome.failed:
        raise failure(unit, outcome.log)
    return Translation(
        code,
        None if signature_outcome.failed else signatures.decode(errors="replace"),
        tidy_log(unit, signature_outcome.log),
        _files_read(unit, labelled),
        tidy_log(unit, f"{preprocessor_log}\n{outcome.log}"),
        unit.search(folders),
        _fingerprint(unit, labelled, preprocessor_log),
        {},
    )


async def fingerprint(unit: Unit) -> str:
    """Run only the preprocessor, and return the `fingerprint` of a translation."""
    text, _, log = await _preprocess(unit)
    return _fingerprint(unit, text, log)


def _fingerprint(unit: Unit, text: bytes, log: str) -> str:
    return digest(text + bytes_of(tidy_log(unit, log)))


def _command(unit: Unit, lto: bool = False) -> list[object]:
    virtual = f"compute_{unit.target}"
    return [
        unit.job.compiler.program,
        *unit.job.compiler.host_compiler.flags(),
        "-gencode",
        f"arch={virtual},code={f'lto_{unit.target}' if lto else virtual}",
        "-Wno-deprecated-gpu-targets",
        *(["-rdc=true"] if unit.relocatable else []),
        *unit.flags(),
    ]


def _wrapper(unit: Unit) -> bytes:
    """Return the file that nvcc is given: the source, its instances and questions."""
    source = for_compiler(unit.job.labels.root_prefix() + unit.source)
    lines = [
        f'#include "{source}"',
        # The compiler names private symbols after the first global one, so define one.
        f"void* cudagen_{unit.seed} = 0;",
    ]
    for index, instance in unit.instances():
        lines.append(f'#line {index + 1} "<instantiate>"')
        lines.append(f"void* cudagen_instance_{index} = (void*)&{instance};")
    return bytes_of("\n".join([*lines, _SIGNATURES_ONLY.decode(), unit.questions()]))


async def _preprocess(unit: Unit) -> tuple[bytes, list[str], str]:
    """Return the preprocessed text, the folders that were searched, and the log."""
    scratch, labels = unit.scratch, unit.job.labels
    # The wrapper's folder is searched for headers, so it must hold nothing else.
    wrapper, defines = scratch / "unit.cu", scratch / "cudagen_defines.h"
    wrapper.write_bytes(_wrapper(unit))
    # Define macros in a header, since nvcc would put a -D through a shell.
    lines = (f"#define {head} {value}\n" for head, value in unit.defines())
    defines.write_bytes(bytes_of("".join(lines)))
    # Let the host compiler include that header. nvcc's own -include would come after
    # cuda_runtime.h, too late for NDEBUG.
    host = unit.job.compiler.host_compiler
    early = *host.including(defines), *host.listing_folders()
    command = [*_command(unit), "-E", *unit.include_flags(), *early, wrapper]
    outcome = await unit.run([*command, "-o", scratch / "unit.ii"], labels.root)
    folders, log = host.listed_folders(outcome.log)
    if outcome.failed:
        raise failure(unit, log)

    text = host.respelled((scratch / "unit.ii").read_bytes(), partial(_spelled, unit))
    text = text.replace(bytes_of(f'"{scratch.as_posix()}/'), f'"{OWN_FILES}'.encode())
    # This relabels both the line markers and the expansions of __FILE__.
    for prefix, marker in labels.prefixes():
        text = text.replace(bytes_of(f'"{prefix}'), f'"{marker}'.encode())
    return text, folders, log


def _files_read(unit: Unit, text: bytes) -> frozenset[str]:
    labels, host = unit.job.labels, unit.job.compiler.host_compiler
    # MSVC's markers also name files that exist only in a `#line` directive.
    entered = map(labels.tidy, host.entered(text))
    read = {label for label in entered if not IS_WINDOWS or labels.path(label).exists()}
    return frozenset({unit.source, *read})


async def _compile_signatures(unit: Unit, text: bytes) -> tuple[Outcome, bytes]:
    """Run the signature compile, trying a shortened prelude first where possible."""
    if unit.reflected and (short := await asyncio.to_thread(prelude.shortened, text)):
        outcome, code = await _compile(unit, short, _DEBUG)
        if not outcome.failed:
            return outcome, code
    return await _compile(unit, text, _DEBUG)


def _spelled(unit: Unit, path: str) -> str:
    """Return the label of a path from MSVC, which may be in any letter case."""
    own = f"{unit.scratch.as_posix()}/"
    if path.lower().startswith(own.lower()):
        return own + path[len(own) :]
    return unit.job.labels.label(path)


async def _compile(unit: Unit, text: bytes, flags: list[str]) -> tuple[Outcome, bytes]:
    """Compile preprocessed text. The first flag is `-ptx` or `-fatbin`."""
    if skipped := unit.skipped(flags):
        return skipped, b""
    launcher, kind = unit.job.recipe.settings.launcher, flags[0].lstrip("-")
    takes_seed = "-frandom-seed" in unit.job.compiler.options
    command = [
        *_command(unit, lto=kind != "ptx"),
        *flags,
        *([f"-frandom-seed={unit.seed}"] if takes_seed else []),
        *("-Xcudafe", f"--orig_src_path_name={unit.seed}"),
        *("-Xcudafe", "--orig_src_file_name=unit.cu"),
    ]
    name = "unit.cup"
    unchanged = unit.job.compiler.host_compiler.passthrough_flags()
    if launcher and unchanged and kind == "ptx":  # sccache takes only a .cu.
        name = "unit.cu"
        command = [launcher, *command, *unchanged]
    with _working_folder(unit, text, command) as folder:
        (folder / name).write_bytes(text)
        result = folder / f"unit.{kind}"
        outcome = await unit.run([*command, name, "-o", result.name], folder)
        if outcome.failed or not result.exists():
            return Outcome(True, outcome.log or "the compiler wrote no output"), b""
        code = result.read_bytes()
    if kind == "ptx":
        code = relabel_file_directives(code, unit.job.labels)
    return outcome, code


@contextmanager
def _working_folder(unit: Unit, text: bytes, command: list[object]) -> Iterator[Path]:
    """Make a folder for one compile.

    sccache's key includes the working folder. So with a launcher, the folder is named
    after the input, and is the same in every run.
    """
    folder = None
    if command[0] == unit.job.recipe.settings.launcher:
        name = f"cudagen-{digest(text + bytes_of(repr(command[2:])))}"
        try:
            folder = Path(tempfile.gettempdir(), name).resolve()
            folder.mkdir(mode=0o700)
        except FileExistsError:  # Another run is using it, so accept a cache miss.
            folder = None
    folder = folder or Path(tempfile.mkdtemp(prefix="stage-", dir=unit.scratch))
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)
