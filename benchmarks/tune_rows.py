"""Tunes the library's row functions for this GPU, and adds to kernels/rows.tuned.json.

    python benchmarks/tune_rows.py && make generate

Needs a GPU, nvcc and torch.
"""

from itertools import product
from pathlib import Path

import torch

import cudagen

SOURCE = Path(__file__).resolve().parents[1] / "kernels/rows.cu"
WEIGHT_COUNTS = {"softmax": 0, "layer_norm": 2, "rms_norm": 1}
TYPES = {"float": torch.float32, "bf16": torch.bfloat16}
# Every length has the same number of rows, so a call's length picks its record.
LENGTHS = 32_768, 50_257, 65_536, 131_072, 262_144
SHAPES = [*((2048, n) for n in LENGTHS), (8, 50_257), (2**19, 128)]


def members(name: str, ctype: str) -> list[str]:
    """Return only the instances that one function needs, to keep each rebuild short."""
    pack = 16 // TYPES[ctype].itemsize
    backward = "" if name == "softmax" else ", 1, 0"
    forward = [f"{name}<{ctype}, {pack}>", f"{name}<{ctype}>"]
    return [*forward, f"{name}_backward<{ctype}{backward}>"]


def main() -> None:
    for name, ctype in product(WEIGHT_COUNTS, TYPES):
        rows = cudagen.compile(
            SOURCE, instantiate=members(name, ctype), compiler="nvcc"
        )
        for shape in SHAPES:
            x = torch.randn(shape, dtype=TYPES[ctype], device="cuda")
            weights = [x[0].clone()] * WEIGHT_COUNTS[name]
            report = cudagen.tune(getattr(rows, name), x, *weights)
            print(name, ctype, shape, report.best, report.verdict)


if __name__ == "__main__":
    main()
