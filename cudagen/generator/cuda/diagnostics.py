"""Turns a compiler's log into the errors and advice that the user sees.

`failure` is the entry point. It tidies the log, names the template instances that are
at fault, and adds a hint for each cause that it recognises.
"""

import os
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from ..project.labels import TORCH
from ..project.sources import is_header
from ..report import SOURCE_ROOT, BuildError, UsageError, shown
from ..system.files import IS_WINDOWS
from .installations import installations, mismatch, package_with
from .ptx import ROOTED
from .syntax import demangle, example_instances, kernel_name, unqualified
from .toolkit import Toolkit, include_folders
from .unit import OWN_FILES, Unit

# Lines that say nothing of the user's code.
_NOISE = re.compile(
    r"^(?:(?:In file included| +) from .*(?:unit\.cu:\d+|<command-line>)[:,]"
    r'|\d+ (?:catastrophic )?errors? detected in the compilation of ".*'
    r"|unit\.cup?"  # On Windows, nvcc says what it compiles.
    r"|nvrtc: warning: Architectures prior to .*"
    r"|Remark: The warnings can be suppressed.*|[Cc]ompilation terminated\.)$",
    re.MULTILINE,
)
# The start of a line that names a source by a relative path.
_LOCATION = re.compile(
    r"^(?=[^\s/<{].*?(?:\(\d+\): |:\d+:\d+: ))(?!In file |ptxas|\w:/)", re.MULTILINE
)
_FILE_OF_LINE = r"(?m)^(?!ptxas)\S.*?(?=\(\d+\) ?: )"
_UNRESOLVED = r"(?:Unresolved extern \w+|Undefined reference to) '([^']+)'"
_WRONG_FLAG = (
    r"(?:nvcc|ptxas) fatal +: (?:Unknown option|Value |Unsupported|A single input)"
    r"|Command-line error|nvrtc: error: (?:unrecognized|invalid)"
)
_WRONG_HOST = (
    "unsupported (?:GNU|clang|Microsoft Visual Studio) version|cannot execute .cc1plus"
    "|cannot find a supported version of Microsoft|Host compiler targets unsupported"
)
_DEVICE_RUNTIME = (
    r"requires separate compilation mode|required runtime APIs are not declared"
    r"|Unresolved extern function '(?:__)?cuda[A-Z]"
)
_NEWER_PTX = r"requires PTX ISA|PTX \.version \S+ does not support"
_UNKNOWN_PTX = "Parsing error|any known instruction|Unknown modifier"
_MISSING_HEADER = (
    r'(?:cannot|could not) open source file "(.+?)"'
    r"|fatal error: (.+): No such file or directory"
    r"|C1083: Cannot open include file: '(.+?)'"
)
_TORCH_HEADER = r"(?:torch|ATen|c10|THC|pybind11)/|Python\.h"
_UNDECLARED = (
    r"is undefined|is not a t\w+|has no member|must be a class or namespace|#error"
)
# An error in an item of `instantiate`, as nvcc and NVRTC locate it.
_WRONG_INSTANCE = r"(?:<instantiate>|__nv_name_map)\(\d+\): error"
# NVRTC reports such an error twice, and quotes a pragma of its own.
_IN_NAME_MAP = (
    r"(?m)^\S*__nv_name_map\(\d+\)(?:: error: Error in parsing name.*|(.*))(?:\n .*)*"
)
# A diagnostic's first line, after its location.
_MESSAGE = r"(?:\): |\d: |; )((?:\w+ )?(?:error|warning)\b.*)"

_MOST_NAMED = 10

_ERROR = re.compile(r"(.+?)\((\d+)\): (?:catastrophic )?error")
_INSTANTIATION = re.compile(r'instantiation of "[^<\n]*?([\w:]+)<.*\[with (.*)\]"')
_PARAMETER = re.compile(r"(?:^|(?<=, ))(?:\w+|<unnamed>)=")
# The line that nvcc or NVRTC quotes when an item of `instantiate` is itself wrong.
_ITEM = re.compile(r"cudagen_instance_\d+ = \(void\*\)&(.*);|nv_mangled_name (.*)")
_ASSEMBLER_ERROR = re.compile(r"^ptxas (?:\S+ line (\d+); )?(?:error|fatal).*", re.M)


class NeedsDeviceRuntimeError(BuildError):
    """A kernel launches a kernel, so the module must be linked."""


class NeedsNewerDriverError(BuildError):
    """The code needs a newer driver than `min-driver`, whatever the target."""


