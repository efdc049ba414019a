"""The places where a contract is written, in any language: comments and the settings.

This module separates comments from code, reports tags that belong to no contract, and
locates a contract in pyproject.toml.
"""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from textwrap import dedent

from ..model.module import Position
from .mistakes import Line, Mistakes
from .parser import Draft, parses
from .tags import (
    CALL,
    CODE_SIGN,
    LIKE_CALL,
    loose_tags,
    meant_tag,
    misspelt,
    refuse_call_within_prose,
    tag_of,
    visible,
    with_examples,
)

_SLASHES = re.compile(r"^\s*/{2,}!?<?")
_OPENING_OR_CLOSING = re.compile(r"\A/\*+(?!/)!?<?|\A/\*|\*+/\Z")
_STARS = re.compile(r"^\s*\*+")
_SURELY_STAR_MARKER = re.compile(r"\s*\*+\s*(?:@|$)")
_SURELY_SLASH_MARKER = re.compile(r"\s*//(?:[/!]|\s*@)")


class SplitSource:
    """A source's code and comments, separated with every column kept in place.

    Args:
        label: The file's label.
        text: The file's text.
        spans: The start and end offset of each comment, in order.

    Attributes:
        code: The text, with each comment replaced by spaces.
        leading: By line number, the comment lines that no code comes before.
        trailing: The lines of the comments that start after code.
    """

    def __init__(self, label: str, text: str, spans: Iterable[tuple[int, int]]) -> None:
        self.leading: dict[int, Line] = {}
        self.trailing: list[Line] = []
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
    """Replace a comment's markers, such as `///` and `/**`, with spaces.

    Two markers are ambiguous within a block comment:

    - A leading `*` is a marker only in a column of stars. Elsewhere it may start the
      rest of a wrapped tag, as in `*rows]`.
    - A leading `//` is a marker only in a run of line comments. Elsewhere it is a
      division.
    """
    if comment.startswith("//"):
        return _SLASHES.sub(_blank, comment)
    first, *rest = _OPENING_OR_CLOSING.sub(_blank, comment).split("\n")
    in_column = all(_STARS.match(line) for line in rest if line.strip())
    lines, in_slashes = [first], False
    for line in rest:
        in_slashes = bool(
            (_SLASHES if in_slashes else _SURELY_SLASH_MARKER).match(line)
        )
        if _STARS.match(line):
            in_column = in_column or bool(_SURELY_STAR_MARKER.match(line))
            lines.append(_STARS.sub(_blank, line) if in_column else line)
        else:
            in_column = in_column and not line.strip()
            lines.append(_SLASHES.sub(_blank, line) if in_slashes else line)
    return "\n".join(lines)


def refuse_strays(lines: Sequence[Line], kernel: str, mistakes: Mistakes) -> None:
    """Report the tags of a comment that no kernel takes as its contract.

    A line of plain words that does not parse may be prose, and gets only a warning.
    `kernel` is the language's term for a kernel.
    """
    if call := next((line for line in lines if CALL.match(line.text)), None):
        is_function = any(tag_of(line.text) == "function" for line in lines)
        mistakes.add(
            call,
            f"this @call is attached to no kernel. Put it directly above a {kernel}, "
            "on a line of its own, with no empty line between"
            + ". A @function needs @run lines instead" * is_function,
        )
        return
    for line, tag, is_whole in loose_tags(lines, parses):
        is_tag = is_whole or CODE_SIGN.search(line.text)
        report = mistakes.add if is_tag else mistakes.warn
        report(
            line,
            f"this @{tag} is part of no contract. Move it into the comment that has "
            "the @call, with no empty line between, or put it in backticks if it is "
            "only prose",
        )
    for _, line, in_example in with_examples(lines):
        if (meant := meant_tag(line.text)) and not in_example and parses(meant):
            report = mistakes.add if CODE_SIGN.search(meant) else mistakes.warn
            report(line, f"{misspelt(meant)}, in the comment that has the @call")


def check_plain_comment(lines: Sequence[Line], mistakes: Mistakes) -> None:
    """Report what looks like a contract in the comment of a kernel that has none."""
    refuse_call_within_prose(lines, parses, mistakes)
    for line in lines:
        if LIKE_CALL.match(visible(line.text)):
            mistakes.warn(
                line,
                "this starts no contract, so the kernel cannot be called as a function."
                " Write `@call` in lower case, with a space after it and no invisible"
                " character before it",
            )
            return
    for line, tag, is_whole in loose_tags(lines, parses):
        if is_whole:
            mistakes.warn(
                line,
                f"@{tag} has no effect, as the kernel has no contract. Add a line like "
                "`@call x[n] -> y[n]`, or put the tag in backticks if it is only prose",
            )


def placed(path: Path | None, name: str, text: str) -> list[Line]:
    """Locate a contract in pyproject.toml, since tomllib gives no line numbers.

    Returns:
        A line for the key `name`, followed by each line of `text`.
    """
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


def as_doc(lines: Sequence[Line]) -> str:
    """Return comment lines as a docstring's text."""
    # A row of dashes is decoration.
    texts = (re.sub(r"^\s*[-=*/#]{4,}\s*$", "", line.text) for line in lines)
    return dedent("\n".join(text.rstrip() for text in texts)).strip()


def documented(doc: str, draft: Draft, setting: Sequence[Line]) -> str:
    """Return a kernel's doc comment, plus any lines of its contract that it lacks.

    `setting` holds the contract's lines if it comes from the settings.
    """
    if setting:
        text = dedent("\n".join(line.text for line in setting)).strip()
        return f"{doc}\n\nIts contract, from the settings:\n{text}".strip()
    shown = "".join(doc.split())
    lines = draft.text.split("\n")
    missing = [line for line in lines if "".join(line.split()) not in shown]
    return "\n".join([doc, "", *missing]).strip()
