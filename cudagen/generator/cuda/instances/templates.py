"""Finds templates in a text, since a compiler reports only their instances.

This is a guess, so only advice rests on it, or a question that the compiler checks.
"""

import re
from collections.abc import Iterator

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
