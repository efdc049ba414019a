"""Checks a contract's launch lines against what its kernel needs."""

from math import prod

from ...runtime.contracts.evaluator import Evaluator
from ...runtime.schema.description import Needs
from ..model.module import Kernel
from .mistakes import Mistakes
from .reading import Draft

_MOST_THREADS = 1024


def check_launch_lines(draft: Draft, needs: Needs, mistakes: Mistakes) -> None:
    launch, grid = draft.launch, draft.lines.get("@grid")
    if grid and "threads" in launch:
        mistakes.add(grid, "@grid and @threads both give the launch. Keep one")
    elif grid and not ("block" in launch or needs.block):
        mistakes.add(grid, "@grid needs a block. Add a line like `@block 256`")
    elif not (grid or "threads" in launch):
        problem = "it has no launch line. Add `@threads n`, or @grid and @block"
        mistakes.add(draft.call, problem)
    if needs.dynamic_shared and "shared" not in launch:
        problem = "it uses extern __shared__ memory. Add a line `@shared bytes`"
        mistakes.add(draft.call, problem)


def check_block_size(draft: Draft, kernel: Kernel, mistakes: Mistakes) -> None:
    """`draft` must have no other mistake, since this evaluates it."""
    constants = Evaluator(kernel.name, draft.lets, kernel.constants)
    if any(constants.value_if_known(each) == 0 for each in draft.requires):
        return  # No call chooses this member.
    axes = map(constants.value_if_known, draft.launch.get("block", ()))
    threads = prod(axis for axis in axes if axis is not None)
    bound = kernel.needs.max_threads or _MOST_THREADS
    if threads > _MOST_THREADS:
        limit = f"a block has at most {_MOST_THREADS}. Make it smaller"
    elif threads > bound:
        limit = f"its __launch_bounds__ allow {bound}. Make the two agree"
    else:
        return
    problem = f"@block gives {kernel.name} {threads} threads, but {limit}"
    mistakes.add(draft.lines["@block"], problem)
