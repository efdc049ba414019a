"""Build time, beside ninja driving the same nvcc and ptxas to the same PTX and cubins.

    python benchmarks/build.py [--scaling]

Needs ninja, and no GPU. Ours includes signatures and formatting. The contenders take
turns, and each figure is a median.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from support import cudagen_command, long_kernels, small_kernels, toolkit

ROUNDS, QUICK_REPEATS = 5, 10
OURS = cudagen_command("kernels", "-o", "generated", "--arch", "80", "-j", "2")
NINJA = ["ninja", "--quiet", "-j", "2"]
SCALES = [  # files, and kernels in each
    (20, 10, small_kernels),
    (200, 10, small_kernels),
    (1, 50, long_kernels),
    (1, 500, long_kernels),
    (1, 200, small_kernels),
    (1, 2000, small_kernels),
    (1, 6500, small_kernels),
]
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
    megabytes: float  # the peak of the largest process


def run(folder: Path, command: Sequence[str]) -> Cost:
    variables = {
        "CUDAGEN_CACHE_DIR": str(folder / "cache"),
        "PYTHONDONTWRITEBYTECODE": "",
    }
    start = time.perf_counter()
    process = subprocess.Popen(command, cwd=folder, env=os.environ | variables)
    _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return Cost(time.perf_counter() - start, usage.ru_maxrss / 1024)


def write_tree(
    folder: Path, files: int, kernels: int, write: Callable[[int, str], str]
) -> None:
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


def remove(folder: Path, *names: str) -> None:
    for name in names:
        shutil.rmtree(folder / name, ignore_errors=True)


def everyday(folder: Path) -> None:
    write_tree(folder, files=20, kernels=10, write=small_kernels)
    times: dict[str, list[float]] = defaultdict(list)

    def sample(name: str, command: Sequence[str]) -> None:
        times[name].append(run(folder, command).seconds)

    for _ in range(ROUNDS):
        remove(folder, "out", "generated", "cache")
        sample("ninja, cold", NINJA)
        sample("cold", OURS)
        for edit in range(3):
            with (folder / "kernels/m0.cu").open("a") as source:
                source.write(f"// Edit {edit}\n")
            sample("ninja, one file edited", NINJA)
            sample("one file edited", OURS)
        for _ in range(QUICK_REPEATS):
            sample("python -c pass", [sys.executable, "-c", "pass"])
            sample("nothing changed", OURS)
            remove(folder, "generated")
            sample("output deleted", OURS)
    medians = {name: statistics.median(each) for name, each in times.items()}
    for ours, peer in {
        "cold": "ninja, cold",
        "one file edited": "ninja, one file edited",
        "nothing changed": "python -c pass",
        "output deleted": "ninja, cold",
    }.items():
        ratio = medians[ours] / medians[peer]
        print(
            f"{ours:16}{medians[ours]:7.3f} s {ratio:6.3f} x {peer} "
            f"({medians[peer]:.3f} s)"
        )


def scaling(folder: Path) -> None:
    print("files  kernels  PTX MB  ninja s  cold s  ratio  peak MB  unchanged s")
    for files, kernels, write in SCALES:
        tree = folder / f"{files}x{kernels}"
        write_tree(tree, files, kernels, write)
        peer, cold, unchanged = (run(tree, command) for command in (NINJA, OURS, OURS))
        ptx = sum(path.stat().st_size for path in tree.glob("out/*.ptx")) / 1e6
        print(
            f"{files:5}{files * kernels:9}{ptx:8.1f}{peer.seconds:9.1f}"
            f"{cold.seconds:8.1f}{cold.seconds / peer.seconds:7.2f}"
            f"{cold.megabytes:9.0f}{unchanged.seconds:13.2f}"
        )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        (scaling if "--scaling" in sys.argv else everyday)(Path(scratch))
