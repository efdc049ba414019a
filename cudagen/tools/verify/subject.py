"""The function that is being verified, and each variant of it that a call could run."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from ... import emulator
from ...runtime.api.variable import Variable
from ...runtime.backends.emulated.kernel import EmulatedKernel
from ...runtime.backends.protocol import Device
from ...runtime.config import ANYWHERE
from ...runtime.contracts.member import Member
from ...runtime.contracts.steps import CompositeMember
from ...runtime.dispatch.lookup import function_of
from ...runtime.dispatch.rehearsal import dtype_choices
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
        if self.function.dispatcher.is_composite:
            yield from map(Variant, _for_each_dtype(members[0]))
            return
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
        loaded = member.flat.load(self._device())
        assert isinstance(loaded, EmulatedKernel)
        return loaded

    def _any_kernel(self, members: Iterable[Member]) -> EmulatedKernel | None:
        """Return one kernel of these members or their steps, in the emulated target."""
        program = self._twin.build().load(self._device(), self.display_name)
        for member in (part for each in members for part in each.with_parts()):
            if not member.contract.steps and program.holds(member.overload.info.usage):
                return self.kernel(member)
        return None

    def _device(self) -> Device:
        return self._twin.build().backend.place((), ANYWHERE)

    def identity(self, variant: Variant) -> str:
        """Return a text that is equal for two variants only if they behave alike."""
        member = variant.member
        backward = map(self.function.sibling, variant.member.contract.backward)
        members = [member, *(each for family in backward for each in family.members)]
        members = [part for each in members for part in each.with_parts()]
        code = self._code_of(members)
        dtypes = list(
            map(member.stated_dtype, filter(lambda o: o.is_array, member.inputs))
        )
        contracts = [
            (each.contract, each.constants, each.overload.info.needs)
            for each in members
        ]
        types = [f.ctype.identity for each in members for f in each.signature.fields]
        return repr((code, contracts, types, dtypes, variant.record))

    def _code_of(self, members: Sequence[Member]) -> list[str]:
        """Return the PTX that the emulated target has for these members."""
        if not (kernel := self._any_kernel(members)):
            return []
        source, symbols = kernel.module.source, (
            m.overload.info.symbol for m in members
        )
        return [source.essence(each) for each in symbols if source.defines(each)]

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
        if not (kernel := self._any_kernel([member])):
            return None
        build, source = self._twin.build(), kernel.module.source
        code = "".join(self._code_of(member.with_parts()))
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
        if member.contract.steps:  # Only its steps may use those names.
            return {}
        clusters = self.kernel(member).limit("MAX_CLUSTER_BLOCKS", ANYWHERE, ())
        count = emulator.MULTIPROCESSORS
        return {"SMS": count, "MAX_BLOCKS": 2 * count, "MAX_CLUSTER_BLOCKS": clusters}


def _is_in(overload: Overload, arch: str) -> bool:
    return not overload.info.usage or arch in overload.info.usage


def _for_each_dtype(composite: Member) -> list[Member]:
    """Return a composite once for each combination of its inputs' dtypes."""
    inputs = [each.name for each in composite.inputs]
    choices = {tuple(map(each.get, inputs)): each for each in dtype_choices(composite)}
    return [CompositeMember(composite.overload, each) for each in choices.values()] or [
        composite
    ]
