"""Small parsers of C++ text: mangled names, template headers and doc comments.

Those that read source code are heuristics. Their results go only into documentation,
into advice, or into questions that the compiler then checks.
"""

import re
from collections.abc import Iterator
from itertools import chain, takewhile
from textwrap import dedent

import pycxxfilt

# Separate compilation adds a prefix to a static symbol. The number gives its length.
_STATIC = re.compile(r"__nv_static_(\d+)_")
_PRIVATE_SCOPE = re.compile(r"(?:\(anonymous namespace\)|\b_INTERNAL_\w+)::")

_NOT_CODE = re.compile(
    r"""//[^\n]*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|'\\?.'"""
    r"|^[ \t]*\#(?:.*\\\n)*.*",  # Skip macros, whose kernel names may be parameters.
    re.MULTILINE,
)
ATTRIBUTE = re.compile(r"__(?!global__)\w+__\s*\((?:[^()]|\([^()]*\))*\)")
_KERNEL = re.compile(r"(.*?)\b__global__\b[^(]*?\b(\w+)\s*\(", re.DOTALL)
_NAMESPACE = re.compile(r"\bnamespace\s+([\w:]+)\s*$")
_INTEGER = re.compile(r"\b(?:int|unsigned|long|short|char|auto|size_t|u?int\d+_t)\b")

# A line that is part of the declaration below it, such as `template <class T>`.
_LEADS_INTO_NAME = re.compile(
    r"(?:template|requires|static|inline|void|typedef|extern|#pragma|__\w+__|\[\[)"
    r"(?:(?![;{}]).)*|(?!\*)[^;{}#/]*[,>]"
)


def demangle(symbol: str) -> str:
    """Return a symbol's C++ name, without any private namespace."""
    if prefix := _STATIC.match(symbol):
        symbol = symbol[prefix.end() + int(prefix[1]) + 1 :]
    try:
        text = pycxxfilt.itanium_demangle(symbol) if symbol.startswith("_Z") else None
    except ValueError:
        text = None
    return _PRIVATE_SCOPE.sub("", text or symbol)


def kernel_name(symbol: str) -> str:
    """Return a kernel's qualified name, with template arguments but no parameters."""
    text = demangle(symbol)
    if not text.endswith(")"):
        return text
    name = text[: _opening(text, "(", ")")]
    # Only a template's symbol has the return type, which may be `enable_if<...>::type`.
    stem = name[: _opening(name, "<", ">")] if name.endswith(">") else name
    return name[stem.rfind(" ") + 1 :]


def type_name(name: str) -> str:
    """Return a type's DWARF name as CUDA 13 spells it; CUDA 12 mangles templates."""
    text = demangle(name)
    if text == name or not text.endswith(">"):
        return text
    start = _opening(text, "<", ">")
    spelled, depth = text[:start].rpartition("::")[2], 0
    for character in text[start:]:
        depth += (character in "<(") - (character in ">)")
        if not (depth == 1 and character == " " and spelled.endswith(",")):
            spelled += character
    return spelled


def _opening(text: str, opener: str, closer: str) -> int:
    """Return the index of the bracket that the text's last character closes."""
    depth = 0
    for index in reversed(range(len(text))):
        depth += (text[index] == closer) - (text[index] == opener)
        if depth == 0:
            return index
    return len(text)


def unqualified(name: str) -> str:
    """Remove a name's namespaces, but not those of its template arguments."""
    base, bracket, arguments = name.partition("<")
    return base.rpartition("::")[2] + bracket + arguments


def example_instances(text: str) -> dict[str, str]:
    """Return a plausible instance of each template kernel that a text defines.

    The result maps a bare name to an item for `instantiate`, such as
    `geo::fill<float>`.
    """
    if "__global__" not in text:
        return {}
    code = ATTRIBUTE.sub(" ", _NOT_CODE.sub(" ", text))
    found: dict[str, str] = {}
    scopes: list[str] = []
    pieces = re.split("([{};])", code)
    for head, mark in zip(pieces[::2], pieces[1::2], strict=False):
        if mark == "}":
            del scopes[-1:]
        elif mark == "{":  # A declaration would end in `;`.
            _, *rest = re.split(r"\btemplate\s*<", head, maxsplit=1)
            kernel = rest and "__global__" in rest[0] and _KERNEL.match(rest[0])
            if kernel and (parameters := list(_parameters(kernel[1]))):
                arguments = ", ".join(filter(None, map(_argument, parameters)))
                qualified = "::".join(filter(None, [*scopes, kernel[2]]))
                found.setdefault(kernel[2], f"{qualified}<{arguments}>")
            namespace = _NAMESPACE.search(head)
            scopes.append(namespace[1] if namespace else "")
    return found


