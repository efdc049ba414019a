"""Every form of every instruction, as a small kernel with its inputs.

Modifiers and types are combined freely here. `record.py` drops what ptxas refuses, and
runs the rest on a GPU.
"""

import hashlib
import math
import re
from functools import cache
from itertools import product
from typing import NamedTuple

import numpy as np

THREADS, BLOCK = 2048, 128
SLOTS = 32  # words of 64 bits that each thread has for its inputs, and for its outputs
HEADER = ".version 8.8\n.target sm_90\n.address_size 64\n"


class Form(NamedTuple):
    code: str  # with %a0, %a1, ... for its inputs, and %d0, ... for its outputs
    outputs: tuple[str, ...]  # their types
    inputs: tuple[str, ...]  # a type, or a type and a kind of value: "u32:count"
    # (relative, absolute) for one that is approximate; "nan" if NaNs may differ
    tolerance: object = None

    @property
    def name(self):
        return " ".join(self.code.split())


def bits_of(type):
    type = type.partition(":")[0]
    if type == "pred":
        return 1
    if type[0] == "e":
        return 8 * int(type[-1])
    return (
        max(int(re.search(r"\d+", type)[0]), 16) * (2 if type.endswith("x2") else 1)
        if type != "tf32"
        else 32
    )


def kernel_of(form, name="form"):
    """Slot `i` of thread `t` is word `i * THREADS + t` of %in, or of %out."""
    lines = [
        f".visible .entry {name}(.param .u64 inputs, .param .u64 outputs) {{",
        ".reg .b64 %in, %out, %mine, %x, %y; .reg .b32 %t, %w, %s; .reg .b16 %h;",
        ".reg .pred %p; .shared .align 16 .b8 tile[4096];",
        "ld.param.u64 %in, [inputs]; ld.param.u64 %out, [outputs];",
        "mov.u32 %t, %ctaid.x; mov.u32 %w, %tid.x;",
        f"mad.lo.u32 %t, %t, {BLOCK}, %w; mad.wide.u32 %mine, %t, 8, %in;",
        "mov.u32 %s, tile; mad.lo.u32 %s, %w, 32, %s;",
    ]
    for index, type in enumerate(form.inputs):
        bits, place = bits_of(type), f"[%mine+{index * THREADS * 8}]"
        if bits == 1:
            lines += (
                f".reg .pred %a{index}; ld.global.b16 %h, {place};",
                f"setp.ne.b16 %a{index}, %h, 0;",
            )
        else:
            lines.append(
                f".reg .b{bits} %a{index}; ld.global.b{bits} %a{index}, {place};"
            )
    for index, type in enumerate(form.outputs):
        lines.append(
            f".reg .{'pred' if type == 'pred' else f'b{bits_of(type)}'} %d{index};"
        )
    lines += "mad.wide.u32 %mine, %t, 8, %out;", f"{{ {' '.join(form.code.split())}; }}"
    for index, type in enumerate(form.outputs):
        bits, place = bits_of(type), f"[%mine+{index * THREADS * 8}]"
        if bits == 1:
            lines.append(f"selp.b16 %h, 1, 0, %d{index}; st.global.b16 {place}, %h;")
        else:
            lines.append(f"st.global.b{bits} {place}, %d{index};")
    return "\n".join([*lines, "ret; }", ""])


# Inputs. They come from a hash, which no release of NumPy changes.


def noise(*seed):
    data = hashlib.shake_128(repr(seed).encode()).digest(8 * THREADS)
    return np.frombuffer(data, np.uint64).copy()


_FLOATS = {
    "f16": (5, 10),
    "bf16": (8, 7),
    "f32": (8, 23),
    "f64": (11, 52),
    "tf32": (8, 23),
}


