"""Floating-point arithmetic, and the comparisons of every type.

Exact operations are exact to the bit. Approximate ones are computed in float64 and then
rounded, which is within the error that PTX allows but may differ from a GPU's last
bits.
"""

from collections.abc import Callable

import numpy as np

from ..buffers import Values
from ..operation import DTYPES, Operation, bits_in, instruction, packed, unpacked
from ..rounding import (
    F32,
    F64,
    FORMATS,
    MODES,
    NEAREST,
    Format,
    exactly,
    fma_float64,
    sum_float64,
    sum_to_odd,
)
from ..threads import Step, Threads
from . import integer

Function = Callable[..., Values]

_FLOAT32_NAN = np.array([F32.nan], np.uint32).view(np.float32)
_QUIET = 1 << 51  # the bit of a float64 that makes a NaN quiet


def format_of(type: str) -> Format | None:
    return FORMATS.get(type.removesuffix("x2"))


def _on_raw(op: Operation, count: int, function: Function) -> Step:
    """Apply a function to the bits of `count` floats, by halves for an `x2` type."""
    raw = f"b{bits_in(op.type)}"

    def in_pairs(*pairs: Values) -> Values:
        return packed(function(*(unpacked(each, "u2") for each in pairs)))

    return op.compute(
        in_pairs if op.type.endswith("x2") else function, raw, *[raw] * count
    )


def finisher(op: Operation, format: Format, mode: str, flushes: bool) -> Function:
    """Return a function that applies `.sat`, `.relu` and rounding to a float64."""
    saturates, is_relu = op.take("sat"), op.take("relu")

    def finish(values: Values) -> Values:
        if saturates:
            values = np.where(values > 0, np.minimum(values, 1.0), 0.0)
        if is_relu:
            values = np.where(values <= 0, 0.0, values)
        if flushes:
            return format.flush(
                format.encode(format.without_underflow(values, mode), mode)
            )
        return format.encode(values, mode)

    return finish


def _arithmetic(
    op: Operation, count: int, function: Function, mode: str = NEAREST
) -> Step:
    """Build an operation from a function of float64 values, whose result it rounds."""
    format, flushes = FORMATS[op.type.removesuffix("x2")], bool(op.take("ftz"))
    finish = finisher(op, format, mode, flushes)

    def compute(*raws: Values) -> Values:
        operands = [
            format.decode(format.flush(raw) if flushes else raw) for raw in raws
        ]
        result = function(*operands)
        return finish(_with_float64_nans(result, operands) if format is F64 else result)

    return _on_raw(op, count, compute)


def _with_float64_nans(result: Values, operands: list[Values]) -> Values:
    """Give NaN results the payload of a NaN operand. Only float64 does this."""
    if not (is_nan := np.isnan(result)).any():
        return result
    bits = np.where(is_nan, np.uint64(F64.nan), result.view(np.uint64))
    for operand in operands:
        bits = np.where(np.isnan(operand), operand.view(np.uint64) | _QUIET, bits)
    return bits.view(np.float64)


def _plain_float32(
    op: Operation, mode: str, function: Function, count: int
) -> Step | None:
    """Build the commonest case directly in float32. Return None for any other case."""
    if (
        op.type != "f32"
        or mode != NEAREST
        or {"ftz", "sat"} & {*op.parsed.opcode.split(".")}
    ):
        return None

    def compute(*operands: Values) -> Values:
        result = function(*operands)
        if np.isnan(result.max()):
            return np.where(np.isnan(result), _FLOAT32_NAN, result)
        return result

    return op.compute(compute, "f32", *["f32"] * count)


def _mode(op: Operation) -> str:
    """Take the rounding mode. 16-bit arithmetic can only round to nearest."""
    modes = MODES if op.type in ("f32", "f64") else [NEAREST]
    return op.take(*modes) or NEAREST


@instruction("add", "sub")
def _add(op: Operation) -> Step:
    if not format_of(op.type):
        return integer.add_or_subtract(op)
    mode, is_sum = _mode(op), op.name == "add"
    add = sum_float64 if op.type == "f64" else sum_to_odd
    return _plain_float32(
        op, mode, np.add if is_sum else np.subtract, 2
    ) or _arithmetic(op, 2, lambda a, b: add(a, b if is_sum else -b, mode), mode)


def _correctly_rounded(op: Operation, name: str, function: np.ufunc) -> Step:
    """Build `mul`, `div` or `sqrt`. float64 is exact enough for narrower types."""
    mode = _mode(op)
    if op.type == "f64" and mode != NEAREST:
        return _arithmetic(op, function.nin, lambda *each: exactly(name, mode, *each))
    plain = _plain_float32(op, mode, function, function.nin)
    return plain or _arithmetic(op, function.nin, function, mode)


