"""Adds a tuned file's *winners*, the variants that `tune` chose, to a module's model.

Matching a record needs the module's own kernels and their contracts, which only a
compile reveals. So a module is compiled a second time if any winner is a template
instance that it does not already have.
"""

from collections import Counter
from dataclasses import replace
from typing import NamedTuple

from ...runtime.errors import suggest
from ...runtime.schema.contracts import Contract
from ...runtime.schema.description import TunedRecord
from ...runtime.schema.instance_names import canonical
from ..model.module import Kernel, ModuleModel, by_family
from ..project.recipes import Recipe
from ..report import SOURCE_ROOT, BuildError
from . import instances, records
from .records import Record

_CURE = "Delete its line, and tune again"


class _Match(NamedTuple):
    record: Record
    member: Kernel
    contract: Contract  # the contract of the untuned member
    instance: str  # the winner's name


class Winners:
    """The records of a tuned file, matched to the kernels that they are for.

    Args:
        recipe: A recipe that has a tuned file.
        model: The result of compiling the recipe as it stands.

    Attributes:
        recipe: The recipe to compile next, or None if `model` has every winner.

    Raises:
        BuildError: A record no longer fits its kernel's contract.
    """

    def __init__(self, recipe: Recipe, model: ModuleModel) -> None:
        assert recipe.tuned
        label, data = recipe.tuned
        self._where = label if label.startswith("/") else SOURCE_ROOT + label
        self._own, self._warnings = model, list[str]()
        self._found: list[_Match] = []
        families = by_family(model.kernels)
        for record in records.read(data, self._where):
            if record.module == instances.module_of(recipe):
                family = families.get(record.kernel.partition("<")[0], [])
                # Do not warn under `cudagen.compile`, since a later call may add that
                # instance.
                if not (self._add(record, family) or recipe.is_open):
                    self._warnings.append(
                        f"{self._where}: warning: {record} has no effect, as there is "
                        "no such kernel. Delete its line"
                    )
        names = {canonical(kernel.name) for kernel in model.kernels}
        added = [
            (contract.source, instance)
            for _, _, contract, instance in self._found
            if canonical(instance) not in names
        ]
        self.recipe = instances.with_instances(recipe, added) if added else None

    def _add(self, record: Record, family: list[Kernel]) -> bool:
        """Match a record to the members of a family, and return whether any fits."""
        family = _overloads_meant(record, family)
        faults = [(member, _fault(record, member)) for member in family]
        if faults and all(fault for _, fault in faults):
            raise BuildError(f"{self._where}: error: {record} {faults[0][1]}. {_CURE}")
        before = len(self._found)
        for member, fault in faults:
            name, contract = member.name, member.contract
            if contract and not fault and instances.fits(record.kernel, name, contract):
                instance = instances.instance_of(name, contract, record.best)
                self._found.append(_Match(record, member, contract, instance))
        return len(self._found) > before

    def failure(self, error: BuildError) -> BuildError:
        """Return an error of the second compile, with a note that blames the file."""
        return BuildError(
            f"{error}\n{self._where}: note: the source builds, but not a winner that "
            f"this file names. {_CURE}"
        )

    def added_to(self, model: ModuleModel) -> ModuleModel:
        """Attach the records to a model that has every winner.

        Instances that exist only as winners move from `kernels` to `winners`, so that
        tuning does not change what the module offers.
        """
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
                {n: v for n, v in record.best.items() if n in contract.lets},
                record.exact,
            )
            for record, member, contract, instance in self._found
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
    """Return the members that a record may be for.

    A record without a symbol matches no overloaded name, because `tune` checked only
    one of those overloads and it is unknown which.
    """
    if record.overload:
        return [each for each in family if each.symbol == record.overload]
    symbols = Counter(name for name, _ in {(k.name, k.symbol) for k in family})
    return [each for each in family if symbols[each.name] == 1]


def _fault(record: Record, member: Kernel) -> str | None:
    """Return why a record does not fit a member's contract, if it does not."""
    contract = member.contract
    if not (contract and contract.tunes):
        names = ", ".join(record.best) or "nothing"
        return f"sets {names}, but the kernel has no @tune line"
    for name, value in record.best.items():
        if name not in contract.tunes:
            nearest = suggest(name, contract.tunes).rstrip("?")
            return f"sets {name}, which is not in its @tune line{nearest}"
        if repr(value) not in map(repr, contract.tunes[name]):
            return f"sets {name} to {value!r}, which its @tune line does not list"
    for name in sorted({*record.dtypes, *record.sizes} - contract.names()):
        return f"names {name}, which is not in its @call line"
    return None
