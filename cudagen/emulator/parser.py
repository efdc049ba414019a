"""Reads PTX text into variables, functions and instructions.

A module may hold hundreds of kernels, so `Source` only finds where each function's body
is. A body is parsed when it is asked for.
"""

import re
import struct
from collections.abc import Iterator
from dataclasses import dataclass, field
from math import prod
from typing import NamedTuple

from .faults import PtxError, Site, UnsupportedError

_NAME = r"[A-Za-z_$%][\w$]*"
_COMMENT = re.compile(r'("(?:[^"\\\n]|\\.)*")|//[^\n]*|/\*.*?\*/', re.DOTALL)
_SPACE = re.compile(r"\s*")
_HEADER = re.compile(r"\s*\.version\s+\d+\.\d+\s+\.target\s+\w+(?:\s*,\s*\w+)*")
_ADDRESS_SIZE = re.compile(r"\.address_size\s+(\d+)")
_FILE = re.compile(r'\.file\s+(\d{1,9})\s+"((?:[^"\\\n]|\\.)*)"[^\n]*')
_SECTION = re.compile(r"\.section\s+\.\w+\s*\{")
_ALIAS = re.compile(rf"\.alias\s+({_NAME})\s*,\s*({_NAME})\s*;")
_PRAGMA = re.compile(r'\.pragma\s+"[^;]*;')
_LINKAGE = r"(?:\.(?:visible|extern|weak|common)\s+)*"
_ATTRIBUTE = r"\.attribute\s*\((?:[^()]|\([^()]*\))*\)"
_FUNCTION = re.compile(
    rf"""{_LINKAGE}\.(?P<kind>entry|func)\b\s*(?:{_ATTRIBUTE}\s*)?
    (?:\((?P<results>[^)]*)\)\s*)?(?P<name>{_NAME})\s*(?:\((?P<params>[^)]*)\))?
    (?:\.pragma[^;]*;|[^{{;])*(?P<end>[{{;])""",
    re.VERBOSE,
)
_VARIABLE = re.compile(rf"{_LINKAGE}\.(?:global|const|shared|tex|texref)\b[^;]*;")
_DECLARATION = re.compile(
    rf"""\s*(?P<words>(?:\.[\w:]+(?:\s+\d{{1,9}})?\s*)+)
    (?P<names>{_NAME}[^=]*?)\s*(?:=(?P<initialiser>.*))?""",
    re.VERBOSE | re.DOTALL,
)
_DECLARED = re.compile(
    rf"\s*({_NAME})\s*(?:<(\d{{1,9}})>)?((?:\s*\[\s*\d{{0,12}}\s*\])*)\s*"
)
_TYPE = re.compile(r"\.((?:[busf]|bf)(8|16|32|64|128)(x2)?|pred)\b")
_BRACE = re.compile(r"[{}]")
_STATEMENT = re.compile(
    rf"\s*(?:(?P<brace>[{{}}])|\.loc\b(?P<loc>[^\n]*)|(?P<label>{_NAME})\s*:(?!:)"
    r"|(?P<text>[^;]*);)"
)
_INSTRUCTION = re.compile(rf"(?:@\s*(!?\s*{_NAME})\s+)?([a-z][\w.:]*)(.*)", re.DOTALL)
_OPERAND = re.compile(
    r"\s*(\{[^{}]*\}(?:\s*\|[^,]*)?|\[[^\]]*\]|\([^()]*\)|[^,]+)\s*(?:,|$)"
)
_INTEGER = re.compile(r"([+-]?)\s*(0[xX][\da-fA-F]{1,16}|0[bB][01]{1,64}|\d{1,22})U?")
_DECIMAL = re.compile(r"[+-]?(?:\d+\.\d*|\.\d+|\d+(?=[eE]))(?:[eE][+-]?\d+)?")
_HEX_FLOAT = re.compile(r"0[fF]([\da-fA-F]{8})|0[dD]([\da-fA-F]{16})")
_NAMED = re.compile(rf"(!?)\s*({_NAME})(\.\w+)?\s*(?:\+\s*(\S+)|(-\s*\S+))?")
# Line directives and labels whose numbers depend on the rest of the module. `essence`
# removes them.
_INCIDENTAL = re.compile(
    r"\.loc\b.*|\$L__(?:tmp|func_\w+?)\d+:|(?<=__BB)\d+|(?<=__local_depot)\d+"
)
_NUMBERED = re.compile(r"(.*\D)(\d{1,9})")


