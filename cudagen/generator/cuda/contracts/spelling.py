"""Tells which names in a shape are worth a question to the compiler.

A question costs a compile, and most such names are sizes. This never decides that a
name is a constant. It only rules out those that the project's files cannot define:
names that they do not spell, or spell only inside a device function. A name that only
the toolkit or the system defines thus stays a size.
"""

import os
import re
from collections.abc import Iterable, Iterator
from functools import cache

from ..compiling.unit import Unit
from .code import Source

_WORD = re.compile(r"\w+")
_FUNCTION = re.compile(r"\b__(?:global|device)__\b([^;{}=]*)\{")
_BRACE_OR_DIRECTIVE = re.compile(r"[{}#]")
_FLAG_VARIABLES = "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS"


class Spellings:
    """The words of the files and settings of one compile."""

    def __init__(self, sources: Iterable[Source], unit: Unit) -> None:
        defines = (" ".join(define) for define in unit.defines())
        of_nvcc = (os.environ.get(name, "") for name in _FLAG_VARIABLES)
        given = " ".join([*defines, *unit.flags(), *of_nvcc])
        self._outside = set(_WORD.findall(re.sub(r"-D\B", " ", given)))
        self._anywhere: set[str] = set()
        for source in sources:
            self._anywhere.update(_WORD.findall(source.code))
            for code in _outside_functions(source):
                self._outside.update(_WORD.findall(code))

    def may_be_constant(self, name: str) -> bool:
        is_used_macro = len(name) > 1 and name.isupper() and name in self._anywhere
        return is_used_macro or self._can_be_pasted(name)

    def _can_be_pasted(self, name: str) -> bool:
        """Tell whether a name is one word, or several that `##` could join."""

        @cache
        def is_made(start: int) -> bool:
            stops = range(start + 1, len(name) + 1)
            return not stops or any(
                name[start:stop] in self._outside and is_made(stop) for stop in stops
            )

        return is_made(0)


def means_warp_size(name: str, sources: Iterable[Source]) -> bool:
    """Tell whether a name is `warpSize`, or a macro that may expand to it."""
    macros = [m for each in sources for m in each.macros if not m.body.startswith("(")]
    names: set[str] = set()
    found = {name}
    while found:
        names |= found
        bodies = (macro.body for macro in macros if macro.name in found)
        found = set(_WORD.findall(" ".join(bodies))) - names
    return "warpSize" in names


def constants_in_body(source: Source, line: int, kernel: str) -> set[str]:
    """Return the names that the kernel at `line` plainly declares as constants.

    No question can reach into a body, so this reads it, but only in order to refuse.
    """
    code = source.code_of(line, len(source.lines))
    head = re.match(rf".*?\b{re.escape(kernel)}\s*(?:<.*>\s*)?\([^;{{}}]*\{{", code)
    end = head and _end_of_body(code.replace("#", " "), head.end())
    body = code[head.end() : end] if head and end else ""
    names = set(re.findall(r"#\s*define\s+(\w+)\s", body))
    for declared in re.findall(r"\bconstexpr\s+(\w[^;]*)", body):
        names.update(re.findall(r"(?:^[\w\s:]*?|,\s*)(\w+)\s*(?:=(?!=)|\{)", declared))
    for declared in re.findall(r"\bconst\s[^;]*;", body):
        names.update(re.findall(r"(\w+)\s*=\s*\d\w*\s*[,;]", declared))
    for listed in re.findall(r"\benum\b(?!\s+class)[^;{}]*\{([^}]*)", body):
        names.update(re.findall(r"(?:^|,)\s*(\w+)", listed))
    return names


def _outside_functions(source: Source) -> Iterator[str]:
    """Yield the code around device functions, and any function that is hard to skip."""
    lines = list(source.lines)
    for first, last in source.directives.items():
        yield source.code_of(first, last)
        # A conditional may hide a brace.
        mark = "#" if lines[first - 1].lstrip(" \t#").startswith(("if", "el")) else ""
        lines[first - 1 : last] = [mark] * (last - first + 1)
    code, end = "\n".join(lines), 0
    for function in _FUNCTION.finditer(code):
        head = function[1]
        if function.start() >= end and head.rstrip().endswith(")") and "#" not in head:
            yield code[end : function.start()]
            end = _end_of_body(code, function.end()) or function.start()
    yield code[end:]


def _end_of_body(code: str, start: int) -> int | None:
    depth = 1
    for mark in _BRACE_OR_DIRECTIVE.finditer(code, start):
        if mark[0] == "#":
            return None
        depth += 1 if mark[0] == "{" else -1
        if not depth:
            return mark.end()
    return None
