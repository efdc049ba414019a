"""Integer arithmetic, logic and bit operations."""

from collections.abc import Callable
from typing import Any

import numpy as np

from ..buffers import Values
from ..operation import DTYPES, Operation, bits_in, instruction, packed, unpacked
from ..parser import Register
from ..threads import Step, Threads

NOTHING = np.zeros(1, np.uint32)  # for a last operand that is left out
_CARRY = Register("%carry", 1)
_LOW_HALF = 2**32 - 1
_BIT = np.arange(32)


def wide(values: Values) -> Values:
    """Return integers of up to 32 bits as int64, where no sum or product overflows."""
    return values.astype(np.int64)


def clamped(values: Values, dtype: np.dtype[Any] | str) -> Values:
    """Limit integers to the range of a dtype."""
    limits, own = np.iinfo(dtype), np.iinfo(values.dtype)
    return values.clip(max(limits.min, own.min), min(limits.max, own.max))


def _unsigned(values: Values) -> Values:
    return values.view(f"u{values.dtype.itemsize}")


def _in_pairs(op: Operation, function: Callable[[Values, Values], Values]) -> Step:
    """Apply a function to whole values, or to both halves of a type such as `s16x2`."""
    if not op.type.endswith("x2"):
        return op.compute(function, op.type, op.type, op.type)
    half = DTYPES[op.type[:3]]
    return op.compute(
        lambda a, b: packed(function(unpacked(a, half), unpacked(b, half)))
    )


# Sums and products. `floating.py` registers these opcodes, and passes integer types
# here.


def add_or_subtract(op: Operation) -> Step:
    function = np.add if op.name == "add" else np.subtract
    if op.take("cc"):
        return _with_carry(op, takes=False, gives=True)
    if op.take("sat"):
        return op.compute(lambda a, b: clamped(function(wide(a), b), "i4"))
    return _in_pairs(op, function)


@instruction("addc", "subc", "madc")
def _carry_in(op: Operation) -> Step:
    return _with_carry(op, takes=True, gives=bool(op.take("cc")))


def _with_carry(op: Operation, takes: bool, gives: bool) -> Step:
    """Build an operation that reads (`takes`) or writes (`gives`) the carry flag.

    A GPU subtracts by adding the complement, so the flag then means "no borrow".
    """
    raw, is_subtraction = f"u{bits_in(op.type)}", op.name.startswith("sub")
    product = _product(op.need("lo", "hi")) if op.name.startswith("mad") else None
    readers = [op.source(index, op.type) for index in range(1, 4 if product else 3)]
    carry = op.source(_CARRY, "pred") if takes else None
    write, write_carry = op.target(0, raw), op.target(_CARRY, "pred") if gives else None

    def step(threads: Threads) -> None:
        *factors, addend = (read(threads) for read in readers)
        a = _unsigned(product(*factors) if product else factors[0])
        b = _unsigned(addend)
        partial = a + (~b if is_subtraction else b)
        total = partial + (carry(threads) if carry else np.array([is_subtraction]))
        write(threads, total)
        if write_carry:
            write_carry(threads, (partial < a) | (total < partial))

    return step


def _high_product(a: Values, b: Values) -> Values:
    size, kind = a.dtype.itemsize, a.dtype.kind
    if size < 8:
        return (a.astype(f"{kind}8") * b >> 8 * size).astype(a.dtype)
    x, y = _unsigned(a), _unsigned(b)
    x_low, x_high, y_low, y_high = x & _LOW_HALF, x >> 32, y & _LOW_HALF, y >> 32
    middle = x_high * y_low + (x_low * y_low >> 32)
    other = x_low * y_high + (middle & _LOW_HALF)
    high: Values = x_high * y_high + (middle >> 32) + (other >> 32)
    if kind == "i":
        high = high - y * (a < 0) - x * (b < 0)
    return high.view(a.dtype)


def _wide_product(a: Values, b: Values) -> Values:
    return a.astype(f"{a.dtype.kind}{2 * a.dtype.itemsize}") * b


def _product(part: str) -> Callable[[Values, Values], Values]:
    return (
        np.multiply
        if part == "lo"
        else _high_product if part == "hi" else _wide_product
    )


