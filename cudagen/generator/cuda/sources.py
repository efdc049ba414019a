"""Reads just enough C++ to tell which declaration a comment belongs to.

The preprocessor drops comments, so they must be read from the files as written. A
`Source` is such a file, with all of its `#if` branches. A `File` is a source with only
the branches that one compile took, and `Macros` are the macros that it defined.
"""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple

from ..contracts.comments import SplitSource
from ..contracts.mistakes import Line
from ..contracts.tags import ANY_TAG
from ..model.module import Position
from .lexer import COMMENT_OR_LITERAL
from .syntax import ATTRIBUTE, declaration_start

_CONDITIONAL = re.compile(r"\s*#\s*(if|elif|else|endif)(?:n?def)?\b(.*)")
_INCLUDE_GUARD = re.compile(
    r"\s*(?:#\s*pragma once\s+)?#\s*if(?:ndef\s+|\s*!\s*defined[\s(]+)(\w+)[\s)]*"
    r"#\s*define\s+\1[ \t]*1?[ \t]*\n"
)
_LITERALS = {"0": False, "false": False, "1": True, "true": True}

_DEFINE = re.compile(r"[ \t]*#[ \t]*define[ \t]+(\w+)(.*)", re.DOTALL)
_KERNEL = re.compile(r"\b__global__\b[^(]*?\b(\w+)\s*\(")
_BRACKETS = re.compile(r"<[^<>()]*>|\[[^][]*\]")
_PARENTHESES = re.compile(r"\([^()]*\)")


class Branch(NamedTuple):
    """The lines between two directives of one `#if`."""

    file: str
    start: int  # the line of its own directive
    stop: int  # the line of the next one
    opening: int  # the line of the conditional's `#if`
    closing: int  # the line of the conditional's `#endif`
    condition: bool | None  # None unless it is a literal; True for `#else`

    def holds(self, line: int) -> bool:
        """Return whether a line is inside the branch."""
        return self.start < line < self.stop


def find_branches(file: str, code: Sequence[str]) -> list[Branch]:
    """Return the branches in a file's lines, from which comments are removed."""
    found = []
    stack: list[list[tuple[int, bool | None]]] = []
    for number, line in enumerate(code, 1):
        if not (match := _CONDITIONAL.match(line)):
            continue
        if match[1] == "if":
            stack.append([])
        if stack and match[1] == "endif":
            heads = stack.pop()
            stops = [*(start for start, _ in heads[1:]), number]
            found += [
                Branch(file, start, stop, heads[0][0], number, condition)
                for (start, condition), stop in zip(heads, stops, strict=True)
            ]
        elif stack:
            literal = "1" if match[1] == "else" else match[2].strip(" \t()")
            stack[-1].append((number, _LITERALS.get(literal)))
    return found


def plainly_taken(
    branches: Sequence[Branch], code: str, kernel_lines: Collection[int]
) -> dict[Branch, bool]:
    """Return whether each branch is taken, where that is clear without a compile.

    A branch is taken if the compiler found a kernel in it, if it is the include guard,
    or if its condition is a true literal. Its alternatives are then not taken.
    """
    conditionals = defaultdict(list)
    for branch in branches:
        conditionals[branch.opening].append(branch)
    guard = min(conditionals) if _INCLUDE_GUARD.match(code) and conditionals else None
    known: dict[Branch, bool] = {}
    for opening, alternatives in conditionals.items():
        taken = [each for each in alternatives if any(map(each.holds, kernel_lines))]
        possible = [each for each in alternatives if each.condition is not False]
        is_guard = opening == guard and possible[0].stop > code.rstrip().count("\n")
        if not taken and possible and (possible[0].condition or is_guard):
            taken = possible[:1]
        for branch in alternatives:
            if taken or branch not in possible:
                known[branch] = branch in taken
    return known


class Macro(NamedTuple):
    """A `#define`."""

    name: str
    body: str  # all that follows the name, including any parameter list
    position: Position

    @property
    def parameters(self) -> list[str]:
        listed = self.body.partition(")")[0] if self.body.startswith("(") else ""
        return re.findall(r"\w+", listed)


