"""A fake CUDA driver, which records launches instead of running them.

It lets tests run with no GPU, and shows what one real GPU cannot: several devices, and
old drivers. It keeps the types of the real bindings. Plans reach the same
methods through the function pointers that `cuGetProcAddress` gives out.
"""

import ctypes
import itertools
import re
import struct
import threading
from types import SimpleNamespace
from typing import NamedTuple

from cuda import bindings
from cuda.bindings import driver as real

from cudagen.runtime.backends.cuda import device, driver
from support.parameters import parameters_of
from support.waiting import wait_for

Status = real.CUresult
OK = Status.CUDA_SUCCESS
CONTEXT = 0x1000  # the primary context of device 0; device n has CONTEXT + n
GREEN = 0x100  # Adding this to a primary context gives a green context.
GREEN_STREAM = 777  # a stream of a green context
GREEN_MULTIPROCESSORS = 3  # that context's share of the GPU
MAPPED = 1 << 56  # A GPU sees pinned memory at its host address plus this.

_ATTRIBUTES = {
    "MAX_GRID_DIM_X": 2**31 - 1,
    "MAX_GRID_DIM_Y": 65535,
    "MAX_GRID_DIM_Z": 65535,
    "MAX_BLOCK_DIM_X": 1024,
    "MAX_BLOCK_DIM_Y": 1024,
    "MAX_BLOCK_DIM_Z": 64,
    "MAX_SHARED_MEMORY_PER_BLOCK_OPTIN": 100_000,
    "MULTIPROCESSOR_COUNT": 10,
    "L2_CACHE_SIZE": 1 << 20,
}
_ERROR_NAMES = {int(each): each.name.encode() for each in Status}
_installed = []
_functions_lock = threading.Lock()


class Launched(NamedTuple):
    """The record of one launch."""

    symbol: str
    device: int
    grid: tuple
    block: tuple
    shared: int
    stream: int
    data: bytes  # the packed arguments
    image: bytes  # the PTX or cubin that the kernel came from
    native: bool = False  # A plan or XLA started it, through the driver's C interface.
    attributes: tuple = ()  # the names of its launch attributes
    values: tuple = ()  # the first three words of each attribute's value


def _attributes(first, count):
    each = [ctypes.string_at(first + 72 * i, 20) for i in range(count)]
    ids = [real.CUlaunchAttributeID(*struct.unpack_from("<i", data)) for data in each]
    return {
        "attributes": tuple(key.name.split("ATTRIBUTE_")[1] for key in ids),
        "values": tuple(struct.unpack("<8x3i", data) for data in each),
    }


