"""The comments that hold a contract, and what stands below each."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from ...contracts.mistakes import Line
from ...contracts.places import CALL, LIKE_CALL, unmarked
from ...contracts.slips import EXAMPLE_MARK
from ...model.module import Position
from ..instances.templates import without_comments
from .code import File, kernel_name, parameters_of

_COMMENT = r"[ \t]*(?://[^\n]*|/\*(?:[^*]|\*(?!/))*+\*/)"
_COMMENTS = re.compile(rf"(?m)^{_COMMENT}(?:\n{_COMMENT})*+")
_DEFINE = re.compile(r"(?m)^[ \t]*#[ \t]*define[ \t]+(\w+)((?:.*\\\n)*.*)")
_KERNEL_HEAD = re.compile(
    r'(?:template\s*<.*>\s*|(?:extern\s*"C"|static|inline|void)\s+)*__global__\b'
)
_MACRO_CALL = re.compile(r"\w+\(.*\);?")


class Comment(NamedTuple):
    start: Position
    lines: tuple[Line, ...]  # with blanks in the place of its marks
    below: str  # from its own last line to the end of a head, or of a `#define`

    @property
    def call(self) -> Line | None:
        """The line that makes it a contract."""
        return next((line for line in self.lines if CALL.match(line.text)), None)

    @property
    def like_call(self) -> Line | None:
        """The first line that starts with `@call`, or with a slip of it."""
        alike = (line for line in self.lines if LIKE_CALL.match(line.text.lstrip()))
        return next(alike, None)

    @property
    def macro(self) -> str | None:
        """The one whose definition it stands above."""
        match = _DEFINE.match(self.below.lstrip())
        return match[1] if match else None

    def reach(self) -> list[Position]:
        """The lines of `below`."""
        file, last = self.lines[-1].position
        return [Position(file, last + i) for i in range(self.below.count("\n") + 1)]


class Texts:
    """The project's own files that a module read, by label."""

    def __init__(self, texts: Mapping[str, str]) -> None:
        self._texts = texts
        self.file = cache(lambda label: File(texts.get(label, "")))

    def comments(self) -> Iterator[Comment]:
        """Those with a line like `@call`, unless their kernel is switched off."""
        for label, text in self._texts.items():
            if not LIKE_CALL.search(text):
                continue
            file = self.file(label)
            for lines in _comments_in(label, text):
                below = file.below(lines[-1].position.line)
                comment = Comment(
                    lines[0].position, self._after_dead_code(lines, below), below
                )
                if comment.like_call and not (
                    comment.start.line in file.switched_off
                    or comment.reach()[-1].line in file.switched_off
                ):
                    yield comment

    def _after_dead_code(self, lines: Sequence[Line], below: str) -> tuple[Line, ...]:
        """A kernel that is commented out takes the lines above it along.

        An example does not, nor an older head of the kernel that stands below.
        """
        if _DEFINE.match(below.lstrip()):  # Code above a macro shows its use.
            return tuple(lines)
        start, in_example = 0, False
        for index, line in enumerate(lines):
            text = line.text.strip()
            in_example ^= len(EXAMPLE_MARK.findall(text)) == 1
            if in_example:
                continue
            if _KERNEL_HEAD.match(text):
                name = kernel_name(" ".join(each.text for each in lines[index:]))
                if name and not re.search(rf"\b{name}\b", below):
                    start = index + 1
            elif _MACRO_CALL.fullmatch(text) and self.declares_kernel(text):
                start = index + 1
        return tuple(lines[start:])

    @cached_property
    def code(self) -> str:
        return without_comments("\n".join(self._texts.values()))

    @cached_property
    def _macros(self) -> dict[str, str]:
        live = "\n".join(self.file(label).live_code() for label in self._texts)
        return {name: body.replace("\\\n", " ") for name, body in _DEFINE.findall(live)}

    def macros_in(self, code: str) -> dict[str, str]:
        """The definitions of those that it uses, and that they use, nearest first."""
        found: dict[str, str] = {}
        pending = [code]
        while pending:
            for word in re.findall(r"\w+", pending.pop(0)):
                if word in self._macros and word not in found:
                    found[word] = self._macros[word]
                    pending.append(found[word])
        return found

    def declares_kernel(self, code: str) -> bool:
        return any(
            "__global__" in text for text in (code, *self.macros_in(code).values())
        )

    def templates_called(self, name: str) -> set[tuple[str, ...]]:
        """The names of the parameters of each, but not of their specialisations."""
        heads = re.findall(r"\btemplate\s*<\s*\w[^;{}]*", self.code)
        return {parameters_of(head) for head in heads if kernel_name(head) == name}


def _comments_in(label: str, text: str) -> Iterator[list[Line]]:
    """Those that may hold a contract."""
    number, counted = 1, 0
    for match in _COMMENTS.finditer(text):
        number += text.count("\n", counted, match.start())
        counted = match.start()
        if LIKE_CALL.search(match[0]):
            yield [
                Line(Position(label, number + index), unmarked(each))
                for index, each in enumerate(match[0].split("\n"))
            ]
