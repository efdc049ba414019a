"""Tunes the library's row functions for this GPU, and adds to kernels/rows.tuned.json.

    python benchmarks/tune_rows.py && make generate

Needs a GPU, nvcc and torch.
"""

from itertools import product
from pathlib import Path
from typing import Any

import torch

import cudagen

SOURCE = Path(__file__).resolve().parents[1] / "kernels/rows.cu"
WEIGHT_COUNTS = {"softmax": 0, "layer_norm": 2, "rms_norm": 1}
TYPES = {"float": torch.float32, "bf16": torch.bfloat16}
# These rows are long enough for a cluster. The first two shapes have the same number
# of rows, so a call's length picks among their records.
SHAPES = [*((1024, n) for n in (50_257, 131_072)), (8, 50_257)]


def compile_rows() -> Any:
    """Compile only the members that are tuned, and what their backward needs."""
    tuned = [f"{n}<{t}, Staged>" for n, t in product(WEIGHT_COUNTS, TYPES)]
    backward = ["softmax_backward<float>"]
    for norm in "layer_norm", "rms_norm":
        backward.append(f"{norm}_parts<float, 1, 0>")
        backward += (f"{norm}_totals<{ctype}>" for ctype in TYPES)
    return cudagen.compile(SOURCE, instantiate=tuned + backward, compiler="nvcc")


def main() -> None:
    rows = compile_rows()
    for name, ctype, shape in product(WEIGHT_COUNTS, TYPES, SHAPES):
        x = torch.randn(shape, dtype=TYPES[ctype], device="cuda")
        weights = [x[0].clone()] * WEIGHT_COUNTS[name]
        report = cudagen.tune(getattr(rows, name), x, *weights)
        print(name, ctype, shape, report.best, report.verdict)


if __name__ == "__main__":
    main()