def multiply(op: Operation) -> Step:
    """Build `mul` and `mad`."""
    if op.name == "mad" and op.take("cc"):
        return _with_carry(op, takes=False, gives=True)
    part = op.need("lo", "hi", "wide")
    product, own = _product(part), op.type
    result = f"{own[0]}{2 * bits_in(own)}" if part == "wide" else own
    if op.name == "mul":
        return op.compute(product, result, own, own)
    if op.take("sat"):
        return op.compute(lambda a, b, c: clamped(wide(product(a, b)) + c, "i4"))
    return op.compute(lambda a, b, c: product(a, b) + c, result, own, own, result)


@instruction("mul24", "mad24")
def _multiply_24(op: Operation) -> Step:
    shift, saturates = {"lo": 0, "hi": 16}[op.need("lo", "hi")], op.take("sat")

    def product(a: Values, b: Values) -> Values:
        return (wide(a << 8 >> 8) * (b << 8 >> 8) >> shift).astype(a.dtype)

    if op.name == "mul24":
        return op.compute(product)
    if saturates:
        return op.compute(lambda a, b, c: clamped(wide(product(a, b)) + c, "i4"))
    return op.compute(lambda a, b, c: product(a, b) + c)


def _magnitude(values: Values) -> Values:
    return _unsigned(abs(values))


