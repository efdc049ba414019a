"""What a call would return, for tensors that have no memory and symbolic sizes."""

from collections.abc import Collection, Sequence
from typing import Any

from ...arrays.array import Array
from ...contracts.sizes import Sizes
from ...contracts.tracer import OPERATIONS, compute
from ..form import Form
from .release import torch

_SYMBOLS = torch.SymInt, torch.SymFloat, torch.SymBool
# These would ask for a symbol's value, and so tie a compiled graph to it.
_WITHOUT_GUARDS = {
    "min": torch.sym_min,
    "max": torch.sym_max,
    "sqrt": lambda a, _: torch.sym_sqrt(a),
}


class _Symbol(int):
    """Passes the checks of an argument's type in the place of a SymInt."""

    symbol: Any


class _SymbolicSizes(Sizes):
    @staticmethod
    def apply(name: str, a: Any, b: Any = 0) -> Any:
        if not (isinstance(a, _SYMBOLS) or isinstance(b, _SYMBOLS)):
            return compute(name, a, b)
        if any(isinstance(each, (float, torch.SymFloat)) for each in (a, b)):
            a, b = torch.sym_float(a), torch.sym_float(b)
            if name == "/":
                return a / b
        return (_WITHOUT_GUARDS.get(name) or OPERATIONS[name])(a, b)

    def number(self, value: Any) -> Any:
        return value.symbol if type(value) is _Symbol else super().number(value)

    def layouts(self, names: Sequence[str]) -> list[tuple[tuple[Any, ...], str]]:
        operands = [self.member.operands[name] for name in names]
        return [(self.shape_of(each), self.dtype_of(each)) for each in operands]


def abstract(leaf: Any) -> Any:
    if isinstance(leaf, torch.SymInt):
        stand_in = _Symbol()
        stand_in.symbol = leaf
        return stand_in
    if not isinstance(leaf, torch.Tensor):
        return concrete(leaf)
    array = Array.abstract(str(leaf.dtype).removeprefix("torch."), tuple(leaf.shape))
    array.device = leaf.device.index
    layout = *leaf.shape, *leaf.stride(), leaf.storage_offset()
    if not any(isinstance(each, _SYMBOLS) for each in layout):
        array.address = leaf.storage_offset() * leaf.element_size()
        array.contiguous = leaf.is_contiguous()
        array.strides = None if array.contiguous else leaf.stride()
    return array.of(leaf)


def concrete(leaf: Any) -> Any:
    """A compiled graph is tied to the value of a float or a bool."""
    if isinstance(leaf, torch.SymBool):
        return bool(leaf)
    if isinstance(leaf, torch.SymFloat):
        return float(leaf) or leaf.node.hint  # sympy has no -0.0.
    return leaf


def sizes_of(
    form: Form, leaves: Sequence[Any], names: Collection[str] = ()
) -> _SymbolicSizes:
    """Under the member that would run, or one with the same results and `names`.

    On symbols, a `@require` line would narrow the sizes that a compiled graph takes.
    So where it can, it waits for the call.
    """
    read = list(map(abstract, leaves))
    request = form.request(read)
    numbers = [n for each in read for n in getattr(each, "shape", [each])]
    if any(isinstance(number, (_Symbol, *_SYMBOLS)) for number in numbers):
        fitting = list(request.bindings(_SymbolicSizes))
        names = [name for name in names if name in form.member.contract.names()]
        outcomes = ((s.layouts(form.made), *map(s.lookup, names)) for s in fitting)
        if len(set(map(str, outcomes))) == 1:
            return fitting[0]
    return request.choose(_SymbolicSizes.required)


def _require_one_device(form: Form, leaves: Sequence[Any]) -> None:
    """But a tensor on the host may be pinned, or fill a vector."""
    places = {leaves[leaf].device: leaf for leaf in form.dtypes}
    kinds = [place.type for place in places]
    if len(places) > 1 and ("meta" in kinds or kinds.count("cuda") > 1):
        where = (
            f"{form.name_of(leaf)} is on {place}" for place, leaf in places.items()
        )
        raise ValueError(
            f"{form.display_name}: {', and '.join(where)}; move them to one GPU"
        )


def empty_results(form: Form, leaves: Sequence[Any]) -> list[Any]:
    _require_one_device(form, leaves)
    layouts = sizes_of(form, leaves).layouts(form.made)
    if layouts and not form.dtypes:
        raise TypeError(
            f"{form.display_name}: no input is a tensor; pass {form.made[0]}="
        )
    return [
        leaves[min(form.dtypes)].new_empty(shape, dtype=getattr(torch, dtype))
        for shape, dtype in layouts
    ]
