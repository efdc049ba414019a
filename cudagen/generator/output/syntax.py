"""The import statements and literals of generated code, safe for any user's text."""

import base64
import lzma
import math
import re
from collections.abc import Iterable
from urllib.parse import quote

from ..model.identifiers import unused
from ..model.module import Constant

# Where generated code imports each name from. A module with a leading dot is in the
# runtime. A name that is not listed here comes from the runtime's `hints`.
_NAMES_BY_MODULE = {
    "__future__": ["annotations"],
    "builtins": [
        "NotImplementedError",
        "bool",
        "bytes",
        "complex",
        "globals",
        "object",
        "str",
        "tuple",
    ],
    "enum": ["IntEnum"],
    "typing": ["Any", "Final", "TYPE_CHECKING", "overload"],
    ".declare": ["cubin", "declare_folder", "declare_module", "declare_package", "ptx"],
    ".structs": ["Struct"],
    ".wgpu.declarations": ["declare_shader"],
}
_MODULE_OF = {name: home for home, names in _NAMES_BY_MODULE.items() for name in names}

_BLOB_WIDTH = 88
_LARGEST_DICTIONARY = 1 << 22


class Imports:
    """Collects the names that a generated file imports, and avoids the user's names.

    Call an instance with a name to get the spelling to use. If the source has a kernel
    called `Int`, then `imports("Int")` returns `Int_`, and `statements` imports it
    under that alias.

    Args:
        users: The names that the user's code takes.
        runtime: The subpackage that holds a standalone runtime, if there is one.
        depth: How many folders below the package's top the file lies.
    """

    def __init__(self, users: Iterable[str], runtime: str | None, depth: int) -> None:
        self._taken = set(users)
        self._runtime = "." * (depth + 1) + runtime if runtime else "cudagen.runtime"
        self._aliases: dict[str, str] = {}

    def local(self, name: str) -> str:
        """Reserve and return a free name for one of the file's own variables."""
        name = unused(name, self._taken)
        self._taken.add(name)
        return name

    def __call__(self, name: str) -> str:
        """Import a name, and return the alias under which it can be used."""
        if name not in self._aliases:
            self._aliases[name] = self.local(name)
        return self._aliases[name]

    def statements(self) -> str:
        """Return the import statements for all names used so far."""
        hinted = any(name not in _MODULE_OF for name in self._aliases)
        checking = self("TYPE_CHECKING") if hinted else ""
        blocks = [
            self._from("__future__"),
            self._from("builtins") + self._from("enum") + self._from("typing"),
            "".join(map(self._from, (".declare", ".structs", ".wgpu.declarations"))),
            f"if {checking}:\n    {self._from('.hints')}" if hinted else "",
        ]
        return "\n".join(filter(None, blocks)).rstrip()

    def _from(self, home: str) -> str:
        names = [
            name if alias == name else f"{name} as {alias}"
            for name, alias in sorted(self._aliases.items())
            if _MODULE_OF.get(name, ".hints") == home
            and (alias != name or home != "builtins")
        ]
        module = self._runtime + home if home.startswith(".") else home
        return f"from {module} import {', '.join(names)}\n" if names else ""


def _escaped(text: str) -> str:
    """Escape text for triple quotes, leaving nothing for a formatter to change."""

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
    """Return a triple-quoted literal whose value is exactly `text`."""
    return f'"""\\\n{_escaped(text)}"""'


def docstring(text: str) -> str:
    """Return a docstring literal for a body that is indented once."""
    lines = [line.rstrip() for line in _escaped(text.strip()).split("\n")]
    body = "\n".join(f"    {line}" if line else "" for line in lines).lstrip()
    opening = " " if body.startswith('"') else ""
    return (
        f'"""{opening}{body}\n    """' if len(lines) > 1 else f'"""{opening}{body}"""'
    )


def blob(data: bytes) -> str:
    """Return a literal that holds `data`, compressed and in base64.

    It uses LZMA, because zlib's output differs between builds of Python.
    """
    filters = [
        {
            "id": lzma.FILTER_LZMA2,
            "preset": 6,
            "dict_size": min(max(len(data), 4096), _LARGEST_DICTIONARY),
        }
    ]
    packed = lzma.compress(data, check=lzma.CHECK_CRC32, filters=filters)
    text = base64.b64encode(packed).decode()
    lines = (
        text[start : start + _BLOB_WIDTH] for start in range(0, len(text), _BLOB_WIDTH)
    )
    return multiline("\n".join([*lines, ""]))


def constant(value: Constant) -> str:
    """Return the literal of a constant."""
    if isinstance(value, float) and not math.isfinite(value):
        # Avoid `float("inf")`, since the module may define its own `float`.
        return {"inf": "1e999", "-inf": "-1e999", "nan": "1e999 * 0"}[repr(value)]
    return repr(value)


def comment(text: str) -> str:
    """Escape text for a comment on line 1, where even `coding:` has a meaning."""
    return "".join(
        char if char.isalnum() else quote(char, " /,()[]+'", errors="surrogateescape")
        for char in text
    )