def without_comments(text: str) -> str:
    """Remove the comments from code, keeping its line numbers."""

    def blanked(match: re.Match[str]) -> str:
        return match[0] if match[0][0] == '"' else " " + "\n" * match[0].count("\n")

    return re.sub(r'"(?:\\.|[^"\\\n])*"|//[^\n]*|/\*(?s:.*?)\*/', blanked, text)


def template_header(code: str) -> str | None:
    """Return the text between the brackets of the first `template <...>`, if any."""
    _, *rest = re.split(r"\btemplate\s*<", without_comments(code), maxsplit=1)
    parentheses = angles = 0
    for token in re.finditer(r"<<|[<>]=|->|[<>()]", "".join(rest)):
        parentheses += (token[0] == "(") - (token[0] == ")")
        angles += 0 if parentheses else (token[0] == "<") - (token[0] == ">")
        if angles < 0:
            return " ".join(rest[0][: token.start()].split())
    return None


def template_names(header: str) -> list[str]:
    """Return the last word of each template parameter: its name, if it has one."""
    declared = (each.partition("=")[0] for each in _parameters(f"{header}>"))
    return [re.findall(r"\w+", f"_ {each}")[-1] for each in declared]


def _parameters(text: str) -> Iterator[str]:
    """Yield the template parameters of a text that starts after the opening `<`.

    Anything within nested brackets is left out.
    """
    depth, parameter = 0, ""
    for token in re.findall(r"<<|[<>=!]=|.", text, re.DOTALL):
        depth += (token in ("<", "(")) - (token in (">", ")"))
        if depth < 0 or (depth == 0 and token == ","):
            if parameter.strip():
                yield parameter.strip()
            if depth < 0:
                return
            parameter = ""
        elif depth == 0:
            parameter += token


def _argument(parameter: str) -> str:
    """Return an example argument for a template parameter; "" if it has a default."""
    if "=" in parameter:
        return ""
    if re.fullmatch(r"(?:class|typename)\b[\s.]*\w*", parameter):
        return "float"
    if re.search(r"\bbool\b", parameter):
        return "true"
    if _INTEGER.search(parameter):
        return "32"
    return str(re.findall(r"\w+", f"_ {parameter}")[-1])


def declaration_start(lines: list[str], line: int) -> int:
    """Return a declaration's first line, given the line that holds its name."""
    line = min(line, len(lines) + 1)
    while line > 1 and _LEADS_INTO_NAME.fullmatch(lines[line - 2].strip()):
        line -= 1
    return line


def comment_above(lines: list[str], line: int) -> str:
    """Return the doc comment of the declaration whose name is on `line`."""
    above = (
        lines[i].strip() for i in reversed(range(declaration_start(lines, line) - 1))
    )
    last = next(above, "")
    if last.endswith("*/"):
        found = [last]
        while "/*" not in found[-1] and (text := next(above, None)) is not None:
            found.append(text)
        if not found[-1].startswith("/*"):
            # The comment follows code on its line, and so belongs to that code.
            return ""
        found[0] = re.sub(r"\s*\*+/$", "", found[0])
        found = [re.sub(r"^(?:/\*+!?|\*+)", "", text) for text in found]
    else:
        comments = takewhile(lambda text: text.startswith("//"), chain([last], above))
        found = [re.sub(r"^/+!?", "", text) for text in comments]
    # A row of dashes is decoration.
    kept = ("" if re.fullmatch(r"\s*[-=*/#]{4,}", t) else t for t in reversed(found))
    return dedent("\n".join(kept)).strip()
