"""PTX that is malformed or cut short gets an error with its line, and never a crash."""

import random
import re
import struct

import numpy as np
import pytest

from cudagen import emulator
from cudagen.emulator import Module, PtxError, UnsupportedError

HEADER = ".version 8.0\n.target sm_80\n.address_size 64\n"


def module_of(body):
    return Module(f"{HEADER}.entry k() {{\n.reg .b32 %r<4>; .reg .pred %p;\n{body}\n}}")


@pytest.mark.parametrize(
    ("statement", "problem"),
    [
        ("add.u32 %r1, %r2;", "takes 3 operands"),
        ("add.u32 %r1, %r2, %r9;", "uses %r9, which is not declared"),
        ("add %r1, %r2, %r3;", "lacks a type"),
        ("add.u32 5, %r2, %r3;", "cannot write"),
        ("add.u32 %r1, %r2, %r3", "lacks its semicolon"),
        ("@%r1 ret;", "not a predicate"),
        ("bra nowhere;", "no label nowhere"),
        ("ld.global.u32 %r1, %r2;", "address in brackets"),
        ("ld.global.v2.u32 {%r1}, [0];", "needs 2 items"),
        ("mov.u32 %r1, 1 2;", "not an operand"),
        (".reg %x;", "not a declaration"),
    ],
)
def test_a_malformed_statement_is_named_with_its_line(statement, problem):
    with pytest.raises(PtxError, match=f"line 6 of the PTX: .*{problem}"):
        module_of(statement).kernel("k")


@pytest.mark.parametrize(
    "opcode",
    [
        "tex.1d.v4.f32.s32",
        "wgmma.fence.sync.aligned",
        "add.unheard.u32",
        "cp.async.bulk.tensor.1d.shared::cluster.global.mbarrier::complete_tx::bytes",
        "cp.async.bulk.global.shared::cta.bulk_group",
        "cp.async.bulk.commit_group",
    ],
)
def test_an_unknown_instruction_or_modifier_is_never_guessed(opcode):
    with pytest.raises(UnsupportedError, match=re.escape(opcode)):
        module_of(f"{opcode} %r1, %r2, %r3;").kernel("k")


@pytest.mark.parametrize(
    "name", ["malloc", "__cudaCDP2LaunchDeviceV2", "cudaGraphSetConditional"]
)
def test_a_missing_function_is_named_though_only_a_callee_calls_it(name):
    module = Module(
        f"{HEADER}.extern .func {name}();\n"
        f".func helper() {{ call {name}; }}\n"
        ".entry k() { ret; call helper; }"
    )
    with pytest.raises(UnsupportedError, match=f"the function {name}"):
        module.kernel("k")


@pytest.mark.parametrize(
    ("statement", "expected"),
    [
        ("vote.ballot.sync.b32 %r2, %p, -1;", [0b111] * 32),  # as CUB's sort has it
        ("shfl.bfly.sync.b32 %r2, %r1, 1, 31, -1;", np.arange(32) ^ 1),
        ("redux.max.sync.u32 %r2, %r1, -1;", [31] * 32),
    ],
)
def test_sync_may_follow_the_mode(statement, expected):
    y = np.zeros(32, np.uint32)
    buffers, (pointer,) = emulator.lay_out([emulator.Argument("y", y, True)])
    module = module_of(
        "mov.u32 %r1, %tid.x; setp.lt.u32 %p, %r1, 3;"
        f"{statement} .reg .b64 %address; mad.wide.u32 %address, %r1, 4, {pointer};"
        "st.global.u32 [%address], %r2;"
    )
    module.kernel("k").run(emulator.Launch((1, 1, 1), (32, 1, 1)), b"", buffers)
    assert y.tolist() == list(expected)


def test_taking_a_kernels_address_does_not_translate_it():
    child = ".entry child(.param .u32 n) { .reg .b32 %r; ld.param.u32 %r, [n]; }"
    parent = ".entry parent() { .reg .b64 %r; mov.u64 %r, child; }"
    kernel = Module(f"{HEADER}{child}\n{parent}").kernel("parent")
    assert list(kernel.routines) == ["parent"]


def test_only_the_kernel_that_runs_is_parsed():
    module = Module(f"{HEADER}.entry bad() {{ ?? }}\n.entry good() {{ ret; }}")
    assert module.kernel("good").parameter_size == 0
    with pytest.raises(PtxError, match="line 4"):
        module.kernel("bad")


def test_comments_and_line_ends_change_nothing():
    text = f"{HEADER}/* {{ */ .entry k(.param .u64 y) // }}\n{{ .reg .b64 %y;\n"
    text += "ld.param.u64 %y, [y]; /* ; */ st.u32 [%y], 0x10; }"
    for each in text, text.replace("\n", "\r\n"):
        y = np.zeros(1, np.uint32)
        buffers, pointers = emulator.lay_out([emulator.Argument("y", y, True)])
        launch = emulator.Launch((1, 1, 1), (1, 1, 1))
        Module(each).kernel("k").run(launch, struct.pack("<Q", *pointers), buffers)
        assert y == 16


@pytest.fixture(scope="module")
def kernels(build):
    """Each small kernel of the programs, as a text of its own."""
    package, texts = build("programs", "--no-cubin", arch="90").load(), []
    for ptx in package.language.PTX, package.collectives.PTX:
        entries = re.findall(r"(?ms)^\.visible \.entry .*?^}\n", ptx)
        shared = re.sub(r"(?ms)^\.visible \.entry .*?^}\n", "", ptx)
        texts += [shared + each for each in entries if len(each) < 6000]
    assert len(texts) > 8
    return texts


def test_a_kernel_that_is_cut_short_is_refused(kernels):
    text = kernels[0].rstrip()
    for end in range(text.rindex(".entry") + 1, len(text), 37):
        with pytest.raises(PtxError, match=r"line \d+ of the PTX"):
            Module(text[:end])


class _Enough(Exception):
    pass


def _stop_when_long(blocks, instructions):
    if instructions > 2000:
        raise _Enough


def test_damaged_ptx_is_refused_or_runs_within_its_arrays(kernels):
    chooser, outcomes = random.Random(0), set()
    for _ in range(1500):
        tokens = re.findall(r"[\w%$]+|\s+|.", chooser.choice(kernels))
        for _ in range(chooser.choice([1, 1, 2, 5])):
            at, other = chooser.randrange(len(tokens)), chooser.choice(tokens)
            odd = chooser.choice(
                ["", "-1", "99999999999", "{", "}", ";", "[", "\0", "1.5"]
            )
            tokens[at] = chooser.choice([other, odd, tokens[at] + other])
        memory = np.zeros(3 * 4096, np.uint8)
        argument = emulator.Argument("x", memory[4096:8192], True)
        buffers, (pointer,) = emulator.lay_out([argument])
        try:
            module = Module("".join(tokens))
            for symbol in module.source.kernels():
                module.kernel(symbol).run(
                    emulator.Launch((1, 1, 1), (33, 1, 1), 256),
                    struct.pack("<Q", pointer) * 8,
                    buffers,
                    emulator.Options(report=_stop_when_long),
                )
            outcomes.add(None)
        except (PtxError, UnsupportedError, emulator.Fault, _Enough) as error:
            outcomes.add(type(error))
        assert not (memory[:4096].any() or memory[8192:].any())
    assert outcomes >= {None, PtxError, UnsupportedError, emulator.Fault}
