"""Reads the kernels that a PTX text declares, and what they need of a launch."""

import re
from collections import defaultdict
from collections.abc import Iterator
from math import prod
from typing import NamedTuple

from .description import Dimensions, Needs, TypeInfo
from .targets import Target, Version, parse_version

_NOT_CODE = re.compile(r'"(?:[^"\\\n]|\\.)*"|//[^\n]*|/\*.*?\*/', re.DOTALL)
_PRAGMA = re.compile(r"\.pragma\b[^;]*;")
_FUNCTION = re.compile(
    r"""\.(?P<kind>entry|func)\b\s*
    (?:\.attribute\s*\((?:[^()]|\([^()]*\))*\)\s*)?
    (?:\([^)]*\)\s*)?                       # what a device function returns
    (?P<symbol>[\w$%]+)\s*
    (?:\((?P<params>[^)]*)\))?
    (?P<directives>[^{;]*)(?P<end>[{;])""",
    re.VERBOSE,
)
# An `.align` after the type belongs to `.ptr`, and describes what is pointed to.
_PARAM = re.compile(
    r"\.param\s*(?:\.align\s+(\d+)\s*)?\.([a-z]+)(\d+)[^,\[]*(?:\[\s*(\d+)\s*\])?"
)
_DYNAMIC_SHARED = re.compile(r"\.extern\s+\.shared\b[^;]*?([\w$%]+)\s*\[\s*\]")
_VARIABLE = re.compile(
    r"^[ \t]*(?:\.(?:visible|weak|common)\s+)?\.(?:global|const)\s[^;=\[]*?"
    r"([\w$%]+)\s*(?:\[[^;=]*\])?\s*(?:=\s*([^;]*))?;",
    re.MULTILINE,
)
_KEYWORD = re.compile(r"\.(?:entry|func)\b")
# A comment or a string is matched whole, so that the punctuation in it is passed over.
_PUNCTUATION = re.compile(_NOT_CODE.pattern + r"|\{|\}|;", re.DOTALL)
_DEPTH_CHANGE = {"{": 1, "}": -1}
# Finds a whole name. A word beside a dot or after `::` is part of an instruction, as in
# `ld.shared::cta`, although a variable may have the same name.
WHOLE_NAME = r"(?<![\w$%.])(?<!::)(?:{})(?![\w$.])"
_NAME = re.compile(WHOLE_NAME.format(r"[\w$%]+"))

# The driver passes the address of a cooperative launch's barrier in these.
_GRID_BARRIER = {"%envreg1", "%envreg2"}


class PtxParam(NamedTuple):
    """A kernel's parameter, as PTX declares it."""

    kind: str  # u, s, f, b (untyped bits) or bytes (an aggregate)
    size: int
    offset: int
    align: int

    @property
    def spelling(self) -> str:
        if self.kind == "bytes":
            return f".b8[{self.size}]"
        return f".{self.kind}{self.size * 8}"

    @property
    def type(self) -> TypeInfo:
        """The type by which to check an argument, when the C++ type is unknown."""
        if self.kind == "bytes":
            return TypeInfo("bytes", size=self.size)
        return TypeInfo("sized", self.kind, self.size)


class PtxEntry(NamedTuple):
    """A kernel, as PTX declares it."""

    symbol: str
    params: tuple[PtxParam, ...]
    needs: Needs


def read_entries(ptx: str) -> list[PtxEntry]:
    """Return every kernel that the text defines, in order.

    These are the `.entry` directives. The `// .globl` comments would miss static
    kernels, and would list device functions.
    """
    code = code_of(ptx)
    functions = Functions(code)
    shared = _users_of(set(_DYNAMIC_SHARED.findall(code)), functions)
    syncing = _users_of({name for name in _GRID_BARRIER if name in code}, functions)
    entries = []
    for header in functions.headers.values():
        if header["kind"] != "entry":
            continue
        symbol, directives = header["symbol"], header["directives"]
        bound = _dimensions("maxntid", directives)
        needs = Needs(
            bound and prod(bound),
            _dimensions("reqntid", directives),
            _dimensions("reqnctapercluster", directives),
            dynamic_shared=symbol in shared,
            grid_sync=symbol in syncing,
            grid_of_clusters=".blocksareclusters" in directives,
        )
        entries.append(
            PtxEntry(symbol, tuple(params_of(header["params"] or "")), needs)
        )
    return entries


