"""A script that runs NVRTC: `nvrtc_worker.py LIBRARY [--describe]`.

With `--describe`, it prints the library's version and targets. Otherwise it serves
commands of the form `SOURCE OUTPUT OPTION...`, as `system/workers.py` specifies.

NVRTC gets its own process so that it can come from any toolkit, can be killed, and has
a stderr from which the list of its headers can be read. The script may import only the
standard library.
"""

import ctypes
import json
import os
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import chdir
from pathlib import Path

# Separates what NVRTC printed to stderr from the log that its API returns.
LOG_FOLLOWS = "<log of NVRTC>"

_IDLE_SECONDS = 600

# Options of our own, beside NVRTC's.
_HEADERS = "--headers="  # a JSON file of in-memory headers, by name
_INSTANCE = "--instantiate="


def _encoded(text: str) -> bytes:
    return text.encode(sys.getfilesystemencoding(), "surrogateescape")


def _option(word: str) -> bytes:
    """Encode an option. On Windows, NVRTC expects `-I` paths in the ANSI code page."""
    is_narrow = sys.platform == "win32" and word.startswith("-I")
    return word.encode("mbcs") if is_narrow else _encoded(word)


def _strings(texts: Iterable[str], encode: Callable[[str], bytes] = _encoded) -> object:
    items = list(map(encode, texts))
    return (ctypes.c_char_p * len(items))(*items)


def load(library: Path) -> ctypes.CDLL:
    """Load NVRTC and its library of builtins."""
    # NVRTC opens its builtins by a bare file name, so they must be loaded already.
    name = "nvrtc-builtins64_*.dll" if os.name == "nt" else "libnvrtc-builtins.so.*"
    for builtins in sorted(library.parent.glob(name))[:1]:
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(library))


def describe(nvrtc: ctypes.CDLL) -> int:
    """Print the version and targets, spelled as nvcc prints its own."""
    major, minor, count = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    nvrtc.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    numbers = (ctypes.c_int * count.value)()
    nvrtc.nvrtcGetSupportedArchs(numbers)
    print(f"release {major.value}.{minor.value}", *(f"'sm_{n}'" for n in numbers))
    return 0


def compile_(nvrtc: ctypes.CDLL, source: str, output: str, *arguments: str) -> int:
    """Compile one source, print the log, and return NVRTC's status."""
    program = ctypes.c_void_p()

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{what}"](program, data)
        return data.raw

    def given(option: str) -> list[str]:
        return [
            word.removeprefix(option) for word in arguments if word.startswith(option)
        ]

    headers = json.loads(Path(*given(_HEADERS)).read_text())
    text, contents = Path(source).read_bytes(), _strings(headers.values())
    nvrtc.nvrtcCreateProgram(
        ctypes.byref(program),
        text,
        b"cudagen_unit.cu",
        len(headers),
        contents,
        _strings(headers),
    )
    for instance in given(_INSTANCE):
        nvrtc.nvrtcAddNameExpression(program, _encoded(instance))
    options = [word for word in arguments if not word.startswith((_HEADERS, _INSTANCE))]
    vector = _strings(options, _option)
    status = nvrtc.nvrtcCompileProgram(program, len(options), vector)
    sys.stdout.buffer.write(LOG_FOLLOWS.encode() + fetch("ProgramLog").rstrip(b"\0"))
    if not status:
        code = fetch("LTOIR") if "-dlto" in options else fetch("PTX").rstrip(b"\0")
        Path(output).write_bytes(code)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    return int(status)


def _next_request() -> str:
    """Read a request, and exit the process if none comes for a long time."""
    idle = threading.Timer(_IDLE_SECONDS, os._exit, [0])
    idle.start()
    try:
        return sys.stdin.readline()
    finally:
        idle.cancel()


def serve(nvrtc: ctypes.CDLL) -> int:
    """Answer commands until the input closes."""
    while request := _next_request():
        arguments, folder, variables = json.loads(request)
        os.environ.update(variables)
        with chdir(folder):
            status = compile_(nvrtc, *arguments)
        sys.stdout.buffer.write(b"\0done %d\n" % status)
        sys.stdout.flush()
    return 0


if __name__ == "__main__":
    library, *rest = sys.argv[1:]
    nvrtc = load(Path(library))
    sys.exit(describe(nvrtc) if rest == ["--describe"] else serve(nvrtc))
