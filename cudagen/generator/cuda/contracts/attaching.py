"""Gives the kernels of a model their contracts."""

import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from ....runtime.description.contracts import INPUT
from ...building.processes import Runner, together
from ...contracts.backward import Backwards
from ...contracts.expressions import names_in
from ...contracts.families import with_dtype_choices
from ...contracts.linking import link
from ...contracts.mistakes import Line, Mistakes
from ...contracts.names import for_compiler
from ...contracts.places import documented
from ...contracts.reading import Draft, read
from ...model.module import Kernel, ModuleModel, by_family, is_family
from ...tuning.lines import check_tuned_names, with_tuned_names
from ..compiling.assembling import Compiled
from ..compiling.linking import calls_device_runtime
from ..compiling.unit import Unit
from ..instances.templates import template_names
from ..toolchain.toolkit import CudaJob
from .asking import Answers, Question, ask
from .comments import Texts
from .finding import Found, find_contracts

_DECLARES = (
    r"(?:#\s*define\s+|\benum\b[^;()]*\b){name}\b(?!\s*[(\[])"
    r"|\b(?:const|constexpr)\b[^;()]*\b{name}\s*[={{]"
)


async def attach(
    job: CudaJob,
    model: ModuleModel,
    compiled: Sequence[Compiled],
    texts: dict[str, str],
    runner: Runner,
    scratch: Path,
) -> ModuleModel:
    mistakes = Mistakes()
    attacher = _Attacher(job, model.kernels, Texts(texts), mistakes)
    answers = await together(attacher.ask(each, runner, scratch) for each in compiled)
    kernels = attacher.kernels(dict(zip(map(str, job.targets), answers, strict=True)))
    if len(job.recipe.sources) > 1:
        kernels = [_with_source(kernel, compiled) for kernel in kernels]
    warnings = *model.warnings, *mistakes.warnings()
    return replace(model, kernels=with_dtype_choices(kernels), warnings=warnings)


def _with_source(kernel: Kernel, compiled: Sequence[Compiled]) -> Kernel:
    """Only the source that defines a template can emit its tuned instances."""
    if not (kernel.contract and kernel.contract.tunes):
        return kernel
    holder = next(each for each in compiled if str(each.target) in kernel.usage)
    source = holder.source_of(kernel.symbol)
    return replace(kernel, contract=kernel.contract._replace(source=source))


