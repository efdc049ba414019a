"""The type annotations that show a checker, and a reader, what each kernel takes."""

from collections.abc import Iterable, Sequence

from ...runtime.schema.contracts import (
    INPUT,
    OUTPUT,
    Computed,
    Operand,
    Parameter,
    joined,
    parameters_of,
)
from ..model.module import Kernel, Type
from ..model.naming import Naming, field_names
from .syntax import Imports, constant

_SCALARS = {"int": "Int", "enum": "Int", "bool": "Bool", "float": "Float"}


class Annotator:
    """Spells the model's types as annotations. A language may subclass it."""

    pointer, const_pointer = "Pointer", "ConstPointer"  # as named in `runtime.hints`
    # A function's stub has one signature for each form. A form is a pair: the type
    # variable that the first array and the results share, and the annotation of the
    # other arrays. Where an item is "", arrays are annotated by their C++ types.
    forms: Sequence[tuple[str, str]] = (("AnyArray", ""),)

    def __init__(self, naming: Naming, imports: Imports) -> None:
        self._naming, self._use = naming, imports

    def parameter_lists(self, members: Sequence[Kernel]) -> list[str]:
        """Return a parameter list for each distinct set of names among the members."""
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
        """Return the annotation of a parameter that has one of these types."""
        return self.union(types)

    def union(self, types: Iterable[Type]) -> str:
        """Return a union of types, merging pointers: `Pointer[float32 | float64]`."""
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


def function_signatures(
    members: Sequence[Kernel], annotator: Annotator, use: Imports, module: str
) -> list[str]:
    """Return the distinct signatures with which a family is called as a function.

    Each has the form `(x: ...) -> ...`. `module` is the name of the generated file's
    `_module` variable.
    """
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
    """Return the signature of members that share one parameter list.

    `computed` is the expression that stands for a default which is not a literal.
    `variable` and `of_inputs` are one of `Annotator.forms`.
    """
    contract = members[0].contract
    assert contract
    types = [member.operand_types() for member in members]
    outputs = contract.each(OUTPUT)
    arrays = [each for each in (*contract.each(INPUT), *outputs) if each.is_array]
    # Results have the type of the first array, unless that array is optional.
    first = (
        arrays[0]
        if variable and outputs and (arrays[0] in outputs or not arrays[0].default)
        else None
    )
    has_several_forms = len(annotator.forms) > 1
    if has_several_forms and outputs and arrays[0] in outputs:
        # There is no input array, so the result's type is known only if the caller
        # passes the output.
        first = arrays[0] if len(outputs) == 1 else None
        variable, of_inputs = "AnyArray", ""

    def annotation(parameter: Parameter) -> str:
        operand = parameter.operand
        if operand is None:
            return use("object")
        is_optional_output = operand in outputs and operand.is_optional
        return of_operand(operand, parameter) + (
            f" | {use('bool')}" if is_optional_output else ""
        )

    def of_operand(operand: Operand, parameter: Parameter) -> str:
        # A passed output is returned, so it must have the result's type.
        is_like_first = has_several_forms and operand in outputs
        if first and (operand == first or is_like_first):
            return use(variable) + (" | None" if parameter.default else "")
        if first and of_inputs and operand.is_array:
            return use(of_inputs)
        own = annotator.union(t for each in types for t in each[operand.name])
        if operand.is_array:
            return own or f"{use(annotator.const_pointer)}[{use('void')}]"
        scalar = own or use("Any" if contract.steps else "Float")
        return f"{scalar} | None" if None in parameter.default else scalar

    def declared(parameter: Parameter) -> str:
        defaults = (
            computed if isinstance(d, Computed) else constant(d)
            for d in parameter.default
        )
        return " = ".join([f"{parameter.name}: {annotation(parameter)}", *defaults])

    parameters = parameters_of(contract)
    results = [
        use(variable if first else "Any") + (" | None" if each.is_optional else "")
        for each in outputs
    ]
    result = (
        f"{use('tuple')}[{', '.join(results)}]"
        if results[1:]
        else "".join(results) or "None"
    )
    return f"{joined(parameters, list(map(declared, parameters)))} -> {result}"
