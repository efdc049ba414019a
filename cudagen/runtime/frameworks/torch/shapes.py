"""Works out a call's results from tensors that have no memory, and symbolic sizes.

The contract is evaluated by the same code as in a real call. `abstract` disguises the
leaves for it, and `_SymbolicSizes` does its arithmetic on torch's symbols.
"""

from collections.abc import Collection, Iterable, Sequence
from typing import Any

from ...arrays.array import Array
from ...contracts.sizes import Sizes
from ...contracts.tracer import OPERATIONS, compute, is_float_operation
from ...dispatch.calls import Call
from ...dispatch.rehearsal import rehearse, with_limits
from ..arguments import Leaves
from ..batches import Batched
from ..specialization import Specialization
from .library import Tensor, torch

_SYMBOLS = torch.SymInt, torch.SymFloat, torch.SymBool
_SAMPLES = dict(zip(_SYMBOLS, (0, 0.0, False), strict=True))

# Python's own versions would read a symbol's value, and so specialise the graph on it.
_SYMBOLIC_OPERATIONS = {
    "min": torch.sym_min,
    "max": torch.sym_max,
    "sqrt": lambda a, _: torch.sym_sqrt(a),
    "log2": lambda a, _: torch._sym_log2(a),
    "**": pow,
}


class _DisguisedSymInt(int):
    """An int that carries a SymInt through the checks of an argument's type."""

    symbol: Any


class _SymbolicSizes(Sizes):
    """A contract's sizes, any of which may be a symbol."""

    @staticmethod
    def apply(name: str, a: Any, b: Any = 0) -> Any:
        if not (isinstance(a, _SYMBOLS) or isinstance(b, _SYMBOLS)):
            return compute(name, a, b)
        if is_float_operation(name, a, b, (float, torch.SymFloat)):
            a, b = torch.sym_float(a), torch.sym_float(b)
            if name == "/":
                return a / b
        return (_SYMBOLIC_OPERATIONS.get(name) or OPERATIONS[name])(a, b)

    def number(self, value: Any) -> Any:
        if type(value) is _DisguisedSymInt:
            return value.symbol
        return value if isinstance(value, _SYMBOLS) else super().number(value)

    def sample(self, value: Any) -> Any:
        return _SAMPLES.get(type(value), value)

    def types_of(self, names: Iterable[str]) -> list[tuple[tuple[Any, ...], str]]:
        """Return the shape and dtype of each of these operands."""
        operands = [self.member.operands[name] for name in names]
        return [(self.shape_of(each), self.dtype_of(each)) for each in operands]


def abstract(leaf: Any) -> Any:
    """Return a leaf as a contract reads it: a tensor as an `Array` with no memory."""
    if isinstance(leaf, torch.SymInt):
        disguised = _DisguisedSymInt()
        disguised.symbol = leaf
        return disguised
    if not isinstance(leaf, torch.Tensor):
        return concrete(leaf)
    array = Array.abstract(dtype_name(leaf.dtype), tuple(leaf.shape))
    array.device = leaf.device.index
    numbers = *leaf.shape, *leaf.stride(), leaf.storage_offset()
    if not any(isinstance(number, _SYMBOLS) for number in numbers):
        array.address = leaf.storage_offset() * leaf.element_size()
        array.contiguous = leaf.is_contiguous()
        array.strides = None if array.contiguous else leaf.stride()
    return array.of(leaf)


def dtype_name(dtype: object) -> str:
    return str(dtype).removeprefix("torch.")


def batched(spec: Specialization, leaves: Leaves, shapes: Sequence[Any]) -> Batched:
    """Describe a call whose tensors are dense, and have these shapes by leaf."""
    described = [
        abstract(leaf) if i not in spec.dtypes else None
        for i, leaf in enumerate(leaves)
    ]
    for leaf, dtype in spec.dtypes.items():
        described[leaf] = array = Array.abstract(dtype, tuple(shapes[leaf]))
        array.device = getattr(getattr(leaves[leaf], "device", None), "index", None)
    return Batched(spec, described, _strictly)


