"""Compiles a unit with NVRTC, which needs no host compiler."""

import os
import re

from . import standard_headers
from .diagnostics import failure, tidy_log
from .paths import relabel_file_directives, relabel_strings
from .processes import Outcome, together
from .toolkit import worker_command
from .unit import OWN_FILES, Translation, Unit

_END_OF_HEADERS = re.compile(r"^\s*$", re.MULTILINE)
# Keeps unused parameters in the debug information, and the release's #if branches.
_AS_IN_RELEASE = """\
#undef __grid_constant__
#define __grid_constant__
#undef __CUDACC_DEBUG__
"""


async def translate(unit: Unit) -> Translation:
    settings = unit.job.plan.settings
    standard_headers.write(unit.scratch / "include")
    release = [
        "-Xcudafe=-H",
        *["-dlto"] * unit.relocatable,
        *["-lineinfo"] * settings.debug,
    ]
    debug = ["--device-debug", "-w", "-Xcudafe=--no_remove_unneeded_entities"]
    (outcome, code), (signature_outcome, signatures) = await together(
        [
            _compile(unit, "release", "", "", release),
            _compile(unit, "signatures", _AS_IN_RELEASE, unit.constants(), debug),
        ]
    )
    # -H lists the headers, and the worker leaves an empty line before the log.
    listing, log, *_ = *_END_OF_HEADERS.split(outcome.log, 1), ""
    if outcome.failed:
        raise failure(unit, log or listing)
    places = unit.job.places
    paths = (line for line in listing.splitlines() if (places.root / line).is_file())
    read = {places.label(p) for p in paths if not p.startswith(unit.scratch.as_posix())}
    return Translation(
        code,
        None if signature_outcome.failed else signatures.decode(errors="replace"),
        tidy_log(unit, signature_outcome.log),
        frozenset({unit.source, *read}),
        tidy_log(unit, log),
    )


async def _compile(
    unit: Unit, name: str, before: str, after: str, flags: list[str]
) -> tuple[Outcome, bytes]:
    job, source, result = unit.job, unit.scratch / f"{name}.cu", unit.scratch / name
    device_runtime = "#include <cuda_device_runtime_api.h>\n" * unit.relocatable
    text = (
        f"{before}{unit.defines()}{device_runtime}"
        f'#include "{unit.source}"\n#line 1 "{OWN_FILES}unit.cu"\n'
        # Private symbols are named after the first global one; now there always is one.
        f"__device__ char cudagen_{unit.seed} = 0;\n{after}"
    )
    source.write_bytes(os.fsencode(text))
    outcome = await unit.run(
        [
            *(*worker_command("nvrtc_worker.py"), job.toolkit.program, source, result),
            f"-arch=compute_{unit.target}",
            *["-rdc=true"] * unit.relocatable,
            *unit.flags(),
            *unit.include_flags(),
            *(
                f"-I{folder}"
                for folder in (*job.toolkit.includes, unit.scratch / "include")
            ),
            *flags,
            f"-Xcudafe=--orig_src_path_name={unit.seed}",
            *(f"--instantiate={instance}" for instance in unit.instances),
        ],
        job.places.root,
    )
    if outcome.failed:
        return outcome, b""
    code = result.read_bytes()
    if "-dlto" not in flags:
        code = relabel_strings(code, job.places)
        code = relabel_file_directives(code, job.places, [unit.scratch])
    return outcome, code
