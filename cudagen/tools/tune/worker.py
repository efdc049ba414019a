"""The process that runs candidates, on copies of a call's arguments.

It reads pickled calls of `Worker`'s methods from stdin, and answers through a pipe.
It imports no array library, so that it starts quickly.
"""

import os
import pickle
import sys
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from ...generator.system import children
from ...runtime.api.kernel import instances_named
from ...runtime.arrays.array import Array
from ...runtime.backends.cuda import backend, driver
from ...runtime.backends.cuda.device import Gpu
from ...runtime.backends.cuda.timing import Timings, Totals, timed
from ...runtime.backends.protocol import Timer
from ...runtime.contracts.binding import Binding
from ...runtime.contracts.member import Member
from ...runtime.dispatch.calls import Call, run
from ...runtime.dispatch.function import function_of
from ...runtime.errors import CudaError
from ...runtime.frameworks.arguments import unflatten
from ...runtime.modules.module import Module, registry
from ...runtime.schema.contracts import Value
from ..compile.artifact import Artifact
from ..compile.namespace import CompiledModule, fill
from .comparison import Comparison
from .inputs import Case, CopiedArray
from .memory import Buffer, FencedCopy, byte_range, poison

BASELINE = 0  # the number of the candidate that has the default values

# Flushing this much also keeps the GPU busy until the host has launched the kernel.
_LEAST_FLUSH_BYTES = 64 << 20


class Candidate(NamedTuple):
    """One combination of tuned values, compiled."""

    artifact: Artifact
    display_name: str  # of its module
    name: str  # of its kernel, with any template arguments
    symbol: str  # of the untuned kernel, to tell it from its overloads
    lets: Mapping[str, Value]  # the tuned values that are not template arguments


class Reply(NamedTuple):
    """The worker's answer to one call."""

    result: object = None
    error: Exception | None = None
    is_context_lost: bool = False


