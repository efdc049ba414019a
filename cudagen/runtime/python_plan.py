"""A plan as one straight-line function, for where there is no C extension.

The source is made of this file's own fragments and of integers. All else that comes
from a kernel or a caller is passed to it as a value.
"""

import ctypes
import struct
from collections.abc import Callable
from typing import Any

from . import driver
from .arrays.array import DEFAULT_STREAM
from .function import Function
from .placement import device_without_arrays
from .slots import Kind, Slot
from .stage import Stage
from .types.numbers import Bool

Call = Callable[..., None]

# A CUlaunchConfig with no attributes. It goes before the arguments, so that one call
# packs both, and the driver's own call then has only four arguments to convert.
_CONFIG = "<32sQ16x"

# The context is not checked. Under any but its own, a function fails to launch, and
# the full path takes over.
_TEMPLATE = """
def follow(launch, {parameters} /, *more, **kwargs):
    try:
        if not (more or kwargs) and {guards}:
            if launch._checked is not function:
                launch._check_against(function)
            stream = launch._handle
            buffer, config, params = stage.for_ctypes
            if stream is None:
                stream = {stream}
            pack_into(buffer, 0, launch._shape, stream, {values})
            if not start(config, handle, params, None):
                return
    except Exception:
        pass
    given = [arg for arg in ({args}) if arg is not ABSENT]
    otherwise(launch, *given, *more, **kwargs)
"""
# A tensor on the host has device -1, and torch has one kind of accelerator at a time.
_GUARDS = {
    Kind.TENSOR: "a{i}.dtype is dtype{i} and a{i}.get_device() == ordinal "
    "and a{i}.is_contiguous() "
    "and (p{i} := a{i}.data_ptr()) and not p{i} & {r.align} - 1",
    Kind.CUPY: "a{i}.dtype == dtype{i} and a{i}.data.device_id == ordinal "
    "and a{i}._c_contiguous "
    "and (p{i} := a{i}.data.ptr) and not p{i} & {r.align} - 1",
}
_UNTRACKED = "not (a{i}.requires_grad and is_grad_enabled())"
_WITHOUT_ARRAYS = "device_without_arrays(launch._config) == ordinal"


class _Absent:
    """The default of each parameter, and of a type that no argument has."""


def plan(function: Function, slots: list[Slot], otherwise: Call) -> Call:
    names: dict[str, Any] = {
        "function": function,
        "otherwise": otherwise,
        "ABSENT": _Absent(),
        # Only its address is used. ctypes passes a `byref` fastest.
        "handle": ctypes.byref(ctypes.c_char.from_address(int(function.handle))),
        "start": ctypes.CFUNCTYPE(ctypes.c_int)(driver.address_of("cuLaunchKernelEx")),
        "ordinal": function.device.ordinal,
        "device_without_arrays": device_without_arrays,
    }
    types, guards, values = [], [], []
    layout, end, stream = _CONFIG, 0, str(DEFAULT_STREAM)
    for i, (kind, field, rules, sample, library) in enumerate(slots):
        names[f"type{i}"] = type(sample)
        types.append(f"type(a{i}) is type{i}")
        # `struct` checks the range of every other number.
        if kind == Kind.INTEGER and isinstance(rules, Bool):
            guards.append(f"0 <= a{i} <= 1")
        elif library:
            guards.append(_GUARDS[kind].format(i=i, r=rules))
        code, value = rules.code, f"a{i}"
        if kind == Kind.ENCODED:
            names[f"encode{i}"] = field.ctype.encode
            code, value = f"{rules.size}s", f"encode{i}(a{i}, [])"
        elif library:
            names |= {f"dtype{i}": sample.dtype, "stream_of": library.raw_stream}
            value, stream = f"p{i}", f"stream_of(ordinal) or {DEFAULT_STREAM}"
        if kind == Kind.TENSOR:
            names["is_grad_enabled"] = library.torch.is_grad_enabled
            guards += [] if rules.const else [_UNTRACKED.format(i=i)]
        layout += f"{field.offset - end}x{code}"
        end = field.offset + rules.size
        values.append(value)
    if "stream_of" not in names:
        guards.append(_WITHOUT_ARRAYS)

    first = struct.calcsize(_CONFIG)
    names["stage"] = Stage(first + end, [first + slot.field.offset for slot in slots])
    names["pack_into"] = struct.Struct(layout).pack_into
    source = _TEMPLATE.format(
        parameters="".join(f"a{i}=ABSENT, " for i in range(len(slots))),
        args="".join(f"a{i}, " for i in range(len(slots))),
        guards=" and ".join([*types, *guards]),
        values=", ".join(values),
        stream=stream,
    )
    exec(source, names)
    follow: Call = names["follow"]
    return follow
