"""`k.explain(...)`: what a call would do."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from ..arrays.array import Array
from ..arrays.dtypes import name_of
from ..arrays.readers import library_of
from ..common.errors import Refusal
from ..cuda.limits import limits_of
from ..description.contracts import Operand
from ..description.schema import Dimensions
from ..launching.build import Args, Kwargs, Prototype
from ..types.checks import enforce
from ..types.pointer import Pointer
from .binding.binding import Binding
from .choosing import Chooser, read_array


class _AnyGpu:
    ordinal, capability, max_shared = 0, 90, 2**31
    max_grid, max_block = (2**31 - 1, 65535, 65535), (1024, 1024, 64)

    def __str__(self) -> str:
        return "any GPU"


_ANY_GPU = _AnyGpu()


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
    chooser: Chooser, args: Args, kwargs: Kwargs, kernel_of: Callable[[Prototype], Any]
) -> Explanation:
    binding = chooser.read(args, kwargs, _read_any, has_driver=None).choose(Binding)
    check_without_device(binding)
    return explanation_of(binding, kernel_of(binding.member.prototype))


def explanation_of(binding: Binding, kernel: Any) -> Explanation:
    member, config = binding.member, binding.config
    arrays = {n: (tuple(a.shape), a.dtype) for n, a in binding.arrays.items()}
    arrays |= binding.made
    values = binding.sizes | binding.lets
    return Explanation(
        kernel,
        config.grid,
        config.block,
        config.cluster or member.prototype.info.needs.cluster,
        config.shared or 0,
        {n: v.name if isinstance(v, Operand) else v for n, v in values.items()},
        {output.name: arrays[output.name] for output in member.outputs},
        tuple(binding.copied),
    )


def check_without_device(binding: Binding) -> None:
    """As the launch would, but for where the arrays are and the device's own limits."""
    member, config = binding.member, binding.config
    arrays = dict.fromkeys([*binding.made, *binding.copied])
    values = binding.arguments(arrays)
    for (name, ctype, _), value in zip(
        member.flat.signature.fields, values, strict=True
    ):
        try:
            if not isinstance(ctype, Pointer):
                ctype.convert(value.source if type(value) is Array else value, [])
            elif type(value) is Array:
                enforce((c for c in ctype.checks if c.fact != "writable"), value)
        except Refusal as refusal:
            raise refusal.within(name, ctype.name).error(member.title) from None
    if all(config.grid):
        needs = member.prototype.info.needs
        limits = limits_of(needs, _ANY_GPU, needs.max_threads or 1024, 0)
        limits.admit(member.title, config)


def _read_any(value: Any) -> Array | None:
    """Also one that no kernel could reach, such as a tensor on the meta device."""
    with suppress(Refusal, BufferError):
        if array := read_array(value):
            return array
    library = library_of(type(value))
    if library and (array := library.read_layout(value)):
        return array
    is_scalar = type(value).__module__ == "numpy"  # Its arrays were read above.
    if is_scalar or not (hasattr(value, "shape") and hasattr(value, "dtype")):
        return None
    return Array.abstract(name_of("an array", value.dtype), tuple(value.shape))
