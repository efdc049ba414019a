"""The annotations that let a checker, and a reader, see what a kernel takes."""

from collections.abc import Iterable, Sequence

from ...runtime.schema.contracts import (
    INPUT,
    OUTPUT,
    Computed,
    Parameter,
    joined,
    parameters_of,
)
from ..model.module import Kernel, Type
from ..model.naming import Naming, field_names
from .syntax import Imports, constant

_SCALARS = {"int": "Int", "enum": "Int", "bool": "Bool", "float": "Float"}


class Annotator:
    pointer, const_pointer = "Pointer", "ConstPointer"  # the names of their hints
    # Each gives a function a signature. Its first array is of the type variable, as its
    # results are; and its other inputs are of the hint, if there is one.
    forms: Sequence[tuple[str, str]] = (("AnyArray", ""),)

    def __init__(self, naming: Naming, imports: Imports) -> None:
        self._naming, self._use = naming, imports

    def parameter_lists(self, members: Sequence[Kernel]) -> list[str]:
        """One for each set of parameter names, covering every member that has it."""
        groups: dict[tuple[str, ...], list[Kernel]] = {}
        for member in members:
            groups.setdefault(tuple(field_names(member.params)), []).append(member)
        return [
            ", ".join(
                f"{name}: {self.parameter([each.params[index][1] for each in group])}"
                for index, name in enumerate(names)
            )
            for names, group in groups.items()
        ]

    def parameter(self, types: list[Type]) -> str:
        return self.union(types)

    def union(self, types: Iterable[Type]) -> str:
        """Pointers share one pair of brackets, as in `Pointer[float32 | float64]`."""
        plain: dict[str, None] = {}
        pointers: dict[str, dict[str, None]] = {}
        for type_ in (each.plain for each in types):
            if type_.kind == "pointer":
                outer = self._use(self.const_pointer if type_.const else self.pointer)
                pointers.setdefault(outer, {})[self._pointee(type_)] = None
            else:
                plain[self._value(type_)] = None
        bracketed = (
            f"{outer}[{' | '.join(inner)}]" for outer, inner in pointers.items()
        )
        return " | ".join([*plain, *bracketed])

    def _pointee(self, pointer: Type) -> str:
        if pointer.dtype:
            return self._use("bool_" if pointer.dtype == "bool" else pointer.dtype)
        return self._naming.classes_by_origin.get(pointer.origin) or self._use("void")

    def _value(self, type_: Type) -> str:
        use = self._use
        if type_.kind == "enum":
            return f"{self._naming.class_of(type_)} | {use('Int')}"
        if type_.kind == "int" and type_.means:
            return use("Handle")
        if type_.kind in _SCALARS:
            return use(_SCALARS[type_.kind])
        if type_.element:
            return f"{use('Items')}[{self.union([type_.element])}]"
        if type_.kind == "sized":
            number = use("Float" if type_.ptx in "fb" else "Int")
            may_point = type_.size == 8 and type_.ptx != "f"
            return (
                f"{number} | {use('Pointer')}[{use('void')}]" if may_point else number
            )
        if type_.kind == "bytes":
            return use("Bytes")
        own = self._naming.class_of(type_)
        if type_.is_tag:
            value = f" | {use('Int')}" if type_.values else ""
            return f"{own} | {use('Bytes')}{value} | None"
        if not type_.vector:
            return f"{own} | {use('Bytes')}"
        items = f"{own} | {use('Items')}[{self.union([type_.fields[0][1]])}]"
        is_complex = (type_.dtype or "").startswith("complex")
        return f"{items} | {use('complex')}" if is_complex else items


# MERGED: The stub that lets a checker see a kernel with a contract as a function.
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