def divide(op: Operation) -> Step:
    """Build integer division, which truncates as in C, whereas NumPy floors.

    PTX leaves division by zero unspecified. Here the quotient has every bit set.
    """

    def quotient(a: Values, b: Values) -> Values:
        result = (_magnitude(a) // _magnitude(b)).view(a.dtype)
        if a.dtype.kind == "i":
            result = np.where((a < 0) != (b < 0), -result, result)
        return result if b.all() else np.where(b == 0, ~np.zeros(1, a.dtype), result)

    return op.compute(quotient)


@instruction("rem")
def _remainder(op: Operation) -> Step:
    def remainder(a: Values, b: Values) -> Values:
        result = (_magnitude(a) % _magnitude(b)).view(a.dtype)
        if a.dtype.kind == "i":
            result = np.where(a < 0, -result, result)
        return result if b.all() else np.where(b == 0, ~np.zeros(1, a.dtype), result)

    return op.compute(remainder)


def extreme(op: Operation) -> Step:
    """Build `min` and `max`."""
    pick = np.minimum if op.name == "min" else np.maximum
    if op.take("relu"):
        return _in_pairs(op, lambda a, b: np.maximum(pick(a, b), 0))
    return _in_pairs(op, pick)


@instruction("sad")
def _sum_of_absolute_difference(op: Operation) -> Step:
    return op.compute(lambda a, b, c: c + (np.maximum(a, b) - np.minimum(a, b)))


@instruction("dp4a", "dp2a")
def _dot_product(op: Operation) -> Step:
    first, second = ({"s32": "i", "u32": "u"}[each] for each in op.types)
    size = 1 if op.name == "dp4a" else 2
    half = {"lo": slice(0, 2), "hi": slice(2, 4), None: slice(4)}[op.take("lo", "hi")]

    def dot(a: Values, b: Values, c: Values) -> Values:
        products = (
            wide(unpacked(a, f"{first}{size}")) * unpacked(b, f"{second}1")[:, half]
        )
        return products.sum(axis=1) + c

    return op.compute(dot, "u32", "u32", "u32", "u32")


# Logic and shifts


@instruction("and", "or", "xor", "not")
def _logic(op: Operation) -> Step:
    table = {"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor}
    return op.compute(table.get(op.name, np.invert))


@instruction("cnot")
def _logical_not(op: Operation) -> Step:
    return op.compute(lambda a: a == 0)


@instruction("lop3")
def _look_up(op: Operation) -> Step:
    rows = [row for row in range(8) if op.integer(4) >> row & 1]

    def look_up(a: Values, b: Values, c: Values, _: Values) -> Values:
        result = np.zeros(1, np.uint32)
        for row in rows:
            result = result | (a if row & 4 else ~a) & (b if row & 2 else ~b) & (
                c if row & 1 else ~c
            )
        return result

    return op.compute(look_up)


@instruction("shl", "shr")
def _shift(op: Operation) -> Step:
    """Build a shift. As on a GPU, a count of the full width shifts everything out."""
    shift = np.left_shift if op.name == "shl" else np.right_shift
    bits = bits_in(op.type)
    return op.compute(
        lambda a, count: shift(a, np.minimum(count, bits).astype(a.dtype)),
        op.type,
        op.type,
        "u32",
    )


def _limited(op: Operation) -> Callable[[Values], Values]:
    """Return a function that limits a bit count, as `.clamp` or `.wrap` asks."""
    if op.need("clamp", "wrap") == "clamp":
        return lambda count: np.minimum(count, 32)
    return lambda count: count & 31


@instruction("shf")
def _funnel_shift(op: Operation) -> Step:
    is_left, limited = op.need("l", "r") == "l", _limited(op)

    def shift(low: Values, high: Values, count: Values) -> Values:
        both: Values = high.astype(np.uint64) << 32 | low
        return both << limited(count) >> 32 if is_left else both >> limited(count)

    return op.compute(shift)


# Bits


def _bit_length(values: Values) -> Values:
    if values.dtype.itemsize == 8:
        high = (values >> 32).astype(np.uint32)
        return np.where(
            high, 32 + _bit_length(high), _bit_length(values.astype(np.uint32))
        )
    return np.frexp(values.astype(np.float64))[1]


def _low_ones(count: Values, dtype: np.dtype[Any]) -> Values:
    return ~(~np.zeros(1, dtype) << count.astype(dtype))


@instruction("popc")
def _count_ones(op: Operation) -> Step:
    return op.compute(np.bitwise_count, "u32", op.type)


@instruction("clz")
def _count_leading_zeros(op: Operation) -> Step:
    bits = bits_in(op.type)
    return op.compute(lambda a: bits - _bit_length(a), "u32", op.type)


@instruction("bfind")
def _find_top_bit(op: Operation) -> Step:
    bits, gives_shift = bits_in(op.type), op.take("shiftamt")

    def find(a: Values) -> Values:
        length = _bit_length(_unsigned(np.where(a < 0, ~a, a)))
        return np.where(length, bits - length if gives_shift else length - 1, -1)

    return op.compute(find, "u32", op.type)


@instruction("fns")
def _find_nth_set_bit(op: Operation) -> Step:
    def find(mask: Values, base: Values, offset: Values) -> Values:
        mask, base, offset = (wide(each)[:, None] for each in (mask, base, offset))
        is_ahead = np.where(offset > 0, _BIT >= base, (_BIT <= base) & (offset < 0))
        is_set = (mask >> _BIT & 1 == 1) & (is_ahead | (_BIT == base))
        upward = is_set.cumsum(axis=1)
        downward = is_set[:, ::-1].cumsum(axis=1)[:, ::-1]
        rank = np.where(offset > 0, upward, downward)
        is_found = is_set & (rank == np.maximum(abs(offset), 1))
        return np.where(is_found.any(axis=1), is_found.argmax(axis=1), -1)

    return op.compute(find, "u32", "u32", "u32", "s32")


_REVERSED_BYTES = np.array(
    [int(f"{byte:08b}"[::-1], 2) for byte in range(256)], np.uint8
)


@instruction("brev")
def _reverse_bits(op: Operation) -> Step:
    return op.compute(lambda a: packed(_REVERSED_BYTES[unpacked(a, "u1")[:, ::-1]]))


@instruction("bfe")
def _extract_field(op: Operation) -> Step:
    bits = bits_in(op.type)

    def extract(a: Values, start: Values, length: Values) -> Values:
        start, length = (start & 255).astype(a.dtype), length & 255
        # Shifting a signed value extends its sign, also past the top of the field.
        spare = (bits - np.minimum(length, bits)).astype(a.dtype)
        return np.where(length, a >> start << spare >> spare, np.zeros(1, a.dtype))

    return op.compute(extract, op.type, op.type, "u32", "u32")


@instruction("bfi")
def _insert_field(op: Operation) -> Step:
    def insert(field: Values, a: Values, start: Values, length: Values) -> Values:
        start = (start & 255).astype(a.dtype)
        mask = _low_ones(length & 255, a.dtype) << start
        return a & ~mask | field << start & mask

    return op.compute(insert, op.type, op.type, op.type, "u32", "u32")


@instruction("bmsk")
def _bit_mask(op: Operation) -> Step:
    limited = _limited(op)
    return op.compute(lambda start, n: _low_ones(limited(n), n.dtype) << limited(start))


@instruction("szext")
def _extend(op: Operation) -> Step:
    limited = _limited(op)

    def extend(a: Values, length: Values) -> Values:
        spare = (32 - limited(length)).astype(a.dtype)
        return np.where(spare == 32, np.zeros(1, a.dtype), a << spare >> spare)

    return op.compute(extend, op.type, op.type, "u32")


# For each mode of `prmt`, the selectors that the last operand's two low bits choose
# from.
_PERMUTATIONS = {
    "f4e": (0x3210, 0x4321, 0x5432, 0x6543),
    "b4e": (0x5670, 0x6701, 0x7012, 0x0123),
    "rc8": (0x0000, 0x1111, 0x2222, 0x3333),
    "ecl": (0x3210, 0x3211, 0x3222, 0x3333),
    "ecr": (0x0000, 0x1110, 0x2210, 0x3210),
    "rc16": (0x1010, 0x3232, 0x1010, 0x3232),
}


@instruction("prmt")
def _permute_bytes(op: Operation) -> Step:
    mode = op.take(*_PERMUTATIONS)
    selectors = np.array(_PERMUTATIONS[mode], np.uint32) if mode else None

    def permute(a: Values, b: Values, choice: Values) -> Values:
        choice = choice if selectors is None else selectors[choice & 3]
        nibbles = choice[:, None] >> np.arange(0, 16, 4, dtype=np.uint32) & 15
        both = (b.astype(np.uint64) << 32 | a)[:, None]
        chosen = (both >> 8 * (nibbles & 7)).astype(np.int8)
        return packed(np.where(nibbles & 8, chosen >> 7, chosen))

    return op.compute(permute)


# PTX's video instructions, which work on whole words, or on their halves or bytes

_VIDEO: dict[str, Callable[[Values, Values], Values]] = {
    "vadd": np.add,
    "vsub": np.subtract,
    "vabsdiff": lambda a, b: abs(a - b),
    "vmin": np.minimum,
    "vmax": np.maximum,
    "vavrg": lambda a, b: a + b + (a + b >= 0) >> 1,
}
COMPARISONS = {
    "eq": np.equal,
    "ne": np.not_equal,
    **dict.fromkeys(["lt", "lo"], np.less),
    **dict.fromkeys(["le", "ls"], np.less_equal),
    **dict.fromkeys(["gt", "hi"], np.greater),
    **dict.fromkeys(["ge", "hs"], np.greater_equal),
}


@instruction(*(name + parts for name in [*_VIDEO, "vset"] for parts in ("", "2", "4")))
def _video(op: Operation) -> Step:
    name, parts = op.name.rstrip("24"), int(op.name[-1]) if op.name[-1] in "24" else 1
    types = ["u32", *op.types] if name == "vset" else op.types
    result, first, second = (
        {"s32": "i", "u32": "u"}[t] + str(4 // parts) for t in types
    )
    function = COMPARISONS[op.need(*COMPARISONS)] if name == "vset" else _VIDEO[name]
    saturates, accumulates = op.take("sat"), op.take("add")

    def compute(a: Values, b: Values, c: Values = NOTHING) -> Values:
        values = wide(function(wide(unpacked(a, first)), wide(unpacked(b, second))))
        if saturates:  # Despite the PTX manual, a u32 result is clamped only at zero.
            values = (
                np.maximum(values, 0) if result == "u4" else clamped(values, result)
            )
        return values.sum(axis=1) + c if accumulates else packed(values.astype(result))

    return op.compute(compute, "u32", *["u32"] * (3 if parts > 1 or accumulates else 2))


@instruction("vshl", "vshr")
def _video_shift(op: Operation) -> Step:
    shift = np.left_shift if op.name == "vshl" else np.right_shift
    limited, own = _limited(op), op.types[1]
    if op.take("add"):
        return op.compute(
            lambda a, n, c: shift(wide(a), limited(n)) + c, "u32", own, "u32", "u32"
        )
    return op.compute(lambda a, n: shift(wide(a), limited(n)), "u32", own, "u32")
