"""Makes a call that torch must see, through the handler that its adapter named."""

import sys
from collections.abc import Sequence
from functools import partial
from operator import itemgetter
from typing import Any

from ...arrays.array import Guard
from ...arrays.torch import AUTOCAST, AUTOGRAD, DISPATCHER, TRANSFORM
from ...dispatch.function import Function
from ...native.encoding import call_plan, slot_specs
from ...native.slots import SAME, WHOLE, Slot
from ...native.specs import CallSpec, Step
from ...types.base import NO, YES
from ..arguments import Leaves, Structure, unflatten
from ..gradients import Backward
from ..routing import routed
from ..specialization import Specialization, specialize
from . import autograd, operators
from .library import Tensor, adapter, torch
from .shapes import abstract

# The type of such a leaf is all that its specialization depends on.
_SIMPLE_TYPES = int, float, bool, type(None)


def call(function: Function, structure: Structure, leaves: Leaves, handler: str) -> Any:
    """Make a call with the part of torch that must see it first."""
    if handler is AUTOCAST:
        return _under_autocast(function, structure, leaves)
    return _uncast(specialize(function, structure, leaves, abstract), leaves, handler)


def _under_autocast(function: Function, structure: Structure, leaves: Leaves) -> Any:
    from . import autocast  # Only mixed precision needs it.

    casts, is_for_these_sizes = autocast.choice_for(function, structure, leaves)
    leaves = autocast.with_casts(leaves, casts)
    args, kwargs = unflatten(structure, leaves)
    if casts and not is_for_these_sizes:
        return routed(function)(*args, **kwargs)  # Nothing more will be cast.
    handler = adapter.handler_after_casts(leaves)
    if not (handler or is_for_these_sizes):
        return function.slow_path(*args, **kwargs)
    spec = specialize(function, structure, leaves, abstract)
    if not handler:
        return spec.result(leaves, spec.run(*leaves))
    return _uncast(spec, leaves, handler, may_plan=not is_for_these_sizes)


def _uncast(
    spec: Specialization, leaves: Leaves, handler: str, may_plan: bool = True
) -> Any:
    """Make a call whose inputs have the dtypes that the kernel will get."""
    if handler is TRANSFORM:
        return _transformed(spec, leaves)
    if handler is not AUTOGRAD and _has_dtensor(leaves):
        from .dtensors import call_on_shards  # It imports torch.distributed.

        with torch._C._DisableAutocast():
            return call_on_shards(spec, leaves, routed(spec.function))
    count = len(leaves)
    if handler is AUTOGRAD or (spec.absent and spec.backward_kernels):
        plain = autograd.backward_for(spec, leaves)
        backward, leaves = autograd.with_outputs_for(plain, leaves)
        spec = backward.spec
    if handler is DISPATCHER:
        return spec.result(leaves, operators.dispatch_function(spec, leaves))
    made = autograd.track(backward, spec.run, leaves)
    # A plan can add an argument that asks for an output, but cannot replace one.
    if may_plan and len(leaves) - count == len(plain.lacks):
        guards = adapter.autocast_guards(leaves[backward.wanted[0]])
        key = plain, *(state for _, state in guards)
        plan = partial(tracked_plan, backward, leaves, count, guards)
        spec.function.plans.learn_once(key, plan)
    return spec.result(leaves, made)


def _has_dtensor(leaves: Leaves) -> bool:
    dtensor = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", ())
    return any(isinstance(leaf, dtensor) for leaf in leaves)


def _transformed(spec: Specialization, leaves: Leaves) -> Any:
    """Make a call under torch.func, where any input may turn out to need a gradient."""
    whole = spec
    if spec.absent and (lacks := Backward(spec, spec.made, list(spec.dtypes)).lacks):
        structure, leaves = spec.asking_for(lacks, leaves)
        whole = specialize(spec.function, structure, leaves, abstract)
    made = autograd.transform(whole, _runner_below_transforms(whole), leaves)
    return spec.result(leaves, [made[whole.made.index(name)] for name in spec.made])


def _runner_below_transforms(spec: Specialization) -> autograd.Run:
    """Return the function to run once torch.func has unwrapped the tensors."""

    def run(*leaves: Any) -> Sequence[Tensor]:
        if _has_dtensor(leaves):
            from .dtensors import run_on_shards  # It imports torch.distributed.

            return run_on_shards(spec, leaves, run, spec.made)
        if adapter.is_intercepted(leaves):
            return operators.dispatch_function(spec, leaves)
        # A wrapper may have hidden a ZeroTensor.
        return spec.run(*map(autograd.materialize, leaves))

    return run


def tracked_plan(
    backward: Backward, leaves: Leaves, count: int, autocast: Sequence[Guard]
) -> Any:
    """Return a plan that takes such calls straight to autograd.

    The plan launches nothing. It checks the types of the leaves and which of them are
    tracked, and makes the autograd node. That node then replays the plan of an
    untracked call. Returns None if the call needs work that no plan does.

    The caller passed `count` of the leaves. The rest ask for optional outputs.
    """
    spec = backward.spec
    keywords, trees = spec.structure
    names = [None] * (len(leaves) - len(keywords)) + list(keywords)
    inputs = [
        _input(leaf, names[index], index in backward.wanted)
        for index, leaf in enumerate(leaves[:count])
    ]
    # A saved input must be copied if a write overlaps it, and only Python checks that.
    saved_inputs = (set(backward.saved_arrays) & spec.dtypes.keys()) - set(spec.written)
    may_copy = spec.written_floats or (spec.written and saved_inputs)
    if any(trees) or may_copy or not all(inputs):
        return None

    # Steps name values by index: first the leaves, and then the result of each step.
    guards = [*adapter.unwatched(), (torch._C._are_functorch_transforms_active, False)]
    guards += autocast
    steps = [Step("expect", guard) for guard in guards]
    steps += [Step("constant", leaf) for leaf in leaves[count:]]
    made = count + len(steps)
    every = (*range(count), *range(count + len(guards), made))
    make_node = partial(autograd.apply_eagerly, backward, spec.run)
    if torch._C._is_any_autocast_enabled():
        steps.append(Step("call", partial(_node_or_casts, spec, make_node), every))
    elif spec.makes_one_output:
        steps += Step("call", make_node, every), Step("call", itemgetter(0), (made,))
    else:
        steps += Step("call", make_node, every), Step("tuple", operands=every)
        steps.append(Step("call", spec.result, (made + 1, made)))
    return call_plan(
        CallSpec(
            inputs=slot_specs([slot for slot in inputs if slot]),
            keywords=tuple(filter(None, names[:count])),
            steps=tuple(steps),
            first_effect=len(guards),
            result=count + len(steps) - 1,
        )
    )


def _node_or_casts(spec: Specialization, make_node: autograd.Run, *leaves: Any) -> Any:
    """Make a planned call under autocast. If it is refused, try it with casts."""
    try:
        return spec.result(leaves, make_node(*leaves))
    except (ValueError, OverflowError):  # A wrong call raises before it launches.
        pass
    return _under_autocast(spec.function, spec.structure, leaves)


def _input(leaf: Any, keyword: str | None, is_tracked: bool) -> Slot | None:
    """Return how a plan checks a leaf, or None if it cannot."""
    if isinstance(leaf, torch.Tensor):
        ranges = [("writable", NO if is_tracked else YES)]
        return Slot(adapter.name, leaf, ranges=ranges, library=adapter)
    if keyword == "dtype" or (keyword and type(leaf) is bool):  # as in `lse=True`
        return Slot(SAME, leaf)
    return Slot(WHOLE, leaf) if type(leaf) in _SIMPLE_TYPES else None
