"""Finds the comments that hold contract tags, and the code that stands below each.

The *head* of a declaration is its code up to the first `;` or `{`.
"""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from ..contracts.mistakes import Line
from ..contracts.tags import ANY_TAG, CALL, meant_tag, with_examples
from ..model.module import Position
from .sources import Branch, File, Macros, Source, declared_kernel, parameters_of
from .syntax import template_header

_DEFINE = re.compile(r"\s*#\s*define\b")
_KERNEL_HEAD = re.compile(
    r'(?:template\s*<.*>\s*|(?:extern\s*"C"|static|inline|void)\s+)*__global__\b'
)
_MACRO_CALL = re.compile(r"\w+\s*\(.*\);?", re.DOTALL)


class Comment(NamedTuple):
    """The comments with tags that stand above or within one declaration's head."""

    start: Position
    lines: tuple[Line, ...]  # with the comment markers blanked
    below: str  # the code from the first comment to the end of a head or `#define`
    reach: tuple[Position, ...]  # the position of each line of `below`

    @property
    def call(self) -> Line | None:
        """The `@call` line, which makes the comment a contract."""
        return next((line for line in self.lines if CALL.match(line.text)), None)

    @property
    def macro(self) -> Position | None:
        """The position of the `#define` below the comment, if that is what follows."""
        return self.reach[0] if _DEFINE.match(self.below) else None


