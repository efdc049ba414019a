"""Where a contract is written: in a comment, or in the settings."""

import re
from collections.abc import Sequence
from pathlib import Path
from textwrap import dedent

from ..model.module import Position
from .mistakes import Line
from .reading import Draft


def placed(path: Path | None, name: str, text: str) -> list[Line]:
    """The key, and each line of its text. tomllib gives no line numbers."""
    document = path.read_text(encoding="utf-8-sig") if path else ""
    key = rf"""(?<![\w-])["']?{re.escape(name)}["']?\s*=\s*["']+\n?"""
    keys = list(re.finditer(key, document))
    exact = (match for match in keys if document.startswith(text, match.end()))
    match = next(exact, keys[0] if keys else None)
    key_line = document.count("\n", 0, match.start() if match else 0) + 1
    text_line = document.count("\n", 0, match.end() if match else 0) + 1
    numbered = [(key_line, name), *enumerate(text.split("\n"), text_line)]
    file = str(path or "<contracts>")  # `compile` has no settings file.
    return [Line(Position(file, number), each) for number, each in numbered]


def documented(doc: str, draft: Draft, setting: Sequence[Line]) -> str:
    """A kernel's doc, with its contract if that is written elsewhere."""
    if setting:
        text = dedent("\n".join(line.text for line in setting)).strip()
        return f"{doc}\n\nIts contract, from the settings:\n{text}".strip()
    shown = "".join(doc.split())
    lines = draft.text.split("\n")
    missing = [line for line in lines if "".join(line.split()) not in shown]
    return "\n".join([doc, "", *missing]).strip()
