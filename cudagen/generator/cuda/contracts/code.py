"""The little that must be read of C++ to tell which comment is whose."""

import re
from functools import cached_property
from itertools import accumulate

from ..instances.templates import ATTRIBUTE, without_comments
from ..reflection.comments import declaration_start

_CONDITIONAL = re.compile(r"\s*#\s*(if|elif|else|endif)(\w*)(.*)")
_DEFINE = re.compile(r"[ \t]*\n[ \t]*#[ \t]*define\b(?:.*\\\n)*.*")
_KERNEL = re.compile(r"\b__global__\b[^(]*?\b(\w+)\s*\(")
_BRACKETS = re.compile(r"<[^<>()]*>|\[[^][]*\]")
_PARENTHESES = re.compile(r"\([^()]*\)")


class File:
    """Its lines are numbered from 1."""

    def __init__(self, text: str) -> None:
        self._lines = text.split("\n")
        self._whole = without_comments(text)
        self._code = self._whole.split("\n")
        self._starts = [0, *accumulate(len(line) + 1 for line in self._code)]

    @cached_property
    def switched_off(self) -> set[int]:
        """The lines under an `#if 0`, with its `#endif`."""
        found = set()
        branches: list[bool] = []  # for each open `#if`, whether this branch is off
        for number, line in enumerate(self._code, 1):
            match = _CONDITIONAL.match(line)
            word = match[1] if match else ""
            never = bool(match and match[3].strip(" \t()") in ("0", "false"))
            if word == "if":
                branches.append(never)
            elif word in ("elif", "else") and branches:
                branches[-1] = never
            if any(branches):
                found.add(number)
            if word == "endif" and branches:
                branches.pop()
        return found

    def live_code(self) -> str:
        lines = enumerate(self._code, 1)
        return "\n".join(line for n, line in lines if n not in self.switched_off)

    def below(self, last: int) -> str:
        """The code from a comment's last line on: a `#define`, or a declaration's head.

        An empty line ends it, but a further comment does not.
        """
        if define := _DEFINE.match(self._whole, self._starts[last - 1]):
            return define[0]
        found = [self._code[last - 1]]
        for index in range(last, len(self._lines)):
            if not self._lines[index].strip() or re.search("[;{}]", found[-1]):
                break
            found.append(self._code[index])
        return re.split("(?<=;)|[{}]", "\n".join(found))[0]

    def declaration(self, line: int) -> tuple[int, str]:
        """The first line and the code, as far as `line`, of the one that has that."""
        start = above = declaration_start(self._code, line)
        # A comment may stand between `template <...>` and the rest.
        while above > 1 and self._is_comment(above - 1):
            above -= 1
        higher = declaration_start(self._code, above)
        if re.search(r"\btemplate\b", "\n".join(self._code[higher - 1 : above - 1])):
            start = higher
        return start, "\n".join(self._code[start - 1 : line])

    def _is_comment(self, line: int) -> bool:
        return bool(self._lines[line - 1].strip()) and not self._code[line - 1].strip()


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
