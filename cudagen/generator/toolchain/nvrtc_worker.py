"""Gives NVRTC a command line: LIBRARY SOURCE OUTPUT, then options and instances.

With only LIBRARY, it describes that. In a process of its own, NVRTC can be that of
any toolkit, can be killed, and can print its headers to a stderr that we read.
"""

import ctypes
import os
import sys
from pathlib import Path


def load(library: Path) -> ctypes.CDLL:
    # NVRTC opens this by its bare name, which finds only what is already loaded.
    for builtins in sorted(library.parent.glob("libnvrtc-builtins.so.*"))[:1]:
        ctypes.CDLL(str(builtins))
    return ctypes.CDLL(str(library))


def describe(nvrtc: ctypes.CDLL) -> int:
    major, minor, count = ctypes.c_int(), ctypes.c_int(), ctypes.c_int()
    nvrtc.nvrtcVersion(ctypes.byref(major), ctypes.byref(minor))
    nvrtc.nvrtcGetNumSupportedArchs(ctypes.byref(count))
    numbers = (ctypes.c_int * count.value)()
    nvrtc.nvrtcGetSupportedArchs(numbers)
    print(f"release {major.value}.{minor.value}", *(f"compute_{n}" for n in numbers))
    return 0


def compile_(nvrtc: ctypes.CDLL, source: str, output: str, *arguments: str) -> int:
    program = ctypes.c_void_p()

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        nvrtc[f"nvrtcGet{what}Size"](program, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value)
        nvrtc[f"nvrtcGet{what}"](program, data)
        return data.raw

    text = Path(source).read_bytes()
    nvrtc.nvrtcCreateProgram(
        ctypes.byref(program), text, b"cudagen_unit.cu", 0, None, None
    )
    options = []
    for word in map(os.fsencode, arguments):
        if word.startswith(b"--instantiate="):
            nvrtc.nvrtcAddNameExpression(program, word.partition(b"=")[2])
        else:
            options.append(word)
    vector = (ctypes.c_char_p * len(options))(*options)
    status = nvrtc.nvrtcCompileProgram(program, len(options), vector)
    sys.stdout.buffer.write(b"\n" + fetch("ProgramLog").rstrip(b"\0"))
    if not status:
        code = fetch("LTOIR") if b"-dlto" in options else fetch("PTX").rstrip(b"\0")
        Path(output).write_bytes(code)
    return int(status)


if __name__ == "__main__":
    library, *rest = sys.argv[1:]
    nvrtc = load(Path(library))
    sys.exit(compile_(nvrtc, *rest) if rest else describe(nvrtc))
