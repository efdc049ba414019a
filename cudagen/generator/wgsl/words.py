"""Puts what is wrong with a contract in a shader's words, with cures that it has."""

import re

_OF_A_SHADER = {
    r"takes it as const: ": "only reads it: ",
    r"remove the const": "declare it var<storage, read_write>",
    r"the pointer's type": "the buffer's type",
    r"only a pointer": "only a buffer",
    r"what that points to": "its items",
    r"launch line": "@threads or @grid",
    r"or @grid and @block": "or `@grid groups`",
    r"give the launch": "give the dispatch",
    r"\b(the|no) kernel\b": r"\1 entry",
    r"\. In a backward, .*": "",
    r"`@block 16, 16`": "`@grid 16, 16`",
    r', sizeof, (x.dtype), (.*) and cpp\("any C\+\+ constant"\)': r", \1 and \2",
    r", or dtype\(.*\) for a type of C\+\+": "",
    r"\. For one of C\+\+, .*": ". Give a `const` of the shader its value",
    r"takes C\+\+ in quotes, .*": "is only for CUDA. Use a `const` of the shader",
    r"For an enumerator write .*": "Give a `const` of the shader any other value",
    r"`((?:array|vec|mat|atomic|[fiu](?:16|32|64)\b)[^`]*) ([\w.]+)`": r"`\2: \1`",
}


def reworded(problem: str) -> str:
    for cuda, own in _OF_A_SHADER.items():
        problem = re.sub(cuda, own, problem)
    return problem
