"""`k.explain(...)`: what a call would do."""

from collections.abc import Callable
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple

from ..arrays.array import Array
from ..arrays.dtypes import name_of
from ..arrays.readers import library_of
from ..backends.protocol import Backend
from ..contracts.binding import Binding
from ..errors import Refusal
from ..modules.build import Overload
from ..schema.contracts import Operand
from ..schema.description import Dimensions
from ..types.signature import Args, Kwargs
from .function import Function


class Explanation(NamedTuple):
    kernel: Any
    grid: Dimensions
    block: Dimensions
    cluster: Dimensions | None
    shared: int
    values: dict[str, Any]  # sizes and `@let` names
    outputs: dict[str, tuple[tuple[int, ...], str | None]]  # a shape and a dtype
    copied: tuple[
        str, ...
    ]  # inputs with the wrong layout, or that overlap a written array

    def __repr__(self) -> str:
        params = ", ".join(f"{ctype} {name}" for name, ctype in self.kernel.params)
        rows: list[tuple[str, Any]] = [("kernel", f"{self.kernel.name}({params})")]
        rows += [(name, getattr(self, name)) for name in self._fields[1:5]]
        rows += self.values.items()
        rows += [(name, "is copied") for name in self.copied]
        rows += [(f"-> {n}", f"{s} {dtype}") for n, (s, dtype) in self.outputs.items()]
        width = max(len(name) for name, _ in rows)
        return "\n".join(f"{name:{width}}  {value}" for name, value in rows)


def explain(
    function: Function, args: Args, kwargs: Kwargs, kernel_of: Callable[[Overload], Any]
) -> Explanation:
    """Check a call without running it. `kernel_of` gives the object that users hold."""
    reader = partial(_read_any, function.dispatcher.build.backend)
    binding = function.read(args, kwargs, None, reader).choose(Binding)
    check_without_device(binding)
    member, config = binding.member, binding.config
    arrays = {n: (tuple(a.shape), a.dtype) for n, a in binding.arrays.items()}
    arrays |= binding.made
    values = binding.sizes | binding.lets
    return Explanation(
        kernel_of(member.overload),
        config.grid,
        config.block,
        config.cluster or member.overload.info.needs.cluster,
        config.shared or 0,
        {n: v.name if isinstance(v, Operand) else v for n, v in values.items()},
        {output.name: arrays[output.name] for output in member.outputs},
        tuple(binding.copied),
    )


def check_without_device(binding: Binding) -> None:
    """As the launch would, but for where the arrays are and the device's own limits."""
    kernel = binding.member.flat
    new = {
        name: Array.abstract(dtype, shape)
        for name, (shape, dtype) in binding.made.items()
    }
    for name in binding.arrays.keys() & binding.copied:
        new[name] = Array.abstract(
            binding.arrays[name].dtype, binding.arrays[name].shape
        )
        new[name].record = binding.arrays[name].record
    kernel.build.backend.check_without_device(
        kernel.info, kernel.signature, binding.config, binding.arguments(new)
    )


def _read_any(backend: Backend, value: Any) -> Array | None:
    """Also one that no kernel could reach, such as a tensor on the meta device."""
    with suppress(Refusal, BufferError):
        if array := backend.read(value):
            return array
    library = library_of(type(value))
    if library and (array := library.read_layout(value)):
        return array
    is_scalar = type(value).__module__ == "numpy"  # Its arrays were read above.
    if is_scalar or not (hasattr(value, "shape") and hasattr(value, "dtype")):
        return None
    return Array.abstract(name_of("an array", value.dtype), tuple(value.shape))
