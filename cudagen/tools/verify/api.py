"""The function `cudagen.verify`."""

from collections.abc import Callable, Iterable
from typing import Any

from ...runtime.api.emulate import emulate
from ...runtime.arrays.array import HOST
from ...runtime.arrays.readers import read
from ...runtime.dispatch.rehearsal import in_full
from ...runtime.errors import KernelFault, describe, suggest
from ...runtime.types.signature import Args, Kwargs
from ..harness.arguments import Inputs, copied, with_arrays
from ..harness.options import check_options
from ..harness.progress import Progress
from ..harness.references import Reference
from ..harness.twins import module_and_key
from .checks import Standard
from .repeats import OWN_KEYWORDS
from .report import VerificationReport
from .subject import Subject
from .verifying import Verification


def verify(
    function: Callable[..., object],
    /,
    *args: object,
    reference: Callable[..., object] | None = None,
    inputs: Inputs | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
    allow: Iterable[str] = (),
    **kwargs: object,
) -> VerificationReport:
    """Look for faults in a function, with calls that its contract allows.

    It generates the calls and emulates them, so it needs no GPU. It finds overruns,
    races, hangs, unwritten outputs, reads of uninitialised memory,
    wrong gradients, and members that disagree. Given a call's arguments, it checks only
    that call, on copies. If those are on a GPU, it runs there, in another process.

    Args:
        function: A kernel or family that has a contract.
        *args: The arguments of one call to check, instead of generated calls.
        reference: A function that gives the expected results. It gets a call's
            arguments, with NumPy arrays, and returns the outputs. If there are none, it
            returns the new values of the written inputs.
        inputs: Makes the arguments that `@assume` cannot describe, such as sorted
            offsets. It is called as `inputs(rng, **sizes)`, and returns them by name.
        rtol: The relative tolerance. A float may be off by `atol + rtol * abs(right)`,
            and integers must be equal. The default suits the result's dtype.
        atol: The absolute tolerance. The default scales with the results' magnitude.
        seed: Chooses the values in the arrays. The same seed gives the same run.
        allow: `["race"]`, for a kernel that races on purpose.
        **kwargs: The call's keyword arguments. If one shares its name with a keyword
            above, pass it by position.

    Returns:
        How many calls ran, the share of instructions that they covered, and what was
        not checked.

    Raises:
        KernelFault: The first fault, shrunk to the smallest sizes that still failed.
        ValueError: No call could be run.
        TypeError: The function has no contract, or is a shader.

    Example:
        ```python
        def test_scale():
            cudagen.verify(ops.scale, reference=lambda x, weight: x * weight)
        ```
    """
    module, key = module_and_key(function, "verify")
    if len(args) == 1 and callable(args[0]) and reference is None and not kwargs:
        reference, args = args[0], ()  # as in `verify(f, reference)`
    check_options("verify", rtol=rtol, atol=atol, seed=seed)
    for name, value in {"reference": reference, "inputs": inputs}.items():
        if not (value is None or callable(value)):
            raise TypeError(
                f"cudagen.verify: {name} takes a function but got {describe(value)}"
            )
    subject = Subject(module, key)
    if not subject.function.members:
        raise TypeError(
            f"{subject.display_name} has no contract to generate calls from. Give it"
            " one, or launch it within `cudagen.emulate()`"
        )
    _refuse_misspelt_options(subject, kwargs)
    standard = Standard(reference and Reference(reference), rtol, atol, seed)
    verification = Verification(subject, standard, inputs, allow)
    if inputs and (args or kwargs):
        raise TypeError("cudagen.verify takes inputs= or a call's arguments, not both")
    try:
        if not (args or kwargs):
            with Progress("verifying") as progress:
                return verification.made_up_calls(progress.show)
        if _is_on_gpu([*args, *kwargs.values()]):
            from .on_gpu import verify_on_gpu

            return verify_on_gpu(module, key, args, kwargs, standard)
        return verification.one_call(_by_keyword(subject, args, kwargs))
    except KernelFault as fault:  # Drop the traceback, which would bury the message.
        raise fault.with_traceback(None) from None


def _refuse_misspelt_options(subject: Subject, kwargs: Kwargs) -> None:
    members = subject.function.members
    taken = {each.keyword for member in members for each in member.contract.operands}
    for keyword in kwargs:
        if keyword not in taken and (nearest := suggest(keyword, OWN_KEYWORDS)):
            raise TypeError(f"cudagen.verify has no parameter {keyword}{nearest}")


def _is_on_gpu(values: list[Any]) -> bool:
    arrays: list[Any] = []

    def noted(array: object) -> object:
        arrays.append(array)
        return array

    with_arrays(values, noted)
    return any(read(each).memory is not HOST for each in arrays)


def _by_keyword(subject: Subject, args: Args, kwargs: Kwargs) -> Kwargs:
    """Return a call's arguments by keyword, with NumPy arrays."""
    with emulate():
        call = subject.function.read(args, kwargs, has_driver=True)
        member = in_full(call, ()).member
        named = {
            each.keyword: value
            for each, value in zip(member.inputs, args, strict=False)
        }
        named |= {k: v for k, v in kwargs.items() if v is not None}
        named |= {"dtype": call.dtype} if call.dtype else {}
        return copied(named)
