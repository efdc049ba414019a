"""The kernel library's speed, beside torch and a device-to-device copy.

    python benchmarks/kernels.py [PATTERN]

Prints a Markdown table, and exits 1 if a target is missed. Every kernel is called as a
function, with its output passed. rows.py measures the softmax and the norms.
"""

import argparse
import re
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from timing import device_seconds

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from generated import basics, binary, blas, compare, reduce, unary

N = 2**28  # 512 MiB of bf16
DTYPES = {"float32": torch.float32, "bf16": torch.bfloat16}
TARGET, UNALIGNED_TARGET = 0.95, 0.97

UNARY = (
    "abs neg sign ceil floor square cube sqrt rsqrt reciprocal exp expm1 log log2 "
    "log1p sin cos tanh sigmoid softplus relu gelu silu"
)
# torch has shortcuts for exponents such as 2 and 0.5, so this is none of them.
SCALAR = 1.7


class Case(NamedTuple):
    name: str
    moved: int  # bytes, with each input read once and each output written once
    ours: Callable[[], object]
    theirs: Callable[[], object]


class Result(NamedTuple):
    bandwidth: float  # GB/s
    speedup: float  # over torch


def size_of(*args) -> int:
    return sum(arg.nbytes for arg in args if torch.is_tensor(arg))


def elementwise(name, kernel, args, theirs) -> Case:
    """Return the case of a kernel whose output is the last of `args`."""
    ours = partial(kernel, *args[:-1], out=args[-1])
    return Case(name, size_of(*args), ours, theirs)


def unary_cases(x, out) -> Iterator[Case]:
    positive = x.abs()
    for name in UNARY.split():
        source = positive if re.search("log|sqrt", name) else x
        if name == "cube":
            theirs = partial(torch.pow, source, 3)
        else:
            theirs = partial(getattr(torch, name, None) or getattr(F, name), source)
        yield elementwise(f"unary.{name}", getattr(unary, name), (source, out), theirs)


def torch_binary(name, x, y):
    """Return a call that makes torch do the operation in one kernel."""
    if name in ("min", "max"):
        if torch.is_tensor(x) and torch.is_tensor(y):
            return partial(getattr(torch, f"{name}imum"), x, y)
        clamp = torch.clamp_max if name == "min" else torch.clamp_min
        return partial(clamp, *((x, y) if torch.is_tensor(x) else (y, x)))
    if name != "pow" and not torch.is_tensor(x):
        x = torch.tensor(x)  # On the host, so it is passed by value.
    return partial(getattr(torch, name), x, y)


def binary_cases(x, y, out) -> Iterator[Case]:
    x, mask = x.abs(), torch.empty_like(x, dtype=torch.bool)
    forms = {"x, y": (x, y), "x, a": (x, SCALAR), "a, y": (SCALAR, y)}
    for module, label, names, result in [
        (binary, "binary", "add sub mul div pow min max", out),
        (compare, "compare", "eq ne lt le gt ge", mask),
    ]:
        for name in names.split():
            for form, pair in forms.items():
                kernel, theirs = getattr(module, name), torch_binary(name, *pair)
                yield elementwise(
                    f"{label}.{name}({form})", kernel, (*pair, result), theirs
                )


def basic_cases(x, out) -> Iterator[Case]:
    axpy, fill = partial(blas.axpy, 0.5, x, out), partial(basics.fill, out, SCALAR)
    yield Case("blas.axpy", size_of(x, out, out), axpy, partial(out.add_, x, alpha=0.5))
    yield Case("basics.fill", size_of(out), fill, partial(out.fill_, SCALAR))
    other = x.to(torch.bfloat16 if x.dtype == torch.float32 else torch.float32)
    yield elementwise("basics.cast", basics.cast, (x, other), partial(other.copy_, x))
    square, flipped = (each.view(int(N**0.5), -1) for each in (x, out))
    transpose = square.t().contiguous
    yield elementwise(
        "basics.transpose", basics.transpose, (square, flipped), transpose
    )


