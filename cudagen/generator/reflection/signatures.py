"""What the signature compiles of one target say, checked against its release PTX."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from ...runtime.ptx import PtxEntry, read_entries, read_variables
from ..model import Constant, Position, Type, Variable
from ..places import is_tracked
from ..toolchain.unit import CONSTANT, INSTANCE, Translation
from .constants import value_of
from .dwarf import Entry, Tag, UnreadableError, read_declarations
from .symbols import demangle
from .types import TypeReader, unwrapped


class Declared(NamedTuple):
    params: tuple[tuple[str, Type], ...]
    spelled: str  # its name, with template arguments as the source wrote them
    position: Position


def _is_own(entry: Entry) -> bool:
    file = entry.position.file
    return bool(file) and is_tracked(file) and not file.startswith(("<", "__nv_"))


class Signatures:
    def __init__(self, translations: Sequence[Translation]) -> None:
        self.types = TypeReader()
        self.problems: list[str] = []
        self._functions: dict[str, Entry] = {}
        self._variables: dict[str, Entry] = {}
        self._entries: dict[str, PtxEntry] = {}
        self._initialisers: list[dict[str, str]] = []
        for translation in translations:
            try:
                self._add(translation)
            except UnreadableError as error:
                self.problems.append(str(error))

    def _add(self, translation: Translation) -> None:
        ptx = translation.signatures
        if ptx is None:
            raise UnreadableError(
                f"the signature compile failed:\n{translation.signature_log}"
            )
        for entry in read_declarations(ptx):
            symbol = entry.get("symbol") or entry.get("name")
            if entry.tag == Tag.FUNCTION and not entry.attributes.get("declaration"):
                self._functions[symbol] = entry
            elif entry.tag == Tag.VARIABLE:
                self._variables[symbol] = entry
            elif entry.tag == Tag.ENUM and _is_own(entry):
                self.types.offer(entry)
        code = ptx.partition("\t.section\t.debug_")[0]
        self._entries |= {entry.symbol: entry for entry in read_entries(code)}
        self._initialisers.append(read_variables(code))

    def kernel(self, release: PtxEntry) -> Declared:
        """Raises UnreadableError rather than guess."""
        function = self._functions.get(release.symbol)
        if function is None or release.symbol not in self._entries:
            raise UnreadableError(
                next(iter(self.problems), "the compiler did not describe it")
            )
        params = tuple(
            (each.get("name", ""), self.types.read(each.get("type")))
            for each in function.each(Tag.PARAMETER)
        )
        debug = self._entries[release.symbol].params
        if not len(params) == len(debug) == len(release.params):
            raise UnreadableError("its two compiles differ in the count of parameters")
        for (name, type_), seen, real in zip(
            params, debug, release.params, strict=True
        ):
            as_aggregate = type_.kind == "pointer" and real.kind == "bytes"
            if (type_.size, seen.align) != (real.size, real.align) or as_aggregate:
                raise UnreadableError(
                    f"`{type_.spelled} {name}` is {type_.size} bytes aligned to "
                    f"{seen.align}, but the PTX takes {real.size} aligned to "
                    f"{real.align}"
                )
        return Declared(params, function.get("name", ""), function.position)

    def variables(self, release_ptx: str) -> Iterator[tuple[Position, Variable]]:
        """The project's own, where the release compile kept them."""
        for symbol in read_variables(release_ptx):
            entry = self._variables.get(symbol)
            if entry is None or symbol.startswith("_ZZ"):  # Static, in a function.
                continue
            if not _is_own(entry):
                continue
            try:
                type_ = self.types.read(entry.get("type"))
            except UnreadableError:
                continue
            const = unwrapped(entry.get("type"))[1]
            yield entry.position, Variable(demangle(symbol), symbol, type_, const)

    def instance(self, index: int) -> str | None:
        """The symbol that an item of `instantiate` names."""
        symbols = (each.get(f"{INSTANCE}{index}") for each in self._initialisers)
        return next(filter(None, symbols), None)

    def constant(self, index: int) -> Constant | None:
        symbol = f"{CONSTANT}{index}"
        variables = next((v for v in self._initialisers if symbol in v), None)
        if variables is None or symbol not in self._variables:
            return None
        # A reader of its own, so that an enum's value alone brings no class.
        type_ = TypeReader().read(self._variables[symbol].get("type"))
        return value_of(type_, variables[symbol], variables)