class Register(NamedTuple):
    key: str  # unique in its function
    bits: int  # 1 for a predicate
    is_negated: bool = False


class Number(NamedTuple):
    value: int | float
    raw: bytes = b""  # the exact bytes of a float that was written in hexadecimal


class Symbol(NamedTuple):
    """A variable, a parameter, a function, a label or a special register."""

    name: str


class Address(NamedTuple):
    """A base and an offset: `[%rd1+8]`, or `table+8`."""

    base: Register | Number | Symbol
    offset: int


class Group(NamedTuple):
    """Operands in braces or brackets, or on both sides of a `|`."""

    items: tuple["Operand", ...]


Operand = Register | Number | Symbol | Address | Group
SINK = Symbol("_")


class Instruction(NamedTuple):
    opcode: str
    operands: tuple[Operand, ...]
    guard: Register | None
    site: Site


class Variable(NamedTuple):
    name: str
    space: str  # global, const, shared, local, param or reg
    type: str
    bits: int  # of one element
    align: int
    size: int  # in bytes; 0 for an array of no length
    initialiser: str
    line: int


@dataclass
class Function:
    """A kernel or a device function."""

    name: str
    is_kernel: bool
    params: list[Variable]
    results: list[Variable]
    instructions: list[Instruction] = field(default_factory=list)
    labels: dict[str, int] = field(default_factory=dict)  # the instruction after each
    jump_tables: dict[str, list[str]] = field(default_factory=dict)
    # The variables that its body declares, each with its offset in the function's frame
    # of local memory. A shared variable has no such offset.
    variables: dict[str, tuple[Variable, int]] = field(default_factory=dict)
    frame_size: int = 0


class _Definition(NamedTuple):
    header: re.Match[str]
    end: int


