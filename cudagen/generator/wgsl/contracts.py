"""Gives a shader's entry points their doc comments and contracts.

naga's command line drops comments, so they are read from the source, which by now is
known to be valid.
"""

import re
from collections.abc import Collection, Iterator
from dataclasses import replace

from ...runtime.errors import suggest
from ...runtime.schema.contracts import DEVICE_NAMES, mapped_arrays
from ..contracts.comments import (
    SplitSource,
    as_doc,
    check_plain_comment,
    documented,
    placed,
    refuse_strays,
)
from ..contracts.expressions import has_slice, names_in
from ..contracts.linking import link
from ..contracts.mistakes import Line, Mistakes
from ..contracts.names import for_compiler
from ..contracts.parser import Draft, read
from ..contracts.steps import Composite, link_composites
from ..contracts.tags import CALL, has_steps
from ..model.module import Constant, Fields, ModuleModel
from ..project.recipes import MAY_BE_ABSENT, Job, Recipe
from .naga import Naga
from .shader import Shader

# The tags that a shader cannot have, and why.
_ONLY_CUDA = {
    "@block": "@workgroup_size gives the block",
    "@shared": "var<workgroup> has its own size",
    "@cluster": "WebGPU has no clusters",
    "@backward": "shaders do not run under autograd",
    "@deterministic": "shaders do not follow torch's modes",
    "@autocast": "shaders do not follow torch's modes",
    "@batch": "shaders do not run under vmap, or on shards",
}

_START = re.compile(r"//[^\n-\r\x85\u2028\u2029]*|/\*")
_NESTING = re.compile(r"/\*|\*/")
_COMMENTED_OUT_ENTRY = re.compile(r"\s*(?:@\w+(?:\(.*?\))?\s+)*fn\s+\w+\s*\(")

# Errors in contracts are written for CUDA. These patterns reword them for a shader.
_SHADER_WORDING = {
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
    r", or dtype\(.*\) for a C\+\+ type": "",
    r"\. For a C\+\+ function, .*": ". Give a `const` of the shader its value",
    r"takes C\+\+ in quotes, .*": "is only for CUDA. Use a `const` of the shader",
    r"For an enumerator write .*": "Give a `const` of the shader any other value",
    r"`((?:array|vec|mat|atomic|[fiu](?:16|32|64)\b)[^`]*) ([\w.]+)`": r"`\2: \1`",
}


async def attach(job: Job[Naga], model: ModuleModel, shader: Shader) -> ModuleModel:
    """Return the model with doc comments and contracts, or raise `BuildError`."""
    comments, mistakes = _Comments(shader.label, shader.text), Mistakes(_reworded)
    written = _from_settings(job.recipe, model.functions, mistakes)
    kernels, taken = [], set()
    for kernel in model.kernels:
        comment, setting = comments.of(kernel.name), written.get(kernel.name, [])
        if has_steps(comment):  # It is a composite's, and not this entry's.
            comment = []
        if has_steps(setting):
            setting = []
        kernel = replace(kernel, doc=as_doc(comment))
        taken.update(comment)
        has_contract = setting or any(CALL.match(line.text) for line in comment)
        draft = read(setting or comment, mistakes) if has_contract else None
        if not has_contract:
            check_plain_comment(comment, mistakes)
        if draft and _suits_a_shader(draft, shader, mistakes):
            constants = await _constants(draft, kernel.params, shader, comments.code)
            doc = documented(kernel.doc, draft, setting)
            kernel = replace(kernel, doc=doc, constants=constants)
            kernel = replace(kernel, contract=link(draft, kernel, False, mistakes))
        kernels.append(kernel)
    has_contracts = written or "@call" in shader.text
    others = [("", lines) for lines in comments.besides(taken)] if has_contracts else []
    composites = []
    for key, lines in (*others, *written.items()):
        if not has_steps(lines):
            if not key:
                refuse_strays(lines, "@compute function", mistakes)
        elif (draft := read(lines, mistakes)) and _suits_a_shader(
            draft, shader, mistakes
        ):
            constants = await _constants(draft, (), shader, comments.code)
            composites.append(Composite(lines, draft, constants, key))
    mistakes.raise_any()
    linked = link_composites(composites, kernels, mistakes)
    return replace(
        model,
        kernels=tuple(kernels),
        composites=tuple(composite for composite, _ in linked),
        definitions={t: as_doc(comments.of(t.spelled)) for t in model.definitions},
        warnings=(*model.warnings, *mistakes.warnings()),
    )


