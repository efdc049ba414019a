"""Splits a long `instantiate` list into parts, and joins the PTX of those parts.

A compiler uses one core, so each part gets its own process. The split does not depend
on the machine, so the joined PTX is the same everywhere.
"""

import re
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

from ...runtime.schema.ptx import WHOLE_NAME

MOST_IN_ONE_COMPILE = 32
_SMALLEST_PART, _MOST_PARTS = 8, 16

_HEADER = re.compile(r"^\.address_size .*\n", re.MULTILINE)
_NOT_CODE = r'//.*|"(?:[^"\\\n]|\\.)*"|/\*(?s:.*?)\*/|\.pragma\b[^;]*;'
_OUTSIDE_BRACES = re.compile(rf"{_NOT_CODE}|[{{;]")
_WITHIN_BRACES = re.compile(rf"{_NOT_CODE}|[{{}}]")
_FUNCTION = re.compile(
    r"\.(entry|func)\s*(?:\.attribute\s*\(.*?\)\)\s*)?(?:\([^)]*\)\s*)?([\w$]+)"
)
_VARIABLE = re.compile(r"\.(global|const|shared)\b[^=\[]*?([\w$]+)\s*(?:[=\[]|$)")
_DEBUG_INFORMATION = re.compile(r"^\s*\.(?:file|section)\s", re.MULTILINE)


def split(instances: int, source: bytes) -> list[slice]:
    """Return slices of the instances, or [] if a single compile is as fast."""
    # Every part compiles the source's other kernels too.
    smallest = max(_SMALLEST_PART, source.count(b"__global__"))
    count = min(_MOST_PARTS, instances // smallest)
    if instances <= MOST_IN_ONE_COMPILE or count < 2:
        return []
    edges = (instances * index // count for index in range(count + 1))
    return [slice(start, stop) for start, stop in pairwise(edges)]


class _Statement(NamedTuple):
    """A top-level statement of PTX, with the comments before it."""

    text: str
    name: str
    is_private: bool  # whether another part may use its name for something else
    has_body: bool


def join(codes: Sequence[bytes]) -> bytes | None:
    """Join the PTX of the parts, keeping each kernel and variable once.

    Private names get the suffix `$partN`, so that each part keeps its own copy.

    Returns:
        The PTX, or None if a part has debug information, which cannot be joined.
    """
    joined: dict[object, str] = {}
    for index, code in enumerate(codes):
        ptx = code.decode(errors="surrogateescape")
        header = _HEADER.search(ptx)
        if not header or _DEBUG_INFORMATION.search(ptx):
            return None
        joined.setdefault("header", ptx[: header.end()])
        statements = list(_statements(ptx, header.end()))
        private = {each.name for each in statements if each.is_private}
        names = "|".join(map(re.escape, private))
        renaming = re.compile(WHOLE_NAME.format(names))
        for text, name, is_private, has_body in statements:
            if index and private:
                text = renaming.sub(rf"\g<0>$part{index}", text)
            joined.setdefault((name, has_body, is_private and index), text)
    return "".join([*joined.values(), "\n"]).encode(errors="surrogateescape")


def _statements(ptx: str, start: int) -> Iterator[_Statement]:
    position = start
    while token := _OUTSIDE_BRACES.search(ptx, position):
        position = token.end()
        if token[0] not in ("{", ";"):
            continue
        head = re.sub(_NOT_CODE, "", ptx[start : token.start()]).strip()
        has_body = token[0] == "{" and "=" not in head
        if has_body:
            position = _end_of_body(ptx, position)
        elif token[0] == "{":
            position = ptx.index(";", position) + 1
        yield _Statement(ptx[start:position], *_declared(head), has_body)
        start = position


def _end_of_body(ptx: str, start: int) -> int:
    depth = 1
    for token in _WITHIN_BRACES.finditer(ptx, start):
        depth += (token[0] == "{") - (token[0] == "}")
        if not depth:
            return token.end()
    return len(ptx)


def _declared(head: str) -> tuple[str, bool]:
    """Return the name that a statement declares, and whether it is private.

    Device functions and shared memory are private, since the optimiser specialises them
    for the kernels that it sees. So are compiler-made constants, which each part
    numbers from 1.
    """
    match = _FUNCTION.search(head) or _VARIABLE.search(head)
    if not match:
        return head, False
    kind, name = match.groups()
    is_made_up = kind != "entry" and ("$" in name or name.startswith("__unnamed_"))
    return name, ".extern" not in head and (is_made_up or kind in ("func", "shared"))
