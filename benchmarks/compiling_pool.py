"""Processes that run torch.compile on every core, and take turns on the GPU.

A benchmark of hundreds of shapes spends nearly all of its time in the compiler. A
process gives up the GPU while Inductor compiles. It has the GPU to itself when Inductor
times its candidates, which is at the first call, and while the benchmark times it.
The cores stay busy, so this suits only calls that take little time on the host.
"""

import multiprocessing
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import contextmanager
from multiprocessing.synchronize import Lock
from typing import Any

import torch

MEMORY_OF_A_PROCESS = 6 << 30

_gpu: Lock


def _start_process(gpu: Lock) -> None:
    global _gpu
    _gpu = gpu
    # Otherwise some of the compiling is put off until the process has the GPU again.
    from torch._inductor import config as inductor

    inductor.compile_threads = 1
    torch.compile(torch.neg, backend="eager")(torch.empty(1))  # Dynamo's first imports


class CompilingPool(ProcessPoolExecutor):
    def __init__(self) -> None:
        context = multiprocessing.get_context("spawn")
        room = torch.cuda.mem_get_info()[0] // MEMORY_OF_A_PROCESS
        count = max(min(len(os.sched_getaffinity(0)), room), 1)
        super().__init__(count, context, _start_process, (context.Lock(),))

    def run(self, function: Callable, cases: list[tuple]) -> dict[tuple, Any]:
        """Return function(*case) for each case."""
        results = self.map(function, *zip(*cases, strict=True))
        return dict(zip(cases, results, strict=True))


@contextmanager
def sole_use_of_gpu() -> Iterator[None]:
    with _gpu:
        yield
        torch.cuda.synchronize()


def compiled(function: Callable) -> Callable:
    """Compile a function for one shape. Call the result within `sole_use_of_gpu`."""

    def inductor(graph: torch.fx.GraphModule, inputs: list) -> Callable:
        torch.cuda.synchronize()
        _gpu.release()
        try:
            return torch._dynamo.lookup_backend("inductor")(graph, inputs)
        finally:
            _gpu.acquire()

    torch.compiler.reset()
    return torch.compile(function, backend=inductor, dynamic=False, fullgraph=True)
