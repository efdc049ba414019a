"""Turns C++ names and file names into valid, distinct Python identifiers."""

import keyword
import unicodedata
from collections.abc import Collection, Iterable


def identifier(text: str, reserved: Collection[str] = ()) -> str:
    """Return the Python identifier that is closest to `text`.

    An invalid character becomes `_`. Keywords, dunders and `reserved` names gain a
    trailing `_`.
    """
    # Python normalises identifiers, so a module's file name must be normalised too.
    text = unicodedata.normalize("NFKC", text)
    name = "".join(char if f"a{char}".isidentifier() else "_" for char in text)
    if not name[:1].isidentifier():
        name = f"_{name}"
    special = len(name) > 4 and name.startswith("__") and name.endswith("__")
    return (
        f"{name}_" if keyword.iskeyword(name) or special or name in reserved else name
    )


def ascii_name(name: str) -> str:
    """Escape non-ASCII letters as nvcc does in symbols and DWARF: `_u03b1`."""

    def escape(point: int) -> str:
        return f"_u{point:04x}" if point <= 0xFFFF else f"_U{point:08x}"

    return "".join(char if char.isascii() else escape(ord(char)) for char in name)


def unused(name: str, taken: Collection[str]) -> str:
    """Return `name`, which cudagen chose, with `_` added until it is not `taken`."""
    while name in taken:
        name += "_"
    return name


def distinct(
    texts: Iterable[str], reserved: Collection[str] = (), taken: Iterable[str] = ()
) -> list[str]:
    """Return a distinct identifier for each text, numbering duplicates from `_2`.

    A text that is already a valid identifier has first claim to it, so `in_` keeps its
    name and `in` becomes `in__2`. No result is among `taken`.
    """
    pairs = [(text, identifier(text, reserved)) for text in texts]
    used, names = set(taken), {}
    for index in sorted(range(len(pairs)), key=lambda i: pairs[i][0] != pairs[i][1]):
        if pairs[index][1] not in used:
            names[index] = pairs[index][1]
            used.add(names[index])
    for index, (_, stem) in enumerate(pairs):
        serial = 2
        while index not in names:
            if f"{stem}_{serial}" not in used:
                names[index] = f"{stem}_{serial}"
                used.add(names[index])
            serial += 1
    return [names[index] for index in range(len(pairs))]
