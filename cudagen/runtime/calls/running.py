"""Carries out a bound call: it copies, allocates and fills, and then launches."""

import struct
from typing import Any, NamedTuple

from ..arrays.array import HOST, TRACKED, Array, Library
from ..arrays.readers import read
from ..arrays.views import unwrapped
from ..description.contracts import OUTPUT, Operand
from ..launching.back_end import LoadedKernel, Timer
from ..launching.build import Checked
from ..launching.config import NOTHING, Config
from ..launching.dispatcher import submit
from ..launching.writes import note_write
from . import driver_memory
from .binding.binding import Binding


class Ran(NamedTuple):
    arrays: dict[str, Array]  # by operand, as the kernel got them
    loaded: LoadedKernel | None  # None if the grid was empty
    config: Config


def run(binding: Binding, timer: Timer | None) -> Ran:
    member, arrays = binding.member, dict(binding.arrays)
    for name, array in arrays.items():
        if array.locked == TRACKED:  # A plain one went to autograd, and is not by now.
            problem = f"{name} is {TRACKED}; pass it as it is, or .detach() it"
            raise ValueError(f"{member.title}: {problem}")
    if library := objector(binding):
        library.report_nondeterminism(
            f"{member.title} adds floats atomically, in no fixed order"
        )
    within = {}
    for name in binding.copied:
        if name in arrays:
            arrays[name] = _copy(member.title, name, arrays[name])
        else:
            within[name] = _copy(member.title, name, read(binding.within[name].value))
    for name, (shape, dtype) in binding.made.items():
        arrays[name] = _allocate(owner(binding, member.operands[name]), shape, dtype)
    checked = member.flat.check(binding.arguments(arrays), {})
    for index, mapped in binding.maps.items():
        checked.values[index] = mapped.argument(arrays)
    for name, copy in within.items():
        _point_to(checked, binding.within[name].offset, copy)

    def prepare() -> None:
        for name in written(binding):
            note_write(arrays[name].source)
        for held in binding.within.values():
            if not held.is_const:
                note_write(held.value)
        for name, value in binding.fills.items():
            _fill(arrays[name], value)

    config = binding.config
    config = config if all(config.grid) else config._replace(grid=NOTHING)
    return Ran(arrays, submit(checked, config, timer, before=prepare), config)


def objector(binding: Binding) -> Library | None:
    """Return a library of the call that wants the same bits in every run, in vain."""
    arrays = [
        *binding.arrays.values(),
        *(read(h.value) for h in binding.within.values()),
    ]
    for library in {array.library for array in arrays}:
        if library and library.wants_determinism():
            effects = binding.member.prototype.effects
            return library if effects.adds_floats_atomically else None
    return None


def _point_to(checked: Checked, offset: int, array: Array) -> None:
    """Give the kernel `array` in the place of one that is packed within a struct."""
    layout = checked.prototype.signature.layout
    data = bytearray(layout.pack(*checked.values))
    struct.pack_into("<Q", data, offset, array.address)
    checked.values[:] = layout.unpack(data)
    checked.arrays.append(array)


def written(binding: Binding) -> list[str]:
    """The caller's own arrays that the call changes."""
    member = binding.member
    return [name for name in binding.arrays if member.writes(member.operands[name])]


def owner(binding: Binding, operand: Operand) -> Array:
    """The array whose library allocates an output or a scratch array, on its device."""
    member, arrays = binding.member, binding.arrays
    inputs = [arrays[each.name] for each in member.inputs if each.name in arrays]
    inputs = [array for array in inputs if array.memory is not HOST]
    if operand.role == OUTPUT and inputs and inputs[0].library:
        return inputs[0]
    others = [*inputs, *(a for a in arrays.values() if a.memory is not HOST)]
    if operand.role != OUTPUT and others:
        return next((array for array in others if array.library), others[0])
    for name, array in arrays.items():
        if not inputs and array.memory is HOST:
            way_out = (array.library or Library).way_to_gpu
            problem = f"{name} is an array in host memory; {way_out}"
            raise TypeError(f"{member.title}: {problem}")
    why = "no input is an array on a GPU"
    if inputs:
        why = (
            f"it cannot allocate with the library of {type(inputs[0].source).__name__}"
        )
    wanted = f"{operand.keyword}=" if operand.role == OUTPUT else "one that is"
    raise TypeError(f"{member.title}: {why}; pass {wanted}")


def _library(array: Array) -> Library | None:
    return None if array.memory is HOST else array.library


def _copy(title: str, name: str, array: Array) -> Array:
    source = unwrapped(array.source)
    plain = array if source is array.source else read(source)
    if library := _library(array):
        copy = read(library.copy(source))
    elif plain.contiguous and not plain.negated:
        copy = driver_memory.copy(plain)
    else:
        raise ValueError(
            f"{title}: {name} is not contiguous in C order, and only an array of "
            "torch, CuPy or Numba on a GPU can be copied; pass a contiguous copy"
        )
    copy.dtype = array.dtype  # A raw view has none.
    return copy


def _allocate(like: Array, shape: tuple[int, ...], dtype: str) -> Array:
    if library := _library(like):
        return read(library.allocate(unwrapped(like.source), shape, dtype))
    return driver_memory.allocate(like, shape, dtype)


def _fill(array: Array, value: Any) -> None:
    if (library := _library(array)) and library.fill:
        library.fill(unwrapped(array.source), value)
    else:
        driver_memory.fill(array, value)
