"""The library's softmax and norms at every row length, beside their peers and a copy.

    pip install liger-kernel
    python benchmarks/rows.py [lengths] [few] [training] [--plot FILE]

Prints Markdown tables, and exits 1 if a peer is faster. --plot needs matplotlib, and
draws the manual's docs/reference/rows.svg.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from itertools import pairwise, product
from math import nan
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import torch
import torch.nn.functional as F
from compiling_pool import CompilingPool, compiled, sole_use_of_gpu
from liger_kernel.ops.layer_norm import LigerLayerNormFunction
from liger_kernel.ops.rms_norm import LigerRMSNormFunction
from liger_kernel.ops.softmax import LigerSoftmaxFunction
from timing import device_seconds

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from generated import rows

BYTES = 2**29  # in a matrix of many rows
DTYPES = {"float32": torch.float32, "bf16": torch.bfloat16}
EPS = 1e-5

# Each power of two, its neighbours, the length halfway to the next, and vocabularies.
_POWERS = [2**bits for bits in range(3, 19)]
_AROUND = [n for p in _POWERS for n in (p - 1, p, p + 1, p * 3 // 2)]
LENGTHS = sorted({n for n in _AROUND if 8 <= n <= 2**18} | {50_257, 128_256, 151_936})
BANDS = 0, 64, 512, 4096, 32_768, 2**18  # A table's row covers (low, high].
FEW = list(product((1, 4, 32), (4096, 16_384, 50_257, 131_072, 262_144)))
TRAINING = 128, 1024, 4096, 16_384
TRAINED = 2**27  # elements in a matrix of those lengths

OURS = {
    "softmax": lambda x, weight, bias: rows.softmax(x),
    "layer_norm": lambda x, weight, bias: rows.layer_norm(x, weight, bias, EPS),
    "rms_norm": lambda x, weight, bias: rows.rms_norm(x, weight, EPS),
}
TORCH = {
    "softmax": lambda x, weight, bias: F.softmax(x, -1),
    "layer_norm": lambda x, weight, bias: F.layer_norm(
        x, x.shape[1:], weight, bias, EPS
    ),
    "rms_norm": lambda x, weight, bias: F.rms_norm(x, x.shape[1:], weight, EPS),
}
LIGER = {
    "softmax": lambda x, weight, bias: LigerSoftmaxFunction.apply(x),
    "layer_norm": lambda *args: LigerLayerNormFunction.apply(*args, EPS),
    "rms_norm": lambda x, weight, bias: LigerRMSNormFunction.apply(x, weight, EPS),
}
LONGEST_LIGER_NORM = 65_536  # Its norms refuse longer rows.
PEERS = "eager torch", "torch.compile", "Liger-Kernel"
KINDS = list(product(OURS, DTYPES))


class Point(NamedTuple):
    """Speeds in GB/s, with x read once and the result written once."""

    length: int
    copy: float
    ours: float
    peers: dict[str, float]

    @property
    def lead(self) -> float:
        return self.ours / max(self.peers.values())


def arguments(count: int, length: int, dtype: str) -> list[torch.Tensor]:
    shapes = (count, length), (length,), (length,)
    return [torch.randn(each, dtype=DTYPES[dtype], device="cuda") for each in shapes]


def many_rows(length: int, dtype: str) -> list[torch.Tensor]:
    return arguments(BYTES // DTYPES[dtype].itemsize // length, length, dtype)


def require_the_same(ours: torch.Tensor, theirs: torch.Tensor, what: object) -> None:
    norm = partial(torch.linalg.vector_norm, dtype=torch.float32)
    error = norm(ours - theirs) / norm(theirs)
    if not error < (1e-4 if ours.dtype == torch.float32 else 2e-2):
        raise ValueError(f"{what} differs from its peer by {error}")


def checked(functions: list[Callable], args: list[torch.Tensor], name: str) -> list:
    """Return a call of each function, after checking that their results agree."""
    ours, *others = calls = [partial(function, *args) for function in functions]
    for theirs in others:
        require_the_same(ours(), theirs(), (name, args[0].shape))
    return calls


def liger(name: str, length: int) -> list[Callable]:
    return [LIGER[name]] if name == "softmax" or length <= LONGEST_LIGER_NORM else []


def compile_liger(name: str, dtype: str, length: int) -> None:
    """Fill Triton's cache, so that no process compiles while it has the GPU."""
    for function in liger(name, length):
        function(*many_rows(length, dtype))
    torch.cuda.synchronize()


def measure_length(name: str, dtype: str, length: int) -> Point:
    functions = [OURS[name], TORCH[name], compiled(TORCH[name]), *liger(name, length)]
    with sole_use_of_gpu():
        x, *_ = args = many_rows(length, dtype)
        calls = partial(torch.empty_like(x).copy_, x), *checked(functions, args, name)
        # On short rows, a peer can take 100 times as long as a copy. It is timed once.
        times = device_seconds(calls, rounds=1, each=1)
        close = [i for i, seconds in enumerate(times) if seconds < 8 * times[0]]
        again = device_seconds([calls[i] for i in close], rounds=5, each=3)
    for i, seconds in zip(close, again, strict=True):
        times[i] = seconds
    copy, ours, *peers = (2 * x.nbytes / each / 1e9 for each in times)
    return Point(length, copy, ours, dict(zip(PEERS, peers, strict=False)))


