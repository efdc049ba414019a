"""Refuses the paths that nvcc would misread."""

import re

from ...reporting.errors import UsageError
from ...system.paths import IS_WINDOWS

# nvcc starts its stages through a shell, with paths in bare double quotes. It also
# reads an include path as a list.
_SHELL_SYNTAX = re.compile(r'%.*%|["\x00-\x1f]' if IS_WINDOWS else r'[$`"\x00-\x1f\\]')
_LIST_SYNTAX = re.compile("[,']")


def refuse_unsafe(path: object, what: str, is_listed: bool = False) -> None:
    text = str(path)
    found = _SHELL_SYNTAX.search(text) or (is_listed and _LIST_SYNTAX.search(text))
    if found:
        raise UsageError(
            f"{what} {text} has {found[0]!r} in it, which nvcc would take for syntax. "
            "Rename it"
        )
