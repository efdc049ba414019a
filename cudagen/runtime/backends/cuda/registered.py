"""Describes code that was registered by hand, and so has no C++ types."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from ...errors import CudaError
from ...modules.build import Build
from ...schema.description import Description, KernelInfo, Needs, Placed, TypeInfo
from ...schema.images import Image
from ...schema.ptx import read_entries, read_header
from ...schema.targets import driver_for_ptx
from . import device as devices
from . import driver
from .backend import device
from .driver import check
from .program import CudaProgram

_CUBIN, _FATBIN = b"\x7fELF", b"\x50\xed\x55\xba"  # how their files start


def read(code: str | bytes) -> tuple[Image, Description | None]:
    """Return the image of PTX, a cubin or a fatbin, and for PTX its description."""
    if isinstance(code, bytes) and code.startswith((_CUBIN, _FATBIN)):
        return Image("cubin", None, (0, 0), code), None
    text = code if isinstance(code, str) else code.decode("utf-8-sig", "replace")
    ptx = text.rstrip("\0")
    version, target = read_header(ptx)
    types: dict[str, TypeInfo] = {}
    kernels = []
    for symbol, params, needs in read_entries(ptx):
        types |= {param.spelling: param.type for param in params}
        placed = [(f"arg{i}", p.spelling, p.offset) for i, p in enumerate(params)]
        kernels.append(KernelInfo(symbol, symbol, (), placed, needs, {}))
    image = Image("ptx", target, driver_for_ptx(version), ptx)
    return image, Description(kernels, (), types, {})


def ask_driver(build: Build) -> Description:
    """Describe the kernels of machine code, which only the driver can list."""
    if driver.version() < (12, 4):
        raise CudaError(
            f"{build.display_name}: only a driver for CUDA 12.4 or later can list the"
            " kernels of a cubin or fatbin. Upgrade it, or register PTX."
        )
    doing = f"listing the kernels of {build.display_name}"
    loaded = build.load(device(devices.current_ordinal()), build.display_name)
    assert isinstance(loaded, CudaProgram)
    types: dict[str, TypeInfo] = {}
    kernels, module = [], loaded.handle
    with loaded.device.current() as cuda:
        total = check(cuda.cuModuleGetFunctionCount(module), doing)
        for function in check(cuda.cuModuleEnumerateFunctions(total, module), doing):
            check(cuda.cuFuncLoad(function), doing)
            name = check(cuda.cuFuncGetName(function), doing).decode()
            params = list(_params(cuda, function, types))
            kernels.append(KernelInfo(name, name, (), params, Needs(), {}))
    return Description(kernels, (), types, {})


def _params(cuda: Any, function: Any, types: dict[str, TypeInfo]) -> Iterator[Placed]:
    for index in count():
        status, offset, size = cuda.cuFuncGetParamInfo(function, index)
        if status:  # The driver cannot count parameters, so ask until it refuses.
            return
        types[f"{size} bytes"] = TypeInfo("sized", size=size)
        yield f"arg{index}", f"{size} bytes", offset