def _float_values(type, slot):
    exponent_bits, fraction_bits = _FLOATS[type]
    bias, unit = 2 ** (exponent_bits - 1) - 1, 1 << fraction_bits
    sign, infinity = 1 << exponent_bits + fraction_bits, (2 * bias + 1) * unit
    one = bias * unit
    edges = [
        0,
        1,
        unit - 1,
        unit,
        unit + 1,
        one - unit,
        one - 1,
        one,
        one + 1,
        one + unit // 2,
    ]
    edges += [one + unit + unit // 4, one + 7 * unit + unit - 1, infinity - 1, infinity]
    edges += [infinity + unit // 2 + 5, infinity + 3]  # a quiet and a signalling NaN
    edges += [each | sign for each in edges]
    random, choice = noise(type, slot), noise("kind", slot) % 4
    # Near 1, so that sums cancel; as large as integers are; and with few bits, for ties.
    spread = np.where(choice == 1, 3, min(70, bias))
    exponents = (bias - 2 + noise("exponent", slot) % spread.astype(np.uint64)) * unit
    near = random & np.uint64(sign + unit - 1) | exponents
    dropped = noise("dropped", slot) % np.uint64(fraction_bits + 1)
    values = np.select(
        [choice == 0, choice == 3], [random, near >> dropped << dropped], near
    )
    return edges, values & np.uint64(2 * sign - 1)


def _integer_values(bits, slot):
    top = 2 ** (bits - 1)
    edges = [
        0,
        1,
        2,
        3,
        7,
        8,
        15,
        16,
        31,
        32,
        33,
        63,
        64,
        127,
        128,
        255,
        256,
        2**24 + 1,
    ]
    edges += [
        2**31,
        2**32 + 5,
        2**53 + 1,
        top - 1,
        top,
        top + 1,
        -1,
        -2,
        -3,
        -128,
        -129,
    ]
    edges += [-(2**15), 2**16 - 1, -(2**24) - 3]
    values = noise(bits, slot).view(np.int64) >> (noise("shift", slot) % 64).astype(
        np.int64
    )
    values = np.where(
        noise("kind", slot) % 2, values.view(np.uint64), noise(bits, slot)
    )
    return [each % 2**bits for each in edges], values & np.uint64(2**bits - 1)


def _small(type, slot):
    """Integers from -4 to 3, whose sums of products are exact in any order."""
    own = type.removesuffix("x2").removesuffix("x4")
    numbers = (noise("small", slot).view(np.uint8) % 8).astype(np.float32) - 4
    if own == "e4m3":
        raw = np.array([0xC8, 0xC4, 0xC0, 0xB8, 0, 0x38, 0x40, 0x44], "u1")[
            numbers.astype(int) + 4
        ]
    elif own in ("bf16", "e5m2"):
        wide, narrow = ("f4", "u2") if own == "bf16" else ("f2", "u1")
        raw = numbers.astype(wide).view(narrow)[1::2]
    else:
        raw = numbers.astype({"f16": "f2", "f64": "f8"}.get(own, "f4"))
    return np.ascontiguousarray(raw).view(np.uint8)[: 8 * THREADS].view(np.uint64)


@cache
def _values(spec, slot):
    """The first half pairs each edge of slot 0 with each edge of slot 1."""
    type, _, kind = spec.partition(":")
    lane = np.arange(THREADS, dtype=np.uint64)
    if kind == "small":
        return _small(type, slot)
    if kind == "mask":  # It cuts each warp in two, and names the lane's own part.
        part = noise("part")[lane // 32] & np.uint64(2**32 - 1)
        part[:128] = np.repeat([2**32 - 1, 0xFFFF, 0x55555555, 1], 32)
        return np.where(part >> lane % 32 & 1, part, part ^ np.uint64(2**32 - 1))
    if kind.isdigit() or type == "pred":  # It is below this number.
        return noise(spec, slot) % np.uint64(kind or 2)
    if kind == "width":  # The last operand of a shuffle
        return (32 - (1 << noise("width")[lane // 32] % 6)) << 8 | noise("edge")[
            lane // 32
        ] % 2 * 31
    if type.endswith("x2") and type[0] != "e":
        return _values(type[:-2], slot) | _values(type[:-2], slot + 7)[::-1] << 16
    edges, values = (
        _float_values(type, slot)
        if type in _FLOATS
        else _integer_values(bits_of(type), slot)
    )
    paired = lane[:1024]
    which = [paired, paired // 32, paired * 7 // 5 + paired // 32][min(slot, 2)] + max(
        slot - 2, 0
    )
    values[:1024] = np.array(edges, np.uint64)[which % 32]
    return values


def inputs_of(form):
    inputs = np.zeros((SLOTS, THREADS), np.uint64)
    for slot, spec in enumerate(form.inputs):
        inputs[slot] = _values(spec, slot)
    return inputs


# The forms


def spelled(*parts):
    """Yield each opcode that has one choice from each part. `a|b|` may have neither."""
    for words in product(*(part.split("|") for part in parts)):
        yield ".".join(filter(None, words))


def plain(opcode, outputs, *inputs, tolerance=None):
    operands = ["%d0", *(f"%a{index}" for index in range(len(inputs)))]
    return Form(f"{opcode} {', '.join(operands)}", (outputs,), inputs, tolerance)


def same(count, *parts, tolerance=None):
    """Yield forms whose operands all have the opcode's last type."""
    for opcode in spelled(*parts):
        type = opcode.rpartition(".")[2]
        own = tolerance or ("nan" if type == "f64" else None)
        yield plain(opcode, type, *[type] * count, tolerance=own)


INTEGERS = "s16|u16|s32|u32|s64|u64"
BITS, WORDS, WIDE = "b16|b32|b64", "s32|u32", "s32|u32|s64|u64"
HALVES = "f16|f16x2|bf16|bf16x2"
FLOATS, MODES = f"f32|f64|{HALVES}", "rn|rz|rm|rp"


def _last(opcode):
    return opcode.rpartition(".")[2]


def integer_forms():
    yield from same(2, "add|sub", "sat|", f"{INTEGERS}|s16x2|u16x2")
    yield from same(2, "min|max", "relu|", f"{INTEGERS}|s16x2|u16x2")
    yield from same(2, "mul|mul24", "lo|hi", INTEGERS)
    yield from same(3, "mad|mad24", "lo|hi", "sat|", INTEGERS)
    yield from same(3, "sad", INTEGERS)
    yield from same(2, "div|rem", INTEGERS)
    yield from same(1, "abs|neg", INTEGERS)
    for type in "s16", "u16", "s32", "u32":
        wide = f"{type[0]}{2 * bits_of(type)}"
        yield plain(f"mul.wide.{type}", wide, type, type)
        yield plain(f"mad.wide.{type}", wide, type, type, wide)
    steps = "add.cc|sub.cc|mad.lo.cc|mad.hi.cc"
    for first, second in product(spelled(steps, WIDE), steps.split("|")):
        type, second = _last(first), second.replace("add", "addc").replace(
            "sub", "subc"
        ).replace("mad", "madc")
        if first.startswith("sub") == second.startswith("sub"):  # PTX mixes no others.
            end = "subc" if first.startswith("sub") else "addc"
            code = f"""{first} %d0, %a0, %a1{", %a2" * ("mad" in first)};
                {second}.{type} %d1, %a1, %a2{", %a0" * ("mad" in second)}; {end}.{type} %d2, 0, 0"""
            yield Form(code, (type,) * 3, (type,) * 3)
    for opcode in spelled("dp4a|dp2a.lo|dp2a.hi", WORDS, WORDS):
        yield plain(opcode, "b32", "b32", "b32", "b32")
    video = "vadd", "vsub", "vabsdiff", "vmin", "vmax", "vavrg"
    names = "|".join(name + parts for name in video for parts in ("", "2", "4"))
    for opcode in spelled(names, WORDS, WORDS, WORDS, "sat|add|"):
        count = 3 if re.match(r"\w+[24]\.", opcode) or opcode.endswith("add") else 2
        yield plain(opcode, "b32", *["b32"] * count)
    for opcode in spelled(
        "vset2|vset4", "u32.u32|s32.s32", "eq|ne|lt|le|gt|ge", "add|"
    ):
        yield plain(opcode, "b32", "b32", "b32", "b32")
    for opcode in spelled("vshl|vshr", "u32.u32.u32", "clamp|wrap", "add|"):
        yield plain(opcode, "b32", "b32", "u32:40", *["b32"] * opcode.endswith("add"))


def bit_forms():
    yield from same(2, "and|or|xor", f"pred|{BITS}")
    yield from same(1, "not|cnot|brev|mov", f"pred|{BITS}")
    yield from same(2, "bmsk", "clamp|wrap", "b32")
    yield from same(3, "shf", "l|r", "clamp|wrap", "b32")
    yield from same(3, "prmt", "b32")
    for mode in "f4e", "b4e", "rc8", "ecl", "ecr", "rc16":
        yield plain(f"prmt.b32.{mode}", "b32", "b32", "b32", "b32")
    for opcode in spelled("shl|shr|szext.clamp|szext.wrap", f"{BITS}|{INTEGERS}"):
        yield plain(opcode, _last(opcode), _last(opcode), "u32")
    for opcode in spelled("popc|clz|bfind|bfind.shiftamt", f"b32|b64|{WIDE}"):
        yield plain(opcode, "u32", _last(opcode))
    for type in WIDE.split("|"):
        yield plain(f"bfe.{type}", type, type, "u32:80", "u32:80")
    for type in "b32", "b64":
        yield plain(f"bfi.{type}", type, type, type, "u32:80", "u32:80")
    yield Form(
        "sub.s32 %a2, %a2, 6; fns.b32 %d0, %a0, %a1, %a2",
        ("b32",),
        ("b32", "u32:32", "u32:13"),
    )
    for table in 0x00, 0x1A, 0x80, 0x96, 0xCA, 0xE8, 0xFF:
        yield Form(f"lop3.b32 %d0, %a0, %a1, %a2, {table}", ("b32",), ("b32",) * 3)
    for whole, part in ("b32", "b16"), ("b64", "b32"), ("b64", "b16"):
        count = bits_of(whole) // bits_of(part)
        inputs, outputs = (", ".join(f"%{x}{i}" for i in range(count)) for x in "ad")
        yield Form(f"mov.{whole} %d0, {{{inputs}}}", (whole,), (part,) * count)
        yield Form(f"mov.{whole} {{{outputs}}}, %a0", (part,) * count, (whole,))
    yield Form(
        "mov.b32 %d0, %a0; @!%a2 add.u32 %d0, %a0, %a1",
        ("b32",),
        ("b32", "b32", "pred"),
    )


def float_forms():
    options = f"{MODES}|", "ftz|", "sat|relu|", FLOATS
    yield from same(2, "add|sub|mul", *options)
    # ptxas takes other modes for bf16 too, but PTX has none, and they give nonsense.
    yield from same(3, "fma|mad", *options[:3], "f32|f64")
    yield from same(3, "fma|mad", "rn|", *options[1:3], HALVES)
    yield from same(2, "div", MODES, "ftz|", "f32|f64")
    yield from same(1, "sqrt|rcp", MODES, "ftz|", "f32|f64")
    yield from same(1, "abs|neg", "ftz|", FLOATS, tolerance="nan")
    yield from same(2, "copysign", "f32|f64")
    yield from same(2, "min|max", "ftz|", "NaN|", "xorsign.abs|", FLOATS)
    for opcode in spelled(
        "testp", "finite|infinite|number|notanumber|normal|subnormal", "f32|f64"
    ):
        yield plain(opcode, "pred", _last(opcode))
    # The errors that the PTX manual allows, and half a step for our own rounding.
    step = 2.0**-23
    yield from same(2, "div", "approx|full", "ftz|", "f32", tolerance=(2.5 * step, 0))
    yield from same(
        1, "sqrt|rcp|rsqrt", "approx", "ftz|", "f32", tolerance=(2 * step, 0)
    )
    yield from same(1, "ex2", "approx", "ftz|", "f32", tolerance=(2.5 * step, 0))
    yield from same(1, "lg2", "approx", "ftz|", "f32", tolerance=(2.5 * step, 2**-22))
    yield from same(1, "tanh", "approx", "f32", tolerance=(2**-11, 0))
    yield from same(1, "rcp|rsqrt", "approx", "ftz|", "f64", tolerance=(2**-19, 0))
    yield from same(
        1, "ex2|tanh", "approx", "ftz|", "f16|f16x2", tolerance=(2**-9, 2**-11)
    )
    yield from same(
        1, "ex2|tanh", "approx", "ftz|", "bf16|bf16x2", tolerance=(2**-6, 2**-8)
    )
    for opcode in spelled("sin|cos", "approx", "ftz|", "f32"):  # from -pi to pi
        code = f"cvt.rn.f32.s32 %a0, %a0; mul.f32 %a0, %a0, {math.pi / 2**31:.9e}; {opcode} %d0, %a0"
        yield Form(code, ("f32",), ("s32",), (0, 2**-20.5))


def comparison_forms():
    tests = "eq|ne|lt|le|gt|ge|lo|ls|hi|hs|equ|neu|ltu|leu|gtu|geu|num|nan"
    types = f"{BITS}|{INTEGERS}|{FLOATS}"
    for opcode in [
        *spelled("setp", tests, "ftz|", types),
        *spelled("setp", "lt|neu", "and|or|xor", types),
    ]:
        type, other = _last(opcode), ", !%a2" * bool(re.search(r"\.(and|x?or)", opcode))
        count = 1 if type in ("f16", "bf16") else 2
        code = f"{opcode} {'%d0|%d1' if count == 2 else '%d0'}, %a0, %a1{other}"
        yield Form(code, ("pred",) * count, (type, type, "pred"))
    for opcode in spelled(
        "set",
        "lt|geu",
        "xor|",
        "ftz|",
        f"u16|{WORDS}|f32|{HALVES}",
        f"s32|u64|{FLOATS}",
    ):
        result, type = opcode.split(".")[-2:]
        yield plain(opcode, result, type, type, *["pred"] * (".xor" in opcode))
    for type in f"{BITS}|f32|f64".split("|"):
        yield plain(f"selp.{type}", type, type, type, "pred")
    for opcode in spelled("slct", "ftz|", "b16|u32|f64", "s32|f32"):
        type = opcode.split(".")[-2]
        yield plain(opcode, type, type, type, _last(opcode))


def conversion_forms():
    integers, floats = f"s8|u8|{INTEGERS}", "f16|bf16|f32|f64"
    integral = "rni|rzi|rmi|rpi"
    for opcode in [
        *spelled("cvt", "sat|", integers, integers),
        *spelled("cvt", MODES, "ftz|", "sat|", floats, integers),
        *spelled("cvt", integral, "ftz|", "sat|", integers, floats),
        *spelled("cvt", f"{MODES}|{integral}|", "ftz|", "sat|", floats, floats),
        *spelled("cvt", "rn|rz|rna", "relu|", "satfinite|", "f16|bf16|tf32", "f32"),
        *spelled(
            "cvt.rn",
            "satfinite|",
            "relu|",
            "e4m3x2|e5m2x2|f16x2",
            "e4m3x2|e5m2x2|f16x2",
        ),
    ]:
        result, source = opcode.split(".")[-2:]
        is_open = result == source and result in floats  # ptxas may make it a move.
        yield plain(opcode, result, source, tolerance="nan" if is_open else None)
    for opcode in spelled(
        "cvt", "rn|rz", "satfinite|", "relu|", "f16x2|bf16x2|e4m3x2|e5m2x2", "f32"
    ):
        yield plain(opcode, opcode.split(".")[-2], "f32", "f32")
    for type in "u16", "s16":
        yield plain(f"cvt.pack.sat.{type}.s32", "b32", "s32", "s32")
    for type in "u8", "s8", "u4", "s4", "u2", "s2":
        yield plain(f"cvt.pack.sat.{type}.s32.b32", "b32", "s32", "s32", "b32")


def memory_forms():
    for space, place in ("global", "[%mine]"), ("shared", "[%s]"):
        for opcode in spelled(
            "ld", "volatile|relaxed.gpu|cg|", space, "s8|u8|s16|u16|s32|u32|b64"
        ):
            yield Form(
                f"st.{space}.b64 {place}, %a0; {opcode} %d0, {place}",
                ("b64",),
                ("b64",),
            )
        for opcode in spelled("st", space, "u8|u16|u32"):
            code = f"st.{space}.b64 {place}, %a0; {opcode} {place}, %a1; ld.{space}.b64 %d0, {place}"
            yield Form(code, ("b64",), ("b64", "b64"))
        operations = "add|min|max|and|or|xor|exch|cas|inc|dec"
        for opcode in spelled(
            "atom|red", space, operations, "noftz|", f"{BITS}|{WIDE}|{FLOATS}"
        ):
            type, is_atom = _last(opcode), opcode.startswith("atom")
            raw, third = f"b{bits_of(type)}", ", %a2" * (".cas" in opcode)
            code = f"""st.{space}.{raw} {place}, %a0; {opcode} {"%d1, " * is_atom}{place}, %a1{third};
                ld.volatile.{space}.{raw} %d0, {place}"""
            yield Form(
                code,
                (type,) * (1 + is_atom),
                (type,) * 3,
                "nan" if type == "f64" else None,
            )
    for name, type in product(["add", "min", "max"], ["f32", "f16", "bf16"]):
        opcode = f"atom.global.v2.{type}.{name}{'.noftz' * (type != 'f32')}"
        code = f"""st.global.v2.b{bits_of(type)} [%mine], {{%a0, %a1}}; {opcode} {{%d1, %d2}}, [%mine], {{%a1, %a2}};
            ld.volatile.global.b64 %d0, [%mine]"""
        yield Form(code, ("b64", type, type), (type,) * 3)
    yield Form(
        """st.shared.v4.b32 [%s], {%a0, %a1, %a2, %a3}; cvt.u64.u32 %x, %s; cvta.shared.u64 %x, %x;
        ld.v2.b64 {%d0, %d1}, [%x]; isspacep.shared %d2, %x; isspacep.global %d3, %x; isspacep.local %d4, %x""",
        ("b64", "b64", "pred", "pred", "pred"),
        ("b32",) * 4,
    )
    for size, fourth in product([4, 8, 16], ["", ", %a0", ", %a1"]):
        code = f"""mad.wide.u32 %x, %t, 16, %in; add.u64 %x, %x, {2 * THREADS * 8};
            st.shared.v2.b64 [%s], {{%a2, %a3}}; cp.async.ca.shared.global [%s], [%x], {size}{fourth};
            cp.async.commit_group; cp.async.wait_group 0; ld.shared.v2.b64 {{%d0, %d1}}, [%s]"""
        yield Form(code, ("b64", "b64"), (f"u32:{size + 1}", "pred", "b64", "b64"))


def warp_forms():
    for mode in "up", "down", "bfly", "idx":
        code = f"shfl.sync.{mode}.b32 %d0|%d1, %a0, %a1, %a2, -1"
        yield Form(code, ("b32", "pred"), ("b32", "u32:40", "u32:width"))
    for mode, bound in product(["all", "any", "uni", "ballot"], [2, 30]):
        type = "b32" if mode == "ballot" else "pred"
        code = f"setp.lt.u32 %p, %a0, {bound}; vote.sync.{mode}.{type} %d0, !%p, %a1"
        yield Form(code, (type,), ("u32:32", "u32:mask"))
    for type, bound in product(["b32", "b64"], [1, 3]):
        inputs = f"{type}:{bound}", "u32:mask"
        yield Form(f"match.any.sync.{type} %d0, %a0, %a1", ("b32",), inputs)
        yield Form(f"match.all.sync.{type} %d0|%d1, %a0, %a1", ("b32", "pred"), inputs)
    for opcode in spelled("redux.sync", "add|min|max|and|or|xor", f"b32|{WORDS}"):
        yield plain(opcode, "b32", "b32", "u32:mask")
    yield Form("elect.sync %d0|%d1, -1", ("b32", "pred"), ())
    yield Form("activemask.b32 %d0", ("b32",), ())
    for opcode, bound in product(
        spelled("bar|barrier", "red", "popc.u32|and.pred|or.pred"), [1, 100]
    ):
        code = (
            f"setp.ge.u32 %p, %a0, {bound}; {opcode} %d0, 3, {'128, ' * (bound > 1)}%p"
        )
        yield Form(code, (_last(opcode),), ("u32:101",))
    lanes = "laneid|lanemask_eq|lanemask_lt|lanemask_le|lanemask_ge|lanemask_gt"
    places = (
        "tid.x|tid.y|ntid.x|ntid.z|ctaid.x|nctaid.x|nctaid.y|clusterid.x|nclusterid.x"
    )
    others = "cluster_ctaid.x|cluster_nctaid.x|cluster_ctarank|cluster_nctarank|dynamic_smem_size"
    for name in f"{lanes}|{places}|{others}".split("|"):
        yield Form(f"mov.u32 %d0, %{name}", ("b32",), ())


def _registers(letter, first, count):
    return "{" + ", ".join(f"%{letter}{first + index}" for index in range(count)) + "}"


def _element_bits(type):
    return 8 if type[0] == "e" else int(re.search(r"\d+", type)[0])


def _held_as(type):
    """Return the type of a fragment's register, and its kind of value."""
    if type[0] in "su" or type == "b1":
        return "b32"
    return {"f16": "f16x2", "bf16": "bf16x2", "e4m3": "e4m3x4", "e5m2": "e5m2x4"}.get(
        type, type
    ) + ":small"


_FACTORS = [
    ("f16", "f16", "f16"),
    ("f32", "f16", "f16"),
    ("f32", "bf16", "bf16"),
    ("f32", "tf32", "tf32"),
    ("f64", "f64", "f64"),
    *(("f32", a, b) for a, b in product(["e4m3", "e5m2"], repeat=2)),
    *(("s32", a + n, b + n) for a, b in product("su", repeat=2) for n in "84"),
    ("s32", "b1", "b1"),
]


def matrix_forms():
    shapes = [(m, 8, k) for m in (8, 16) for k in (4, 8, 16, 32, 64, 128, 256)]
    for (m, n, k), (c, a, b) in product(shapes, _FACTORS):
        sizes = (m * k, a), (k * n, b), (m * n, c)
        counts = [size * min(_element_bits(type), 32) // 1024 for size, type in sizes]
        layouts = "row.col"
        if (m, k, a) == (8, 4, "f16"):
            counts, layouts = [
                2,
                2,
                8 if c == "f32" else 4,
            ], "row.col|row.row|col.row|col.col"
        if not (all(counts) and sum(counts) <= 16):
            continue
        starts = 0, counts[0], counts[0] + counts[1]
        operands = [
            _registers("d", 0, counts[2]),
            *map(_registers, "aaa", starts, counts),
        ]
        inputs = [
            _held_as(t)
            for t, count in zip((a, b, c), counts, strict=True)
            for _ in range(count)
        ]
        ends = "and.popc|xor.popc" if a == "b1" else ""
        for opcode in spelled(
            f"mma.sync.aligned.m{m}n{n}k{k}",
            layouts,
            "satfinite|",
            f"{c}.{a}.{b}.{c}",
            ends,
        ):
            yield Form(
                f"{opcode} {', '.join(operands)}",
                (_held_as(c).partition(":")[0],) * counts[2],
                tuple(inputs),
            )
    for count, trans in product([1, 2, 4], ["", ".trans"]):
        opcode = f"matrix.sync.aligned.m8n8.x{count}{trans}.shared.b16"
        code = f"""st.shared.v4.b32 [%s], {_registers("a", 0, 4)}; bar.warp.sync -1;
            ld{opcode} {_registers("d", 0, count)}, [%s]"""
        yield Form(code, ("b32",) * count, ("b32",) * 4)
        code = f"""st.shared.v4.b32 [%s], {{0, 0, 0, 0}}; st{opcode} [%s], {_registers("a", 0, count)};
            bar.warp.sync -1; ld.shared.v4.b32 {_registers("d", 0, 4)}, [%s]"""
        yield Form(code, ("b32",) * 4, ("b32",) * 4)
    yield plain("movmatrix.sync.aligned.m8n8.trans.b16", "b32", "b32")
    yield from _wmma_forms()


def _wmma_forms():
    """The first warp multiplies matrices from slots 0 to 2, and stores one in slot 0."""
    shapes = (
        (16, 16, 16),
        (32, 8, 16),
        (8, 32, 16),
        (16, 16, 8),
        (8, 8, 4),
        (8, 8, 32),
        (8, 8, 128),
    )
    orders = ("row", "col", "row"), ("col", "row", "col"), ("row", "row", "col")
    for (m, n, k), (c, a, b), (of_a, of_b, of_c) in product(shapes, _FACTORS, orders):
        sizes = (m * k, a), (k * n, b), (m * n, c)
        counts = [size * min(_element_bits(type), 32) // 1024 for size, type in sizes]
        counts[:2] = (8, 8) if a == "f16" else counts[:2]
        if a != b or not all(counts) or max(counts) > 8 or (a == "f64") != (k == 4):
            continue
        first, second, third = map(_registers, "ffg", (0, 8, 0), counts)
        shape, bits = f"m{m}n{n}k{k}", 64 if c == "f64" else 32
        types = f"{c}.{c}" if a == "f16" else f"{c}.{a}.{b}.{c}"
        stride = 128 if _element_bits(a) < 8 else 32
        code = f""".reg .b{bits} %f<16>, %g<8>; setp.ge.u32 %p, %t, 32; @%p bra done;
            wmma.load.a.sync.aligned.{of_a}.{shape}.global.{a} {first}, [%in], {stride};
            wmma.load.b.sync.aligned.{of_b}.{shape}.global.{b} {second}, [%in+{THREADS * 8}], {stride};
            wmma.load.c.sync.aligned.{of_c}.{shape}.global.{c} {third}, [%in+{THREADS * 16}];
            wmma.mma{".xor.popc" * (a == "b1")}.sync.aligned.{of_a}.{of_b}.{shape}.{types} {third}, {first}, {second}, {third};
            wmma.store.d.sync.aligned.{of_c}.{shape}.global.{c} [%out], {third}, 40; done: ret"""
        yield Form(code, (), (_held_as(a), _held_as(b), _held_as(c)))


GROUPS = {
    each.__name__.removesuffix("_forms"): each
    for each in (
        integer_forms,
        bit_forms,
        float_forms,
        comparison_forms,
        conversion_forms,
        memory_forms,
        warp_forms,
        matrix_forms,
    )
}


# Results


def results_of(form, outputs):
    """Return the words that it wrote. Where NaNs may differ, all are made one."""
    results = outputs[: max(len(form.outputs), 1)].copy()
    for row, type in zip(results, form.outputs, strict=False):
        if form.tolerance == "nan" and type.removesuffix("x2") in _FLOATS:
            items = row.view(f"u{bits_of(type.removesuffix('x2')) // 8}")
            items[np.isnan(decoded(items, type))] = 1
    return results


def decoded(raw, type):
    type = type.removesuffix("x2")
    if type == "bf16":
        raw, type = raw.astype(np.uint32) << 16, "f32"
    with np.errstate(invalid="ignore"):
        return raw.view(f"f{bits_of(type) // 8}").astype(np.float64)


def summary_of(form, outputs):
    """Return what is recorded: a hash, or some of the results if it is approximate."""
    results = results_of(form, outputs)
    if not isinstance(form.tolerance, tuple):
        return hashlib.sha256(results.tobytes()).hexdigest()[:12]
    edges = results[0, :1024:5] if len(form.inputs) > 1 else results[0, :32]
    sample = np.concatenate([edges, results[0, 1024:1152]])
    return sample.astype(f"u{bits_of(form.outputs[0]) // 8}").tobytes().hex()


def key_of(form):
    """Return its opcode, and a hash that tells it from others with that."""
    opcodes = re.findall(r"(?:^|; )(?:@\S+ )?([a-z][\w.:]+)", form.name)
    main = max(opcodes, key=len)
    return f"{main} {hashlib.sha256(repr(form[:3]).encode()).hexdigest()[:4]}"
