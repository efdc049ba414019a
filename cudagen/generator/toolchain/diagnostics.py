"""Turns a compiler's text into what the user is shown."""

import re

from ..errors import BuildError, UsageError
from ..produce import SOURCE_ROOT
from ..reflection.symbols import demangle
from .paths import ROOTED
from .unit import OWN_FILES, Unit

_OWN_LINES = re.compile(
    r"^(?:(?:In file included| +) from .*(?:unit\.cu:\d+|<command-line>)[:,]"
    r'|\d+ (?:catastrophic )?errors? detected in the compilation of ".*'
    r"|nvrtc: warning: Architectures prior to .*"
    r"|Remark: The warnings can be suppressed.*|[Cc]ompilation terminated\.)$",
    re.MULTILINE,
)
_LOCATION = re.compile(
    r"^(?=[^\s/<{].*?(?:\(\d+\): |:\d+:\d+: ))(?!In file |ptxas)", re.MULTILINE
)
_UNRESOLVED = re.compile(r"(?:Unresolved extern \w+|Undefined reference to) '([^']+)'")
_WRONG_FLAG = re.compile(
    r"(?:nvcc|ptxas) fatal +: (?:Unknown option|Value |Unsupported|A single input)"
    r"|Command-line error|nvrtc: error: (?:unrecognized|invalid)"
)
_WRONG_HOST = re.compile("unsupported (?:GNU|clang) version|cannot execute .cc1plus")
_DEVICE_RUNTIME = re.compile(
    r"requires separate compilation mode|required runtime APIs are not declared"
    r"|Unresolved extern function '(?:__)?cuda[A-Z]"
)
_HINTS = {
    r"requires \.target|not supported on \.target": "this needs a newer GPU; set "
    '`min-arch` or `arch` for the file under [tool.cudagen.files."GLOB"]',
    r"requires PTX ISA|PTX \.version \S+ does not support": "this needs a newer driver "
    "than `min-driver`; raise that setting",
    r"Unsupported \.version": "the toolkit's parts are of different releases; "
    "reinstall cudagen[cu13], which pins them all",
    r"cannot open source file|No such file or directory": "add the header's folder "
    "with -I or the `include` setting",
    r"null character|unrecognized token": "if the file is UTF-16, save it as UTF-8",
    r"not allowed in JIT mode": "NVRTC compiles no host code; use nvcc, or "
    "--flag=-default-device",
}


class NeedsDeviceRuntimeError(BuildError):
    """A kernel launches a kernel, so the module must be linked."""


def tidy_log(unit: Unit, log: str) -> str:
    """With labels for paths, so that another checkout can replay it."""
    log = re.sub(r"\n{2,}", "\n", _OWN_LINES.sub("", log)).strip("\n")
    log = log.replace(f"{unit.scratch.as_posix()}/", OWN_FILES)
    log = log.replace(f"{ROOTED}{{", "{").replace(ROOTED, SOURCE_ROOT)
    log = _LOCATION.sub(SOURCE_ROOT, log)
    for prefix, marker in unit.job.places.prefixes():
        log = log.replace(prefix, marker or SOURCE_ROOT)
    return log.encode(errors="surrogateescape").decode(errors="backslashreplace")


def unresolved(log: str) -> list[str]:
    return sorted(set(map(demangle, _UNRESOLVED.findall(log))))


def failure(unit: Unit, log: str) -> Exception:
    if _WRONG_FLAG.search(log):
        return UsageError(
            f"the compiler refused its flags; see `flags` and `std`:\n{log}"
        )
    if _WRONG_HOST.search(log):
        return UsageError(
            f"nvcc cannot use this host compiler. Install a g++ that it supports, and "
            f"name it with --ccbin:\n{log}"
        )
    hints = [hint for pattern, hint in _HINTS.items() if re.search(pattern, log)]
    if names := unresolved(log):
        hints.append(
            f"no source of this module defines {', '.join(names)}. To link several "
            "files, list them as `sources` under [tool.cudagen.modules.NAME]"
        )
    where = f"{SOURCE_ROOT}{unit.source}"
    lines = [
        f"{where}: error: it does not build for target {unit.target}",
        tidy_log(unit, log),
    ]
    kind = NeedsDeviceRuntimeError if _DEVICE_RUNTIME.search(log) else BuildError
    return kind("\n".join([*lines, *(f"{where}: note: {hint}" for hint in hints)]))
