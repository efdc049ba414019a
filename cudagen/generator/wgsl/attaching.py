"""Gives the entries of a model their doc comments and contracts."""

import re
from dataclasses import replace

from ...runtime.errors import suggest
from ...runtime.schema.contracts import DEVICE_NAMES, mapped_arrays
from ..contracts.expressions import names_in
from ..contracts.linking import link
from ..contracts.mistakes import Line, Mistakes
from ..contracts.names import for_compiler
from ..contracts.places import documented, placed
from ..contracts.reading import Draft, read
from ..contracts.strays import check_plain_comment, refuse_strays
from ..contracts.tags import CALL
from ..model.module import Constant, Kernel, ModuleModel
from ..project.jobs import Job
from ..project.recipes import MAY_BE_ABSENT, Recipe
from .comments import Comments, as_doc
from .compiling import Shader
from .naga import Naga
from .words import reworded

_ONLY_CUDA = {
    "@block": "@workgroup_size gives the block",
    "@shared": "var<workgroup> has its own size",
    "@cluster": "WebGPU has no clusters",
    "@backward": "shaders do not run under autograd",
}


async def attach(job: Job[Naga], model: ModuleModel, shader: Shader) -> ModuleModel:
    comments, mistakes = Comments(shader.label, shader.text), Mistakes(reworded)
    written = _from_settings(job.recipe, model.functions, mistakes)
    kernels, taken = [], set()
    for kernel in model.kernels:
        comment, setting = comments.of(kernel.name), written.get(kernel.name, [])
        kernel = replace(kernel, doc=as_doc(comment))
        taken.update(comment)
        has_contract = setting or any(CALL.match(line.text) for line in comment)
        draft = read(setting or comment, mistakes) if has_contract else None
        if not has_contract:
            check_plain_comment(comment, mistakes)
        if draft and _suits_a_shader(draft, shader, mistakes):
            constants = await _constants(draft, kernel, shader, comments.code)
            doc = documented(kernel.doc, draft, setting)
            kernel = replace(kernel, doc=doc, constants=constants)
            kernel = replace(kernel, contract=link(draft, kernel, False, mistakes))
        kernels.append(kernel)
    has_contracts = written or "@call" in shader.text
    for comment in comments.besides(taken) if has_contracts else ():
        refuse_strays(comment, "@compute function", mistakes)
    mistakes.raise_any()
    return replace(
        model,
        kernels=tuple(kernels),
        definitions={t: as_doc(comments.of(t.spelled)) for t in model.definitions},
        warnings=(*model.warnings, *mistakes.warnings()),
    )


def _from_settings(
    recipe: Recipe, entries: tuple[str, ...], mistakes: Mistakes
) -> dict[str, list[Line]]:
    written = {}
    for key, text in recipe.settings.contracts.items():
        name = key.removeprefix(MAY_BE_ABSENT)
        heading, *written[name] = placed(recipe.settings_file, name, text)
        if name == key and name not in entries:
            cure = suggest(name, entries) or ". Remove it"
            mistakes.add(heading, f"no compute entry is called {name}{cure}")
    return written


def _suits_a_shader(draft: Draft, shader: Shader, mistakes: Mistakes) -> bool:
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
        for name in names_in(expression):
            if name in DEVICE_NAMES or "(" in name:
                problem = f"{name} is only for CUDA. Use a `const` of the shader"
                mistakes.add(line, problem)
    return mistakes.count == before


async def _constants(
    draft: Draft, kernel: Kernel, shader: Shader, code: str
) -> dict[str, Constant]:
    """Most names are only sizes, and must not cost a compile."""
    declared = set(re.findall(r"\b(?:const|override)\s+(\w+)", code))
    names = [name for name in for_compiler(draft, kernel.params) if name in declared]
    values = {name: await shader.value_of(name) for name in names}
    return {name: value for name, value in values.items() if value is not None}
