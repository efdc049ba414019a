"""A driver for what one real GPU cannot show: several devices, and old drivers.

It keeps the real bindings' types, and records what would have been launched. The C
extension reaches the same methods through function pointers.
"""

import ctypes
import re
import struct
import threading
from types import SimpleNamespace
from typing import NamedTuple

from cuda.bindings import driver as real

from cudagen.runtime import device, driver, ordering, profiling
from cudagen.runtime.code import Entry

Status = real.CUresult
OK = Status.CUDA_SUCCESS
CONTEXT = 0x1000  # of device 0; the others follow

_ATTRIBUTES = {
    "MAX_GRID_DIM_X": 2**31 - 1,
    "MAX_GRID_DIM_Y": 65535,
    "MAX_GRID_DIM_Z": 65535,
    "MAX_BLOCK_DIM_X": 1024,
    "MAX_BLOCK_DIM_Y": 1024,
    "MAX_BLOCK_DIM_Z": 64,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 100_000,
    "MULTIPROCESSOR_COUNT": 10,
}
_real_bindings, _real_load = driver.bindings, Entry.load


class Launched(NamedTuple):
    symbol: str
    device: int
    grid: tuple
    block: tuple
    shared: int
    stream: int
    data: bytes
    image: bytes
    native: bool = False
    attributes: tuple = ()


