"""Gives a CUDA module's kernels their contracts.

Macros and `#if`s can make a contract differ by source and target, so the first two
steps run for each unit:

1. Find each kernel's contract, asking the compiler about `#if` branches if need be.
2. Parse it, and ask the compiler for the constants that it uses.
3. Link it to its kernel. A kernel is listed once for each contract among its targets.
4. Link the functions of steps, and resolve the other lines that name functions.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path
from typing import NamedTuple

from ...runtime.schema.contracts import INPUT
from ..contracts.comments import documented
from ..contracts.expressions import names_in
from ..contracts.families import with_dtype_choices, with_relations
from ..contracts.linking import link
from ..contracts.mistakes import Line, Mistakes
from ..contracts.names import for_compiler, parameter_names, sizes_of
from ..contracts.parser import Draft, own_lines, read
from ..contracts.steps import Composite, link_composites
from ..contracts.tuning import (
    check_tuned_names,
    refuse_tuned_constant,
    with_tuned_names,
)
from ..model.module import Constant, Kernel, ModuleModel, Position, by_family, is_family
from ..project.inputs import Files
from ..project.recipes import Recipe
from ..system.runner import Runner, together
from .assembly import Compiled, calls_device_runtime
from .comments import Texts
from .finder import Finder, Found, composites_of, contracts_from_tables, tables_of
from .questions import (
    IS_OBJECT,
    Answers,
    Question,
    Spellings,
    ask,
    ask_branches,
    constants_in_body,
    means_warp_size,
)
from .sources import Branch, Source, plainly_taken
from .syntax import template_names, unqualified
from .toolkit import CudaJob
from .unit import Translation, Unit


async def attach(
    job: CudaJob,
    model: ModuleModel,
    compiled: Sequence[Compiled],
    texts: dict[str, str],
    runner: Runner,
    scratch: Path,
) -> ModuleModel:
    """Return the model with a contract on each kernel that has one.

    Args:
        job: The job.
        model: The module's model, without contracts.
        compiled: The result for each target.
        texts: The text of each of the user's files, by label.
        runner: Runs the compiles that answer questions.
        scratch: The folder for those compiles.

    Raises:
        BuildError: A contract has errors. The message lists all of them.
    """
    mistakes = Mistakes()
    units = _units_of(job, model.kernels, compiled, texts, runner, scratch)
    await _find_contracts(job.recipe, model.kernels, units, mistakes)
    attacher = _Attacher(model.kernels, mistakes)
    await together(map(attacher.read, units))
    kernels, composites = attacher.functions()
    if len(job.recipe.sources) > 1:
        kernels = [_with_source(kernel, compiled) for kernel in kernels]
    warnings = *model.warnings, *mistakes.warnings()
    return replace(
        model, kernels=tuple(kernels), composites=tuple(composites), warnings=warnings
    )


class _UnitContracts:
    """One source for one target: what it read, its kernels, and their contracts."""

    def __init__(
        self,
        unit: Unit,
        translation: Translation,
        sources: Sequence[Source],
        kernels: Mapping[int, Kernel],
    ) -> None:
        self.unit, self.sources, self._translation = unit, sources, translation
        self.answered = translation.answers
        self.kernels = kernels  # by index in the model, with this target's positions
        self.found: dict[int, Found] = {}
        self.composites: list[Found] = []

    @cached_property
    def spellings(self) -> Spellings:
        return Spellings(self.sources, self.unit)

    @cached_property
    def inputs(self) -> set[str]:
        """The labels of the files that a copy of the sources must have."""
        labels, search = self.unit.job.labels, self._translation.search
        own = [source.label for source in self.sources]
        probed = Files().probed(
            own, labels, sorted(map(labels.folder_label, search.named))
        )
        options = map(labels.label, search.options_files)
        return {*self._translation.read, *probed, *options}

    async def texts(self) -> Texts:
        """Return the files as compiled. Ask only about `#if`s that affect contracts."""
        taken: dict[Branch, bool] = {}
        for source in self.sources:
            places = (kernel.position for kernel in self.kernels.values())
            lines = {line for file, line in places if file == source.label}
            taken |= plainly_taken(source.branches, source.code, lines)
        texts = Texts(self.sources, taken)
        if asked := texts.branches_to_ask():
            answers = await ask_branches(self.unit, self.inputs, asked, self.answered)
            texts = Texts(self.sources, taken | answers)
        return texts


def _units_of(
    job: CudaJob,
    kernels: Sequence[Kernel],
    compiled: Sequence[Compiled],
    texts: Mapping[str, str],
    runner: Runner,
    scratch: Path,
) -> list[_UnitContracts]:
    """Return every source for every target, with its kernels."""
    source_of = cache(lambda label: Source(label, texts[label]))
    names, units = job.recipe.sources, []
    for each in compiled:
        target = str(each.target)
        linked = len(names) > 1 or calls_device_runtime(each.ptx)
        for number, translation in enumerate(each.translations):
            folder = scratch / f"questions-{target}-{number}"
            unit = Unit(job, names[number], each.target, linked, True, runner, folder)
            own = {
                index: replace(kernel, position=kernel.positions[target])
                for index, kernel in enumerate(kernels)
                if target in kernel.usage and each.source_of(kernel.symbol) == number
            }
            sources = list(map(source_of, sorted(translation.read & texts.keys())))
            units.append(_UnitContracts(unit, translation, sources, own))
    return units


async def _find_contracts(
    recipe: Recipe,
    kernels: Sequence[Kernel],
    units: Sequence[_UnitContracts],
    mistakes: Mistakes,
) -> None:
    """Fill in each unit's `found`, and report the tags that no kernel takes."""
    by_source = [[u for u in units if u.unit.source == name] for name in recipe.sources]
    defined = [{index for each in own for index in each.kernels} for own in by_source]
    sources = (dict.fromkeys(s for u in own for s in u.sources) for own in by_source)
    code = ["\n".join(source.code for source in each) for each in sources]
    written = contracts_from_tables(recipe, kernels, defined, code, mistakes)

    read = await together(each.texts() for each in units)
    finders = {
        each: Finder(texts, list(each.kernels.values()), mistakes)
        for each, texts in zip(units, read, strict=True)
    }
    tables = dict(zip(recipe.sources, tables_of(recipe), strict=True))
    for each, texts in zip(units, read, strict=True):
        name = each.unit.source
        end = Position(name, len(texts.file(name).source.lines) + 1)
        each.composites = composites_of(texts, recipe, tables[name], end)
    for each, finder in finders.items():
        others = [f for u, f in finders.items() if u.unit.target == each.unit.target]
        others.remove(finder)
        for index, kernel in each.kernels.items():
            if lines := written.get(index):
                found = finder.beside(kernel, lines)._replace(is_setting=True)
                each.found[index] = found
            elif commented := finder.of(kernel) or _linked(kernel, finder, others):
                each.found[index] = commented
    for each, finder in finders.items():
        finder.check_unused([(k, each.found.get(i)) for i, k in each.kernels.items()])


