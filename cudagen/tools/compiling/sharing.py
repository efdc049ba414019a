"""Refuses a new instance that could not share a variable with the kernels before it.

A new instance is in another image, which has its own copy of every variable. cudagen
copies a plain variable's value across. It cannot do so for a function's `static`, which
has no description, or for a stored pointer, which may lead into the earlier image.
"""

from collections.abc import Iterable
from typing import NamedTuple

from ...runtime.modules.build import Build
from ...runtime.schema.effects import ModuleEffects
from .built import Built
from .errors import CompileError

_IN_FUNCTION = "_ZZ"  # how the mangled name of a function's `static` starts
_CURE = "List it under `instantiate`"


class Statics(NamedTuple):
    """The symbols of the function-level `static` variables that some kernels use."""

    used: set[str]
    written: set[str]


def statics_of(built: Built, kernels: Iterable[str]) -> Statics:
    """Return the statics that the kernels with these symbols use and may write."""
    if _IN_FUNCTION not in built.ptx:
        return Statics(set(), set())
    used, written = _variables(built, kernels)
    return Statics(*({s for s in it if _IN_FUNCTION in s} for it in (used, written)))


def refuse_split_statics(name: str, new: Statics, earlier: Iterable[Statics]) -> None:
    """Raise if an instance would get a copy of its own of a static that changes."""
    for other in earlier:
        if shared := new.used & other.used & (new.written | other.written):
            raise CompileError(
                f"{name} cannot be added, as it would not share the static variable "
                f"{min(shared)} with the kernels that use it already. {_CURE}"
            )


def refuse_lost_values(name: str, built: Built, loaded: Build) -> None:
    """Raise if replacing a loaded build would lose what its kernels may have stored."""
    written = _variables(built, built.functions)[1]
    lost = [symbol for symbol in sorted(written) if _IN_FUNCTION in symbol]
    lost += (
        variable.name
        for variable in loaded.description.variables
        if variable.symbol in written and loaded.types[variable.type].holds_pointers
    )
    if lost:
        raise CompileError(
            f"{name} cannot be added once {loaded.display_name} is in use, as what"
            f" kernels have stored in {lost[0]} would be lost. {_CURE}"
        )


def _variables(built: Built, kernels: Iterable[str]) -> tuple[set[str], set[str]]:
    # With no variable said to hold pointers, a store through one is no write to it.
    module = ModuleEffects([built.ptx], set(), has_variables=True)
    effects = list(map(module.of, kernels))
    used = {symbol for each in effects for symbol in each.used_variables()}
    return used, {symbol for each in effects for symbol in each.written_variables()}