class Worker:
    """Checks and times candidates, which are known by their numbers.

    Call `begin`, then `load` the baseline and call `run_baseline`. After that, any
    loaded candidate can be checked or timed.
    """

    def begin(self, case: Case) -> None:
        """Open the GPU, and upload the case's arrays."""
        self._device = backend.device(case.device)
        self._device.gpu.enter()
        self._copies = [FencedCopy(region) for region in case.regions]
        self._case = case._replace(regions=())  # Free the bytes on the host.
        self._results = {
            name: self._copies[array.region] for name, array in case.results.items()
        }
        for copy in self._results.values():
            copy.make_restorable()
        l2_size = self._device.gpu.attribute("L2_CACHE_SIZE")
        self._flush = Buffer(max(4 * l2_size, _LEAST_FLUSH_BYTES))
        self._scratch: dict[str, Buffer] = {}
        self._modules: dict[str, CompiledModule] = {}
        self._calls: dict[int, tuple[Module, Call]] = {}
        self._comparisons: dict[str, Comparison] = {}

    def load(self, number: int, candidate: Candidate) -> None:
        """Load a candidate's code, and read the case's arguments for it."""
        case, display_name = self._case, candidate.display_name
        module = self._module(candidate.artifact, display_name).__cudagen_module__
        module.build().load(self._device, display_name)
        # Struct arguments are rebuilt by their module's name, with this one's classes.
        registry.update(dict.fromkeys(case.struct_modules, module))
        leaves = [
            self._array(leaf) if isinstance(leaf, CopiedArray) else leaf
            for leaf in case.leaves
        ]
        kernel = instances_named(module, candidate.name)[0]
        function = function_of(module, ("name", kernel.name))
        call = function.read(*unflatten(case.structure, leaves), has_driver=True)

        overloads = [member.overload for member in call.candidates]
        same = [each for each in overloads if each.info.symbol == candidate.symbol]
        members = [Member(each, candidate.lets) for each in same or overloads]
        self._calls[number] = module, call._replace(candidates=members)

    def run_baseline(self, comparison_kernels: Artifact) -> float:
        """Run the baseline, and return its seconds.

        Its results become the expected ones, except where the case has a reference.
        """
        start = time.perf_counter()
        self._run(self._fresh_binding(BASELINE))
        seconds = time.perf_counter() - start

        case, kernels = self._case, self._module(comparison_kernels, "comparison")
        for name, result in case.results.items():
            copy, (first, end) = self._results[name], result.byte_range()
            copy.repair_fences()
            if reference := case.references.get(name):
                expected = self._array(reference).address, reference.dtype
            else:
                expected = copy.snapshot().address + first, result.dtype
            actual = copy.address + first, result.dtype
            self._comparisons[name] = Comparison(
                kernels, actual, expected, end - first, case.rtol, case.atol
            )

        # If memory looks right before a launch, a kernel that does nothing would pass.
        binding = self._fresh_binding(BASELINE)
        if not any(each.difference() for each in self._comparisons.values()):
            raise ValueError(
                f"{binding.display_name}: this call changes no array, or gives only"
                " NaN, so no candidate can be checked. Tune on arguments that give"
                " real results"
            )
        return seconds

    def check(self, number: int) -> str | None:
        """Run a candidate, and say what is wrong with its results, if anything."""
        self._run(self._fresh_binding(number))
        overrun = [name for name, copy in self._results.items() if copy.repair_fences()]
        if overrun:
            return f"it writes outside {overrun[0]}"
        for name, comparison in self._comparisons.items():
            if difference := comparison.difference():
                return f"{name} {difference}"
        return None

    def time(self, number: int) -> float:
        """Return the seconds of one launch, with a cold L2 cache."""
        binding = self._fresh_binding(number)
        totals: Totals = {}

        @contextmanager
        def timer(display_name: str, gpu: Gpu, stream: int) -> Iterator[None]:
            self._flush.fill(0)
            with timed((totals,), display_name, gpu, stream):
                # A call pays for filling its outputs, but those fills ran before the
                # timer started. Stand in for them with fills of the same sizes.
                for name in binding.fills:
                    array = binding.arrays[name]
                    _, size = byte_range(0, array.dtype, array.shape)
                    self._flush.fill(0, size=min(size, self._flush.size))
                yield

        self._run(binding, timer)
        (timing,) = Timings(totals).values()
        return timing.total

    def _module(self, artifact: Artifact, display_name: str) -> CompiledModule:
        if artifact.identity not in self._modules:
            public = self._modules[artifact.identity] = CompiledModule(display_name)
            module = Module(display_name, display_name, artifact.functions)
            fill(public, module, artifact)
        return self._modules[artifact.identity]

    def _array(self, copied: CopiedArray) -> Array:
        address = self._copies[copied.region].address + copied.offset
        return self._array_at(address, copied.dtype, copied.shape, copied.strides)

    def _array_at(
        self,
        address: int,
        dtype: str | None,
        shape: tuple[int, ...],
        strides: tuple[int, ...] | None = None,
    ) -> Array:
        array = Array(address, dtype, shape, self._case.device, not strides, None, None)
        array.strides = strides
        return array

    def _fresh_binding(self, number: int) -> Binding:
        """Undo all that earlier launches wrote, and bind a candidate's call."""
        module, call = self._calls[number]
        self._set_variables(module)
        for copy in self._results.values():
            copy.restore()
        # The first binding tells which scratch arrays this candidate needs.
        binding = call.choose(Binding)
        scratch = {
            name: self._scratch_array(name, shape, dtype)
            for name, (shape, dtype) in binding.made.items()
        }
        return Binding(binding.member, binding.given | scratch, call.dtype, call.device)

    def _set_variables(self, module: Module) -> None:
        build, display_name = module.build(), module.display_name
        program = build.load(self._device, display_name)
        for name, data in self._case.variables:
            for variable in build.description.variables:
                size = build.types[variable.type].size
                if variable.name == name and size == len(data):
                    program.write(variable, data, display_name)

    def _scratch_array(self, name: str, shape: tuple[int, ...], dtype: str) -> Array:
        if result := self._case.results.get(name):  # A backward kernel takes it.
            if (result.shape, result.dtype) != (shape, dtype):
                raise ValueError(
                    f"tuning: {name} would be {dtype} of shape {shape}, but the"
                    f" backward kernel takes {result.dtype} of shape {result.shape}"
                )
            return self._array(result)
        _, size = byte_range(0, dtype, shape)
        if name in self._scratch and self._scratch[name].size < size:
            self._scratch.pop(name).free()
        if name not in self._scratch:
            self._scratch[name] = Buffer(size)
        self._scratch[name].fill(poison(dtype))
        return self._array_at(self._scratch[name].address, dtype, shape)

    def _run(self, binding: Binding, timer: Timer | None = None) -> None:
        outcome = run(binding, timer)
        driver.call_directly("cuCtxSynchronize", "running it")
        if not outcome.submission:
            raise ValueError(f"{binding.display_name}: its grid is empty")


def serve(parent: int, reply_pipe: int) -> None:
    """Answer calls until the parent process kills this one, or dies itself."""
    threading.Thread(target=_exit_with, args=[parent], daemon=True).start()
    worker = Worker()
    with os.fdopen(children.inherit(reply_pipe), "wb", buffering=0) as replies:
        while True:
            method, args = pickle.load(sys.stdin.buffer)
            try:
                reply = Reply(getattr(worker, method)(*args))
            except CudaError as error:
                is_lost = method == "begin" or driver.api().cuCtxSynchronize()[0]
                reply = Reply(error=error, is_context_lost=bool(is_lost))
            except (TypeError, ValueError, OverflowError) as error:
                reply = Reply(error=error)
            replies.write(pickle.dumps(reply))


def _exit_with(parent: int) -> None:
    """Keep a hung kernel from outliving a program that was killed."""
    children.await_parent(parent)
    os._exit(1)
