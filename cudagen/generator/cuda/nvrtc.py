"""Translates a unit with NVRTC, which needs no host compiler.

NVRTC has no standard headers, so this module writes those that kernels commonly
include. Most forward to libcu++, and bring its names into `std`.
"""

import codecs
import json
import os
import re
from pathlib import Path

from ..project.inputs import digest, ends_lines_in_cr, normalised
from ..system.files import CODE_PAGE, IS_WINDOWS, bytes_of, for_compiler, text_of
from ..system.runner import Outcome, together
from .diagnostics import failure, tidy_log
from .nvrtc_worker import LOG_FOLLOWS
from .ptx import calls_from_zero, relabel_file_directives, relabel_strings
from .toolkit import include_folders, worker_command
from .unit import OWN_FILES, Translation, Unit

_ALL_DEVICE = "-default-device", "--device-as-default-execution-space"
# Makes the signature compile keep unused parameters in its debug information, and take
# the same #if branches as the release compile.
_AS_IN_RELEASE = """\
#undef __grid_constant__
#define __grid_constant__
#undef __CUDACC_DEBUG__
"""
_FILE_OF_MARKER = re.compile(rb'^(#(?:line)? \d+) ".*', re.MULTILINE)

_WIDTHS = 8, 16, 32, 64
_INTEGERS = [
    *(
        f"{u}int{kind}{n}_t"
        for u in ("", "u")
        for kind in ("", "_least", "_fast")
        for n in _WIDTHS
    ),
    *("intptr_t", "uintptr_t", "intmax_t", "uintmax_t"),
]
# Each C header, and the names that it declares in the global namespace.
_C_HEADERS = {"stdint": _INTEGERS, "stddef": ["size_t", "ptrdiff_t"], "limits": []}
_CPP_HEADERS = (
    "array",
    "bit",
    "concepts",
    "complex",
    "initializer_list",
    "limits",
    "tuple",
    "type_traits",
    "utility",
)
_INTO_STD = "namespace std { using namespace ::cuda::std; }\n"

# NVRTC has these functions built in, so only the macros are missing.
_MATH_H = """\
#define INFINITY __int_as_float(0x7f800000)
#define NAN __int_as_float(0x7fffffff)
#define M_E 2.71828182845904523536
#define M_LOG2E 1.44269504088896340736
#define M_LN2 0.69314718055994530942
#define M_LN10 2.30258509299404568402
#define M_PI 3.14159265358979323846
#define M_PI_2 1.57079632679489661923
#define M_PI_4 0.78539816339744830962
#define M_1_PI 0.31830988618379067154
#define M_2_PI 0.63661977236758134308
#define M_2_SQRTPI 1.12837916709551257390
#define M_SQRT2 1.41421356237309504880
#define M_SQRT1_2 0.70710678118654752440
"""
_FROM_LIBCUDACXX = "#undef INFINITY\n#undef NAN\n#include <cuda/std/cmath>\n"
_FLOAT_H = """\
#define FLT_MAX 0x1.fffffep+127f
#define FLT_MIN 0x1p-126f
#define FLT_EPSILON 0x1p-23f
#define DBL_MAX 0x1.fffffffffffffp+1023
#define DBL_MIN 0x1p-1022
#define DBL_EPSILON 0x1p-52
"""
# The toolkit's cuda.h declares host functions, which NVRTC refuses.
_CUDA_H = """\
#pragma once
#include <stdint.h>
#define CUDA_VERSION (__CUDACC_VER_MAJOR__ * 1000 + __CUDACC_VER_MINOR__ * 10)
typedef struct CUtensorMap_st { alignas(64) uint64_t opaque[16]; } CUtensorMap;
"""
_OVERRIDES = "first"  # the subfolder that is searched before the toolkit's
# NVRTC has the functions of these headers built in.
_BUILT_IN = "assert", "stdio", "stdlib", "string"


async def translate(unit: Unit) -> Translation:
    """Run a unit's release and signature compiles, or raise if the first fails."""
    settings = unit.job.recipe.settings
    _write_headers(unit)
    release = ["-Xcudafe=-H"]  # This prints each header that is read.
    if unit.relocatable:
        release.append("-dlto")
    if settings.debug:
        release.append("-lineinfo")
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
        line = _from_code_page(line).replace(os.sep, "/")
        if line.startswith((unit.scratch.as_posix(), "__nv_")):
            continue
        if os.path.isfile(labels.root / line):  # noqa: PTH113 (false for long text)
            read.add(labels.label(line))
        else:
            said.append(line)
    if outcome.failed:
        raise failure(unit, "\n".join([*said, log]))
    may_be_reused = unit.reflected and not (unit.part or unit.job.recipe.is_open)
    return Translation(
        code,
        None if signature_outcome.failed else signatures.decode(errors="replace"),
        tidy_log(unit, signature_outcome.log.replace(LOG_FOLLOWS, "")),
        frozenset(read),
        tidy_log(unit, log),
        unit.search(map(str, include_folders(unit.job.compiler.root))),
        await _preprocess(unit) if may_be_reused else "",
        {},
    )


async def fingerprint(unit: Unit) -> str:
    """Run only the preprocessor, and return the `fingerprint` of a translation."""
    _write_headers(unit)
    return await _preprocess(unit)


async def _preprocess(unit: Unit) -> str:
    """Return a hash of the preprocessed text and its log, or "" if there is no text.

    NVRTC has no option to only preprocess, but its front end does. NVRTC then gets no
    code and reports a failure, which is ignored.
    """
    result = unit.scratch / "preprocessed.ii"
    flags = ["-Xcudafe=-E", f"-Xcudafe=--output={for_compiler(result.as_posix())}"]
    outcome = await _run(unit, "preprocessed", "", unit.questions(), flags)
    text = result.read_bytes() if result.exists() else b""
    # This name comes after the source, so without it the text is incomplete.
    if f"cudagen_{unit.seed}".encode() not in text:
        return ""
    # Some headers lie in the scratch folder, whose name differs from run to run.
    text = _FILE_OF_MARKER.sub(rb"\1", text)
    return digest(text + bytes_of(tidy_log(unit, outcome.log)))


