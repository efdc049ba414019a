"""The function that is being verified, and each variant of it that a call could run."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ... import emulator
from ...runtime.api.variable import Variable
from ...runtime.backends.emulated.kernel import EmulatedKernel
from ...runtime.config import ANYWHERE
from ...runtime.contracts.member import Member
from ...runtime.dispatch.function import function_of
from ...runtime.modules.build import Key, Overload
from ...runtime.modules.module import Module
from ...runtime.schema.description import TunedRecord
from ...runtime.schema.targets import Target
from ..harness.twins import twin_of


@dataclass(frozen=True)
class Variant:
    """One member of a family, or one of that member's tuned winners."""

    member: Member
    untuned: Member | None = None  # for a tuned winner, the member that it replaces
    record: TunedRecord | None = field(default=None, compare=False)


class Subject:
    """A function in a copy of its module, so that the user's variables are left alone.

    Attributes:
        module: The user's own module, which is used to find a fault's source line.
        function: The function in the copy.
        arches: The targets that the module has PTX for, lowest first.
    """

    def __init__(self, module: Module, key: Key) -> None:
        self.module, self._twin = module, twin_of(module)
        self.function = function_of(self._twin, key)
        self.display_name = self.function.display_name
        images = self._twin.build().images
        targets = {Target(*i.target) for i in images if i.kind == "ptx" and i.target}
        self.arches = [str(each) for each in sorted(targets, key=Target.rank)]
        self._set = set[str]()  # the symbols of variables that the user has set

    def variants(self, arch: str) -> Iterator[Variant]:
        """Yield the variants that a target has."""
        build = self._twin.build()
        members = [m for m in self.function.members if _is_in(m.overload, arch)]
        yield from map(Variant, members)
        for member in members:
            symbol = member.overload.info.symbol
            records = (
                each for each in build.description.tuned if each.symbol == symbol
            )
            distinct = {
                repr((r.winner, r.lets, r.is_exact and r.sizes)): r for r in records
            }
            for record in distinct.values():
                is_own = record.winner == record.member
                found = (
                    [member.overload] if is_own else build.find(("name", record.winner))
                )
                for overload in (each for each in found if _is_in(each, arch)):
                    yield Variant(Member(overload, record.lets), member, record)

    def kernel(self, member: Member) -> EmulatedKernel:
        """Return a member's code for the target that is being emulated."""
        loaded = member.flat.load(self._twin.build().backend.place((), ANYWHERE))
        assert isinstance(loaded, EmulatedKernel)
        return loaded

    def identity(self, variant: Variant) -> str:
        """Return a text that is equal for two variants only if they behave alike."""
        member = variant.member
        backward = map(self.function.sibling, variant.member.contract.backward)
        members = [member, *(each for family in backward for each in family.members)]
        source = self.kernel(member).module.source
        symbols = (each.overload.info.symbol for each in members)
        code = [source.essence(each) for each in symbols if source.defines(each)]
        contracts = [
            (each.contract, each.constants, each.overload.info.needs)
            for each in members
        ]
        types = [f.ctype.identity for each in members for f in each.signature.fields]
        return repr((code, contracts, types, variant.record))

    def copy_variables(self) -> None:
        """Give the emulated target the values that the user has set."""
        for name, variable in self.module.variables.items():
            for assigned in variable._assigned.values():  # noqa: SLF001
                if all(array.device == "cpu" for array in assigned.arrays):
                    Variable[Any](self._twin, name).set(assigned.value)
                    variables = self._twin.build().description.variables
                    self._set |= {
                        each.symbol for each in variables if each.name == name
                    }

    def unset_variable(self, member: Member) -> str | None:
        """Name a variable that a kernel uses, and that only the host could have set."""
        build, source = self._twin.build(), self.kernel(member).module.source
        code = source.essence(member.overload.info.symbol)
        for info in build.description.variables:
            declared = source.variables.get(info.symbol)
            if not declared or declared.initialiser or info.symbol in self._set:
                continue
            is_setting = (
                declared.space == "const" or build.types[info.type].holds_pointers
            )
            if is_setting and info.symbol in code:
                return info.name
        return None

    def device_values(self, member: Member) -> dict[str, int]:
        """Return the values of `SMS` and the like, which guide the choice of sizes."""
        clusters = self.kernel(member).limit("MAX_CLUSTER_BLOCKS", ANYWHERE, ())
        count = emulator.MULTIPROCESSORS
        return {"SMS": count, "MAX_BLOCKS": 2 * count, "MAX_CLUSTER_BLOCKS": clusters}


def _is_in(overload: Overload, arch: str) -> bool:
    return not overload.info.usage or arch in overload.info.usage