class FakeDriver:
    """Stands in for `cuda.bindings.driver`. `gpus` lists targets, such as 80."""

    name = b"Fake GPU"

    def __init__(self, gpus, version):
        self.gpus, self.version = gpus, version
        self.launches, self.loads, self.calls = [], [], []
        self.failures = {}  # the status that a call must return, by its name
        self.capturing, self.memory, self.pinned = set(), {}, set()
        self._events, self._serial = {}, itertools.count(1)
        self.awaited = set()  # the events that a thread will sleep on
        self.idle = threading.Event()  # While it is clear, no kernel finishes.
        self.idle.set()
        self._layouts, self._functions, self._pointers = [None], [None], {}
        self._thread = threading.local()

    def __getattr__(self, name):
        if re.match("cu[A-Z]", name):
            raise NotImplementedError(name)
        return getattr(real, name)

    @property
    def contexts(self):
        return vars(self._thread).setdefault("contexts", [])

    @property
    def events(self):
        return len(self._events)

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
        return OK, self.name + b"\0\0"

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
        return OK, (self.contexts[-1] - CONTEXT) % GREEN

    def cuCtxSynchronize(self):
        self.calls.append(("synchronize",))
        return (OK,)

    def cuStreamGetCtx(self, stream):
        return OK, CONTEXT + stream // 1000

    def cuStreamGetGreenCtx(self, stream):
        assert self.version >= (12, 4)
        return OK, GREEN if stream == GREEN_STREAM else self.contexts[-1] & GREEN

    def cuGreenCtxGetDevResource(self, green, kind):
        return OK, SimpleNamespace(sm=SimpleNamespace(smCount=GREEN_MULTIPROCESSORS))

    def _multiprocessors(self, stream):
        is_green = self.version >= (12, 4) and self.cuStreamGetGreenCtx(stream)[1]
        return (
            GREEN_MULTIPROCESSORS if is_green else _ATTRIBUTES["MULTIPROCESSOR_COUNT"]
        )

    def cuPointerGetAttribute(self, key, address):
        if address in self.pinned:
            return OK, address + MAPPED if key.name.endswith("POINTER") else 0
        ordinal = (address >> 32) - 1  # See `fake_arrays.address_on`.
        known = 0 <= ordinal < len(self.gpus)
        return OK if known else Status.CUDA_ERROR_INVALID_VALUE, ordinal

    def cuModuleLoadData(self, image):
        self.loads.append((self.contexts[-1] - CONTEXT, image))
        return self._status("cuModuleLoadData"), len(self.loads) - 1

    def cuModuleLoadDataEx(self, image, count, options, values):
        values[0][:9] = b"a JIT log"
        return self.cuModuleLoadData(image)

    def cuModuleUnload(self, module):
        self.calls.append(("unload", module))
        return (OK,)

    def cuModuleGetFunction(self, module, symbol):
        if symbol not in self.loads[module][1]:
            return Status.CUDA_ERROR_NOT_FOUND, None
        with _functions_lock:
            self._functions.append((symbol.decode(), *self.loads[module]))
            self._layouts.append(parameters_of(self.loads[module][1], symbol.decode()))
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

    def cuOccupancyMaxPotentialClusterSize(self, function, config):
        """Each block of a cluster needs a multiprocessor of its own."""
        return OK, self._multiprocessors(int(config.hStream))

    def cuOccupancyMaxActiveClusters(self, function, config):
        size = config.gridDimX * config.gridDimY * config.gridDimZ
        groups = self._multiprocessors(int(config.hStream)) // size
        return OK, groups * (2048 // config.blockDimX)

    def cuModuleGetGlobal(self, module, symbol):
        return OK, (module, symbol), 0

    def cuMemAlloc(self, size):
        self.calls.append(("allocate", size))
        return OK, (self.cuCtxGetDevice()[1] + 1 << 32) + 0x20000

    def cuMemFree(self, address):
        self.calls.append(("free", address))
        return (OK,)

    def cuMemsetD2D8Async(self, address, pitch, byte, width, height, stream):
        self.calls.append(("set", address, pitch, byte, height))
        return (OK,)

    def cuMemcpyAsync(self, to, source, size, stream):
        self.calls.append(("copy", to, source, size, stream))
        return (OK,)

    def cuMemcpyHtoD(self, address, data, size):
        self.memory[address] = data
        return (OK,)

    def cuMemcpyDtoH(self, data, address, size):
        data[:] = self.memory.get(address, bytes(size))
        return (OK,)

    def cuLaunchKernel(self, function, *rest, **recorded):
        *shape, shared, stream, params, _ = rest
        symbol, ordinal, image = self._functions[function]
        if self.cuCtxGetDevice()[1] != ordinal:
            return (Status.CUDA_ERROR_INVALID_HANDLE,)
        if status := self._status("cuLaunchKernel"):
            return (status,)
        data = bytearray()
        for index, (offset, size) in enumerate(self._layouts[function]):
            address = ctypes.c_void_p.from_address(params + 8 * index).value
            data += bytes(offset - len(data)) + ctypes.string_at(address, size)
        grid, block = tuple(shape[:3]), tuple(shape[3:])
        fields = symbol, ordinal, grid, block, shared, stream or 0, bytes(data), image
        launched = Launched(*fields, **recorded)
        self.launches.append(launched)
        self.calls.append(("launch", stream))
        self.launch_context = self.contexts[-1]
        self.execute(function, launched)
        return (OK,)

    def execute(self, function, launched):
        """Do nothing. `host_gpu.HostGpu` runs the kernel here."""

    def cuLaunchKernelEx(self, config, function, params, extra):
        shape = [
            getattr(config, f"{d}Dim{a}") for d in ("grid", "block") for a in "XYZ"
        ]
        first, count = struct.unpack("<QI", ctypes.string_at(config.getPtr() + 40, 12))
        place = config.sharedMemBytes, int(config.hStream)
        return self.cuLaunchKernel(
            function, *shape, *place, params, extra, **_attributes(first, count)
        )

    def cuGetProcAddress(self, name, version, flags):
        pointer, out = ctypes.c_void_p, ctypes.POINTER(ctypes.c_void_p)

        def write(result, to):
            to[0] = result[1]
            return result[0]

        def launch_configured(config, function, params, extra):
            *shape, first, count = struct.unpack(
                "<7I4xQQI", ctypes.string_at(config, 52)
            )
            recorded = {"native": True, **_attributes(first, count)}
            return self.cuLaunchKernel(function, *shape, params, extra, **recorded)[0]

        def name_error(status, to):
            to[0] = _ERROR_NAMES[status]
            return OK

        def elapsed(to, start, stop):
            """Report a millisecond for each block that ran between the events."""
            between = self.launches[self._events[start][1] : self._events[stop][1]]
            return write((OK, sum(launched.grid[0] for launched in between)), to)

        parameters, body = {
            b"cuEventElapsedTime": (
                [ctypes.POINTER(ctypes.c_float), pointer, pointer],
                elapsed,
            ),
            b"cuEventSynchronize": ([pointer], lambda event: not self.idle.wait()),
            b"cuLaunchKernelEx": ([pointer] * 4, launch_configured),
            b"cuLaunchKernel": (
                [pointer, *[ctypes.c_uint] * 7, pointer, pointer, pointer],
                lambda *args: self.cuLaunchKernel(*args, native=True)[0],
            ),
            b"cuGetErrorName": (
                [ctypes.c_int, ctypes.POINTER(ctypes.c_char_p)],
                name_error,
            ),
            b"cuStreamGetCtx": (
                [ctypes.c_size_t, out],
                lambda stream, to: write(self.cuStreamGetCtx(stream), to),
            ),
            b"cuStreamIsCapturing": (
                [ctypes.c_size_t, ctypes.POINTER(ctypes.c_int)],
                lambda stream, to: write(self.cuStreamIsCapturing(stream), to),
            ),
            b"cuCtxSynchronize": ([], lambda: self.cuCtxSynchronize()[0]),
            b"cuCtxGetCurrent": ([out], lambda to: write(self.cuCtxGetCurrent(), to)),
            b"cuCtxGetDevice": (
                [ctypes.POINTER(ctypes.c_int)],
                lambda to: write(self.cuCtxGetDevice(), to),
            ),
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
        event = next(self._serial)
        self._events[event] = None
        if flags & int(real.CUevent_flags.CU_EVENT_BLOCKING_SYNC):
            self.awaited.add(event)
        return OK, event

    def cuEventDestroy(self, event):
        del self._events[event]
        self.awaited.discard(event)
        return (OK,)

    def cuEventRecord(self, event, stream):
        self._events[event] = stream, len(self.launches)
        return (OK,)

    def cuStreamWaitEvent(self, stream, event, flags):
        self.calls.append(("wait", stream, self._events[event][0]))
        return (OK,)

    def cuEventQuery(self, event):
        return (self._status("cuEventQuery"),)

    def cuEventSynchronize(self, event):
        return self.cuCtxSynchronize()


class Hopper(FakeDriver):
    """A driver that can also encode tensor maps."""

    def cuTensorMapEncodeTiled(self, dtype, rank, address, *rest):
        """Encode a map as the repr of its arguments, in the driver's order of axes."""
        assert self.contexts
        tables = [list(map(int, each)) for each in rest[:4]]
        tables[1] = tables[1][: rank - 1]
        name = dtype.name.removeprefix("CU_TENSOR_MAP_DATA_TYPE_")
        text = repr((name, address, *tables, *map(int, rest[4:]))).replace(" ", "")
        made = real.CUtensorMap()
        ctypes.memmove(made.getPtr(), text.encode().ljust(128), 128)
        return OK, made


def _forget():
    for cached in driver.api, driver.address_of, driver.version, device.get:
        cached.cache_clear()


def install(gpus, version=(13, 0), kind=FakeDriver):
    """Put a fake driver where the runtime imports the real bindings from."""
    fake = kind(gpus, version)
    _installed.append(fake)
    bindings.driver = fake
    _forget()
    return fake


def uninstall():
    while _installed:  # The runtime's own thread may still be calling it.
        fake = _installed.pop()
        fake.idle.set()
        wait_for(lambda fake=fake: not fake.awaited)
    bindings.driver = real
    _forget()
