"""How many seeded faults `cudagen.verify` finds, with no reference.

    python benchmarks/mutants.py [--count 200] [--seed 0] [-k GLOB] [--list]

1. List each small edit to the library and the examples that makes a typical fault, and
   draw some. Every kind has an equal turn, while it lasts.
2. Compile each mutant for float32 alone, and verify the functions that it touches.
3. If they pass, compare them with the originals on calls of random sizes. One that
   differs or faults there is a miss. Any other may be harmless, and is listed.

It needs no GPU.
"""

import argparse
import random
import re
import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from functools import cache
from itertools import chain, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import cudagen
from cudagen.tools.harness.arguments import copied, make_arguments
from cudagen.tools.harness.cases import elements_of
from cudagen.tools.harness.solver import solved
from cudagen.tools.harness.space import Space
from cudagen.tools.harness.twins import module_and_key
from cudagen.tools.verify.subject import Subject

ROOT = Path(__file__).parents[1]
FOUND, MISSED, UNCHANGED = "found", "missed", "no change seen"


class Unit(NamedTuple):
    """A source to compile, the functions to verify, and the code to mutate."""

    source: str
    functions: str
    instances: str = ""
    mutated: str = ""  # the names of files, if they are not just the source
    between: tuple[str, str] = ("", "")  # texts that bound a part of those

    @property
    def files(self) -> list[Path]:
        source = Path(self.source)
        return [source.with_name(each) for each in self.mutated.split()] or [source]


def elementwise(source: str) -> Iterator[Unit]:
    text = (ROOT / source).read_text()
    for name in re.findall(r"(?m)^\w+NARY\((\w+),", text):
        yield Unit(source, name, between=(f"NARY({name},", "\n\n"))


def reduction(name: str, start: str, end: str, mutated: str = "") -> Unit:
    instances = f"{name}<float> sum_parts<float> dot_parts<float> sum_totals<float>"
    return Unit("kernels/reduce.cu", name, instances, mutated, (start, end))


# A module needs an instance of every step, and `dtype=` needs two to choose from.
ROW_STEPS = " ".join(
    f"{norm}_parts<float,4,16> {norm}_parts<float,1,0>"
    f" {norm}_totals<float> {norm}_totals<half>"
    for norm in ("layer_norm", "rms_norm")
)
FORWARD = "{0}<float,1> {0}<float,4> {0}<float,Staged> {0}<float> " + ROW_STEPS
SOFTMAX = FORWARD.format("softmax") + " softmax_backward<float>"
ROW_FILES = "passes.cuh row.cuh held_rows.cuh staged_row.cuh tiled_row.cuh team.cuh"
UNITS = [
    Unit("examples/torch_layer/kernels/layers.cu", "swiglu rms_norm"),
    Unit("examples/search/kernels/cuda/search.cu", "cosine"),
    Unit("examples/tuned_gemm/kernels/blas.cu", "gemm", "gemm<64,64,16,4,4>"),
    Unit("examples/wheel/kernels/threshold.cu", "threshold"),
    Unit("kernels/basics.cu", "transpose", between=("constexpr int TILE", "")),
    Unit("kernels/blas.cu", "saxpy axpy", "axpy<float>", "blas.cu map.cuh pack.cuh"),
    reduction("sum", "struct Sum", "/// The sum of x * y"),
    reduction("sum", "#pragma once", "", "block.cuh"),
    reduction("dot", "/// The sum of x * y", "/// The sum of floats"),
    reduction("min", "// *out = op", "// A reduction has"),
    reduction("min", "/// The least", "/// The greatest"),
    reduction("max", "/// The greatest", "/// Whether"),
    reduction("has_nan", "/// Whether x holds a NaN", "/// Whether x holds an"),
    reduction("has_inf", "/// Whether x holds an", ""),
    Unit("kernels/rows.cu", "softmax_backward softmax", SOFTMAX, ROW_FILES),
    *(
        Unit("kernels/rows.cu", functions, instances, "row_gradients.cuh", between)
        for functions, instances, between in [
            ("softmax", SOFTMAX, ("#pragma once", "// Two sums")),
            (
                "layer_norm_parts layer_norm_totals layer_norm",
                FORWARD.format("layer_norm"),
                ("// Two sums", "bias_parts);\n}"),
            ),
            (
                "rms_norm_parts rms_norm_totals layer_norm_totals",
                ROW_STEPS,
                ("bias_parts);\n}", ""),
            ),
        ]
    ),
    *elementwise("kernels/unary.cu"),
    *elementwise("kernels/binary.cu"),
]

