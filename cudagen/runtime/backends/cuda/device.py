"""The GPUs and their primary contexts, and how a launch finds its GPU."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property
from typing import Any

from ...arrays.array import DEVICE, MANAGED, Array
from ...config import Config
from ...errors import CudaError
from ...schema.targets import Target
from . import driver
from .driver import check


class Gpu:
    """One GPU and its limits. No context is created until `context` is read."""

    def __init__(self, ordinal: int) -> None:
        self.cuda = driver.api()
        self.ordinal = ordinal
        self.handle = check(self.cuda.cuDeviceGet(ordinal), f"opening device {ordinal}")
        self.capability = 10 * self.attribute("COMPUTE_CAPABILITY_MAJOR")
        self.capability += self.attribute("COMPUTE_CAPABILITY_MINOR")
        self.max_grid, self.max_block = map(self._limits, ("GRID", "BLOCK"))
        self.max_shared = self.attribute("MAX_SHARED_MEMORY_PER_BLOCK_OPTIN")

    def _limits(self, of: str) -> tuple[int, int, int]:
        x, y, z = (self.attribute(f"MAX_{of}_DIM_{axis}") for axis in "XYZ")
        return x, y, z

    @cached_property
    def name(self) -> str:
        raw = check(self.cuda.cuDeviceGetName(256, self.handle), "naming the GPU")
        return str(raw.split(b"\0")[0].decode())

    def __str__(self) -> str:
        capability = Target(self.capability).capability
        return f"device {self.ordinal} ({self.name}, compute capability {capability})"

    def attribute(self, name: str) -> int:
        """Return a `CU_DEVICE_ATTRIBUTE_*`, named without that prefix."""
        key = getattr(self.cuda.CUdevice_attribute, f"CU_DEVICE_ATTRIBUTE_{name}")
        result = self.cuda.cuDeviceGetAttribute(key, self.handle)
        return int(check(result, f"asking the GPU for {name}"))

    @cached_property
    def context(self) -> int:
        """The primary context, which torch, CuPy and JAX use too."""
        result = self.cuda.cuDevicePrimaryCtxRetain(self.handle)
        return int(check(result, f"opening {self}"))

    def enter(self) -> bool:
        """Make the primary context current, and return whether `leave` must follow.

        `leave` restores the thread's previous context. That matters because array
        libraries read their current device from the current context.
        """
        if int(self.cuda.cuCtxGetCurrent()[1] or 0) == self.context:
            return False
        check(self.cuda.cuCtxPushCurrent(self.context), "entering the GPU's context")
        return True

    def enter_to_launch(self) -> bool:
        """Like `enter`, but keep a green context of this GPU if one is current.

        A green context has a share of the GPU's multiprocessors. It runs the code that
        the primary context loaded, but has its own default stream.
        """
        current = int(self.cuda.cuCtxGetCurrent()[1] or 0)
        if current == self.context or (current and self._is_in_green_context()):
            return False
        return self.enter()

    def _is_in_green_context(self) -> bool:
        return current_ordinal() == self.ordinal and bool(self.green_context(0))

    def green_context(self, stream: int) -> int:
        """Return the green context of a stream, or 0 if it has none.

        A default stream belongs to whichever context is current.
        """
        if driver.version() < (12, 4):
            return 0
        return int(self.cuda.cuStreamGetGreenCtx(stream)[1] or 0)

    def leave(self) -> None:
        self.cuda.cuCtxPopCurrent()

    @contextmanager
    def current(self) -> Iterator[Any]:
        """Make the primary context current for a block, and yield the driver API."""
        entered = self.enter()
        try:
            yield self.cuda
        finally:
            if entered:
                self.leave()

    @contextmanager
    def current_for_launch(self) -> Iterator[Any]:
        """Like `current`, but keep a green context of this GPU if one is current."""
        entered = self.enter_to_launch()
        try:
            yield self.cuda
        finally:
            if entered:
                self.leave()


def count() -> int:
    """Return how many GPUs the driver lists."""
    return int(check(driver.api().cuDeviceGetCount(), "counting the GPUs"))


@cache
def get(ordinal: int) -> Gpu:
    """Return the GPU of this number, which is always the same object."""
    if not 0 <= ordinal < count():
        raise CudaError(
            f"there is no device {ordinal}: the driver lists {count()}, numbered from "
            "0. Check CUDA_VISIBLE_DEVICES."
        )
    return Gpu(ordinal)


def current_ordinal() -> int:
    """Return the GPU of this thread's context, or 0 if the thread has none."""
    status, handle = driver.api().cuCtxGetDevice()
    return 0 if status else int(handle)


def ordinal_for(arrays: Sequence[Array], config: Config) -> int:
    """Choose a launch's GPU from its arrays, its options, or else the current context.

    This also sets `device` on each array that does not have it yet.
    """
    for array in arrays:
        if array.device is None and array.address and array.memory is DEVICE:
            array.device = ordinal_of_address(array.address)
    for array in arrays:
        if array.device is not None:
            return int(array.device)
    if config.device is not None:
        return int(config.device)
    if config.stream is not None:
        return ordinal_of_stream(config.stream)
    # Any GPU can reach managed memory, but prefer the one that allocated it.
    for array in arrays:
        if array.memory is MANAGED:
            ordinal = ordinal_of_address(array.address)
            if ordinal is not None:
                return ordinal
    return current_ordinal()


def ordinal_of_stream(stream: int) -> int:
    """Return the GPU that a stream belongs to."""
    cuda = driver.api()
    status, context = cuda.cuStreamGetCtx(stream)
    if status:  # It is a default stream, and this thread has no context.
        return 0
    check(cuda.cuCtxPushCurrent(context), "finding the stream's device")
    try:
        return current_ordinal()
    finally:
        cuda.cuCtxPopCurrent()


def ordinal_of_address(address: int) -> int | None:
    """Return the GPU that holds this memory, or None if CUDA does not know it."""
    cuda = driver.api()
    key = cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    status, ordinal = cuda.cuPointerGetAttribute(key, address)
    return None if status else int(ordinal)


def mapped_address(host_address: int) -> int | None:
    """Return the GPU's address for pinned host memory, or None if it is not pinned."""
    ordinal = ordinal_of_address(host_address) if host_address else None
    if ordinal is None:
        return None
    with get(ordinal).current() as cuda:
        key = cuda.CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_POINTER
        status, address = cuda.cuPointerGetAttribute(key, host_address)
    return None if status else int(address)
