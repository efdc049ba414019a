"""Finds the headers that a file asks the preprocessor to look for.

A compiler lists the files that it read, but not those that it sought in vain. A new
file in such a place changes the next compile, so names are read from the directives.
Every branch counts, which can cause a needless compile but cannot miss one.
"""

import re
from collections.abc import Collection
from typing import NamedTuple

from ..system.paths import text_of

_INCLUDE = re.compile(
    rb'^[ \t]*#[ \t]*include(_next)?[ \t]*(?:("[^"\n]+"|<[^>\n]+>)|\w)', re.MULTILINE
)
_CONDITION = re.compile(rb"^[ \t]*#[ \t]*(?:el)?if\b(.*)", re.MULTILINE)
_PROBING_MACRO = re.compile(
    rb"^[ \t]*#[ \t]*define[ \t]+(\w+)\b(\([^)\n]*\))?(.*(?i:has_include).*)",
    re.MULTILINE,
)
_NAMED_ARGUMENT = re.compile(rb'\(\s*("[^"\n]+"|<[^>\n]+>)\s*\)')
_MACRO_ARGUMENT = re.compile(rb"(\w+)\s*\(\s*(?=(\w+))")


class Lookup(NamedTuple):
    """One search for a header."""

    name: str | None  # None if a macro spells it
    is_quoted: bool = True  # so that it starts beside the file that asks
    is_next: bool = False  # from `#include_next`, which may pass over a match


class Directives(NamedTuple):
    """The lookups of one file."""

    includes: list[Lookup]
    probes: list[Lookup]  # by `__has_include`, or through a macro that wraps it
    wrappers: set[bytes]  # the macros that it defines with `__has_include`
    given_macros: set[bytes]  # what its conditions call with a macro as the argument


class Search(NamedTuple):
    """Where a compile looked for headers and for flags, beside the `include` setting.

    A path is absolute, or relative to the source root.
    """

    named: frozenset[str] = frozenset()  # folders, from flags and variables
    all_folders: frozenset[str] = frozenset()  # with the toolkit's and the system's
    options_files: frozenset[str] = frozenset()

    def joined(self, other: "Search") -> "Search":
        return Search(*(a | b for a, b in zip(self, other, strict=True)))


def directives_of(text: bytes) -> Directives:
    """Read the lookups in a source whose lines end in LF."""
    text = text.replace(b"\\\n", b"").replace(b"\0", b"")  # No path holds a zero.
    includes = [_lookup(name, bool(next_)) for next_, name in _INCLUDE.findall(text)]
    found = Directives(includes, [], set(), set())
    conditions = [(b"", b"", condition) for condition in _CONDITION.findall(text)]
    for macro, parameters, body in *conditions, *_PROBING_MACRO.findall(text):
        # In a condition, a header's name can only be meant for `__has_include`.
        found.probes.extend(map(_lookup, _NAMED_ARGUMENT.findall(body)))
        own = re.findall(rb"\w+", parameters.replace(b"...", b" __VA_ARGS__"))
        calls = _MACRO_ARGUMENT.findall(body)
        found.given_macros.update(name for name, given in calls if given not in own)
        if macro:
            found.wrappers.add(macro)
    return found


def probes_by_macro(file: Directives, others: Collection[Directives]) -> bool:
    """Say whether a file asks `__has_include` for a name that a macro spells."""
    return any(
        b"has_include" in name.lower() or any(name in each.wrappers for each in others)
        for name in file.given_macros
    )


def _lookup(delimited: bytes, is_next: bool = False) -> Lookup:
    name = text_of(delimited[1:-1]) or None
    return Lookup(name, not delimited.startswith(b"<"), is_next)
