"""Host time with no C extension, and of two costly uses of it, each beside its peer.

    python benchmarks/plans.py

Needs a GPU, nvcc, a C compiler, torch and CuPy. Exits 1 on a missed target.
"""

import sys
import tempfile
from pathlib import Path
from typing import Any

import torch
from launch_corners import BLOCK, GRID, Case, N, c_loops, in_c
from support import with_and_without_extension
from timing import BURST, Burst, looped, microseconds

SOURCE = """
#define EACH(n) int i = blockIdx.x * blockDim.x + threadIdx.x; if (i < n)
struct Args { int n; float a; const float* x; float* y; };

__global__ void saxpy(int n, float a, const float* x, float* y) {
  EACH(n) y[i] += a * x[i];
}
__global__ void gathered(Args s) { EACH(s.n) s.y[i] += s.a * s.x[i]; }

/// @call x[*n] -> y[*n]
/// @threads n
/// @backward negate_back
__global__ void negate(int n, const float* x, float* y) { EACH(n) y[i] = -x[i]; }

/// @call dy[*n], x[*n] -> dx[*n]
/// @threads n
__global__ void negate_back(int n, const float* dy, const float* x, float* dx) {
  EACH(n) dx[i] = -dy[i];
}
"""

# What is timed, the name of its peer, and the most that their ratio may be.
CALL = "Standalone `y = f(x)`", "`torch.neg`", 1.7
BACKWARD = "Standalone forward and backward", "The same with the extension", 1.4
LAUNCH = "A standalone launch, configured once", "A C loop", 1.9
STRUCT = "With the extension: a launch that builds its struct", "A C loop", 2.5
COPY = "With the extension: a strided input", "`torch.neg(x.contiguous())`", 1.3

Pairs = dict[tuple[str, str, float], tuple[Burst, Burst]]


def calls(fast: Any, pure: Any) -> Pairs:
    """Return the pairs that call a function, once their results have been checked."""
    strided = torch.randn(512, device="cuda")[::2]
    x = strided.contiguous()
    names = {"x": x, "strided": strided, "tracked": x.clone().requires_grad_()}
    names |= {"neg": torch.neg, "grad": torch.autograd.grad}
    both_ways = "grad(f(tracked), tracked, x)[0]"
    pairs = {
        CALL: (looped("f(x)", f=pure.negate, **names), looped("neg(x)", **names)),
        BACKWARD: (
            looped(both_ways, f=pure.negate, **names),
            looped(both_ways, f=fast.negate, **names),
        ),
        COPY: (
            looped("f(strided)", f=fast.negate, **names),
            looped("neg(strided.contiguous())", **names),
        ),
    }
    for (name, *_), pair in pairs.items():
        if not all(burst().equal(-x) for burst in pair):
            sys.exit(f"{name}, or its peer, computed a wrong result")
    return pairs


def launches(fast: Any, pure: Any, loops: Any) -> Pairs:
    """Return the pairs that launch a kernel, once their results have been checked."""
    x, y = torch.ones(N, device="cuda"), torch.zeros(N, device="cuda")
    names = {"n": N, "x": x, "y": y, "Args": fast.Args}
    cases = {
        LAUNCH: Case(pure.saxpy, "launch(n, 2.0, x, y)"),
        STRUCT: Case(fast.gathered, "launch(Args(n=n, a=2.0, x=x, y=y))", (0,)),
    }
    pairs = {}
    for row, case in cases.items():
        ours = looped(case.call, launch=case.kernel[GRID, BLOCK], **names)
        pairs[row] = ours, in_c(loops, case, names)
        for burst in pairs[row]:
            y.zero_()
            burst()
            if not (y == 2 * BURST).all():
                sys.exit(f"{row[0]}, or its peer, computed a wrong result")
    return pairs


def main(folder: Path) -> bool:
    """Print a table of the pairs, and return whether all targets are met."""
    (folder / "ops.cu").write_text(SOURCE)
    fast, pure = (package.ops for package in with_and_without_extension(folder))
    pairs = calls(fast, pure) | launches(fast, pure, c_loops(folder))
    times = microseconds(
        {f"{row[0]} {i}": pair[i] for row, pair in pairs.items() for i in (0, 1)}
    )
    versions = f"Python {sys.version.split()[0]}, torch {torch.__version__}"
    print(f"{torch.cuda.get_device_name()}, {versions}")
    print("| Host time of | µs | Compared with | µs | Ratio |\n|---|--:|---|--:|--:|")
    missed = []
    for name, peer, most in CALL, BACKWARD, LAUNCH, STRUCT, COPY:
        ours, theirs = times[f"{name} 0"], times[f"{name} 1"]
        print(f"| {name} | {ours:.2f} | {peer} | {theirs:.2f} | {ours / theirs:.2f} |")
        if ours > most * theirs:
            missed.append(f"{name} misses its target of {most}")
    print(*missed, sep="\n")
    return not missed


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch)))
