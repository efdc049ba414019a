"""C++ names from mangled symbols."""

import re
from collections.abc import Iterator
from itertools import chain, takewhile
from textwrap import dedent

import pycxxfilt

# Separate compilation wraps a static symbol in a prefix of the stated length.
_STATIC = re.compile(r"__nv_static_(\d+)_")
_PRIVATE_SCOPE = re.compile(r"(?:\(anonymous namespace\)|\b_INTERNAL_\w+)::")


def demangle(symbol: str) -> str:
    if prefix := _STATIC.match(symbol):
        symbol = symbol[prefix.end() + int(prefix[1]) + 1 :]
    try:
        text = pycxxfilt.itanium_demangle(symbol) if symbol.startswith("_Z") else None
    except ValueError:
        text = None
    return _PRIVATE_SCOPE.sub("", text or symbol)


def kernel_name(symbol: str) -> str:
    """Qualified and with template arguments, but without return type or parameters."""
    text = demangle(symbol)
    if not text.endswith(")"):
        return text
    name = text[: _opening(text, "(", ")")]
    # Only a template's symbol has the return type, which may be `enable_if<...>::type`.
    stem = name[: _opening(name, "<", ">")] if name.endswith(">") else name
    return name[stem.rfind(" ") + 1 :]


def type_name(name: str) -> str:
    """CUDA 12 mangles a template's instance. It gets the spelling that 13 gives it."""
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
    """Where the bracket that ends the text was opened."""
    depth = 0
    for index in reversed(range(len(text))):
        depth += (text[index] == closer) - (text[index] == opener)
        if depth == 0:
            return index
    return len(text)


def unqualified(name: str) -> str:
    base, bracket, arguments = name.partition("<")
    return base.rpartition("::")[2] + bracket + arguments


# MERGED: Finds templates in a text, since a compiler reports only their instances.
# MERGED:
# MERGED: This is a guess, so only advice rests on it, or a question that the compiler checks.
_NOT_CODE = re.compile(
    r"""//[^\n]*|/\*(?s:.*?)\*/|"(?:\\.|[^"\\\n])*"|'\\?.'"""
    r"|^[ \t]*\#(?:.*\\\n)*.*",  # In a macro, the name may be one of its parameters.
    re.MULTILINE,
)
ATTRIBUTE = re.compile(r"__(?!global__)\w+__\s*\((?:[^()]|\([^()]*\))*\)")
_KERNEL = re.compile(r"(.*?)\b__global__\b[^(]*?\b(\w+)\s*\(", re.DOTALL)
_NAMESPACE = re.compile(r"\bnamespace\s+([\w:]+)\s*$")
_INTEGER = re.compile(r"\b(?:int|unsigned|long|short|char|auto|size_t|u?int\d+_t)\b")


def example_instances(text: str) -> dict[str, str]:
    """For each template kernel that the text defines, an instance that suits it."""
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
    """With as many lines."""

    def blanked(match: re.Match[str]) -> str:
        return match[0] if match[0][0] == '"' else " " + "\n" * match[0].count("\n")

    return re.sub(r'"(?:\\.|[^"\\\n])*"|//[^\n]*|/\*(?s:.*?)\*/', blanked, text)


def template_header(code: str) -> str | None:
    """What stands between the brackets of its first `template <...>`, if it has one."""
    _, *rest = re.split(r"\btemplate\s*<", without_comments(code), maxsplit=1)
    parentheses = angles = 0
    for token in re.finditer(r"<<|[<>]=|->|[<>()]", "".join(rest)):
        parentheses += (token[0] == "(") - (token[0] == ")")
        angles += 0 if parentheses else (token[0] == "<") - (token[0] == ">")
        if angles < 0:
            return " ".join(rest[0][: token.start()].split())
    return None


def template_names(header: str) -> list[str]:
    """The last word of each parameter, which is its name if it has one."""
    declared = (each.partition("=")[0] for each in _parameters(f"{header}>"))
    return [re.findall(r"\w+", f"_ {each}")[-1] for each in declared]


def _parameters(text: str) -> Iterator[str]:
    """`text` starts within the angle brackets. Inner brackets are left out."""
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
    """Nothing for one with a default; its own name where no value suggests itself."""
    if "=" in parameter:
        return ""
    if re.fullmatch(r"(?:class|typename)\b[\s.]*\w*", parameter):
        return "float"
    if re.search(r"\bbool\b", parameter):
        return "true"
    if _INTEGER.search(parameter):
        return "32"
    return str(re.findall(r"\w+", f"_ {parameter}")[-1])


# MERGED: The doc comment above a line that the compiler pointed to.
# The compiler gives the line of the name, which may not be where a declaration starts.
_LEADS_INTO_NAME = re.compile(
    r"(?:template|requires|static|inline|void|typedef|extern|#pragma|__\w+__|\[\[)"
    r"(?:(?![;{}]).)*|(?!\*)[^;{}#/]*[,>]"
)


def declaration_start(lines: list[str], line: int) -> int:
    line = min(line, len(lines) + 1)
    while line > 1 and _LEADS_INTO_NAME.fullmatch(lines[line - 2].strip()):
        line -= 1
    return line


def comment_above(lines: list[str], line: int) -> str:
    above = (
        lines[i].strip() for i in reversed(range(declaration_start(lines, line) - 1))
    )
    last = next(above, "")
    if last.endswith("*/"):
        found = [last]
        while "/*" not in found[-1] and (text := next(above, None)) is not None:
            found.append(text)
        if not found[-1].startswith("/*"):
            return ""  # It trails the code before it.
        found[0] = re.sub(r"\s*\*+/$", "", found[0])
        found = [re.sub(r"^(?:/\*+!?|\*+)", "", text) for text in found]
    else:
        comments = takewhile(lambda text: text.startswith("//"), chain([last], above))
        found = [re.sub(r"^/+!?", "", text) for text in comments]
    # A row of dashes is decoration.
    kept = ("" if re.fullmatch(r"\s*[-=*/#]{4,}", t) else t for t in reversed(found))
    return dedent("\n".join(kept)).strip()
