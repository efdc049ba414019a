"""Joins the records of a tuned file to the members that they are for.

Only a build without them tells which kernels are the module's own, and which contracts
those have. So a module whose winners are further instances is compiled twice.
"""

from collections import Counter
from dataclasses import replace

from ...runtime.errors import suggest
from ...runtime.schema.description import TunedRecord
from ...runtime.schema.instance_names import canonical
from ..model.module import Kernel, ModuleModel, by_family
from ..project.recipes import Recipe
from ..report import SOURCE_ROOT, BuildError
from . import instances, records
from .records import Record

_CURE = "Delete its line, and tune again"


class Winners:
    def __init__(self, recipe: Recipe, model: ModuleModel) -> None:
        """`model` is that of the recipe as it stands. Raises for a stale record."""
        assert recipe.tuned
        label, data = recipe.tuned
        self._where = label if label.startswith("/") else SOURCE_ROOT + label
        self._own, self._warnings = model, list[str]()
        self._found: list[tuple[Record, Kernel, str]] = []  # the last is the instance
        families = by_family(model.kernels)
        for record in records.read(data, self._where):
            if record.module == instances.module_of(recipe):
                family = families.get(record.kernel.partition("<")[0], [])
                # `compile` may be given other instances next time.
                if not (self._add(record, family) or recipe.is_open):
                    self._warnings.append(
                        f"{self._where}: warning: {record} has no effect, as there is "
                        "no such kernel. Delete its line"
                    )
        names = {canonical(kernel.name) for kernel in model.kernels}
        added = [
            (member.contract.source, instance)
            for _, member, instance in self._found
            if canonical(instance) not in names
        ]
        # The one to compile next, if the first build lacks a winner.
        self.recipe = instances.with_instances(recipe, added) if added else None

    def _add(self, record: Record, family: list[Kernel]) -> bool:
        family = _overloads_meant(record, family)
        faults = [(member, _fault(record, member)) for member in family]
        if faults and all(fault for _, fault in faults):
            raise BuildError(f"{self._where}: error: {record} {faults[0][1]}. {_CURE}")
        found = [
            (record, each, instances.instance_of(each.name, each.contract, record.best))
            for each, fault in faults
            if not fault and instances.fits(record.kernel, each.name, each.contract)
        ]
        self._found += found
        return bool(found)

    def failure(self, error: BuildError) -> BuildError:
        return BuildError(
            f"{error}\n{self._where}: note: the source builds, but not a winner that "
            f"this file names. {_CURE}"
        )

    def added_to(self, model: ModuleModel) -> ModuleModel:
        """`model` has every winner. Those that are no members are set apart."""
        own = {kernel.name: kernel for kernel in self._own.kernels}
        members = (kernel for kernel in model.kernels if kernel.name in own)
        order = {name: place for place, name in enumerate(own)}
        kernels = tuple(
            replace(k, aliases=own[k.name].aliases, listed=own[k.name].listed)
            for k in sorted(members, key=lambda kernel: order[kernel.name])
        )
        winners = tuple(k for k in model.kernels if k.name not in own)
        named = {
            canonical(spelling): kernel.name
            for kernel in model.kernels
            for spelling in (kernel.name, *kernel.aliases)
        }
        tuned = {
            (member.symbol, record.key): TunedRecord(
                member.name,
                member.symbol,
                *record[1:4],
                named[canonical(instance)],
                {n: v for n, v in record.best.items() if n in member.contract.lets},
            )
            for record, member, instance in self._found
        }
        hidden = {winner.symbol for winner in winners}
        warnings = *self._own.warnings, *model.warnings, *self._warnings
        return replace(
            model,
            kernels=kernels,
            winners=winners,
            tuned=tuple(tuned.values()),
            functions=tuple(each for each in model.functions if each not in hidden),
            warnings=tuple(dict.fromkeys(warnings)),
        )


def _overloads_meant(record: Record, family: list[Kernel]) -> list[Kernel]:
    """A record that names no overload is for none, as only one of them was checked."""
    if record.overload:
        return [each for each in family if each.symbol == record.overload]
    symbols = Counter(name for name, _ in {(k.name, k.symbol) for k in family})
    return [each for each in family if symbols[each.name] == 1]


def _fault(record: Record, member: Kernel) -> str | None:
    contract = member.contract
    if not (contract and contract.tunes):
        return f"sets {', '.join(record.best) or 'nothing'}, but it has no @tune line"
    for name, value in record.best.items():
        if name not in contract.tunes:
            nearest = suggest(name, contract.tunes).rstrip("?")
            return f"sets {name}, which is not in its @tune line{nearest}"
        if repr(value) not in map(repr, contract.tunes[name]):
            return f"sets {name} to {value!r}, which its @tune line does not list"
    for name in sorted({*record.dtypes, *record.sizes} - contract.names()):
        return f"names {name}, which is not in its @call line"
    return None
