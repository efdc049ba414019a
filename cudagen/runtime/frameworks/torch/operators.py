"""Turns calls into operators, for whatever traces or intercepts torch's dispatcher.

How a call becomes an operator:

1. Tensors, integers and floats among its leaves become the operator's operands. Every
   other leaf is a constant.
2. The operator's name spells out its schema, as in `ops_axpy__oftw_0`. After the
   kernel's name come an `o` if calls must keep their order, a letter for each operand
   (see `_OPERAND_TYPES`), and the number of results. The first use of a name defines
   it.
3. The first argument is a Python literal that holds the rest of the call: what is
   called, the structure of its arguments, the constants, and digests of all that the
   graph assumes. So a graph needs nothing but itself to run in another process.
4. All operators share three functions: the real, fake and autograd kernels. Each
   decodes the literal, checks the digests, and hands the leaves to an `Operation`.
"""

import re
from ast import literal_eval
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from math import copysign
from typing import Any, Protocol
from weakref import WeakValueDictionary

from ...contracts.tracer import LEAST, MOST
from ...dispatch.lookup import function_of
from ...modules.build import Key
from ...modules.module import Module, lock, registry
from ...schema.contracts import returned
from ..arguments import Leaves, Structure, constant, count_leaves
from ..specialization import Specialization, specialize
from . import autograd
from .hooks import OPERATOR_SUFFIX
from .library import TOKEN, Operator, Tensor, define_operator, in_order, torch
from .mutation import protect_offsets, require_writes_apart
from .shapes import abstract, concrete, empty_results

_OPERAND_TYPES = {
    "t": "Tensor",
    "w": "Tensor(a{index}!)",  # one that the kernel writes
    "i": "SymInt",
    "n": "SymInt",  # one that is passed inverted; see `_invert`
    "f": "float",
}


class Operation(Protocol):
    """What an operator carries out: a call of a function, or a launch by `torch_op`."""

    display_name: str
    # For a function, its module's name and its key. For a `Launcher`, (its name, None).
    callee: tuple[str, Key | None]
    structure: Structure
    written: Sequence[int]  # the indices of leaves
    result_count: int
    is_ordered: bool
    digests: list[str]
    changes: str  # what the error says has changed, if the digests differ

    def run(self, leaves: Leaves) -> Sequence[Tensor]:
        """Launch the kernel, and return the tensors that were allocated for it."""

    def fake(self, leaves: Leaves) -> Sequence[Tensor]:
        """Return empty tensors like those that `run` would return."""

    def track(self, leaves: Leaves) -> Sequence[Tensor]:
        """Call the operator below autograd, and record it in autograd's graph."""


class Launcher(Protocol):
    """What this file and `dynamo` need of the object that `torch_op` returns."""

    module: Module

    def __call__(self, /, *args: Any, **kwargs: Any) -> None: ...

    def operation(self, structure: Structure, leaves: Leaves) -> Operation: ...


# A graph cannot hold a user's `launch` function, so it holds a name from this table.
launchers = WeakValueDictionary[str, Launcher]()

_operators: dict[str, Operator] = {}


class _FunctionCall:
    """The `Operation` of a function."""

    changes = "contract or its use of variables"

    def __init__(self, spec: Specialization) -> None:
        self._spec, self.display_name = spec, spec.display_name
        self.callee: tuple[str, Key | None]
        self.callee = spec.function.module.name, spec.function.key
        self.structure, self.result_count = spec.structure, len(spec.made)
        self.written: Sequence[int] = spec.written
        self.is_ordered, self.digests = spec.is_ordered, spec.digests

    def run(self, leaves: Leaves) -> Sequence[Tensor]:
        return self._spec.run(*leaves)

    def fake(self, leaves: Leaves) -> Sequence[Tensor]:
        return empty_results(self._spec, leaves)

    def track(self, leaves: Leaves) -> Sequence[Tensor]:
        if torch._C._are_functorch_transforms_active():
            raise NotImplementedError(
                f"{self.display_name}: torch.func cannot differentiate it within an"
                " exported or traced graph. Transform the original module, or use"
                " torch.autograd"
            )
        backward = autograd.backward_for(self._spec, leaves)
        # A graph that was traced with no gradients may lack an optional output.
        backward, leaves = autograd.with_outputs_for(backward, leaves)
        spec = backward.spec
        made = autograd.track(backward, partial(_below_autograd, spec), leaves)
        return [made[spec.made.index(name)] for name in self._spec.made]


def _below_autograd(spec: Specialization, *leaves: Any) -> Sequence[Tensor]:
    with torch._C._AutoDispatchBelowAutograd():
        return dispatch_function(spec, leaves)


def dispatch_function(spec: Specialization, leaves: Leaves) -> Sequence[Tensor]:
    """Call a function as an operator, and return the tensors that it allocates."""
    require_writes_apart(spec, leaves)
    return dispatch(_FunctionCall(spec), leaves)


def dispatch(operation: Operation, leaves: Leaves) -> Sequence[Tensor]:
    """Encode a call as an operator and its arguments, and call that."""
    protect_offsets(leaves[leaf] for leaf in operation.written)
    letters, operands, constants = _encode(leaves, operation.written)
    call = repr((*operation.callee, operation.structure, constants, *operation.digests))
    order = "o" if operation.is_ordered else ""
    stem = _identifier(operation.display_name)
    operator = operator_named(f"{stem}__{order}{letters}_{operation.result_count}")
    if _takes_token(order, letters):
        result = in_order(operator, call, *operands)
    else:
        result = operator(call, *operands)
    return (result,) if isinstance(result, torch.Tensor) else tuple(result or ())


