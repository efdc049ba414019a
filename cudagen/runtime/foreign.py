"""Describes code that was registered by hand, and so has no C++ types."""

from collections.abc import Iterator
from itertools import count
from typing import Any

from . import device as devices
from . import driver
from .code import Code, Row
from .driver import check
from .errors import CudaError
from .images import Image
from .ptx import PtxEntry, read_entries, read_header
from .targets import driver_for_ptx

_CUBIN, _FATBIN = b"\x7fELF", b"\x50\xed\x55\xba"


def is_machine_code(code: bytes) -> bool:
    return code.startswith((_CUBIN, _FATBIN))


def from_ptx(name: str, ptx: str) -> Code:
    version, target = read_header(ptx)
    entries = read_entries(ptx)
    description = {
        "types": {p.spelling: p.type_row() for e in entries for p in e.params},
        "kernels": [
            {"name": entry.symbol, "params": sized_params(entry), **entry.needs}
            for entry in entries
        ],
    }
    image = Image("ptx", target, driver_for_ptx(version), ptx, packed=False)
    return Code(name, (image,), lambda _: description, {})


def sized_params(entry: PtxEntry) -> list[list[Any]]:
    return [[f"arg{i}", p.spelling, p.offset] for i, p in enumerate(entry.params)]


def from_machine_code(name: str, code: bytes) -> Code:
    image = Image("cubin", None, (0, 0), code, packed=False)
    return Code(name, (image,), _ask_driver, {})


def _ask_driver(code: Code) -> Row:
    if driver.version() < (12, 4):
        raise CudaError(
            f"{code.label}: only a driver for CUDA 12.4 or later can list the kernels "
            "of a cubin or fatbin. Upgrade it, or register PTX."
        )
    ordinal, doing = devices.current_ordinal(), f"listing the kernels of {code.label}"
    module = code.load(code.label, ordinal).handle
    types, kernels = {}, []
    with devices.get(ordinal).current() as cuda:
        total = check(cuda.cuModuleGetFunctionCount(module), doing)
        for function in check(cuda.cuModuleEnumerateFunctions(total, module), doing):
            check(cuda.cuFuncLoad(function), doing)
            params = []
            for index, (offset, size) in enumerate(_params(cuda, function)):
                key = f"{size} bytes"
                types[key] = {"kind": "sized", "ptx": "", "size": size}
                params.append([f"arg{index}", key, offset])
            name = check(cuda.cuFuncGetName(function), doing).decode()
            kernels.append({"name": name, "params": params})
    return {"types": types, "kernels": kernels}


def _params(cuda: Any, function: Any) -> Iterator[tuple[int, int]]:
    for index in count():
        status, offset, size = cuda.cuFuncGetParamInfo(function, index)
        if status:  # Past the last; the driver has no call that counts them.
            return
        yield offset, size
