"""A kernel on the emulated GPU: the limits of its launches, and running one."""

import struct
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from math import prod
from typing import NamedTuple, NoReturn

from ... import emulation
from ...arrays.array import READ_ONLY, Array
from ...config import Config
from ...errors import CudaError
from ...schema.description import KernelInfo
from ...types.pointer import Pointer
from ...types.signature import Arguments, Signature, arrays_in
from ..limits import FIRST_WITH_CLUSTERS, Hardware, Limits
from ..protocol import LoadedKernel, Timer
from .arrays import ALIGNMENT, memory_of, phantom_of
from .engine import KernelFault, emulator
from .faults import Code, kernel_fault

_BLOCKS_PER_MULTIPROCESSOR = 2
_LARGEST_CLUSTER = 8  # in blocks; every GPU that has clusters allows this many
_SECONDS_BEFORE_PROGRESS = 3.0


class Pointed(NamedTuple):
    """An array that a launch passes, and where its pointer is among the parameters."""

    offset: int
    argument: "emulator.Argument"
    shift: int = 0  # the bytes from the array's start to where the pointer points


class EmulatedLaunch(NamedTuple):
    """A launch that has passed every check."""

    kernel: "EmulatedKernel"
    shape: "emulator.Launch"
    arguments: Arguments
    pointed: Sequence[Pointed]
    finds_races: bool

    def start(self, timer: Timer | None) -> None:
        name = self.arguments.signature.display_name
        timing = timer(name, None, 0) if timer else nullcontext()
        with timing, _Progress(name, prod(self.shape.grid)) as progress:
            try:
                self.run(emulator.Options(self.finds_races, report=progress.show))
            except emulator.Fault as fault:
                raise self.explained(fault) from None

    def run(
        self, options: "emulator.Options"
    ) -> tuple["emulator.Trace", list["emulator.Buffer"]]:
        """Run it to its end, or raise the emulator's own `Fault`."""
        kernel, data = self.kernel, bytearray(self.arguments.packed())
        buffers, pointers = emulator.lay_out([each.argument for each in self.pointed])
        for each, pointer in zip(self.pointed, pointers, strict=True):
            struct.pack_into("<Q", data, each.offset, pointer + each.shift)
        try:
            with kernel.lock:
                trace = kernel.translated.run(self.shape, bytes(data), buffers, options)
        except emulator.UnsupportedError as error:
            # The unsupported code was reached through a function pointer.
            kernel.refuse(error)
        return trace, buffers

    def explained(self, fault: "emulator.Fault") -> KernelFault:
        """Return the error for a fault, with its lines in the source."""
        return kernel_fault(fault, self.arguments, self.kernel.code, self.kernel.module)


