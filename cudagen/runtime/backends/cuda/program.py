"""A build's code on one GPU: loading it, finding its kernels, and its variables."""

from collections.abc import Callable, Collection, Sequence
from typing import Any

from ...arrays.array import Array
from ...errors import CudaError
from ...schema.description import KernelInfo, VariableInfo
from ...schema.images import Image, cure, loadable
from ...schema.targets import Target, show_version
from ...types.signature import Signature
from ..protocol import Program
from . import driver
from .device import Gpu
from .driver import check
from .kernel import CudaKernel

_LOG_BYTES = 4096


def _load_image(cuda: Any, image: Image) -> tuple[Any, Any, str]:
    """Return the driver's status, the loaded module, and the JIT's error log."""
    code = image.data() + b"\0"
    status, handle = cuda.cuModuleLoadData(code)
    if not status:
        return status, handle, ""
    # Asking for the log slows a load, so it is asked for only after a failure.
    options = [
        cuda.CUjit_option.CU_JIT_ERROR_LOG_BUFFER,
        cuda.CUjit_option.CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
    ]
    log = bytearray(_LOG_BYTES)
    status, handle = cuda.cuModuleLoadDataEx(code, 2, options, [log, len(log)])
    return status, handle, log.rstrip(b"\0").decode(errors="replace")


class CudaProgram(Program):
    """The best of a build's images for one GPU, loaded into its primary context."""

    # Called when a graph captures a kernel, so that the program is not unloaded.
    when_captured: Callable[[], object] | None = None

    def __init__(self, images: Sequence[Image], device: Gpu, display_name: str) -> None:
        self._images, self.device = images, device
        gpu, version = device.capability, driver.version()
        candidates = loadable(images, gpu, version)
        if not candidates:
            way_out = cure(images, gpu, version)
            raise self._cannot_run(display_name, "none of its code fits", way_out)
        with device.current() as cuda:
            for self.image in candidates:
                status, self.handle, log = _load_image(cuda, self.image)
                # A Tegra GPU refuses a desktop cubin, but may still take the PTX.
                if not status or status.name != "CUDA_ERROR_NO_BINARY_FOR_GPU":
                    break
        if status:
            raise driver.failure(status, f"loading {display_name} on {device}", log)

    def holds(self, targets: Collection[str]) -> bool:
        return not targets or str(self.image.target) in targets

    def kernel(self, info: KernelInfo, signature: Signature) -> CudaKernel:
        handle = self._handle_for(info.usage, signature.display_name)
        return CudaKernel(
            info, signature, self.device, handle, self.image.target, self.when_captured
        )

    def read(self, variable: VariableInfo, size: int, display_name: str) -> bytes:
        data, doing = bytearray(size), f"reading {display_name}"
        address = self._address_once_idle(variable, display_name, doing)
        with self.device.current() as cuda:
            check(cuda.cuMemcpyDtoH(data, address, size), doing)
        return bytes(data)

    def write(
        self,
        variable: VariableInfo,
        data: bytes,
        display_name: str,
        arrays: Sequence[Array] = (),
    ) -> None:
        doing = f"writing {display_name}"
        address = self._address_once_idle(variable, display_name, doing)
        with self.device.current() as cuda:
            check(cuda.cuMemcpyHtoD(address, data, len(data)), doing)
            check(cuda.cuCtxSynchronize(), doing)

    def _address_once_idle(
        self, variable: VariableInfo, display_name: str, doing: str
    ) -> Any:
        """Wait for every stream, and return a variable's address.

        A plain copy would not be ordered with the work on non-blocking streams.
        """
        module = self._handle_for(variable.targets, display_name)
        with self.device.current() as cuda:
            check(cuda.cuCtxSynchronize(), doing)
            result = cuda.cuModuleGetGlobal(module, variable.symbol.encode())
        return check(result, doing)[0]

    def _handle_for(self, targets: Collection[str], display_name: str) -> Any:
        """Return the driver's module, or raise if it has no code for these targets."""
        if self.holds(targets):
            return self.handle
        built_for = ", ".join(Target.parse(each).capability for each in targets)
        gpu = self.device.capability
        raise self._cannot_run(
            display_name,
            f"it was built only for {built_for}, and this GPU runs {self.image}",
            f"use such a GPU or, if the source defines it for this one, regenerate "
            f"with {gpu} among the targets (--arch {gpu}) and a toolkit that the "
            "driver supports",
        )

    def _cannot_run(self, display_name: str, why: str, way_out: str) -> CudaError:
        return CudaError(
            f"{display_name} cannot run on {self.device} with a driver for CUDA "
            f"{show_version(driver.version())}: {why}. The module holds "
            f"{', '.join(map(str, self._images))}. To fix this, {way_out}."
        )
