"""Builds a template instance that a module lacks, unless that would lose state.

A new instance lands in a new image, which has its own copy of every variable. cudagen
carries the value of a plain variable across. It cannot do so for a function's `static`,
which the description omits, nor for a pointer, which may lead into the old image.
"""

import re
from collections.abc import Iterable
from enum import IntEnum
from numbers import Number
from pathlib import Path
from typing import NamedTuple

from ...generator.project.recipes import MAY_BE_ABSENT
from ...generator.project.settings import Settings, parse_value
from ...runtime.api.kernel import instance_name
from ...runtime.modules.build import Build
from ...runtime.schema.description import Description
from ...runtime.schema.effects import ModuleEffects
from ...runtime.schema.images import portable
from .artifact import Artifact, CompileError, build_one
from .request import Request

# The generator's error for a `@backward` line that names an absent kernel.
_MISSING_BACKWARD = re.compile(r"this module has no kernel (?:\w+::)*(\w+)")
_STATIC_PREFIX = "_ZZ"  # in the mangled name of a function's `static`
_CURE = "List it under `instantiate`"


def cpp_name(family: str, arguments: Iterable[str | int]) -> str:
    """Spell an instance as C++ does, given the arguments of `family.of(...)`."""
    return instance_name(family, tuple(map(_cpp_argument, arguments)))


def _cpp_argument(argument: str | int) -> str | int:
    if isinstance(argument, IntEnum) and hasattr(argument, "__cudagen_enum__"):
        return f"({argument.__cudagen_enum__}){argument.value}"
    if not isinstance(argument, (str, Number)):
        raise TypeError(
            '.of takes numbers, and types as C++ spells them, as in .of("float", 4), '
            f"but got {argument!r}"
        )
    return argument


def has_mutable_variables(description: Description) -> bool:
    """Return whether all kernels must be in one image, to share the variables."""
    return not all(variable.const for variable in description.variables)


def named_instances(settings: Settings, description: Description) -> tuple[str, ...]:
    """Return the items of `instantiate` that a line of a contract may refer to."""
    named = {
        _bare_name(name)
        for contract in description.contracts
        for name in (
            *contract.backward,
            contract.deterministic,
            *(step.function for step in contract.steps),
        )
    }
    return tuple(each for each in settings.instantiate if _bare_name(each) in named)


def with_only(settings: Settings, instances: Iterable[str]) -> Settings:
    """Replace `instantiate`, and let `contracts` name templates that are left out."""
    contracts = {
        MAY_BE_ABSENT + kernel.removeprefix(MAY_BE_ABSENT): text
        for kernel, text in settings.contracts.items()
    }
    listed = parse_value("instantiate", list(dict.fromkeys(instances)), Path())
    return settings._replace(instantiate=listed, contracts=contracts)


def build_instance(
    name: str, request: Request, artifact: Artifact, description: Description
) -> tuple[Request, Artifact]:
    """Build the instance `name` of the module that the other arguments describe.

    An instance needs the kernels that its `@backward` line names:

    1. Instantiate each known backward template with the same template arguments.
    2. A template with no instance has no contract yet, so only a failed build can tell
       which kernels it needs. Add those that the error names, and try again.
    3. If the build fails for another reason, the backward kernels may take other
       template arguments. Try once more, with only the instances that the user listed.
    """
    family, _, arguments = name.partition("<")
    listed = request.settings.instantiate
    if not has_mutable_variables(description):  # Its other kernels need no rebuild.
        listed = named_instances(request.settings, description)
        request = request._replace(uses_tuned_file=False)

    def attempt(backward: Iterable[str]) -> tuple[Request, Artifact]:
        alike = (f"{template}<{arguments}" for template in sorted(backward))
        settings = with_only(request.settings, [*listed, name, *alike])
        extended = request._replace(settings=settings)
        return extended, build_one(extended)

    templates = {each.name for each in artifact.exports if each.kind == "template"}
    templates |= {_family(k.name) for k in description.kernels if "<" in k.name}
    needed = templates & _backward_names(family, description)
    while True:
        try:
            return attempt(needed)
        except CompileError as error:
            missing = _MISSING_BACKWARD.findall(str(error))
            more = {each for each in templates - needed if _bare_name(each) in missing}
            if not (more or needed):
                raise
        if not more:
            return attempt(())
        needed |= more


def _backward_names(family: str, description: Description) -> set[str]:
    return {
        name
        for kernel in description.kernels
        if _family(kernel.name) == family and kernel.contract is not None
        for name in description.contracts[kernel.contract].backward
    }


def _family(name: str) -> str:
    return name.partition("<")[0].strip(": ")


def _bare_name(name: str) -> str:
    """Strip the namespaces and template arguments."""
    return _family(name).rpartition("::")[2]


class Accesses(NamedTuple):
    """The symbols of the variables that some kernels use, and may write."""

    used: set[str]
    written: set[str]


def _accesses(artifact: Artifact, symbols: Iterable[str]) -> Accesses:
    # No variable is declared to hold pointers here, so that a store through a pointer
    # does not count as a write to the variable that holds it.
    module = ModuleEffects([portable("ptx", artifact.ptx)], set(), has_variables=True)
    effects = [module.of(symbol) for symbol in symbols]
    return Accesses(
        used={symbol for each in effects for symbol in each.used_variables()},
        written={symbol for each in effects for symbol in each.written_variables()},
    )


def static_accesses(artifact: Artifact, symbols: Iterable[str]) -> Accesses:
    """Return the function-level statics that these kernels use, and may write."""
    if _STATIC_PREFIX not in artifact.ptx:  # Analysing a large module takes seconds.
        return Accesses(set(), set())
    used, written = _accesses(artifact, symbols)
    statics = {symbol for symbol in used | written if _STATIC_PREFIX in symbol}
    return Accesses(used & statics, written & statics)


def refuse_split_statics(name: str, new: Accesses, earlier: Iterable[Accesses]) -> None:
    """Raise if a new instance would get its own copy of a static that kernels write."""
    for other in earlier:
        if shared := new.used & other.used & (new.written | other.written):
            raise CompileError(
                f"{name} cannot be added: it would get a separate copy of the static "
                f"variable {min(shared)}, which other kernels already use. {_CURE}"
            )


def refuse_lost_values(name: str, artifact: Artifact, loaded: Build) -> None:
    """Raise if replacing a loaded build would lose what its kernels may have stored."""
    written = _accesses(artifact, artifact.functions).written
    statics = [symbol for symbol in sorted(written) if _STATIC_PREFIX in symbol]
    pointers = [
        variable.name
        for variable in loaded.description.variables
        if variable.symbol in written and loaded.types[variable.type].holds_pointers
    ]
    if lost := statics + pointers:
        raise CompileError(
            f"{name} cannot be added now that {loaded.display_name} is in use: whatever"
            f" its kernels have stored in {lost[0]} would be lost. {_CURE}"
        )
