"""The doc comment above a line that the compiler pointed to."""

import re
from textwrap import dedent

# The compiler gives the line of the name, which may not be where a declaration starts.
_LEADS_INTO_NAME = re.compile(
    r"(?:template|requires|static|inline|void|typedef|extern|#pragma|__\w+__|\[\[)"
    r"(?:(?![;{}]).)*|[^;{}#/]*[,>]"
)


def comment_above(lines: list[str], line: int) -> str:
    above = [text.strip() for text in lines[max(line - 200, 0) : max(line - 1, 0)]]
    while above and _LEADS_INTO_NAME.fullmatch(above[-1]) and above[-1][0] != "*":
        above.pop()
    found: list[str] = []
    if above and above[-1].endswith("*/"):
        while above and (not found or "/*" not in found[0]):
            found.insert(0, above.pop())
        if not found[0].startswith("/*"):
            return ""  # It trails the code before it.
        found[-1] = re.sub(r"\s*\*+/$", "", found[-1])
        found = [re.sub(r"^(?:/\*+!?|\*+)", "", text) for text in found]
    else:
        while above and above[-1].startswith("//"):
            found.insert(0, re.sub(r"^/+!?", "", above.pop()))
    # A row of dashes is decoration.
    text = "\n".join("" if re.fullmatch(r"\s*[-=*/#]{4,}", t) else t for t in found)
    return dedent(text).strip()


def template_kernels(text: str) -> list[str]:
    """The names that look like template kernels. Only a warning rests on this guess."""
    code = re.sub(r"//[^\n]*|/\*.*?\*/", " ", text, flags=re.DOTALL)
    # In a macro's definition, the name would be one of its parameters.
    code = re.sub(r"(?m)^[ \t]*#(?:.*\\\n)*.*", " ", code)
    code = re.sub(r"__(?!global__)\w+__\s*\((?:[^()]|\([^()]*\))*\)", " ", code)
    heads = re.findall(r"\btemplate\s*<[^;{}]*?\b__global__\b([^;{}(]*)\(", code)
    names = (re.search(r"\b(\w+)\s*$", head) for head in heads)
    return list(dict.fromkeys(name[1] for name in names if name))