def failure(unit: Unit, log: str, notes: Sequence[str] = ()) -> Exception:
    """Return the exception for a failed compile, link or assembly.

    It is a `UsageError` if the flags or the host compiler are at fault, and otherwise a
    `BuildError`. `notes` are extra lines for the latter.
    """
    if re.search(_WRONG_FLAG, log):
        return UsageError(
            f"the compiler refused its flags for {unit.source}; see `flags` and "
            f"`std`:\n{log}"
        )
    if re.search(_WRONG_HOST, log):
        return UsageError(
            "nvcc cannot use this host compiler. "
            f"{unit.job.compiler.host_compiler.cure}:\n{log}"
        )
    hints = list(_hints(unit, log))
    kind = NeedsDeviceRuntimeError if re.search(_DEVICE_RUNTIME, log) else BuildError
    if unit.job.recipe.settings.min_driver and re.search(_NEWER_PTX, log):
        hints.append("this needs a newer driver than `min-driver`; raise that setting")
        kind = NeedsNewerDriverError
    where, log = f"{SOURCE_ROOT}{unit.source}", tidy_log(unit, log)
    listed, settings_file = unit.own.instantiate, unit.job.recipe.settings_file
    lines = [
        f"{where}: error: it does not build for target {unit.target}",
        _without_repeats(_without_name_map(log)),
        *_blame_in_diagnostics(diagnostics_in(log), listed, where, settings_file),
        *notes,
    ]
    return kind("\n".join([*lines, *(f"{where}: note: {hint}" for hint in hints)]))


def tidy_log(unit: Unit, log: str) -> str:
    """Remove a log's noise, and replace its paths with labels for the cache."""
    log = re.sub(r"\n{2,}", "\n", _NOISE.sub("", log)).strip("\n")
    if IS_WINDOWS:
        log = re.sub(_FILE_OF_LINE, lambda file: _respelled(unit, file[0]), log)
    log = log.replace(f"{unit.scratch.as_posix()}/", OWN_FILES)
    log = log.replace(f"{ROOTED}{{", "{").replace(ROOTED, SOURCE_ROOT)
    log = _LOCATION.sub(SOURCE_ROOT, log)
    for prefix, marker in unit.job.labels.prefixes():
        log = log.replace(prefix, marker or SOURCE_ROOT)
    return log.encode(errors="surrogateescape").decode(errors="backslashreplace")


def _respelled(unit: Unit, file: str) -> str:
    file = file.replace(os.sep, "/")
    if file.startswith(unit.scratch.as_posix()):
        return file
    return unit.job.labels.label(file.rpartition(ROOTED)[2])


def unresolved(log: str) -> list[str]:
    """Return the C++ names that a log reports as undefined."""
    return sorted(set(map(demangle, re.findall(_UNRESOLVED, log))))


def diagnostics_in(log: str) -> list[str]:
    """Split a log into diagnostics, each with the lines indented below it."""
    return re.split(r"\n(?=\S)", log)


def _without_repeats(log: str) -> str:
    """Keep only the first occurrence of each message, with a count of its repeats."""
    first: dict[object, str] = {}
    counts: Counter[object] = Counter()
    for index, diagnostic in enumerate(diagnostics_in(log)):
        message = re.search(_MESSAGE, diagnostic.partition("\n")[0])
        key = message[1] if message else index
        first.setdefault(key, diagnostic)
        counts[key] += 1
    for key, count in counts.items():
        if count > 1:
            headline, newline, rest = first[key].partition("\n")
            first[key] = f"{headline} ({count} times){newline}{rest}"
    return "\n".join(first.values())


def _without_name_map(log: str) -> str:
    log = re.sub(_IN_NAME_MAP, lambda it: f"<instantiate>{it[1]}" if it[1] else "", log)
    return "\n".join(filter(None, log.split("\n")))


def _where_to_find(header: str, toolkit: Toolkit) -> Iterator[str]:
    """Yield advice on getting a missing header."""
    cures = [package_with(header, toolkit.root, toolkit.version)]
    for _, home, _ in (*installations("nvcc", None), *installations("nvrtc", None)):
        has_it = any((folder / header).is_file() for folder in include_folders(home))
        if has_it and home.resolve() != toolkit.root:
            cures.append(
                f"the toolkit in {home} has {header}; choose that with --cuda-home"
            )
            break
    own = "add the header's folder with -I or the `include` setting"
    yield from filter(None, [*cures, f"or {own}" if any(cures) else own])


def _how_to_instantiate(unit: Unit) -> str:
    examples: dict[str, str] = {}
    for _, label in unit.included():
        text = unit.job.labels.path(label).read_text("utf-8", "replace")
        examples |= example_instances(text)
    asked = {unqualified(each).partition("<")[0] for each in unit.own.instantiate}
    meant = [examples[name] for name in examples if name in asked] or examples.values()
    or_call = ", or a call of .of," if unit.job.recipe.is_open else ""
    example = f", as in {' or '.join(meant)}" if meant else ""
    return (
        f"an item of the setting `instantiate`{or_call} names no instance. Give the "
        f"namespace and every template argument{example}"
    )


