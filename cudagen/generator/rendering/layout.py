"""Lays out plain statements as black would, which takes milliseconds for each.

It knows only what the templates write, and gives up on whatever else it meets.
"""

import re

_WIDTH, _INDENT = 88, "    "

_TRIPLE_QUOTED = r'"""[^"\\]*(?:(?:\\.|"(?!""))[^"\\]*)*"""'
_STATEMENT = re.compile(rf'(\n*)( *)([^\n"]*)({_TRIPLE_QUOTED})?\n', re.DOTALL)
_STRING = re.compile(r"'([\w .:<>,*&$()-]*)'", re.ASCII)
# With no operator that black would space, and no number that it would respell.
_PLAIN = re.compile(r'(?:[\w .,:=|*/@()\[\]]|-[\d>]|"[^"]*")*', re.ASCII)
_ASSIGNED = re.compile(r"\w{1,40}(?:: \w{1,9})? = ", re.ASCII)
_DOCSTRING = re.compile(r'"""(?![ "])(?:[ -\[\]-~]|(?<! )\n)+(?<![ "])"""')
_DEFINITION = re.compile(r"(def \w+\()([^()\"]+)(\) -> \w+:(?: \.\.\.)?)")
_PARAMETER = re.compile(r"(?:[^\[, ]|\[(?:[^\[\]]|\[[^\[\]]*\])*\]|(?<!,) )+")
_IMPORT = re.compile(r"(from [\w.]+ import )(.+)")
_SYMBOLS = re.compile(r'(FUNCTIONS: \w+\[\w+, \.\.\.\] = )\(((?:"[\w$]+",? ?)+)\)')
_COMMENTED = re.compile(r"\w+: \w+  # [\w .]+")


class _UnsureError(Exception):
    pass


def laid_out(text: str) -> str | None:
    """None if it takes black."""
    lines: list[str] = []
    position, above = 0, ""  # the last statement that was not indented
    try:
        while match := _STATEMENT.match(text, position):
            position = match.end()
            empty, indent, code, literal = match.groups("")
            if not (code or literal):
                continue
            count = len(empty) if indent else _empty_lines(above, code, len(empty))
            lines += [""] * count
            if literal:
                if not _is_settled(indent, code, literal):
                    return None
                lines.append(indent + code + literal)
            elif not lines and code.startswith("# "):
                lines.append(code)
            else:
                lines += _wrapped(indent, _STRING.sub(r'"\1"', code))
            above = above if indent else code
    except _UnsureError:
        return None
    return "\n".join([*lines, ""]) if position == len(text) else None


def _empty_lines(above: str, code: str, written: int) -> int:
    if not above or above.startswith("@"):
        return 0
    if code.startswith(("@", "def ", "class ")):
        return 0 if above.endswith(": ...") and not written else 2
    return 2 if above.startswith(("def ", "class ")) else min(written, 2)


def _is_settled(indent: str, code: str, literal: str) -> bool:
    """Whether black leaves a triple-quoted literal, and what leads to it, alone."""
    if code:
        return bool(_ASSIGNED.fullmatch(code)) and literal.startswith('"""\\\n')
    # It would take out a further indent that all later lines of a docstring share.
    if "\n" in literal and not re.search(rf'\n{indent}[^ "]', literal):
        return False
    return bool(_DOCSTRING.fullmatch(literal.replace(f'\n{indent}"""', '"""')))


def _wrapped(indent: str, code: str) -> list[str]:
    """On one line; or with its items on one line between brackets; or one to a line."""
    if symbols := _SYMBOLS.fullmatch(code):
        if len(code) <= _WIDTH:
            return [code]
        items = symbols[2].replace(",", " ").split()
        return [f"{symbols[1]}(", *(f"{_INDENT}{each}," for each in items), ")"]
    if not (_PLAIN.fullmatch(code) or _COMMENTED.fullmatch(code)):
        raise _UnsureError
    if len(indent + code) <= _WIDTH:
        return [indent + code]
    if found := _IMPORT.fullmatch(code):
        head, items, tail = f"{found[1]}(", found[2].split(", "), ")"
    elif found := _DEFINITION.fullmatch(code):
        head, items, tail = found[1], _PARAMETER.findall(found[2]), found[3]
        if ", ".join(items) != found[2]:
            raise _UnsureError
        if len(items) > 1 and len(_INDENT + found[2]) <= _WIDTH:
            return _fitting(indent, head, _INDENT + found[2], tail)
    else:
        raise _UnsureError
    return _fitting(indent, head, *(f"{_INDENT}{each}," for each in items), tail)


def _fitting(indent: str, *lines: str) -> list[str]:
    if len(indent) + max(map(len, lines)) > _WIDTH:
        raise _UnsureError
    return [indent + line for line in lines]
