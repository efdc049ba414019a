"""The little that must be read of C++ to tell which comment is whose."""

import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping
from functools import cached_property
from typing import NamedTuple

from ...contracts.comments import SplitSource
from ...contracts.mistakes import Line
from ...model.module import Position
from ...model.tags import ANY_TAG
from ..instances.templates import ATTRIBUTE
from ..reflection.comments import declaration_start
from .branches import Branch, find_branches

_COMMENT_OR_LITERAL = re.compile(
    r"""(//(?:[^\n]*\\\n)*[^\n]*|/\*(?s:.*?)\*/)"""
    r"""|R"([^\s()\\"]*)\((?s:.*?)\)\2"|"(?:\\(?s:.)|[^"\\\n])*"|'(?:\\.|[^'\\\n])'"""
)
_DEFINE = re.compile(r"[ \t]*#[ \t]*define[ \t]+(\w+)(.*)", re.DOTALL)
_KERNEL = re.compile(r"\b__global__\b[^(]*?\b(\w+)\s*\(")
_BRACKETS = re.compile(r"<[^<>()]*>|\[[^][]*\]")
_PARENTHESES = re.compile(r"\([^()]*\)")


class Macro(NamedTuple):
    name: str
    body: str  # with its parameters
    position: Position

    @property
    def parameters(self) -> list[str]:
        listed = self.body.partition(")")[0] if self.body.startswith("(") else ""
        return re.findall(r"\w+", listed)


class Source:
    """A file as it is written, with all of its branches. Lines are numbered from 1."""

    def __init__(self, label: str, text: str) -> None:
        self.label = label
        self.has_tags = bool(ANY_TAG.search(text))
        tokens = _COMMENT_OR_LITERAL.finditer(text)
        split = SplitSource(label, text, (each.span() for each in tokens if each[1]))
        self.code = _COMMENT_OR_LITERAL.sub(_emptied, split.code)
        self.lines = self.code.split("\n")
        self.directives = dict(
            self._directives()
        )  # the last line of each, by its first
        self.branches = find_branches(label, self.lines)
        inner = {n for a, b in self.directives.items() for n in range(a + 1, b + 1)}
        self.comments = {n: c for n, c in split.leading.items() if n not in inner}
        within = (line for n, line in split.leading.items() if n in inner)
        self.trailing: list[Line] = [*split.trailing, *within]

    def _directives(self) -> Iterator[tuple[int, int]]:
        first = None
        for number, line in enumerate(self.lines, 1):
            if first is None and line.lstrip().startswith("#"):
                first = number
            if first and not line.rstrip().endswith("\\"):
                yield first, number
                first = None

    def code_of(self, first: int, last: int) -> str:
        return "\n".join(self.lines[first - 1 : last])

    @cached_property
    def macros(self) -> list[Macro]:
        texts = ((n, self.code_of(n, last)) for n, last in self.directives.items())
        return [
            Macro(match[1], match[2].replace("\\\n", " "), Position(self.label, number))
            for number, text in texts
            if (match := _DEFINE.match(text))
        ]


def _emptied(literal: re.Match[str]) -> str:
    """Return a string with no text, which could be taken for code."""
    return '""' + "\n" * literal[0].count("\n")


class File:
    """A source as one compile reads it: with no conditionals or skipped branches."""

    def __init__(self, source: Source, taken: Mapping[Branch, bool]) -> None:
        """A branch that is missing from `taken` is undecided, and is read."""
        self.source = source
        self.skipped = [b for b in source.branches if taken.get(b) is False]
        self._hidden = {n for b in self.skipped for n in range(b.start, b.stop)}
        self.undecided = [
            b for b in source.branches if b not in taken and b.start not in self._hidden
        ]
        for branch in source.branches:
            for first in branch.start, branch.stop:
                last = source.directives.get(first, first)
                self._hidden.update(range(first, last + 1))
        self.numbers = list(filter(self.shows, range(1, len(source.lines) + 1)))
        self._code = [source.lines[number - 1] for number in self.numbers]

    def shows(self, line: int) -> bool:
        return line not in self._hidden

    @cached_property
    def code(self) -> str:
        return "\n".join(self._code)

    def lines_from(self, line: int) -> Iterator[tuple[int, str]]:
        """Yield each line's number and code, from `line` to the next empty line."""
        for index in range(bisect_left(self.numbers, line), len(self.numbers)):
            if not (self._code[index].strip() or self._is_comment(index + 1)):
                return
            yield self.numbers[index], self._code[index]

    def declaration(self, line: int) -> tuple[int, str]:
        """Return the first line of the declaration at `line`, and its code so far."""
        last = bisect_left(self.numbers, line) + 1
        if last > len(
            self.numbers
        ):  # The compiler named a file that is not the user's.
            return line, ""
        start = above = declaration_start(self._code, last)
        # A comment may stand between `template <...>` and the rest.
        while above > 1 and self._is_comment(above - 1):
            above -= 1
        higher = declaration_start(self._code, above)
        if re.search(r"\btemplate\b", "\n".join(self._code[higher - 1 : above - 1])):
            start = higher
        return self.numbers[start - 1], "\n".join(self._code[start - 1 : last])

    def _is_comment(self, place: int) -> bool:
        """Tell whether the line at `place` among those that show is only a comment."""
        is_blank = not self._code[place - 1].strip()
        return is_blank and self.numbers[place - 1] in self.source.comments


def kernel_name(head: str) -> str | None:
    match = _KERNEL.search(ATTRIBUTE.sub(" ", head))
    return match[1] if match else None


def parameters_of(head: str) -> tuple[str, ...]:
    """The last word of each parameter of a kernel, which is its name if it has one."""
    head = ATTRIBUTE.sub(" ", head)
    match = _KERNEL.search(head)
    text = head[match.end() :] if match else ""
    while _BRACKETS.search(text) or _PARENTHESES.search(text):
        text = _PARENTHESES.sub(" ", _BRACKETS.sub(" ", text))
    declared = (each.partition("=")[0] for each in text.partition(")")[0].split(","))
    return tuple(words[-1] for each in declared if (words := re.findall(r"\w+", each)))