def _strictly(call: Call, made: Collection[str]) -> Sizes:
    """Bind a call with every check that its numbers, symbolic or not, allow."""
    return (checked if is_symbolic(call.values) else with_limits)(call, made)


def concrete(leaf: Any) -> Any:
    """Replace a symbolic float or bool with its value, which specialises the graph."""
    if isinstance(leaf, torch.SymBool):
        return bool(leaf)
    if isinstance(leaf, torch.SymFloat):
        value = float(leaf)
        return value if value else leaf.node.hint  # sympy loses the sign of a zero.
    return leaf


def sizes_of(spec: Specialization, leaves: Leaves, names: Collection[str]) -> Sizes:
    """Evaluate the contract far enough to know the results, and `names`."""
    return _choose(spec.read(list(map(abstract, leaves))), spec.made, names)


def is_symbolic(values: Iterable[Any]) -> bool:
    """Return whether any of these numbers, or of these arrays' sizes, is a symbol."""
    numbers = (number for each in values for number in getattr(each, "shape", [each]))
    return any(isinstance(number, (_DisguisedSymInt, *_SYMBOLS)) for number in numbers)


def _choose(call: Call, made: Collection[str], names: Collection[str] = ()) -> Sizes:
    """Bind a call to a member, for the types of `made` and the values of `names`.

    Checking a `@require` line on symbols adds a guard, which narrows the sizes that the
    graph accepts. So if all members that fit give the same answers, the choice between
    them and their `@require` lines wait until the call really runs.
    """
    if is_symbolic(call.values):
        fitting = list(call.bindings(_SymbolicSizes))
        names = [name for name in names if name in fitting[0].member.contract.names()]
        # Compare the answers as text, since `==` on symbols would add a guard too.
        answers = (
            str((each.types_of(made), *map(each.lookup, names))) for each in fitting
        )
        if len(fitting) == 1 or len(set(answers)) == 1:
            return fitting[0]
    return checked(call, made)


def checked(call: Call, made: Collection[str]) -> Sizes:
    """Bind the first member whose `@require` lines hold, even if that adds guards."""
    return call.choose(_SymbolicSizes.required)


def empty_results(spec: Specialization, leaves: Leaves) -> list[Tensor]:
    """Return empty tensors like those that the call would allocate."""
    _require_one_device(spec, leaves)
    call = spec.read(list(map(abstract, leaves)))
    if not (made := _made(spec, call)):
        return []
    if not spec.dtypes:
        raise TypeError(
            f"{spec.display_name}: no input is a tensor, so the device of its output is"
            f" unknown; pass {spec.made[0]}="
        )
    first = leaves[min(spec.dtypes)]
    return [first.new_empty(a.shape, dtype=getattr(torch, str(a.dtype))) for a in made]


def _made(spec: Specialization, call: Call) -> list[Any]:
    """Describe the arrays that a call would allocate.

    The shapes of its steps' results may add guards on symbols. So if a composite states
    the shape and dtype of each of those arrays, its steps are checked when it runs.
    """
    member = call.candidates[0]
    operands = [member.operands[name] for name in spec.made]
    is_stated = all(each.shape is not None and each.dtype for each in operands)
    if member.contract.steps and is_stated and is_symbolic(call.values):
        sizes = _choose(call, spec.made)
        return [Array.abstract(sizes.dtype_of(o), sizes.shape_of(o)) for o in operands]
    return list(rehearse(spec.function, call, spec.made, _choose).arrays.values())


def _require_one_device(spec: Specialization, leaves: Leaves) -> None:
    """Raise if tensors are on two GPUs, or only some are on the meta device.

    A tensor on the host passes, since it may be pinned, or fill a vector.
    """
    leaf_on = {leaves[leaf].device: leaf for leaf in spec.dtypes}
    kinds = [device.type for device in leaf_on]
    if len(kinds) > 1 and ("meta" in kinds or kinds.count("cuda") > 1):
        where = ", and ".join(
            f"{spec.name_of(leaf)} is on {device}" for device, leaf in leaf_on.items()
        )
        raise ValueError(f"{spec.display_name}: {where}; move them to one GPU")
