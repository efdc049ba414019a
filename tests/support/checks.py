import io

import black
from elftools.elf.elffile import ELFFile

_ENTRY = 0x10  # in a symbol's `st_other`


def assert_formatted(tree):
    """As black and the usual white-space fixers would leave it."""
    for path, data in tree.snapshot().items():
        text = data.decode()
        assert text == text.rstrip("\n") + "\n", path
        assert all(line == line.rstrip() for line in text.split("\n")), path
        if path.endswith(".py"):
            assert black.format_str(text, mode=black.Mode()) == text, path


def images_of(module):
    return module._module.module._code.images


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