class EmulatedKernel(LoadedKernel):
    """One kernel of a PTX text."""

    def __init__(
        self,
        info: KernelInfo,
        signature: Signature,
        gpu: Hardware,
        module: "emulator.Module",
        code: Code,
        lock: AbstractContextManager[object],
    ) -> None:
        """Make a kernel. `lock` is held while it is translated, and while it runs."""
        self._info, self._display_name, self._gpu = info, signature.display_name, gpu
        self.module, self.code, self.lock = module, code, lock

    @cached_property
    def translated(self) -> "emulator.Kernel":
        """The translated kernel. An unknown instruction raises NotImplementedError."""
        try:
            with self.lock:
                return self.module.kernel(self._info.symbol)
        except emulator.UnsupportedError as error:
            self.refuse(error)
        except emulator.PtxError as error:
            raise ValueError(f"{self._display_name}: {error}") from None

    def refuse(self, error: Exception) -> NoReturn:
        raise NotImplementedError(f"{self._display_name}: {error}") from None

    @property
    def handle(self) -> NoReturn:
        raise CudaError(f"{self._display_name} has no handle while it is emulated")

    @cached_property
    def _limits(self) -> Limits:
        needs, static = self._info.needs, self.translated.static_shared
        return Limits(needs, self._gpu, needs.max_threads or 1024, static)

    def prepare(self, config: Config, arguments: Arguments) -> EmulatedLaunch:
        needs = self._info.needs
        config = config.covering(needs) if config.items else config
        self._limits.admit(self._display_name, config._replace(device=None))
        (x, y, z), cluster = config.grid, config.cluster or needs.cluster
        if needs.grid_of_clusters and cluster:
            x, y, z = x * cluster[0], y * cluster[1], z * cluster[2]
        is_cooperative = (
            needs.grid_sync if config.cooperative is None else config.cooperative
        )
        shape = emulator.Launch(
            (x, y, z), config.block, config.shared or 0, cluster, is_cooperative
        )
        most = emulator.MOST_RESIDENT_LANES // shape.block_lanes
        if is_cooperative and x * y * z > most:
            raise ValueError(
                f"{self._display_name}: a cooperative launch can have {most} such"
                f" blocks on {self._gpu} but got {x * y * z}; size the grid with"
                " max_active_blocks()"
            )
        pointed = list(_pointed_by(arguments)) if arguments.arrays else []
        options = emulation.current()
        finds_races = not (options and "race" in options.allow)
        return EmulatedLaunch(self, shape, arguments, pointed, finds_races)

    def limit(self, name: str, config: Config, arrays: Sequence[Array]) -> int:
        if name == "SMS":
            return emulator.MULTIPROCESSORS
        if name == "MAX_CLUSTER_BLOCKS":
            return (
                _LARGEST_CLUSTER if self._gpu.capability >= FIRST_WITH_CLUSTERS else 1
            )
        needs = self._info.needs
        cluster = config.cluster or needs.cluster or (1, 1, 1)
        one_cluster = config._replace(
            grid=cluster, shared=config.shared or 0, device=None
        )
        self._limits.admit(self._display_name, one_cluster)
        clusters = max(
            emulator.MULTIPROCESSORS * _BLOCKS_PER_MULTIPROCESSOR // prod(cluster), 1
        )
        return clusters if needs.grid_of_clusters else clusters * prod(cluster)


def _pointed_by(arguments: Arguments) -> Iterator[Pointed]:
    """Yield a launch's arrays, each with its name and whether it may be written."""
    data, unclaimed = arguments.packed(), list(arguments.arrays)
    for name, offset, is_const in _pointers_in(arguments):
        (address,) = struct.unpack_from("<Q", data, offset)
        array = next((each for each in unclaimed if each.address == address), None)
        if array and address:  # An empty tensor's pointer is null.
            unclaimed.remove(array)
            array = array.whole or array
            is_locked = (array.footprint or array).locked == READ_ONLY
            is_writable = not (
                is_const or is_locked or offset in arguments.const_offsets
            )
            is_new = array.is_new and array.fill is None
            memory = phantom_of(array) if array.is_abstract else memory_of(array)
            argument = emulator.Argument(
                name,
                memory,
                is_writable,
                array.address % ALIGNMENT,
                is_new,
                array.is_abstract,
            )
            yield Pointed(offset, argument, address - array.address)


def _pointers_in(arguments: Arguments) -> Iterator[tuple[str, int, bool]]:
    """Yield the name, offset and constness of each pointer to an array."""
    for field, value in zip(arguments.signature.fields, arguments.given, strict=True):
        if type(value) is Array:  # A contract's call has read it already.
            is_const = isinstance(field.ctype, Pointer) and field.ctype.is_only_read
            yield field.name, field.offset, is_const
        else:
            for held in arrays_in(field, value):
                yield held.name, held.offset, held.is_const


class _Progress:
    """Shows in a terminal how far a long launch has come."""

    def __init__(self, display_name: str, blocks: int) -> None:
        self._display_name, self._blocks, self._shown = display_name, blocks, ""
        self._due = time.monotonic() + _SECONDS_BEFORE_PROGRESS

    def __enter__(self) -> "_Progress":
        return self

    def show(self, blocks: int, steps: int) -> None:
        if time.monotonic() >= self._due and sys.stderr and sys.stderr.isatty():
            self._due = time.monotonic() + 0.2
            done = f"{blocks:,} of {self._blocks:,} blocks, {steps:,} steps"
            self._shown = f"emulating {self._display_name}: {done}"
            print(f"\r{self._shown}", end="", file=sys.stderr, flush=True)

    def __exit__(self, *_: object) -> None:
        if self._shown:
            print(f"\r{' ' * len(self._shown)}\r", end="", file=sys.stderr, flush=True)
