"""The branches of a file's `#if` directives, and which are plainly taken."""

import re
from collections import defaultdict
from collections.abc import Collection, Sequence
from typing import NamedTuple

_CONDITIONAL = re.compile(r"\s*#\s*(if|elif|else|endif)(?:n?def)?\b(.*)")
_GUARD = re.compile(
    r"\s*(?:#\s*pragma once\s+)?#\s*if(?:ndef\s+|\s*!\s*defined[\s(]+)(\w+)[\s)]*"
    r"#\s*define\s+\1[ \t]*1?[ \t]*\n"
)
_LITERALS = {"0": False, "false": False, "1": True, "true": True}


class Branch(NamedTuple):
    """The lines between two directives of one conditional."""

    file: str
    start: int  # the line of its own directive
    stop: int  # the line of the next one
    opening: int  # the line of the conditional's `#if`
    closing: int  # the line of the conditional's `#endif`
    condition: bool | None  # if that is a literal; an `#else` has True

    def holds(self, line: int) -> bool:
        return self.start < line < self.stop


def find_branches(file: str, code: Sequence[str]) -> list[Branch]:
    """Return the branches in a file's lines, which have no comments."""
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
    """Return whether each branch is taken, for those that need no compile to tell.

    Taken are a header's guard, a branch in which the compiler found a kernel, and one
    whose condition is a literal that holds. That rules out their alternatives.
    """
    conditionals = defaultdict(list)
    for branch in branches:
        conditionals[branch.opening].append(branch)
    guard = min(conditionals) if _GUARD.match(code) and conditionals else None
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
