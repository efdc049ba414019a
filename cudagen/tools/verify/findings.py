"""What a check can find, and the message that a user gets for it."""

from collections.abc import Sequence
from dataclasses import dataclass

from ... import emulator
from ...runtime.backends.emulated.faults import rows_of
from ...runtime.dispatch.tuned import sizes_of
from ...runtime.errors import KernelFault
from ...runtime.modules.module import Module
from ...runtime.schema.contracts import INPUT, Operand
from ..source_lines import lines_of
from .running import FaultedError, Run

BOUNDS, UNWRITTEN, UNINITIALISED = "bounds", "unwritten", "uninitialised"
GRADIENT, MISMATCH = "gradient", "mismatch"

_CURES = {
    BOUNDS: "Guard that access, or rule out such calls with a @require",
    "alignment": "Access less at once, or require it, as in `@require aligned(x, 16)`",
    "const": "Remove that store, or let the contract and the pointer allow it",
    "race": "Put a barrier between the two accesses, or make them atomic",
    "hang": "Make sure that what these threads wait for can happen",
    "trap": "Fix that, or rule out such calls with a @require or an @assume",
}


@dataclass
class Finding(Exception):
    """A fault in a call.

    Attributes:
        problem: What the kernel does wrong, worded to follow the function's name.
        run: The call that has the instructions to blame.
        culprits: The threads to blame, where the emulator has seen them.
        site: The instruction to blame, if there is no culprit.
        array: The array that was overrun, if it is known.
        needs_twin: Whether it shows only in a comparison with another member.
    """

    kind: str
    problem: str
    cure: str
    run: Run
    culprits: Sequence[emulator.Culprit] = ()
    site: emulator.Site | None = None
    array: str = ""
    needs_twin: bool = False

    @classmethod
    def of(cls, error: FaultedError) -> "Finding":
        """Return the finding for a call that the emulator stopped."""
        fault, run = error.fault, error.run
        cure, absent = _CURES[fault.kind], absent_arrays(run)
        if fault.kind == BOUNDS and not fault.array and absent:
            cure = f"Test the pointer, which is null when {' or '.join(absent)} is None"
        if len({each.block for each in fault.culprits}) > 1 and fault.kind == "race":
            cure = (
                "A barrier does not order two blocks. Make both accesses atomic, order"
                " them by __threadfence and an atomic flag, or use two launches"
            )
        return cls(
            fault.kind, error.problem, cure, run, fault.culprits, array=fault.array
        )


class UncheckedError(Exception):
    """A check is inconclusive. The message says what was not checked, and why."""


class BackwardRefusedError(UncheckedError):
    """A backward kernel refuses a call that its forward accepts."""


def absent_arrays(run: Run) -> list[str]:
    """Name the optional arrays that a call lacks."""
    return [
        o.name
        for o in run.member.contract.operands
        if o.is_array and o.is_optional and o.name not in run.arrays
    ]


def kernel_fault(
    finding: Finding, call: Run, name: str, module: Module, repeat: Sequence[str]
) -> KernelFault:
    """Return the error for a finding in a call of the variant `name`."""
    rows = [f"{name} {finding.problem}{_circumstances(call, finding.problem)}"]
    first = None
    if launch := finding.run.launch:
        sites = [each.site for each in finding.culprits] or [finding.site]
        kernel = launch.kernel
        target = kernel.code[1].target
        assert target
        found = lines_of(sites, kernel.module, target, module)
        rows += rows_of(finding.culprits, found)
        first = next(iter(found.lines[0]), None)
    rows += [
        f"  {finding.cure}.{' To repeat it:' * bool(repeat)}",
        *(f"    {line}" for line in repeat),
    ]
    error = KernelFault("\n".join(rows), finding.kind, *(first[:2] if first else ()))
    error.sizes = {name: int(size) for name, size in sizes_of(call.binding).items()}
    return error


def _has_choice_of_dtype(run: Run, operand: Operand) -> bool:
    is_record = run.arrays[operand.name].record is not None
    is_fixed = operand.dtype or (
        run.member.stated_dtype(operand) and not run.member.contract.steps
    )
    return not (is_record or is_fixed)


def _circumstances(run: Run, problem: str) -> str:
    """Describe a call by its sizes, its scalars and any unusual layouts."""
    facts, told, binding = [], set[str](), run.binding
    for operand in [*run.member.inputs, *run.member.outputs]:
        name, array = operand.name, binding.arrays.get(operand.name)
        if not operand.is_array:
            if isinstance(value := binding.given.get(name), (int, float)):
                facts.append(f"{name} is {value}")
        elif array:
            own, shape = [], f"has shape {tuple(array.shape)}"
            is_news = set(operand.axis_names()) - told or not (facts or told)
            if is_news and f"{name} {shape}" not in problem:
                own.append(shape)
            strides = f"strides {tuple(array.strides or ())}"
            if array.strides and not array.contiguous and strides not in problem:
                own.append(strides if own else f"has {strides}")
            if operand.role == INPUT and _has_choice_of_dtype(run, operand):
                own.append(f"is {array.dtype}")
            if (offset := array.address % 32) and not array.is_abstract:
                own.append(f"starts {offset} bytes past an aligned address")
            facts += [f"{name} {' and '.join(own)}"] if own else []
            told |= set(operand.axis_names())
        elif binding.is_absent(operand):
            facts.append(f"{name} is None")
    if len(facts) > 1:
        facts[-2:] = [" and ".join(facts[-2:])]
    return f", when {', '.join(facts)}" if facts else ""
