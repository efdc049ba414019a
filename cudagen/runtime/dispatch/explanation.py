"""Works out what a call would do, without running it, for `k.explain(...)`."""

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
    """What a call would run and return. `explain` gives one, and it prints as a table.

    Attributes:
        kernel: The kernel that would run. For a family, this is the chosen member.
        grid: The launch's grid.
        block: The launch's block.
        cluster: The launch's cluster, or None if it has no clusters.
        shared: The bytes of dynamic shared memory in each block.
        values: The value of each size and each `@let` name of the contract.
        outputs: The shape and dtype of each output, by name.
        copied: The inputs that would be copied first, because the kernel cannot index
            their layout, or because they overlap an array that it writes.

    Example:
        ```python
        told = rows.reverse.explain(np.zeros((5, 65), "float32"))
        assert told.values == {"rows": 5, "cols": 65}
        assert told.outputs == {"out": ((5, 65), "float32")}
        ```
    """

    kernel: Any
    grid: Dimensions
    block: Dimensions
    cluster: Dimensions | None
    shared: int
    values: dict[str, Any]
    outputs: dict[str, tuple[tuple[int, ...], str | None]]
    copied: tuple[str, ...]

    def __repr__(self) -> str:
        params = ", ".join(f"{ctype} {name}" for name, ctype in self.kernel.params)
        rows: list[tuple[str, object]] = [("kernel", f"{self.kernel.name}({params})")]
        rows += [
            (name, getattr(self, name))
            for name in ("grid", "block", "cluster", "shared")
        ]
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
    """Make a call's launch checks, except those of placement and a GPU's own limits."""
    kernel = binding.member.flat
    new = {
        name: Array.abstract(dtype, shape)
        for name, (shape, dtype) in binding.made.items()
    }
    for name in binding.arrays.keys() & binding.copied:
        original = binding.arrays[name]
        new[name] = Array.abstract(original.dtype, original.shape)
        new[name].record = original.record
    kernel.build.backend.check_without_device(
        kernel.info, kernel.signature, binding.config, binding.arguments(new)
    )


def _read_any(backend: Backend, value: object) -> Array | None:
    """Describe any array, even one that no kernel could reach, like a meta tensor."""
    with suppress(Refusal, BufferError):
        if array := backend.read(value):
            return array
    library = library_of(type(value))
    if library and (array := library.read_layout(value)):
        return array
    is_scalar = type(value).__module__ == "numpy"  # NumPy's arrays were read above.
    if is_scalar or not (hasattr(value, "shape") and hasattr(value, "dtype")):
        return None
    return Array.abstract(name_of("an array", value.dtype), tuple(value.shape))