def reduction_cases(x, y) -> Iterator[Case]:
    def reduction(name, arrays, theirs) -> Case:
        ours = partial(getattr(reduce, name), *arrays)
        return Case(f"reduce.{name}", size_of(*arrays), ours, theirs)

    yield reduction("sum", [x], x.sum)
    yield reduction("dot", [x, y], partial(torch.dot, x, y))
    yield reduction("min", [x], x.min)
    yield reduction("max", [x], x.max)
    yield reduction("has_nan", [x], lambda: x.isnan().any())
    yield reduction("has_inf", [x], lambda: x.isinf().any())


def unaligned_cases(x, y, out) -> Iterator[Case]:
    """Yield cases whose arrays start a few elements past a 16-byte boundary."""
    for offsets in (1, 1, 1), (1, 1, 0), (1, 2, 3):
        a, b, c = (
            each[at:][: N - 4] for each, at in zip((x, y, out), offsets, strict=True)
        )
        name = f"unaligned by {offsets}:"
        yield elementwise(
            f"{name} neg", unary.neg, (a, c), partial(torch.neg, a, out=c)
        )
        yield elementwise(f"{name} gelu", unary.gelu, (a, c), partial(F.gelu, a, out=c))
        yield elementwise(
            f"{name} add", binary.add, (a, b, c), partial(torch.add, a, b, out=c)
        )
        yield Case(f"{name} sum", size_of(a), partial(reduce.sum, a), a.sum)
        yield Case(f"{name} max", size_of(a), partial(reduce.max, a), a.max)
        yield Case(
            f"{name} dot",
            size_of(a, b),
            partial(reduce.dot, a, b),
            partial(torch.dot, a, b),
        )


def cases(dtype) -> Iterator[Case]:
    x, y, out = (torch.randn(N, dtype=dtype, device="cuda") for _ in range(3))
    copy = partial(out.copy_, x)
    yield Case("copy", size_of(x, out), copy, copy)
    yield from unary_cases(x, out)
    yield from binary_cases(x, y, out)
    yield from basic_cases(x, out)
    yield from reduction_cases(x, y)
    yield from unaligned_cases(x, y, out)


def measure(case: Case) -> Result:
    ours, theirs = device_seconds([case.ours, case.theirs])
    return Result(case.moved / ours / 1e9, theirs / ours)


def print_table(columns: dict[str, dict[str, Result]]) -> None:
    heads = [f"{dtype} GB/s | of copy | vs torch" for dtype in columns]
    print(f"| Kernel | {' | '.join(heads)} |\n|---|{'--:|' * 3 * len(columns)}")
    for name in next(iter(columns.values())):
        cells = [
            f"{results[name].bandwidth:.0f} | "
            f"{results[name].bandwidth / results['copy'].bandwidth:.0%} | "
            f"{results[name].speedup:.2f}"
            for results in columns.values()
        ]
        print(f"| {name} | {' | '.join(cells)} |")


def meets_targets(dtype: str, results: dict[str, Result]) -> bool:
    misses = {
        name: result.speedup
        for name, result in results.items()
        if result.speedup < (UNALIGNED_TARGET if "unaligned" in name else TARGET)
    }
    for name, speedup in misses.items():
        print(f"{dtype}: MISSED: {name} is {speedup:.3f} times torch")
    return not misses


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("pattern", nargs="?", default="", help="a regex for names")
    pattern = parser.parse_args().pattern
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}, {N} elements\n")
    columns = {
        label: {
            case.name: measure(case)
            for case in cases(dtype)
            if case.name == "copy" or re.search(pattern, case.name)
        }
        for label, dtype in DTYPES.items()
    }
    print_table(columns)
    print()
    verdicts = [meets_targets(*column) for column in columns.items()]
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