def read_variables(ptx: str) -> dict[str, str]:
    """Return each global and constant variable's initialiser, or "" for zeros."""
    return dict(_VARIABLE.findall(code_of(ptx)))


def read_header(ptx: str) -> tuple[Version, Target]:
    """Return the text's PTX version and target, or raise ValueError."""
    header = re.match(r"\s*\.version\s+(\d+\.\d+)\s*\.target\s+(\w+)", code_of(ptx))
    if not header:
        raise ValueError("PTX must begin with a .version and a .target directive")
    return parse_version(header[1]), Target.parse(header[2])


def code_of(ptx: str) -> str:
    """Return the text without its comments, strings and pragmas."""
    return _PRAGMA.sub(" ", _NOT_CODE.sub(" ", ptx))


class Functions:
    """The kernels and device functions that a text defines.

    A module may have megabytes of PTX, so a body is read only when it is asked for.

    Attributes:
        headers: What stands before each body, by symbol and in order.
        kernels: The symbols of those that are kernels.
    """

    def __init__(self, ptx: str) -> None:
        # Strip block comments, so that one line is enough to tell whether a word is
        # code.
        self._text = code_of(ptx) if "/*" in ptx else ptx
        self.headers: dict[str, re.Match[str]] = {}
        self._body_starts: dict[str, int] = {}
        for keyword in _KEYWORD.finditer(self._text):
            if self._is_code(keyword.start()):
                self._read_header(keyword.start())
        self.kernels = {s for s in self.headers if self.headers[s]["kind"] == "entry"}

    def body(self, symbol: str) -> str:
        """Return the code between a function's braces."""
        start, depth = self._body_starts[symbol], 1
        for mark in _PUNCTUATION.finditer(self._text, start):
            depth += _DEPTH_CHANGE.get(mark[0], 0)
            if not depth:
                return code_of(self._text[start : mark.end()])
        return code_of(self._text[start:])

    def _is_code(self, position: int) -> bool:
        start = self._text.rfind("\n", 0, position) + 1
        end = self._text.find("\n", position)
        skipped = _NOT_CODE.finditer(
            self._text, start, len(self._text) if end < 0 else end
        )
        return not any(each.start() < position < each.end() for each in skipped)

    def _read_header(self, start: int) -> None:
        """Record the function whose keyword is here, unless it is only declared."""
        for mark in _PUNCTUATION.finditer(self._text, start):
            if mark[0] not in ("{", ";"):
                continue
            header = _FUNCTION.match(code_of(self._text[start : mark.end()]))
            if header and mark[0] == "{":
                self.headers[header["symbol"]] = header
                self._body_starts[header["symbol"]] = mark.end()
            if header or mark[0] == "{":  # Any other `;` ends a pragma.
                return


def _users_of(names: set[str], functions: Functions) -> set[str]:
    """Return the functions that mention one of `names`, directly or through calls."""
    if not names:
        return set()
    followed = names | (functions.headers.keys() - functions.kernels)
    mentioned_by = defaultdict(list)
    for symbol in functions.headers:
        for name in followed.intersection(_NAME.findall(functions.body(symbol))):
            mentioned_by[name].append(symbol)
    users: set[str] = set()
    pending = list(names)
    while pending:
        fresh = set(mentioned_by[pending.pop()]) - users
        users |= fresh
        pending.extend(fresh)
    return users


def params_of(text: str) -> Iterator[PtxParam]:
    """Yield the parameters in a kernel's declaration, each at its aligned offset."""
    end = 0
    for declared_align, kind, bits, count in _PARAM.findall(text):
        width = int(bits) // 8
        size, align = width * int(count or 1), int(declared_align or width)
        offset = -(-end // align) * align
        end = offset + size
        yield PtxParam("bytes" if count else kind, size, offset, align)


def _dimensions(directive: str, text: str) -> Dimensions | None:
    match = re.search(rf"\.{directive}\s+(\d+(?:\s*,\s*\d+)*)", text)
    if not match:
        return None
    x, y, z, *_ = *map(int, match[1].split(",")), 1, 1
    return x, y, z
