"""The doc comments of a valid shader. naga's command line does not keep them."""

import re
from collections.abc import Collection, Iterator, Sequence
from textwrap import dedent

from ..contracts.comments import SplitSource
from ..contracts.mistakes import Line

_START = re.compile(r"//[^\n-\r\x85\u2028\u2029]*|/\*")
_NESTING = re.compile(r"/\*|\*/")
_DEAD_ENTRY = re.compile(r"\s*(?:@\w+(?:\(.*?\))?\s+)*fn\s+\w+\s*\(")


class Comments:
    def __init__(self, label: str, text: str) -> None:
        split = SplitSource(label, text, _comment_spans(text))
        self.code = split.code
        self._lines, self._trailing = split.leading, split.trailing
        self._code_lines = self.code.split("\n")
        heads = re.finditer(
            r"(?:\A|(?<=[;}]))\s*+[^;{}]*?\b(fn|struct)\s+([^\s({]+)", self.code
        )
        self._heads = {head[2]: head for head in heads}

    def of(self, name: str) -> list[Line]:
        """The lines directly above a function or struct, and among its attributes."""
        if not (head := self._heads.get(name)):  # naga declares some structs itself.
            return []
        start = head.end() - len(head[0].lstrip())
        first = self.code.count("\n", 0, start) + 1
        last = first + self.code.count("\n", start, head.end())
        if self.code[self.code.rfind("\n", 0, start) + 1 : start].strip():
            return []  # They are about what shares its line.
        while self._is_only_comment(first - 1) and not self._is_dead(first - 1):
            first -= 1
        return [self._lines[n] for n in range(first, last + 1) if n in self._lines]

    def besides(self, taken: Collection[Line]) -> Iterator[list[Line]]:
        """Yield each other comment, except above an entry that is commented out."""
        yield from ([line] for line in self._trailing)
        block: list[Line] = []
        for number, line in self._lines.items():
            if self._is_dead(number):
                block = []
            elif line not in taken:
                block.append(line)
            goes_on = self._is_only_comment(number) and number + 1 in self._lines
            if block and not goes_on:
                yield block
                block = []

    def _is_only_comment(self, number: int) -> bool:
        return number in self._lines and not self._code_lines[number - 1].strip()

    def _is_dead(self, number: int) -> bool:
        return bool(_DEAD_ENTRY.match(self._lines[number].text))


def as_doc(lines: Sequence[Line]) -> str:
    # A row of dashes is decoration.
    texts = (re.sub(r"^\s*[-=*/#]{4,}\s*$", "", line.text) for line in lines)
    return dedent("\n".join(text.rstrip() for text in texts)).strip()


def _comment_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the offsets of each comment. Block comments may nest."""
    end = 0
    while start := _START.search(text, end):
        end, depth = start.end(), int(start[0] == "/*")
        while depth and (mark := _NESTING.search(text, end)):
            end, depth = mark.end(), depth + (1 if mark[0] == "/*" else -1)
        yield start.start(), end
