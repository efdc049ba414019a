"""Runs every form of every instruction, and the random kernels, on a real GPU.

    python tests/emulator/record.py

It rewrites `recorded/`, which the tests replay on the emulator. It needs CuPy, ptxas and a
GPU of compute capability 9.0.
"""

import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).parents[1]))

from support import forms, random_kernels

import cudagen
from cudagen.generator.cuda.installations import find_toolkit
from cudagen.generator.project.settings import Settings

RECORDED = Path(__file__).with_name("recorded")
PTXAS = find_toolkit(Settings()).root / "bin/ptxas"


def assembled(candidates):
    """Return the forms that ptxas takes, and their cubin, whose kernels are k0, k1, ..."""
    with tempfile.TemporaryDirectory() as folder:
        ptx, cubin = Path(folder, "forms.ptx"), Path(folder, "forms.cubin")
        while candidates:
            texts = [
                forms.kernel_of(form, f"k{i}") for i, form in enumerate(candidates)
            ]
            ptx.write_text(forms.HEADER + "".join(texts))
            command = PTXAS, "-arch=sm_90", ptx, "-o", cubin
            result = subprocess.run(
                command, capture_output=True, text=True, check=False
            )
            if not result.returncode:
                return candidates, cubin.read_bytes()
            owners = [None] * (1 + forms.HEADER.count("\n"))  # of each line
            owners += [i for i, text in enumerate(texts) for _ in text.splitlines()]
            lines = re.findall(r"line (\d+); (?:error|fatal)", result.stderr)
            refused = {owners[int(line)] for line in lines}
            assert refused, result.stderr
            candidates = [form for i, form in enumerate(candidates) if i not in refused]
    return [], b""


def results_on_gpu(group):
    """Yield each valid form of a group, with its outputs."""
    import cupy

    every = list({forms.key_of(form): form for form in forms.GROUPS[group]()}.values())
    batches = (every[start : start + 100] for start in range(0, len(every), 100))
    with ThreadPoolExecutor() as pool:
        for valid, cubin in pool.map(assembled, batches):
            if valid:
                cudagen.stdlib.register("forms", cubin)
            for index, form in enumerate(valid):
                inputs = cupy.asarray(forms.inputs_of(form))
                outputs = cupy.zeros_like(inputs)
                kernel = cudagen.stdlib.kernel(f"forms.k{index}")
                kernel[forms.THREADS // forms.BLOCK, forms.BLOCK](inputs, outputs)
                yield form, outputs.get()


def random_results_on_gpu():
    """Yield each random kernel's seed, with its outputs."""
    import cupy

    module = cudagen.compile(random_kernels.source())
    for seed in random_kernels.SEEDS:
        x = cupy.asarray(random_kernels.inputs(seed))
        yield seed, getattr(module, f"k{seed}")(x).get()


def main():
    for group in forms.GROUPS:
        rows = [
            f"{forms.key_of(form)} {forms.summary_of(form, outputs)}\n"
            for form, outputs in results_on_gpu(group)
        ]
        (RECORDED / f"{group}.txt").write_text("".join(rows))
        print(f"{group}: {len(rows)} forms")
    rows = [
        f"{seed} {random_kernels.digest(np.asarray(outputs))}\n"
        for seed, outputs in random_results_on_gpu()
    ]
    (RECORDED / "random.txt").write_text("".join(rows))


if __name__ == "__main__":
    main()
