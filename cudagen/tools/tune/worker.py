"""The part of the worker process that checks and times candidates on one call."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from copy import copy

from ...runtime.arrays.array import Array
from ...runtime.arrays.dtypes import DTYPES
from ...runtime.backends.cuda.device import Gpu
from ...runtime.backends.cuda.timing import Timings, Totals, timed
from ...runtime.backends.protocol import Timer
from ...runtime.contracts.binding import Binding
from ...runtime.modules.module import Module
from ..compile.artifact import Artifact
from ..compile.namespace import CompiledModule, fill
from ..sandbox.calls import CopiedCall
from ..sandbox.memory import OTHER_POISON, USUAL, Buffer, Filler, byte_range
from ..sandbox.stage import Stage
from ..sandbox.worker import Worker
from .comparison import Comparison

# The L2 cache is flushed by filling a buffer. Filling this much also keeps the GPU busy
# until the host has launched the kernel.
_LEAST_FLUSH_BYTES = 64 << 20

Variables = Mapping[str, bytes]  # the new value of each variable that a launch changed


class TuningWorker(Worker):
    """After `stage` and then `expect`, candidates can be checked or timed."""

    def open(self, ordinal: int) -> None:
        super().open(ordinal)
        l2_size = self.device.gpu.attribute("L2_CACHE_SIZE")
        self._flush = Buffer(max(4 * l2_size, _LEAST_FLUSH_BYTES))
        self._owned: list[Stage | Buffer] = []
        self._kernels: CompiledModule | None = None

    def stage(self, call: CopiedCall, rtol: float | None, atol: float | None) -> None:
        """Upload a call's arrays, in the place of any earlier call's."""
        while self._owned:
            self._owned.pop().free()
        self._stage, self._tolerances = Stage(call, self.device), (rtol, atol)
        self._owned.append(self._stage)

    def expect(self, number: int, kernels: Artifact) -> tuple[float, Variables]:
        """Run the trusted candidate, and expect its results, or the reference's.

        `kernels` is the compiled source of `comparison.py`. Return the seconds that the
        launch took, and the variables that it changed.
        """
        if not self._kernels:
            self._kernels = CompiledModule("comparison")
            module = Module("comparison", "comparison", kernels.functions)
            fill(self._kernels, module, kernels)
        stage, start = self._stage, time.perf_counter()
        self._launch(self._binding(number))
        seconds = time.perf_counter() - start
        variables = stage.changed_variables(self.loaded[number].module)
        stage.repair_fences()

        self._comparisons: list[tuple[str, Comparison]] = []
        self._to_write: dict[str, Comparison] = {}
        for name in stage.call.results:
            self._expect_result(name)

        # If the results already match before a launch, a kernel that does nothing would
        # pass.
        binding = self._binding(number)
        if not (variables or any(each.difference() for _, each in self._comparisons)):
            raise ValueError(
                f"{binding.display_name}: this call changes no array, or gives only"
                " NaN, so no candidate can be checked. Tune on arguments that give"
                " real results"
            )
        return seconds, variables

    def _expect_result(self, name: str) -> None:
        stage, result = self._stage, self._stage.call.results[name]

        def comparison(actual: Array, expected: Array) -> Comparison:
            assert self._kernels
            return Comparison(self._kernels, actual, expected, *self._tolerances)

        actual = stage.array(result)
        if reference := stage.call.references.get(name):
            self._comparisons.append((name, comparison(actual, stage.array(reference))))
            return
        snapshot, expected = stage.copies[result.region].snapshot(), copy(actual)
        self._owned.append(snapshot)
        expected.address = snapshot.address + result.offset
        if result.dtype in DTYPES and name not in stage.call.partial:
            self._to_write[name] = comparison(actual, expected)
        self._comparisons.append(
            (name, comparison(*map(_with_gaps, (actual, expected))))
        )

    def check(self, number: int) -> tuple[str | None, Variables]:
        """Run a candidate. Return any wrong result, and the changed variables."""
        self._launch(self._binding(number))
        if overrun := self._stage.repair_fences():
            return f"it writes outside {overrun[0]}", {}
        for name, comparison in self._comparisons:
            if difference := comparison.difference():
                return f"{name} {difference}", {}
        return None, self._stage.changed_variables(self.loaded[number].module)

    def left_unwritten(self, number: int) -> str | None:
        """Rerun with other initial bytes in the outputs. Name a result that changes."""
        self._launch(self._binding(number, OTHER_POISON))
        return next(
            (n for n, each in self._to_write.items() if each.difference()), None
        )

    def time(self, number: int) -> float:
        """Return the seconds of one launch, with a cold L2 cache."""
        binding = self._binding(number)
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

        self._launch(binding, timer)
        (timing,) = Timings(totals).values()
        return timing.total

    def _binding(self, number: int, filler: Filler = USUAL) -> Binding:
        return self._stage.fresh_binding(self.loaded[number], filler)

    def _launch(self, binding: Binding, timer: Timer | None = None) -> None:
        if not self._stage.run(binding, timer):
            raise ValueError(f"{binding.display_name}: its grid is empty")


def _with_gaps(array: Array) -> Array:
    """Return all the memory that an array spans, since its gaps must not change."""
    start, end = byte_range(array.address, array.dtype, array.shape, array.strides)
    _, size = byte_range(0, array.dtype, ())
    return Array(start, array.dtype, [(end - start) // size], None, True, None, None)