def spread(values: list[float], form: str) -> str:
    """Format the range of some values, as one number if both ends look alike."""
    low, high = format(min(values), form), format(max(values), form)
    return low if low == high else f"{low}\N{EN DASH}{high}"


def lengths(plot: Path | None) -> list[float]:
    """Print the speed on large matrices of each row length. Return the speedups."""
    cases = [(*kind, length) for kind, length in product(KINDS, LENGTHS)]
    with CompilingPool() as pool:
        pool.run(compile_liger, cases)
        found = pool.run(measure_length, cases)
    curves = {kind: [found[*kind, length] for length in LENGTHS] for kind in KINDS}
    print("| Function | Rows | float32: of copy | vs peer | bf16: of copy | vs peer |")
    for name, (low, high) in product(OURS, pairwise(BANDS)):
        cells = []
        for dtype in DTYPES:
            band = [p for p in curves[name, dtype] if low < p.length <= high]
            cells.append(spread([p.ours / p.copy for p in band], ".0%"))
            cells.append(spread([p.lead for p in band], ".2f"))
        print(f"| `{name}` | to {high:,} | {' | '.join(cells)} |")
    for case, point in found.items():
        if point.lead < 1:
            peer, share = max(point.peers, key=point.peers.get), point.ours / point.copy
            print(*case, f"{point.lead:.3f} of {peer}, at {share:.1%} of copy")
    if plot:
        draw(curves, plot)
    return [point.lead for point in found.values()]


def draw(curves: dict[tuple[str, str], list[Point]], path: Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams |= {"svg.fonttype": "none", "svg.hashsalt": ""}
    figure, grid = pyplot.subplots(
        2, 3, figsize=(11, 5.5), sharex=True, sharey=True, layout="constrained"
    )
    for axes, (kind, points) in zip(grid.T.flat, curves.items(), strict=True):
        axes.plot(LENGTHS, [p.ours for p in points], label="cudagen", zorder=3)
        for peer in PEERS:
            speeds = [p.peers.get(peer, nan) for p in points]
            axes.plot(LENGTHS, speeds, label=peer, linewidth=0.8)
        axes.plot(LENGTHS, [p.copy for p in points], "k:", label="copy")
        axes.set_xscale("log", base=2)
        axes.set_title(", ".join(kind))
    grid[0, 0].set_ylim(0)
    grid[0, 0].legend()
    figure.suptitle(torch.cuda.get_device_name())
    figure.supxlabel("Row length")
    figure.supylabel("GB/s")
    figure.savefig(path, metadata={"Date": None})


def graphed(call: Callable[[], object], times: int) -> Callable[[], None]:
    """Capture repeats of a call in a CUDA graph, so that host time does not count."""
    call()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        for _ in range(times):
            call()
    return graph.replay


def few() -> list[float]:
    """Print the speed on a few long rows. Return the speedups."""
    every = []
    print("| Function | Dtype | vs torch | Slowest at |")
    for name, dtype in KINDS:
        ratios = {}
        for shape in FEW:
            calls = checked([OURS[name], TORCH[name]], arguments(*shape, dtype), name)
            ours, theirs = device_seconds([graphed(call, 10) for call in calls])
            ratios[shape] = theirs / ours
        every += ratios.values()
        found = spread(list(ratios.values()), ".2f")
        print(f"| `{name}` | {dtype} | {found} | {min(ratios, key=ratios.get)} |")
    return every


def step(function: Callable, args: list[torch.Tensor], dy: torch.Tensor) -> tuple:
    return torch.autograd.grad(function(*args), args, dy, allow_unused=True)


def training() -> list[float]:
    """Print the speed of forward and backward, and return the mean speedup.

    The peer is the faster of eager and compiled torch.
    """
    every = []
    torch._dynamo.config.recompile_limit = len(TRAINING) * len(DTYPES)
    print(f"| Function | Dtype | {' | '.join(map(str, TRAINING))} |")
    for name, dtype in KINDS:
        functions = OURS[name], TORCH[name], torch.compile(TORCH[name], dynamic=False)
        ratios = []
        for length in TRAINING:
            args = [
                a.requires_grad_() for a in arguments(TRAINED // length, length, dtype)
            ]
            calls = [
                partial(step, f, args, torch.randn_like(args[0])) for f in functions
            ]
            for ours, theirs in zip(
                calls[0](), step(TORCH[name], *calls[0].args[1:]), strict=True
            ):
                if theirs is not None:
                    require_the_same(ours, theirs, (name, length))
            ours, *theirs = device_seconds(calls)
            ratios.append(min(theirs) / ours)
        every += ratios
        print(f"| `{name}` | {dtype} | {' | '.join(f'{r:.2f}' for r in ratios)} |")
    print(f"The geometric mean is {geometric_mean(every):.2f}.")
    return [geometric_mean(every)]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("parts", nargs="*", default=["lengths", "few", "training"])
    parser.add_argument("--plot", type=Path)
    asked = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    parts = {"lengths": partial(lengths, asked.plot), "few": few, "training": training}
    return int(min(ratio for part in asked.parts for ratio in parts[part]()) < 1)


if __name__ == "__main__":
    sys.exit(main())
