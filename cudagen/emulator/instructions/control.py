"""Branches, calls, and the driver's own functions: `printf` and `assert`."""

import re
import struct
from collections.abc import Callable, Sequence
from fractions import Fraction
from math import copysign, isfinite

import numpy as np

from ..controls import Call, Jump, Leave
from ..faults import TRAP, LaneFault, UnsupportedError
from ..memory import GENERIC, Access
from ..operation import Operation, instruction
from ..parser import Group, Operand, Symbol
from ..threads import Step, Threads

_CONVERSION = re.compile(
    rb"%([-+ #0]*)(\*|\d*)(?:\.(\*|\d*))?(hh|h|ll|l|z|j|t|L)?(.)", re.DOTALL
)
_LONGEST_STRING = 1 << 16


def _label(op: Operation, index: int) -> str:
    operand = op.operand(index)
    if not isinstance(operand, Symbol):
        op.malformed("needs a label")
    return operand.name


@instruction("bra")
def _branch(op: Operation) -> Jump:
    op.take("uni")
    return Jump([_label(op, 0)])


@instruction("brx.idx")
def _branch_by_table(op: Operation) -> Jump:
    op.take("uni")
    if not (labels := op.function.jump_tables.get(_label(op, 1))):
        op.malformed("needs a list of .branchtargets")
    return Jump(labels, op.source(0, "u32"))


@instruction("ret", "exit")
def _leave(op: Operation) -> Leave:
    op.take("uni")
    return Leave(ends_thread=op.name == "exit")


@instruction("trap", "brkpt")
def _trap(op: Operation) -> Step:
    op.is_pure = False

    def trap(threads: Threads) -> None:
        raise LaneFault(TRAP, int(threads.lanes[0]), "traps")

    return trap


@instruction("call")
def _call(op: Operation) -> Call | Step:
    op.take("uni")
    has_results = isinstance(op.operand(0), Group)
    callee, rest = op.operand(has_results + 0), op.operands[has_results + 1 :]
    passed = rest[0].items if rest and isinstance(rest[0], Group) else ()
    arguments = _places(op, passed)
    results = _places(op, op.items(0) if has_results else ())
    if isinstance(callee, Symbol) and not op.linker.defines(callee.name):
        if callee.name not in _LIBRARY:
            raise UnsupportedError(f"the function {callee.name}")
        return _library_call(op, _LIBRARY[callee.name], arguments, results)
    op.polls = True  # The callee may observe other threads, so a loop may wait on it.
    return Call(op.source(callee, "u64"), arguments, results)


def _places(op: Operation, operands: Sequence[Operand]) -> list[range]:
    """Return where a call's arguments or results are in the caller's frame."""
    places = []
    for operand in operands:
        if not (isinstance(operand, Symbol) and operand.name in op.function.variables):
            raise UnsupportedError("a call that passes registers")
        variable, offset = op.function.variables[operand.name]
        places.append(range(offset, offset + variable.size))
    return places


class _Caller:
    """Reads memory for one thread that has called a library function."""

    def __init__(self, threads: Threads, index: int, access: Access) -> None:
        self._memory, self._lanes = threads.memory, threads.lanes[index : index + 1]
        self.lane, self._access = int(self._lanes[0]), access

    def number(self, address: int, size: int, space: str = GENERIC) -> int:
        access = self._access._replace(space=space, size=size)
        return int(
            self._memory.load(access, self._lanes, np.array([address], np.uint64))[0, 0]
        )

    def string(self, address: int, longest: int = _LONGEST_STRING) -> bytes:
        if (known := self._memory.constant_string(address)) is not None:
            return known[:longest]
        text = bytearray()
        while len(text) < longest and (byte := self.number(address + len(text), 1)):
            text.append(byte)
        return bytes(text)


def _library_call(
    op: Operation,
    function: Callable[..., int],
    arguments: list[range],
    results: list[range],
) -> Step:
    access = op.access("local", 4)
    if len(arguments) != function.__code__.co_argcount - 1:
        op.malformed("passes the wrong number of arguments")

    def call(threads: Threads) -> None:
        start, returned = threads.frame_start, []
        for index in range(len(threads.lanes)):
            caller = _Caller(threads, index, access)
            values = (
                caller.number(start + at.start, len(at), "local") for at in arguments
            )
            returned.append([function(caller, *values)])
        for place in results:
            address = np.array([start + place.start], np.uint64)
            threads.memory.store(
                access, threads.lanes, address, np.array(returned, "u4")
            )

    return call


def _assert_failed(
    caller: _Caller, message: int, file: int, line: int, function: int, char_size: int
) -> int:
    condition, place = (
        caller.string(each).decode(errors="replace") for each in (message, file)
    )
    raise LaneFault(
        TRAP, caller.lane, f"fails assert({condition})", f", at {place}:{line}"
    )


