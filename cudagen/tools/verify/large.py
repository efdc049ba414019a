"""Runs the first and last blocks of calls whose arrays are too large to allocate.

Such an array is a *phantom*: every load gives one value, and stores are dropped. Only
an address that goes astray counts as a fault. A call of a million elements is the
control: what it does too comes of the blocks that were left out, and not of size.
"""

from math import prod

import numpy as np

from ... import emulator
from ...runtime.arrays.array import Array
from ...runtime.backends.emulated import arrays as host
from ...runtime.contracts.member import Member
from ...runtime.dispatch.dispatcher import prepare
from ...runtime.errors import CudaError
from ...runtime.types.signature import Kwargs
from ..harness.arguments import MOST_REAL, phantom
from .findings import BOUNDS, Finding
from .running import FaultedError, RefusedError, Run, Runner, bound, in_contracts_words

CONTROL, POWERS = 20, (31, 32)

_MOST_STEPS = 8_000
_CURE = "Use a 64-bit index, or rule out such sizes with a @require"


def run_ends(runner: Runner, member: Member, kwargs: Kwargs) -> Run:
    """Run both ends of a call's grid, and raise a `Finding` for a stray address.

    Raises:
        RefusedError: The contract, or a limit of the GPU, rules the call out.
        TooLongError: One block has too much to do.
        FaultedError: It had another kind of fault, such as waiting for an absent block.
    """
    run = _prepared(member, kwargs)
    if not run.launch:
        return run
    total, size = prod(run.launch.shape.grid), run.launch.shape.cluster_blocks
    # The very last block may have nothing to do.
    ends = range(size), range(max(total - 2 * size, size), total)
    stores = []
    for blocks in filter(None, ends):
        try:
            runner.start(
                run, emulator.Options(False, b"\0", blocks=blocks), _MOST_STEPS
            )
        except FaultedError as error:
            if error.fault.kind != BOUNDS:
                raise
            finding = Finding.of(error)
            finding.cure = _CURE
            raise finding from None
        stores.append({each.name: run.memory_of(each.name) for each in member.outputs})
    for name in (
        name for name in stores[0] if stores[1:] and name not in run.binding.fills
    ):
        first, last = (found[0] if (found := each[name]) else None for each in stores)
        if first and last and first.dropped and last.dropped:
            shared = np.intersect1d(
                np.concatenate(first.dropped), np.concatenate(last.dropped)
            )
            if shared.size:
                _, where = last.locate(int(shared[0]))
                problem = (
                    f"writes {where} from its first and last blocks, as an index wraps"
                )
                raise Finding(BOUNDS, problem, _CURE, run, site=run.site_of_store(name))
    return run


def _prepared(member: Member, kwargs: Kwargs) -> Run:
    binding = bound(member, kwargs)
    arrays: dict[str, Array] = dict(binding.arrays)
    for name, (shape, dtype) in binding.made.items():
        if prod(shape) > MOST_REAL:
            arrays[name] = phantom(
                member, member.operands[name], shape, dtype, binding.fills.get(name)
            )
        else:
            arrays[name] = host.allocate([], shape, dtype)
            host.fill(arrays[name], binding.fills.get(name, 0))
    try:
        arguments = member.flat.signature.check(binding.arguments(arrays))
        submission = prepare(member.flat, arguments, binding.config)
    except (TypeError, ValueError, OverflowError, CudaError) as error:
        raise RefusedError(error) from None
    return Run(kwargs, binding, arrays, in_contracts_words(binding, submission))
