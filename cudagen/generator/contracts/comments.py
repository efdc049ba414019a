"""Splits a source into its code and the lines of its comments, in any language."""

import re
from collections.abc import Iterable

from ..model.module import Position
from .mistakes import Line

_SLASHES = re.compile(r"^\s*/{2,}!?<?")
_OPENING_OR_CLOSING = re.compile(r"\A/\*+(?!/)!?<?|\A/\*|\*+/\Z")
_STARS = re.compile(r"^\s*\*+")
_STARS_BEFORE_NO_VALUE = re.compile(r"\s*\*+\s*(?:@|$)")
_SLASHES_BEFORE_NO_VALUE = re.compile(r"\s*//(?:[/!]|\s*@)")


class SplitSource:
    """A source's code and comments, each with blanks in the place of the other."""

    def __init__(self, label: str, text: str, spans: Iterable[tuple[int, int]]) -> None:
        """Split `text`, whose comments are at the offsets in `spans`, in order."""
        self.leading: dict[int, Line] = {}  # by number; no code comes before these
        self.trailing: list[Line] = []  # of comments that start after code
        parts: list[str] = []
        end, number, after_code = 0, 1, False
        for start, stop in spans:
            code, comment = text[end:start], text[start:stop]
            _, newline, last = code.rpartition("\n")
            after_code = bool(last.strip()) or (after_code and not newline)
            number += code.count("\n")
            column = start - text.rfind("\n", 0, start) - 1
            margin = re.sub(r"\S", " ", text[start - column : start])
            for index, each in enumerate((margin + _unmarked(comment)).split("\n")):
                self._add(Line(Position(label, number + index), each), after_code)
            number += comment.count("\n")
            parts += code, re.sub(".", " ", comment)
            end = stop
        self.code = "".join([*parts, text[end:]])

    def _add(self, line: Line, after_code: bool) -> None:
        number = line.position.line
        if after_code:
            self.trailing.append(line)
        elif earlier := self.leading.get(number):
            text = earlier.text + line.text[len(earlier.text) :]
            self.leading[number] = line._replace(text=text)
        else:
            self.leading[number] = line


def _blank(marks: re.Match[str]) -> str:
    return re.sub(r"\S", " ", marks[0])


def _unmarked(comment: str) -> str:
    """Return one comment with blanks in the place of its marks.

    A star that starts a line is a mark only in a column of them. Elsewhere it may start
    the rest of a wrapped tag, as in `*rows]`. Likewise `//` in a block comment divides,
    unless it is in a run of line comments that the block encloses.
    """
    if comment.startswith("//"):
        return _SLASHES.sub(_blank, comment)
    first, *rest = _OPENING_OR_CLOSING.sub(_blank, comment).split("\n")
    in_column = all(_STARS.match(line) for line in rest if line.strip())
    lines, in_slashes = [first], False
    for line in rest:
        in_slashes = bool(
            (_SLASHES if in_slashes else _SLASHES_BEFORE_NO_VALUE).match(line)
        )
        if _STARS.match(line):
            in_column = in_column or bool(_STARS_BEFORE_NO_VALUE.match(line))
            lines.append(_STARS.sub(_blank, line) if in_column else line)
        else:
            in_column = in_column and not line.strip()
            lines.append(_SLASHES.sub(_blank, line) if in_slashes else line)
    return "\n".join(lines)