class Source:
    """The text of a module."""

    def __init__(self, text: str) -> None:
        """Index a module. Raise PtxError if the text between functions is malformed."""
        self._text = _COMMENT.sub(_without_comment, text.rstrip("\0"))
        self.variables: dict[str, Variable] = {}
        self.declared: set[str] = set()  # the functions, defined or not
        self._definitions: dict[str, _Definition] = {}
        self._aliases: dict[str, str] = {}
        self._files: dict[int, str] = {}
        self._counted = 0, 1  # a position in the text, and its line
        if not (header := _HEADER.match(self._text)):
            raise PtxError(1, "it must begin with a .version and a .target directive")
        position = header.end()
        while (position := _skip_space(self._text, position)) < len(self._text):
            position = self._read_item(position)

    def defines(self, name: str) -> bool:
        return self._aliases.get(name, name) in self._definitions

    def kernels(self) -> list[str]:
        """Return the symbols of its kernels."""
        found = self._definitions.items()
        return [name for name, each in found if each.header["kind"] == "entry"]

    def function(self, name: str) -> Function:
        """Parse a function that it defines."""
        header, end = self._definitions[self._aliases.get(name, name)]
        line = self._line_at(header.start())
        params, results = (
            [v for each in _split(header[part]) for v in _declarations(each, line)]
            for part in ("params", "results")
        )
        function = Function(name, header["kind"] == "entry", params, results)
        body = self._text[header.end() : end - 1]
        _BodyParser(function, self._files).parse(body, self._line_at(header.end()))
        return function

    def essence(self, name: str) -> str:
        """Return the text of a function and all that it uses, without label numbers.

        Two functions with the same essence behave the same, even in different modules.
        """
        pending, texts = [self._aliases.get(name, name)], {}
        for each in pending:
            if each in texts:
                continue
            if definition := self._definitions.get(each):
                text = self._text[definition.header.start() : definition.end]
            else:
                text = repr(self.variables[each]._replace(line=0))
            texts[each] = _INCIDENTAL.sub("", text)
            words = (
                self._aliases.get(w, w) for w in dict.fromkeys(re.findall(_NAME, text))
            )
            pending += (
                w for w in words if w in self._definitions or w in self.variables
            )
        return " ".join("".join(texts.values()).split())

    def _read_item(self, start: int) -> int:
        """Read what starts here, outside any function, and return where it ends."""
        text = self._text
        if match := _FUNCTION.match(text, start):
            self.declared.add(match["name"])
            if match["end"] == ";":
                return match.end()
            end = self._closing_brace(match.end(), match["name"])
            self._definitions[match["name"]] = _Definition(match, end)
            return end
        if match := _VARIABLE.match(text, start):
            if not re.search(r"\.(tex|texref|surfref|samplerref)\b", match[0]):
                for variable in _declarations(match[0][:-1], self._line_at(start)):
                    self.variables[variable.name] = variable
        elif match := _FILE.match(text, start):
            self._files[int(match[1])] = match[2].replace("\\\\", "/")
        elif match := _SECTION.match(text, start):
            return self._closing_brace(match.end(), "a section")
        elif match := _ALIAS.match(text, start):
            self._aliases[match[1]] = match[2]
        elif match := _ADDRESS_SIZE.match(text, start):
            if match[1] != "64":
                raise UnsupportedError(f".address_size {match[1]}")
        elif not (match := _PRAGMA.match(text, start)):
            shown = text[start : start + 60].partition("\n")[0]
            problem = f"`{shown}` is not the start of a variable or function"
            raise PtxError(self._line_at(start), problem)
        return match.end()

    def _closing_brace(self, start: int, owner: str) -> int:
        depth = 1
        for brace in _BRACE.finditer(self._text, start):
            depth += 1 if brace[0] == "{" else -1
            if not depth:
                return brace.end()
        raise PtxError(self._line_at(start), f"the body of {owner} never ends")

    def _line_at(self, position: int) -> int:
        start, line = self._counted if self._counted[0] <= position else (0, 1)
        self._counted = position, line + self._text.count("\n", start, position)
        return self._counted[1]


@dataclass
class _Scope:
    """The names that one pair of braces declares."""

    parent: "_Scope | None"
    suffix: str  # makes them unique in the function
    frame_end: int
    registers: dict[str, int] = field(default_factory=dict)  # their bits
    numbered: dict[str, tuple[int, int]] = field(default_factory=dict)  # count and bits
    symbols: set[str] = field(default_factory=set)

    def find(self, name: str) -> Register | Symbol:
        scope: _Scope | None = self
        parts = _NUMBERED.fullmatch(name)
        while scope:
            if name in scope.registers:
                return Register(name + scope.suffix, scope.registers[name])
            if parts and (declared := scope.numbered.get(parts[1])):
                count, bits = declared
                if int(parts[2]) < count:
                    return Register(name + scope.suffix, bits)
            if name in scope.symbols:
                return Symbol(name + scope.suffix)
            scope = scope.parent
        return Symbol(name)


