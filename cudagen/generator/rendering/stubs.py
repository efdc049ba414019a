"""The annotations that let a checker, and a reader, see what a kernel takes."""

from collections.abc import Iterable, Sequence

from ...runtime.ptx import PtxParam
from ..model import Kernel, Type
from .imports import Imports
from .naming import Naming, param_names

_SCALARS = {"int": "Int", "enum": "Int", "bool": "Bool", "float": "Float"}


class Annotator:
    def __init__(self, naming: Naming, imports: Imports) -> None:
        self._naming, self._use = naming, imports

    def parameter_lists(self, members: Sequence[Kernel]) -> list[str]:
        """One for each set of parameter names, covering every member that has it."""
        groups: dict[tuple[str, ...], list[Kernel]] = {}
        for member in members:
            groups.setdefault(tuple(param_names(member)), []).append(member)
        return [
            ", ".join(
                f"{name}: {self._parameter(index, group)}"
                for index, name in enumerate(names)
            )
            for names, group in groups.items()
        ]

    def _parameter(self, index: int, members: list[Kernel]) -> str:
        typed = self.union(m.params[index][1] for m in members if m.params)
        sized = [
            self._sized(m.entry.params[index]) for m in members if m.params is None
        ]
        return " | ".join(dict.fromkeys(filter(None, [typed, *sized])))

    def union(self, types: Iterable[Type]) -> str:
        """Pointers share one pair of brackets, as in `Pointer[float32 | float64]`."""
        plain: dict[str, None] = {}
        pointers: dict[str, dict[str, None]] = {}
        for type_ in types:
            if type_.kind == "pointer":
                outer = self._use("ConstPointer" if type_.const else "Pointer")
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
        if type_.kind in _SCALARS:
            return use(_SCALARS[type_.kind])
        if type_.element:
            return f"{use('Items')}[{self.union([type_.element])}]"
        if type_.kind == "bytes":
            return use("Bytes")
        own = self._naming.class_of(type_)
        if not type_.vector:
            return f"{own} | {use('Bytes')}"
        items = f"{own} | {use('Items')}[{self.union([type_.fields[0][1]])}]"
        is_complex = (type_.dtype or "").startswith("complex")
        return f"{items} | {use('complex')}" if is_complex else items

    def _sized(self, param: PtxParam) -> str:
        use = self._use
        if param.kind == "bytes":
            return use("Bytes")
        number = use("Float" if param.kind in "fb" else "Int")
        may_point = param.size == 8 and param.kind != "f"
        return f"{number} | {use('Pointer')}[{use('void')}]" if may_point else number