def _hints(unit: Unit, log: str) -> Iterator[str]:
    """Yield advice for each cause of failure that the log shows."""
    toolkit = unit.job.compiler
    if missing := re.search(_MISSING_HEADER, log):
        header = missing[1] or missing[2] or missing[3]
        if not unit.job.torch and re.match(_TORCH_HEADER, header):
            yield (
                f'{header} comes with torch. Set include = ["{TORCH}"] under '
                f"[tool.cudagen], or pass -I '{TORCH}'"
            )
        elif unit.job.torch and header == "Python.h":
            yield "torch needs Python's headers; install them, as python3-dev does"
        else:
            yield from _where_to_find(header, toolkit)
            if toolkit.compiler == "nvrtc" and header.isidentifier():
                yield "NVRTC has few of the standard library's headers; nvcc has all"
    elif is_header(unit.source) and re.search(_UNDECLARED, log):
        yield (
            "a header must compile alone. If it relies on one that comes before it, "
            f'set flags = ["-include", "other.h"] under '
            f'[tool.cudagen.files."{unit.source}"]; `define` gives it macros'
        )
    if "\xa0" in log and re.search("unrecognized token|extended character|stray", log):
        yield "the code has no-break spaces (U+00A0); replace them with plain spaces"
    elif "unrecognized token" in log and "^" not in log:  # NVRTC 12.0 quotes no line.
        yield "look for no-break spaces (U+00A0) or typographic quotes in that line"
    if "not allowed in JIT mode" in log:
        is_tried = "-default-device" in unit.own.flags
        other = "" if is_tried else ", or add -default-device to `flags`"
        yield f"NVRTC compiles no host code; use nvcc{other}"
    if re.search(_WRONG_INSTANCE, log):
        yield _how_to_instantiate(unit)
    if names := unresolved(log):
        cure = (
            "Define it, or #include the file that does"
            if unit.job.recipe.is_open
            else (
                "To link several files, list them as `sources` under "
                "[tool.cudagen.modules.NAME]"
            )
        )
        yield f"no source of this module defines {', '.join(names)}. {cure}"
    linker_is_suspect = unit.relocatable and re.search(_UNKNOWN_PTX, log)
    if advice := mismatch(toolkit.root, linker_may_lead=not linker_is_suspect):
        yield advice


def _blame_in_diagnostics(
    diagnostics: Sequence[str],
    listed: Sequence[str],
    source: str,
    settings_file: Path | None,
) -> list[str]:
    """Return a note for each of the `listed` instances that has an error."""
    families = {unqualified(each).partition("<")[0] for each in listed}
    places: dict[str, str] = {}
    for diagnostic in diagnostics:
        if not (error := _ERROR.match(diagnostic)):
            continue
        if item := _ITEM.search(diagnostic):
            name = (item[1] or item[2]).strip()
            places.setdefault(name, _listed_at(name, settings_file) or source)
        for family, arguments in _INSTANTIATION.findall(diagnostic)[-1:]:
            if unqualified(family) in families:
                name = f"{family}<{_PARAMETER.sub('', arguments)}>"
                places.setdefault(name, f"{error[1]}:{error[2]}")
    return _notes(places)


def blame_in_assembler_log(
    log: str, ptx: str, signatures: str, source: str
) -> list[str]:
    """Return a note for each template instance that ptxas rejected.

    `signatures` is PTX with line information, which locates each kernel in its source.
    """
    places: dict[str, str] = {}
    lines = ptx.split("\n")
    for error in _ASSEMBLER_ERROR.finditer(log):
        for symbol in _symbols(error, lines):
            if "<" in (name := kernel_name(symbol)) and name not in places:
                places[name] = _defined_at(symbol, signatures) or source
    return _notes(places)


def _symbols(error: re.Match[str], lines: list[str]) -> Iterator[str]:
    """Yield the symbols that a ptxas error names, and its line's kernel."""
    yield from re.findall(r"'(_Z\w+)'", error[0])
    for index in reversed(range(min(int(error[1] or 0), len(lines)))):
        if function := re.match(r"(?:\.\w+ )?\.(?:entry (\w+)|func)", lines[index]):
            yield from filter(None, [function[1]])
            return


def _defined_at(symbol: str, signatures: str) -> str | None:
    body = signatures.partition(f".entry {symbol}(")[2]
    at = re.search(r"\.loc\s+(\d+) (\d+)", body)
    file = at and re.search(rf'\.file\s+{at[1]} "(.*)"', signatures)
    if not (at and file):
        return None
    root = "" if file[1].startswith("{") else SOURCE_ROOT
    return f"{root}{file[1]}:{at[2]}"


def _listed_at(name: str, path: Path | None) -> str | None:
    """Return the line of the settings that lists an instance, alone or in a table."""
    lines = path.read_text(encoding="utf-8-sig").split("\n") if path else []
    table = rf"""name\s*=\s*["']{re.escape(name.partition("<")[0])}<"""
    for pattern in f"""["']{re.escape(name)}["']""", table:
        for number, line in enumerate(lines, 1):
            if path and re.search(pattern, line):
                return f"{shown(path)}:{number}"
    return None


def _notes(places: dict[str, str]) -> list[str]:
    notes = [
        f"{place}: note: the instance {name} does not build"
        for name, place in places.items()
    ]
    if (more := len(notes) - _MOST_NAMED) > 0:
        notes[_MOST_NAMED - 1 :] = [f"{notes[_MOST_NAMED - 1]}, nor do {more} more"]
    return notes
