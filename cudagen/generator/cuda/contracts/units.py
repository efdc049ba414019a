"""Finds a module's contracts for each source and target, as the compiler read them."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from pathlib import Path

from ...building.processes import Runner, together
from ...contracts.mistakes import Mistakes
from ...model.module import Kernel
from ...project.fingerprints import Files
from ...project.recipes import Recipe
from ..compiling.assembling import Compiled
from ..compiling.linking import calls_device_runtime
from ..compiling.unit import Translation, Unit
from ..toolchain.toolkit import CudaJob
from .asking import ask_branches
from .branches import Branch, plainly_taken
from .code import Source
from .comments import Texts
from .finding import Finder, Found
from .spelling import Spellings
from .tables import contracts_from_tables


class UnitContracts:
    """One source for one target: what it read, its kernels, and their contracts."""

    def __init__(
        self,
        unit: Unit,
        translation: Translation,
        sources: Sequence[Source],
        kernels: Mapping[int, Kernel],
    ) -> None:
        self.unit, self.sources, self._translation = unit, sources, translation
        self.kernels = kernels  # by index in the model, with this target's positions
        self.found: dict[int, Found] = {}

    @cached_property
    def spellings(self) -> Spellings:
        return Spellings(self.sources, self.unit)

    @cached_property
    def inputs(self) -> set[str]:
        """The labels of the files that a copy needs to compile in the same way."""
        labels, search = self.unit.job.labels, self._translation.search
        own = [source.label for source in self.sources]
        probed = Files().probed(
            own, labels, sorted(map(labels.folder_label, search.named))
        )
        options = map(labels.label, search.options_files)
        return {*self._translation.read, *probed, *options}

    async def texts(self) -> Texts:
        """Return the files as compiled, asking the compiler only if it matters."""
        taken: dict[Branch, bool] = {}
        for source in self.sources:
            places = (kernel.position for kernel in self.kernels.values())
            lines = {line for file, line in places if file == source.label}
            taken |= plainly_taken(source.branches, source.code, lines)
        texts = Texts(self.sources, taken)
        if asked := texts.branches_to_ask():
            answers = await ask_branches(self.unit, self.inputs, asked)
            texts = Texts(self.sources, taken | answers)
        return texts


def units_of(
    job: CudaJob,
    kernels: Sequence[Kernel],
    compiled: Sequence[Compiled],
    texts: Mapping[str, str],
    runner: Runner,
    scratch: Path,
) -> list[UnitContracts]:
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
            units.append(UnitContracts(unit, translation, sources, own))
    return units


async def find_contracts(
    recipe: Recipe,
    kernels: Sequence[Kernel],
    units: Sequence[UnitContracts],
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