class _Attacher:
    def __init__(
        self, job: CudaJob, kernels: Sequence[Kernel], texts: Texts, mistakes: Mistakes
    ) -> None:
        self._job, self._kernels, self._texts = job, kernels, texts
        self._mistakes = mistakes
        self._found = find_contracts(job.recipe, kernels, texts, mistakes)
        self._draft = cache(self._read)
        self._may_define = cache(self._looks_defined)
        self._questions = list(map(self._questions_of, self._found))

    def _read(self, lines: tuple[Line, ...], header: str) -> Draft | None:
        draft = read(lines, self._mistakes)
        if not (draft and draft.tunes):
            return draft
        is_constant = partial(self._may_define, header="")
        return with_tuned_names(
            draft, template_names(header), is_constant, self._mistakes
        )

    def _questions_of(self, found: Found | None) -> list[Question]:
        draft = found and self._draft(found.lines, found.header)
        if not (found and draft):
            return []
        return [
            Question(found.site, found.header, name)
            for name, may_be_size in for_compiler(draft, found.params).items()
            if not may_be_size or self._may_define(name, found.header)
        ]

    def _looks_defined(self, name: str, header: str) -> bool:
        """Most names in a shape are only sizes, and must not cost a compile."""
        settings = self._job.recipe.settings
        given = " ".join([header, *settings.define, *settings.flags])
        declared = _DECLARES.format(name=name)
        return bool(
            re.search(rf"(?:\b|-D){name}\b", given)
            or re.search(declared, self._texts.code)
        )

    async def ask(self, compiled: Compiled, runner: Runner, scratch: Path) -> Answers:
        job, target = self._job, compiled.target
        linked = len(job.recipe.sources) > 1 or calls_device_runtime(compiled.ptx)
        asked: dict[int, dict[tuple[Question, str], None]] = defaultdict(dict)
        for kernel, questions in zip(self._kernels, self._questions, strict=True):
            if questions and str(target) in kernel.usage:
                index = compiled.source_of(kernel.symbol)
                asked[index] |= {
                    (question, kernel.name): None for question in questions
                }
        answers = Answers({}, {})
        for index, questions_ in asked.items():
            folder = scratch / f"questions-{target}-{index}"
            source = job.recipe.sources[index]
            unit = Unit(
                job, source, target, linked, True, runner, folder, released=False
            )
            values, errors = await ask(
                unit, compiled.translations[index].read, questions_
            )
            answers.values.update(values)
            answers.errors.update(errors)
        return answers

    def kernels(self, answers: dict[str, Answers]) -> list[Kernel]:
        """Raises if any contract has a mistake."""
        families = by_family(self._kernels)
        in_family = {name: is_family(members) for name, members in families.items()}
        kernels, drafts = [], {}
        for kernel, found, questions in zip(
            self._kernels, self._found, self._questions, strict=True
        ):
            draft = found and self._draft(found.lines, found.header)
            if not (found and draft):
                kernels.append(kernel)
                continue
            doc = documented(kernel.doc, draft, found.lines if found.is_setting else ())
            kernel = replace(kernel, doc=doc)
            for each in self._by_constants(kernel, draft, questions, answers):
                named = replace(each, params=found.params)
                contract = link(
                    draft,
                    named,
                    in_family[each.family],
                    self._mistakes,
                    found.from_macro,
                )
                kernels.append(replace(each, contract=contract))
                drafts[len(kernels) - 1] = draft
        self._mistakes.raise_any()  # A faulty contract would look like a missing one.
        self._add_backwards(kernels, drafts)
        for index, draft in drafts.items():
            if draft.tunes:
                contract = kernels[index].contract
                later = (k.contract for k in kernels if k.family in contract.backward)
                kept = {o.name for each in later if each for o in each.each(INPUT)}
                check_tuned_names(draft, contract, kept, self._mistakes)
        self._mistakes.raise_any()
        return kernels

    def _add_backwards(self, kernels: list[Kernel], drafts: dict[int, Draft]) -> None:
        """`drafts` are by the kernel's index."""
        backwards = Backwards(kernels)
        for index, draft in drafts.items():
            if draft.backward:
                kernel = kernels[index]
                with self._mistakes.on(draft.lines["@backward"]):
                    names = backwards.resolve(kernel, draft.backward)
                    contract = kernel.contract._replace(backward=names)
                    kernels[index] = replace(kernel, contract=contract)

    def _by_constants(
        self,
        kernel: Kernel,
        draft: Draft,
        questions: list[Question],
        answers: dict[str, Answers],
    ) -> list[Kernel]:
        """The kernel once for each set of values that its targets give."""
        variants: dict[str, Kernel] = {}
        for target, usage in kernel.usage.items():
            values, errors = answers[target]
            constants = {}
            for question in questions:
                name = question.name
                if question not in errors:
                    constants[name] = values[question, kernel.name]
                elif not name.isidentifier():  # Any other is a size, or unknown.
                    line = next(at for at, used in draft.uses if name in names_in(used))
                    why = f"the compiler cannot evaluate {name}: {errors[question]}"
                    self._mistakes.add(
                        line, f"{why}. Write a constant that the kernel could use"
                    )
                    constants[name] = "" if name.startswith("dtype(") else 0
            same = variants.get(repr(constants), replace(kernel, usage={}))
            usages = {**same.usage, target: usage}
            variants[repr(constants)] = replace(same, usage=usages, constants=constants)
        return list(variants.values())
