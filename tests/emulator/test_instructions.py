"""The emulator gives what an H200 gave. `record.py` recorded that."""

import struct
from pathlib import Path

import numpy as np
import pytest
from support import forms, random_kernels

import cudagen
from cudagen import emulator

RECORDED = Path(__file__).with_name("recorded")


def recorded(name):
    lines = (RECORDED / f"{name}.txt").read_text().splitlines()
    return dict(line.rsplit(" ", 1) for line in lines)


def emulated(form):
    inputs = forms.inputs_of(form)
    outputs = np.zeros_like(inputs)
    buffers, pointers = emulator.lay_out(
        [
            emulator.Argument("in", inputs, False),
            emulator.Argument("out", outputs, True),
        ]
    )
    kernel = emulator.Module(forms.HEADER + forms.kernel_of(form)).kernel("form")
    launch = emulator.Launch((forms.THREADS // forms.BLOCK, 1, 1), (forms.BLOCK, 1, 1))
    kernel.run(launch, struct.pack("<2Q", *pointers), buffers)
    return outputs


def agrees(form, ours, gpus):
    """An approximate result may be off by the form's tolerance, or by a subnormal step."""
    if not isinstance(form.tolerance, tuple):
        return ours == gpus
    (relative, absolute), type = form.tolerance, form.outputs[0].removesuffix("x2")
    raw = f"u{forms.bits_of(type) // 8}"
    a, b = (np.frombuffer(bytes.fromhex(each), raw) for each in (ours, gpus))
    step = forms.decoded(np.ones(1, raw), type)[0]
    a, b = forms.decoded(a, type), forms.decoded(b, type)
    with np.errstate(all="ignore"):
        return np.isclose(a, b, relative, absolute + 2 * step, equal_nan=True).all()


@pytest.mark.parametrize("group", forms.GROUPS)
def test_every_form_gives_what_the_gpu_gave(group):
    by_key = {forms.key_of(form): form for form in forms.GROUPS[group]()}
    results = recorded(group)
    assert len(results) > 40
    assert results.keys() <= by_key.keys(), "the forms have changed; run record.py"
    differing = [
        key
        for key, gpus in results.items()
        if not agrees(
            by_key[key], forms.summary_of(by_key[key], emulated(by_key[key])), gpus
        )
    ]
    assert differing == []


def test_random_kernels_give_what_the_gpu_gave():
    module, results = cudagen.compile(random_kernels.source(), cubin=False), {}
    with cudagen.emulate():
        for seed in random_kernels.SEEDS:
            y = getattr(module, f"k{seed}")(random_kernels.inputs(seed))
            results[str(seed)] = random_kernels.digest(y)
    assert results == recorded("random")