class FakeDriver:
    def __init__(self, gpus, version):
        self.gpus, self.version = gpus, version
        self.launches, self.loads, self.calls = [], [], []
        self.failures = {}  # a status by the name of the call
        self.capturing, self.memory, self.events = set(), {}, 0
        self.layouts, self._functions, self._pointers = {}, [None], {}
        self._thread = threading.local()

    def __getattr__(self, name):
        if name.startswith("cu"):
            raise NotImplementedError(name)
        return getattr(real, name)

    @property
    def contexts(self):
        return vars(self._thread).setdefault("contexts", [])

    def _status(self, call):
        return self.failures.get(call, OK)

    def cuInit(self, flags):
        return (self._status("cuInit") if self.gpus else Status.CUDA_ERROR_NO_DEVICE,)

    def cuGetErrorString(self, status):
        return OK, b"something went wrong"

    def cuDriverGetVersion(self):
        return OK, self.version[0] * 1000 + self.version[1] * 10

    def cuDeviceGetCount(self):
        return OK, len(self.gpus)

    def cuDeviceGet(self, ordinal):
        return OK, ordinal

    def cuDeviceGetName(self, size, handle):
        return OK, b"Fake GPU\0\0"

    def cuDeviceGetAttribute(self, key, handle):
        major, minor = divmod(self.gpus[handle], 10)
        own = {"COMPUTE_CAPABILITY_MAJOR": major, "COMPUTE_CAPABILITY_MINOR": minor}
        return OK, (own | _ATTRIBUTES)[key.name.removeprefix("CU_DEVICE_ATTRIBUTE_")]

    def cuDevicePrimaryCtxRetain(self, handle):
        self.calls.append(("retain", handle))
        return OK, CONTEXT + handle

    def cuCtxGetCurrent(self):
        return OK, self.contexts[-1] if self.contexts else 0

    def cuCtxPushCurrent(self, context):
        self.contexts.append(int(context))
        return (OK,)

    def cuCtxPopCurrent(self):
        return OK, self.contexts.pop()

    def cuCtxGetDevice(self):
        if not self.contexts:
            return Status.CUDA_ERROR_INVALID_CONTEXT, None
        return OK, self.contexts[-1] - CONTEXT

    def cuCtxSynchronize(self):
        self.calls.append(("synchronize",))
        return (OK,)

    def cuStreamGetCtx(self, stream):
        return OK, CONTEXT + stream // 1000

    def cuPointerGetAttribute(self, key, address):
        ordinal = (address >> 32) - 1  # See `fake_arrays.address_on`.
        return OK if ordinal >= 0 else Status.CUDA_ERROR_INVALID_VALUE, ordinal

    def cuModuleLoadDataEx(self, image, count, options, values):
        self.loads.append((self.contexts[-1] - CONTEXT, image))
        if status := self._status("cuModuleLoadDataEx"):
            values[0][:9] = b"a JIT log"
        return status, len(self.loads) - 1

    def cuModuleGetFunction(self, module, symbol):
        if symbol not in self.loads[module][1]:
            return Status.CUDA_ERROR_NOT_FOUND, None
        self._functions.append((symbol.decode(), *self.loads[module]))
        return OK, len(self._functions) - 1

    def cuFuncGetAttribute(self, key, function):
        if key.name.endswith("SHARED_SIZE_BYTES"):
            return OK, 1000
        symbol, _, image = self._functions[function]
        bound = re.search(rf"\.entry {symbol}\([^{{]*\.maxntid (\d+)".encode(), image)
        return OK, int(bound[1]) if bound else 1024

    def cuFuncSetAttribute(self, function, key, value):
        self.calls.append((key.name.removeprefix("CU_FUNC_ATTRIBUTE_"), value))
        return (OK,)

    def cuOccupancyMaxActiveBlocksPerMultiprocessor(self, function, threads, shared):
        return OK, 2048 // threads

    def cuModuleGetGlobal(self, module, symbol):
        return OK, (module, symbol), 0

    def cuMemcpyHtoD(self, address, data, size):
        self.memory[address] = data
        return (OK,)

    def cuMemcpyDtoH(self, data, address, size):
        data[:] = self.memory.get(address, bytes(size))
        return (OK,)

    def cuLaunchKernel(self, function, *rest, **recorded):
        *shape, shared, stream, params, _ = rest
        symbol, ordinal, image = self._functions[function]
        if self.contexts[-1:] != [CONTEXT + ordinal]:
            return (Status.CUDA_ERROR_INVALID_HANDLE,)
        if status := self._status("cuLaunchKernel"):
            return (status,)
        data = bytearray()
        for index, (_, ctype, offset) in enumerate(self.layouts[function]):
            address = ctypes.c_void_p.from_address(params + 8 * index).value
            data += bytes(offset - len(data)) + ctypes.string_at(address, ctype.size)
        grid, block = tuple(shape[:3]), tuple(shape[3:])
        launched = symbol, ordinal, grid, block, shared, stream or 0, bytes(data), image
        self.launches.append(Launched(*launched, **recorded))
        self.calls.append(("launch", stream))
        return (OK,)

    def cuLaunchKernelEx(self, config, function, params, extra):
        shape = [
            getattr(config, f"{d}Dim{a}") for d in ("grid", "block") for a in "XYZ"
        ]
        names = tuple(each.id.name.split("ATTRIBUTE_")[1] for each in config.attrs)
        place = config.sharedMemBytes, int(config.hStream)
        return self.cuLaunchKernel(
            function, *shape, *place, params, extra, attributes=names
        )

    def cuGetProcAddress(self, name, version, flags):
        pointer, out = ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p)

        def write(result, to):
            to[0] = result[1]
            return result[0]

        def launch_configured(config, function, params, extra):
            shape = struct.unpack("<7I4xQ", ctypes.string_at(config, 40))
            return self.cuLaunchKernel(function, *shape, params, extra)[0]

        parameters, body = {
            b"cuLaunchKernelEx": ([pointer] * 4, launch_configured),
            b"cuLaunchKernel": (
                [pointer, *[ctypes.c_uint] * 7, pointer, pointer, pointer],
                lambda *args: self.cuLaunchKernel(*args, native=True)[0],
            ),
            b"cuCtxGetCurrent": ([out], lambda to: write(self.cuCtxGetCurrent(), to)),
            b"cuCtxPushCurrent": ([pointer], lambda c: self.cuCtxPushCurrent(c)[0]),
            b"cuCtxPopCurrent": ([out], lambda to: write(self.cuCtxPopCurrent(), to)),
        }[name]
        self._pointers.setdefault(
            name, ctypes.CFUNCTYPE(ctypes.c_int, *parameters)(body)
        )
        return OK, ctypes.cast(self._pointers[name], pointer).value, 0

    def cuStreamIsCapturing(self, stream):
        return OK, stream in self.capturing

    def cuThreadExchangeStreamCaptureMode(self, mode):
        return OK, mode

    def cuEventCreate(self, flags):
        self.events += 1
        return OK, SimpleNamespace()

    def cuEventDestroy(self, event):
        self.events -= 1
        return (OK,)

    def cuEventRecord(self, event, stream):
        event.stream, event.launches = stream, len(self.launches)
        return (OK,)

    def cuStreamWaitEvent(self, stream, event, flags):
        self.calls.append(("wait", stream, event.stream))
        return (OK,)

    def cuEventQuery(self, event):
        return (self._status("cuEventQuery"),)

    def cuEventSynchronize(self, event):
        return self.cuCtxSynchronize()

    def cuEventElapsedTime(self, start, stop):
        """A millisecond for each block of the grid."""
        return OK, sum(k.grid[0] for k in self.launches[start.launches : stop.launches])


def _forget():
    for cached in driver.api, device.get:
        cached.cache_clear()
    ordering._leases.clear()
    profiling._stopwatch = profiling._Stopwatch()


def install(gpus, version=(13, 0)):
    fake = FakeDriver(gpus, version)

    def load(entry, ordinal):
        # A real driver reads the parameters' sizes from the code.
        function = _real_load(entry, ordinal)
        fake.layouts[function.handle] = entry.signature.fields
        return function

    driver.bindings, Entry.load = lambda: fake, load
    _forget()
    return fake


def uninstall():
    driver.bindings, Entry.load = _real_bindings, _real_load
    _forget()
