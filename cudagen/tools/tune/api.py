"""The function `cudagen.tune`."""

from collections.abc import Callable

from ...generator.report import UsageError
from ...runtime.errors import describe
from ...runtime.modules.build import Key
from ...runtime.modules.module import Module
from ..harness.arguments import Inputs
from ..harness.options import check_options
from ..harness.twins import module_and_key
from ..watch import require_current_runtime
from .report import TuningReport
from .tuning import Options, tune_backward, tune_call


def tune(
    function: Callable[..., object],
    /,
    *args: object,
    reference: object = None,
    inputs: Inputs | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    budget: int | None = None,
    timeout: float | None = None,
    backward: bool = False,
    **kwargs: object,
) -> TuningReport:
    """Find the fastest values of a contract's `@tune` line for a call, and record them.

    Every combination of values is compiled, checked and timed. This happens in another
    process and on copies, so your arrays are never changed, and a candidate that faults
    or hangs is merely listed. A winner must also be correct on random inputs, and at
    the other sizes that its contract admits. The winner is recorded in the source's
    `.tuned.json` file. The module is rebuilt and swapped in, so that later calls of a
    similar size use it.

    Tuning needs the sources, a compiler and the GPU.

    Args:
        function: A kernel or family whose contract has a `@tune` line, from a generated
            package or from `compile`.
        *args: The arguments of the call to tune. Arrays must be on the GPU.
        reference: The expected outputs, or a function that computes them from the same
            arguments. They may be on the host, or of a wider dtype. If the call has no
            outputs, they stand for the inputs that it writes. By default, the results
            of the untuned call count as correct.
        inputs: Makes the arguments that `@assume` cannot describe, such as sorted
            offsets, for the generated calls. It is called as `inputs(rng, **sizes)`,
            and returns them by name, with NumPy arrays.
        rtol: The relative tolerance. A float may be off by `atol + rtol * abs(right)`,
            and integers must be equal. The default is 1e-9 for float64, 1e-4 for
            float32, 4e-3 for float16, 2e-2 for bfloat16, and one step for fp8.
        atol: The absolute tolerance. The default is `rtol` times the geometric mean of
            the expected magnitudes.
        budget: The most combinations to try besides the default. They are a random
            sample, the same in every run. Without it, more than 1,000 are refused.
        timeout: The seconds after which a candidate counts as hung. The default is 50
            times the untuned call's time, and at least 5.
        backward: Tune the kernels of the function's `@backward` line, on the arguments
            that a backward pass of this call would give them.
        **kwargs: The call's keyword arguments. If one shares its name with a keyword
            above, pass it by position.

    Returns:
        The winner, and the time or the problem of each candidate.

    Raises:
        TypeError: The function has nothing to tune, or an argument cannot be copied.
        ValueError: No candidate is correct, the call gives nothing to check, or the
            sources are missing.
        CompileError: The module does not build, or its tuned file is damaged.
        CudaError: The untuned call faults or hangs.

    Example:
        ```python
        from generated import ops  # square has `@tune BLOCK in (32, 128, 512)`

        x = torch.randn(1 << 24, device="cuda")
        report = cudagen.tune(ops.square, x, reference=lambda x: x * x)
        print(report.best, report.verdict)
        y = ops.square(x)  # runs the winner
        ```
    """
    check_options("tune", rtol=rtol, atol=atol, budget=budget, timeout=timeout)
    if not (inputs is None or callable(inputs)):
        raise TypeError(
            f"cudagen.tune: inputs takes a function but got {describe(inputs)}"
        )
    module, key = _tunable(function)
    options = Options(reference, inputs, rtol, atol, budget, timeout)
    return (tune_backward if backward else tune_call)(
        module, key, args, kwargs, options
    )


def _tunable(kernel: object) -> tuple[Module, Key]:
    """Return a kernel's module and its key there, or raise if it cannot be tuned."""
    module, (found_by, text) = module_and_key(kernel, "tune")
    display_name = f"{module.display_name}.{text}"
    try:
        require_current_runtime(module.name)
    except UsageError as error:
        raise ValueError(f"cannot tune {display_name}: {error}") from None
    if found_by == "symbol" or "<" in text:
        raise TypeError(
            f"{display_name} is one member of a family, and so ignores tuned records."
            " Tune its family"
        )
    return module, (found_by, text)
