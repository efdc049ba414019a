"""Reads one target's signature compiles: parameters, variables and constants.

The signature compile is not the code that ships, so each kernel's parameters are
checked against the release PTX before they are trusted.
"""

import re
import struct
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from ...runtime.schema.ptx import PtxEntry, read_entries, read_variables
from ..model.module import Constant, Fields, Position, Type, Variable
from ..project.labels import is_tracked
from ..project.settings import name_and_expression
from ..report import BuildError
from .dwarf import Node, Tag, UnreadableError, read_declarations, unwrapped
from .syntax import demangle
from .types import TypeReader
from .unit import CONSTANT, INSTANCE, UNSIGNED_CHAR, Translation

_CONSTANT_ERROR = re.compile(r"<constants>\((\d+)\): error[^:]*: (.*)")
_NOT_CONSTANT = re.compile("dynamic initialization|constant value|constant expression")


class Declared(NamedTuple):
    """A kernel as its source declares it."""

    params: Fields
    spelled: str  # its name, with template arguments as the source wrote them
    position: Position


def _is_own(node: Node) -> bool:
    """Return whether something is declared in one of the user's files."""
    file = node.position.file
    return bool(file) and is_tracked(file) and not file.startswith(("<", "__nv_"))


class Signatures:
    """The declarations of one module, from the signature compile of each source.

    Attributes:
        types: The reader of every type met so far.
        problems: Why any of the compiles could not be read.
    """

    def __init__(self, translations: Sequence[Translation]) -> None:
        self.types = TypeReader()
        self.problems: list[str] = []
        self._functions: dict[str, Node] = {}
        self._variables: dict[str, Node] = {}
        self._by_source: list[dict[str, Node]] = []  # each source's own variables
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
        self._by_source.append(own := {})
        for node in read_declarations(ptx):
            symbol = node.get("symbol") or node.get("name")
            if node.tag == Tag.FUNCTION and not node.attributes.get("declaration"):
                self._functions[symbol] = node
            elif node.tag == Tag.VARIABLE:
                self._variables[symbol] = own[symbol] = node
            elif node.tag == Tag.ENUM and _is_own(node):
                self.types.offer(node)
        code = ptx.partition("\t.section\t.debug_")[0]
        self._entries |= {entry.symbol: entry for entry in read_entries(code)}
        self._initialisers.append(read_variables(code))
        self.types.char_is_signed = self._initialisers[-1].get(UNSIGNED_CHAR) != "1"

    def kernel(self, release: PtxEntry) -> Declared:
        """Return the declaration of a kernel in the release PTX.

        Raises:
            UnreadableError: It is missing, or its layout differs from the release's.
        """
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
        compared = zip(params, debug, release.params, strict=True)
        for (name, type_), seen, real in compared:
            as_aggregate = type_.kind == "pointer" and real.kind == "bytes"
            if (type_.size, seen.align) != (real.size, real.align) or as_aggregate:
                raise UnreadableError(
                    f"`{type_.spelled} {name}` is {type_.size} bytes aligned to "
                    f"{seen.align}, but the PTX takes {real.size} aligned to "
                    f"{real.align}"
                )
        placed = zip(params, release.params, strict=True)
        fields = tuple((*param, real.offset) for param, real in placed)
        return Declared(fields, function.get("name", ""), function.position)

    def variables(self, release_ptx: str) -> Iterator[tuple[Position, Variable]]:
        """Yield the user's global variables that the release compile kept."""
        for symbol, declared, node in self._declarations(release_ptx):
            # `_ZZ` is a local static.
            if symbol.startswith("_ZZ") or not _is_own(node):
                continue
            try:
                type_ = self.types.read(node.get("type"))
            except UnreadableError:
                continue
            const = unwrapped(node.get("type"))[1]
            yield node.position, Variable(demangle(declared), symbol, type_, const)

    def _declarations(self, release_ptx: str) -> Iterator[tuple[str, str, Node]]:
        """Yield each variable's release symbol, declared symbol and node.

        NVRTC gives the `static` variables of linked sources the same symbol, and the
        linker then tells them apart with a suffix such as `$2`.
        """
        copies = defaultdict(list)
        for symbol in read_variables(release_ptx):
            declared = (
                symbol if symbol in self._variables else symbol.rpartition("$")[0]
            )
            copies[declared].append(symbol)
        for declared, symbols in copies.items():
            nodes = [own[declared] for own in self._by_source if declared in own]
            for symbol, node in zip(symbols, nodes[-len(symbols) :], strict=False):
                yield symbol, declared, node

    def instance(self, index: int) -> str | None:
        """Return the symbol of the kernel that an item of `instantiate` names."""
        symbols = (each.get(f"{INSTANCE}{index}") for each in self._initialisers)
        return next(filter(None, symbols), None)

    def constant(self, symbol: str, as_dtype: bool = False) -> Constant | None:
        """Return the value of a variable that cudagen added, or its pointee's dtype."""
        variables = next((v for v in self._initialisers if symbol in v), None)
        if variables is None or symbol not in self._variables:
            return None
        # Use a separate reader, so that an enum constant adds no class to the module.
        reader = TypeReader(self.types.char_is_signed)
        type_ = reader.read(self._variables[symbol].get("type"))
        if as_dtype:
            return type_.dtype or type_.stores
        return _value_of(type_, variables[symbol], variables)