class Source:
    """A file as it is written, with all of its branches. Lines are numbered from 1.

    Attributes:
        code: The text, without comments and with every string emptied.
        directives: The last line of each preprocessor directive, by its first line.
        comments: By line number, the comment lines that no code comes before.
        trailing: The comment lines that follow code or are inside a directive.
    """

    def __init__(self, label: str, text: str) -> None:
        self.label = label
        self.has_tags = bool(ANY_TAG.search(text))
        tokens = COMMENT_OR_LITERAL.finditer(text)
        split = SplitSource(label, text, (each.span() for each in tokens if each[1]))
        self.code = COMMENT_OR_LITERAL.sub(_emptied, split.code)
        self.lines = self.code.split("\n")
        self.directives = dict(self._directives())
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
        """Return the code from line `first` to line `last`, inclusive."""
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
    """Empty a string literal, so that its text cannot be mistaken for code."""
    return '""' + "\n" * literal[0].count("\n")


class File:
    """A source as one compile reads it, without `#if` lines or skipped branches.

    A branch that is missing from `taken` is *undecided*, and is treated as taken.
    """

    def __init__(self, source: Source, taken: Mapping[Branch, bool]) -> None:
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
        """Return whether the compile reads a line."""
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
        """Return where the declaration at `line` starts, and its code up to there."""
        last = bisect_left(self.numbers, line) + 1
        if last > len(self.numbers):  # The file is not the user's, so it is empty here.
            return line, ""
        start = above = declaration_start(self._code, last)
        # A comment may stand between `template <...>` and the rest.
        while above > 1 and self._is_comment(above - 1):
            above -= 1
        higher = declaration_start(self._code, above)
        if re.search(r"\btemplate\b", "\n".join(self._code[higher - 1 : above - 1])):
            start = higher
        while start < last and self._may_be_skipped(start, last):
            start += 1
        return self.numbers[start - 1], "\n".join(self._code[start - 1 : last])

    def _may_be_skipped(self, place: int, last: int) -> bool:
        """Return whether a line is a pragma, in an `#if` that ends before `last`."""
        line, name = self.numbers[place - 1], self.numbers[last - 1]
        is_pragma = self._code[place - 1].lstrip().startswith("#")
        return is_pragma and any(
            b.start < line < b.stop <= name for b in self.undecided
        )

    def _is_comment(self, place: int) -> bool:
        """Return whether the visible line at `place`, from 1, is only a comment."""
        is_blank = not self._code[place - 1].strip()
        return is_blank and self.numbers[place - 1] in self.source.comments


def declared_kernel(head: str) -> str | None:
    """Return the name of the kernel that a declaration's head declares, if any."""
    match = _KERNEL.search(ATTRIBUTE.sub(" ", head))
    return match[1] if match else None


def parameters_of(head: str) -> tuple[str, ...]:
    """Return the last word of each kernel parameter: its name, if it has one."""
    head = ATTRIBUTE.sub(" ", head)
    match = _KERNEL.search(head)
    text = head[match.end() :] if match else ""
    while _BRACKETS.search(text) or _PARENTHESES.search(text):
        text = _PARENTHESES.sub(" ", _BRACKETS.sub(" ", text))
    declared = (each.partition("=")[0] for each in text.partition(")")[0].split(","))
    return tuple(words[-1] for each in declared if (words := re.findall(r"\w+", each)))


class Macros:
    """The macros that one compile defines in the user's files."""

    def __init__(self, files: Iterable[File]) -> None:
        self.by_name: dict[str, list[Macro]] = defaultdict(list)
        for file in files:
            for macro in file.source.macros:
                if file.shows(macro.position.line):
                    self.by_name[macro.name].append(macro)

    def used_by(self, code: str, at: Position | None = None) -> dict[str, list[Macro]]:
        """Return the macros that `code` uses, directly or not, nearest first.

        Each name maps to the definitions that may be in force at the position `at`.
        """
        found: dict[str, list[Macro]] = {}
        pending = [code]
        while pending:
            for word in re.findall(r"\w+", pending.pop(0)):
                if word in self.by_name and word not in found:
                    found[word] = self._in_force(word, at)
                    pending += (macro.body for macro in found[word])
        return found

    def texts_of(self, code: str, at: Position | None = None) -> list[str]:
        """Return `code`, and then the body of each macro that it uses."""
        used = self.used_by(code, at).values()
        return [code, *(macro.body for macros in used for macro in macros)]

    def declares_kernel(self, code: str) -> bool:
        """Return whether `code` has `__global__`, itself or through a macro."""
        return any("__global__" in text for text in self.texts_of(code))

    def _in_force(self, name: str, at: Position | None) -> list[Macro]:
        macros = self.by_name[name]
        if at is None:
            return macros
        above = [m for m in macros if m.position.file == at.file and m.position < at]
        return above[-1:] or [m for m in macros if m.position.file != at.file] or macros
