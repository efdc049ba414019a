"""Runs the first and last blocks of calls whose arrays are too large to allocate.

Such an array is a *phantom*: every load gives one value, and stores are dropped. Only a
wrong address counts as a fault. A call of a million elements serves as a control. A
finding that the control also has is caused by skipping the middle blocks, and not by
the size, so it is ignored.
"""

from collections.abc import Iterator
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

Wraps = dict[tuple[str, str], Finding]  # by "reads" or "writes", and the array

# The step limits for one end of a grid. `MOST_STEPS` is enough for a typical reduction.
MOST_STEPS, FEWER_STEPS = 32_000, 8_000
_CURE = "Use a 64-bit index, or rule out such sizes with a @require"


def run_ends(
    runner: Runner, member: Member, kwargs: Kwargs, power: int, most_steps: int
) -> Wraps:
    """Run both ends of the grid of a call whose arrays are just past `2**power`.

    Raises:
        Finding: An address was wrong.
        RefusedError: The contract, or a limit of the GPU, rules the call out.
        TooLongError: One block has too much to do.
        FaultedError: It had another kind of fault, such as waiting for an absent block.
    """
    run = _prepared(member, kwargs)
    if not run.launch:
        return {}
    total, size = prod(run.launch.shape.grid), run.launch.shape.cluster_blocks
    # The very last block may have nothing to do.
    ends = range(size), range(max(total - 2 * size, size), total)
    buffers = []
    for blocks in filter(None, ends):
        try:
            options = emulator.Options(False, b"\0", blocks=blocks)
            runner.start(run, options, most_steps)
        except FaultedError as error:
            if error.fault.kind != BOUNDS:
                raise
            finding = Finding.of(error)
            if finding.array in ("", *run.arrays):  # It is not a shared or local array.
                finding.cure = _CURE
            raise finding from None
        buffers.append(run.buffers)
    pairs = zip(buffers[0], buffers[-1], strict=True) if buffers[1:] else ()
    return {key: f for pair in pairs for key, f in _wraps(run, *pair, 1 << power)}


def _wraps(
    run: Run, first: emulator.Buffer, last: emulator.Buffer, elements: int
) -> Iterator[tuple[tuple[str, str], Finding]]:
    """Yield signs that an index wrapped around.

    The sign is that the last blocks access an element that the first blocks did, and
    never reach past `elements`.
    """
    assert run.launch
    name, array = first.arguments[0][:2]
    is_output = any(each.name == name for each in run.member.outputs)
    # The control reports everything that both its ends access, so that the large call
    # can ignore it.
    is_control = elements == 1 << CONTROL
    may_wrap = is_output or is_control or array.size > elements
    is_filled = any(each.name == name for each in run.member.prefilled)
    if is_filled or name in run.member.contract.copies or not may_wrap:
        return
    for verb, accesses in last.touched.items():
        farthest = max(int(offsets.max()) for _, offsets in accesses)
        has_passed = farthest >= elements * array.itemsize and not is_control
        if verb not in first.touched or has_passed:
            continue
        earlier = np.concatenate([offsets for _, offsets in first.touched[verb]])
        later = np.concatenate([offsets for _, offsets in accesses])
        if (shared := np.intersect1d(earlier, later)).size:
            number = next(n for n, offsets in accesses if shared[0] in offsets)
            site = run.launch.kernel.translated.site_of(number)
            problem = f"{verb} {last.locate(int(shared[0]))[1]} from its first and last"
            problem += " blocks, as an index wraps"
            yield (verb, name), Finding(BOUNDS, problem, _CURE, run, site=site)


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
