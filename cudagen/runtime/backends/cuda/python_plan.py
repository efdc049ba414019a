"""Launch plans for when there is no C extension, each one generated Python method.

The method's source holds only cudagen's own fragments, and numbers. Everything else
that comes from a kernel or a caller reaches the method as a global variable.
"""

import ctypes
import struct
from collections.abc import Callable, Iterator
from typing import Any

from ...arrays.array import DEFAULT_STREAM
from ...config import Config
from ...native.slots import ENCODED, FLOAT, INTEGER, NO_ARRAYS, Slot
from ...native.target import ProgramSpec
from ...types.base import NO, YES
from . import device as gpus
from . import driver
from .argument_buffer import buffers_for

Call = Callable[..., None]

# A CUlaunchConfig with no attributes. It precedes the arguments in one buffer, so one
# call packs both. cuLaunchKernelEx is used because ctypes is slow for each argument,
# and it takes four where cuLaunchKernel takes eleven.
_CONFIG = "<32sQ16x"

# The method need not check the context. The driver refuses the launch unless the
# kernel's primary context, or a green context of it, is current, and the slow path
# then takes over.
_TEMPLATE = """
def follow(self, {parameters} /, *more, **kwargs):
    status = True
    try:
        if not (more or kwargs) and {guards}:
            checked, shape, stream = self._prepared
            if checked is not loaded:
                self._prepared = _, shape, stream = prepare(self._config)
            arguments = idle.pop() if idle else buffers.new()
            buffer, config, params, _ = arguments
            if stream is None:
                stream = {stream}
            pack_into(buffer, 0, shape, stream, {values})
            status = {is_captured}start(config, handle, params, None)
            idle.append(arguments)
    except Exception:
        pass
    if not status:
        {note_writes}
        return
    given = [arg for arg in ({args}) if arg is not ABSENT]
    otherwise(self, *given, *more, **kwargs)
"""
_OPERATIONS = {
    **{
        name: f"{{}} {name} {{}}"
        for name in ("+", "-", "*", "//", "%", "<", "<=", "==", "!=")
    },
    "min": "{1} if {1} < {0} else {0}",
    "max": "{1} if {1} > {0} else {0}",
    "cdiv": "-(-{} // {})",
}


class _Absent:
    """The type of a missing argument, which fails every check of a type."""


def plan(
    loaded: Any, slots: list[Slot], program: ProgramSpec, otherwise: Call
) -> Call | None:
    """Generate a launch's `__call__`, or return None if Python has no plan for it.

    Args:
        loaded: The `CudaKernel` to launch.
        slots: What to check and pack of each argument.
        program: The arithmetic that checks the arrays' sizes.
        otherwise: The method to call with a launch that this plan does not accept.
    """
    if loaded.needs.grid_sync:
        return None

    def prepare(config: Config) -> tuple[Any, bytes, int | None]:
        loaded.check(config)
        shape = struct.pack("7I", *config.grid, *config.block, config.shared or 0)
        return loaded, shape, config.stream

    first, ordinal = struct.calcsize(_CONFIG), loaded.device.ordinal
    offsets = [first + slot.offset for slot in slots]
    buffers = buffers_for(first + loaded.signature.layout.size, tuple(offsets))
    names: dict[str, Any] = {
        "loaded": loaded,
        "prepare": prepare,
        "otherwise": otherwise,
        "ordinal_for": gpus.ordinal_for,
        "buffers": buffers,
        "idle": buffers.idle,
        "ABSENT": _Absent(),
        "NO_ARRAYS": NO_ARRAYS,
        # The handle is wrapped as a `byref`, which ctypes passes fastest.
        "handle": ctypes.byref(ctypes.c_char.from_address(int(loaded.handle))),
        "start": ctypes.CFUNCTYPE(ctypes.c_int)(driver.address_of("cuLaunchKernelEx")),
    }
    types, guards, values = [], [], []
    layout, end, stream = _CONFIG, 0, str(DEFAULT_STREAM)
    for i, (kind, sample, ctype, offset, ranges, library, *_) in enumerate(slots):
        names[f"type{i}"] = type(sample)
        types.append(f"type(a{i}) is type{i}")
        code, value = ctype.code, f"a{i}"
        if kind == ENCODED:
            names[f"encode{i}"] = ctype.encode
            code, value = f"{ctype.size}s", f"encode{i}(a{i}, NO_ARRAYS)"
        elif kind == INTEGER:  # `struct` itself checks the full range of the type.
            narrow = (r for _, r in ranges if r.stop - r.start < 256**ctype.size)
            guards += [f"{r.start} <= a{i} < {r.stop}" for r in narrow]
        elif kind == FLOAT:
            guards += [f"{r.start} <= a{i} < {r.stop}" for _, r in ranges]
        elif library:
            if not all(fact in library.facts for fact, _ in ranges):
                return None
            names |= {f"dtype{i}": sample.dtype, "library": library}
            names["stream_of"] = library.raw_stream
            facts = {fact: text.format(a=value) for fact, text in library.facts.items()}
            value, stream = f"p{i}", f"stream_of({ordinal}) or {DEFAULT_STREAM}"
            guards += f"a{i}.dtype == dtype{i}", f"(p{i} := {facts['address']})"
            facts["address"] = value
            guards += [_guard(facts[fact], allowed) for fact, allowed in ranges]
        layout += f"{offset - end}x{code}"
        end = offset + ctype.size
        values.append(value)
    try:
        guards += _replayed(program, slots)
    except LookupError:
        return None
    if "library" not in names:
        guards.append(f"ordinal_for((), self._config) == {ordinal}")

    names["pack_into"] = struct.Struct(layout).pack_into
    written = "".join(f"a{i}, " for i, slot in enumerate(slots) if slot.is_written)
    source = _TEMPLATE.format(
        parameters="".join(f"a{i}=ABSENT, " for i in range(len(slots))),
        args="".join(f"a{i}, " for i in range(len(slots))),
        guards=" and ".join([*types, *guards]),
        values=", ".join(values),
        stream=stream,
        is_captured="loaded.is_captured(stream) or " if loaded.when_captured else "",
        note_writes=f"library.note_write(({written}))" if written else "",
    )
    exec(source, names)
    follow: Call = names["follow"]
    return follow


def _replayed(program: ProgramSpec, slots: list[Slot]) -> Iterator[str]:
    """Yield a program as conditions, or raise LookupError for an unknown operation."""
    registers, instructions = program
    values = [f"({number!r})" for number in registers]
    integers = {s.offset: f"a{i}" for i, s in enumerate(slots) if s.kind == INTEGER}
    for i, slot in enumerate(slots if registers else ()):
        values[i] = slot.library.facts["size"].format(a=f"a{i}") if slot.library else ""
    for name, target, a, b in instructions:
        if name == "load":
            values[target] = integers[a]
        elif name == "guard":
            yield f"{values[a]} == {values[b]}"
        else:
            text = _OPERATIONS[name].format(values[a], values[b])
            values[target] = f"r{target}"
            yield f"(r{target} := {text}) is not None"


def _guard(fact: str, allowed: range) -> str:
    if allowed is YES or allowed is NO:
        return f"({fact})" if allowed is YES else f"not ({fact})"
    if allowed.stop == allowed.start + 1:
        return f"{fact} == {allowed.start}"
    if (allowed.start, allowed.stop) == (0, 2**64):  # `struct` checks these bounds.
        return f"not {fact} % {allowed.step}"
    return f"{fact} in {allowed!r}"