CONDITION = r"^\s*(for \([^;]*;|if \(|while \()[^;]*"
OPERAND = r"(\w+(\((?:[^()]|\([^()]*\))*\)|\[\w+\])?|\((?:[^()]|\([^()]*\))*\))"
GRADIENT = (
    r"^(BACKWARD|DX|DY)\(\w+, .*|^\s*(d(gate|up|x)\[\w\] =|atomicAdd\(dweight \+ c,).*"
    r"|(?<=W [ywc]\) \{ return ).*|(?<=const W slope =).*"
)
# For each kind: the part of a line to look in, what to replace there, and with what.
EDITS = {
    "bound": [
        (CONDITION, " < ", " <= "),
        (CONDITION, " < ", " + 1 < "),
        (CONDITION, " >= ", " > "),
        (CONDITION, " >= ", " + 1 >= "),
        (CONDITION, " <= ", " < "),
        (r"^/// @(grid|threads) .*", r"cdiv\((\w+), (\w+)\)", r"(\1 / \2)"),
    ],
    "barrier": [(".*", r"__syncthreads\(\);|__cluster_barrier_wait\(\);", ";")],
    "fill": [(r"(?<=^///).* -> .*", r"(?<=\]) = (0|-?inf|False)", "")],
    "atomic": [(".*", r"atomic(Add|CAS)\(", r"plain\1(")],
    "index": [
        (
            r"^\s+(for \(|const |size_t|int64_t).*",
            r"\b(int64_t|size_t)(?= \w+ =)",
            "int",
        ),
        (".*", r"(?<![<\w])(int64_t|size_t)(?=\()", "int"),
    ],
    "gradient": [(GRADIENT, rf" [-+*/] {OPERAND}", "")],
}
PLAIN = """
template <class T> __device__ T plainAdd(T* at, double value) { return *at += value; }
template <class T> __device__ T plainCAS(T* at, T expected, T wanted) {
  T seen = *at;
  if (seen == expected) *at = wanted;
  return seen;
}
"""


class Mutant(NamedTuple):
    kind: str
    unit: Unit
    file: Path
    number: int  # of its line
    line: str

    def __str__(self) -> str:
        return (
            f"{self.kind:8} {self.file.as_posix()}:{self.number}: {self.line.strip()}"
        )


def mutants_of(unit: Unit) -> Iterator[Mutant]:
    for file in unit.files:
        text = (ROOT / file).read_text()
        start = text.index(unit.between[0])
        end = text.find(unit.between[1] or "\0", start + 1) % (len(text) + 1)
        lines = text[:end].split("\n")
        for index in range(text.count("\n", 0, start), len(lines)):
            for kind, line in edits_of(lines[index]):
                yield Mutant(kind, unit, file, index + 1, line)


def edits_of(line: str) -> Iterator[tuple[str, str]]:
    for kind, edits in EDITS.items():
        for within, old, new in edits:
            if part := re.search(within, line):
                for found in re.compile(old).finditer(line, *part.span()):
                    start, end = found.span()
                    yield kind, line[:start] + found.expand(new) + line[end:]


def drawn(count: int, seed: int, pattern: str) -> list[Mutant]:
    every = [m for unit in UNITS for m in mutants_of(unit)]
    every = [m for m in every if fnmatchcase(m.file.as_posix(), pattern)]
    random.Random(seed).shuffle(every)
    turns = zip_longest(*([m for m in every if m.kind == kind] for kind in EDITS))
    return list(filter(None, chain(*turns)))[:count]


@cache
def compiled(unit: Unit, mutant: Mutant | None = None) -> Any:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(shutil.copytree((ROOT / unit.source).parent, Path(name, "copy")))
        (folder / "rows.tuned.json").unlink(missing_ok=True)
        if mutant:
            lines = (ROOT / mutant.file).read_text().split("\n")
            lines[mutant.number - 1] = mutant.line
            prelude = PLAIN if mutant.kind == "atomic" else ""
            (folder / mutant.file.name).write_text(prelude + "\n".join(lines))
        for path in folder.glob("*.cu*"):
            path.write_text(shortened(path.read_text(), unit.functions))
        return cudagen.compile(
            folder / Path(unit.source).name,
            arch=90,
            cubin=False,
            debug=True,
            instantiate=unit.instances.split(),
            compiler="nvcc" if unit.source.startswith("kernels/") else "nvrtc",
        )


