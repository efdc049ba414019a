"""The CUDA driver: starting it, and turning its failures into explanations."""

import ctypes
import sys
from functools import cache
from typing import Any

from ...errors import CudaError
from ...schema.targets import Version

_LIBRARY = "nvcuda.dll" if sys.platform == "win32" else "libcuda"
_FAULT = (
    "A kernel, possibly one launched earlier, {}. The process must restart. To find "
    "the line, generate with --debug and run under compute-sanitizer."
)
_OLD_DRIVER = "Upgrade the NVIDIA driver, or regenerate with --min-driver."
_EMULATE = "To run on the CPU instead, use `with cudagen.emulate():`."
_CURES = {
    "NO_DEVICE": (
        f"No GPU is visible. Check nvidia-smi and CUDA_VISIBLE_DEVICES. {_EMULATE}"
    ),
    "STUB_LIBRARY": (
        "The libcuda that was found is the toolkit's stub. Install the "
        "NVIDIA driver, and take the stubs folder off LD_LIBRARY_PATH."
    ),
    "SYSTEM_DRIVER_MISMATCH": "The driver was upgraded while in use. Reboot.",
    "NOT_INITIALIZED": (
        "CUDA does not survive a fork. Launch nothing before forking, "
        "or start workers with multiprocessing's 'spawn' method."
    ),
    "OUT_OF_MEMORY": (
        "The GPU's memory is full. Free some, or empty your array library's cache."
    ),
    "UNSUPPORTED_PTX_VERSION": f"The PTX is newer than the driver. {_OLD_DRIVER}",
    "NO_BINARY_FOR_GPU": "The code was built for another GPU. Rebuild it for this one.",
    "INVALID_IMAGE": (
        "The code is damaged, or newer than the driver. Rebuild it, or "
        "upgrade the NVIDIA driver."
    ),
    "INVALID_PTX": "The driver could not compile the PTX. Check it with ptxas.",
    "INVALID_HANDLE": (
        "The stream is destroyed, or belongs to another device or "
        "context. Pass a stream of the device that holds the arrays."
    ),
    "LAUNCH_OUT_OF_RESOURCES": (
        "The block needs more registers than the GPU has. Use "
        "a smaller block, or give the kernel __launch_bounds__."
    ),
    "INVALID_CLUSTER_SIZE": (
        "The GPU cannot place this cluster. Use a smaller one, or less shared memory."
    ),
    "COOPERATIVE_LAUNCH_TOO_LARGE": (
        "The grid does not fit the multiprocessors that "
        "the stream has. Ask max_active_blocks() while its green context is current."
    ),
    "LAUNCH_TIMEOUT": "A kernel outlasted the display's watchdog. Split the work.",
    "ILLEGAL_ADDRESS": _FAULT.format("read or wrote outside its memory"),
    "MISALIGNED_ADDRESS": _FAULT.format("used a misaligned address"),
    "ILLEGAL_INSTRUCTION": _FAULT.format("ran an illegal instruction"),
    "ASSERT": _FAULT.format("failed an assert"),
    "LAUNCH_FAILED": _FAULT.format("trapped"),
}


def bindings() -> Any:
    """Return the driver's module of cuda-bindings, without initialising CUDA."""
    from cuda.bindings import driver

    return driver


@cache
def api() -> Any:
    """Initialise CUDA once, and return the module of the driver's functions."""
    try:
        cuda = bindings()
    except ImportError as error:
        raise CudaError(
            "launching a kernel needs the package cuda-bindings; pip install it"
        ) from error
    try:
        result = cuda.cuInit(0)
    except RuntimeError as error:  # The bindings could not load the driver.
        raise CudaError(
            f"no NVIDIA driver was found ({_LIBRARY} did not load). Install the "
            "driver; in a container, also pass the GPU in, as with docker run --gpus "
            f"all. {_EMULATE}"
        ) from error
    check(result, "starting CUDA")
    return cuda


def check(result: tuple[Any, ...], doing: str) -> Any:
    """Return the values that a driver call gave after its status, or raise CudaError.

    `doing` starts the message, as in "loading ops.scale".
    """
    if result[0]:
        raise failure(result[0], doing)
    return result[1] if len(result) == 2 else result[1:]


def failure(status: Any, doing: str, log: str = "") -> CudaError:
    """Return the error for a failed status, with advice where there is any."""
    cure = _CURES.get(status.name.removeprefix("CUDA_ERROR_"))
    if cure is None:
        _, text = bindings().cuGetErrorString(status)
        cure = f"The driver says: {(text or b'nothing more').decode()}."
    return CudaError(f"{doing} failed with {status.name}. {cure}\n{log}".rstrip())


def is_capturing(cuda: Any, stream: int) -> bool:
    """Return whether work on this stream would go into a graph, and not run."""
    status, state = cuda.cuStreamIsCapturing(stream)
    # The default stream reports an error while a blocking stream is captured.
    return bool(status or state)


@cache
def address_of(name: str) -> int:
    """Return the address of the CUDA 12.0 version of a driver function."""
    result = api().cuGetProcAddress(name.encode(), 12000, 0)
    return int(check(result, f"finding {name}")[0])


def call_directly(name: str, doing: str, *args: object) -> None:
    """Call a driver function with ctypes values, or raise CudaError.

    This releases the GIL during the call, which some releases of the bindings do not.
    """
    if status := ctypes.CFUNCTYPE(ctypes.c_int)(address_of(name))(*args):
        raise failure(bindings().CUresult(status), doing)


@cache
def version() -> Version:
    """Return the newest version of CUDA that the driver supports."""
    number = check(api().cuDriverGetVersion(), "asking the driver's version")
    return number // 1000, number % 1000 // 10
