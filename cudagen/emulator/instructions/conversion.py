"""`cvt`: conversions between integers and floats of every width."""

from collections.abc import Callable

import numpy as np

from ..buffers import Values
from ..operation import DTYPES, Operation, bits_in, instruction, packed, unpacked
from ..rounding import (
    BF16,
    E4M3,
    F16,
    F32,
    F64,
    MODES,
    NEAREST,
    TO_INTEGER,
    Format,
    sum_float64,
    sum_to_odd,
)
from ..threads import Step
from .floating import finisher, format_of
from .integer import NOTHING, clamped, wide

_TO_INTEGRAL = {f"{mode}i": TO_INTEGER[mode] for mode in MODES}


@instruction("cvt")
def _convert(op: Operation) -> Step:
    if len(op.types) != 2:
        op.malformed("needs two types")
    (result, source), (new, old) = op.types, map(format_of, op.types)
    if new and old:
        return _between_floats(op, new, old)
    if new:
        return _to_float(op, new)
    if old:
        return _to_integer(op, old)
    if op.take("sat"):
        return op.compute(lambda a: clamped(a, DTYPES[result]), result, source)
    return op.compute(lambda a: a, result, source)


def _decoder(old: Format, flushes: bool) -> Callable[[Values], Values]:
    """Return a function that decodes `old`. `.ftz` applies only to float32."""
    if flushes and old is F32:
        return lambda raw: old.decode(old.flush(raw))
    return old.decode


def _to_float(op: Operation, new: Format) -> Step:
    mode, _ = op.need(*MODES), op.take("ftz")
    finish = finisher(op, new, mode, flushes=False)

    def convert(a: Values) -> Values:
        if a.dtype.itemsize < 8:
            return finish(a.astype(np.float64))
        high, low = (a >> 32) * 2.0**32, (a & 2**32 - 1).astype(np.float64)
        total = sum_float64(high, low, mode) if new is F64 else sum_to_odd(high, low)
        return finish(total + 0.0)  # There is no -0.0 among integers.

    return op.compute(convert, f"b{new.bits}", op.type)


def _to_integer(op: Operation, old: Format) -> Step:
    """Build a conversion from a float to an integer, which always saturates.

    NaN converts to 0. If either type has 64 bits, NaN instead sets only the top bit.
    """
    result, to_integral = op.types[0], _TO_INTEGRAL[op.need(*_TO_INTEGRAL)]
    decode, _ = _decoder(old, bool(op.take("ftz"))), op.take("sat")
    dtype, limits = DTYPES[result], np.iinfo(DTYPES[result])
    nan = 1 << limits.bits - 1 if 64 in (limits.bits, old.bits) else 0
    for_nan = np.array(nan, np.uint64).astype(dtype)
    highest = np.array(limits.max, dtype)

    def convert(raw: Values) -> Values:
        values = to_integral(decode(raw))
        within = np.maximum(values, limits.min).astype(dtype)
        return np.where(
            np.isnan(values), for_nan, np.where(values >= limits.max, highest, within)
        )

    return op.compute(convert, result, f"b{old.bits}")


def _between_floats(op: Operation, new: Format, old: Format) -> Step:
    result, source = op.types
    to_integral = _TO_INTEGRAL.get(op.take(*_TO_INTEGRAL) or "")
    mode, flushes = op.take(*MODES, "rna") or NEAREST, bool(op.take("ftz"))
    # Despite the PTX manual, a GPU ignores `.ftz` when it converts to float16.
    stays_finite = op.take("satfinite")
    decode = _decoder(old, flushes and new is not F16)
    if new is E4M3 and not stays_finite:
        op.refuse()
    finish = finisher(op, new, mode, flushes and new is F32)

    def convert(raw: Values) -> Values:
        values = to_integral(decode(raw)) if to_integral else decode(raw)
        if stays_finite:
            values = values.clip(-new.largest, new.largest)
        converted = finish(values)
        if (is_nan := np.isnan(values)).any() and ".sat." not in op.parsed.opcode:
            return np.where(is_nan, _converted_nan(op, raw, new, old), converted)
        return converted

    raws = f"b{bits_in(result)}", f"b{bits_in(source)}"
    if source.endswith("x2"):
        return op.compute(lambda a: packed(convert(unpacked(a, old.raw))), *raws)
    if result.endswith("x2"):  # The first operand goes into the upper half.
        return op.compute(
            lambda a, b: packed(convert(np.stack(np.broadcast_arrays(b, a), axis=-1))),
            *raws,
            raws[1],
        )
    return op.compute(convert, *raws)


def _converted_nan(op: Operation, raw: Values, new: Format, old: Format) -> Values:
    """Convert a NaN as a GPU does. Most conversions give the new format's usual NaN."""
    modifiers = op.parsed.opcode.split(".")
    if "rna" in modifiers:
        return ((raw >> 13) - ("satfinite" in modifiers)) << 13  # tf32 drops 13 bits.
    if old is BF16 and new is F32 and "ftz" not in modifiers:
        return raw.astype(np.uint32) << 16
    if F64 not in (new, old):
        return np.array([new.nan], new.raw)
    if old is F32 and "ftz" in modifiers:
        raw = np.array([F32.nan], np.uint32)
    wide_raw = raw.astype(np.uint64)
    fraction = wide_raw << 64 - old.fraction_bits >> 64 - new.fraction_bits
    quiet_nan = new.sign - (1 << new.fraction_bits - 1)
    return (wide_raw >> old.bits - 1 << new.bits - 1 | fraction | quiet_nan).astype(
        new.raw
    )


@instruction("cvt.pack")
def _pack(op: Operation) -> Step:
    op.need("sat")
    kind, bits = op.types[0][0], int(op.types[0][1:])
    low = -(1 << bits - 1) if kind == "s" else 0

    def pack(a: Values, b: Values, rest: Values = NOTHING) -> Values:
        high, own = (wide(v).clip(low, low + 2**bits - 1) % 2**bits for v in (a, b))
        return wide(rest) << 2 * bits | high << bits | own

    return op.compute(pack, "u32", "s32", "s32", *(["b32"] if bits < 16 else []))
