"""Builds an instance that a module lacks, with the backward kernels that it needs."""

import re
from collections.abc import Iterable
from numbers import Number
from pathlib import Path
from typing import Any

from ...generator.project.recipes import MAY_BE_ABSENT
from ...generator.project.settings import Settings, parse_value
from ...runtime.api.kernel import instance_name
from ...runtime.schema.description import Description
from .building import build_one
from .built import Built
from .errors import CompileError
from .requests import Request

_NO_BACKWARD = re.compile(r"this module has no kernel (?:\w+::)*(\w+)")


def spelled(family: str, arguments: Iterable[Any]) -> str:
    """An instance's name, as C++ takes it."""
    return instance_name(family, tuple(map(_in_cpp, arguments)))


def _in_cpp(argument: Any) -> Any:
    if enum := getattr(argument, "__cudagen_enum__", None):
        return f"({enum}){argument.value}"
    if not isinstance(argument, (str, Number)):
        raise TypeError(
            '.of takes numbers, and types as C++ spells them, as in .of("float", 4), '
            f"but got {argument!r}"
        )
    return argument


def has_state(description: Description) -> bool:
    """If so, a new instance must be in the same image as the others, to share it."""
    return not all(variable.const for variable in description.variables)


def backward_instances(settings: Settings, description: Description) -> tuple[str, ...]:
    """Those of its `instantiate` that a @backward line may name."""
    named = {_own_name(n) for each in description.contracts for n in each.backward}
    return tuple(each for each in settings.instantiate if _own_name(each) in named)


def with_only(settings: Settings, instances: Iterable[str]) -> Settings:
    """A contract whose template has none of these is then no mistake."""
    contracts = {
        MAY_BE_ABSENT + kernel.removeprefix(MAY_BE_ABSENT): text
        for kernel, text in settings.contracts.items()
    }
    listed = parse_value("instantiate", list(dict.fromkeys(instances)), Path())
    return settings._replace(instantiate=listed, contracts=contracts)


def build_instance(
    name: str, request: Request, built: Built, description: Description
) -> tuple[Request, Built]:
    """The last three are of the module. A backward template gets the same arguments."""
    family, _, arguments = name.partition("<")
    listed = request.settings.instantiate
    if not has_state(description):  # Only what a @backward line names is built again.
        listed = backward_instances(request.settings, description)
        request = request._replace(is_tuned=False)

    def attempt(backward: Iterable[str]) -> tuple[Request, Built]:
        alike = (f"{each}<{arguments}" for each in sorted(backward))
        settings = with_only(request.settings, [*listed, name, *alike])
        wanted = request._replace(settings=settings)
        return wanted, build_one(wanted)

    templates = {offer.name for offer in built.offers if offer.kind == "template"}
    templates |= {_family(k.name) for k in description.kernels if "<" in k.name}
    needed = templates & {
        each
        for kernel in description.kernels
        if _family(kernel.name) == family and kernel.contract is not None
        for each in description.contracts[kernel.contract].backward
    }
    while True:
        try:
            return attempt(needed)
        except CompileError as error:
            # Only an instance has a contract, so only a build can tell of these.
            absent = _NO_BACKWARD.findall(str(error))
            more = {t for t in templates - needed if _own_name(t) in absent}
            if not (more or needed):
                raise
        if not more:  # They take other arguments, so the listed ones must do.
            return attempt(())
        needed |= more


def _family(name: str) -> str:
    return name.partition("<")[0].strip(": ")


def _own_name(name: str) -> str:
    return _family(name).rpartition("::")[2]
