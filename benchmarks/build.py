"""Build time, beside ninja driving the same nvcc and ptxas to the same PTX and cubins.

    python benchmarks/build.py [ROW ...] [--beside CHECKOUT] [--rounds N] [-j N]

Needs ninja, and no GPU. cudagen's time also includes reading signatures and formatting
the output. The contenders take turns, and each figure is a median.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import sysconfig
import tempfile
import time
import venv
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from support import long_kernels, small_kernels, toolkit

ROWS = {
    "cold": "20 files of 10 kernels",
    "math": "the same, with kernels that call CUDA's functions",
    "half": "the same, with kernels that include cuda_fp16.h",
    "edited": "one kernel's body is changed",
    "contracts": "a contract is changed, in a file of 100 long kernels",
    "unchanged": "nothing is changed; --check; the output is deleted",
    "large": "6,500 kernels in one file, built once",
}
EDITS, QUICK_REPEATS = 3, 10
SCALES = [  # files, and kernels in each
    (20, 10, small_kernels),
    (200, 10, small_kernels),
    (1, 50, long_kernels),
    (1, 500, long_kernels),
    (1, 200, small_kernels),
    (1, 2000, small_kernels),
    (1, 6500, small_kernels),
]
CONTRACT = ["@call x[n + 120] -> y[n]", "@require n > 0 * TILE", "@threads n"]
# Each kind of edit: the file, and a piece of it that gains a suffix.
CONTRACT_EDITS = {
    "table": ("pyproject.toml", "@require n > 0", " * 2"),
    "comment": ("kernels/m0.cu", "@require n > 0", " * 2"),
    "new name": ("pyproject.toml", "@require n > 0", ' * cpp("TILE + {}")'),
}
RULES = """
rule ptx
  command = {nvcc} -std=c++17 -arch=compute_80 -ptx -MD -MF $out.d $in -o $out
  depfile = $out.d
  deps = gcc
rule cubin
  command = {ptxas} -arch=sm_80 $in -o $out
"""


class Cost(NamedTuple):
    seconds: float
    cpu_seconds: float  # of every process
    megabytes: float  # the peak of the largest process


def run(folder: Path, command: Sequence[object]) -> Cost:
    """Run a command in a folder, with that folder's own cache, and measure it."""
    variables = {
        "CUDAGEN_CACHE_DIR": str(folder / "cache"),
        "PYTHONDONTWRITEBYTECODE": "",
        "PYTHONPATH": "",
    }
    words, start = list(map(str, command)), time.perf_counter()
    process = subprocess.Popen(words, cwd=folder, env=os.environ | variables)
    _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    if status:
        sys.exit(f"{words} failed")
    return Cost(seconds, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1024)


def python_with(checkout: Path, folder: Path) -> Path:
    """Make a bare environment that imports cudagen from `checkout`; return its Python.

    The import hooks of an editable install would double Python's start-up time.
    """
    venv.create(folder, symlinks=True)
    site = sysconfig.get_path("purelib", "venv", vars={"base": str(folder)})
    paths = [str(checkout.resolve()), *filter(None, sys.path[1:])]
    Path(site, "paths.pth").write_text("\n".join(paths))
    return folder / "bin/python"


def math_kernels(count: int, prefix: str) -> str:
    return small_kernels(count, prefix).replace("a * x[i]", "a * expf(x[i])")


def half_kernels(count: int, prefix: str) -> str:
    kernels = small_kernels(count, prefix).replace("const float*", "const half*")
    return "#include <cuda_fp16.h>\n" + kernels.replace("x[i]", "float(x[i])")


def write_tree(
    folder: Path, files: int, kernels: int, write: Callable[[int, str], str]
) -> None:
    """Write a project's sources, and a build.ninja that compiles them."""
    (folder / "kernels").mkdir(parents=True)
    (folder / "kernels/shared.cuh").write_text("#pragma once\n#define TILE 16\n")
    found = toolkit()
    lines = [RULES.format(nvcc=found.program, ptxas=found.ptxas)]
    for index in range(files):
        source = '#include "shared.cuh"\n' + write(kernels, f"m{index}_k")
        (folder / f"kernels/m{index}.cu").write_text(source)
        lines.append(f"build out/{index}.ptx: ptx kernels/m{index}.cu")
        lines.append(f"build out/{index}.cubin: cubin out/{index}.ptx")
    (folder / "build.ninja").write_text("\n".join([*lines, ""]))