class Texts:
    """The user's files as one compile read them, with their comments and macros."""

    def __init__(self, sources: Sequence[Source], taken: Mapping[Branch, bool]) -> None:
        self._files = {source.label: File(source, taken) for source in sources}
        self.macros = Macros(self._files.values())

    def file(self, label: str) -> File:
        """Return one of the user's files, or an empty file for any other label."""
        return self._files.get(label) or File(Source(label, ""), {})

    @cached_property
    def comments(self) -> list[Comment]:
        """The comments that mention a tag, except above kernels that `#if` skips."""
        by_end: dict[Position, Comment] = {}
        for file in self._files.values():
            for lines in _blocks(file) if file.source.has_tags else ():
                if comment := self._comment(file, lines):
                    end = comment.reach[-1] if comment.reach else comment.start
                    by_end[end] = _joined(by_end.get(end), comment)
        return list(by_end.values())

    def trailing(self) -> Iterator[Line]:
        """Yield the lines of comments that follow code, or are inside a directive."""
        for file in self._files.values():
            for line in file.source.trailing if file.source.has_tags else ():
                number = line.position.line
                if not any(branch.holds(number) for branch in file.skipped):
                    yield line

    def _comment(self, file: File, block: list[Line]) -> Comment | None:
        if not any(ANY_TAG.search(each.text) or meant_tag(each.text) for each in block):
            return None
        label, last = block[-1].position
        numbers, below = self._head(file, last)
        lines = self._after_skipped_kernels(file, block, numbers)
        if not lines:
            return None
        reach = tuple(Position(label, number) for number in numbers)
        return Comment(
            lines[0].position, self._after_dead_code(lines, below), below, reach
        )

    def _head(self, file: File, last: int) -> tuple[list[int], str]:
        """Return the lines and code of the `#define` or head below a comment.

        An empty line ends a head, but a further comment does not.
        """
        numbers: list[int] = []
        code = ""
        for number, line in file.lines_from(last):
            if not code and _DEFINE.match(line):
                return [number], line
            if line.strip():
                numbers.append(number)
                code += f"{line}\n"
                if re.search("[;{}]", line) or self._is_whole_macro_call(code):
                    break
        return numbers, re.split("(?<=;)|[{}]", code)[0]

    def _is_whole_macro_call(self, code: str) -> bool:
        """Return whether `code` is a macro call that defines a kernel, body and all."""
        is_call = _MACRO_CALL.fullmatch(code.strip())
        if not is_call or code.count("(") != code.count(")"):
            return False
        expanded = " ".join(self.macros.texts_of(code))
        return "__global__" in expanded and "{" in expanded

    def _after_skipped_kernels(
        self, file: File, lines: list[Line], head: list[int]
    ) -> list[Line]:
        """Drop the lines that stand above a kernel in a skipped branch.

        They stay if another branch of that conditional has a kernel that needs them.
        """
        numbers = [line.position.line for line in lines]
        following = next((n for n in file.numbers if n > numbers[-1]), None)
        end = head[0] if head else following or len(file.source.lines) + 1
        start = 0
        for index, (above, below) in enumerate(pairwise([*numbers, end]), 1):
            has_own = any(CALL.match(line.text) for line in lines[index:])
            for branch in file.skipped:
                is_between = above < branch.opening and branch.stop < below
                if is_between and (branch.closing < below or has_own):
                    code = file.source.code_of(branch.start, branch.stop)
                    start = index if self.macros.declares_kernel(code) else start
        return lines[start:]

    def _after_dead_code(self, lines: Sequence[Line], below: str) -> tuple[Line, ...]:
        """Drop the lines that stand above a commented-out kernel.

        Two things do not count as such a kernel: one in a code example, and a
        commented-out older head of the kernel that follows.
        """
        if _DEFINE.match(below):  # Code above a macro is an example of its use.
            return tuple(lines)
        start = 0
        for index, line, in_example in with_examples(lines):
            text = line.text.strip()
            if in_example:
                continue
            if _KERNEL_HEAD.match(text):
                name = declared_kernel(" ".join(each.text for each in lines[index:]))
                if name and not re.search(rf"\b{name}\b", below):
                    start = index + 1
            elif _MACRO_CALL.fullmatch(text) and self.macros.declares_kernel(text):
                start = index + 1
        return tuple(lines[start:])

    @cached_property
    def code(self) -> str:
        return "\n".join(file.code for file in self._files.values())

    @cached_property
    def _template_heads(self) -> list[str]:
        heads = re.findall(r"\btemplate\s*<\s*\w[^;{}]*", self.code)
        return [head for head in heads if "__global__" in head]

    def templates_called(self, name: str) -> set[tuple[str, ...]]:
        """Return the parameter names of each kernel template that has this name."""
        heads = self._template_heads
        return {parameters_of(head) for head in heads if declared_kernel(head) == name}

    def branches_to_ask(self) -> list[Branch]:
        """Return the `#if` branches of unknown outcome that may affect a contract."""
        labels = {c.start.file for c in self.comments if self._is_in_doubt(c)}
        for line in self.trailing():
            if ANY_TAG.match(line.text.lstrip()) and self._is_undecided(line.position):
                labels.add(line.position.file)
        documented = {comment.macro for comment in self.comments if comment.macro}
        for name, macros in self.macros.by_name.items() if documented else ():
            if len(macros) > 1:
                used = self.macros.used_by(name).values()
                if any(m.position in documented for each in used for m in each):
                    places = (macro.position for macro in macros)
                    labels.update(at.file for at in places if self._is_undecided(at))
        return [b for label in sorted(labels) for b in self._files[label].undecided]

    def _is_undecided(self, at: Position) -> bool:
        return any(branch.holds(at.line) for branch in self._files[at.file].undecided)

    def _is_in_doubt(self, comment: Comment) -> bool:
        """Return whether an undecided branch affects which kernel gets a comment."""
        file = self._files[comment.start.file]
        first = comment.start.line
        own = (line.position for line in comment.lines)
        last = max([comment.start, *own, *comment.reach]).line
        if not comment.reach:  # An empty line follows, but may be in a skipped branch.
            last = next((n for n in file.numbers if n > last), len(file.source.lines))
        directives = (n for b in file.undecided for n in (b.start, b.stop))
        if any(first < number <= last for number in directives):
            return True
        # For a plain definition, the compiler's line numbers show if it was compiled.
        is_plain_definition = (
            comment.call
            and declared_kernel(comment.below)
            and not (comment.macro or comment.below.endswith(";"))
            and not (template_header(comment.below) and self._has_specialisations)
        )
        return self._is_undecided(comment.start) and not is_plain_definition

    @cached_property
    def _has_specialisations(self) -> bool:
        return bool(re.search(r"\btemplate\s*<\s*>", self.code))


def _blocks(file: File) -> Iterator[list[Line]]:
    """Yield each run of comment lines that no code or empty line interrupts."""
    block: list[Line] = []
    for number in file.numbers:
        if line := file.source.comments.get(number):
            block.append(line)
        if block and (not line or file.source.lines[number - 1].strip()):
            yield block
            block = []
    if block:
        yield block


def _joined(earlier: Comment | None, later: Comment) -> Comment:
    """Join two comments of one head, with an empty line that ends any paragraph."""
    if not earlier:
        return later
    return earlier._replace(lines=(*earlier.lines, Line(later.start, ""), *later.lines))
