"""The bench's own process. It answers each pickled call of a method of `Worker`."""

import os
import pickle
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ....generator.system import children
from ....runtime.api.kernel import instances_named
from ....runtime.arrays.array import Array
from ....runtime.backends.cuda import device as devices
from ....runtime.backends.cuda import driver
from ....runtime.backends.cuda.backend import device as cuda_device
from ....runtime.backends.cuda.timing import Timings, Totals, timed
from ....runtime.backends.protocol import Timer
from ....runtime.contracts.binding import Binding
from ....runtime.contracts.member import Member
from ....runtime.dispatch.calls import Call, run
from ....runtime.dispatch.function import function_of
from ....runtime.errors import CudaError
from ....runtime.frameworks.arguments import unflatten
from ....runtime.modules.module import Module, registry
from ...compiling import namespaces
from ...compiling.built import Built
from .case import Candidate, Case, Placed, extent, poison
from .comparing import Comparison
from .memory import Buffer, Copy


class Worker:
    def begin(self, case: Case) -> None:
        self._placed = cuda_device(case.device)
        self._device = self._placed.gpu
        self._device.enter()
        self._copies = list(map(Copy, case.regions))
        self._case = case._replace(regions=())
        self._written = {
            name: self._copies[p.region] for name, p in case.results.items()
        }
        for copy in self._written.values():
            copy.remember()
        # Also long enough to keep the GPU busy until the host has launched the kernel.
        self._flush = Buffer(max(4 * self._device.attribute("L2_CACHE_SIZE"), 1 << 26))
        self._scratch: dict[str, Buffer] = {}
        self._modules: dict[str, Any] = {}
        self._calls: dict[int, tuple[Module, Call]] = {}

    def _module(self, built: Built, display_name: str) -> Any:
        if built.identity not in self._modules:
            public = self._modules[built.identity] = namespaces.CompiledModule(
                display_name
            )
            namespaces.fill(
                public, Module(display_name, display_name, built.functions), built
            )
        return self._modules[built.identity]

    def _array(self, placed: Placed) -> Array:
        region, offset, dtype, shape, strides = placed
        address = self._copies[region].address + offset
        array = Array(address, dtype, shape, self._case.device, not strides, None, None)
        array.strides = strides
        return array

    def load(self, number: int, candidate: Candidate) -> None:
        case, display_name = self._case, candidate.display_name
        module: Module = self._module(candidate.built, display_name).__cudagen_module__
        module.build().load(self._placed, display_name)
        registry.update(dict.fromkeys(case.modules, module))
        leaves = [self._array(v) if type(v) is Placed else v for v in case.leaves]
        name = instances_named(module, candidate.name)[0].name
        function = function_of(module, ("name", name))
        request = function.read(*unflatten(case.layout, leaves), has_driver=True)
        found = [each.overload for each in request.candidates]
        own = [each for each in found if each.info.symbol == candidate.symbol]
        members = [Member(each, candidate.lets) for each in own or found]
        self._calls[number] = module, request._replace(candidates=members)

    def _prepared(self, number: int) -> Binding:
        """Its call, with nothing left in memory of the one before."""
        module, request = self._calls[number]
        build, display_name = module.build(), module.display_name
        for variable, data in self._case.variables:
            for own in build.description.variables:
                size = build.types[own.type].size
                if (own.name, size) == (variable.name, len(data)):
                    build.load(self._placed, display_name).write(
                        own, data, display_name
                    )
        for copy in self._written.values():
            copy.restore()
        binding = request.choose(Binding)
        scratch = {n: self._scratch_for(n, *each) for n, each in binding.made.items()}
        given = binding.given | scratch
        return Binding(binding.member, given, request.dtype, request.device)

    def _scratch_for(self, name: str, shape: tuple[int, ...], dtype: str) -> Array:
        if kept := self._case.results.get(name):
            if (kept.shape, kept.dtype) != (shape, dtype):
                problem = f"{name} would be {dtype} of shape {shape}"
                raise ValueError(f"tuning: {problem}, unlike what a backward takes")
            return self._array(kept)
        _, size = extent(0, dtype, shape, None)
        buffer = self._scratch.get(name)
        if not buffer or buffer.size < size:
            if buffer:
                self._scratch.pop(name).free()
            buffer = self._scratch[name] = Buffer(size)
        buffer.fill(poison(dtype))
        return Array(buffer.address, dtype, shape, self._case.device, True, None, None)

    def _run(self, binding: Binding, timer: Timer | None = None) -> None:
        ran = run(binding, timer)
        driver.call_directly("cuCtxSynchronize", "running it")
        if not ran.submission:
            raise ValueError(f"{binding.display_name}: its grid is empty")

    def expect(self, number: int, comparing: Built) -> float:
        """Take its results for the right ones. Gives the seconds that it took."""
        start = time.perf_counter()
        self._run(self._prepared(number))
        taken = time.perf_counter() - start
        case, kernels = self._case, self._module(comparing, "comparing")
        self._comparisons = {}
        for name, result in case.results.items():
            copy, (first, end) = self._written[name], result.extent()
            copy.mend_fences()
            if reference := case.references.get(name):
                wanted = self._array(reference).address, reference.dtype
            else:
                wanted = copy.saved().address + first, result.dtype
            got = copy.address + first, result.dtype
            self._comparisons[name] = Comparison(
                kernels, got, wanted, end - first, case.rtol, case.atol
            )
        self._require_an_effect(number)
        return taken

    def _require_an_effect(self, number: int) -> None:
        """Or a candidate that does nothing would be right."""
        display_name = self._prepared(number).display_name
        if not any(each.difference() for each in self._comparisons.values()):
            raise ValueError(
                f"{display_name}: this call changes no array, or gives only NaN, so no "
                "candidate can be checked. Tune on arguments that give real results"
            )

    def check(self, number: int) -> str | None:
        """What is wrong with its results."""
        self._run(self._prepared(number))
        if overrun := [n for n, copy in self._written.items() if copy.mend_fences()]:
            return f"it writes outside {overrun[0]}"
        for name, comparison in self._comparisons.items():
            if difference := comparison.difference():
                return f"{name} {difference}"
        return None

    def time(self, number: int) -> float:
        """One launch, which finds nothing of its arrays in the L2 cache."""
        totals: Totals = {}
        binding = self._prepared(number)

        @contextmanager
        def cold(display_name: str, device: devices.Gpu, stream: int) -> Iterator[None]:
            self._flush.fill(0)
            with timed((totals,), display_name, device, stream):
                for array in map(binding.arrays.__getitem__, binding.fills):
                    # A call pays for its fills, which are done by now.
                    _, size = extent(0, array.dtype, array.shape, None)
                    self._flush.fill(0, size=min(size, self._flush.size))
                yield

        self._run(binding, cold)
        (timing,) = Timings(totals).values()
        return timing.total


def _end_with(parent: int) -> None:
    """Or a kernel that hangs would outlive a program that was killed."""
    children.await_parent(parent)
    os._exit(1)


def serve(parent: int, replies: int) -> None:
    threading.Thread(target=_end_with, args=[parent], daemon=True).start()
    worker = Worker()
    with os.fdopen(children.inherit(replies), "wb", buffering=0) as out:
        while True:  # The caller ends this process.
            method, args = pickle.load(sys.stdin.buffer)
            reply: tuple[Any, Exception | None, bool]  # The last: the context is lost.
            try:
                reply = getattr(worker, method)(*args), None, False
            except CudaError as error:
                is_lost = method == "begin" or driver.api().cuCtxSynchronize()[0]
                reply = None, error, bool(is_lost)
            except (TypeError, ValueError, OverflowError) as error:
                reply = None, error, False
            out.write(pickle.dumps(reply))