class _BodyParser:
    """Parses in two passes, since a label may be used before it is declared."""

    def __init__(self, function: Function, files: dict[int, str]) -> None:
        self._function, self._files = function, files
        self._scope, self._scopes = _Scope(None, "", 0), 0
        self._statements: list[tuple[str, _Scope, Site]] = []
        self._tables: list[tuple[str, _Scope, str]] = []
        self._sources: tuple[tuple[str, int], ...] = ()
        self._inlined: dict[tuple[int, ...], tuple[tuple[str, int], ...]] = {}
        self._operands: dict[tuple[str, str], Operand] = {}
        for variable in (
            () if function.is_kernel else function.params + function.results
        ):
            self._declare(variable)

    def parse(self, body: str, line: int) -> None:
        position, label = 0, ""
        while (start := _skip_space(body, position)) < len(body):
            line += body.count("\n", position, start)
            if not (match := _STATEMENT.match(body, start)):
                raise PtxError(line, "a statement lacks its semicolon")
            self._read_statement(match, line, label)
            position, label = match.end(), match["label"] or ""
            line += body.count("\n", start, position)
        for name, scope, targets in self._tables:
            found = (scope.find(each.strip()) for each in targets.split(","))
            self._function.jump_tables[name] = [each[0] for each in found]
        self._function.instructions += [self._instruction(*s) for s in self._statements]

    def _read_statement(self, match: re.Match[str], line: int, label: str) -> None:
        """Parse one statement. `label` is the label just before it, if any."""
        scope, function, text = self._scope, self._function, match["text"]
        if match["brace"] == "{":
            self._scopes += 1
            self._scope = _Scope(scope, f"@{self._scopes}", scope.frame_end)
        elif match["brace"]:
            if not scope.parent:
                raise PtxError(line, "this brace closes nothing")
            self._scope = scope.parent
        elif match["loc"] is not None:
            self._read_location(match["loc"])
        elif name := match["label"]:
            scope.symbols.add(name)
            function.labels[name + scope.suffix] = len(self._statements)
        elif text.startswith(".branchtargets"):
            targets = text.removeprefix(".branchtargets")
            self._tables.append((label + scope.suffix, scope, targets))
        elif text.startswith((".pragma", ".callprototype", ".calltargets")):
            return
        elif text.startswith("."):
            self._read_declaration(text, line)
        elif text:
            site = Site(function.name, len(self._statements), line, self._sources)
            self._statements.append((text, scope, site))

    def _read_location(self, text: str) -> None:
        own, _, caller = text.partition("inlined_at")
        place, outer = (
            tuple(map(int, re.findall(r"\b\d{1,9}\b", each)[:3]))
            for each in (own, caller)
        )
        self._sources = self._in_file(place)
        if outer:
            self._sources += self._inlined.get(outer) or self._in_file(outer)
        self._inlined[place] = self._sources

    def _in_file(self, place: tuple[int, ...]) -> tuple[tuple[str, int], ...]:
        is_known = len(place) > 1 and place[0] in self._files and place[1]
        return ((self._files[place[0]], place[1]),) if is_known else ()

    def _read_declaration(self, text: str, line: int) -> None:
        for variable in _declarations(text, line):
            self._declare(variable)

    def _declare(self, variable: Variable) -> None:
        scope, function, name = self._scope, self._function, variable.name
        if variable.space == "reg":
            stem, _, count = name.partition("<")
            if count:
                scope.numbered[stem] = int(count), variable.bits
            else:
                scope.registers[name] = variable.bits
            return
        if variable.space not in ("local", "param", "shared"):
            raise UnsupportedError(f"a .{variable.space} variable within a function")
        offset = 0
        if variable.space != "shared":
            offset = scope.frame_end + -scope.frame_end % variable.align
            scope.frame_end = offset + variable.size
            function.frame_size = max(function.frame_size, scope.frame_end)
        scope.symbols.add(name)
        function.variables[name + scope.suffix] = variable, offset

    def _instruction(self, text: str, scope: _Scope, site: Site) -> Instruction:
        if not (match := _INSTRUCTION.fullmatch(text.strip())):
            raise PtxError(site.line, f"`{_shortened(text)}` is not an instruction")
        guard = self._operand(match[1], scope, site.line) if match[1] else None
        if not (guard is None or (isinstance(guard, Register) and guard.bits == 1)):
            raise PtxError(site.line, f"{match[1]} is not a predicate register")
        operands, rest, position = [], match[3].strip(), 0
        while position < len(rest):
            if not (found := _OPERAND.match(rest, position)):
                raise PtxError(site.line, f"`{_shortened(rest)}` is not an operand")
            operands.append(self._operand(found[1].strip(), scope, site.line))
            position = found.end()
        return Instruction(match[2], tuple(operands), guard, site)

    def _operand(self, text: str, scope: _Scope, line: int) -> Operand:
        key = scope.suffix, text
        if key not in self._operands:
            self._operands[key] = self._parse_operand(text, scope, line)
        return self._operands[key]

    def _parse_operand(self, text: str, scope: _Scope, line: int) -> Operand:
        inner, ends = text[1:-1].strip(), text[:1] + text[-1:]
        if "|" in text:
            parts = text.split("|", 1)
        elif ends in ("{}", "()") or (ends == "[]" and "," in inner):
            parts = re.findall(r"\s*(\{[^{}]*\}|[^,]+)", inner)
        elif ends == "[]":
            base = self._operand(inner, scope, line)
            if isinstance(base, Group):
                raise PtxError(line, f"`{_shortened(text)}` is not an address")
            return base if isinstance(base, Address) else Address(base, 0)
        else:
            return _simple_operand(text, scope, line)
        return Group(tuple(self._operand(each.strip(), scope, line) for each in parts))


