"""Runs the NVRTC at LIBRARY on commands of the form SOURCE OUTPUT, then options.

It takes them from its input, as `building/workers.py` says; with `LIBRARY --describe`,
it describes that. In a process of its own, NVRTC can be that of any toolkit, can be
killed, and can print its headers to a stderr that we read.
"""

import ctypes
import json
import os
import sys
import threading
from collections.abc import Callable, Iterable
from contextlib import chdir
from pathlib import Path

LOG_FOLLOWS = "<log of NVRTC>"  # Before it stands what NVRTC printed by itself.

_IDLE_SECONDS = 600

# Options of our own, beside NVRTC's.
_HEADERS = "--headers="  # a JSON file of texts by name
_INSTANCE = "--instantiate="


def _encoded(text: str) -> bytes:
    return text.encode(sys.getfilesystemencoding(), "surrogateescape")


def _option(word: str) -> bytes:
    is_narrow = sys.platform == "win32" and word.startswith("-I")
    return word.encode("mbcs") if is_narrow else _encoded(word)


def _strings(texts: Iterable[str], encode: Callable[[str], bytes] = _encoded) -> object:
    items = list(map(encode, texts))
    return (ctypes.c_char_p * len(items))(*items)


def load(library: Path) -> ctypes.CDLL:
    # NVRTC opens this by its bare name, which finds only what is already loaded.
    name = "nvrtc-builtins64_*.dll" if os.name == "nt" else "libnvrtc-builtins.so.*"
    for builtins in sorted(library.parent.glob(name))[:1]:
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(library))


def describe(nvrtc: ctypes.CDLL) -> int:
    major, minor, count = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    nvrtc.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    numbers = (ctypes.c_int * count.value)()
    nvrtc.nvrtcGetSupportedArchs(numbers)
    print(f"release {major.value}.{minor.value}", *(f"'sm_{n}'" for n in numbers))
    return 0


def compile_(nvrtc: ctypes.CDLL, source: str, output: str, *arguments: str) -> int:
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
    idle = threading.Timer(_IDLE_SECONDS, os._exit, [0])
    idle.start()
    try:
        return sys.stdin.readline()
    finally:
        idle.cancel()


def serve(nvrtc: ctypes.CDLL) -> int:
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
