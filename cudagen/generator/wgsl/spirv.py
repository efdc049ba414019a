"""Reads workgroup sizes, features and constants from SPIR-V."""

import struct
from collections.abc import Iterator

from ...runtime.schema.description import Dimensions

_HEADER_BYTES = 20
# Opcodes, from the SPIR-V specification.
_ENTRY_POINT, _EXECUTION_MODE, _CAPABILITY, _STORE = 15, 16, 17, 62
_TYPE_INT, _TYPE_FLOAT, _TRUE, _FALSE, _CONSTANT = 21, 22, 41, 42, 43
_NAMES = 5, 6  # OpName and OpMemberName
_LOCAL_SIZE = 17  # an execution mode

# The wgpu feature that each SPIR-V capability needs.
_FEATURES = {
    9: "shader-f16",
    10: "shader-f64",
    11: "shader-int64",
    22: "shader-i16",
    61: "subgroup",
    6033: "shader-float32-atomic",
}


def _instructions(code: bytes) -> Iterator[tuple[int, tuple[int, ...], bytes]]:
    """Yield each instruction's opcode, operands and bytes."""
    at = _HEADER_BYTES
    while at < len(code):
        operation, words = struct.unpack_from("<HH", code, at)
        operands = struct.unpack_from(f"<{words - 1}I", code, at + 4)
        yield operation, operands, code[at : at + 4 * words]
        at += 4 * words


def without_names(code: bytes) -> bytes:
    """Remove debug names, which only a debug build of naga writes."""
    kept = (data for op, _, data in _instructions(code) if op not in _NAMES)
    return code[:_HEADER_BYTES] + b"".join(kept)


def features(code: bytes) -> list[str]:
    """Return the wgpu features that a device needs to run the code."""
    asked = {words[0] for op, words, _ in _instructions(code) if op == _CAPABILITY}
    return [name for capability, name in _FEATURES.items() if capability in asked]


def workgroup_sizes(code: bytes) -> dict[str, Dimensions]:
    """Return each entry point's workgroup size, with overrides applied."""
    names, sizes = {}, {}
    for operation, words, data in _instructions(code):
        if operation == _ENTRY_POINT:
            names[words[1]] = data[12:].partition(b"\0")[0].decode()
        elif operation == _EXECUTION_MODE and words[1] == _LOCAL_SIZE:
            sizes[names[words[0]]] = words[2], words[3], words[4]
    return sizes


def last_stored(code: bytes) -> bool | int | float | None:
    """Return the value of the module's last store, if it is a constant scalar."""
    letters: dict[int, str] = {}  # each type's format for `struct`, by its id
    constants: dict[int, bool | int | float] = {}
    found = None
    for operation, words, data in _instructions(code):
        if operation == _TYPE_FLOAT:
            letters[words[0]] = "efd"[words[1] // 32]
        elif operation == _TYPE_INT:
            letters[words[0]] = ("HIQ", "hiq")[words[2]][words[1] // 32]
        elif operation == _CONSTANT:
            (constants[words[1]],) = struct.unpack_from(
                f"<{letters[words[0]]}", data, 12
            )
        elif operation in (_TRUE, _FALSE):
            constants[words[1]] = operation == _TRUE
        elif operation == _STORE:
            found = constants.get(words[1])
    return found
