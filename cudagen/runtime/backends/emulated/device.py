"""The emulated GPU: its limits, and a build's PTX and variables on it."""

import threading
from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import count
from typing import Any

from ...arrays.array import READ_ONLY, Array
from ...errors import CudaError
from ...schema.description import KernelInfo, VariableInfo
from ...schema.images import Image
from ...schema.targets import Target
from ...types.signature import Signature
from ..limits import ANY_GPU
from ..protocol import Device, Program
from .arrays import ALIGNMENT, CPU, memory_of
from .engine import emulator
from .kernel import EmulatedKernel

# The most KiB of shared memory in a block, by compute capability. Any other GPU has 99.
_SHARED_KIB = {70: 96, 72: 96, 75: 64, 80: 163, 87: 163, 90: 227, 100: 227, 103: 227}
_FIRST_WITH_MORE_SHARED = 70  # Earlier GPUs have 48 KiB.


class EmulatedGpu:
    """The limits of a GPU of one compute capability."""

    ordinal, max_grid, max_block = 0, ANY_GPU.max_grid, ANY_GPU.max_block

    def __init__(self, capability: int) -> None:
        self.capability, is_old = capability, capability < _FIRST_WITH_MORE_SHARED
        self.max_shared = 1024 * (48 if is_old else _SHARED_KIB.get(capability, 99))

    def __str__(self) -> str:
        capability = Target(self.capability).capability
        return f"the emulated GPU (compute capability {capability})"


class EmulatedDevice(Device):
    """An emulated GPU. With no `arch`, each kernel runs on its own lowest target."""

    id, max_grid = CPU, ANY_GPU.max_grid

    def __init__(self, arch: Target | None) -> None:
        self._arch = arch
        self.max_shared = EmulatedGpu(arch.number if arch else 90).max_shared

    @property
    def name(self) -> str:
        return "the emulator"

    def load(self, images: Sequence[Image], display_name: str) -> "EmulatedProgram":
        texts = sorted((each for each in images if each.kind == "ptx"), key=_rank)
        if not texts:
            raise NotImplementedError(
                f"{display_name} cannot be emulated, as its module has only machine "
                "code. Register its PTX instead"
            )
        if self._arch:
            fitting = [each for each in texts if each.runs_on(self._arch.number)]
            if not fitting:
                targets = ", ".join(str(each.target) for each in texts)
                raise CudaError(
                    f"{display_name} cannot be emulated with arch={self._arch}: its"
                    f" module has PTX only for {targets}. Pass one of those, or no arch"
                )
            texts = fitting[-1:]
        return EmulatedProgram(images, texts, self._arch)

    def tensor_map_encoder(self, dtype: str) -> Callable[[int, Any], bytes]:
        raise NotImplementedError("a tensor map cannot be emulated")


device_for = cache(EmulatedDevice)


def _pointer(address: int) -> bytes:
    return address.to_bytes(8, "little")


def _rank(image: Image) -> tuple[int, int]:
    return image.target.rank() if image.target else (0, 0)


class EmulatedProgram(Program):
    """A build's PTX texts, lowest target first. Each is parsed at its first use."""

    def __init__(
        self, images: Sequence[Image], texts: Sequence[Image], arch: Target | None
    ) -> None:
        """Make a program. `images` identify the module, to find a fault's source."""
        self._images, self._texts, self._arch = images, texts, arch
        self._modules: dict[Image, emulator.Module] = {}
        self._variables: emulator.Variables = {}  # shared by the PTX of every target
        # The buffers that each variable points to.
        self._held: dict[str, list[emulator.Buffer]] = {}
        self._regions = count(emulator.FIRST_HELD)
        self._lock = threading.RLock()  # Launches run one at a time, as on one stream.

    def holds(self, targets: Collection[str]) -> bool:
        return not targets or str(self._texts[0].target) in targets

    def kernel(self, info: KernelInfo, signature: Signature) -> EmulatedKernel:
        text = self._text_for(info.usage, signature.display_name)
        assert text.target
        gpu = EmulatedGpu((self._arch or text.target).number)
        return EmulatedKernel(
            info, signature, gpu, self._module(text), (self._images, text), self._lock
        )

    def read(self, variable: VariableInfo, size: int, display_name: str) -> bytes:
        with self._lock:
            return self._buffer_of(variable, display_name).data[:size].tobytes()

    def write(
        self,
        variable: VariableInfo,
        data: bytes,
        display_name: str,
        arrays: Sequence[Array] = (),
    ) -> None:
        pointed = [each for each in arrays if each.address]
        arguments = [
            emulator.Argument(
                variable.name,
                memory_of(each),
                each.locked != READ_ONLY,
                each.address % ALIGNMENT,
            )
            for each in pointed
        ]
        with self._lock:
            buffers, pointers = emulator.lay_out(arguments, self._regions)
            for array, pointer in zip(pointed, pointers, strict=True):
                data = data.replace(_pointer(array.address), _pointer(pointer))
            self._buffer_of(variable, display_name).data.data[: len(data)] = data
            self._held[variable.symbol] = buffers
            for module in self._modules.values():
                module.hold(buffer for each in self._held.values() for buffer in each)

    def _buffer_of(
        self, variable: VariableInfo, display_name: str
    ) -> "emulator.Buffer":
        text = self._text_for(variable.targets, display_name)
        return self._module(text).variable(variable.symbol)

    def _text_for(self, targets: Collection[str], display_name: str) -> Image:
        for text in self._texts:
            if not targets or str(text.target) in targets:
                return text
        texts = (each for each in self._images if each.kind == "ptx")
        if having := [
            str(each.target) for each in texts if str(each.target) in targets
        ]:
            raise CudaError(
                f"{display_name} cannot be emulated with arch={self._arch}: only the"
                f" PTX for {' and '.join(having)} has it. Pass such an arch, or no arch"
            )
        raise NotImplementedError(
            f"{display_name} cannot be emulated: it was built only for"
            f" {', '.join(targets)}, and a module holds PTX only for its lowest and"
            " highest target. Regenerate with such a target alone"
        )

    def _module(self, text: Image) -> "emulator.Module":
        with self._lock:
            if text not in self._modules:
                module = emulator.Module(text.data().decode(), self._variables)
                module.hold(buffer for each in self._held.values() for buffer in each)
                self._modules[text] = module
            return self._modules[text]