@instruction("mul")
def _multiply(op: Operation) -> Step:
    if not format_of(op.type):
        return integer.multiply(op)
    return _correctly_rounded(op, "mul", np.multiply)


def _fma_float32(a: Values, b: Values, c: Values) -> Values:
    product = np.multiply(a, b, dtype=np.float64)
    total: Values = product + c
    # Rounding twice goes wrong only if the first rounding lands on a tie of the second.
    may_be_tie = total.view(np.uint64) & 2**28 - 1 == 0
    if may_be_tie.any():
        product, c = (
            np.broadcast_to(each, total.shape)[may_be_tie] for each in (product, c)
        )
        total[may_be_tie] = sum_to_odd(product, c.astype(np.float64))
    return total.astype(np.float32)


@instruction("fma", "mad")
def _multiply_add(op: Operation) -> Step:
    if not format_of(op.type):
        return integer.multiply(op)
    mode = _mode(op)
    if op.type == "f64":
        if mode == NEAREST:
            return _arithmetic(op, 3, fma_float64)
        return _arithmetic(op, 3, lambda *each: exactly("fma", mode, *each))
    return _plain_float32(op, mode, _fma_float32, 3) or _arithmetic(
        op, 3, lambda a, b, c: sum_to_odd(a * b, c, mode), mode
    )


@instruction("div")
def _divide(op: Operation) -> Step:
    if not format_of(op.type):
        return integer.divide(op)
    if op.take("approx"):  # It multiplies by a reciprocal, which may underflow.
        return _arithmetic(
            op, 2, lambda a, b: a * np.where(abs(b) > 2.0**126, 0 / b, 1 / b)
        )
    op.take("full")
    return _correctly_rounded(op, "div", np.divide)


@instruction("sqrt")
def _square_root(op: Operation) -> Step:
    op.take("approx")
    return _correctly_rounded(op, "sqrt", np.sqrt)


def _on_upper_halves(op: Operation, function: Function) -> Step:
    """Build an approximate float64 operation, which uses only the upper 32 bits."""
    op.need("ftz")

    def compute(raw: Values) -> Values:
        result = F64.encode(function(F64.decode(F64.flush(raw >> 32 << 32))))
        return F64.flush(result >> 32 << 32)

    return _on_raw(op, 1, compute)


@instruction("rcp")
def _reciprocal(op: Operation) -> Step:
    is_approximate, mode = op.take("approx"), _mode(op)
    if op.type == "f64" and is_approximate:
        return _on_upper_halves(op, np.reciprocal)
    if op.type == "f64":
        op.take("ftz")  # A GPU ignores it.
    if op.type == "f64" and mode != NEAREST:
        return _arithmetic(op, 1, lambda a: exactly("div", mode, np.ones(1), a))
    return _arithmetic(op, 1, np.reciprocal, mode)


_APPROXIMATE: dict[str, Function] = {
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "sin": np.sin,
    "cos": np.cos,
    "lg2": np.log2,
    "ex2": np.exp2,
    "tanh": np.tanh,
}


@instruction(*_APPROXIMATE)
def _approximate(op: Operation) -> Step:
    op.need("approx")
    function = _APPROXIMATE[op.name]
    if op.type == "f64" and ".ftz" in op.parsed.opcode:
        return _on_upper_halves(op, function)
    return _arithmetic(op, 1, function)


@instruction("abs", "neg")
def _change_sign(op: Operation) -> Step:
    function = np.absolute if op.name == "abs" else np.negative
    if not format_of(op.type):
        return op.compute(function)
    return _plain_float32(op, NEAREST, function, 1) or _arithmetic(op, 1, function)


@instruction("copysign")
def _copy_sign(op: Operation) -> Step:
    sign = FORMATS[op.type].sign
    return _on_raw(op, 2, lambda a, b: a & sign | b & sign - 1)


@instruction("min", "max")
def _extreme(op: Operation) -> Step:
    if not (format := format_of(op.type)):
        return integer.extreme(op)
    flushes, keeps_nan = op.take("ftz"), op.take("NaN")
    of_magnitudes = op.take("xorsign") and op.need("abs")
    is_better = np.less if op.name == "min" else np.greater
    infinity = int(format.encode(np.array([np.inf]))[0])
    nan = np.array(format.nan, format.raw)

    def key(raw: Values) -> Values:
        """Order floats as integers, with -0.0 below 0.0."""
        signed = raw.view(f"i{raw.dtype.itemsize}")
        return signed ^ signed >> format.bits - 1 & format.sign - 1

    def pick(a: Values, b: Values) -> Values:
        a, b = (format.flush(a), format.flush(b)) if flushes else (a, b)
        sizes, sign = (a & format.sign - 1, b & format.sign - 1), (a ^ b) & format.sign
        a, b = sizes if of_magnitudes else (a, b)
        a_is_nan, b_is_nan = (size > infinity for size in sizes)
        result = np.where(is_better(key(a), key(b)) & ~a_is_nan | b_is_nan, a, b)
        result = result | sign if of_magnitudes else result
        is_nan = a_is_nan | b_is_nan if keeps_nan else a_is_nan & b_is_nan
        return (
            np.where(is_nan, b | _QUIET if format is F64 else nan, result)
            if is_nan.any()
            else result
        )

    return _on_raw(op, 2, pick)