def _linked(kernel: Kernel, own: Finder, others: Sequence[Finder]) -> Found | None:
    """Find a kernel's contract at a declaration that only another source reads."""
    found = next(filter(None, (other.declared(kernel) for other in others)), None)
    return found and own.beside(kernel, found.lines)


class _Reading(NamedTuple):
    """A kernel's parsed contract and its constants, for one target."""

    found: Found
    draft: Draft
    constants: dict[str, Constant]


def _with_source(kernel: Kernel, compiled: Sequence[Compiled]) -> Kernel:
    """Record which source defines a tuned kernel, since new instances must go there."""
    if not (kernel.contract and kernel.contract.tunes):
        return kernel
    holder = next(each for each in compiled if str(each.target) in kernel.usage)
    source = holder.source_of(kernel.symbol)
    return replace(kernel, contract=kernel.contract._replace(source=source))


class _Attacher:
    """Parses the contracts of every unit, and then links them to their kernels."""

    def __init__(self, kernels: Sequence[Kernel], mistakes: Mistakes) -> None:
        self._kernels, self._mistakes = kernels, mistakes
        self._draft = cache(self._read_draft)
        self._readings: dict[tuple[int, str], _Reading] = {}  # by index and target
        self._composites: dict[tuple[Line, ...], Composite] = {}

    def _read_draft(self, lines: tuple[Line, ...], header: str) -> Draft | None:
        draft = read(lines, self._mistakes)
        if not (draft and draft.tunes):
            return draft
        return with_tuned_names(draft, template_names(header), self._mistakes)

    async def read(self, unit: _UnitContracts) -> None:
        """Read a unit's contracts, and ask the compiler for their constants."""
        asked = {
            index: (found, draft, list(_questions(unit, found, draft)))
            for index, found in unit.found.items()
            if (draft := self._draft(found.lines, found.header))
        }
        pairs = {
            (question, self._kernels[index].name): None
            for index, (found, draft, questions) in asked.items()
            for question in (*questions, *_at_definition(found, draft, questions))
        }
        composites = [
            (found, draft, list(_questions(unit, found, draft)))
            for found in unit.composites
            if (draft := self._draft(found.lines, ""))
        ]
        pairs |= {(q, ""): None for _, _, questions in composites for q in questions}
        answers = await ask(
            unit.unit, unit.inputs if pairs else (), pairs, unit.answered
        )
        for found, draft, questions in composites:
            constants = self._constants("", draft, questions, answers)
            composite = Composite(found.lines, draft, constants, found.key)
            if (
                self._composites.setdefault(found.lines, composite).constants
                != constants
            ):
                self._mistakes.add(
                    draft.call,
                    "its constants differ between targets or sources, but a function "
                    "of steps is the same in all. Use them in the contract of a step",
                )
        for index, (found, draft, questions) in asked.items():
            name = self._kernels[index].name
            constants = self._constants(name, draft, questions, answers)
            self._check_macro_parameters(found, draft)
            reading = _Reading(found, draft, constants)
            later = _at_definition(found, draft, questions)
            below = {each.name for each in later if each not in answers.errors}
            self._check_sizes(unit, unit.kernels[index], reading, below)
            self._readings[index, str(unit.unit.target)] = reading

    def _constants(
        self, kernel: str, draft: Draft, questions: list[Question], answers: Answers
    ) -> dict[str, Constant]:
        """Return the constants that the compiler found, and report its failures.

        A failed name gets a placeholder value, so that it causes no further errors.
        """
        constants = {}
        for question in questions:
            name = question.name
            if question not in answers.errors:
                if name in draft.tunes and name not in draft.template:
                    refuse_tuned_constant(draft, name, self._mistakes)
                else:
                    constants[name] = answers.values[question, kernel]
            elif IS_OBJECT in answers.errors[question]:
                self._mistakes.add(
                    _first_use(draft, name),
                    f"{name} is a constant object, not a plain number. Write "
                    f'cpp("int({name})") for its value, or give a size another name',
                )
                constants[name] = 0
            # A plain name that the compiler does not know is a size, or is reported
            # later.
            elif question in answers.unasked or not name.isidentifier():
                why = f"the compiler cannot evaluate {name}: {answers.errors[question]}"
                cure = (
                    "It needs the first line of the kernel's definition below the "
                    "comment, in a file that is included once and by a relative path"
                    if question in answers.unasked
                    else "Write a constant that the kernel could use"
                )
                self._mistakes.add(_first_use(draft, name), f"{why}. {cure}")
                constants[name] = "" if name.startswith("dtype(") else 0
        return constants

    def _check_sizes(
        self, unit: _UnitContracts, kernel: Kernel, reading: _Reading, below: set[str]
    ) -> None:
        """Refuse a size whose name is a constant where the kernel is defined.

        `below` are the constants that exist at the definition but not at the contract.
        """
        found, draft, constants = reading
        file, line = kernel.position
        source = next((each for each in unit.sources if each.label == file), None)
        own = unqualified(kernel.family)
        local = constants_in_body(source, line, own) if source else set()
        for name in sizes_of(draft, constants) - parameter_names(found.params):
            if name in below or name in local:
                problem = (
                    f"{name} is a constant that is defined below this contract, so "
                    "here it would be a free size. Define it above the contract"
                )
            elif means_warp_size(name, unit.sources):
                problem = (
                    f"{name} would be a free size, as warpSize is not constant to the "
                    "compiler. Write 32"
                )
            else:
                continue
            self._mistakes.add(
                _first_use(draft, name), f"{problem}, or rename the size"
            )

    def _check_macro_parameters(self, found: Found, draft: Draft) -> None:
        """Refuse a macro's parameter in a shape, where it would be a free size."""
        names = for_compiler(draft, found.params)
        for name in found.macro.parameters if found.macro else ():
            if names.get(name):
                self._mistakes.add(
                    _first_use(draft, name),
                    f"{name} is a parameter of the macro, whose value a contract "
                    "cannot see. Make it a template parameter, or rename the size",
                )

    def functions(self) -> tuple[list[Kernel], list[Kernel]]:
        """Return the kernels and the composites, or raise if any has a mistake."""
        families = by_family(self._kernels)
        in_family = {name: is_family(members) for name, members in families.items()}
        kernels: list[Kernel] = []
        drafts = {}
        for index in range(len(self._kernels)):
            for kernel, reading in self._variants(index):
                if reading:
                    drafts[len(kernels)] = reading.draft
                    kernel = self._linked(kernel, reading, in_family[kernel.family])
                kernels.append(kernel)
        self._mistakes.raise_any()  # A faulty contract would look like a missing one.
        count, kernels = len(kernels), list(with_dtype_choices(kernels))
        written = sorted(self._composites.values(), key=lambda each: each.draft.call)
        for composite, draft in link_composites(written, kernels, self._mistakes):
            drafts[len(kernels)] = draft
            kernels.append(composite)
        kernels = with_relations(kernels, drafts, self._mistakes)
        for index, draft in drafts.items():
            if draft.tunes:
                contract = kernels[index].known_contract
                later = (k.contract for k in kernels if k.family in contract.backward)
                kept = {o.name for each in later if each for o in each.each(INPUT)}
                check_tuned_names(draft, contract, kept, self._mistakes)
        self._mistakes.raise_any()
        return kernels[:count], kernels[count:]

    def _variants(self, index: int) -> list[tuple[Kernel, _Reading | None]]:
        """Return a kernel once for each distinct contract among its targets."""
        kernel = self._kernels[index]
        variants: dict[object, tuple[Kernel, _Reading | None]] = {}
        for target, usage in kernel.usage.items():
            reading = self._readings.get((index, target))
            key = reading and (own_lines(reading.found.lines), repr(reading.constants))
            same, first = variants.get(key, (replace(kernel, usage={}), reading))
            variants[key] = replace(same, usage={**same.usage, target: usage}), first
        return list(variants.values())

    def _linked(self, kernel: Kernel, reading: _Reading, in_family: bool) -> Kernel:
        found, draft, constants = reading
        doc = documented(kernel.doc, draft, found.lines if found.is_setting else ())
        kernel = replace(kernel, doc=doc, constants=constants)
        named = replace(kernel, params=found.params)
        contract = link(draft, named, in_family, self._mistakes, bool(found.macro))
        return replace(kernel, contract=contract)


def _questions(unit: _UnitContracts, found: Found, draft: Draft) -> Iterator[Question]:
    """Yield a question for each name in a contract that may be a C++ constant."""
    names = for_compiler(draft, found.params)
    # Ask about tuned names too, in order to refuse one that is a constant.
    names |= {name: True for name in draft.tunes if name not in draft.template}
    for name, may_be_free in names.items():
        if not may_be_free or unit.spellings.may_be_constant(name):
            yield Question(found.site, found.header, name)


def _at_definition(
    found: Found, draft: Draft, questions: list[Question]
) -> list[Question]:
    """Ask again, at a kernel's definition, whether each possible size is a constant."""
    if not found.definition:
        return []
    names = for_compiler(draft, found.params)
    return [Question(*found.definition, q.name) for q in questions if names.get(q.name)]


def _first_use(draft: Draft, name: str) -> Line:
    uses = (line for line, used in draft.uses if name in names_in(used))
    return next(uses, draft.call)