def _write_headers(unit: Unit) -> None:
    _write_standard_headers(unit.scratch / "include")
    (unit.scratch / "headers.json").write_text(json.dumps(_from_memory(unit)))


def _from_code_page(text: str) -> str:
    """Reinterpret a path's bytes in the code page, as NVRTC does on Windows."""
    return bytes_of(text).decode(CODE_PAGE, "surrogateescape")


def _to_code_page(path: str) -> str:
    """Return text whose bytes spell `path` in the compiler's code page."""
    return text_of(path.encode(CODE_PAGE, "surrogateescape"))


def _from_memory(unit: Unit) -> dict[str, str]:
    """Return in-memory headers, by name, for files that NVRTC would mishandle."""
    headers = {}
    for name, label in unit.included():
        data, path = unit.job.labels.path(label).read_bytes(), unit.path_of(label)
        # NVRTC refuses a BOM, and takes a lone CR for a space.
        misreads = data.startswith(codecs.BOM_UTF8) or ends_lines_in_cr(data)
        # On Windows it opens a non-ASCII name, but lists it with `?` for some letters.
        if misreads or (IS_WINDOWS and path.isascii() and not name.isascii()):
            # NVRTC may read the name as UTF-8 or in the code page, so offer both.
            # Forward to the path, so that the file's includes start from its folder.
            headers[name] = headers[_from_code_page(name)] = (
                f'#include "{_to_code_page(path)}"\n'
            )
        if misreads:
            headers[path] = text_of(normalised(data))
    return headers


async def _compile(
    unit: Unit, name: str, before: str, after: str, flags: list[str]
) -> tuple[Outcome, bytes]:
    """Compile the unit's source, with the text `before` and `after` around it."""
    if skipped := unit.skipped(flags):
        return skipped, b""
    outcome = await _run(unit, name, before, after, flags)
    if outcome.failed:
        return outcome, b""
    code = (unit.scratch / name).read_bytes()
    if "-dlto" not in flags:
        code = relabel_strings(calls_from_zero(code), unit.job.labels)
        code = relabel_file_directives(code, unit.job.labels)
    return outcome, code


async def _run(
    unit: Unit, name: str, before: str, after: str, flags: list[str]
) -> Outcome:
    """Run NVRTC, which writes any code to the file `name` in the scratch folder."""
    job, source, result = unit.job, unit.scratch / f"{name}.cu", unit.scratch / name
    if unit.relocatable:
        before += "#include <cuda_device_runtime_api.h>\n"
    text = (
        f"{before}"
        f'#include "{_to_code_page(unit.path_of(unit.source))}"\n'
        f'#line 1 "{OWN_FILES}unit.cu"\n'
        # NVRTC names private symbols after the first global one, so define one.
        f"__device__ char cudagen_{unit.seed} = 0;\n{after}"
    )
    source.write_bytes(bytes_of(text))
    folders = *include_folders(job.compiler.root), unit.scratch / "include"
    if not any(flag.endswith(_ALL_DEVICE) for flag in unit.flags()):
        folders = folders[-1] / _OVERRIDES, *folders
    return await unit.run(
        [
            *(source, result),
            f"-arch=compute_{unit.target}",
            *(["-rdc=true"] if unit.relocatable else []),
            f"--headers={unit.scratch / 'headers.json'}",
            *(f"-D{head}={value}" for head, value in unit.defines()),
            *unit.flags(),
            *unit.include_flags(),
            *(f"-I{for_compiler(folder.as_posix())}" for folder in folders),
            *flags,
            *(["-Xcudafe=--unicode_source_kind=UTF-8"] if IS_WINDOWS else []),
            f"-Xcudafe=--orig_src_path_name={unit.seed}",
            *(f"--instantiate={instance}" for _, instance in unit.instances()),
        ],
        job.labels.root,
        [*worker_command("nvrtc_worker.py"), str(job.compiler.program)],
    )


def _standard_headers() -> dict[str, str]:
    """Return the text of each standard header, by its name."""
    headers = {
        name: f"#include <cuda/std/{name}>\n{_INTO_STD}" for name in _CPP_HEADERS
    }
    for name, globals_ in _C_HEADERS.items():
        usings = "".join(f"using ::cuda::std::{each};\n" for each in globals_)
        opened = "namespace cuda { namespace std {} }\n"
        text = f"#include <cuda/std/c{name}>\n{opened}{usings}{_INTO_STD}"
        headers[f"{name}.h"] = headers[f"c{name}"] = text
    for name in _BUILT_IN:
        headers[f"{name}.h"] = headers[f"c{name}"] = "#include <stddef.h>\n"
    headers["math.h"] = _MATH_H
    headers["cmath"] = f"{_FROM_LIBCUDACXX}{_MATH_H}{_INTO_STD}"
    headers["float.h"] = headers["cfloat"] = _FLOAT_H
    headers["stdbool.h"] = ""
    return headers


def _write_standard_headers(folder: Path) -> None:
    (folder / _OVERRIDES).mkdir(parents=True)
    (folder / _OVERRIDES / "cuda.h").write_text(_CUDA_H)
    for name, text in _standard_headers().items():
        # libcu++ defines some of these macros too.
        guarded = re.sub(r"(?m)^#define (\w+) .*", r"#ifndef \1\n\g<0>\n#endif", text)
        (folder / name).write_text(f"#pragma once\n{guarded}")
