"""Verifies one call on a GPU, for the kernels that the emulator cannot run."""

from typing import Any, cast

import numpy as np

from ...runtime.backends.cuda.backend import CudaDevice
from ...runtime.contracts.binding import Binding
from ...runtime.contracts.sizes import Sizes
from ...runtime.dispatch.function import Function
from ...runtime.dispatch.lookup import function_of
from ...runtime.dispatch.rehearsal import in_full
from ...runtime.dispatch.tuned import sizes_of
from ...runtime.errors import CudaError, KernelFault
from ...runtime.frameworks.arguments import unflatten
from ...runtime.modules.build import Key
from ...runtime.modules.module import Module
from ...runtime.types.signature import Args, Kwargs
from ..compile.variables import variables_on
from ..harness.comparing import fields_of, spread_of
from ..harness.twins import twin_of
from ..sandbox.calls import CopiedCall
from ..sandbox.code import Code, Runnable
from ..sandbox.copier import Copier, adopt_structs
from ..sandbox.probing import Judge, Misconduct, Probe, Results, UnstableError
from ..sandbox.process import Sandbox, fault_in
from ..sandbox.steps import Rerun
from .checks import Standard
from .report import VerificationReport

_HUNG_AFTER_SECONDS = 60
_BEYOND_A_GPU = "races, gradients, and overruns of more than 16 KiB"
_KINDS = {  # The other faults are traps.
    "CUDA_ERROR_ILLEGAL_ADDRESS": "bounds",
    "CUDA_ERROR_MISALIGNED_ADDRESS": "alignment",
}


def verify_on_gpu(
    module: Module, key: Key, args: Args, kwargs: Kwargs, standard: Standard
) -> VerificationReport:
    """Check one call on copies of its arrays, or raise its first `KernelFault`."""
    function = function_of(twin_of(module), key)
    adopt_structs(module, function.module, args, kwargs)
    check = _check_steps if function.dispatcher.is_composite else _check_kernel
    unchecked = check(module, function, args, kwargs, standard)
    return VerificationReport(function.display_name, 1, None, unchecked)


def _check_kernel(
    module: Module, function: Function, args: Args, kwargs: Kwargs, standard: Standard
) -> list[str]:
    """Check the call of one kernel, and return what could not be checked."""
    call = function.read(args, kwargs, has_driver=True)
    binding, gpu = call.choose(Binding), cast(CudaDevice, call.device()).gpu
    judge = Judge(binding.member, standard.rtol, standard.atol)
    with Sandbox(gpu.ordinal) as sandbox:
        sandbox.runnables = [Runnable(Code.of(module), function.key)]
        sandbox.timeout = _HUNG_AFTER_SECONDS
        copier = Copier(function, binding, args, kwargs, gpu)
        copied = copier.copy(variables_on(module, gpu.ordinal))
        try:
            results, unchecked = _probe(Probe(sandbox, 0, copied, judge))
            return unchecked + _compare(results, copied, binding, judge, standard)
        except Misconduct as misconduct:
            raise _fault(misconduct, binding) from None


def _check_steps(
    module: Module, function: Function, args: Args, kwargs: Kwargs, standard: Standard
) -> list[str]:
    """Check each step of a call, and then its results. Return what was not checked."""
    unchecked, alone = list[str](), standard._replace(reference=None)

    def check_step(step: Function, args: Args, kwargs: Kwargs) -> None:
        unchecked.extend(_check_kernel(module, step, args, kwargs, alone))

    call = function.read(args, kwargs, has_driver=True)
    sizes, gpu = in_full(call, ()), cast(CudaDevice, call.device()).gpu
    outputs = [each.name for each in sizes.member.outputs if not sizes.is_absent(each)]
    rerun = Rerun(module, check_step, _HUNG_AFTER_SECONDS)
    arrays = rerun.results(function, args, kwargs, outputs)
    if standard.reference:
        results = {
            field: values
            for name, array in arrays.items()
            for field, values in fields_of(name, array.lease).items()
        }
        copied = Copier(function, sizes, args, kwargs, gpu).copy({})
        judge = Judge(sizes.member, standard.rtol, standard.atol)
        try:
            unchecked += _compare(results, copied, sizes, judge, standard)
        except Misconduct as misconduct:
            raise _fault(misconduct, sizes) from None
    return list(dict.fromkeys(unchecked))


def _probe(probe: Probe) -> tuple[Results, list[str]]:
    """Return a call's results, and what could not be checked."""
    try:
        try:
            return probe.results(), [_BEYOND_A_GPU]
        except UnstableError as error:
            return probe.run(), [_BEYOND_A_GPU, f"what it reads, as {error}"]
    except TimeoutError as error:
        raise Misconduct("hang", f"hangs: {error}") from None
    except CudaError as error:
        if name := fault_in(error):
            raise Misconduct(_KINDS.get(name, "trap"), f"faults with {name}") from None
        raise


def _compare(
    results: Results,
    call: CopiedCall,
    binding: Sizes,
    judge: Judge,
    standard: Standard,
) -> list[str]:
    """Raise if the results differ from the reference's. Return what was unchecked."""
    if not (reference := standard.reference):
        return []
    args, kwargs = unflatten(call.structure, judge.leaves_of(call))
    keywords = (operand.keyword for operand in binding.member.inputs)
    kwargs = dict(zip(keywords, args, strict=False)) | kwargs

    def ask(**options: Any) -> Results:
        found = reference.results(binding, kwargs, **options) or {}
        return {k: v for each in found.items() for k, v in fields_of(*each).items()}

    if not (expected := ask(is_widened=True) or ask()):
        return ["the results, as the reference does not take all of these arguments"]
    for name, values in expected.items():
        if values.shape != results[name].shape:
            raise Misconduct(
                "mismatch",
                f"gives {name} the shape {results[name].shape}, but the reference gives"
                f" it {values.shape}",
            )
    if judge.difference(results, expected):
        # A sum that nearly cancels may be far off by rounding alone.
        rng = np.random.default_rng(standard.seed)
        samples = [expected, *filter(None, (ask(rng=rng) for _ in range(3)))]
        slack = {name: spread_of([each[name] for each in samples]) for name in expected}
        if difference := judge.difference(results, expected, slack):
            raise Misconduct("mismatch", f"differs from the reference: {difference}")
    return []


def _fault(misconduct: Misconduct, binding: Sizes) -> KernelFault:
    sizes = {name: int(size) for name, size in sizes_of(binding).items()}
    when = ", ".join(f"{name}={size}" for name, size in sizes.items())
    fault = KernelFault(
        f"{binding.display_name} {misconduct.problem}{when and f', when {when}'}. To"
        " find the line, pass NumPy arrays, so that the call is emulated",
        misconduct.kind,
    )
    fault.sizes = sizes
    return fault