def shortened(text: str, function: str) -> str:
    """Leave out the other dtypes and elementwise functions, which only take time."""
    others = rf"(?m)^(///.*\n)?(\w+NARY|BACKWARD|\w*D[XY])\((?!{function},).*"
    text = re.sub(rf"{others}|^ALL_TYPES\(CAST.*", "", text)
    return re.sub(r" EACH\((?!float,)\w+, name\)", "", text)


def outcome_of(mutant: Mutant) -> tuple[str, str]:
    module = compiled.__wrapped__(mutant.unit, mutant)
    names, original = mutant.unit.functions.split(), compiled(mutant.unit)
    touched = [*names, *(b for n in names for b in backward_of(getattr(module, n)))]
    if all(
        code_of(getattr(module, n)) == code_of(getattr(original, n)) for n in touched
    ):
        return UNCHANGED, "(the same PTX)"
    for name in dict.fromkeys(touched):
        try:
            cudagen.verify(getattr(module, name))
        except cudagen.KernelFault as fault:
            return FOUND, fault.kind
        except ValueError as error:  # The command fails for that too.
            return FOUND, f"unverified: {error}"
    for name in dict.fromkeys(touched):
        if how := difference(getattr(original, name), getattr(module, name)):
            return MISSED, how
    return UNCHANGED, ""


def subject_of(function: Any) -> Subject:
    return Subject(*module_and_key(function, "verify"))


def backward_of(function: Any) -> Sequence[str]:
    return subject_of(function).function.members[0].contract.backward


def code_of(function: Any) -> list[str]:
    subject = subject_of(function)
    with cudagen.emulate("90"):
        return [subject.identity(each) for each in subject.variants("90")]


def difference(original: Any, mutant: Any) -> str | None:
    """Say how two functions differ in some call of random sizes and layouts."""
    subject, rng = subject_of(original), random.Random(0)
    with cudagen.emulate("90"):
        for turn in range(40):
            member = rng.choice(subject.function.members)
            space = Space(member, subject.device_values(member))
            bits = max(21 - 4 * len(space.sizes), 9)  # A long loop is slow to emulate.
            choices: dict[Any, Any] = {
                name: int(2 ** rng.uniform(0, bits)) for name in space.sizes
            }
            choices |= {
                key: rng.choice(options)
                for key, options in space.options.items()
                if rng.random() < 0.3
            }
            case = space.plainest().changed(choices)
            while elements_of(space, case) > 1 << 17:
                name = rng.choice(space.sizes)
                case = case.changed({name: case.choices[name] // 2 + 1})
            if not (allowed := solved(space, case)):
                continue
            kwargs = make_arguments(space, allowed, turn).kwargs
            with suppress(TypeError, ValueError):  # The call is refused.
                try:
                    both = results(original, kwargs), results(mutant, kwargs)
                except cudagen.KernelFault as fault:
                    return f"{fault.kind} at {choices}"
                pairs = zip(*both, strict=True)
                if not all(np.allclose(a, b, 1e-4, 1e-4, True) for a, b in pairs):
                    return "other results"
    return None


def results(function: Any, kwargs: dict[str, Any]) -> list[Any]:
    own = copied(kwargs)
    returned = function(**own)
    values = [*own.values(), *(returned if isinstance(returned, tuple) else [returned])]
    return [each for each in values if isinstance(each, np.ndarray)]


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--count", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("-k", default="*", help="Mutate only the files that match.")
    parser.add_argument("--only", type=int, nargs="+", help="Run these numbers alone.")
    parser.add_argument("--list", action="store_true", help="Run nothing.")
    options, tally = parser.parse_args(), Counter[tuple[str, str]]()
    for number, mutant in enumerate(drawn(options.count, options.seed, options.k)):
        if options.list:
            print(f"{number:3} {mutant}")
        elif number in (options.only or [number]):
            start = time.process_time()
            outcome, how = outcome_of(mutant)
            tally[mutant.kind, outcome] += 1
            took = f"{time.process_time() - start:4.1f} s"
            print(f"{number:3} {took} {mutant}\n    {outcome} {how}", flush=True)
    for kind in EDITS if tally else ():
        counts = (f"{tally[kind, each]} {each}" for each in (FOUND, MISSED, UNCHANGED))
        print(f"{kind}: {', '.join(counts)}")


if __name__ == "__main__":
    main()