def _encode(
    leaves: Leaves, written: Sequence[int]
) -> tuple[str, list[Any], dict[int, Any]]:
    """Return the operands' letters, the operands, and the constants by their index."""
    letters, operands, constants = "", [], {}
    for index, leaf in enumerate(leaves):
        if isinstance(leaf, torch.Tensor):
            letter = "w" if index in written else "t"
        elif isinstance(leaf, torch.SymInt):
            letter, leaf = ("n", _invert(leaf)) if written else ("i", leaf)
        else:
            leaf = constant(concrete(leaf))
            letter = _letter_of_number(leaf)
        if letter:
            letters += letter
            operands.append(leaf)
        else:
            constants[index] = leaf
    return letters, operands, constants


def _invert(integer: int) -> int:
    """Return `~integer`, also for a SymInt. Inverting that gives the integer back.

    Inductor fails an assertion in `decompose_auto_functionalized` when it must copy a
    tensor that an operator writes, and another operand is the same symbol as that
    tensor's length. `kernel(len(y), y)` is just such a call, and an inverted length is
    negative, so it equals no length.
    """
    return -1 - integer


def _letter_of_number(value: object) -> str:
    """Return the letter of a value that can be an operand, and otherwise ""."""
    if type(value) is int and LEAST <= value <= MOST:
        return "i"
    if type(value) is float:
        # A compiler would merge calls that differ only in the sign of a zero operand.
        is_minus_zero = value == 0 and copysign(1, value) < 0
        return "" if is_minus_zero else "f"
    return ""


@cache
def _identifier(display_name: str) -> str:
    """Spell a kernel's name for an operator. It only helps people to read a graph."""
    return re.sub(r"^(?=\d)|[^A-Za-z0-9]+", "_", display_name).strip("_") or "kernel"


def _takes_token(order: str, letters: str) -> bool:
    return bool(order) and "w" in letters


def operator_named(name: str) -> Operator:
    """Return the operator with this name, and define it if this is its first use."""
    with lock:
        if name not in _operators:
            # torch looks an operator up while defining it, which leads back here.
            _operators[name] = None
            try:
                _operators[name] = _define(name)
            except BaseException:
                del _operators[name]
                raise
        return _operators[name]


def _define(name: str) -> Operator:
    order, letters, result_count = re.findall(OPERATOR_SUFFIX, name)[0]
    parameters = ["str call"]
    for index, letter in enumerate(letters):
        parameters.append(
            f"{_OPERAND_TYPES[letter].format(index=index)} operand{index}"
        )
    if _takes_token(order, letters):
        parameters.append(TOKEN)
    results = ", ".join(["Tensor"] * int(result_count))
    # A call that neither returns nor writes a tensor would be dropped as dead code.
    is_effect = "w" not in letters and bool(order or not results)
    schema = f"{name}({', '.join(parameters)}) -> ({results})"
    inverted = [index for index, letter in enumerate(letters) if letter == "n"]
    run, fake, track = (partial(each, inverted) for each in (_run, _fake, _track))
    return define_operator(schema, run, fake, autograd=track, is_effect=is_effect)


def _run(inverted: list[int], call: str, *operands: Any) -> Any:
    operation, leaves = _decode(call, operands, inverted)
    return returned(operation.run(leaves))


def _fake(inverted: list[int], call: str, *operands: Any) -> Any:
    operation, leaves = _decode(call, operands, inverted)
    return returned(operation.fake(leaves))


def _track(inverted: list[int], operator: Operator, call: str, *operands: Any) -> Any:
    has_tangents = torch.autograd.forward_ad._current_level >= 0
    is_tracked = torch.is_grad_enabled() and torch._C._any_requires_grad(*operands)
    if not (is_tracked or has_tangents):
        with torch._C._AutoDispatchBelowAutograd():
            return operator(call, *operands)
    operation, leaves = _decode(call, operands, inverted)
    return returned(operation.track(leaves))


def _decode(
    call: str, operands: Sequence[Any], inverted: list[int]
) -> tuple[Operation, Leaves]:
    """Undo `dispatch`, and raise if a reload has changed what the graph assumes."""
    (name, key, structure, constants, *digests), operand_count = _parse(call)
    leaves = list(operands[:operand_count])  # without the token, if there is one
    for index in inverted:
        leaves[index] = _invert(leaves[index])
    for index, value in constants.items():
        leaves.insert(index, value)
    operation = _find_operation(name, key, structure, leaves)
    # A graph that cudagen 0.2 exported has only the first digest.
    if operation.digests[: len(digests)] != digests:
        raise RuntimeError(
            f"{operation.display_name} has changed its {operation.changes} since this"
            " graph was traced; compile or export the graph again"
        )
    return operation, leaves


@lru_cache(1024)
def _parse(call: str) -> tuple[Any, int]:
    """Return the fields of a call's literal, and how many leaves are operands."""
    fields = literal_eval(call)
    (_, trees), constants = fields[2:4]
    return fields, sum(map(count_leaves, trees)) - len(constants)


def _find_operation(
    name: str, key: Key | None, structure: Structure, leaves: Leaves
) -> Operation:
    if key is None:
        if name not in launchers:
            raise RuntimeError(
                f"this graph calls the torch_op {name}, which this process has not"
                " made; call torch_op as the process that exported the graph did"
            )
        return launchers[name].operation(structure, leaves)
    if name not in registry:
        raise ImportError(f"this graph calls {name}.{key[1]}; import that first")
    function = function_of(registry[name].imported(), key)
    return _FunctionCall(specialize(function, structure, leaves, abstract))
