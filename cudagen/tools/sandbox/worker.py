"""The worker process, which reads pickled calls of a `Worker`'s methods from stdin."""

import os
import pickle
import sys
import threading
from contextlib import suppress
from typing import NamedTuple

from ...generator.system import children
from ...runtime.backends.cuda import backend, driver
from ...runtime.errors import CudaError
from ...runtime.modules.module import Module
from .calls import CopiedCall, Observation
from .code import Code, Runnable
from .memory import Filler
from .stage import Loaded, Stage


class Reply(NamedTuple):
    """The worker's answer to one call."""

    result: object = None
    error: Exception | None = None
    is_context_lost: bool = False


class Worker:
    """Runs kernels, which are known by the numbers that they were loaded with."""

    def open(self, ordinal: int) -> None:
        """Open the GPU. Call this before any other method."""
        self.device = backend.device(ordinal)
        self.device.gpu.enter()
        self.loaded: dict[int, Loaded] = {}
        self._modules: dict[Code, Module] = {}

    def load(self, number: int, runnable: Runnable) -> None:
        """Load a kernel, reusing the module of an earlier one with the same code."""
        code = runnable.code
        if code not in self._modules:
            self._modules[code] = code.module()
        self._modules[code].build().load(self.device, code.display_name)
        self.loaded[number] = Loaded(runnable, self._modules[code])

    def observe(self, number: int, call: CopiedCall, filler: Filler) -> Observation:
        """Run a call once, on freshly allocated memory."""
        loaded, stage = self.loaded[number], Stage(call, self.device, filler)
        try:
            stage.run(stage.fresh_binding(loaded))
            written = {result.region for result in call.results.values()}
            spoilt = [
                region.name
                for index, region in enumerate(call.regions)
                if index not in written and stage.copies[index].read() != region.content
            ]
            return Observation(
                stage.repair_fences(),
                spoilt,
                {index: stage.copies[index].read() for index in written},
                stage.changed_variables(loaded.module),
            )
        finally:
            with suppress(CudaError):  # After a fault, this would hide the first error.
                stage.free()


def serve(worker: Worker, parent: int, reply_pipe: int) -> None:
    """Answer calls until the parent process kills this one, or dies itself."""
    threading.Thread(target=_exit_with, args=[parent], daemon=True).start()
    with os.fdopen(children.inherit(reply_pipe), "wb") as replies:
        while True:
            method, args = pickle.load(sys.stdin.buffer)
            try:
                reply = Reply(getattr(worker, method)(*args))
            except CudaError as error:
                is_lost = method == "open" or driver.api().cuCtxSynchronize()[0]
                reply = Reply(error=error, is_context_lost=bool(is_lost))
            except (TypeError, ValueError, OverflowError) as error:
                reply = Reply(error=error)
            pickle.dump(reply, replies, protocol=5)
            replies.flush()


def _exit_with(parent: int) -> None:
    """Keep a hung kernel from outliving a program that was killed."""
    children.await_parent(parent)
    os._exit(1)
