"""Recognises and refuses the paths and flags that nvcc's shell would misread."""

import re
from typing import NoReturn

from ...reporting.errors import UsageError
from ...system.paths import IS_WINDOWS

# nvcc starts its stages through a shell, with paths in bare double quotes. It also
# reads an include path as a list.
_SHELL_SYNTAX = re.compile(r'%.*%|["\x00-\x1f]' if IS_WINDOWS else r'[$`"\x00-\x1f\\]')
_LIST_SYNTAX = re.compile("[,']")

# What a shell leaves alone even outside quotes, and such text in balanced quotes.
_INERT = r"[\w@+=:,./ \x80-\U0010ffff-]|(?<=\w)~|" + (r"\\" if IS_WINDOWS else r"%|\\,")
_QUOTED = rf"""'(?:{_INERT})*'|"(?:{_INERT}|'(?:{_INERT})*')*\""""
_ESCAPED_QUOTES = "" if IS_WINDOWS else rf'|\\"(?:{_INERT})*\\"'
_INERT_TEXT = re.compile(f"(?:{_INERT}|{_QUOTED}{_ESCAPED_QUOTES})*", re.ASCII)


def survives_shell(text: str) -> bool:
    """Say whether a shell does no more to this text than split it and drop quotes."""
    return bool(_INERT_TEXT.fullmatch(text))


def survives_quotes(text: str) -> bool:
    """Say whether a shell leaves this text as it is between double quotes."""
    return not (_SHELL_SYNTAX.search(text) or (IS_WINDOWS and "%" in text))


def refuse_unsafe(path: object, what: str, is_listed: bool = False) -> None:
    """Raise if nvcc would misread a path that it quotes, or one of a list of those."""
    text = str(path)
    found = _SHELL_SYNTAX.search(text) or (is_listed and _LIST_SYNTAX.search(text))
    if found:
        raise UsageError(
            f"{what} {text} has {found[0]!r} in it, which nvcc would take for syntax. "
            "Rename it"
        )


def refuse_syntax(text: str, what: str) -> NoReturn:
    """Raise the error for text that does not survive the shell."""
    inert = _INERT_TEXT.match(text)
    rest = text[inert.end() if inert else 0 :] or text
    raise UsageError(
        f"{what} {text} has {rest!r} in it, which nvcc's shell would act on. Take that "
        "out; the setting `define` takes any text, and `include` takes a folder"
    )
