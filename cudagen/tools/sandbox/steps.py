"""Runs a function in other processes, one kernel at a time, and fetches its results.

Each result is a *stand-in*: a copy on the host that passes for an array on the GPU. It
can be an argument of the next step, or of a backward kernel, and the caller's own
arrays never change.
"""

from collections.abc import Callable, Collection
from typing import Any, cast

from ...runtime.arrays.array import Array
from ...runtime.arrays.views import unwrapped
from ...runtime.backends.cuda.backend import CudaDevice
from ...runtime.backends.cuda.device import Gpu
from ...runtime.contracts.binding import Binding
from ...runtime.contracts.sizes import Sizes
from ...runtime.contracts.steps import Values, Walk
from ...runtime.dispatch.function import Function
from ...runtime.dispatch.rehearsal import in_full, rehearse
from ...runtime.modules.module import Module
from ...runtime.schema.contracts import Step
from ...runtime.types.signature import Args, Kwargs
from ..compile.variables import variables_on
from .code import Code, Runnable
from .copier import Copier, copied_to_host, stand_in
from .memory import USUAL
from .probing import Judge
from .process import Sandbox

# A callback that sees each call of a kernel before the call runs.
Visitor = Callable[[Function, Args, Kwargs], None]


class Rerun:
    """Runs calls of one module's functions.

    Args:
        module: The user's module, whose code and variables are copied.
        visit: Sees each call of a kernel first, to tune or verify it.
        timeout: The seconds after which a kernel counts as hung.
    """

    def __init__(self, module: Module, visit: Visitor, timeout: float | None) -> None:
        self._module, self._visit, self._timeout = module, visit, timeout
        self._variables: dict[str, bytes] = {}  # values written by earlier steps

    def results(
        self, function: Function, args: Args, kwargs: Kwargs, wanted: Collection[str]
    ) -> Values:
        """Run a call. Return stand-ins for the `wanted` arrays and the written ones."""
        call = function.read(args, kwargs, has_driver=True)
        sizes = rehearse(function, call, wanted, in_full).sizes
        gpu = cast(CudaDevice, call.device()).gpu
        if isinstance(sizes, Binding):
            self._visit(function, args, kwargs)
            return self._of_kernel(
                function, Copier(function, sizes, args, kwargs, gpu), sizes, gpu.ordinal
            )
        member = sizes.member
        written = [
            o.name for o in member.inputs if o.name in sizes.arrays and member.writes(o)
        ]
        walk = _Steps(self, function, sizes, gpu)
        return walk.take_steps(member.bind(args, kwargs), [*wanted, *written])

    def _of_kernel(
        self, function: Function, copier: Copier, binding: Binding, ordinal: int
    ) -> Values:
        copied = copier.copy({**variables_on(self._module, ordinal), **self._variables})
        with Sandbox(ordinal) as sandbox:
            sandbox.runnables = [Runnable(Code.of(self._module), function.key)]
            sandbox.timeout = self._timeout
            seen = sandbox.observe(0, copied, USUAL)
        self._variables |= seen.variables
        judge = Judge(binding.member, None, None)
        return {
            name: stand_in(
                judge.values_of(name, array, seen.regions[array.region]), ordinal
            )
            for name, array in copied.results.items()
        }


class _Steps(Walk):
    """Runs the steps of a call. Its arrays are the caller's, or stand-ins."""

    def __init__(
        self, rerun: Rerun, function: Function, sizes: Sizes, gpu: Gpu
    ) -> None:
        super().__init__(sizes)
        self._rerun, self._function, self._gpu = rerun, function, gpu

    def call(self, step: Step, arguments: Values, wanted: tuple[str, ...]) -> Values:
        callee = self._function.sibling(step.function)
        return self._rerun.results(callee, (), arguments, wanted)

    def copy(self, step: Step, source: Any, target: Any) -> Any:
        if type(source) is Array:  # No step changes it, as each runs on copies.
            return source
        return copied_to_host(source, self._gpu)

    def sliced(self, array: Any, index: Any) -> Any:
        if type(array) is Array:
            return stand_in(array.lease[index, ...], array.device)
        return unwrapped(array)[index, ...]