def _from_settings(
    recipe: Recipe, entries: tuple[str, ...], mistakes: Mistakes
) -> dict[str, list[Line]]:
    """Return the lines of each contract in the settings, by its entry's name.

    A composite is listed under its whole key, to keep any `MAY_BE_ABSENT` prefix.
    """
    written = {}
    for key, text in recipe.settings.contracts.items():
        name = key.removeprefix(MAY_BE_ABSENT)
        heading, *lines = placed(recipe.settings_file, name, text)
        written[key if has_steps(lines) else name] = lines
        if name == key and name not in entries and not has_steps(lines):
            cure = suggest(name, entries) or ". Remove it"
            mistakes.add(heading, f"no compute entry is called {name}{cure}")
    return written


def _suits_a_shader(draft: Draft, shader: Shader, mistakes: Mistakes) -> bool:
    """Return whether a draft is valid for a shader, and report any errors."""
    before = mistakes.count
    for tag, why in _ONLY_CUDA.items():
        if tag in draft.lines:
            mistakes.add(draft.lines[tag], f"{why}. Remove {tag}")
    for name in draft.tunes:
        mistakes.add(draft.lines[name], "@tune is only for CUDA. Write a @let")
    for name, value in draft.lets.items():
        if mapped_arrays({name: value}):
            mistakes.add(draft.lines[name], "tensor_map is only for CUDA. Remove it")
    for name in shader.overrides.keys() & {*draft.lets, *draft.operands}:
        mistakes.add(
            draft.lines[name],
            f"{name} is an override, which a call cannot set. Give it a value in "
            "`define`, or make it an immediate",
        )
    for line, expression in draft.uses:
        if has_slice(expression, lets={}):
            mistakes.add(line, "a shader takes no slice. Index the array in the shader")
        for name in names_in(expression):
            if name in DEVICE_NAMES or "(" in name:
                problem = f"{name} is only for CUDA. Use a `const` of the shader"
                mistakes.add(line, problem)
    return mistakes.count == before


async def _constants(
    draft: Draft, params: Fields, shader: Shader, code: str
) -> dict[str, Constant]:
    """Return the constants that a draft uses.

    Each costs a run of naga, so only names that the shader declares are tried.
    """
    declared = set(re.findall(r"\b(?:const|override)\s+(\w+)", code))
    names = [name for name in for_compiler(draft, params) if name in declared]
    values = {name: await shader.value_of(name) for name in names}
    return {name: value for name, value in values.items() if value is not None}


class _Comments:
    """A shader's comments, by the function or struct that each belongs to."""

    def __init__(self, label: str, text: str) -> None:
        split = SplitSource(label, text, _comment_spans(text))
        self.code = split.code
        self._lines, self._trailing = split.leading, split.trailing
        self._code_lines = self.code.split("\n")
        heads = re.finditer(
            r"(?:\A|(?<=[;}]))\s*+[^;{}]*?\b(fn|struct)\s+([^\s({]+)", self.code
        )
        self._heads = {head[2]: head for head in heads}

    def of(self, name: str) -> list[Line]:
        """Return the comment lines above a function or struct, or in its attributes."""
        if not (head := self._heads.get(name)):  # naga declares some structs itself.
            return []
        start = head.end() - len(head[0].lstrip())
        first = self.code.count("\n", 0, start) + 1
        last = first + self.code.count("\n", start, head.end())
        if self.code[self.code.rfind("\n", 0, start) + 1 : start].strip():
            return []  # The comment belongs to the earlier code on that line.
        while self._is_only_comment(first - 1) and not self._is_dead(first - 1):
            first -= 1
        return [self._lines[n] for n in range(first, last + 1) if n in self._lines]

    def besides(self, taken: Collection[Line]) -> Iterator[list[Line]]:
        """Yield each comment that is not `taken`, unless its entry is commented out."""
        yield from ([line] for line in self._trailing)
        block: list[Line] = []
        for number, line in self._lines.items():
            if self._is_dead(number):
                block = []
            elif line not in taken:
                block.append(line)
            goes_on = self._is_only_comment(number) and number + 1 in self._lines
            if block and not goes_on:
                yield block
                block = []

    def _is_only_comment(self, number: int) -> bool:
        return number in self._lines and not self._code_lines[number - 1].strip()

    def _is_dead(self, number: int) -> bool:
        return bool(_COMMENTED_OUT_ENTRY.match(self._lines[number].text))


def _comment_spans(text: str) -> Iterator[tuple[int, int]]:
    """Yield the offsets of each comment. Block comments may nest."""
    end = 0
    while start := _START.search(text, end):
        end, depth = start.end(), int(start[0] == "/*")
        while depth and (mark := _NESTING.search(text, end)):
            end, depth = mark.end(), depth + (1 if mark[0] == "/*" else -1)
        yield start.start(), end


def _reworded(problem: str) -> str:
    for cuda, own in _SHADER_WORDING.items():
        problem = re.sub(cuda, own, problem)
    return problem