def add_contracts(folder: Path) -> None:
    """Give one kernel a contract in its comment, and another one in the table."""
    source, lines = folder / "kernels/m0.cu", "\n".join(CONTRACT)
    comment = "".join(f"/// {line}\n" for line in CONTRACT)
    source.write_text(source.read_text().replace("extern", f"{comment}extern", 1))
    table = f"[tool.cudagen.files.\"m0.cu\".contracts]\nm0_k1 = '''{lines}'''"
    (folder / "pyproject.toml").write_text(table)


def remove(folder: Path, *names: str) -> None:
    for name in names:
        shutil.rmtree(folder / name, ignore_errors=True)


class Race:
    """Measures ninja and each checkout of cudagen, on separate copies of a project."""

    def __init__(self, scratch: Path, checkouts: dict[str, Path], jobs: int) -> None:
        self.scratch, self.jobs = scratch, jobs
        self.pythons = {
            name: python_with(checkout, scratch / f"python-{name}")
            for name, checkout in checkouts.items()
        }
        self.costs: dict[tuple[str, str], list[Cost]] = defaultdict(list)
        # For each row, the key in `costs` of the measurement to compare it with.
        self.peers: dict[str, tuple[str, str]] = {}
        self.new_tree(1, 1, small_kernels)
        for name in self.pythons:  # A first run writes the bytecode.
            self.cudagen(name)

    def new_tree(
        self, files: int, kernels: int, write: Callable[[int, str], str]
    ) -> None:
        """Replace each contender's project with a new one."""
        for name in "ninja", *self.pythons:
            remove(self.scratch, name)
            write_tree(self.scratch / name, files, kernels, write)

    def cudagen(self, name: str, *flags: str) -> Cost:
        command = "-m", "cudagen", "-q", "kernels", "-o", "generated", "--arch", "80"
        python = self.pythons[name]
        return run(self.scratch / name, [python, *command, "-j", self.jobs, *flags])

    def turn(self, row: str, peer: tuple[str, str], *flags: str) -> None:
        """Run each checkout once, for a row of the table."""
        self.peers[row] = peer
        for name in self.pythons:
            self.costs[row, name].append(self.cudagen(name, *flags))

    def ninja(self) -> Cost:
        return run(self.scratch / "ninja", ["ninja", "--quiet", "-j", self.jobs])

    def beside_ninja(self, row: str) -> None:
        self.costs[row, "ninja"].append(self.ninja())
        self.turn(row, (row, "ninja"))

    def beside_python(self, row: str, *flags: str) -> None:
        peer = row, "python -c pass"
        self.costs[peer].append(run(self.scratch, [self.pythons["ours"], "-c", "pass"]))
        self.turn(row, peer, *flags)

    def edit(self) -> None:
        for name in "ninja", *self.pythons:
            source = self.scratch / name / "kernels/m0.cu"
            source.write_text(source.read_text().replace("x[i] +", "x[i] * a +", 1))

    def contracts(self, compiler: str) -> None:
        """Measure each edit of a contract, beside ninja compiling that file again."""
        flags, peer = ("--compiler", compiler), (f"contracts, {compiler}", "ninja")
        self.new_tree(1, 100, long_kernels)
        for name in self.pythons:
            add_contracts(self.scratch / name)
        self.turn(f"{compiler}: first build", peer, *flags)
        for turn in range(EDITS):
            remove(self.scratch / "ninja", "out")
            self.costs[peer].append(self.ninja())
            for row, (file, piece, suffix) in CONTRACT_EDITS.items():
                for name in self.pythons:
                    path = self.scratch / name / file
                    edited = piece + suffix.format(turn)
                    path.write_text(path.read_text().replace(piece, edited))
                self.turn(f"{compiler}: {row}", peer, *flags)

    def everyday(self, rows: Sequence[str]) -> None:
        """Measure one round of a cold build, edits and unchanged runs."""
        self.new_tree(20, 10, small_kernels)
        self.beside_ninja("cold")
        if "edited" in rows:
            for _ in range(EDITS):
                self.edit()
                self.beside_ninja("one file edited")
        if "unchanged" not in rows:
            return
        for row, flags in {"nothing changed": [], "--check": ["--check"]}.items():
            for _ in range(QUICK_REPEATS):
                self.beside_python(row, *flags)
        for _ in range(QUICK_REPEATS):
            for name in self.pythons:
                remove(self.scratch / name, "generated")
            self.turn("output deleted", ("cold", "ninja"))

    def median(self, row: str, name: str) -> Cost:
        return Cost(*map(statistics.median, zip(*self.costs[row, name], strict=True)))

    def show(self) -> None:
        print(f"{'':34}seconds   ratio  by CPU  beside")
        for row, (peer_row, peer_name) in self.peers.items():
            peer = self.median(peer_row, peer_name)
            for name in self.pythons:
                cost = self.median(row, name)
                print(
                    f"{row:27}{name:7}{cost.seconds:7.3f}"
                    f"{cost.seconds / peer.seconds:8.3f}"
                    f"{cost.cpu_seconds / peer.cpu_seconds:8.3f}"
                    f"  {peer_name} ({peer.seconds:.3f} s)",
                    flush=True,
                )

    def rows(self, rows: Sequence[str], rounds: int) -> None:
        """Measure and print these rows."""
        if {"cold", "edited", "unchanged"} & set(rows):
            for _ in range(rounds):
                self.everyday(rows)
        for row, write in {"math": math_kernels, "half": half_kernels}.items():
            if row in rows:
                self.new_tree(20, 10, write)
                self.beside_ninja(f"cold, {row}")
        for compiler in ("nvcc", "nvrtc") if "contracts" in rows else ():
            self.contracts(compiler)
        if "large" in rows:
            self.new_tree(1, 6500, small_kernels)
            self.beside_ninja("6,500 kernels")
        self.show()

    def scaling(self) -> None:
        """Measure and print cold and unchanged builds of ever larger projects."""
        print("files  kernels  PTX MB  ninja s  cold s  ratio  peak MB  unchanged s")
        for files, kernels, write in SCALES:
            self.new_tree(files, kernels, write)
            self.beside_ninja(row := f"{files}x{kernels}")
            peer, cold = self.median(row, "ninja"), self.median(row, "ours")
            unchanged = [self.cudagen("ours").seconds for _ in range(5)]
            written = self.scratch.glob("ninja/out/*.ptx")
            ptx = sum(path.stat().st_size for path in written) / 1e6
            print(
                f"{files:5}{files * kernels:9}{ptx:8.1f}{peer.seconds:9.1f}"
                f"{cold.seconds:8.1f}{cold.seconds / peer.seconds:7.2f}"
                f"{cold.megabytes:9.0f}{statistics.median(unchanged):13.3f}",
                flush=True,
            )


def main() -> None:
    parser = argparse.ArgumentParser()
    add = parser.add_argument
    listed = [f"{row}: {meaning}" for row, meaning in ROWS.items()]
    add("rows", nargs="*", metavar="ROW", help=". ".join([*listed, "By default, all."]))
    add("--beside", type=Path, metavar="CHECKOUT", help="Another cudagen to measure.")
    add("--rounds", type=int, default=3, help="Repeats of the everyday rows.")
    add("-j", "--jobs", type=int, default=2, help="Compilers to run at once.")
    add("--scaling", action="store_true", help="Measure many sizes of project instead.")
    arguments = parser.parse_args()
    if unknown := set(arguments.rows) - set(ROWS):
        parser.error(f"there is no row {min(unknown)}; choose from {', '.join(ROWS)}")
    checkouts = {"ours": Path(__file__).resolve().parents[1]}
    if arguments.beside:
        checkouts["other"] = arguments.beside
    with tempfile.TemporaryDirectory() as scratch:
        race = Race(Path(scratch), checkouts, arguments.jobs)
        if arguments.scaling:
            race.scaling()
        else:
            race.rows(arguments.rows or list(ROWS), arguments.rounds)


if __name__ == "__main__":
    main()
