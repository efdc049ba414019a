#!python
"""Stands in for cl.exe, so that the real nvcc and its later stages can run.

It knows only quoted #include lines and macros without parameters, and writes
line markers as Microsoft's documentation of /E shows them. It reads no CUDA header.
"""

import json
import os
import re
import sys
from pathlib import Path

PROBED = "CPLUSPLUS 201402L", "X86_64__", "MSC_VER 1944", "MSVC_LANG 201402L"
MACROS = {
    name: f"__declspec({name})"
    for name in ("__global__", "__device__", "__grid_constant__")
}


def preprocess(path, folders):
    # Some releases spell every path in lower case.
    name = json.dumps(os.path.abspath(path).lower(), ensure_ascii=False)  # noqa: PTH100
    yield f"#line 1 {name}"
    for number, line in enumerate(path.read_text("utf-8-sig").splitlines(), 1):
        if included := re.match('#include "(.*)"', line):
            options = (folder / included[1] for folder in (path.parent, *folders))
            if not (found := next(filter(Path.is_file, options), None)):
                sys.exit(
                    f"{path}({number}): fatal error C1083: Cannot open include file: "
                    f"'{included[1]}': No such file or directory"
                )
            yield from preprocess(found, folders)
            yield f"#line {number + 1} {name}"
        elif defined := re.match(r"#define (\w+) (.*)", line):
            MACROS[defined[1]] = defined[2]
            yield ""
        else:
            known = MACROS | {"__FILE__": name}
            line = re.sub(r"\w+", lambda word, k=known: k.get(word[0], word[0]), line)
            yield line.partition("//")[0]


def main(*words):
    if not words:
        sys.exit("Microsoft (R) C/C++ Optimizing Compiler Version 19.44.35207 for x64")
    if not words[-1].startswith("@"):
        return print(*(f"__NV_{each} " for each in PROBED), sep="\n")
    text = Path(words[-1][1:]).read_text("mbcs")
    given = [w.replace('"', "") for w in re.findall(r'(?:"[^"]*"|\S)+', text)]
    with Path(os.environ["FAKE_CL_LOG"]).open("a") as log:
        print(json.dumps([[*words[:-1], *given], os.environ["INCLUDE"]]), file=log)
    folders = [Path(word[2:]) for word in given if word.startswith("-I")]
    sys.stdout.reconfigure(encoding="utf-8")
    for path in given[given.index("-FI") + 1], given[-1]:
        print(*preprocess(Path(path), folders), sep="\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
