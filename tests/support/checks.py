import io
import subprocess
import sys

import black
import pytest
from elftools.elf.elffile import ELFFile

from cudagen.runtime.modules.module import registry

_ENTRY = 0x10  # in a symbol's `st_other`


def assert_formatted(tree):
    """As black and the usual white-space fixers would leave it."""
    for path, data in tree.snapshot().items():
        text = data.decode()
        assert text == text.rstrip("\n") + "\n", path
        assert all(line == line.rstrip() for line in text.split("\n")), path
        if path.endswith(".py"):
            assert black.format_str(text, mode=black.Mode()) == text, path


def assert_rejects_only(tree, checker, right, wrong):
    """mypy or pyright passes the output and `right`, and no line of `wrong`."""
    pytest.importorskip(checker)
    (tree.root / "use.py").write_text(right + "\n".join(wrong))
    (tree.root / "cudagen").symlink_to(sys.modules["cudagen"].__path__[0])
    flags = {
        "mypy": ["--strict", "--follow-imports=silent"],
        "pyright": ["--pythonpath", sys.executable],
    }[checker]
    command = [sys.executable, "-m", checker, *flags, "use.py", "generated"]
    text = subprocess.run(command, cwd=tree.root, capture_output=True, text=True).stdout
    errors = [line.split(":")[:2] for line in text.splitlines() if "error:" in line]
    first = right.count("\n") + 1
    assert {(path.rpartition("/")[2], int(line)) for path, line in errors} == {
        ("use.py", first + index) for index in range(len(wrong))
    }, text


def images_of(module):
    return registry[module.__name__].build().images


def cubin_kernels(module):
    """The kernels in the symbol table of a module's first cubin."""
    cubin = next(image for image in images_of(module) if image.kind == "cubin").data()
    table = ELFFile(io.BytesIO(cubin)).get_section_by_name(".symtab")
    raw = table.data()
    return sorted(
        symbol.name
        for index, symbol in enumerate(table.iter_symbols())
        if symbol["st_info"]["type"] == "STT_FUNC" and raw[24 * index + 5] & _ENTRY
    )
