"""Calls as operators, for whatever traces or intercepts torch's dispatcher.

An operator's name says all of its schema, as in `ops_swiglu__tt_1`: a letter for each
operand, and the number of results. An `o` before the letters marks a call that must
keep its order. The first argument is a literal that says the rest of the call. So
another process can run a saved graph, knowing only the graph.
"""

import re
from ast import literal_eval
from collections.abc import Sequence
from functools import cache, lru_cache, partial
from math import copysign
from typing import Any

from ...contracts.tracer import LEAST, MOST
from ...dispatch.function import function_of
from ...modules.module import lock, registry
from ...schema.contracts import returned
from .. import NAMESPACE
from ..arguments import constant, count_leaves
from ..form import Form, form_of
from . import autograd
from .aliasing import require_writes_apart
from .inductor import keep_offsets
from .loading import NAME
from .ordering import TOKEN, in_order, register_effect
from .release import torch
from .shapes import abstract, concrete, empty_results

_TYPES = {"t": "Tensor", "w": "Tensor(a{}!)", "i": "SymInt", "f": "float"}
_library = torch.library.Library(NAMESPACE, "FRAGMENT")
_defined: dict[str, Any] = {}


def dispatch(form: Form, *leaves: Any) -> Sequence[Any]:
    """Call the operator of a form, and return the arrays that it makes."""
    require_writes_apart(form, leaves)
    keep_offsets(leaves[leaf] for leaf in form.written)
    letters, operands, constants = "", list[Any](), {}
    for index, leaf in enumerate(leaves):
        if isinstance(leaf, torch.Tensor):
            letter = "w" if index in form.written else "t"
        else:
            leaf = leaf if isinstance(leaf, torch.SymInt) else constant(concrete(leaf))
            letter = _letter(leaf)
        if letter:
            letters, operands = letters + letter, [*operands, leaf]
        else:
            constants[index] = leaf
    home = form.function.module.name, form.function.key
    call = repr((*home, form.layout, constants, *form.digests))
    order = "o" * form.is_ordered
    operator = define(f"{_stem(form.display_name)}__{order}{letters}_{len(form.made)}")
    if order and "w" in letters:
        return _unpacked(in_order(partial(operator, call, *operands), operands))
    return _unpacked(operator(call, *operands))


def _letter(number: Any) -> str:
    if isinstance(number, torch.SymInt) or (
        type(number) is int and LEAST <= number <= MOST
    ):
        return "i"
    # As an operand, -0.0 would let a compiler merge this call with one that has 0.0.
    return "f" if type(number) is float and (number or copysign(1, number) > 0) else ""


@cache
def _stem(display_name: str) -> str:
    """For whoever reads a graph or a profile."""
    return re.sub(r"^(?=\d)|[^A-Za-z0-9]+", "_", display_name).strip("_") or "kernel"


def define(name: str) -> Any:
    with lock:
        if name not in _defined:
            _defined[name] = None  # torch looks it up while it defines it.
            try:
                _defined[name] = _define(name)
            finally:
                if not _defined[name]:
                    del _defined[name]
    return _defined[name]


def _define(name: str) -> Any:
    order, letters, count = re.findall(NAME, name)[0]
    operands = [f"{_TYPES[c].format(i)} operand{i}" for i, c in enumerate(letters)]
    if order and "w" in letters:
        operands.append(TOKEN)
    results = ", ".join(["Tensor"] * int(count))
    schema = f"{name}({', '.join(['str call', *operands])}) -> ({results})"
    _library.define(schema, tags=[torch.Tag.pt2_compliant_tag])
    operator = getattr(getattr(torch.ops, NAMESPACE), name).default
    _library.impl(name, _run, "CompositeExplicitAutograd")
    _library.impl(name, partial(_differentiate, operator), "Autograd")
    torch.library.register_fake(operator, _fake, lib=_library)
    # A call that neither makes nor writes an array would be dropped as dead code.
    if "w" not in letters and (order or not results):
        register_effect(operator)
    return operator


_parsed = lru_cache(1024)(literal_eval)


@lru_cache(1024)
def _leaf_count(call: str) -> int:
    _, trees = _parsed(call)[2]
    return sum(map(count_leaves, trees))


def _opened(call: str, operands: Sequence[Any]) -> tuple[Form, list[Any]]:
    """Return the form and the leaves of a call. A token is no leaf."""
    module, key, layout, constants, *digests = _parsed(call)
    if module not in registry:
        raise ImportError(f"this graph calls {module}.{key[1]}; import that first")
    leaves = list(operands[: _leaf_count(call) - len(constants)])
    for index, value in constants.items():
        leaves.insert(index, value)
    function = function_of(registry[module].imported(), key)
    form = form_of(function, layout, leaves, abstract)
    if form.digests[: len(digests)] != digests:  # A graph may have only the first.
        raise RuntimeError(
            f"{form.display_name} has another contract, or another use of variables,"
            " than this graph was traced with; compile or export the graph again"
        )
    return form, leaves


def _run(call: str, *operands: Any) -> Any:
    form, leaves = _opened(call, operands)
    return returned(form.run(*leaves))


def _fake(call: str, *operands: Any) -> Any:
    return returned(empty_results(*_opened(call, operands)))


def _differentiate(operator: Any, call: str, *operands: Any) -> Any:
    has_tangents = torch.autograd.forward_ad._current_level >= 0
    is_tracked = torch.is_grad_enabled() and torch._C._any_requires_grad(*operands)
    if not (is_tracked or has_tangents):
        with torch._C._AutoDispatchBelowAutograd():
            return operator(call, *operands)
    form, leaves = _opened(call, operands)
    if torch._C._are_functorch_transforms_active():
        raise NotImplementedError(
            f"{form.display_name}: torch.func cannot differentiate it within an"
            " exported or traced graph. Transform the original module, or use"
            " torch.autograd"
        )
    backward = autograd.backward_for(form, leaves)
    return returned(autograd.track(backward, partial(_below_autograd, form), leaves))


def _below_autograd(form: Form, *leaves: Any) -> Sequence[Any]:
    with torch._C._AutoDispatchBelowAutograd():
        return dispatch(form, *leaves)


def _unpacked(result: Any) -> Sequence[Any]:
    return (result,) if isinstance(result, torch.Tensor) else tuple(result or ())
