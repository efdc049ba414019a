"""A script that runs nvJitLink: `nvjitlink_worker.py LIBRARY OUTPUT ARGUMENT...`.

Each argument is an option or an input file. The linker gets its own process so that it
can come from any toolkit, and can be killed.
"""

import ctypes
import os
import sys
from pathlib import Path

_INPUT_TYPES = {".ptx": 2, ".ltoir": 3, ".fatbin": 4, ".o": 5, ".a": 6, ".lib": 6}


def main(library: str, output: str, *arguments: str) -> int:
    """Link the inputs into `output`, print the logs, and return the status."""
    linker = ctypes.CDLL(library)
    options = [os.fsencode(word) for word in arguments if word.startswith("-")]
    handle = ctypes.c_void_p()

    def call(name: str, *args: object) -> int:
        # Releases before 12.3 export only versioned names.
        function = getattr(linker, f"nvJitLink{name}", None)
        return int((function or linker[f"__nvJitLink{name}_12_0"])(*args))

    def fetch(what: str) -> bytes:
        size = ctypes.c_size_t()
        call(f"Get{what}Size", handle, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value)
        call(f"Get{what}", handle, data)
        return data.raw

    vector = (ctypes.c_char_p * len(options))(*options)
    status = call("Create", ctypes.byref(handle), len(options), vector)
    for path in (Path(word) for word in arguments if not word.startswith("-")):
        kind = _INPUT_TYPES[path.suffix]
        # Pass the content, since on Windows the library may fail to open the path.
        data, name = path.read_bytes(), path.name.encode()
        size = ctypes.c_size_t(len(data))
        status = status or call("AddData", handle, kind, data, size, name)
    status = status or call("Complete", handle)
    for log in "ErrorLog", "InfoLog":
        sys.stdout.buffer.write(fetch(log).rstrip(b"\0"))
    if not status:
        Path(output).write_bytes(
            fetch("LinkedPtx" if b"-ptx" in options else "LinkedCubin")
        )
    return status


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