def _simple_operand(text: str, scope: _Scope, line: int) -> Operand:
    if number := parse_number(text):
        return number
    if not (match := _NAMED.fullmatch(text)):
        raise PtxError(line, f"`{_shortened(text)}` is not an operand")
    negation, name, part, added, subtracted = match.groups()
    base = scope.find(name)
    if isinstance(base, Symbol):
        base = Symbol(base.name + (part or ""))
    elif part:
        raise UnsupportedError(f"the selector {part} of a register")
    elif negation:
        base = base._replace(is_negated=True)
    if not (added or subtracted):
        return base
    offset = parse_number(added or subtracted)
    if not (offset and isinstance(offset.value, int)):
        raise PtxError(line, f"the offset in `{_shortened(text)}` is not an integer")
    return Address(base, offset.value)


def parse_number(text: str) -> Number | None:
    """Return the value of a literal, or None if the text is not a literal."""
    if match := _HEX_FLOAT.fullmatch(text):
        raw = bytes.fromhex(match[1] or match[2])[::-1]
        return Number(struct.unpack("<f" if match[1] else "<d", raw)[0], raw)
    if match := _INTEGER.fullmatch(text):
        sign, digits = match.groups()
        if digits[0] == "0" and digits.isdigit():
            return Number(int(sign + digits, 8)) if max(digits) < "8" else None
        return Number(int(sign + digits, 0))
    if text == "WARP_SZ":
        return Number(32)
    return Number(float(text)) if _DECIMAL.fullmatch(text) else None


def _declarations(text: str, line: int) -> Iterator[Variable]:
    """Yield the variables of one statement. A run of registers is named `%r<5`."""
    match = _DECLARATION.fullmatch(re.sub(_ATTRIBUTE, "", text))
    words = match["words"] if match else ""
    space = re.search(r"\.(global|const|shared|local|param|reg)\b", words)
    if not (match and space and (kind := _TYPE.search(words))):
        raise PtxError(line, f"`{_shortened(text)}` is not a declaration")
    bits = int(kind[2] or 1) * (2 if kind[3] else 1)
    vector = re.search(r"\.v([248])\b", words)
    if vector and space[1] == "reg":
        raise UnsupportedError("a vector register")
    item = max(bits // 8, 1) * int(vector[1] if vector else 1)
    # An `.align` after the type applies to the pointee, so ignore it.
    align = re.search(r"\.align\s+([1-9]\d*)", words[: kind.start()])
    initialiser = match["initialiser"] or ""
    for declared in match["names"].split(","):
        if not (parts := _DECLARED.fullmatch(declared)):
            raise PtxError(line, f"`{_shortened(declared)}` is not a name")
        lengths = re.findall(r"\[\s*(\d*)", parts[3])
        unstated = initialiser.count(",") + 1 if initialiser else 0
        yield Variable(
            f"{parts[1]}<{parts[2]}" if parts[2] else parts[1],
            space[1],
            kind[1],
            bits,
            int(align[1]) if align else item,
            item * prod(int(length or unstated) for length in lengths),
            initialiser,
            line,
        )


def _split(declarations: str | None) -> list[str]:
    return [each for each in (declarations or "").split(",") if each.strip()]


def _without_comment(match: re.Match[str]) -> str:
    """Replace a comment with its line ends, but leave a string as it is."""
    return match[1] or " " + "\n" * match[0].count("\n")


def _skip_space(text: str, position: int) -> int:
    match = _SPACE.match(text, position)
    assert match
    return match.end()


def _shortened(text: str) -> str:
    return " ".join(text.split())[:80]
