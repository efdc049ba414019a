"""Compiles a unit with NVRTC, which needs no host compiler."""

import codecs
import json
import os

from ...building.processes import Outcome, together
from ...project.fingerprints import ends_lines_in_cr, normalised
from ...system.paths import CODE_PAGE, IS_WINDOWS, bytes_of, for_compiler, text_of
from ..toolchain.nvrtc_worker import LOG_FOLLOWS
from ..toolchain.toolkit import include_folders, worker_command
from . import standard_headers
from .diagnostics import failure, tidy_log
from .relabelling import calls_from_zero, relabel_file_directives, relabel_strings
from .unit import OWN_FILES, Translation, Unit

_ALL_DEVICE = "-default-device", "--device-as-default-execution-space"
# Keeps unused parameters in the debug information, and the release's #if branches.
_AS_IN_RELEASE = """\
#undef __grid_constant__
#define __grid_constant__
#undef __CUDACC_DEBUG__
"""


async def translate(unit: Unit) -> Translation:
    settings = unit.job.recipe.settings
    standard_headers.write(unit.scratch / "include")
    (unit.scratch / "headers.json").write_text(json.dumps(_from_memory(unit)))
    release = [
        "-Xcudafe=-H",
        *["-dlto"] * unit.relocatable,
        *["-lineinfo"] * settings.debug,
    ]
    debug = ["--device-debug", "-w", "-Xcudafe=--no_remove_unneeded_entities"]
    (outcome, code), (signature_outcome, signatures) = await together(
        [
            _compile(unit, "release", "", "", release),
            _compile(unit, "signatures", _AS_IN_RELEASE, unit.questions(), debug),
        ]
    )
    labels, read, said = unit.job.labels, {unit.source}, []
    printed, _, log = outcome.log.partition(LOG_FOLLOWS)
    for line in map(str.lstrip, printed.splitlines()):  # -H indents headers by depth.
        line = _as_named(line).replace(os.sep, "/")
        if line.startswith((unit.scratch.as_posix(), "__nv_")):
            continue
        if os.path.isfile(labels.root / line):  # noqa: PTH113 (false for long text)
            read.add(labels.label(line))
        else:
            said.append(line)
    if outcome.failed:
        raise failure(unit, "\n".join([*said, log]))
    return Translation(
        code,
        None if signature_outcome.failed else signatures.decode(errors="replace"),
        tidy_log(unit, signature_outcome.log.replace(LOG_FOLLOWS, "")),
        frozenset(read),
        tidy_log(unit, log),
        unit.search(map(str, include_folders(unit.job.compiler.root))),
    )


def _as_named(text: str) -> str:
    """The file name that NVRTC takes its bytes for, or means by them."""
    return bytes_of(text).decode(CODE_PAGE, "surrogateescape")


def _as_given(path: str) -> str:
    """Text that `bytes_of` makes a name in the compiler's code page."""
    return text_of(path.encode(CODE_PAGE, "surrogateescape"))


def _from_memory(unit: Unit) -> dict[str, str]:
    """By name, the files that NVRTC could not read, or could not find."""
    headers = {}
    for name, label in unit.included():
        data, path = unit.job.labels.path(label).read_bytes(), unit.path_of(label)
        # It refuses a BOM, and takes a lone CR for a space.
        misreads = data.startswith(codecs.BOM_UTF8) or ends_lines_in_cr(data)
        # Windows's would open such a file, but list it with `?` for some letters.
        if misreads or (IS_WINDOWS and path.isascii() and not name.isascii()):
            # It takes a name in a file for UTF-8, and one in memory for the code page.
            # Under its path, so that its own #include lines start from its folder.
            headers[name] = headers[_as_named(name)] = f'#include "{_as_given(path)}"\n'
        if misreads:
            headers[path] = text_of(normalised(data))
    return headers


async def _compile(
    unit: Unit, name: str, before: str, after: str, flags: list[str]
) -> tuple[Outcome, bytes]:
    if skipped := unit.skipped(flags):
        return skipped, b""
    job, source, result = unit.job, unit.scratch / f"{name}.cu", unit.scratch / name
    device_runtime = "#include <cuda_device_runtime_api.h>\n" * unit.relocatable
    text = (
        f"{before}{device_runtime}"
        f'#include "{_as_given(unit.path_of(unit.source))}"\n'
        f'#line 1 "{OWN_FILES}unit.cu"\n'
        # Private symbols are named after the first global one; now there always is one.
        f"__device__ char cudagen_{unit.seed} = 0;\n{after}"
    )
    source.write_bytes(bytes_of(text))
    folders = *include_folders(job.compiler.root), unit.scratch / "include"
    if not any(flag.endswith(_ALL_DEVICE) for flag in unit.flags()):
        folders = folders[-1] / standard_headers.OVERRIDES, *folders
    outcome = await unit.run(
        [
            *(source, result),
            f"-arch=compute_{unit.target}",
            *["-rdc=true"] * unit.relocatable,
            f"--headers={unit.scratch / 'headers.json'}",
            *(f"-D{head}={value}" for head, value in unit.defines()),
            *unit.flags(),
            *unit.include_flags(),
            *(f"-I{for_compiler(folder.as_posix())}" for folder in folders),
            *flags,
            *["-Xcudafe=--unicode_source_kind=UTF-8"] * IS_WINDOWS,
            f"-Xcudafe=--orig_src_path_name={unit.seed}",
            *(f"--instantiate={instance}" for _, instance in unit.instances()),
        ],
        job.labels.root,
        [*worker_command("nvrtc_worker.py"), str(job.compiler.program)],
    )
    if outcome.failed:
        return outcome, b""
    code = result.read_bytes()
    if "-dlto" not in flags:
        code = relabel_strings(calls_from_zero(code), job.labels)
        code = relabel_file_directives(code, job.labels)
    return outcome, code
