"""The annotations that let a checker, and a reader, see what a kernel takes."""

from collections.abc import Iterable, Sequence

from ..model.module import Kernel, Type
from ..model.naming import Naming, field_names
from .imports import Imports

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