def _value_of(
    type_: Type, initialiser: str, variables: Mapping[str, str]
) -> Constant | None:
    """Decode a PTX initialiser, or return None if Python has no literal for it."""
    if type_.kind == "pointer":
        string = re.fullmatch(r"generic\((\$str[\w$]*)\)", initialiser)
        if not string or string[1] not in variables:
            return None
        data = bytes(map(int, re.findall(r"\d+", variables[string[1]])))
        return data.rstrip(b"\0").decode(errors="replace")
    if type_.kind == "float" and type_.size >= 4:
        bits = bytes.fromhex(initialiser[2:]) or bytes(type_.size)  # as in 0f4048F5C3
        return float(struct.unpack(">f" if type_.size == 4 else ">d", bits)[0])
    if type_.kind not in ("int", "enum", "bool") or type_.size > 8:
        return None
    data = (int(initialiser or 0) % (1 << 8 * type_.size)).to_bytes(type_.size)
    number = int.from_bytes(data, signed=bool(type_.signed))
    return bool(number) if type_.kind == "bool" else number


def read_constants(
    items: Sequence[str], signatures: Signatures, source: str
) -> dict[str, Constant]:
    """Return the value of each item of the setting `constants`, by its name.

    Raises:
        BuildError: An item has no constant value. The message starts with `source`.
    """

    def refusal(item: str, why: str) -> BuildError:
        return BuildError(f"{source}: error: `constants` lists {item}, but {why}")

    problems = "\n".join(signatures.problems)
    if blamed := _CONSTANT_ERROR.search(problems):
        raise refusal(items[: int(blamed[1])][-1], _reason(blamed[2]))
    values, expressions = {}, dict[str, str]()
    for index, item in enumerate(items):
        name, expression = name_and_expression(item)
        if expressions.setdefault(name, expression) != expression:
            cure = f'Give each its own, as in {{ OTHER = "{expression}" }}'
            raise refusal(item, f"{expressions[name]} has the name {name} too. {cure}")
        value = signatures.constant(f"{CONSTANT}{index}")
        if value is None and problems:
            raise refusal(", ".join(items), problems)
        if value is None:
            raise refusal(item, "it is not a number, bool or string")
        values[name] = value
    return values


def _reason(message: str) -> str:
    if _NOT_CONSTANT.search(message):
        return (
            "it is not constant. Make it constexpr; or, for a variable on the GPU, "
            "drop it here and call its .get()"
        )
    return f"the compiler says: {message}. Write it as C++ would at the file's end"
