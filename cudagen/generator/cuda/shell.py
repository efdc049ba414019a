"""Recognises and refuses the paths and flags that nvcc's shell would misread."""

import re
from typing import NoReturn

from ..report import UsageError
from ..system.files import IS_WINDOWS

# nvcc starts its stages through a shell, and wraps paths in double quotes without
# escaping them. It also splits an include path at commas.
_SHELL_SYNTAX = re.compile(r'%.*%|["\x00-\x1f]' if IS_WINDOWS else r'[$`"\x00-\x1f\\]')
_LIST_SYNTAX = re.compile("[,']")

# A character that a shell leaves alone even outside quotes. Inert text consists of
# these, with any quotes balanced.
_INERT = r"[\w@+=:,./ -]|[^\0-\x7f]|(?<=\w)~|" + (r"\\" if IS_WINDOWS else r"%|\\,")
_QUOTED = rf"""'(?:{_INERT})*'|"(?:{_INERT}|'(?:{_INERT})*')*\""""
_ESCAPED_QUOTES = "" if IS_WINDOWS else rf'|\\"(?:{_INERT})*\\"'
_INERT_TEXT = re.compile(f"(?:{_INERT}|{_QUOTED}{_ESCAPED_QUOTES})*", re.ASCII)


def survives_shell(text: str) -> bool:
    """Return whether a shell would only split this text and drop its quotes."""
    return bool(_INERT_TEXT.fullmatch(text))


def survives_quotes(text: str) -> bool:
    """Return whether a shell leaves this text unchanged inside double quotes."""
    return not (_SHELL_SYNTAX.search(text) or (IS_WINDOWS and "%" in text))


def refuse_unsafe(path: object, what: str, is_listed: bool = False) -> None:
    """Raise `UsageError` if nvcc would misread a path.

    Args:
        path: The path.
        what: How the message names it, such as "the source".
        is_listed: Whether nvcc reads it as a comma-separated list.
    """
    text = str(path)
    found = _SHELL_SYNTAX.search(text) or (is_listed and _LIST_SYNTAX.search(text))
    if found:
        raise UsageError(
            f"{what} {text} has {found[0]!r} in it, which nvcc would take for syntax. "
            "Rename it"
        )


def refuse_syntax(text: str, what: str) -> NoReturn:
    """Raise the `UsageError` for text that fails `survives_shell`."""
    inert = _INERT_TEXT.match(text)
    rest = text[inert.end() if inert else 0 :] or text
    raise UsageError(
        f"{what} {text} has {rest!r} in it, which nvcc's shell would act on. Take that "
        "out; the setting `define` takes any text, and `include` takes a folder"
    )
