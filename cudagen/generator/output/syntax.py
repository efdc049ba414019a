"""The names that generated code needs for itself, which give way to the user's."""

import base64
import lzma
import math
import re
from collections.abc import Iterable
from urllib.parse import quote

from ..model.module import Constant
from ..model.naming import unused

_HOMES = {
    "__future__": ["annotations"],
    "builtins": [
        *("NotImplementedError", "bytes", "complex", "globals", "object", "str"),
        "tuple",
    ],
    "enum": ["IntEnum"],
    "typing": ["Any", "Final", "TYPE_CHECKING", "overload"],
    ".declare": ["cubin", "declare_folder", "declare_module", "declare_package", "ptx"],
    ".structs": ["Struct"],
    ".wgpu.declarations": ["declare_shader"],
}
_HOME_OF = {name: home for home, names in _HOMES.items() for name in names}


class Imports:
    def __init__(self, users: Iterable[str], runtime: str | None, depth: int) -> None:
        """`depth` is how many folders down in its package the file lies."""
        self._taken = set(users)
        self._runtime = "." * (depth + 1) + runtime if runtime else "cudagen.runtime"
        self._aliases: dict[str, str] = {}

    def local(self, name: str) -> str:
        """A name for a variable of our own."""
        name = unused(name, self._taken)
        self._taken.add(name)
        return name

    def __call__(self, name: str) -> str:
        """Import a name; any that has no other home is one of the runtime's hints."""
        if name not in self._aliases:
            self._aliases[name] = self.local(name)
        return self._aliases[name]

    def statements(self) -> str:
        hinted = any(name not in _HOME_OF for name in self._aliases)
        checking = self("TYPE_CHECKING") if hinted else ""
        blocks = [
            self._from("__future__"),
            self._from("builtins") + self._from("enum") + self._from("typing"),
            "".join(map(self._from, (".declare", ".structs", ".wgpu.declarations"))),
            f"if {checking}:\n    {self._from('.hints')}" * hinted,
        ]
        return "\n".join(filter(None, blocks)).rstrip()

    def _from(self, home: str) -> str:
        names = [
            name if alias == name else f"{name} as {alias}"
            for name, alias in sorted(self._aliases.items())
            if _HOME_OF.get(name, ".hints") == home
            and (alias != name or home != "builtins")
        ]
        module = self._runtime + home if home.startswith(".") else home
        return f"from {module} import {', '.join(names)}\n" if names else ""


# MERGED: Python literals for text and bytes that came from the user.
_LINE = 88
_DICTIONARY = 1 << 22


def _escaped(text: str) -> str:
    """Fit for triple quotes, and left alone by black and white-space fixers."""

    def escape(match: re.Match[str]) -> str:
        char = match[0]
        if char == '"':
            return '\\"'
        if char == " ":
            return "\\x20"
        return char if char.isprintable() and char != "\\" else ascii(char)[1:-1]

    pattern = r'[^ -~\n\t]|\\|"(?=""|\Z)|[ \t](?=\n)'
    return re.sub(pattern, escape, text)


def multiline(text: str) -> str:
    return f'"""\\\n{_escaped(text)}"""'


def docstring(text: str) -> str:
    """For a body that is indented once."""
    lines = [line.rstrip() for line in _escaped(text.strip()).split("\n")]
    body = "\n".join(f"    {line}" if line else "" for line in lines).lstrip()
    opening = " " * body.startswith('"')
    return (
        f'"""{opening}{body}\n    """' if len(lines) > 1 else f'"""{opening}{body}"""'
    )


def blob(data: bytes) -> str:
    """Compressed. zlib would not do: its bytes differ between builds of Python."""
    filters = [
        {
            "id": lzma.FILTER_LZMA2,
            "preset": 6,
            "dict_size": min(max(len(data), 4096), _DICTIONARY),
        }
    ]
    packed = lzma.compress(data, check=lzma.CHECK_CRC32, filters=filters)
    text = base64.b64encode(packed).decode()
    lines = (text[start : start + _LINE] for start in range(0, len(text), _LINE))
    return multiline("\n".join([*lines, ""]))


def constant(value: Constant) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        # `float` may be the name of something in the module.
        return {"inf": "1e999", "-inf": "-1e999", "nan": "1e999 * 0"}[repr(value)]
    return repr(value)


def comment(text: str) -> str:
    """On a first line, even `coding:` would mean something."""
    return "".join(
        char if char.isalnum() else quote(char, " /,()[]+'", errors="surrogateescape")
        for char in text
    )