def _print(caller: _Caller, format: int, values: int) -> int:
    """Write to Python's stdout. As on a GPU, return the number of arguments."""
    offset = count = 0

    def take(size: int) -> int:
        nonlocal offset, count
        offset += -offset % size + size
        count += 1
        return caller.number(values + offset - size, size)

    def signed(value: int, size: int) -> int:
        return int.from_bytes(value.to_bytes(8, "little")[:size], "little", signed=True)

    def converted(match: re.Match[bytes]) -> bytes:
        flags, width, precision, length, kind = match.groups()
        if kind not in b"diuxXocsfFeEgGaAp":
            return b"%" if kind == b"%" else match[0]
        if width == b"*":
            width = b"%d" % signed(take(4), 4)
        if precision == b"*":
            digits = signed(take(4), 4)
            precision = None if digits < 0 else b"%d" % digits
        spec = b"%" + flags + width + (b"" if precision is None else b"." + precision)
        if kind in b"fFeEgGaA":
            (real,) = struct.unpack("<d", take(8).to_bytes(8, "little"))
            return _real(flags, width, precision, kind, real)
        if kind == b"s":
            address = take(8)
            longest = int(precision or 0) if precision is not None else _LONGEST_STRING
            return (spec + b"s") % (
                caller.string(address, longest) if address else b"(null)"
            )
        if kind == b"p":
            return (b"%" + flags + width + b"s") % (
                b"%#x" % address if (address := take(8)) else b"(nil)"
            )
        size = {None: 4, b"h": 2, b"hh": 1}.get(length, 8)
        value = take(max(size, 4)) % 256**size
        if kind == b"c":
            return (spec + b"c") % (value % 256)
        if kind in b"di":
            value = signed(value, size)
        return _integer(flags, width, precision, kind, value)

    text = _CONVERSION.sub(converted, caller.string(format))
    print(text.decode(errors="replace"), end="")
    return count


def _integer(
    flags: bytes, width: bytes, precision: bytes | None, kind: bytes, value: int
) -> bytes:
    """Format an integer as C does. Python differs in its prefixes and its zeros."""
    least = 1 if precision is None else int(precision or 0)
    digits = ((b"%" + kind) % abs(value) if value else b"").rjust(least, b"0")
    prefix = b""
    if kind in b"di":
        prefix = _sign(flags, value < 0)
    elif b"#" in flags and kind == b"o" and not digits.startswith(b"0"):
        prefix = b"0"
    elif b"#" in flags and kind in b"xX" and value:
        prefix = b"0" + kind
    return _padded(flags, width, prefix, digits, allow_zeros=precision is None)


def _real(
    flags: bytes, width: bytes, precision: bytes | None, kind: bytes, value: float
) -> bytes:
    """Format a float as C does. Python has no %a, and pads inf and nan with zeros."""
    prefix, is_finite = _sign(flags, copysign(1, value) < 0), isfinite(value)
    if not is_finite:
        digits = b"%f" % abs(value)
    elif kind in b"aA":
        prefix += b"0x"
        digits = _hexadecimal(abs(value), precision, keep_point=b"#" in flags)
    else:
        places = b"" if precision is None else b"." + precision
        digits = (b"%" + b"#" * (b"#" in flags) + places + kind) % abs(value)
    text = _padded(flags, width, prefix, digits, allow_zeros=is_finite)
    return text.upper() if kind.isupper() else text


def _hexadecimal(value: float, precision: bytes | None, keep_point: bool) -> bytes:
    mantissa, exponent = value.hex().removeprefix("0x").split("p")
    digits = mantissa.replace(".", "").rstrip("0") or "0"
    if precision is not None:
        count = 1 + int(precision or 0)
        scaled = int(digits, 16) * Fraction(16) ** (count - len(digits))
        digits = f"{round(scaled):0{count}x}"
    point = "." if digits[1:] or keep_point else ""
    return f"{digits[0]}{point}{digits[1:]}p{exponent}".encode()


def _sign(flags: bytes, is_negative: bool) -> bytes:
    plus = b"+" if b"+" in flags else b" " if b" " in flags else b""
    return b"-" if is_negative else plus


def _padded(
    flags: bytes, width: bytes, prefix: bytes, digits: bytes, allow_zeros: bool
) -> bytes:
    columns = int(width or 0)
    if b"-" in flags or columns < 0:
        return (prefix + digits).ljust(abs(columns))
    if b"0" in flags and allow_zeros:
        digits = digits.rjust(columns - len(prefix), b"0")
    return (prefix + digits).rjust(columns)


_LIBRARY: dict[str, Callable[..., int]] = {
    "vprintf": _print,
    "__assertfail": _assert_failed,
}
