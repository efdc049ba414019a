"""The stub that lets a checker see a kernel with a contract as a function."""

from collections.abc import Sequence

from ...runtime.schema.contracts import (
    INPUT,
    OUTPUT,
    Computed,
    Parameter,
    joined,
    parameters_of,
)
from ..model.module import Kernel
from .imports import Imports
from .literals import constant
from .stubs import Annotator


def function_signatures(
    members: Sequence[Kernel], annotator: Annotator, use: Imports, module: str
) -> list[str]:
    """One for each form of call, as `(x: ...) -> ...`."""
    groups: dict[object, list[Kernel]] = {}
    for member in members:
        if member.contract:
            shown = parameters_of(member.contract)
            form = tuple(
                (str(p), bool(p.operand and p.operand.is_array)) for p in shown
            )
            groups.setdefault(form, []).append(member)
    signatures = (
        _signature(group, annotator, use, f"{module}.computed", *each)
        for group in groups.values()
        for each in annotator.forms
    )
    return list(dict.fromkeys(signatures))


def _signature(
    members: list[Kernel],
    annotator: Annotator,
    use: Imports,
    computed: str,
    variable: str,
    of_inputs: str,
) -> str:
    contract = members[0].contract
    assert contract
    types = [member.operand_types() for member in members]
    outputs = contract.each(OUTPUT)
    arrays = [each for each in (*contract.each(INPUT), *outputs) if each.is_array]
    # The result has the type of the first array, if that is always given.
    first = (
        arrays[0]
        if variable and outputs and (arrays[0] in outputs or not arrays[0].default)
        else None
    )
    is_told_apart = len(annotator.forms) > 1
    if is_told_apart and outputs and arrays[0] in outputs:
        # With no input to choose a form, only a passed output tells its own type.
        first = arrays[0] if len(outputs) == 1 else None
        variable, of_inputs = "AnyArray", ""

    def annotation(parameter: Parameter) -> str:
        operand = parameter.operand
        if operand is None:
            return use("object")
        # A passed output is returned, so another signature must take any other type.
        is_like_first = is_told_apart and operand in outputs
        if first and (operand == first or is_like_first):
            return use(variable) + (" | None" if parameter.default else "")
        if first and of_inputs and operand.is_array:
            return use(of_inputs)
        own = annotator.union(t for each in types for t in each[operand.name])
        if operand.is_array:
            return own or f"{use(annotator.const_pointer)}[{use('void')}]"
        return (own or use("Float")) + " | None" * (None in parameter.default)

    def declared(parameter: Parameter) -> str:
        defaults = (
            computed if isinstance(d, Computed) else constant(d)
            for d in parameter.default
        )
        return " = ".join([f"{parameter.name}: {annotation(parameter)}", *defaults])

    parameters = parameters_of(contract)
    each = use(variable if first else "Any") if outputs else "None"
    result = (
        f"{use('tuple')}[{', '.join([each] * len(outputs))}]"
        if len(outputs) > 1
        else each
    )
    return f"{joined(parameters, list(map(declared, parameters)))} -> {result}"
