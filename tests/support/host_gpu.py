"""A fake driver whose memory is the host's, and whose kernels run in the emulator.

It serves tests of the paths that only a GPU's launch takes, where results matter too.
A driver sees no arrays, so a kernel can reach any address, unchecked, as on a GPU.

A process installs it at its start if `SITE` is its sitecustomize. A launch takes a
millisecond for each block.
"""

import ctypes
import mmap
import threading

from cudagen import emulator
from cudagen.emulator.buffers import REGION_BITS
from support import fake_driver
from support.fake_driver import OK, Status

SITE = "from support import host_gpu; host_gpu.install()"

_ADDRESS_BITS = 48


def _window_onto(region):
    """Return a buffer through which a kernel sees host memory at its own addresses."""
    start, end = max(region << REGION_BITS, mmap.PAGESIZE), region + 1 << REGION_BITS
    memory = emulator.view_of(start, [end - start], None, 1, None)
    window = emulator.Buffer.of_bytes(region, "memory", memory, is_writable=True)
    window.address = start
    return window


_HOST_MEMORY = [_window_onto(each) for each in range(1 << _ADDRESS_BITS - REGION_BITS)]


class HostGpu(fake_driver.FakeDriver):
    """Runs each launch at once. The next wait reports a fault, or hangs for a hang."""

    def __init__(self, gpus, version):
        super().__init__(gpus, version)
        self.fault = None
        self._modules, self._module_of = {}, {}  # by a module's or function's handle
        self._running = threading.Lock()

    def cuModuleLoadData(self, image):
        """Refuse machine code, so that the runtime falls back on the PTX."""
        if image.startswith(b"\x7fELF"):
            return Status.CUDA_ERROR_NO_BINARY_FOR_GPU, None
        status, module = super().cuModuleLoadData(image)
        self._modules[module] = emulator.Module(image.rstrip(b"\0").decode())
        return status, module

    def cuModuleGetFunction(self, module, symbol):
        status, function = super().cuModuleGetFunction(module, symbol)
        self._module_of[function] = self._modules[module]
        return status, function

    def cuModuleGetGlobal(self, module, symbol):
        variable = self._modules[module].variable(symbol.decode())
        return OK, variable.data.ctypes.data, variable.size

    def execute(self, function, launched):
        shape = emulator.Launch(launched.grid, launched.block, launched.shared)
        options = emulator.Options(finds_races=False)
        with self._running:
            kernel = self._module_of[function].kernel(launched.symbol)
            try:
                kernel.run(shape, launched.data, _HOST_MEMORY, options)
            except emulator.Fault as fault:
                self.fault = fault

    def cuCtxSynchronize(self):
        if self.fault and self.fault.kind == "hang":
            threading.Event().wait()
        return (Status.CUDA_ERROR_LAUNCH_FAILED if self.fault else OK,)

    def cuMemAlloc(self, size):
        allocate = ctypes.CDLL(None).malloc
        allocate.restype = ctypes.c_void_p
        return OK, allocate(ctypes.c_size_t(size))

    def cuMemsetD8(self, address, byte, size):
        if size < 1 << 26:  # The rest only flushes a cache.
            ctypes.memset(address, byte, size)
        return (OK,)

    def cuMemsetD2D8Async(self, address, pitch, byte, width, height, stream):
        for row in range(height):
            ctypes.memset(address + row * pitch, byte, width)
        return (OK,)

    def cuMemcpyDtoD(self, to, source, size):
        ctypes.memmove(to, source, size)
        return (OK,)

    def cuMemcpyHtoD(self, address, data, size):
        return self.cuMemcpyDtoD(address, bytes(data), size)

    def cuMemcpyDtoH(self, data, address, size):
        data[:] = ctypes.string_at(address, size)
        return (OK,)


def install():
    """Put a driver with one such GPU in the place of the real one."""
    return fake_driver.install([80], kind=HostGpu)