@instruction("testp")
def _test(op: Operation) -> Step:
    tiny = np.finfo(DTYPES[op.type]).tiny
    tests: dict[str, Function] = {
        "finite": np.isfinite,
        "infinite": np.isinf,
        "number": lambda a: ~np.isnan(a),
        "notanumber": np.isnan,
        "normal": lambda a: np.isfinite(a) & ((abs(a) >= tiny) | (a == 0)),
        "subnormal": lambda a: (abs(a) < tiny) & (a != 0),
    }
    return op.compute(tests[op.need(*tests)], "pred", op.type)


# Comparing and selecting

_FLOAT_COMPARISONS: dict[str, Function] = {
    **integer.COMPARISONS,
    "ne": lambda a, b: (a < b) | (a > b),
    "equ": lambda a, b: ~((a < b) | (a > b)),
    "neu": np.not_equal,
    "ltu": lambda a, b: ~(a >= b),
    "leu": lambda a, b: ~(a > b),
    "gtu": lambda a, b: ~(a <= b),
    "geu": lambda a, b: ~(a < b),
    "num": lambda a, b: (a == a) & (b == b),
    "nan": lambda a, b: (a != a) | (b != b),
}
_COMBINATIONS = {"and": np.logical_and, "or": np.logical_or, "xor": np.logical_xor}


def _comparison(op: Operation) -> tuple[Function, str]:
    """Return a function that compares two operands, and the type to read them as.

    For a packed type such as `f16x2`, the result has an extra axis of length 2.
    """
    if not (format := format_of(op.type)):
        return integer.COMPARISONS[op.need(*integer.COMPARISONS)], op.type
    compare, flushes = _FLOAT_COMPARISONS[op.need(*_FLOAT_COMPARISONS)], op.take("ftz")
    if op.type in ("f32", "f64") and not flushes:
        return compare, op.type
    is_pair = op.type.endswith("x2")

    def decoded(raw: Values) -> Values:
        raw = unpacked(raw, "u2") if is_pair else raw
        return format.decode(format.flush(raw) if flushes else raw)

    return lambda a, b: compare(decoded(a), decoded(b)), f"b{bits_in(op.type)}"


@instruction("setp")
def _set_predicate(op: Operation) -> Step:
    compare, type = _comparison(op)
    combine = _COMBINATIONS.get(op.take(*_COMBINATIONS) or "")
    targets = [op.target(each, "pred") for each in op.items(0)]
    if len(targets) == 1 and not combine:
        return op.compute(compare, "pred", type, type)
    a, b = op.source(1, type), op.source(2, type)
    other = op.source(3, "pred") if combine else None

    def step(threads: Threads) -> None:
        holds = compare(a(threads), b(threads))
        results = list(holds.T) if holds.ndim > 1 else [holds, ~holds]
        if combine and other:
            results = [combine(each, other(threads)) for each in results]
        for write, result in zip(targets, results, strict=False):
            write(threads, result)

    return step


@instruction("set")
def _set(op: Operation) -> Step:
    compare, type = _comparison(op)
    combine = _COMBINATIONS.get(op.take(*_COMBINATIONS) or "")
    result, is_pair = op.types[0], op.type.endswith("x2")
    raw = np.dtype(f"u{2 if is_pair else DTYPES[result].itemsize}")
    format = format_of(result)
    true = format.encode(np.ones(1)) if format else ~np.zeros(1, raw)

    def compute(a: Values, b: Values, other: Values | None = None) -> Values:
        holds = compare(a, b)
        if combine and other is not None:
            holds = combine(holds.T, other).T
        return packed(holds * true) if is_pair else holds * true

    sources = [type, type, "pred"] if combine else [type, type]
    return op.compute(compute, f"b{bits_in(result)}", *sources)


def select(a: Values, b: Values, holds: Values) -> Values:
    return np.where(holds, a, b)


@instruction("selp")
def _select(op: Operation) -> Step:
    own = op.type
    return op.compute(select, own, own, own, "pred")


@instruction("slct")
def _select_by_sign(op: Operation) -> Step:
    own, flushes = op.types[0], op.take("ftz")

    def by_sign(a: Values, b: Values, c: Values) -> Values:
        c = F32.flush(c.view(np.uint32)).view(np.float32) if flushes else c
        return np.where(c >= 0, a, b)

    return op.compute(by_sign, own, own, own, op.type)
